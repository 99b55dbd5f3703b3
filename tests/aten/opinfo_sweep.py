"""Runs samples of PyTorch's OpInfos through `torch.compile`, many in one graph, and compares them with eager."""

import copy
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import torch
from left_to_pytorch import reason_for_call
from opinfo_exceptions import DIM_OF_TIES, FALLBACKS, UNDEFINED_VALUES, reason_to_leave_out
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright._backend.report import Report, graphs_seen

SAMPLES_IN_A_GRAPH = 32
MATCHED = "samples that match eager, with nothing left to PyTorch"
WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float64}
# (rtol, atol). Those of FP32 are what Inductor's sweep uses, and the others are `assert_close`'s.
TOLERANCES = {torch.float32: (1.3e-5, 1.5e-5), torch.bfloat16: (1.6e-2, 1e-5), torch.float16: (1e-3, 1e-5)}


@dataclass(frozen=True)
class Setting:
    dtype: torch.dtype
    most_samples: int | None = None
    """Of each OpInfo."""
    is_compiled: bool = False
    """Otherwise the kernels are interpreted."""
    has_backward: bool = False
    is_dynamic: bool = False


def tensors_in(tree):
    return [each for each in _pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


class Sample:
    """One call, as a function of its tensors."""

    def __init__(self, info, sample):
        self.info, self.given = info, sample
        self._leaves, self._structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = tensors_in(self._leaves)

    def __call__(self, tensors):
        supply = iter(tensors)
        leaves = [next(supply) if isinstance(each, torch.Tensor) else each for each in self._leaves]
        input, args, kwargs = _pytree.tree_unflatten(leaves, self._structure)
        return tensors_in(self.info.op(input, *args, **kwargs))

    def fresh_tensors(self, widened=False):
        """With the same strides, offsets and shared storage, since a call may write to them."""
        copies = copy.deepcopy([each.detach() for each in self.tensors])
        if widened:
            copies = [each.to(WIDER.get(each.dtype, each.dtype)) for each in copies]
        return [each.requires_grad_(given.requires_grad) for each, given in zip(copies, self.tensors)]

    def __str__(self):
        shown = _pytree.tree_map_only(torch.Tensor, lambda each: f"{each.dtype}{list(each.shape)}", self._leaves)
        return f"{self.info.full_name}{_pytree.tree_unflatten(shown, self._structure)}"


def gradients(outputs, inputs):
    """Weighted by a fixed pattern, which is the same in every dtype."""
    outputs, inputs = ([each for each in tensors if each.requires_grad] for tensors in (outputs, inputs))
    if not outputs or not inputs:
        return [torch.zeros_like(each) for each in inputs]
    weights = [(torch.arange(each.numel()) % 7 / 4 - 0.625).view(each.shape).to(each.dtype) for each in outputs]
    return list(torch.autograd.grad(outputs, inputs, weights, materialize_grads=True))


@dataclass
class Outcome:
    outputs: list
    inputs: list
    """As the call left them."""
    gradients: list


def run_eagerly(sample, widened=False):
    inputs = sample.fresh_tensors(widened)
    outputs = sample(inputs)
    return Outcome(outputs, inputs, gradients(outputs, inputs))


def compile_whole(function, is_dynamic=False):
    """Dynamo need not read the test suite's own code. AOTAutograd still traces all that it does."""
    torch.compiler.reset()
    opaque = torch.compiler.allow_in_graph(lambda tensors: function(tensors))
    return torch.compile(lambda tensors: opaque(tensors), backend="tilewright", fullgraph=True, dynamic=is_dynamic)


def run_compiled(samples, is_dynamic):
    """Gives an outcome for each sample, and the back end's report."""
    inputs = [sample.fresh_tensors() for sample in samples]
    compiled = compile_whole(lambda groups: [sample(group) for sample, group in zip(samples, groups)], is_dynamic)
    seen = []
    token = graphs_seen.set(seen)
    try:
        outputs = compiled(inputs)
        found = iter(gradients(tensors_in(outputs), tensors_in(inputs)))
    finally:
        graphs_seen.reset(token)
    assert seen, "no graph reached the back end"
    shares = [[next(found) for each in group if each.requires_grad] for group in inputs]
    return list(map(Outcome, outputs, inputs, shares)), Report(seen)


class ReasonsToLeave(TorchDispatchMode):
    """Finds the operators of an eager run that are known to have no lowering."""

    def __init__(self):
        super().__init__()
        self.reasons = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if reason := reason_for_call(op, tensors_in((args, result))):
            self.reasons.append(reason)
        return result


def significant_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1 and tensor.numel()]


def assert_as_precise(actual, eager, find_wider):
    """Close to eager or, where eager itself has lost digits, about as close as it to the result in a wider dtype."""
    rtol, atol = TOLERANCES.get(eager.dtype, (None, None))
    try:
        torch.testing.assert_close(actual, eager, rtol=rtol, atol=atol, equal_nan=True)
    except AssertionError:
        if eager.dtype not in WIDER or (actual.dtype, actual.shape) != (eager.dtype, eager.shape):
            raise
        wider = find_wider().double()
        lost = (eager.double() - wider).nan_to_num(0, 0, 0).abs().max().item()
        agrees = torch.isclose(actual, eager, rtol, atol, equal_nan=True)
        if not (agrees | torch.isclose(actual.double(), wider, rtol, atol + 2 * lost, equal_nan=True)).all():
            raise


