"""nearattn_select_architectures, run by `cmake -P` with no toolkit."""

import re

import pytest
from commands import ROOT, TOOLKITS, refusal, run

SCRIPT = """
cmake_minimum_required(VERSION 3.22)
include("${MODULE}")
nearattn_select_architectures("$ENV{REQUEST}" ${RELEASE} "${KNOWN}" "${NATIVE}" chosen)
message("cubins=${chosen_CUBINS}\\nptx=${chosen_PTX}\\nnotes=${chosen_NOTES}")
"""


@pytest.fixture
def select(tmp_path):
    script = tmp_path / "select.cmake"
    script.write_text(SCRIPT)

    def select(runner, request, release, native=""):
        return runner(
            "cmake",
            f"-DMODULE={ROOT}/cmake/CudaArchitectures.cmake",
            f"-DRELEASE={release}",
            f"-DKNOWN={';'.join(map(str, TOOLKITS[release]))}",
            f"-DNATIVE={native}",
            "-P",
            script,
            REQUEST=request,
        )

    return select


def fields(output):
    return [value.replace(";", " ") for value in re.findall(r"^\w+=(.*)$", output, re.M)]


@pytest.mark.parametrize("request_", ["", " ", "all-major", "all", "All", "Common"])
@pytest.mark.parametrize(
    ("release", "cubins", "ptx"),
    [
        ("11.8", "60 70 75 80 90", "90"),
        ("12.9", "60 70 75 80 90 100 120", "120"),
        ("13.0", "75 80 90 100 110 120", "120"),
    ],
)
def test_default_is_a_cubin_per_family(select, request_, release, cubins, ptx):
    assert fields(select(run, request_, release)) == [cubins, ptx, ""]


@pytest.mark.parametrize(
    ("request_", "cubins", "ptx"),
    [
        ("80", "80", "80"),
        ("80-real", "80", ""),
        ("75-virtual", "", "75"),
        ("120;75-real;100-real;75-real", "75 100 120", "120"),
        ("7.5 8.6+PTX", "75 86", "86"),
        ("7.5;8.6+PTX;", "75 86", "86"),
        ("7.5, 8.6 +ptx", "75 86", "86"),
        ('"7.5\t8.6+PTX"\r\n', "75 86", "86"),
        ("75-real\\;86", "75 86", "86"),
        ("10.0 12.0+PTX", "100 120", "120"),
        ("90a", "90", "90"),
        ("9.0a 90a-real 100f-real", "90 100", ""),
        ("sm_75 SM80 compute_90", "75 80", "90"),
        ("Turing;Ampere", "75 80 86", "75 86"),
        ("all-major;86-real", "60 70 75 80 86 90 100 120", "120"),
    ],
)
def test_spellings(select, request_, cubins, ptx):
    assert fields(select(run, request_, "12.9")) == [cubins, ptx, ""]


@pytest.mark.parametrize(
    ("request_", "release", "cubins", "ptx", "note"),
    [
        ("52;75", "12.9", "75", "75", "SM 52 is left out: the kernels need SM 60"),
        ("52;75", "13.0", "75", "75", "SM 52 is left out: the kernels need SM 60"),
        ("3.5 6.0", "11.8", "60", "", "SM 35 is left out: the kernels need SM 60"),
        ("6.0 8.0", "13.0", "80", "", "SM 60 is left out: CUDA 13.0 has dropped it. .*CUDA 12.9"),
        ("12.0", "12.1", "", "90", "SM 120 is unknown to CUDA 12.1: it gets PTX for SM 90"),
        ("52;75;120", "12.1", "75", "75 90", "SM 52 is left out.*SM 120 is unknown"),
        ("8.8", "12.9", "87", "87", "SM 88 .* machine code and PTX for SM 87"),
        ("110-real", "12.9", "", "103", "SM 110 .* PTX for SM 103"),
    ],
)
def test_departures_are_explained(select, request_, release, cubins, ptx, note):
    *chosen, notes = fields(select(run, request_, release))
    assert chosen == [cubins, ptx]
    assert re.search(note, notes)


def test_native_takes_the_usable_gpus(select):
    cubins, ptx, notes = fields(select(run, "native", "13.0", native="5.2;7.5;7.5"))
    assert (cubins, ptx) == ("75", "")
    assert "SM 52 is left out" in notes


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ("60;70", "none of .* can be built.*Build with CUDA 12.9"),
        ("52", "none of .* can be built.*need SM 60"),
        ("native", "nvidia-smi shows none"),
        ("80;banana", '"banana" is not a GPU architecture'),
        ("8", '"8" is not a GPU architecture'),
        ("7,5", '"7" is not a GPU architecture'),
        ("8.0.1", '"8.0.1" is not a GPU architecture'),
        ("OFF", '"off" is not a GPU architecture'),
        ("${known}", r'"\${known}" is not a GPU architecture'),
    ],
)
def test_refusals(select, request_, message):
    assert re.search(message, select(refusal, request_, "13.0"))
