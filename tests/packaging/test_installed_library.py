"""Installs the build in NEARATTN_BUILD_DIR, moves it, and links to it as C users do."""

import os
import shlex

import pytest
from commands import assert_self_contained, run

PROGRAM = """
#include <nearattn.h>
#include <stdio.h>
int main(void) {
  nearattn_call empty = {0};
  puts(nearattn_version());
  return nearattn_run(&empty) != NEARATTN_BAD_INPUT;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(user C)
find_package(nearattn REQUIRED)
file(WRITE ${PROJECT_BINARY_DIR}/version "${nearattn_VERSION}\\n")
foreach(library nearattn nearattn_static)
  add_executable(with_${library} main.c)
  target_link_libraries(with_${library} nearattn::${library})
endforeach()
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if "NEARATTN_BUILD_DIR" not in os.environ:
        pytest.skip("NEARATTN_BUILD_DIR names no build; scripts/test sets it")
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", os.environ["NEARATTN_BUILD_DIR"], "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_library_is_self_contained(prefix):
    assert_self_contained(next(prefix.rglob("libnearattn.so")))


def test_cmake_package(prefix, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", ".", cwd=tmp_path)
    run("cmake", "--build", tmp_path)
    for program in ["with_nearattn", "with_nearattn_static"]:
        assert run(tmp_path / program) == (tmp_path / "version").read_text()


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(prefix, tmp_path, static):
    folder = next(prefix.rglob("pkgconfig"))

    def ask(*options):
        return run("pkg-config", *options, "nearattn", PKG_CONFIG_PATH=folder)

    flags = ask("--cflags", "--libs", *["--static"] * static)
    if static:
        flags = flags.replace("-lnearattn", "-l:libnearattn.a")
    (tmp_path / "main.c").write_text(PROGRAM)
    run("cc", "-std=c11", "-pedantic-errors", "main.c", *shlex.split(flags), cwd=tmp_path)
    libraries = "" if static else folder.parent
    assert run(tmp_path / "a.out", LD_LIBRARY_PATH=libraries) == ask("--modversion")
