"""The six operators of the C library as data: what each reads and writes, and in what shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ._window import Window, kernel_sizes

# An operator's operands in order, each a torch.Tensor or None where it is absent.
Tensors = Sequence[Any]


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Operator:
    """Operands have the header's names, and `d_x` is the gradient of `x`."""

    name: str
    code: int  # a nearattn_operator
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    heads_last: bool
    backward: "Operator | None" = None

    def head_axis(self, operand: str, rank: int) -> int:
        operand = operand.removeprefix("d_")
        if operand == "rpb":
            return 0
        if not self.heads_last:
            return 1
        return rank - 1 if operand == "lse" else rank - 2


def _with_backward(
    name: str, code: int, reads: tuple[str, ...], writes: tuple[str, ...], heads_last: bool
) -> tuple[Operator, Operator]:
    """A backward operator reads the inputs, lse if there is one, and the outputs' gradients."""
    backward_reads = (*reads, *writes[1:], *(f"d_{operand}" for operand in writes))
    gradients = tuple(f"d_{operand}" for operand in reads)
    backward = Operator(f"{name}_backward", code + 1, backward_reads, gradients, heads_last)
    return Operator(name, code, reads, writes, heads_last, backward), backward


QK, QK_BACKWARD = _with_backward(
    "qk", 0, ("query", "key", "rpb", "additional_keys"), ("attn",), heads_last=False
)
AV, AV_BACKWARD = _with_backward(
    "av", 2, ("attn", "value", "additional_values"), ("output",), heads_last=False
)
FUSED, FUSED_BACKWARD = _with_backward(
    "fused", 4, (*QK.reads, *AV.reads[1:]), ("output", "lse"), heads_last=True
)
OPERATORS = (QK, QK_BACKWARD, AV, AV_BACKWARD, FUSED, FUSED_BACKWARD)
FORWARD_OF = {QK_BACKWARD: QK, AV_BACKWARD: AV, FUSED_BACKWARD: FUSED}
OPTIONAL = ("rpb", "additional_keys", "additional_values", "d_lse")


def check_kinds(operator: Operator, tensors: Tensors) -> None:
    for operand, tensor in zip(operator.reads, tensors, strict=True):
        if not isinstance(tensor, torch.Tensor):
            if tensor is not None or operand not in OPTIONAL:
                raise TypeError(f"{operand} is a {type(tensor).__name__}, expected a torch.Tensor")
        elif tensor.is_nested or tensor.layout != torch.strided:
            raise TypeError(f"{operand} is a nested or sparse tensor, expected a dense one")


def dispatch(
    operator: Operator,
    tensors: Tensors,
    window: Window,
    scale: float | None = None,
    wanted: Sequence[bool] = (True,),
) -> list[Any]:
    """Calls the operator through PyTorch's dispatcher, where every transform sees it."""
    registered = getattr(torch.ops.nearattn, operator.name).default
    outputs = registered(*tensors, window, scale, [int(on) for on in wanted])
    return list(outputs) if len(operator.writes) > 1 else [outputs]


def map_present(
    function: Callable[[str, Any], Any], operands: Sequence[str], tensors: Tensors
) -> list[Any]:
    """function(operand, tensor) for each tensor that is not None."""
    named = zip(operands, tensors, strict=True)
    return [None if tensor is None else function(operand, tensor) for operand, tensor in named]


def _move_heads(
    source: Operator, target: Operator, operands: Sequence[str], tensors: Tensors
) -> list[Any]:
    def move(operand: str, tensor: torch.Tensor) -> torch.Tensor:
        rank = tensor.dim()
        return tensor.movedim(source.head_axis(operand, rank), target.head_axis(operand, rank))

    return map_present(move, operands, tensors)


def heads_first(operands: Sequence[str], tensors: Tensors) -> list[Any]:
    """Views of the fused operator's operands in the split operators' layout."""
    return _move_heads(FUSED, QK, operands, tensors)


def heads_last(operands: Sequence[str], tensors: Tensors) -> list[Any]:
    return _move_heads(QK, FUSED, operands, tensors)


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def results(
    operator: Operator, tensors: Tensors, window: Window, wanted: Sequence[bool]
) -> list[Result | None]:
    """What the operator writes. The operands are not yet validated, so any rank must do."""
    named = dict(zip(operator.reads, tensors, strict=True))
    rows, dtype = tuple(tensors[0].shape[:-1]), tensors[0].dtype

    def result(operand: str) -> Result:
        if operand == "attn":
            extra = named["additional_keys"]
            tokens = 0 if extra is None else sum(extra.shape[2:3])
            return Result((*rows, math.prod(kernel_sizes(window)) + tokens), dtype)
        if operand == "output":
            return Result((*rows, *named["value"].shape[-1:]), dtype)
        if operand == "lse":
            return Result(rows, sum_dtype(dtype))
        primal = named[operand.removeprefix("d_")]
        return Result(tuple(primal.shape), primal.dtype)

    return [result(name) if on else None for name, on in zip(operator.writes, wanted, strict=True)]
