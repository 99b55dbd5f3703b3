"""Whether a head is being called for the sake of a loss."""

import sys
from types import FrameType

_GO_BETWEENS = ("pypto_gym", "torch", "accelerate", "peft")


def _has_labels(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_name == "forward" and "labels" in code.co_varnames and frame.f_locals.get("labels") is not None


def is_for_a_loss() -> bool:
    """Whether the `forward` that calls the head has labels. It only decides when the logits are computed.

    A hook on the model could not tell, since PEFT calls its `forward` directly.
    """
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _GO_BETWEENS:
        frame = frame.f_back
    return _has_labels(frame)


def is_inside_a_model() -> bool:
    """Whether a `forward` that has labels is running. Once it has returned, the weights may change."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not _has_labels(frame):
        frame = frame.f_back
    return frame is not None
