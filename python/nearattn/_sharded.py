"""DTensors. Batch entries and heads are independent, so each rank runs on its own shard."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from ._operators import Operator, Tensors, map_present, results
from ._window import Window


def _splits(operator: Operator, first: DTensor, kv_heads: int) -> list[str | None]:
    """What each axis of the mesh divides, following the first operand. Any other sharding is
    gathered, as are heads that would part from their keys and values."""
    head_axis = operator.head_axis(operator.reads[0], first.dim())
    splits: list[str | None] = []
    for mesh_axis, placement in enumerate(first.placements):
        ranks = first.device_mesh.size(mesh_axis)
        if placement == Shard(0):
            splits.append("batch")
        elif placement == Shard(head_axis) and kv_heads % ranks == 0:
            splits.append("heads")
            kv_heads //= ranks
        else:
            splits.append(None)
    return splits


def run_sharded(
    operator: Operator, tensors: Tensors, window: Window, run: Callable[[Tensors], Tensors]
) -> list[Any]:
    """Applies `run` to the local shards. A plain tensor among DTensors counts as replicated."""
    mesh = next(t.device_mesh for t in tensors if isinstance(t, DTensor))
    tensors = [
        t if t is None or isinstance(t, DTensor) else DTensor.from_local(t, mesh) for t in tensors
    ]
    splits = _splits(
        operator, tensors[0], tensors[1].shape[operator.head_axis("key", tensors[1].dim())]
    )

    def placements(operand: str, rank: int, rpb_over_batch: Any) -> list[Any]:
        choices = {
            "batch": rpb_over_batch if operand == "rpb" else Shard(0),
            "heads": Shard(operator.head_axis(operand, rank)),
            None: Replicate(),
        }
        return [choices[split] for split in splits]

    def to_local(operand: str, tensor: DTensor) -> torch.Tensor:
        tensor = tensor.redistribute(mesh, placements(operand, tensor.dim(), Replicate()))
        return tensor.to_local(grad_placements=placements(operand, tensor.dim(), Partial()))

    def from_local(operand: str, local: torch.Tensor, shape: tuple[int, ...]) -> DTensor:
        whole = torch.empty(shape, device="meta")  # shards may be uneven
        where = placements(operand, len(shape), None)
        return DTensor.from_local(local, mesh, where, shape=whole.shape, stride=whole.stride())

    outputs = run(map_present(to_local, operator.reads, tensors))
    wholes = results(operator, tensors, window, [t is not None for t in outputs])
    return [
        None if whole is None else from_local(operand, local, whole.shape)
        for operand, local, whole in zip(operator.writes, outputs, wholes, strict=True)
    ]
