"""Runs an operator on real tensors: describe the call once per signature, then fill in pointers."""

import ctypes
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ._allocate import allocator
from ._library import MAX_RANK, WINDOW_ARGUMENTS, Call, View, check, lib
from ._operators import QK_BACKWARD, Operator, Result, Tensors, results
from ._window import Window, by_axis

_DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, torch.float64: 3}
_MAX_CACHED = 1024
_KEPT_WORKSPACE_PER_THREAD = 2 << 20

# A nearattn_call as 64-bit words, in which a pointer is set by index far sooner than by name.
_Words = ctypes.c_uint64 * (ctypes.sizeof(Call) // 8)
_WORKSPACE, _STREAM = Call.workspace.offset // 8, Call.stream.offset // 8
_PARALLEL_FOR = Call.parallel_for.offset // 8


class Plan(NamedTuple):
    call: Call  # validated, with null pointers
    reads: list[tuple[int, int]]  # (position among the operands, word of its pointer)
    writes: list[tuple[Callable[[], torch.Tensor] | None, int]]  # (its allocator, word)
    workspace_size: int
    device: torch.device
    on_cpu: bool
    keeps_workspace: bool


class _Kept(threading.local):
    """Each Python thread keeps its small CPU workspace between calls."""

    workspace: tuple[int, int, torch.Tensor | None] = (0, 0, None)  # address, size, owner


_plans: dict[tuple[Any, ...], Plan] = {}
_kept = _Kept()
# PyTorch 2.10 and later lend their threads. Without this the library uses a pool of its own.
_lent: Any = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
_parallel_for = ctypes.cast(_lent, ctypes.c_void_p).value or 0


def _stop_borrowing_threads() -> None:
    """OpenMP's threads do not survive fork, and a child would wait for them for ever."""
    global _parallel_for
    _parallel_for = 0


os.register_at_fork(after_in_child=_stop_borrowing_threads)


def _int64(number: int) -> int:
    """Saturates, since ctypes would wrap a huge number into one that the library accepts."""
    return max(-(1 << 63), min(number, (1 << 63) - 1))


def _view(call: Call, operand: str) -> View:
    view: View = getattr(
        call.grads if operand.startswith("d_") else call.tensors, operand.removeprefix("d_")
    )
    return view


def _set_view(view: View, like: Result, strides: Sequence[int], device: torch.device) -> None:
    view.dtype = _DTYPES[like.dtype]
    view.device = 1 + (device.index or 0) if device.type == "cuda" else 0
    view.rank = len(like.shape)
    for axis, (extent, stride) in enumerate(zip(like.shape[:MAX_RANK], strides, strict=False)):
        view.shape[axis], view.strides[axis] = _int64(extent), _int64(stride)


def _check_expressible(operand: str, tensor: torch.Tensor, first: torch.Tensor) -> None:
    """Refuses what a nearattn_tensor cannot describe. The library checks the rest."""
    if tensor.dtype not in _DTYPES:
        expected = "float32, float16, bfloat16 or float64"
        raise TypeError(f"{operand} has dtype {tensor.dtype}, expected {expected}")
    if tensor.dim() == 0:
        raise ValueError(f"{operand} has shape [], expected a tensor with axes")
    if tensor.device != first.device:
        raise ValueError(f"{operand} is on {tensor.device}, expected {first.device} like the rest")


def _make_plan(
    operator: Operator,
    tensors: Tensors,
    window: Window,
    scale: float | None,
    wanted: Sequence[bool],
    device: torch.device,
) -> Plan:
    """Has the library validate the call as if on `device`. It allocates no tensor."""
    call = Call(op=operator.code, has_scale=scale is not None, scale=scale or 0.0)
    call.threads = torch.get_num_threads()
    call.window.axes = len(window) // 4
    for axis, arguments in enumerate(by_axis(window)):
        for name, value in zip(WINDOW_ARGUMENTS, arguments, strict=True):
            getattr(call.window, name)[axis] = _int64(value)

    def pointer_word(operand: str) -> int:
        return (ctypes.addressof(_view(call, operand)) - ctypes.addressof(call)) // 8

    reads, writes = [], []
    for position, (operand, tensor) in enumerate(zip(operator.reads, tensors, strict=True)):
        # QK's backward is given rpb only for the shape and dtype of its gradient.
        if tensor is not None and (operator, operand) != (QK_BACKWARD, "rpb"):
            _check_expressible(operand, tensor, tensors[0])
            like = Result(tuple(tensor.shape), tensor.dtype)
            _set_view(_view(call, operand), like, tensor.stride(), device)
            reads.append((position, pointer_word(operand)))
    for operand, result in zip(
        operator.writes, results(operator, tensors, window, wanted), strict=True
    ):
        allocate = None
        if result is not None:
            extents = [max(extent, 1) for extent in result.shape]
            dense = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
            _set_view(_view(call, operand), result, dense, device)
            allocate = allocator(result.shape, tuple(dense), result.dtype, device)
        writes.append((allocate, pointer_word(operand)))

    size = ctypes.c_size_t()
    check(lib.nearattn_workspace_size(ctypes.byref(call), ctypes.byref(size)))
    call.workspace_size = size.value
    on_cpu = device.type == "cpu"
    small = size.value <= _KEPT_WORKSPACE_PER_THREAD * call.threads
    return Plan(call, reads, writes, size.value, device, on_cpu, on_cpu and small)


def validate(operator: Operator, tensors: Tensors, window: Window, scale: float | None) -> None:
    """The library's checks for tensors that it will not see: meta, fake, or on another device.
    Sizes that are symbols or being traced are left to the call that has their values."""
    if torch.compiler.is_dynamo_compiling():
        return
    layouts = [(*t.shape, *t.stride()) for t in tensors if t is not None]
    if all(type(number) is int for layout in layouts for number in layout):
        wanted = [bool(operator.backward)] * len(operator.writes)
        _make_plan(operator, tensors, window, scale, wanted, torch.device("cpu"))


def cached_plan(
    operator: Operator,
    tensors: Tensors,
    window: Window,
    scale: float | None,
    wanted: tuple[bool, ...],
) -> Plan:
    layouts = [None if t is None else (t.shape, t.stride(), t.dtype, t.device) for t in tensors]
    signature = (operator, window, scale, wanted, torch.get_num_threads(), *layouts)
    plan = _plans.get(signature)
    if plan is None:
        plan = _make_plan(operator, tensors, window, scale, wanted, tensors[0].device)
        remember(_plans, signature, plan)
    return plan


def remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MAX_CACHED:
        cache.clear()
    cache[key] = value


def bind(plan: Plan, tensors: Tensors) -> tuple[Any, list[Any], object]:
    """A nearattn_call ready for nearattn_run, its outputs, and the workspace to keep alive."""
    template, reads, writes, workspace_size, device, on_cpu, keeps_workspace = plan
    call = _Words.from_buffer_copy(template)  # other threads share the template
    for position, word in reads:
        call[word] = tensors[position].data_ptr()
    outputs: list[Any] = []
    for allocate, word in writes:
        output = None
        if allocate is not None:
            output = allocate()
            call[word] = output.data_ptr()
        outputs.append(output)

    workspace = _kept.workspace
    if not keeps_workspace or workspace[1] < workspace_size:
        tensor = torch.empty(workspace_size, dtype=torch.uint8, device=device)
        workspace = (tensor.data_ptr(), workspace_size, tensor)
        if keeps_workspace:
            _kept.workspace = workspace
    call[_WORKSPACE] = workspace[0]
    if on_cpu:
        call[_PARALLEL_FOR] = _parallel_for
    else:
        call[_STREAM] = torch._C._cuda_getCurrentRawStream(device.index)
    return call, outputs, workspace


def launch(plan: Plan, tensors: Tensors) -> list[Any]:
    """The operator's outputs, contiguous, with None for those not wanted."""
    call, outputs, _workspace = bind(plan, tensors)
    if status := lib.nearattn_run(call):
        check(status)
    return outputs


def prepare(operator: Operator, tensors: Tensors, *settings: Any) -> tuple[Any, list[Any], object]:
    """`bind` from the arguments of `cached_plan`, for timing the library alone."""
    return bind(cached_plan(operator, tensors, *settings), tensors)
