"""The C library: include/nearattn.h in ctypes."""

import ctypes
import os
import sys
from ctypes import c_char, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

MAX_AXES = 3
MAX_RANK = 6
OPERANDS = (
    *("query", "key", "value", "rpb", "additional_keys", "additional_values"),
    *("attn", "output", "lse"),
)
WINDOW_ARGUMENTS = ("kernel_size", "dilation", "stride", "is_causal")
_INPUT_STATUSES = (1, 2)  # NEARATTN_BAD_INPUT, NEARATTN_UNSUPPORTED_INPUT


class View(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("device", c_int32),
        ("rank", c_int64),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class Window(ctypes.Structure):
    _fields_ = (("axes", c_int64), *((name, c_int64 * MAX_AXES) for name in WINDOW_ARGUMENTS))


class Operands(ctypes.Structure):
    _fields_ = tuple((name, View) for name in OPERANDS)


class Call(ctypes.Structure):
    _fields_ = (
        ("op", c_int32),
        ("has_scale", c_int32),
        ("scale", c_double),
        ("window", Window),
        ("tensors", Operands),
        ("grads", Operands),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("stream", c_void_p),
        ("threads", c_int64),
        ("parallel_for", c_void_p),
        ("parallel_for_user", c_void_p),
    )


class CudaBuild(ctypes.Structure):
    _fields_ = (("version", c_int32), ("cubins", c_char_p), ("ptx", c_char_p))


class CudaDevice(ctypes.Structure):
    _fields_ = (("name", c_char * 256), ("sm", c_int32), ("code_sm", c_int32))


def _locate() -> str:
    if chosen := os.environ.get("NEARATTN_LIBRARY"):
        return os.path.abspath(chosen)
    # An editable install has two folders: the sources, and the one that holds the library.
    for folder in sys.modules["nearattn"].__path__:
        if (path := Path(folder, "libnearattn.so")).exists():
            return str(path)
    raise ImportError(
        "nearattn has no libnearattn.so: install the package with pip, or set NEARATTN_LIBRARY "
        "to a library built with CMake"
    )


lib = ctypes.CDLL(_locate())
lib.nearattn_last_error.restype = c_char_p
lib.nearattn_version.restype = c_char_p
lib.nearattn_cpu_isa.restype = c_char_p
lib.nearattn_cpu_peak_loop.argtypes = (c_int64,)
lib.nearattn_cpu_peak_loop.restype = c_double
lib.nearattn_cuda_build_info.restype = CudaBuild


def last_error() -> str:
    return str(lib.nearattn_last_error(), errors="replace")


def check(status: int) -> None:
    """Raises ValueError for refused input and RuntimeError for any other failure."""
    if status:
        raise (ValueError if status in _INPUT_STATUSES else RuntimeError)(last_error())
