"""From a decorated function to a launch: annotations, arguments, recordings and the debug modes."""

from .capturing.graph import capture
from .custom_op import custom_op
from .function_graphs import function
from .host_tensor import from_torch
from .kernel import jit
from .probes import pass_verify_print, pass_verify_save
from .repacking import repack
from .scopes import get_current_scope, options, set_options
from .tuning.tuned import autotune
from .verify import set_verify_golden_data

__all__ = [
    "autotune",
    "capture",
    "custom_op",
    "from_torch",
    "function",
    "get_current_scope",
    "jit",
    "options",
    "pass_verify_print",
    "pass_verify_save",
    "repack",
    "set_options",
    "set_verify_golden_data",
]
