"""What kernels call as `rules`: helpers whose gradient is not their derivative, and stand-ins for which it is."""

import math
from types import SimpleNamespace

import pypto

FROZEN_ELEMENTS = 500_000


@pypto.custom_backward
def straight_through(x):
    return pypto.round(x, 0)


@straight_through.backward
def _(grad, output, x):
    return grad


@pypto.custom_backward
def product(x, y):
    return x * y


@product.backward
def _(grad, output, x, y):
    return grad * pypto.cos(x), None


@pypto.custom_backward
def tanh_and_total(x):
    return pypto.tanh(x), pypto.sum(x, -1, keepdim=True)


@tanh_and_total.backward
def _(grad, output, x):
    return grad[0] * (1 - output[0] * output[0]) + grad[1] * x


RULES = SimpleNamespace(
    detach=pypto.detach,
    item=lambda x: x.item(),
    straight_through=straight_through,
    product=product,
    tanh_and_total=tanh_and_total,
)


class StandIns:
    """One run records each detached value in `frozen`. Runs with other inputs replay them, so they are constants."""

    def __init__(self, frozen, is_recording):
        self._frozen, self._is_recording = frozen, is_recording
        self._cursor = pypto.full([1], 0, pypto.DT_INT64)

    def detach(self, x):
        start, count = self._cursor[0], math.prod(x.shape)
        self._cursor[0] = start + count
        if self._is_recording:
            self._frozen[start:] = pypto.reshape(pypto.fillpad(x), [count])
            return x * 1
        recorded = pypto.reshape(pypto.view(self._frozen, [count], [start], valid_shape=[count]), x.shape)
        return pypto.where(pypto.isnan(x), x, recorded)  # It has the valid shape of x.

    item = detach

    def _with_slope_of(self, value, surrogate):
        return self.detach(value) + (surrogate - self.detach(surrogate))

    def straight_through(self, x):
        return self._with_slope_of(pypto.round(x, 0), x)

    def product(self, x, y):
        return self._with_slope_of(x * y, pypto.sin(x))

    def tanh_and_total(self, x):
        total, squares = (pypto.sum(each, -1, keepdim=True) for each in (x, x * x))
        return pypto.tanh(x), self._with_slope_of(total, squares / 2)
