"""NATTEN's functions in each of their argument orders, for any number of axes."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import functional
from .._window import per_axis

_TUNING_HINTS = (
    *("backend", "attention_kwargs", "xformers_kwargs", "q_tile_shape", "kv_tile_shape"),
    *("run_persistent_kernel", "kernel_schedule", "torch_compile", "try_fuse_additional_kv"),
)


def window(kernel_size: Any, dilation: Any, is_causal: Any = None, stride: Any = None) -> Any:
    """nearattn's window keywords. NATTEN takes None for a default."""
    given = {"dilation": dilation, "is_causal": is_causal, "stride": stride}
    return {"kernel_size": kernel_size} | {k: v for k, v in given.items() if v is not None}


def _ignore(hints: dict[str, Any]) -> None:
    for name in hints:
        if name not in _TUNING_HINTS and not name.startswith("backward_"):
            raise TypeError(f"nearattn.compat does not provide the argument {name!r}")


class Functions:
    """Methods carry the first release with their signature, where a name has had several."""

    def __init__(self, axes: int) -> None:
        self.axes = axes
        self.operators = functional.BY_AXES[axes]

    def qk(
        self,
        query: Tensor,
        key: Tensor,
        kernel_size: Any,
        dilation: Any = 1,
        additional_keys: Tensor | None = None,
        is_causal: Any = False,
        rpb: Tensor | None = None,
    ) -> Tensor:
        options = window(kernel_size, dilation, is_causal)
        return self.operators.qk(query, key, rpb=rpb, additional_keys=additional_keys, **options)

    def qk_with_bias(
        self,
        query: Tensor,
        key: Tensor,
        bias: Tensor | None,
        kernel_size: Any,
        dilation: Any = 1,
        additional_keys: Tensor | None = None,
    ) -> Tensor:
        return self.qk(query, key, kernel_size, dilation, additional_keys, rpb=bias)

    def qkrpb_14_0(self, query: Tensor, key: Tensor, rpb: Tensor, dilation: Any) -> Tensor:
        return self.qk(query, key, (rpb.shape[-1] + 1) // 2, dilation, rpb=rpb)

    def qkrpb_14_5(
        self, query: Tensor, key: Tensor, rpb: Tensor | None, kernel_size: Any, dilation: Any
    ) -> Tensor:
        return self.qk(query, key, kernel_size, dilation, rpb=rpb)

    def av_14_0(self, attn: Tensor, value: Tensor, dilation: Any) -> Tensor:
        return self.av_14_6(attn, value, round(int(attn.shape[-1]) ** (1 / self.axes)), dilation)

    def av_14_6(
        self,
        attn: Tensor,
        value: Tensor,
        kernel_size: Any,
        dilation: Any = 1,
        additional_values: Tensor | None = None,
        is_causal: Any = False,
    ) -> Tensor:
        options = window(kernel_size, dilation, is_causal)
        return self.operators.av(attn, value, additional_values=additional_values, **options)

    def _fused(self, tensors: tuple[Tensor, Tensor, Tensor], scale: Any, **options: Any) -> Any:
        return self.operators.fused(*tensors, scale=scale or None, **options)  # 0 is the default

    def fused_17(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kernel_size: Any,
        dilation: Any = 1,
        is_causal: Any = False,
        rpb: Tensor | None = None,
        scale: float | None = None,
        additional_keys: Tensor | None = None,
        additional_values: Tensor | None = None,
        xformers_kwargs: Any = None,
    ) -> Any:
        extras = {"additional_keys": additional_keys, "additional_values": additional_values}
        options = window(kernel_size, dilation, is_causal)
        return self._fused((query, key, value), scale, rpb=rpb, **extras, **options)

    def fused_20(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kernel_size: Any,
        stride: Any = 1,
        dilation: Any = 1,
        is_causal: Any = False,
        scale: float | None = None,
        additional_keys: Tensor | None = None,
        additional_values: Tensor | None = None,
        *,
        return_lse: bool = False,
        **hints: Any,
    ) -> Any:
        _ignore(hints)
        extras = {"additional_keys": additional_keys, "additional_values": additional_values}
        options = window(kernel_size, dilation, is_causal, stride)
        return self._fused((query, key, value), scale, return_lse=return_lse, **extras, **options)

    def fused_apply_17_0(self, *arguments: Any) -> Any:
        return self.fused_apply_17_4(*arguments)[0]

    def fused_apply_17_4(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor | None,
        kernel_size: Any,
        dilation: Any,
        is_causal: Any,
        scale: float,
        tiles: Any = None,
        backward_tiles: Any = None,
    ) -> Any:
        options = window(kernel_size, dilation, is_causal)
        return self.operators.fused(
            query, key, value, rpb=bias, scale=scale, return_lse=True, **options
        )


FUNCTIONS = {axes: Functions(axes) for axes in functional.BY_AXES}


def neighborhood_attention_generic(query: Tensor, *arguments: Any, **keywords: Any) -> Any:
    if query.dim() - 3 not in FUNCTIONS:
        expected = "[batch, *space, heads, dim] with 1 to 3 spatial axes"
        raise ValueError(f"query has shape {list(query.shape)}, expected {expected}")
    return FUNCTIONS[query.dim() - 3].fused_20(query, *arguments, **keywords)


def merge_attentions_20_0(
    outputs: Sequence[Tensor], lse_tensors: Sequence[Tensor], torch_compile: bool = True
) -> Any:
    return functional.merge_attentions(outputs, lse_tensors)


def merge_attentions_21_5(
    outputs: Sequence[Tensor],
    lse_tensors: Sequence[Tensor],
    torch_compile: bool = True,
    use_autograd_fix: bool = True,
) -> Any:
    return functional.merge_attentions(outputs, lse_tensors, return_lse=True)


def check_all_args_17(na_dim: int, kernel_size: Any, dilation: Any, is_causal: Any) -> Any:
    kernel_size, _, dilation, is_causal = check_all_args_20(
        na_dim, kernel_size, 1, dilation, is_causal
    )
    return kernel_size, dilation, is_causal


def check_all_args_20(
    na_dim: int, kernel_size: Any, stride: Any, dilation: Any, is_causal: Any
) -> Any:
    given = {"kernel_size": 1, "stride": 1, "dilation": 1, "is_causal": False}
    given |= window(kernel_size, dilation, is_causal, stride)
    *sizes, causal = (per_axis(name, value, na_dim) for name, value in given.items())
    return *sizes, tuple(map(bool, causal))
