"""What is known of an operator besides its code: how to check it, and how to time it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Workload:
    """A call at a model's sizes.

    Attributes:
        arguments: Of the operator, by position.
        sizes: A few words on them, for the table.
        flops: The arithmetic that the call cannot avoid.
        bytes_moved: The memory that it cannot avoid reading or writing. By default, all arguments and results.
        peer: The baseline: PyTorch's fastest way, called as the operator is. By default, the reference. It is timed as
            it is, on arguments widened to FP32 beforehand, and under `torch.compile`.
        rivals: Other contenders by name, such as a module from transformers, ready to call with no arguments.
    """

    arguments: Arguments
    sizes: str = ""
    flops: float = 0
    bytes_moved: float | None = None
    peer: Callable[..., Any] | None = None
    rivals: Mapping[str, Callable[[], object]] = field(default_factory=dict)


@dataclass(frozen=True)
class Operator:
    """An entry of the catalogue.

    Attributes:
        group: The model, or the collection, that it belongs to.
        name: Its name there.
        op: The operator.
        reference: The same in plain PyTorch. It writes the arguments that `op` writes.
        example: Makes a tuple of small arguments.
        workload: Makes a call to time. By default, the example is timed.
        tolerance: The error allowed in a float result beyond one unit in its last place, as a share of the
            result's root mean square.
        compare: Replaces the comparison of results, as where near ties may go either way. It takes the results,
            the reference's results, and the arguments, and raises `AssertionError`.
        differentiable: Whether gradients pass through it, to the arguments that they reach through the reference.
    """

    group: str
    name: str
    op: Callable[..., Any]
    reference: Callable[..., Any]
    example: Callable[[], Arguments]
    workload: Callable[[], Workload] | None = None
    tolerance: float = 1e-4
    compare: Callable[[Any, Any, Arguments], None] | None = None
    differentiable: bool = True

    @property
    def path(self) -> str:
        """The name that no other entry has."""
        return f"{self.group}/{self.name}"
