"""The back end of `torch.compile`: AOTAutograd gives graphs of ATen's operators, which become graphs of launches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import inductor_prims

from pypto import _aten
from pypto._aten.table import lowers
from tilewright import KernelValueError

from .compiled import CompiledGraph
from .nodes import aten
from .report import graph_break_of

# Inductor's. Nothing is left for them to choose, and scripts that name one should run.
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

# Dynamo writes `addcmul_` with this operator, which exists only once Inductor has been imported.
lowers(_aten.Kind.POINTWISE, inductor_prims.fma)(lambda a, b, c: a * b + c)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="tilewright")` calls for each graph that Dynamo has traced."""
    if mode not in _MODES:
        raise KernelValueError(f"torch.compile's mode is one of {', '.join(_MODES)}, not {mode!r}")
    if options:
        raise KernelValueError(f"the tilewright back end has no options, but was given {', '.join(map(repr, options))}")
    graph_break = graph_break_of(module)
    compiler = aot_autograd(
        fw_compiler=lambda graph, _: CompiledGraph(graph, "forward", graph_break),
        bw_compiler=lambda graph, _: CompiledGraph(graph, "backward"),
        # The partitioner computes an alias again, but would save whatever autograd has detached.
        decompositions=_aten.decompositions() | {aten.detach.default: aten.alias.default},
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled
