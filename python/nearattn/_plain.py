"""The operators in plain PyTorch, written as the definition reads.

They run on devices that have no kernels here, and serve ONNX export and the self-test.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ._operators import AV, FUSED, QK, Operator, Tensors, heads_first, heads_last, sum_dtype
from ._window import Window, by_axis, kernel_sizes

# Keys or values are gathered for this many slots at a time, which bounds a forward call's memory.
_SLOTS_PER_GATHER = 16


def _axis_slots(positions: Tensor, length: int, *arguments: int) -> tuple[Tensor, Tensor]:
    """For each query and slot of one axis, [length, kernel_size]: how many dilation steps the key
    lies from the query, and whether the slot is empty."""
    kernel_size, dilation, stride, is_causal = arguments
    place = positions // dilation
    count = (length - positions % dilation + dilation - 1) // dilation
    first = place // stride * stride
    if is_causal:
        start = torch.minimum(first + stride - 1, count - 1) - kernel_size + 1
    else:
        leader = torch.minimum(first + stride // 2, count - 1)
        start = torch.minimum(leader - kernel_size // 2, count - kernel_size)
    steps = start.clamp(min=0) + torch.arange(kernel_size, device=positions.device) - place
    empty = steps > (0 if is_causal else kernel_size)
    return steps.masked_fill(empty, 0), empty


def _pairs(outer: Tensor, inner: Tensor) -> Tensor:
    """Row-major sums: [tokens, slots] and [length, size] give [tokens * length, slots * size]."""
    return (outer[:, None, :, None] + inner[None, :, None, :]).flatten(2).flatten(0, 1)


def _slots(like: Tensor, window: Window) -> tuple[Tensor, Tensor, Tensor]:
    """[tokens, slots] for a heads-first tensor: each key, its bias entry, and if it is empty."""
    keys = biases = empties = torch.zeros(1, 1, dtype=torch.int64, device=like.device)
    for length, arguments in zip(like.shape[2:-1], by_axis(window), strict=True):
        kernel_size, dilation = arguments[:2]
        positions = torch.arange(length, device=like.device)[:, None]
        steps, empty = _axis_slots(positions, length, *arguments)
        keys = _pairs(keys * length, positions + dilation * steps)
        biases = _pairs(biases * (2 * kernel_size - 1), steps + kernel_size - 1)
        empties = _pairs(empties, empty.long())
    return keys, biases, empties > 0


def _gathered(tokens: Tensor, keys: Tensor, window: Window) -> Iterator[tuple[slice, Tensor]]:
    """Runs of slots, with their [batch, kv_heads, tokens, slots, dim] from [..., *space, dim]."""
    tokens, slots = tokens.flatten(2, -2), math.prod(kernel_sizes(window))
    for first in range(0, slots, _SLOTS_PER_GATHER):
        run = slice(first, min(first + _SLOTS_PER_GATHER, slots))
        part = keys[:, run]
        shape = (*tokens.shape[:2], *part.shape, tokens.shape[-1])
        yield run, tokens.index_select(2, part.flatten()).reshape(shape)


def _by_group(rows: Tensor, kv_heads: int) -> Tensor:
    """[batch, heads, *space, n] to [batch, kv_heads, tokens, heads / kv_heads, n]."""
    rows = rows.flatten(2, -2)
    shape = (rows.shape[0], kv_heads, rows.shape[1] // kv_heads, *rows.shape[2:])
    return rows.reshape(shape).transpose(2, 3)


def _by_head(rows: Tensor) -> Tensor:
    """[batch, kv_heads, tokens, heads / kv_heads, n] to [batch, heads, tokens, n]."""
    return rows.transpose(2, 3).flatten(1, 2)


def _qk(tensors: Tensors, window: Window) -> Tensor:
    query, key, rpb, additional_keys = tensors
    keys, biases, empty = _slots(query, window)
    rows = _by_group(query, key.shape[1])
    parts = [rows @ near.transpose(-1, -2) for _, near in _gathered(key, keys, window)]
    logits = _by_head(torch.cat(parts, -1))
    if rpb is not None:
        logits = logits + rpb.flatten(1)[:, biases]
    logits = logits.masked_fill(empty, -torch.inf)
    if additional_keys is not None:
        extra = rows @ additional_keys[:, :, None].transpose(-1, -2)
        logits = torch.cat([logits, _by_head(extra)], -1)
    return logits.reshape(*query.shape[:-1], logits.shape[-1])


def _av(tensors: Tensors, window: Window) -> Tensor:
    attn, value, additional_values = tensors
    keys, _, empty = _slots(value, window)
    weights, slots = _by_group(attn, value.shape[1]), keys.shape[1]
    filled = weights[..., :slots].masked_fill(empty[:, None], 0)
    output = value.new_zeros(())
    for run, near in _gathered(value, keys, window):
        output = output + filled[..., run] @ near
    if additional_values is not None:
        output = output + weights[..., slots:] @ additional_values[:, :, None]
    return _by_head(output).reshape(*attn.shape[:-1], value.shape[-1])


def softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and lse over the last axis. A row of -inf gives zeros, and finite gradients."""
    unseen = logits.amax(-1, keepdim=True) == -torch.inf
    logits = logits.masked_fill(unseen, 0)
    lse = logits.logsumexp(-1, keepdim=True).masked_fill(unseen, -torch.inf)
    return logits.softmax(-1).masked_fill(unseen, 0), lse.squeeze(-1)


def zero_empty_slots(attn: Tensor, window: Window) -> Tensor:
    if not any(is_causal for *_, is_causal in by_axis(window)):
        return attn
    empty = _slots(attn, window)[2]
    empty = torch.nn.functional.pad(empty, (0, attn.shape[-1] - empty.shape[1]))
    return attn.masked_fill(empty.reshape(attn.shape[2:]), 0)


def run(operator: Operator, tensors: Tensors, window: Window, scale: float | None) -> list[Tensor]:
    """The outputs of a forward operator, for operands that are known to be valid."""
    dtype = tensors[0].dtype
    tensors = [None if t is None else t.to(sum_dtype(dtype)) for t in tensors]
    if operator is QK:
        return [_qk(tensors, window).to(dtype)]
    if operator is AV:
        return [_av(tensors, window).to(dtype)]
    query, *keys, value, additional_values = heads_first(FUSED.reads, tensors)
    query = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    weights, lse = softmax(_qk((query, *keys), window))
    output = _av((weights, value, additional_values), window).to(dtype)
    return [t.contiguous() for t in heads_last(FUSED.writes, (output, lse))]
