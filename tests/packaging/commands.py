"""Runs the build's tools for the packaging tests, and reads what a binary holds."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# What `nvcc --list-gpu-code` prints for each release, in its order.
TOOLKITS = {
    "11.8": [35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    "12.1": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    "12.9": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121],
    "13.0": [75, 80, 86, 87, 88, 89, 90, 100, 110, 103, 120, 121],
}


def attempt(*command, cwd=None, **variables):
    """Gives the exit status and all output. Only `variables` say what to build."""
    steering = re.compile("CUDA(ARCHS|CXX|HOSTCXX|_HOME|_PATH|Toolkit_ROOT)|TORCH_CUDA_|NEARATTN_")
    inherited = {name: value for name, value in os.environ.items() if not steering.match(name)}
    result = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return result.returncode, result.stdout


def run(*command, **options):
    status, output = attempt(*command, **options)
    assert status == 0, output
    return output


def refusal(*command, **options):
    """The output of a command that must fail, with CMake's line wrapping undone."""
    status, output = attempt(*command, **options)
    assert status != 0, output
    return " ".join(output.split())


def assert_self_contained(library):
    """The library needs only the C runtime, and exports exactly what the header declares."""
    dynamic = run("readelf", "--dynamic", library)
    needed = set(re.findall(r"\(NEEDED\).*\[([\w+-]+)\.so", dynamic))
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libdl",
        "libm",
        "libpthread",
    }
    header = (ROOT / "include/nearattn.h").read_text()
    exports = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library)
    assert set(exports.split()) == set(re.findall(r"^NEARATTN_API .*?(\w+)\(", header, re.M))
