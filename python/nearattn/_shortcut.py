"""Recognises eager calls on ordinary tensors, to which the dispatcher would add only its cost."""

from typing import Any, NamedTuple

import torch
from torch._C import _dispatch_keys, _dispatch_tls_local_include_set
from torch._C._autograd import _profiler_enabled
from torch._C._dynamo import guards
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from ._launch import Plan, cached_plan, remember
from ._operators import Operator, Tensors, check_kinds
from ._window import Window

# PyTorch on ROCm calls its devices "cuda" too.
KERNEL_DEVICES = ("cpu",) if torch.version.hip else ("cpu", "cuda")


class Shortcut(NamedTuple):
    plan: Plan
    wanted: tuple[bool, ...]
    needs_grad: bool


def _special_keys() -> int:
    """The bits of every dispatch key but those that an ordinary tensor carries."""
    names = ["BackendSelect", "ADInplaceOrView"]
    for device in KERNEL_DEVICES:
        names += [feature + device.upper() for feature in ("", "Autograd", "Autocast")]
    bits = 0
    for name in names:
        bits |= torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)).raw_repr()
    return ~bits


_SPECIAL_KEYS = _special_keys()
_ORDINARY_TYPES = (torch.Tensor, torch.nn.Parameter)

# Reading four tensors' properties from Python takes longer than a tiny problem does. These guards
# compare type, dispatch keys, dtype, device, requires_grad, shape and strides in one call. They are
# only a memo: a PyTorch without them gives the same results a few microseconds later.
_Guards = getattr(guards, "TensorGuards", None)
_recent: dict[tuple[Any, ...], tuple[Any, Shortcut]] = {}


def find_shortcut(
    operator: Operator,
    tensors: Tensors,
    window: Window,
    scale: float | None,
    wanted: tuple[bool, ...],
) -> Shortcut | None:
    """None if a compiler, mode, transform, tracer or profiler is watching, or if a tensor is
    anything but a dense one on a device with kernels."""
    if (
        is_dynamo_compiling()
        or _dispatch_tls_local_include_set().raw_repr() & _SPECIAL_KEYS
        or forward_ad._current_level >= 0
        or _profiler_enabled()
        or type(tensors[0]) not in _ORDINARY_TYPES
    ):
        return None
    is_recording, threads = torch.is_grad_enabled(), torch.get_num_threads()
    key = (
        operator,
        window,
        scale,
        wanted,
        is_recording,
        threads,
        tensors[0].numel(),
        *map(type, tensors),
    )
    present = [t for t in tensors if t is not None]
    recent = _recent.get(key)
    if recent is not None:
        for tensor in present:
            if tensor.is_nested or tensor.layout is not torch.strided:
                return None  # the guards abort the process on a tensor without strides
        if recent[0](*present):
            return recent[1]

    for tensor in present:
        if type(tensor) not in _ORDINARY_TYPES or _dispatch_keys(tensor).raw_repr() & _SPECIAL_KEYS:
            return None
    check_kinds(operator, tensors)
    needs_grad = is_recording and any(tensor.requires_grad for tensor in present)
    if needs_grad and operator.backward:
        wanted = (True,) * len(wanted)  # backward reads lse
    shortcut = Shortcut(cached_plan(operator, tensors, window, scale, wanted), wanted, needs_grad)
    if _Guards:
        matches = _Guards(*present, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        remember(_recent, key, (matches, shortcut))
    return shortcut
