"""Whether a head is being called for the sake of a loss."""

import sys

_GO_BETWEENS = ("pypto_gym", "torch", "accelerate", "peft")


def is_for_a_loss() -> bool:
    """Whether the `forward` that calls the head has labels. It only decides when the logits are computed.

    A hook on the model could not tell, since PEFT calls its `forward` directly.
    """
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _GO_BETWEENS:
        frame = frame.f_back
    code = frame.f_code
    takes_labels = code.co_name == "forward" and "labels" in code.co_varnames
    return takes_labels and frame.f_locals.get("labels") is not None
