"""`compile_op`, and each field of its config."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from classes import GatedSquare, Rectifier, RmsNorm, StrictSum

import tilewright
from helpers import assert_close, assert_same, raises_at
from pyasc import CompileConfig, DataType, Operator, Tensor, compile_op, where
from tilewright import _core

FLOAT32 = [DataType.FLOAT32]


def quickly(op, **options):
    return compile_op(op, CompileConfig(**{"dtypes": FLOAT32, "ranks": [2], **options}))


def operator(forward, **methods):
    return Operator.register("Probe")(type("Probe", (), {"forward": forward, **methods}))()


def is_flat(compiled):
    return any(
        each["flattens"] for each in json.loads(Path(compiled.desc_path).read_text())["functions"][0]["overloads"]
    )


def test_an_elementwise_library_takes_every_shape_and_the_usual_dtypes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled = Operator.compile(Rectifier())
    assert (compiled.name, compiled.ascend_c_path, list(tmp_path.iterdir())) == ("CustomReLU", None, [])
    assert Path(compiled.lib_path).name == "libcustom_relu.so"
    library = tilewright.load(compiled.desc_path)
    for shape in [(), (0, 3), (1,), (37,), (3, 5, 7), (2,) * 8, (300, 1001)]:
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32):
            x = (torch.randn(shape) * 9).to(dtype)
            assert_same(library(x), x.relu())
            assert_same(compiled.forward(x.mT if x.dim() > 1 else x), (x.mT if x.dim() > 1 else x).relu())
    assert compiled(Tensor(data=[-1.0, 2])).data == [0, 2]
    assert compiled.backward(torch.tensor([5.0, 6]), torch.tensor([-1.0, 1])).tolist() == [0, 6]
    assert compiled(torch.tensor([-1, 1], dtype=torch.int8)).tolist() == [0, 1]


def test_an_operator_that_writes_its_input_returns_it():
    op = Rectifier(inplace=True)
    compiled = quickly(op)
    op.inplace = False
    for shape in ((4, 9), (1, 9)):
        x = torch.randn(shape)
        expected = x.relu()
        assert compiled(x) is x
        assert_same(x, expected)


@pytest.mark.parametrize(
    ("forward", "reference"),
    [
        (lambda self, x: x * x.ndim, lambda x: x * 3),
        (lambda self, x: x / x.shape[-1], lambda x: x / 5),
        (lambda self, x: x - x.max(), lambda x: x - x.max()),
        (lambda self, x: -x if x.shape[0] > 2 else x, lambda x: -x),
        (lambda self, x: x + x[0], lambda x: x + x[0]),
        (lambda self, x: x.T, lambda x: x.permute(2, 1, 0)),
    ],
)
def test_what_depends_on_the_shape_is_not_flattened(forward, reference):
    compiled = quickly(operator(forward), ranks=[3])
    x = torch.randn(3, 4, 5)
    assert not is_flat(compiled)
    assert_close(tilewright.load(compiled.desc_path)(x), reference(x.double()))


def test_a_reduction_with_two_outputs_at_run_time_widths():
    compiled = compile_op(RmsNorm(), CompileConfig(dtypes=[DataType.BFLOAT16], ranks=[2]))
    library = tilewright.load(compiled.desc_path)
    for function, shape in ((library, (5, 33)), (library, (1, 4099)), (compiled, (2, 3, 17))):
        x, weight = torch.randn(shape).bfloat16(), torch.randn(shape[-1]).bfloat16()
        y, scale = function(x, weight, epsilon=0.25)
        assert_close(y, F.rms_norm(x.double(), weight.shape, weight.double(), 0.25))
        assert scale.shape == (*shape[:-1], 1)
    with pytest.raises(ValueError, match=r"compiled for \(\[\?, \?\], \[\?\], \[\]\), but got \(x: \[2, 3, 17\]"):
        library(x, weight)
    with raises_at(tilewright.CheckError, "assert x[-1:]", match="the weight is one row"):
        compiled(x, weight[1:])


def test_matmul_indices_constants_and_run_time_loops():
    @Operator.register("Mixed")
    class Mixed:
        def __init__(self):
            self.signs = Tensor(data=[1.0, -1.0])

        def forward(self, x: Tensor[2], w: Tensor[2], picks: Tensor[DataType.INT64, 1], steps: int):
            y = (x @ w)[picks]
            for _ in range(steps):
                y = where(y > 0, y * 0.5, y + 1)
            return y.unsqueeze(-1) * self.signs

    x, w, picks = torch.randn(9, 20), torch.randn(20, 33), torch.tensor([8, 0, 0, 3])
    expected = (x.double() @ w.double())[picks]
    for _ in range(3):
        expected = torch.where(expected > 0, expected * 0.5, expected + 1)
    compiled = quickly(Mixed(), validate_results=True)
    for function in (compiled, tilewright.load(compiled.desc_path)):
        assert_close(function(x, w, picks, 3), torch.stack([expected, -expected], -1))


def test_inputs_broadcast_unless_infer_shape_forbids_it():
    x, gate = torch.randn(4, 6), torch.randn(4, 1)
    assert_close(quickly(GatedSquare())(x, gate), x.double() ** 2 * gate.double().sigmoid() / 2)
    strict = compile_op(StrictSum(), CompileConfig(dtypes=[DataType.FLOAT32, DataType.INT64]))
    assert is_flat(strict)
    assert_same(strict(x, x), x + x)
    with raises_at(tilewright.CheckError, "assert a == b", match="形状不同"):
        strict(x, torch.ones(4, 5))
    with pytest.raises((AssertionError, tilewright.CheckError), match="形状不同"):
        strict(x, gate)
    with pytest.raises(AssertionError, match="no such dtypes"):
        strict(x.long(), x.long())


def test_a_class_with_no_source_compiles():
    namespace = {}
    exec(Path(__file__).with_name("classes.py").read_text(), namespace)
    compiled, x = quickly(namespace["StrictSum"]()), torch.randn(2, 3)
    assert_same(compiled(x, x), x + x)
    with pytest.raises(tilewright.CheckError, match="shapes must be equal"):
        compiled(x, torch.ones(2, 4))


def test_mistakes_point_to_their_line():
    def branches(self, x):
        return x if x > 0 else -x

    with raises_at(TypeError, "if x > 0", match="cannot branch on a tensor"):
        quickly(operator(branches))
    with raises_at(ValueError, "lambda self, x: x.sum(0)", match="`infer_shape` gives"):
        quickly(operator(lambda self, x: x.sum(0), infer_shape=lambda self, shape: shape))
    with raises_at(TypeError, "lambda self, x: x > 0", match="`infer_dtype` gives .*FLOAT32.*BOOL"):
        quickly(operator(lambda self, x: x > 0, infer_dtype=lambda self, dtype: dtype))
    with raises_at(TypeError, "mode=", match="unlike `mode='fast'`"):
        quickly(operator(lambda self, x, mode="fast": x))
    with raises_at(TypeError, "backward=", match="a gradient, or None, for each of the 2"):
        quickly(operator(lambda self, a, b: a + b, backward=lambda self, gradient: gradient))
    with raises_at(TypeError, "compile_op(Rectifier)", match="takes an instance"):
        compile_op(Rectifier)
    with raises_at(TypeError, "compile_op(object())", match="is no operator"):
        compile_op(object())
    with raises_at(ValueError, "optimize_level=4", match="from 0 to 3"):
        CompileConfig(optimize_level=4)
    with raises_at(NotImplementedError, "ascend310", match="no target 'ascend310'"):
        CompileConfig(target="ascend310")


def test_an_ascend_target_also_builds_for_the_host(tmp_path, capsys):
    compiled = quickly(Rectifier(), target="ascend910", output_dir=tmp_path / "build", verbose=True)
    assert re.search(r"compiling for \(FLOAT32 of any rank\)\n.*wrote .*libcustom_relu.so", capsys.readouterr().out)
    names = {"libcustom_relu.so", "custom_relu.json", "custom_relu.h", "custom_relu_ascend.cpp"}
    assert {path.name for path in (tmp_path / "build").iterdir()} == names
    x = torch.randn(5000)
    assert_same(compiled(x), x.relu())
    source = Path(compiled.ascend_c_path).read_text()
    assert "ascend910b" in source and "TMAXS" in source
    assert_same(compiled.kernel(x).compile(x, target="ascend910b").with_source(source).simulate(x), x.relu())
    assert quickly(Rectifier(), target="ascend950", gen_ascend_c=False).ascend_c_path is None
    assert quickly(Rectifier(), gen_ascend_c=True).ascend_c_path.endswith("custom_relu_ascend.cpp")
    assert not capsys.readouterr().out


def test_optimisation_and_debug_levels_reach_the_compiler(tmp_path):
    def sections(compiled):
        return subprocess.run(["readelf", "-S", compiled.lib_path], capture_output=True, text=True).stdout

    x, weight = torch.randn(3, 40), torch.randn(40)
    built = [quickly(RmsNorm(), optimize_level=level) for level in range(4)]
    assert len({Path(each.lib_path).read_bytes() for each in built}) == 4
    for each in built:
        assert_close(each(x, weight)[0], F.rms_norm(x.double(), [40], weight.double(), 1e-6))
    assert ".debug_line" not in sections(built[2])
    assert ".debug_line" in sections(quickly(Rectifier(), debug=True, output_dir=tmp_path))
    assert not list(tmp_path.glob("*.cpp"))
    quickly(Rectifier(), debug=True, debug_level=2, output_dir=tmp_path)
    assert any("classes.py" in path.read_text() for path in tmp_path.glob("*kernels*.cpp"))


def test_python_only_compiles_nothing_and_shows_values(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CXX", "/no/such/compiler")
    seen, runs = [], _core.build_counts()

    def forward(self, x):
        seen.append(x.data)
        return x * 2

    compiled = quickly(operator(forward), python_only=True, debug=True)
    assert compiled(torch.ones(2)).tolist() == [2, 2]
    assert (seen, compiled.lib_path, _core.build_counts()) == ([[1, 1]], None, runs)
    x = torch.randn(10, 10)
    assert_same(quickly(Rectifier(), python_only=True, validate_results=True).forward(x), x.relu())
    with pytest.raises(tilewright.ToolchainError, match="needs a C\\+\\+ compiler"):
        quickly(Rectifier())


@pytest.mark.parametrize("python_only", [False, True])
def test_validation_finds_a_body_that_means_something_else_when_compiled(python_only):
    from pypto._session import context

    differing = operator(lambda self, x: x + float(context.active()))
    compiled = quickly(differing, validate_results=True, python_only=python_only)
    with raises_at(tilewright.CheckError, "compiled(", match="runs differently.*in output 0, 6 of 6 elements"):
        compiled(torch.zeros(2, 3))


def test_an_annotated_dim_of_one_broadcasts_in_the_library():
    def forward(self, x: Tensor[2], gain: Tensor[[None, 1]]):
        return (x * gain).sum(0)

    x, gain = torch.randn(5, 7), torch.randn(5, 1)
    compiled = quickly(operator(forward))
    assert_close(tilewright.load(compiled.desc_path)(x, gain), (x.double() * gain).sum(0))
