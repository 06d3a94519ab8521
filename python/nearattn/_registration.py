"""Registers the operators as torch.ops.nearattn.*: kernels, autograd, shapes, vmap and flops.

Each has the schema (operands..., int[] window, float? scale, int[] wanted) -> one tensor for each
operand it can write, None unless wanted.
"""

import functools
import math
from typing import Any

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function
from torch.utils.flop_counter import register_flop_formula

from ._autograd import NearAttn
from ._launch import cached_plan, launch, validate
from ._operators import OPERATORS, OPTIONAL, Operator, Tensors, dispatch, map_present, results
from ._window import kernel_sizes

_library = torch.library.Library("nearattn", "DEF")


def _kernel(operator: Operator, tensors: Tensors, *settings: Any) -> Tensors:
    return launch(cached_plan(operator, tensors, *settings), tensors)


def _fake(operator: Operator, tensors: Tensors, window: Any, scale: Any, wanted: Any) -> Tensors:
    validate(operator, tensors, window, scale)
    return [
        None if result is None else tensors[0].new_empty(result.shape, dtype=result.dtype)
        for result in results(operator, tensors, window, wanted)
    ]


def _autograd(operator: Operator, tensors: Tensors, *settings: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        outputs = dispatch(operator, tensors, *settings)
    with enable_single_level_autograd_function():
        return NearAttn.apply((operator, outputs, *settings), *tensors)


def _vmap(operator: Operator, tensors: Tensors, *settings: Any) -> Tensors:
    """Folds the mapped axis into the heads, which every operand has, the bias included.

    It unwraps its own tensors because torch.library.register_vmap fails under grad in PyTorch 2.5.
    """
    interpreter: Any = retrieve_current_functorch_interpreter()
    level, count = interpreter.level(), interpreter.batch_size()

    def fold(operand: str, tensor: torch.Tensor) -> torch.Tensor:
        heads = operator.head_axis(operand, tensor.dim())
        tensor, mapped = _functorch._unwrap_batched(tensor, level)
        if mapped is None:
            tensor, mapped = tensor.expand(count, *tensor.shape), 0
        return tensor.movedim(mapped, heads).flatten(heads, heads + 1)

    def unfold(operand: str, tensor: torch.Tensor) -> torch.Tensor:
        heads = operator.head_axis(operand, tensor.dim())
        return _functorch._add_batch_dim(tensor.unflatten(heads, (count, -1)), heads, level)

    this_level = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)
    with torch._C._ExcludeDispatchKeyGuard(this_level):
        if not any(t is not None and _functorch.maybe_get_level(t) == level for t in tensors):
            return dispatch(operator, tensors, *settings)
        outputs = dispatch(operator, map_present(fold, operator.reads, tensors), *settings)
        return map_present(unfold, operator.writes, outputs)


def _flops(operator: Operator, *arguments: Any, **_: Any) -> int:
    """Two for each product in each slot, counted as for scaled_dot_product_attention."""
    *operands, window, _scale, wanted = arguments
    shapes = dict(zip(operator.reads, operands, strict=True))
    slots = math.prod(kernel_sizes(window))
    if extra := shapes.get("additional_keys") or shapes.get("additional_values"):
        slots += extra[1 if operator.heads_last else 2]
    dim, value_dim = (shapes.get(operand, (0,))[-1] for operand in ("query", "value"))
    if operator.backward:
        width = dim + value_dim
    else:
        widths = {"d_query": dim, "d_key": dim, "d_attn": value_dim, "d_value": value_dim}
        width = sum(
            widths.get(name, 0) * on for name, on in zip(operator.writes, wanted, strict=True)
        )
        if operator.heads_last:  # the logits and the gradient of the weights, computed again
            width += dim + value_dim
    return int(2 * math.prod(operands[0][:-1]) * slots * width)


def _returned(outputs: Tensors) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _register(operator: Operator) -> None:
    def with_schema(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            *tensors, window, scale, wanted = arguments
            return _returned(function(operator, tensors, tuple(window), scale, tuple(wanted)))

        return call

    operands = [f"Tensor{'?' * (name in OPTIONAL)} {name}" for name in operator.reads]
    arguments = ", ".join([*operands, "int[] window", "float? scale", "int[] wanted"])
    returns = ", ".join(f"Tensor {name}" for name in operator.writes)
    name = operator.name
    _library.define(f"{name}({arguments}) -> ({returns})", tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, with_schema(_kernel), "CPU")
    _library.impl(name, with_schema(_kernel), "CUDA")
    _library.impl(name, with_schema(_autograd), "Autograd")
    _library.impl(name, with_schema(_vmap), "FuncTorchBatched")
    torch.library.register_fake(f"nearattn::{name}", with_schema(_fake), lib=_library)
    register_flop_formula(getattr(torch.ops.nearattn, name))(functools.partial(_flops, operator))


for _operator in OPERATORS:
    _register(_operator)
