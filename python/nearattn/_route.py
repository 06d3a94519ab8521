"""Chooses how a forward call runs: directly, through the dispatcher, sharded or as plain code."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from . import _plain
from ._autograd import run_directly
from ._launch import validate
from ._operators import Operator, Tensors, check_kinds, dispatch, map_present
from ._shortcut import KERNEL_DEVICES
from ._window import Window

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
# Listed ahead, because Dynamo cannot trace is_autocast_available in PyTorch 2.5.
_AUTOCAST_DEVICES = tuple(
    filter(torch.amp.is_autocast_available, ("cpu", "cuda", "mps", "xpu", "xla", "hpu", "mtia"))
)
_plain_forced = False


@contextlib.contextmanager
def plain_pytorch() -> Iterator[None]:
    """Within this block, on every thread, the operators run as plain PyTorch, not as kernels."""
    global _plain_forced
    before, _plain_forced = _plain_forced, True
    try:
        yield
    finally:
        _plain_forced = before


@functools.cache
def _warn_once(device: str) -> None:
    message = f"nearattn has no kernels for this {device} device and runs slowly, in plain PyTorch"
    warnings.warn(message, stacklevel=2)


def _is_autocasting(device: str) -> bool:
    return device in _AUTOCAST_DEVICES and torch.is_autocast_enabled(device)


def _autocast(operator: Operator, tensors: Tensors) -> Tensors:
    """Like a matrix product, leaves fp64 alone. The bias keeps fp32."""
    check_kinds(operator, tensors)
    device = tensors[0].device.type
    if not _is_autocasting(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)

    def cast(operand: str, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype == dtype or tensor.dtype not in _CASTABLE:
            return tensor
        return tensor.to(torch.float32 if operand == "rpb" else dtype)

    return map_present(cast, operator.reads, tensors)


def _run_plain(operator: Operator, tensors: Tensors, window: Window, scale: float | None) -> Any:
    validate(operator, tensors, window, scale)
    device = tensors[0].device.type
    if _is_autocasting(device):
        with torch.autocast(device, enabled=False):
            return _plain.run(operator, tensors, window, scale)
    return _plain.run(operator, tensors, window, scale)


def route(
    operator: Operator,
    tensors: Tensors,
    window: Window,
    scale: float | None = None,
    wanted: tuple[bool, ...] = (True,),
) -> Any:
    """The operator's outputs. One that is not wanted may be None."""
    if not (_plain_forced or is_dynamo_compiling()):
        if torch._C._is_any_autocast_enabled():
            tensors = _autocast(operator, tensors)
        if outputs := run_directly(operator, tensors, window, scale, wanted):
            return outputs

    tensors = _autocast(operator, tensors)
    if any(hasattr(t, "device_mesh") for t in tensors):
        from ._sharded import run_sharded  # slow to import

        validate(operator, tensors, window, scale)  # so that every rank refuses alike
        return run_sharded(
            operator, tensors, window, lambda local: route(operator, local, window, scale, wanted)
        )
    if _plain_forced or torch.onnx.is_in_onnx_export():
        return _run_plain(operator, tensors, window, scale)
    device = tensors[0].device.type
    if device not in (*KERNEL_DEVICES, "meta"):
        if not is_dynamo_compiling():
            _warn_once(device)
        return _run_plain(operator, tensors, window, scale)
    return dispatch(operator, tensors, window, scale, (True,) * len(wanted))
