"""Records a helper's own backward, beside its forward code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from pypto._ops import core, gradients, unary
from pypto._recording.objects import structure
from pypto._session import context
from pypto._tensor import Tensor
from tilewright._core import ErrorKind

_MOST_ORDERS = 3
"""A backward may call its own helper, for a higher derivative. Beyond this order, the derived one serves."""


class _OpenRules:
    def __init__(self) -> None:
        self.helpers: list[object] = []


def is_float(value: object) -> bool:
    return isinstance(value, Tensor) and core.is_float(value)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    return structure.map_leaves(value, lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf)


def floats_in(value: Any) -> list[Tensor]:
    found: dict[int, Tensor] = {}
    map_tensors(lambda tensor: found.setdefault(id(tensor), tensor), value)
    return [*filter(is_float, found.values())]


def snapshot(value: Any) -> Any:
    """With tensors that no later write changes."""
    return map_tensors(unary.clone, value)


def needs_rule(helper: object) -> bool:
    is_too_deep = context.state(_OpenRules).helpers.count(helper) >= _MOST_ORDERS
    return not is_too_deep and not context.builder().gradients_are_stopped


class Rule(NamedTuple):
    helper: object
    name: str
    where: tuple[str, int]
    """Of the backward, for errors in what it returns."""
    inputs: Sequence[tuple[str, Any]]
    """What to call each argument, and its snapshot from before the helper ran, which nothing else may have."""

    def record(self, outputs: Sequence[Tensor], backward: Callable[[list[Tensor], list[Tensor]], Any]) -> list[Tensor]:
        """Gives what takes the float outputs' places. `backward` gets their gradients, and copies of them."""
        builder, helpers = context.builder(), context.state(_OpenRules).helpers
        kept = [gradients.detach(each) for each in outputs]
        if not kept or not floats_in([value for _, value in self.inputs]):
            return snapshot(kept)  # type: ignore[no-any-return]
        depth, call = builder.depth, context.position()
        cotangents = builder.open_gradient_rule([each._value for each in kept])
        helpers.append(self.helper)
        try:
            returned = backward(snapshot([*map(core.wrap, cotangents)]), snapshot(kept))
            pairs = [*self._pairs(returned)]
            context.session().move_to(*call)
            for gradient, value in pairs:
                builder.backpropagate(gradient._value, value._value)
        except BaseException:
            builder.abandon_constructs(depth)
            raise
        finally:
            helpers.pop()
        builder.close_construct()
        return snapshot(kept)  # type: ignore[no-any-return]

    def fail(self, kind: ErrorKind, text: str) -> NoReturn:
        context.fail_at(self.where, kind, f"the backward of '{self.name}' {text}")

    def _pairs(self, returned: Any) -> Iterator[tuple[Tensor, Tensor]]:
        if len(returned) != len(self.inputs):
            names = ", ".join(name for name, _ in self.inputs)
            self.fail(
                ErrorKind.Type,
                f"must return {len(self.inputs)} gradients, for {names}, but returns {len(returned)}. Give None for "
                "an argument that has none",
            )
        for gradient, (name, value) in zip(returned, self.inputs):
            yield from self._pairs_of(name, gradient, value)

    def _pairs_of(self, name: str, gradient: Any, value: Any) -> Iterator[tuple[Tensor, Tensor]]:
        if gradient is None:
            return
        if not floats_in(value):
            self.fail(ErrorKind.Type, f"must return None for {name}, which is not a tensor of floats")
        if isinstance(value, Tensor):
            self._check(name, gradient, value)
            yield gradient, value
            return
        if isinstance(value, dict) and isinstance(gradient, dict) and gradient.keys() <= value.keys():
            items = [(key, each, value[key]) for key, each in gradient.items()]
        elif isinstance(value, list | tuple) and isinstance(gradient, list | tuple) and len(gradient) == len(value):
            items = [*zip(range(len(value)), gradient, value)]
        else:
            self.fail(ErrorKind.Type, f"must return for {name} a list, a tuple or a dict with the same items, or None")
        for key, *pair in items:
            yield from self._pairs_of(f"{name}[{key!r}]", *pair)

    def _check(self, name: str, gradient: Any, value: Tensor) -> None:
        if not is_float(gradient):
            self.fail(ErrorKind.Type, f"must return a tensor of floats for {name}, or None, not {gradient!r:.80}")
        sizes = [*zip(gradient.shape, value.shape)]
        if gradient.dim != value.dim or any((size == wanted) is False for size, wanted in sizes):
            self.fail(
                ErrorKind.Shape,
                f"returns the shape {gradient.shape} for {name}, whose shape is {value.shape}. Sum it over the dims "
                "that were broadcast",
            )
        for dim, (size, wanted) in enumerate(sizes):
            text = f"the backward of '{self.name}' returns size {{}} in dim {dim} for {name}, whose size is {{}}"
            core.require(size == wanted, ErrorKind.Shape, text, size, wanted)
