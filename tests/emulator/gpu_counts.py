"""Joins the emulator's counts with what the SM 90 machine code shows. scripts/gpu-counts runs it.

usage: python gpu_counts.py BUILD_DIR [ARGUMENT OF print_traffic]...   (cuobjdump must be on PATH)
"""

import re
import statistics
import subprocess
import sys
from pathlib import Path

# An H100 SXM: the warp instructions that an SM can issue while its share of memory moves one byte.
ISSUE_SLOTS_PER_BYTE = 4 * 1.755e9 / (3.0e12 / 132)
INSTRUCTION_BYTES = 16
KEPT_PIECES = 3.5  # NA_KEPT_TOKENS / 32

LEGEND = """\
Counts and estimates for an H100, not timings. A tile is 16 queries.
  sectors     global traffic in 32-byte sectors, over the floor's bytes
  wavefronts  of shared memory, over the conflict-free count
  warps/SM    that registers and shared memory allow
  piece       instructions for 32 halo tokens, branches that are not taken included
  per tile    piece x the tile's executed HMMA / the piece's; fetches and stores are left out
  slots       instructions that an SM can issue while the tile's bytes move at 3.0 TB/s
"""
ROW = "  {:25} {:>7} {:>10} {:>5} {:>7} {:>9} {:>5} {:>8} {:>5} {:>8} {:>6}"
HEADER = ROW.format(
    *["", "sectors", "wavefronts", "warps", "shared", "registers", "local", "warps/SM"],
    *["piece", "per tile", "slots"],
)


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def resources(dump, kernel):
    """Registers, and bytes of local memory."""
    usage = re.search(rf"Function {kernel}:\n\s*(REG:.*)", dump)[1]
    values = {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", usage)}
    return values["REG"], values["STACK"] + values["LOCAL"]


def piece_code(dump, kernel, executed):
    """Instructions and HMMAs for a whole piece. That is the shortest loop with any HMMA, or for a
    kept pattern the distance between the copies that lie unrolled outside it."""
    code = dump.partition(f"Function : {kernel}\n")[2].partition("Function :")[0]
    lines = [(int(at, 16), text) for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/([^;]*);", code)]
    products = [at for at, text in lines if "HMMA" in text]
    loops = []
    for end, text in lines:
        if branch := re.search(r"BRA\b.*0x([0-9a-f]+)", text):
            start = int(branch[1], 16)
            if inside := sum(start <= at <= end for at in products):
                loops.append((end + INSTRUCTION_BYTES - start, inside, start, end))
    length, count, start, end = min(loops)
    unrolled = [at for at in products if not start <= at <= end]
    pieces = executed / count * (3 / 5 if "_dq_" in kernel else 1)  # it does its two dots twice
    if pieces <= KEPT_PIECES <= len(unrolled) / count:
        length = statistics.median_low(
            b - a for a, b in zip(unrolled, unrolled[count:], strict=False)
        )
    return length // INSTRUCTION_BYTES, count


def resident_warps(warps, shared_bytes, registers):
    """Registers go to warps in units of 256, from four files. The system keeps 1 KB per block."""
    by_registers = 16384 // (-(-registers // 8) * 256) * 4 // warps
    by_shared = (228 << 10) // (-(-shared_bytes // 128) * 128 + 1024)
    return warps * min(by_registers, by_shared, 32, 64 // warps)


def kernel_row(dump, kernel, warps, shared_bytes, products):
    """The row, and its instructions per tile."""
    registers, local = resources(dump, kernel)
    row = [warps, shared_bytes, registers, local, resident_warps(warps, shared_bytes, registers)]
    length, in_piece = piece_code(dump, kernel, products) if products else ("", 0)
    per_tile = round(length * products / in_piece) if products else 0
    return ROW.format(f"  {kernel}", "", "", *row, length, per_tile or "", ""), per_tile


def main(build, *arguments):
    library, tool = Path(build, "libnearattn.so"), Path(build, "tests/emulator/print_traffic")
    dump = output_of("cuobjdump", "-arch=sm_90", "--dump-resource-usage", "--dump-sass", library)
    print(LEGEND)
    for shape in re.split(r"\n(?=\S)", output_of(tool, *arguments).strip()):
        title, *operators = re.split(r"\n  (?=\S)", shape)
        print(title, HEADER, sep="\n")
        for operator in operators:
            (name, total), *kernels = [
                (line.split()[0].rstrip(":"), [float(x) for x in re.findall(r" ([\d.]+)\b", line)])
                for line in operator.splitlines()
            ]
            rows = [kernel_row(dump, k, int(n[0]), int(n[1]), n[2]) for k, n in kernels]
            per_tile = sum(count for _, count in rows) or ""
            slots = round(total[2] * ISSUE_SLOTS_PER_BYTE)
            print(
                ROW.format(name, f"{total[0]:.2f}", f"{total[1]:.2f}", *[""] * 6, per_tile, slots)
            )
            print(*(row.rstrip() for row, _ in rows), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
