"""A kernel, and then its gradient, as a function from named tensors to named tensors."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass

import numpy as np
import torch

import pypto
import tilewright

from ..arguments import contents, stream
from ..model.numbers import FLOATS, STORAGE
from ..program import Layout, Parameter, evaluate
from ..trial import function_from
from .rules import FROZEN_ELEMENTS, RULES, StandIns


@dataclass(frozen=True)
class GradientCase:
    sizes: dict[str, int]
    data_seed: int
    choice_seed: int | None = None  # Chooses the arguments that require grad and the outputs that get one. None: all.
    order: int = 1
    tape_bytes: int | None = None  # A small budget forces checkpoints.
    fp32: bool = False
    compiles_forward: bool = True  # Otherwise the engine "compiled" interprets it, which saves a third of the time.
    flavour = "whole"  # Of the integers.

    def plainer(self):
        plain = {"order": 1, "tape_bytes": None, "choice_seed": None, "fp32": False}
        return [
            dataclasses.replace(self, **{key: value}) for key, value in plain.items() if getattr(self, key) != value
        ]

    def chosen(self, names, share):
        """About that share of the names, and at least one."""
        if self.choice_seed is None:
            return list(names)
        draws = {name: stream(self.choice_seed, name).random() for name in names}
        return [name for name, draw in draws.items() if draw < share or draw == min(draws.values())]


def retyped(program, dtype, kept=()):
    """With `dtype` for every float dtype but those that are kept."""
    floats = [each for each in FLOATS if each not in kept]
    parameters = [
        dataclasses.replace(each, dtype=dtype) if each.dtype in floats else each for each in program.parameters
    ]
    body = re.sub(rf"\bDT_({'|'.join(floats)})\b", f"DT_{dtype}", program.body)
    return dataclasses.replace(program, parameters=tuple(parameters), body=body)


def normal(seed, name, shape):
    """FP64 numbers that FP32 holds exactly."""
    return torch.as_tensor(stream(seed, name).standard_normal(tuple(shape), np.float32)).double()


def owner(parameter):
    return parameter.layout.shares or parameter.name


def inputs_for(program, case):
    """What each distinct tensor holds. A dim of stride 0 has one element."""
    inputs = {}
    for parameter in (each for each in program.parameters if not each.layout.shares):
        sizes = [evaluate(dim, case.sizes) for dim in parameter.shape]
        shape = [size if step else 1 for size, step in zip(sizes, parameter.layout.steps)]
        if parameter.dtype in FLOATS:
            inputs[parameter.name] = normal(case.data_seed, parameter.name, shape)
        else:
            inputs[parameter.name] = torch.tensor(np.array(contents(parameter, shape, case), STORAGE[parameter.dtype]))
    return inputs


def placed(parameter, value, sizes):
    """A copy that may be written, with the parameter's layout. If that has gaps, it is a view, and they hold NaN."""
    layout, value = parameter.layout, value.float() if parameter.dtype == "FP32" else value
    if layout == Layout.row_major(value.ndim):
        return value.clone()
    strides, span = [0] * value.ndim, 1
    for dim in reversed(layout.order):
        strides[dim] = span * max(layout.steps[dim], 1)
        span = strides[dim] * max(value.shape[dim], 1) + layout.padding * (dim == layout.order[-1])
    view = value.new_full([span], torch.nan if value.is_floating_point() else 91).as_strided(value.shape, strides)
    view.copy_(value)
    return view if all(layout.steps) else view.expand([evaluate(dim, sizes) for dim in parameter.shape])


