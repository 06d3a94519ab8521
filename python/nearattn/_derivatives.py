"""Forward-mode and second derivatives, composed of the split operators.

For an operator F with inputs x, the backward operator is B(x, g), the gradient of <g, F(x)>. Two
rules then give every derivative of both: `tangent`, the derivative of F along t, and `curvature`,
that of B along t with g held. Since the latter is a Hessian, it is also its own transpose.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _plain
from ._operators import (
    AV,
    AV_BACKWARD,
    FUSED,
    QK,
    QK_BACKWARD,
    Operator,
    Tensors,
    dispatch,
    heads_first,
    heads_last,
    sum_dtype,
)
from ._window import Window


def add(first: Tensors, second: Tensors) -> list[Any]:
    """Adds lists in which None stands for zero."""
    return [
        b if a is None else a if b is None else a + b for a, b in zip(first, second, strict=True)
    ]


def or_zeros(tensors: Tensors, likes: Tensors) -> list[Any]:
    """Spells out the zeros that autograd gives as None, at no cost in memory."""
    return [
        like.new_zeros(()).expand(like.shape) if t is None and like is not None else t
        for t, like in zip(tensors, likes, strict=True)
    ]


def _cast(tensors: Tensors, likes: Tensors) -> list[Any]:
    return [None if t is None else t.to(like.dtype) for t, like in zip(tensors, likes, strict=True)]


def _present(tensors: Tensors) -> list[bool]:
    return [t is not None for t in tensors]


# QK and AV are linear in their first input, and in all the others together.


def _qk_tangent(x: Tensors, t: Tensors, window: Window) -> Tensor:
    (along_query,) = dispatch(QK, (t[0], x[1], None, x[3]), window)
    (along_rest,) = dispatch(QK, (x[0], *t[1:]), window)
    return _plain.zero_empty_slots(along_query + along_rest, window)


def _av_tangent(x: Tensors, t: Tensors, window: Window) -> Tensor:
    along_attn: Tensor = dispatch(AV, (t[0], *x[1:]), window)[0]
    along_rest: Tensor = dispatch(AV, (x[0], *t[1:]), window)[0]
    return along_attn + along_rest


def _qk_curvature(t: Tensors, d_attn: Tensor, window: Window) -> list[Any]:
    t = (t[0], t[1], None, t[3])  # the bias multiplies nothing
    return dispatch(QK_BACKWARD, (*t, d_attn), window, None, _present(t))


def _av_backward(x: Tensors, d_output: Tensor, window: Window) -> list[Any]:
    return dispatch(AV_BACKWARD, (*x, d_output), window, None, _present(x))


def _widened(operands: Sequence[str], tensors: Tensors, dtype: torch.dtype) -> list[Any]:
    return heads_first(operands, [None if t is None else t.to(sum_dtype(dtype)) for t in tensors])


def _row_sum(rows: Tensor) -> Tensor:
    return rows.sum(-1, keepdim=True)


class _Unfused:
    """The fused operator and its tangent as QK, softmax and AV: heads first, in fp32 or better."""

    def __init__(self, x: Tensors, t: Tensors, window: Window, scale: float | None) -> None:
        self.scale = x[0].shape[-1] ** -0.5 if scale is None else scale
        x, t = _widened(FUSED.reads, x, x[0].dtype), _widened(FUSED.reads, t, x[0].dtype)
        self.qk_x, self.qk_t = (x[0] * self.scale, *x[1:4]), (t[0] * self.scale, *t[1:4])
        weights, _ = _plain.softmax(dispatch(QK, self.qk_x, window)[0])
        t_logits = _qk_tangent(self.qk_x, self.qk_t, window)
        self.t_lse = _row_sum(weights * t_logits)
        self.av_x, self.av_t = (weights, *x[4:]), (weights * (t_logits - self.t_lse), *t[4:])


def tangent(
    operator: Operator, x: Tensors, t: Tensors, window: Window, scale: float | None
) -> list[Any]:
    """One tensor for each output of a forward operator."""
    t = or_zeros(t, x)
    if operator is not FUSED:
        return [(_qk_tangent if operator is QK else _av_tangent)(x, t, window)]
    steps = _Unfused(x, t, window, scale)
    t_output = _av_tangent(steps.av_x, steps.av_t, window).to(x[0].dtype)
    return heads_last(FUSED.writes, (t_output, steps.t_lse.squeeze(-1)))


def curvature(
    operator: Operator, x: Tensors, g: Tensors, t: Tensors, window: Window, scale: float | None
) -> list[Any]:
    """One tensor, or None for zero, for each input of a forward operator."""
    t = or_zeros(t, x)
    if operator is not FUSED:
        return (_qk_curvature if operator is QK else _av_backward)(t, g[0], window)

    # Backward's own steps, each followed by its tangent.
    steps = _Unfused(x, t, window, scale)
    weights, t_weights = steps.av_x[0], steps.av_t[0]
    d_output, d_lse = _widened(FUSED.writes, g, x[0].dtype)
    only_attn = (True, False, False)
    d_weights = dispatch(AV_BACKWARD, (*steps.av_x, d_output), window, None, only_attn)[0]
    t_d_weights, *t_d_values = _av_backward(steps.av_t, d_output, window)
    centred = d_weights - _row_sum(weights * d_weights)
    if d_lse is not None:
        centred = centred + d_lse[..., None]
    t_centred = t_d_weights - _row_sum(t_weights * d_weights + weights * t_d_weights)
    t_d_logits = t_weights * centred + weights * t_centred
    t_d_query, *t_d_keys = add(
        dispatch(QK_BACKWARD, (*steps.qk_x, t_d_logits), window, None, _present(steps.qk_x)),
        _qk_curvature(steps.qk_t, weights * centred, window),
    )
    return _cast(heads_last(FUSED.reads, (t_d_query * steps.scale, *t_d_keys, *t_d_values)), x)
