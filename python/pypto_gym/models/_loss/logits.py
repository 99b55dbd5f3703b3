"""Logits that are computed only when something reads them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..._kernels.linear import linear
from ..._kernels.operands import Operand
from .callers import is_inside_a_model
from .cross_entropy import Observers, fused_cross_entropy
from .head import HeadCall
from .recipes import FOLLOWED, Recipe, geometry_of
from .summed import Scaling

_READ_NOTHING = frozenset(
    {
        *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.stride, Tensor.storage_offset, Tensor.element_size),
        *(Tensor.is_contiguous, Tensor.is_floating_point, Tensor.is_complex, Tensor.is_inference, Tensor.__len__),
        *(torch.is_floating_point, torch.is_complex, torch.numel),
        Tensor.float,  # accelerate calls it on all that a model returns.
    }
)
_OBSERVE_GRADIENTS = frozenset(
    {Tensor.retain_grad, Tensor.register_hook, Tensor.backward, torch.autograd.grad, torch.autograd.backward}
)
# These refuse a subclass, or would make one.
_TAKE_MEMORY = frozenset(
    {
        *(Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr, Tensor.apply_),
        *(Tensor.untyped_storage, Tensor.storage, Tensor.share_memory_, Tensor.is_shared),
        *(Tensor.__reduce_ex__, Tensor.__repr__, Tensor.__format__),
    }
)


def _deferred_in(values: Any) -> list[DeferredLogits]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, DeferredLogits)]


def _only_passes_through(func: Any, logits: DeferredLogits) -> bool:
    """To find unused parameters, DDP clones all that a model returns, in the forward of an `autograd.Function`."""
    is_attribute = getattr(func, "__name__", None) == "__get__" and func.__self__ not in (Tensor.data, Tensor.T)
    is_ddps_clone = func is Tensor.clone and logits.requires_grad and not torch._C._is_fwd_grad_enabled()
    return is_attribute or is_ddps_clone or func in _READ_NOTHING or func in _OBSERVE_GRADIENTS


class DeferredLogits(Tensor):  # type: ignore[misc]
    """Autograd sees an ordinary tensor. Below it, the steps that a model takes before its loss are only noted.

    Any other operator first gives it memory and elements, and then runs as it would on any tensor.
    """

    _recipe: Recipe
    _observers: Observers
    _has_memory = False

    @staticmethod
    def _like(model: Tensor, recipe: Recipe, observers: Observers) -> DeferredLogits:
        shape, strides, offset = geometry_of(model)
        logits: DeferredLogits = Tensor._make_wrapper_subclass(
            DeferredLogits, shape, strides, offset, dtype=model.dtype, device=recipe.rows.device
        )
        logits._recipe, logits._observers = recipe, observers
        return logits

    def _elements(self) -> Tensor:
        """A plain tensor over the same memory, with no history."""
        recipe = self._recipe
        with torch._C.DisableTorchFunction(), torch.inference_mode(self.is_inference()), torch.no_grad():
            if recipe.value is None:
                with torch._C._DisableAutocast():
                    recipe.value = recipe.compute()
            with torch._C._DisableTorchDispatch():
                if not self._has_memory:
                    self.data, self._has_memory = recipe.value.as_strided(*geometry_of(self)), True
                empty = torch.empty(0, dtype=self.dtype, device=self.device)
                return empty.set_(self.untyped_storage(), self.storage_offset(), self.shape, self.stride())

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._elements().requires_grad_(self.requires_grad), memo)

    def _tilewright_view(self) -> Tensor:
        """A plain view, for a kernel's launch."""
        self._elements()
        return self.view_as(self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            deferred = _deferred_in((args, kwargs))
            if func is torch.nn.functional.cross_entropy and deferred and deferred[0] is args[0]:
                head = args[0]._recipe.head
                loss = None if head.has_loss else args[0]._cross_entropy(*args[1:], **kwargs)
                head.has_loss = True
                if loss is not None:
                    return loss
            if func in _TAKE_MEMORY:
                return func(args[0]._elements().requires_grad_(args[0].requires_grad), *args[1:], **kwargs)
            for each in deferred:
                each._observers.exist |= func in _OBSERVE_GRADIENTS
                # What the caller takes now, even by `detach`, must not depend on the weights any more.
                if each._recipe.head.has_loss and not each._has_memory and not _only_passes_through(func, each):
                    each._elements()
            return func(*args, **kwargs)

    def _cross_entropy(self, *args: Any, **options: Any) -> Tensor | None:
        if self._recipe.value is not None or not is_inside_a_model() or not self._leads_to_the_head():
            return None
        return fused_cross_entropy(self, self._recipe, self._observers, *args, **options)

    def _leads_to_the_head(self) -> bool:
        """Whether its gradient, if it has one, meets only the steps that were noted."""
        node = self.grad_fn
        while node and node.next_functions and not isinstance(node, torch.autograd.function.BackwardCFunction):
            node = node.next_functions[0][0]
        return not self.requires_grad or isinstance(node, _Head._backward_cls)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if func.overloadpacket in FOLLOWED and isinstance(args[0], cls) and args[0]._recipe.value is None:
                result = args[0]._followed_by(func, tuple(args[1:]), kwargs)
                if result is not None:
                    return result
            for each in _deferred_in((args, kwargs)):
                each._elements()
            with torch._C._DisableTorchDispatch():
                if func._schema.is_mutable:
                    return func(*args, **kwargs)
            args, kwargs = pytree.tree_map_only(cls, cls._elements, (args, kwargs))
            return func(*args, **kwargs)

    def _followed_by(self, operator: Any, args: tuple[Any, ...], options: dict[str, Any]) -> DeferredLogits | None:
        others = pytree.tree_leaves((args, options))
        if any(isinstance(each, Tensor | torch.device) for each in others):
            return None
        recipe: Recipe | None = self._recipe
        whole = torch.empty(len(self._recipe.rows) * self._recipe.head.columns, dtype=self.dtype, device="meta")
        result = operator(whole.as_strided(*geometry_of(self)), *args, **options)
        is_view = result.untyped_storage()._cdata == whole.untyped_storage()._cdata
        if result.dtype is not self.dtype and (is_view or result.dtype is not torch.float32):
            return None
        if not is_view:
            recipe = self._recipe.followed_by(self, operator, args, options) if result.is_contiguous() else None
        return None if recipe is None else self._like(result, recipe, self._observers)


class _Head(torch.autograd.Function):  # type: ignore[misc]
    """Its backward serves only gradients that do not come from the fused loss."""

    @staticmethod
    def forward(ctx: Any, head: HeadCall, shape: Sequence[int], *inputs: Tensor) -> DeferredLogits:
        ctx.template = head.template
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        recipe = Recipe(head, torch.arange(len(head.x), device=head.x.device), Scaling(), head.logits)
        return DeferredLogits._like(torch.empty(shape, dtype=head.x.dtype, device="meta"), recipe, Observers())

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Any, ...]:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        keeps_graph, needed = torch.is_grad_enabled(), ctx.needs_input_grad[2:]
        with torch.enable_grad():
            # Aliases, since `x` itself depends on a weight that is tied to the embedding.
            inputs = [each.view_as(each) for each in ctx.saved_tensors]
            logits = linear(inputs[0], ctx.template.filled(inputs[1:])).view(grad.shape)
        wanted = [each for each, is_needed in zip(inputs, needed) if is_needed]
        grads = iter(torch.autograd.grad(logits, wanted, grad, create_graph=keeps_graph))
        return None, None, *(next(grads) if is_needed else None for is_needed in needed)


def deferred_logits(x: Tensor, operand: Operand, outer: Sequence[int]) -> Tensor:
    """It stands for `linear(x, operand)`, with the rows in the shape `outer`."""
    if any(update.kept is not None for update in operand.updates):  # Dropout's mask is for all the rows at once.
        return linear(x, operand).view(*outer, operand.shape[0])
    head = HeadCall(x, operand)
    return _Head.apply(head, (*outer, head.columns), x, *head.tensors)
