"""The window arguments in the one form that the rest of the package passes around."""

import operator
from collections.abc import Sequence
from typing import Any

PerAxis = int | Sequence[int]

# Kernel sizes, dilations, strides and causal flags, one of each per axis, end to end.
Window = tuple[int, ...]


def _integer(entry: Any) -> int:
    return int(operator.index(entry.item() if hasattr(entry, "item") else entry))


def per_axis(name: str, value: Any, axes: int) -> tuple[int, ...]:
    """One int per axis, from one integer or any sequence of them."""
    if isinstance(value, int):
        return (int(value),) * axes
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's scalars and arrays
        value = value.tolist()
    entries = value if isinstance(value, (tuple, list)) else (value,) * axes
    if len(entries) != axes:
        raise ValueError(f"{name} is {value!r}, expected one value, or {axes} for a {axes}D call")
    try:
        return tuple([x if type(x) is int else _integer(x) for x in entries])
    except TypeError:
        kind = "bool" if name == "is_causal" else "integer"
        raise TypeError(f"{name} is {value!r}, expected one {kind} or one per axis") from None


def make_window(axes: int, kernel_size: Any, dilation: Any, stride: Any, is_causal: Any) -> Window:
    if type(kernel_size) is type(dilation) is type(stride) is int and type(is_causal) is bool:
        flag = 1 if is_causal else 0
        return (kernel_size,) * axes + (dilation,) * axes + (stride,) * axes + (flag,) * axes
    return (
        per_axis("kernel_size", kernel_size, axes)
        + per_axis("dilation", dilation, axes)
        + per_axis("stride", stride, axes)
        + per_axis("is_causal", is_causal, axes)
    )


def by_axis(window: Window) -> list[tuple[int, ...]]:
    """(kernel size, dilation, stride, causal flag) for each axis."""
    axes = len(window) // 4
    return [window[axis::axes] for axis in range(axes)]


def kernel_sizes(window: Window) -> tuple[int, ...]:
    return window[: len(window) // 4]
