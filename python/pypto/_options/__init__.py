"""Options, tile shapes and labels."""

from .. import pypto_impl
from .groups import (
    get_codegen_options,
    get_debug_options,
    get_global_config,
    get_host_options,
    get_operation_options,
    get_pass_options,
    get_runtime_options,
    get_verify_options,
    reset_options,
    set_codegen_options,
    set_debug_options,
    set_global_config,
    set_host_options,
    set_pass_options,
    set_print_options,
    set_runtime_options,
    set_verify_options,
)
from .groups import set_operation_options as set_operation_options
from .passes import get_pass_config, get_pass_configs, get_pass_default_config, set_pass_config, set_pass_default_config
from .platform import platform
from .table import CompStage, PassConfigKey, RunMode
from .tiles import (
    get_conv_tile_shapes,
    get_cube_tile_shapes,
    get_vec_tile_shapes,
    set_conv_tile_shapes,
    set_cube_tile_shapes,
    set_matrix_size,
    set_semantic_label,
    set_vec_tile_shapes,
)

__all__ = [
    "CompStage",
    "PassConfigKey",
    "RunMode",
    "get_codegen_options",
    "get_conv_tile_shapes",
    "get_cube_tile_shapes",
    "get_debug_options",
    "get_global_config",
    "get_host_options",
    "get_operation_options",
    "get_pass_config",
    "get_pass_configs",
    "get_pass_default_config",
    "get_pass_options",
    "get_runtime_options",
    "get_vec_tile_shapes",
    "get_verify_options",
    "platform",
    "pypto_impl",
    "reset_options",
    "set_codegen_options",
    "set_conv_tile_shapes",
    "set_cube_tile_shapes",
    "set_debug_options",
    "set_global_config",
    "set_host_options",
    "set_matrix_size",
    "set_pass_config",
    "set_pass_default_config",
    "set_pass_options",
    "set_print_options",
    "set_runtime_options",
    "set_semantic_label",
    "set_vec_tile_shapes",
    "set_verify_options",
]