def elements_at(sample, indices):
    """PyTorch does not say which of equal elements an index names, so the elements themselves are compared."""
    input, later_args = sample.given.input, sample.given.args[DIM_OF_TIES[sample.info.name] :]
    dim = later_args[0] if later_args else sample.given.kwargs.get("dim", -1)
    return input.gather(dim, indices if indices.dim() == input.dim() else indices.unsqueeze(dim))


def compare(sample, actual, eager, checks_strides):
    def layouts(outcome):
        return [(each.dtype, each.shape, checks_strides and significant_strides(each)) for each in outcome.outputs]

    assert layouts(actual) == layouts(eager), f"the outputs are {layouts(actual)}, not {layouts(eager)}"
    if sample.info.name in UNDEFINED_VALUES:
        return
    for part in ("outputs", "inputs", "gradients"):
        for at, (ours, theirs) in enumerate(zip(getattr(actual, part), getattr(eager, part), strict=True)):
            is_index = at == (sample.info.name != "argsort") and not sample.given.kwargs.get("stable")
            if part == "outputs" and sample.info.name in DIM_OF_TIES and is_index:
                ours, theirs = elements_at(sample, ours), elements_at(sample, theirs)
            assert_as_precise(ours, theirs, lambda: getattr(run_eagerly(sample, widened=True), part)[at])


def raises(function, tensors):
    try:
        function(tensors)
    except Exception:
        return True
    return False


class Sweep:
    """Collects failures and counts, over any number of OpInfos."""

    def __init__(self, setting):
        self.setting, self.failures, self.counts, self.names = setting, [], Counter(), defaultdict(list)

    def run(self, info):
        setting = self.setting
        supported = info.supported_backward_dtypes("cpu") if setting.has_backward else info.supported_dtypes("cpu")
        if setting.dtype not in supported or (setting.has_backward and not info.supports_autograd):
            return
        torch.manual_seed(0)
        given = list(info.sample_inputs("cpu", setting.dtype, requires_grad=setting.has_backward))
        if setting.most_samples and len(given) > setting.most_samples:
            given = random.Random(info.full_name).sample(given, setting.most_samples)
        kept = [pair for each in given if (pair := self._with_eager_outcome(Sample(info, each)))]
        before = self.counts[MATCHED]
        for start in range(0, len(kept), SAMPLES_IN_A_GRAPH):
            self._check(kept[start : start + SAMPLES_IN_A_GRAPH])
        if given:
            is_whole = self.counts[MATCHED] - before == len(given)
            share = "wholly lowered" if is_whole else "partly lowered" if kept else "left to PyTorch"
            self.counts[f"OpInfos {share}"] += 1
            self.names[share].append(info.full_name)

    def run_errors(self, info):
        """What eager refuses must raise. Most of it never reaches the back end, as PyTorch's tracing refuses it too."""
        for given in info.error_inputs("cpu") if info.error_inputs_func else ():
            sample = Sample(info, given.sample_input)
            if not raises(sample, sample.tensors):
                continue
            if raises(compile_whole(sample), sample.tensors):
                self.counts["bad inputs that raise"] += 1
            elif "out" in sample.given.kwargs:
                self.counts["bad `out` tensors that are accepted, as AOTAutograd turns `out` into a copy"] += 1
            else:
                self.failures.append(f"{sample}: nothing raised {given.error_regex!r}")

    def _with_eager_outcome(self, sample):
        reason = reason_to_leave_out(sample)
        if reason is None:
            inputs = sample.fresh_tensors()
            with ReasonsToLeave() as found:
                outputs = sample(inputs)
                outcome = Outcome(outputs, inputs, gradients(outputs, inputs))
            if not found.reasons:
                return sample, outcome
            reason = found.reasons[0]
        self.counts[f"samples left out, as {reason}"] += 1
        return None

    def _check(self, pairs):
        name = pairs[0][0].info.full_name
        try:
            outcomes, report = run_compiled([sample for sample, _ in pairs], self.setting.is_dynamic)
        except Exception as error:
            self._fail(name, error)
            return
        unexpected = [each for each in report.fallbacks if each.operator not in FALLBACKS]
        self.failures += [f"{name}: PyTorch ran {each.operator}, because {each.reason}" for each in unexpected]
        label = MATCHED
        if report.fallbacks:
            label = f"samples that match eager, in a graph that leaves {report.fallbacks[0].operator} to PyTorch"
        for (sample, eager), actual in zip(pairs, outcomes):
            try:
                compare(sample, actual, eager, checks_strides=True)
                self.counts[label] += 1
            except AssertionError as error:
                self._fail(sample, error)

    def _fail(self, what, error):
        self.failures.append(f"{what}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
