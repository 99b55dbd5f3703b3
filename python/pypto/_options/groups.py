"""The setters and getters of each group of options.

A setter changes only the options that it is given. Called inside a kernel, it lasts for the rest of that kernel.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright import KernelValueError
from tilewright._caller import fail

from . import store
from .table import CompStage, RunMode


def _set(group: str, arguments: Mapping[str, Any]) -> None:
    given = dict(arguments)
    given.update(given.pop("unknown"))
    store.put(store.checked(group, given))


def set_runtime_options(
    *,
    device_sched_mode: int | None = None,
    stitch_function_max_num: int | None = None,
    max_workspace_kb: int | None = None,
    run_mode: RunMode | int | None = None,
    valid_shape_optimize: int | None = None,
    ready_on_host_tensors: Sequence[str] | None = None,
    device_sched_parallelism: int | None = None,
    launch_sched_aicpu_num: int | None = None,
    launch_early_mode: int | None = None,
    soc_version: str | None = None,
    **unknown: Any,
) -> None:
    """Sets `run_mode`, the simulator's chip `soc_version`, and `max_workspace_kb`. The rest are only stored."""
    _set("runtime", locals())


def set_host_options(
    *,
    compile_stage: CompStage | None = None,
    compile_monitor_enable: int | None = None,
    compile_timeout: int | None = None,
    compile_timeout_stage: int | None = None,
    compile_monitor_print_interval: int | None = None,
    **unknown: Any,
) -> None:
    """Sets `compile_stage`, after which a call stops without running the kernel. The rest have no effect."""
    _set("host", locals())


def set_pass_options(
    *,
    vec_nbuffer_setting: Mapping[Any, int] | None = None,
    cube_l1_reuse_setting: Mapping[Any, int] | None = None,
    cube_nbuffer_setting: Mapping[Any, int] | None = None,
    sg_set_scope: int | tuple[int, bool, bool] | None = None,
    auto_mix_partition: int | None = None,
    sg_set_ooo_scope: int | None = None,
    ooo_sched_mode: str | None = None,
    sg_set_tunevf_mode: int | None = None,
    cycle_upper_bound: int | None = None,
    enable_slice: bool | None = None,
    **unknown: Any,
) -> None:
    """Sets hints for Ascend's graph partitioning and scheduling. They never change a result."""
    _set("pass", locals())


def set_codegen_options(
    *,
    support_dynamic_aligned: bool | None = None,
    enable_pmu_trace: bool | None = None,
    soc_version: str | None = None,
    vf_options: str | None = None,
    **unknown: Any,
) -> None:
    """Sets the simulator's chip `soc_version`, as `set_runtime_options` also does. The rest are only stored."""
    _set("codegen", locals())


def set_debug_options(
    *,
    compile_debug_mode: int | None = None,
    runtime_debug_mode: int | None = None,
    dump_pass_graph: Sequence[str] | None = None,
    check_nan: bool | None = None,
    **unknown: Any,
) -> None:
    """Switches the debug modes.

    Args:
        compile_debug_mode: 1 writes the graph around each pass, and the generated source, to the output folder.
            2 keeps the source at a fixed path. Both compile with debug information.
        runtime_debug_mode: Any but 0 writes the graphs and the source to the output folder. 1 also times each task,
            for merged_swimlane.json. 2 runs on the simulator. With 3, a size that differs from its annotation is an
            error.
        dump_pass_graph: The passes around which to write the graph.
        check_nan: Interprets the kernel, and raises `tilewright.CheckError` at the first line that computes a NaN.
    """
    _set("debug", locals())


def set_verify_options(
    *,
    enable_pass_verify: bool | None = None,
    pass_verify_save_tensor: bool | None = None,
    pass_verify_save_tensor_dir: str | os.PathLike[str] | None = None,
    pass_verify_pass_filter: str | Sequence[str] | None = None,
    pass_verify_error_tol: Sequence[float] | None = None,
    **unknown: Any,
) -> None:
    """Has each call check the compiler, and any golden data, against the interpreter.

    Args:
        enable_pass_verify: Switches the checks on, along with `pass_verify_print` and `pass_verify_save`.
        pass_verify_save_tensor: Saves the outputs of every graph that is checked.
        pass_verify_save_tensor_dir: Where tensors are saved, if not in the output folder.
        pass_verify_pass_filter: The names of the passes to check, or "all", which is the default.
        pass_verify_error_tol: `[rtol, atol]`.
    """
    _set("verify", locals())


def set_operation_options(*, combine_axis: bool | None = None, **unknown: Any) -> None:
    """Sets a hint for how Ascend lays out broadcasts. It never changes a result."""
    _set("operation", locals())


def get_runtime_options() -> dict[str, Any]:
    """The current values of what `set_runtime_options` sets."""
    return store.get_group("runtime")


def get_host_options() -> dict[str, Any]:
    """The current values of what `set_host_options` sets."""
    return store.get_group("host")


def get_pass_options() -> dict[str, Any]:
    """The current values of what `set_pass_options` sets."""
    return store.get_group("pass")


def get_codegen_options() -> dict[str, Any]:
    """The current values of what `set_codegen_options` sets."""
    return store.get_group("codegen")


def get_debug_options() -> dict[str, Any]:
    """The current values of what `set_debug_options` sets."""
    return store.get_group("debug")


def get_verify_options() -> dict[str, Any]:
    """The current values of what `set_verify_options` sets."""
    return store.get_group("verify")


def get_operation_options() -> dict[str, Any]:
    """The current values of what `experimental.set_operation_options` sets."""
    return store.get_group("operation")


def reset_options() -> None:
    """Gives every option, tile shape and pass configuration its default."""
    store.reset()


def set_global_config(key: str, value: Any) -> None:
    """Stores a setting of Ascend's tools under a dotted key. It has no effect here."""
    store.put({"global_config": {**store.get("global_config"), key: value}})


def get_global_config(key: str) -> Any:
    """What `set_global_config` stored under that key, or None."""
    return store.get("global_config").get(key)


def set_print_options(
    edgeitems: int | None = None,
    precision: int | None = None,
    threshold: int | None = None,
    linewidth: int | None = None,
) -> None:
    """Sets how `pass_verify_print` and `debug.show` print a tensor. Each means what it does to NumPy."""
    given = {key: value for key, value in locals().items() if value is not None}
    for key, value in given.items():
        if not isinstance(value, int) or value < 0:
            fail(KernelValueError, f"{key} must be an integer that is not negative, not {value!r}")
    store.put({"print_options": {**store.get("print_options"), **given}})
