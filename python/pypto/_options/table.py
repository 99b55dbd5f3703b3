"""Every option, with its default. Those with a check act; the others are hints for Ascend, and are only stored."""

from __future__ import annotations

import enum
import numbers
import os
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from tilewright import KernelValueError
from tilewright._caller import fail

from . import chips

Check = Callable[[str, Any], Any]


class RunMode(enum.IntEnum):
    """Where a kernel runs. `NPU` is natively, on the device that holds its tensors; `SIM` is the Ascend simulator."""

    NPU = 0
    SIM = 1


class CompStage(enum.IntEnum):
    """How far a call goes. Any stage but `ALL_COMPLETE` stops there, without running the kernel."""

    ALL_COMPLETE = 0
    TENSOR_GRAPH = 1
    TILE_GRAPH = 2
    EXECUTE_GRAPH = 3
    CODEGEN_INSTRUCTION = 4
    CODEGEN_BINARY = 5


class PassConfigKey(enum.Enum):
    """What `set_pass_config` can switch on for a pass."""

    KEY_DUMP_GRAPH = "dump_graph"


class Option(NamedTuple):
    default: Any
    check: Check | None = None  # Refuses a value, or gives the immutable form in which it is stored.
    is_list: bool = False  # Getters show it as a list.


def _refuse(key: str, wanted: str, value: object) -> NoReturn:
    fail(KernelValueError, f"the option {key} must be {wanted}, not {value!r}")


def _member_of(kind: type[enum.IntEnum]) -> Check:
    def check(key: str, value: Any) -> enum.IntEnum:
        if not isinstance(value, numbers.Integral) or int(value) not in list(kind):
            _refuse(key, "one of " + ", ".join(f"{kind.__name__}.{member.name}" for member in kind), value)
        return kind(int(value))

    return check


def _integer_up_to(highest: int) -> Check:
    def check(key: str, value: Any) -> int:
        if not isinstance(value, numbers.Integral) or not 0 <= int(value) <= highest:
            _refuse(key, f"an integer from 0 to {highest}", value)
        return int(value)

    return check


def _flag(key: str, value: Any) -> bool:
    if value not in (True, False):
        _refuse(key, "True or False", value)
    return bool(value)


def _names(key: str, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        _refuse(key, "a list of pass names", value)
    return tuple(names)


def _path(key: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        _refuse(key, "a path", value)
    return os.fsdecode(value)


def _tolerances(key: str, value: Any) -> tuple[float, ...]:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if not is_pair or not all(isinstance(part, int | float) and part >= 0 for part in value):
        _refuse(key, "[rtol, atol], neither of them negative", value)
    return tuple(float(part) for part in value)


def _chip(key: str, value: Any) -> str | None:
    if not isinstance(value, str):
        _refuse(key, "the name of an Ascend chip", value)
    if not value:
        return None
    chips.named(value)
    return value


def _as_is(_key: str, value: Any) -> Any:
    return value


_SOC_VERSION = Option(None, _chip)  # One option, in two groups.

GROUPS: dict[str, dict[str, Option]] = {
    "runtime": {
        "run_mode": Option(RunMode.NPU, _member_of(RunMode)),
        "soc_version": _SOC_VERSION,
        "max_workspace_kb": Option(0, _integer_up_to(2**52)),
        "device_sched_mode": Option(0),
        "stitch_function_max_num": Option(128),
        "valid_shape_optimize": Option(0),
        "ready_on_host_tensors": Option([]),
        "device_sched_parallelism": Option(1),
        "launch_sched_aicpu_num": Option(7),
        "launch_early_mode": Option(0),
    },
    "host": {
        "compile_stage": Option(CompStage.ALL_COMPLETE, _member_of(CompStage)),
        "compile_monitor_enable": Option(1),
        "compile_timeout": Option(600),
        "compile_timeout_stage": Option(0),
        "compile_monitor_print_interval": Option(60),
    },
    "pass": {
        "vec_nbuffer_setting": Option({}),
        "cube_l1_reuse_setting": Option({}),
        "cube_nbuffer_setting": Option({"DEFAULT": 1}),
        "sg_set_scope": Option((-1, False, False)),
        "auto_mix_partition": Option(0),
        "sg_set_ooo_scope": Option(-1),
        "ooo_sched_mode": Option(""),
        "sg_set_tunevf_mode": Option(0),
        "cycle_upper_bound": Option(None),
        "enable_slice": Option(False),
    },
    "codegen": {
        "support_dynamic_aligned": Option(False),
        "enable_pmu_trace": Option(False),
        "soc_version": _SOC_VERSION,
        "vf_options": Option(""),
    },
    "debug": {
        "compile_debug_mode": Option(0, _integer_up_to(2)),
        "runtime_debug_mode": Option(0, _integer_up_to(4)),
        "dump_pass_graph": Option((), _names, is_list=True),
        "check_nan": Option(False, _flag),
    },
    "verify": {
        "enable_pass_verify": Option(False, _flag),
        "pass_verify_save_tensor": Option(False, _flag),
        "pass_verify_save_tensor_dir": Option("", _path),
        "pass_verify_pass_filter": Option((), _names, is_list=True),
        "pass_verify_error_tol": Option((1e-3, 1e-3), _tolerances, is_list=True),
    },
    "operation": {
        "combine_axis": Option(False),
    },
}

# Each of these has a setter of its own.
_UNGROUPED = {
    "vec_tile_shapes": Option(()),
    "cube_tile_shapes": Option(((0, 0), (0, 0, 0), (0, 0), False)),
    "conv_tile_shapes": Option(None),
    "matrix_size": Option(()),
    "global_config": Option({}),
    "scope_name": Option(""),
    "print_options": Option({}),
    "npuarch": Option(None, _as_is),
    "dump_by_default": Option(None, _as_is),
    "dump_by_pass": Option((), _as_is),  # Pairs of a pass's name and a flag.
}

OPTIONS = {key: option for group in (*GROUPS.values(), _UNGROUPED) for key, option in group.items()}
