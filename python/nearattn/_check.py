"""The self-test: every operator and dtype on every usable device, against plain PyTorch in fp64."""

from typing import Any

import torch
from torch import Tensor

from ._info import info
from ._operators import FUSED, heads_first
from ._route import plain_pytorch
from .functional import BY_AXES

# |result - reference| / |reference| in the Frobenius norm, for outputs and every gradient.
BOUNDS = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2, torch.float64: 1e-12}

# (space, dim, window)
_PROBLEMS: list[tuple[tuple[int, ...], int, dict[str, Any]]] = [
    ((150,), 12, {"kernel_size": (65,), "dilation": 2, "is_causal": True}),
    ((14, 17), 32, {"kernel_size": (7, 7), "dilation": (1, 2)}),
    ((5, 6, 9), 64, {"kernel_size": (3, 4, 3), "stride": (1, 2, 3)}),
]


def _inputs(space: tuple[int, ...], dim: int, kernel_size: tuple[int, ...]) -> list[Tensor]:
    """The fused operator's inputs, with grouped heads and two additional tokens."""
    near, extra, rpb = (2, *space, 2, dim), (2, 2, 2, dim), (4, *(2 * k - 1 for k in kernel_size))
    generator = torch.Generator().manual_seed(0)
    shapes = ((2, *space, 4, dim), near, rpb, extra, near, extra)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def _with_gradients(output: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(1)
    d_output = torch.randint(-8, 9, output.shape, generator=generator).to(output) / 8
    gradients = torch.autograd.grad(output, inputs, d_output)
    return [output.detach().nan_to_num(torch.nan, torch.inf, neginf=0), *gradients]


def _results(inputs: list[Tensor], window: dict[str, Any]) -> list[Tensor]:
    """The output and the gradients of the fused operator, QK and AV."""
    inputs = [t.detach().requires_grad_() for t in inputs]
    query, key, rpb, keys, value, values = inputs
    operators = BY_AXES[query.dim() - 3]
    extras: dict[str, Any] = {"additional_keys": keys, "additional_values": values}
    output = operators.fused(query, key, value, rpb=rpb, **extras, **window)
    query, key, rpb, keys, value, values = heads_first(FUSED.reads, inputs)
    logits = operators.qk(query, key, rpb=rpb, additional_keys=keys, **window)
    attn = (torch.arange(logits.numel()) % 17 / 16).to(logits).view_as(logits).requires_grad_()
    mixed = operators.av(attn, value, additional_values=values, **window)
    return [
        *_with_gradients(output, inputs),
        *_with_gradients(logits, inputs[:4]),
        *_with_gradients(mixed, [attn, *inputs[4:]]),
    ]


def _worst_error(device: str, dtype: torch.dtype) -> float:
    errors = []
    for space, dim, window in _PROBLEMS:
        inputs = [t.to(dtype) for t in _inputs(space, dim, window["kernel_size"])]
        with plain_pytorch():
            references = _results([t.double() for t in inputs], window)
        results = _results([t.to(device) for t in inputs], window)
        for result, reference in zip(results, references, strict=True):
            errors.append((result.cpu().double() - reference).norm() / reference.norm())
    return float(torch.stack(errors).max())  # a NaN wins


def check() -> bool:
    """Prints a line for each device and dtype, and returns whether all passed."""
    devices = ["cpu"]
    machine = info()
    if machine["cuda_error"]:
        print(f"cuda    skipped: {machine['cuda_error']}")
    for gpu in machine["devices"]:
        if gpu["error"] or not torch.cuda.is_available():
            print(f"{gpu['device']:7} skipped: {gpu['error'] or 'this PyTorch cannot use CUDA'}")
        else:
            devices.append(gpu["device"])
    passed = True
    for device in devices:
        for dtype, bound in BOUNDS.items():
            try:
                error = _worst_error(device, dtype)
                is_right, detail = error <= bound, f"error {error:.1e}, bound {bound:.1e}"
            except (RuntimeError, ValueError) as failure:
                is_right, detail = False, str(failure)
            name = str(dtype).removeprefix("torch.")
            print(f"{device:7} {name:9} {'ok' if is_right else 'FAILED'}: {detail}", flush=True)
            passed &= is_right
    return passed
