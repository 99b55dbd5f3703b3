"""A kernel's call joins autograd as the same operations of PyTorch's would."""

import gc
import weakref

import numpy
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import pypto
import tilewright
from helpers import assert_close, interpreting, raises_at
from tilewright import _core

DYN = pypto.DYNAMIC
Vector, Matrix = pypto.Tensor([DYN]), pypto.Tensor([DYN, DYN])
pytestmark = pytest.mark.usefixtures("interpreted")


@pypto.jit
def product(x, y):
    return x * y


@pypto.jit
def product_into(x, y, out):
    out[:] = x * y


@pypto.jit
def scale_in_place(x, y):
    x[:] = x * y


@pypto.jit
def sum_and_product(x, y, total, out):
    total[:] = x + y
    out[:] = x * y
    return pypto.sin(x)


@pypto.jit
def layer(x: Matrix, weight: Matrix, bias: Vector):
    return torch.tanh(x @ weight + bias)


@pypto.jit
def through_bits(x: pypto.Tensor([DYN], pypto.DT_FP32)):
    return pypto.view(pypto.view(x, dtype=pypto.DT_INT32) + 1, dtype=pypto.DT_FP32)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_gradients(function, reference, *shapes):
    """Of a weighted sum of all that each returns."""
    inputs, found = leaves(*shapes), []
    for each in (function, reference):
        outputs = each(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        loss = sum((output * torch.arange(1, output.numel() + 1).view(output.shape)).sum() for output in outputs)
        found.append([*outputs, *torch.autograd.grad(loss, inputs)])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("is_interpreted", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_results_have_pytorchs_gradients(is_interpreted):
    with interpreting(is_interpreted):
        assert_same_gradients(layer, lambda x, w, b: torch.tanh(x @ w + b), (5, 7), (7, 3), (3,))


def writing_views(write):
    def function(x, y, whole):
        whole = whole * 2
        return write(x, y, whole[:3, 1], whole[1:, 3]), whole

    return function


def writing_views_in_pytorch(x, y, total, out):
    total.copy_(x + y)
    out.copy_(x * y)
    return x.sin()


def test_several_views_of_one_tensor_are_written():
    functions = writing_views(sum_and_product), writing_views(writing_views_in_pytorch)
    assert_same_gradients(*functions, (3,), (3,), (4, 5))


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize("part", [slice(None), slice(2, 5)])
def test_a_written_argument_joins(has_history, part):
    def using(write):
        def function(x, y, old):
            whole = old * 2 if has_history else torch.ones_like(old)
            write(x, y, whole if part == slice(None) else whole[part])
            return whole + old

        return function

    size = len(range(7)[part])
    assert_same_gradients(using(product_into), using(lambda x, y, out: out.copy_(x * y)), (size,), (size,), (7,))


@pytest.mark.parametrize(
    "view",
    [
        lambda whole: whole.view(6, 4),
        lambda whole: whole.permute(2, 0, 1),
        lambda whole: whole.transpose(0, 1)[:, None],
    ],
    ids=["reshaped", "permuted", "with a dim of one"],
)
def test_a_view_that_is_all_of_its_base_is_written(view):
    def using(update):
        def function(old, factor):
            whole = old * 1
            update(part := view(whole), view(factor))
            return whole, part

        return function

    assert_same_gradients(using(scale_in_place), using(torch.Tensor.mul_), (2, 3, 4), (2, 3, 4))
    assert gradgradcheck(using(scale_in_place), leaves((2, 3, 4), (2, 3, 4)), fast_mode=True)
    whole, _ = using(scale_in_place)(*leaves((2, 3, 4), (2, 3, 4)))
    assert whole.grad_fn.name() == "KernelBackward"  # And not CopySlices, which would copy the gradient.


def test_old_contents_get_the_gradient_of_what_is_not_overwritten():
    @pypto.jit
    def first_two(x, out):
        out[0:2] = x * x

    def function(x, old):
        first_two(x, out := old.exp() * 1)
        return out

    assert_same_gradients(function, lambda x, old: torch.cat([x * x, old.exp()[2:]]), (2,), (5,))


@pytest.mark.parametrize(
    ("update", "reference"),
    [
        (scale_in_place, lambda x, y: x * y),
        (lambda x, y: product_into(x, y, x), lambda x, y: x * y),
        (lambda x, y: product_into(y, x[:], x), lambda x, y: x * y),
        (lambda x, y: scale_in_place(x, x) or scale_in_place(x, y), lambda x, y: x * x * y),
        (lambda x, y: sum_and_product(x, y, x, x), lambda x, y: (x + y) * y),
    ],
)
def test_an_argument_is_read_and_written(update, reference):
    def function(x, y):
        update(x := x * 1, y)
        return x

    assert_same_gradients(function, reference, (5,), (5,))
    assert gradgradcheck(function, leaves(3, 3))


def test_each_row_of_a_buffer_is_written_from_the_one_before():
    def function(first, factor):
        rows = torch.zeros(4, 3, dtype=first.dtype)
        rows[0] = first
        for step in range(3):
            product_into(rows[step], factor, rows[step + 1])
        return rows

    assert_same_gradients(function, lambda x, y: torch.stack([x * y**step for step in range(4)]), (3,), (3,))


def test_containers_numbers_and_other_arrays():
    @pypto.jit
    def mixed(parts: dict, count: pypto.SymbolicScalar, gain: float, table, index):
        return {"sum": (parts["a"] * parts["b"][0] * table)[index] * gain * count, "best": pypto.argmax(parts["a"], 0)}

    table, index = numpy.linspace(1, 2, 4)[::-1], torch.tensor([3, 0, 3])

    def function(a, b):
        results = mixed({"a": pypto.from_torch(a), "b": [b]}, 3, 0.5, given := table.copy()[::-1][::-1], index)
        given[:] = 0  # It has no version, so the node has its own copy.
        assert not results["best"].requires_grad
        return results["sum"]

    assert_same_gradients(function, lambda a, b: (a * b * torch.tensor(table.copy()))[index] * 1.5, (4,), (4,))


def test_a_tuned_kernel():
    @pypto.autotune({"power": [2]})
    @pypto.jit
    def raised(x, power):
        return x**power

    assert_same_gradients(raised, torch.square, (5,))


def test_unused_arguments_get_none_and_steps_get_zeros():
    x, y, unused = leaves(3, 3, 3)
    rounded, doubled = pypto.jit(lambda x, y, unused: (pypto.floor(x), y * 2.0))(x, y, unused)
    rounded.sum().backward(retain_graph=True)
    assert (x.grad.tolist(), unused.grad) == ([0] * 3, None)
    doubled.sum().backward()
    assert (y.grad.tolist(), unused.grad) == ([2] * 3, None)


def test_a_running_statistic_stays_out_of_the_graph():
    @pypto.jit
    def tracked(x, mean):
        mean[:] = 0.5 * mean + 0.5 * pypto.detach(x)
        return x * x

    [x], mean = leaves(3), torch.zeros(3, dtype=torch.float64)
    for _ in range(2):
        tracked(x, mean).sum().backward()
    assert not mean.requires_grad
    assert_close(x.grad, 4 * x.detach())


def test_only_the_gradients_that_are_needed_are_derived():
    kernel, (x, y) = pypto.jit(sum_and_product), leaves(3, 3)
    outputs = torch.empty_like(x), torch.empty_like(x)
    result = kernel(x, y, *outputs)
    torch.autograd.grad(outputs[1].sum(), y, retain_graph=True)
    torch.autograd.grad(result.sum(), x)
    ran = [notes for notes, _ in kernel._with_derived()[1:]]
    assert [notes.arguments[4:] for notes in ran] == [["grad_out"], ["grad_result"]]
    assert [len(notes.program.parameters) - len(notes.arguments) for notes in ran] == [1, 1]


def test_the_inputs_that_are_asked_for_get_gradients_at_any_depth():
    x, weight, bias = leaves((5, 7), (7, 3), (3,))
    hidden = x * 2
    for asked in ([hidden], [bias], [weight, hidden]):
        found = torch.autograd.grad(layer(hidden, weight, bias).sum(), asked)
        torch.testing.assert_close(found, torch.autograd.grad(torch.tanh(hidden @ weight + bias).sum(), asked))


def test_what_the_backward_does_not_read_is_freed():
    [x], factor = leaves(3), torch.rand(3, dtype=torch.float64)
    hidden = x + 1
    alive = weakref.ref(hidden.untyped_storage())
    result = product(hidden, factor)
    del hidden
    assert alive() is None
    result.sum().backward()
    assert_close(x.grad, factor)


def test_a_node_is_freed_without_the_garbage_collector():
    x, y = leaves(3, 3)
    gc.disable()
    try:
        total, out = torch.empty(2, 3, dtype=x.dtype)[0], torch.empty_like(x)
        alive = [weakref.ref(each) for each in (sum_and_product(x, y, total, out), total, out, x)]
        del x, total, out
        assert [each() for each in alive] == [None] * 4
    finally:
        gc.enable()


def saved_by(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same):
        function()
    return saved


def test_old_contents_are_copied_only_if_the_backward_reads_them():
    x, y = leaves(3, 3)
    assert [each.data_ptr() for each in saved_by(lambda: scale_in_place(x * 1, y.detach()))] == [y.data_ptr()]
    assert [each.tolist() for each in saved_by(lambda: scale_in_place(x.detach().clone(), y))] == [x.tolist()]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(is_reentrant):
    def block(x, weight, bias):
        product_into(hidden := layer(x, weight, bias), hidden, out := torch.empty_like(hidden))
        return out

    inputs = leaves((5, 7), (7, 3), (3,))
    checkpoint(block, *inputs, use_reentrant=is_reentrant).sum().backward()
    x, weight, bias = inputs
    expected = torch.autograd.grad(torch.tanh(x @ weight + bias).square().sum(), inputs)
    torch.testing.assert_close(tuple(each.grad for each in inputs), expected)


def test_a_graph_is_kept_only_if_it_is_retained():
    x, y = leaves(3, 3)
    loss = product(x, y).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(x.grad, 2 * y.detach())
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_an_overwritten_value_is_named_if_the_backward_needs_it():
    x, y = leaves(3, 3)
    factor, total, out = y * 1, torch.empty_like(x), torch.empty_like(x)
    sum_and_product(x, factor, total, out)
    factor.mul_(2)
    assert torch.autograd.grad(total.sum(), x, retain_graph=True)[0].tolist() == [1] * 3
    with raises_at(RuntimeError, "sum_and_product(x, factor", match="needs the argument 'y', which has been modified"):
        out.sum().backward()


def test_a_tensor_from_inference_mode_is_read():
    [x] = leaves(3)
    with torch.inference_mode():
        factor = torch.full((3,), 2.0, dtype=x.dtype)
    result = product(x, factor)
    with torch.inference_mode():
        factor.zero_()
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [2] * 3


@pytest.mark.parametrize("view", [lambda out: out, lambda out: out[:]], ids=["itself", "view"])
def test_an_output_buffer_holds_no_earlier_call(view):
    [weight], out, alive = leaves(3), torch.empty(3, dtype=torch.float64), []
    for _ in range(3):
        x = torch.rand_like(out)
        alive.append(weakref.ref(x))
        product_into(x, weight, view(out))
    assert [each() is None for each in alive] == [True, True, False]
    assert_close(torch.autograd.grad(out.sum(), weight)[0], x)


@pypto.jit
def square_at(x, at: pypto.SymbolicScalar, out):
    out[at : at + 1] = x * x


@pypto.jit
def square_at_index(x, index, out):
    out[index] = x * x


@pypto.jit
def square_at_item(x, index, out):
    out[index[0] : index[0] + 1] = x * x


@pytest.mark.parametrize("kernel", [square_at, square_at_index, square_at_item])
def test_a_buffer_is_filled_by_several_calls(kernel):
    def function(x):
        out = torch.zeros_like(x)
        for at in range(3):
            kernel(x[at : at + 1], at if kernel is square_at else torch.tensor([at]), out)
        return out

    assert_same_gradients(function, torch.square, (3,))


def test_an_output_buffer_serves_step_after_step():
    [x], out = leaves(3), torch.empty(3, dtype=torch.float64)
    for write in [product_into, lambda x, _, out: square_at_index(x, torch.arange(3), out)] * 2:
        write(x.exp(), x.exp(), out)
        assert_close(torch.autograd.grad(out.sum(), x)[0], 2 * (2 * x.detach()).exp())
    scale_in_place(out, x)
    with raises_at(RuntimeError, "scale_in_place(out", match="what the argument 'x' of 'scale_in_place' held before"):
        out.sum().backward()


def test_chunks_are_read_while_their_base_is_written():
    def function(whole):
        whole = whole * 1
        product_into(*whole.chunk(3)[:2], whole[4:])
        return whole

    assert_same_gradients(function, lambda whole: torch.cat([whole[:4], whole[:2] * whole[2:4]]), (6,))


def test_a_saved_tensor_may_be_written_where_pytorch_allows_it():
    [x] = leaves(3)
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        hidden = x * 1
        loss = (product(hidden, hidden) + hidden.sin()).sum()
        product_into(x, x, hidden)
        loss.backward()
    assert_close(x.grad, (2 * x + x.cos()).detach())


@pytest.mark.parametrize("alias", [lambda whole: whole[1:], lambda whole: whole.detach()[:3]])
def test_a_gradient_does_not_pass_through_overlapping_arguments(alias):
    [x] = leaves(4)
    whole = x * 1
    product_into(alias(whole), x[:3], whole[:3])
    with raises_at(NotImplementedError, "product_into(alias", match="that the arguments 'x' and 'out' may share"):
        whole.sum().backward()


def test_a_gradient_does_not_pass_through_another_dtype():
    [x] = leaves(3, dtype=torch.float16)
    result = product(pypto.from_torch(x, dtype=pypto.DT_BF16), torch.ones(3, dtype=torch.bfloat16))
    with raises_at(NotImplementedError, "result = product", match="takes the argument 'x' as another dtype"):
        result.sum().backward()


def test_bytes_are_read_as_another_dtype_beside_a_gradient():
    [x], bits = leaves(3, dtype=torch.float32), torch.tensor([1.0, 2.0, 3.0]).view(torch.int32)
    product(x, pypto.from_torch(bits, dtype=pypto.DT_FP32)).sum().backward()
    assert x.grad.tolist() == [1, 2, 3]


def test_a_view_that_autograd_protects_is_left_unchanged():
    x, y = leaves(3, 3)
    whole = torch.zeros(6, dtype=x.dtype)
    with raises_at(ValueError, "product_into(x, y", match="'out', which is a view that autograd forbids writing"):
        product_into(x, y, whole.chunk(2)[0])
    assert not whole.any()


def test_a_kernel_with_no_derivative_fails_only_when_a_gradient_reaches_it():
    [x] = leaves(3, dtype=torch.float32)
    result = through_bits(x)
    assert torch.equal(result.view(torch.int32), x.view(torch.int32) + 1)
    with raises_at(tilewright.UnsupportedError, "return pypto.view("):
        result.sum().backward()


def test_the_backward_is_compiled_only_when_it_runs(compiled):
    kernel, [x] = pypto.jit(lambda x: x * x), leaves(19)
    with torch.no_grad():
        kernel(x)
    before = sum(_core.build_counts())
    result = kernel(x)
    assert sum(_core.build_counts()) == before
    result.sum().backward()
    assert_close(x.grad, 2 * x.detach())


@pytest.mark.parametrize(
    "gradient",
    [
        torch.tensor(2.0).expand(3, 4),
        torch.arange(4.0).expand(3, 4),
        torch.arange(12.0).view(4, 3).T,
        torch.eye(3, 4).to_sparse(),
        torch._efficientzerotensor((3, 4)),
    ],
    ids=["expanded", "rows", "transposed", "sparse", "zero"],
)
def test_a_gradient_of_any_layout(gradient):
    x, y = leaves((3, 4), (3, 4), dtype=torch.float32)
    expected = gradient.to_dense() * y.detach()
    assert_close(torch.autograd.grad(product(x, y), x, gradient)[0], expected)


def test_autocast_changes_nothing():
    inputs = leaves((5, 7), (7, 3), (3,), dtype=torch.float32)
    expected = torch.autograd.grad(layer(*inputs).sum(), inputs)
    with torch.autocast("cpu", torch.bfloat16):
        found = torch.autograd.grad(layer(*inputs).sum(), inputs)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_second_derivatives():
    inputs = leaves((2, 3), (3, 2), (2,))
    assert gradcheck(layer, inputs)
    assert gradgradcheck(layer, inputs)


def test_a_second_derivative_has_what_only_it_reads():
    [x], weight, bias = leaves((2, 3)), torch.randn(3, 2, dtype=torch.float64), torch.zeros(2, dtype=torch.float64)

    def penalised(function):
        [slope] = torch.autograd.grad(function(x * 2, weight, bias).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    torch.testing.assert_close(penalised(layer), penalised(lambda x, w, b: torch.tanh(x @ w + b)))


def squared_in_a_view(x, y):
    whole = torch.cat([x, y])
    scale_in_place(whole[: len(x)], y)
    product_into(whole, whole, whole)
    return whole


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x, y: torch.func.grad(lambda x, y: f(x, y).sum(), argnums=(0, 1))(x[0], y),
        lambda f, x, y: torch.func.jacrev(torch.func.jacrev(f))(x[0], y),
        lambda f, x, y: torch.func.vmap(f, in_dims=(1, None))(x.T, y),
        lambda f, x, y: torch.func.vmap(torch.func.grad(lambda x: f(x, y).sum()))(x),
        lambda f, x, y: torch.autograd.grad(torch.func.vmap(f, in_dims=(0, None))(x, y).sum(), [x, y]),
    ],
    ids=["grad", "jacrev twice", "vmap", "per sample", "backward of vmap"],
)
def test_transforms_of_calls_that_write(transform):
    x, y = leaves((2, 3), (3,))
    expected = transform(lambda x, y: torch.cat([x * y, y]).square(), x, y)
    torch.testing.assert_close(transform(squared_in_a_view, x, y), expected)


def test_vmap_refuses_one_output_for_a_whole_batch():
    x, out = torch.ones(2, 3), torch.zeros(3)
    with raises_at(ValueError, "product_into(row", match="writes 'out', which torch.func's transform does not follow"):
        torch.vmap(lambda row: product_into(row, row, out) or row)(x)
    assert not out.any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_backward_under_torch_compile_at_a_graph_break():
    x, y = leaves(3, 3)
    table = numpy.arange(3.0)  # It keeps the call out of the graph.

    @torch.compile(backend="eager")
    def step(x, y):
        (product(x * y, table) * 2).sum().backward()

    step(x, y)
    assert_close(x.grad, 2 * y.detach() * torch.arange(3))
