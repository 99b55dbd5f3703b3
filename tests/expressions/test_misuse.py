"""A mistake in a C++ expression is a static_assert that says what to do, and is the compiler's first error."""

import subprocess
from pathlib import Path

import pytest

import tilewright

INCLUDE = Path(tilewright.__file__).parent / "include"
PROGRAM = """
#include "atvoss.h"
using namespace Atvoss;
struct Body {
  template <template <class> class Tile>
  constexpr auto Compute() const {
    auto x = PlaceHolder<1, Tile<float>>();
    auto s = PlaceHolder<2, float>();
    auto y = PlaceHolder<3, Tile<float>, ParamUsage::OUT>();
    return %s;
  }
};
long call(Tensor<float> a, Tensor<half> h, float* raw) {
  return DeviceAdapter<Ele::KernelBuilder<Ele::BlockBuilder<Body>>>().Run(ArgumentsBuilder{}.inputOutput(%s).build());
}
"""
GOOD, ARGUMENTS = "y = x * s", "a, 1.0f, a"


def errors_of(statements, arguments):
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{INCLUDE}", f"-I{INCLUDE}/atvoss", "-x", "c++", "-"]
    done = subprocess.run(command, input=PROGRAM % (statements, arguments), capture_output=True, text=True)
    return [line for line in done.stderr.splitlines() if "error" in line]


def test_the_program_is_right_without_the_mistakes():
    assert errors_of(GOOD, ARGUMENTS) == []


@pytest.mark.parametrize(
    ("statements", "arguments", "message"),
    [
        ("y = x", ARGUMENTS, "numbered from 1 with no gaps"),
        ("(y = x * s, PlaceHolderTmpLike<2>(x) = x)", ARGUMENTS, "temporaries must be numbered"),
        ("(y = x * s, PlaceHolderTmpLike<1>(x + x) = x)", ARGUMENTS, "takes a placeholder"),
        ("(y = x * s, PlaceHolder<1, Tile<float>, ParamUsage::OUT>() = x)", ARGUMENTS, "have one number"),
        ("(y = x * s, 3)", ARGUMENTS, "must be an expression"),
        ("x * s + y", ARGUMENTS, "must return an assignment"),
        ("(x + y = x * s)", ARGUMENTS, "can be assigned to"),
        ("y = x * (s * s)", ARGUMENTS, "one side must be a tensor"),
        ("y = s * x + Cast<CastMode::CAST_NONE, half>(x)", ARGUMENTS, "nothing is promoted"),
        ("y = Cast<CastMode::CAST_NONE, half>(x * s)", ARGUMENTS, "sides of this assignment"),
        ("y = ReduceSum<Pattern::AB>(x * s)", ARGUMENTS, "pattern is AR or RA"),
        ("y = Select(x, x, s)", ARGUMENTS, "condition of Select"),
        (GOOD, "a, 1.0f, raw", "wraps a pointer"),
        (GOOD, "a, 1.0f", "fewer arguments"),
        (GOOD, "a, a, a", "a scalar where its placeholder is a tensor"),
        (GOOD, "a, 1.0f, h", "element type differs"),
    ],
)
def test_misuse_is_explained(statements, arguments, message):
    first = errors_of(statements, arguments)[0]
    assert "static" in first
    assert message in first