class KernelFunction:
    """Its outputs are the result and the arguments that are written. `forward_context` surrounds each launch."""

    def __init__(self, program, forward_context=contextlib.nullcontext):
        self.program, self._forward_context = program, forward_context
        names = {"torch": torch, "rules": RULES, "StandIns": StandIns}
        self.kernel = pypto.frontend.jit(function_from(program.source(), pypto, **names))

    def arguments(self, case, inputs):
        parameters = self.program.parameters
        tensors = {each.name: placed(each, inputs[each.name], case.sizes) for each in parameters if each.name in inputs}
        scalars = {name: case.sizes.get(name, -1.5) for name in self.program.scalar_parameters()}
        return {each.name: tensors[owner(each)] for each in parameters if owner(each) in tensors} | scalars

    def __call__(self, case, inputs, **others):
        arguments = self.arguments(case, inputs)
        versions = {name: arguments[name]._version for name in inputs}
        with self._forward_context():
            result = self.kernel(**arguments, **others)
        written = {name: arguments[name] for name, version in versions.items() if arguments[name]._version != version}
        return written | ({} if result is None else {"result": result})


class Reference:
    """The function whose derivative the kernel's gradient must be: the kernel itself, unless it has gradient rules."""

    def __init__(self, function):
        self._function, self._recorder, self._others = function, None, {}
        program = function.program
        if program.mentions("rules"):
            frozen = Parameter("frozen", (FROZEN_ELEMENTS,), "DOUBLE", "data", Layout.row_major(1))
            parameters, bodies = (*program.parameters, frozen), "rules = StandIns(frozen, {})\n"
            self._function, self._recorder = (
                KernelFunction(
                    dataclasses.replace(program, parameters=parameters, body=bodies.format(flag) + program.body)
                )
                for flag in (False, True)
            )

    def near(self, case, inputs):
        """Must precede the calls at and around these inputs."""
        if self._recorder:
            self._others = {"frozen": torch.zeros(FROZEN_ELEMENTS, dtype=torch.float64)}
            self._recorder(case, inputs, **self._others)

    def __call__(self, case, inputs):
        return self._function(case, inputs, **self._others)


def has_finite_values(program, case, inputs):
    """Whether every named value is finite. The maximum of no elements is not, and may spoil gradients but no output."""
    body = re.sub(r"(?m)^( *)([vc]\d+)\S* = .*", r'\g<0>\n\1pypto.check(pypto.isfinite(\2), "finite")', program.body)
    try:
        KernelFunction(dataclasses.replace(program, body=body))(case, inputs)
    except tilewright.CheckError:
        return False
    return True


def floats(tensors):
    return [name for name, tensor in tensors.items() if tensor.is_floating_point()]


def wanted(program, case, inputs):
    """The arguments that require grad. Few of the outputs do."""
    data = [each.name for each in program.parameters if each.role == "data" and each.name in floats(inputs)]
    return case.chosen(data, 0.7) + case.chosen([name for name in floats(inputs) if name not in data], 0.3)


def seeded(case, outputs):
    return case.chosen(floats(outputs), 0.75)


def loss_terms(case, outputs):
    """The loss is their sum. Large outputs do not drown the others, and the gradient of each depends on its value."""
    terms = [
        normal(case.data_seed, f"weight of {name}", outputs[name].shape) * outputs[name].double().asinh()
        for name in seeded(case, outputs)
    ]
    return torch.cat([torch.zeros(0, dtype=torch.float64), *(term.flatten() for term in terms)])


def differentiated(function, names):
    """The function that gives the gradients of the loss for those inputs, by autograd. That of `x` is called `x'`."""

    def gradients(case, inputs):
        is_inner = any(tensor.requires_grad for tensor in inputs.values())
        leaves = {name: inputs[name] if is_inner else inputs[name].detach().requires_grad_() for name in names}
        loss = loss_terms(case, function(case, inputs | leaves)).sum()
        found = [None] * len(names)
        if loss.requires_grad:
            found = torch.autograd.grad(loss, list(leaves.values()), create_graph=is_inner, allow_unused=True)
        return {
            f"{name}'": torch.zeros_like(inputs[name]) if each is None else each for name, each in zip(names, found)
        }

    return gradients
