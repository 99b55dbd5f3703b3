"""PyPTO's classes of error. Each of Tilewright's exceptions extends one or two of them."""

from tilewright._errors import FeError, ParserError, PassError, PyptoError, PyptoGeneralError, PyptoRtError, VerifyError

__all__ = ["FeError", "ParserError", "PassError", "PyptoError", "PyptoGeneralError", "PyptoRtError", "VerifyError"]
