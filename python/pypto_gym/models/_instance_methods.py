"""Methods other than `forward` that a patch sets on the instance of a model."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from torch import nn


class InstanceMethod:
    """Takes the place of the method `name`. A subclass defines `__call__`."""

    name: ClassVar[str]

    def __init__(self, model: nn.Module) -> None:
        self._model = weakref.ref(model)  # The model holds this, and a cycle would keep its weights alive.

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        InstanceMethod.__init__(self, state["model"])

    @property
    def model(self) -> Any:
        model = self._model()
        if model is None:
            raise ReferenceError("the patched model has been deleted")
        return model

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The stock method. Under this name it also gives `inspect.signature` its answer."""
        return types.MethodType(getattr(type(self.model), self.name), self.model)

    @classmethod
    def install(cls, model: nn.Module) -> None:
        """Leaves alone a method that something else has set on the instance."""
        if hasattr(type(model), cls.name):
            vars(model).setdefault(cls.name, cls(model))

    @classmethod
    def remove(cls, model: nn.Module) -> None:
        if isinstance(vars(model).get(cls.name), cls):
            del vars(model)[cls.name]
