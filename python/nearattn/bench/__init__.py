"""python -m nearattn bench: each operator's time beside the hardware's floor and its peers."""

import argparse
import sys

import torch

from .._info import info
from .measure import Ceilings, measure_ceilings, median_seconds, peak_bytes
from .report import Row, plot, table
from .routes import PEERS, Problem, make_run
from .shapes import SUITES, WORK, least_work, random_shapes

_DTYPES = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp64": torch.float64,
}
_OPERATORS = [*WORK, "fused_training", "layer"]  # training is forward and backward
_GPU_CACHE_BYTES = 200e6
_MOST_BYTES = {"cpu": 2e9, "cuda": 20e9}  # that a route may keep for its pairs


def _floor(problem: Problem, operator: str, ceilings: Ceilings) -> float:
    shape, size = problem.shape, problem.dtype.itemsize
    if operator == "fused_training":
        return sum(_floor(problem, part, ceilings) for part in ("fused", "fused_backward"))
    if operator == "layer":
        moved, flops = least_work(shape, "fused", size)
        return ceilings.floor(moved / 2, flops + 8 * shape.queries * shape.heads * shape.dim**2)
    return ceilings.floor(*least_work(shape, operator, size))


def _fits(problem: Problem, operator: str, route: str) -> bool:
    shape = problem.shape
    keeps_pairs = route in ("split", "natten", "plain") or operator.startswith(("qk", "av"))
    per_pair = shape.dim if route == "plain" else 4 * keeps_pairs
    if route == "natten" and problem.device.type == "cuda" and operator.startswith("fused"):
        return True
    return (
        shape.queries * shape.slots * per_pair * problem.dtype.itemsize
        < _MOST_BYTES[problem.device.type]
    )


def _measure(problem: Problem, operator: str, peers: list[str], ceilings: Ceilings) -> Row:
    row = Row(problem.shape, _floor(problem, operator, ceilings))
    moved = 4 * problem.shape.queries * problem.shape.dim * problem.dtype.itemsize
    copies = 1 if problem.device.type == "cpu" else min(16, 1 + int(_GPU_CACHE_BYTES / moved))
    for route in ("python", "c", *peers):
        if not _fits(problem, operator, route):
            continue
        try:
            runs = [run for _ in range(copies) if (run := make_run(problem, operator, route))]
            if runs:
                row.seconds[route] = median_seconds(runs, problem.device)
        except Exception as error:
            if route not in peers:
                raise
            reason = str(error).strip().partition("\n")[0]
            print(f"{route} failed on {problem.shape.name}: {reason}", file=sys.stderr)
        if (
            "split" in peers
            and route in ("python", "split")
            and operator in ("fused", "fused_training")
        ):
            row.peak_bytes[route] = peak_bytes(runs[0], problem.device)
    return row


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m nearattn bench", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument(
        "--dtype", nargs="+", choices=_DTYPES, help="default: fp32, or bf16 on a GPU"
    )
    parser.add_argument("--op", nargs="+", choices=_OPERATORS, default=_OPERATORS)
    parser.add_argument("--suite", nargs="+", choices=SUITES["cpu"], default=["usual"])
    parser.add_argument("--shape", nargs="+", metavar="NAME", help="only these, from any suite")
    parser.add_argument("--random", type=int, metavar="N", help="N random shapes instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--plot", metavar="FILE", help="draw the last dtype's tables; needs matplotlib"
    )
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    device = arguments.device
    if device.type not in SUITES or (device.type == "cuda" and not torch.cuda.is_available()):
        parser.error(f"--device is {device}, expected cpu or a GPU that PyTorch can use")
    if arguments.threads < 1:
        parser.error(f"--threads is {arguments.threads}, expected at least 1")
    suites = SUITES[device.type]
    shapes = [shape for suite in arguments.suite for shape in suites[suite]]
    if arguments.shape:
        known = {shape.name: shape for suite in suites.values() for shape in suite}
        if unknown := set(arguments.shape) - set(known):
            parser.error(
                f"--shape has {', '.join(sorted(unknown))}, expected some of {', '.join(known)}"
            )
        shapes = [known[name] for name in arguments.shape]
    if arguments.random:
        shapes = random_shapes(arguments.random, arguments.seed, device.type)
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(arguments.seed)
    on_gpu = device.type == "cuda"
    machine = (
        torch.cuda.get_device_name(device)
        if on_gpu
        else f"{info()['cpu_isa']}, {arguments.threads} threads"
    )
    print(*(f"- {shape}" for shape in shapes), sep="\n")

    for name in arguments.dtype or ["bf16" if on_gpu else "fp32"]:
        ceilings = measure_ceilings(device, _DTYPES[name])
        title = f"{machine}, {name}: {ceilings}"
        print(f"\n## {title}")
        results = {}
        for operator in arguments.op:
            problems = [Problem(shape, _DTYPES[name], device) for shape in shapes]
            rows = [
                _measure(p, operator, arguments.peers, ceilings)
                for p in problems
                if _fits(p, operator, "python")
            ]
            if rows:
                results[operator] = rows
                print(f"\n{operator}, in ms\n\n{table(rows)}", flush=True)
    if arguments.plot:
        plot(results, title, arguments.plot)
    return 0
