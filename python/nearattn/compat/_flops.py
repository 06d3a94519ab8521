"""natten.flops: handles for fvcore, which counts a multiply-add as one and walks a traced graph."""

import importlib
import math
from typing import Any

from .._window import kernel_sizes


def _shape(value: Any) -> Any:
    """Of a value in the graph; None for an absent operand."""
    return value.type().sizes() if value.isCompleteTensor() else None


def qk_rpb_flop(inputs: list[Any], outputs: list[Any]) -> int:
    has_bias = _shape(inputs[2]) is not None
    return int(math.prod(_shape(outputs[0])) * (_shape(inputs[0])[-1] + has_bias))


def av_flop(inputs: list[Any], outputs: list[Any]) -> int:
    return int(math.prod(_shape(inputs[0])) * _shape(outputs[0])[-1])


def fna_generic_flops(inputs: list[Any], outputs: list[Any]) -> int:
    """QK and AV, and one more for each slot's softmax and for its bias."""
    query, _, rpb, extra, value, _ = map(_shape, inputs[:6])
    window = tuple(entry.toIValue() for entry in inputs[6].node().inputs())
    slots = math.prod(kernel_sizes(window)) + (extra[1] if extra else 0)
    return int(math.prod(query[:-1]) * slots * (query[-1] + value[-1] + 1 + (rpb is not None)))


def add_natten_handle(flop_ctr: Any) -> Any:
    handles = {"qk": qk_rpb_flop, "av": av_flop, "fused": fna_generic_flops}
    return flop_ctr.set_op_handle(**{f"nearattn::{name}": f for name, f in handles.items()})


def get_flops(model: Any, input: Any, disable_warnings: bool = False) -> Any:
    counter = importlib.import_module("fvcore.nn").FlopCountAnalysis(model, input)
    return add_natten_handle(counter).unsupported_ops_warnings(not disable_warnings).total()


NAMES = {
    function.__name__: function
    for function in (qk_rpb_flop, av_flop, fna_generic_flops, add_natten_handle, get_flops)
}
for _axes in (1, 2, 3):
    NAMES |= {f"qk_{_axes}d_rpb_flop": qk_rpb_flop, f"av_{_axes}d_flop": av_flop}
