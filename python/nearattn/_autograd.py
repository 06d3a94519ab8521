"""Runs an operator and records it for autograd, with or without PyTorch's dispatcher."""

from typing import Any, ClassVar

from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from ._derivatives import add, curvature, or_zeros, tangent
from ._launch import launch
from ._operators import FORWARD_OF, Operator, Tensors, dispatch
from ._shortcut import find_shortcut
from ._window import Window


def run_directly(
    operator: Operator,
    tensors: Tensors,
    window: Window,
    scale: float | None,
    wanted: tuple[bool, ...],
) -> Any:
    """What `dispatch` would return, or None if the call has to go that way."""
    shortcut = find_shortcut(operator, tensors, window, scale, wanted)
    if shortcut is None:
        return None
    plan, wanted, needs_grad = shortcut
    outputs = launch(plan, tensors)
    if needs_grad:
        return NearAttn.apply((operator, outputs, window, scale, wanted), *tensors)
    return outputs


def _run(operator: Operator, tensors: Tensors, ctx: Any, wanted: tuple[bool, ...]) -> Any:
    call = (operator, tensors, ctx.window, ctx.scale, wanted)
    return run_directly(*call) or dispatch(*call)


def _parts(forward: Operator, tensors: Tensors) -> tuple[Tensors, Tensors]:
    """The inputs and the outputs' gradients among a backward operator's operands. lse is left out:
    it is a function of the inputs, and the derivatives with respect to them include its share."""
    return tensors[: len(forward.reads)], tensors[-len(forward.writes) :]


class NearAttn(_SingleLevelFunction):
    """Attaches outputs that are already computed to the graph, for any of the six operators.

    Like a built-in operator's node it sees one level of torch.func at a time, which is what lets it
    sit inside the dispatcher, so that exported and compiled graphs keep every derivative.
    """

    apply: ClassVar[Any]

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Any) -> Any:
        ctx.operator, outputs, ctx.window, ctx.scale, ctx.wanted = call
        if ctx.operator.backward:
            ctx.output_shape = outputs[0].shape
            ctx.save_for_backward(*tensors, *outputs[1:])
        else:
            ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        operator, saved = ctx.operator, ctx.saved_tensors
        if operator.backward:
            if grads[0] is None:
                grads = (saved[0].new_zeros(()).expand(ctx.output_shape), *grads[1:])
            return None, *_run(operator.backward, (*saved, *grads), ctx, ctx.needs_input_grad[1:])
        forward = FORWARD_OF[operator]
        x, g = _parts(forward, saved)
        d_x = curvature(forward, x, g, grads, ctx.window, ctx.scale)
        d_g = tangent(forward, x, grads, ctx.window, ctx.scale)
        d_lse = [None] * (len(d_g) - 1)
        needed = zip((*d_x, *d_lse, *d_g), ctx.needs_input_grad[1:], strict=True)
        return None, *(grad if is_needed else None for grad, is_needed in needed)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        # PyTorch turns forward mode off here, which would make an enclosing jvp see zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            operator = ctx.operator
            primals = [
                None if t is None else forward_ad.unpack_dual(t, level=0).primal
                for t in ctx.saved_tensors
            ]
            if operator.backward:
                return tuple(tangent(operator, primals, tangents, ctx.window, ctx.scale))
            forward = FORWARD_OF[operator]
            (x, g), (t_x, t_g) = _parts(forward, primals), _parts(forward, tangents)
            along_g = _run(operator, (*primals[: -len(g)], *or_zeros(t_g, g)), ctx, ctx.wanted)
            total = add(along_g, curvature(forward, x, g, t_x, ctx.window, ctx.scale))
            return tuple(t if on else None for t, on in zip(total, ctx.wanted, strict=True))
