"""The C++ tests of tilelib, built for other vector widths, processors and compilers than the host's own."""

import functools
import re
from pathlib import Path

import pytest
from processors import ROOT, Processor, execute

pytestmark = pytest.mark.slow

# The files to build, and the tests to run. Dot-product instructions change only some matmuls.
ALL = ("*.cpp", "*")
MATMUL = ("matmul*.cpp", "*Unit*:Matmul.*Int8*:Matmul.*Bytes*:Matmul.*Bf16*")
BUILDS = {
    "sse2": (Processor("baseline"), ALL),
    "portable-64-bytes": (Processor("baseline", flags=("-DTL_VECTOR_BYTES=64", "-O1")), ALL),
    "avx2-vnni": (Processor("avx2-vnni"), MATMUL),
    "avx512": (Processor("avx512"), ALL),
    "avx512-bf16": (Processor("avx512-bf16"), MATMUL),
    "amx": (Processor("amx"), MATMUL),
    "neon": (Processor("neon"), ALL),
    "neon-dot": (Processor("neon-dot"), MATMUL),
    "clang-sse2": (Processor("baseline", clang=True), ALL),
    "clang-avx2": (Processor("avx2", clang=True), ALL),
    "clang-amx": (Processor("amx", clang=True), ALL),
    "clang-neon-dot": (Processor("neon-dot", clang=True), ALL),
}


@pytest.fixture(scope="module")
def googletest(tmp_path_factory):
    """Gives a compiler's options for using GoogleTest, which it builds once."""
    folders = (
        Path(__file__).parents[2] / "build/release/_deps/googletest-src/googletest",
        Path("/usr/src/googletest/googletest"),
    )
    folder = next((folder for folder in folders if (folder / "src/gtest-all.cc").exists()), None)
    if folder is None:
        pytest.skip("the sources of GoogleTest are missing")
    includes = [f"-I{folder}", f"-I{folder / 'include'}"]

    @functools.cache
    def options(compiler):
        built = tmp_path_factory.mktemp("googletest")
        for name in ("gtest-all", "gtest_main"):
            execute(*compiler, "-std=c++20", *includes, "-c", folder / f"src/{name}.cc", "-o", built / f"{name}.o")
        return [*includes, *built.iterdir(), "-pthread"]

    return options


@pytest.mark.parametrize("name", BUILDS)
def test_tilelib(name, googletest, tmp_path):
    processor, (pattern, chosen) = BUILDS[name]
    sources = sorted((ROOT / "tests/cpp/tilelib").glob(pattern))
    program = processor.build(tmp_path / "tests", sources, *googletest(processor.compiler()))
    # An emulated processor is slow, and need not repeat the tests of emulated instructions.
    left_out = [] if processor.is_native() else ["DotTrial.*", "*Emulated*"]
    if processor.has_faulty_int8_tiles():
        left_out += ["Int8Unit/Tile.AnyShapeAndLayout", "Int8Unit/Tile.ExtremesDoNotSaturateAndSumsWrap"]
    output = processor.run(program, "--gtest_brief=1", f"--gtest_filter={chosen}-{':'.join(left_out)}")
    assert re.search(rb"\[  PASSED  \] [1-9]", output)
