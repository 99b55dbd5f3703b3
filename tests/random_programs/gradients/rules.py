"""What kernels call as `rules`: helpers whose gradient is not their derivative, and stand-ins for which it is."""

import math

import pypto

FROZEN_ELEMENTS = 500_000


class Rules:
    @staticmethod
    def detach(x):
        return pypto.detach(x)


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
            return x
        recorded = pypto.reshape(pypto.view(self._frozen, [count], [start], valid_shape=[count]), x.shape)
        return pypto.where(pypto.isnan(x), x, recorded)  # It has the valid shape of x.
