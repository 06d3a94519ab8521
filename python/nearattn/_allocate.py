"""Allocates the operators' outputs."""

import ctypes
import functools
import math
import mmap
from collections.abc import Callable

import torch
from torch._C._dynamo import guards

_HUGE_PAGE = 2 << 20
_LARGE = 4 * _HUGE_PAGE
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def _in_huge_pages(empty: Callable[[], torch.Tensor]) -> torch.Tensor:
    """A large tensor is often fresh memory, and faulting it in 4 KB at a time can take longer than
    the operator does. This is only advice, so its result does not matter."""
    tensor = empty()
    skipped = -tensor.data_ptr() % _HUGE_PAGE
    whole = (tensor.nbytes - skipped) // _HUGE_PAGE * _HUGE_PAGE
    _madvise(tensor.data_ptr() + skipped, whole, mmap.MADV_HUGEPAGE)
    return tensor


def allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Callable[[], torch.Tensor]:
    if device.type != "cpu":
        return functools.partial(torch.empty, *shape, dtype=dtype, device=device)
    # What Inductor's code calls; it skips torch.empty's argument parser.
    empty = functools.partial(guards._empty_strided_cpu, shape, strides, dtype)  # type: ignore[attr-defined]
    is_large = math.prod(shape) * dtype.itemsize >= _LARGE
    return functools.partial(_in_huge_pages, empty) if is_large else empty
