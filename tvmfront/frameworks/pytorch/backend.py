"""`torch.compile(module, backend="tvmfront")`, which finds `backend` by an entry point."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from ...base.errors import DefinitionError, listing
from .calls import Calls, Frozen, Options, log
from .partition import Partition, bind_sizes, changes_memory, device_of, is_operator, obstacle
from .programs import Lacking
from .sizes import hint, memory_order
from .table import OPERATORS

aten = torch.ops.aten
# Core operators that PyTorch can write with others.
_ALSO_DECOMPOSED = """
_adaptive_avg_pool2d _native_batch_norm_legit _native_batch_norm_legit_functional arange clamp_max
clamp_min elu grid_sampler_2d leaky_relu linalg_vector_norm native_batch_norm_backward
native_group_norm reflection_pad1d reflection_pad2d replication_pad2d upsample_bicubic2d
upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    names = [field.name for field in dataclasses.fields(Options)]
    if unknown := [*({*(options or ())} - {*names}), *["mode"] * (mode is not None)]:
        raise DefinitionError(f"tvmfront takes no {unknown[0]}; its options are {listing(names)}")
    chosen = Options(**(options or {}))
    return aot_autograd(
        fw_compiler=functools.partial(compiled, options=dataclasses.replace(chosen, freeze=False)),
        inference_compiler=functools.partial(compiled, options=chosen),
        partition_fn=_forward_and_backward,
        decompositions=decompositions(),
    )(module, inputs)


def _forward_and_backward(module: GraphModule, *args: Any, **options: Any) -> Any:
    """To save memory, PyTorch might draw a mask again, and unless it is checkpointed, another."""
    for node in module.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    return min_cut_rematerialization_partition(module, *args, **options)


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """It draws the numbers that PyTorch would, but needs no `x` for that, so it parts no kernel."""
    if train is False or p in (0, 1) or x.device.type != "cpu":
        return NotImplemented
    order = memory_order(x) or range(x.ndim)
    drawn = aten.bernoulli.p(torch.empty([x.shape[n] for n in order], dtype=torch.bool), 1 - p)
    mask = drawn.permute([order.index(n) for n in range(x.ndim)])
    return x * mask * (1 / (1 - p)), mask


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Random operators stay whole, so that a seed gives what it gives without compiling."""
    more = get_decompositions([getattr(aten, name) for name in _ALSO_DECOMPOSED.split()])
    found = {
        op: function
        for op, function in {**core_aten_decompositions(), **more}.items()
        if op not in OPERATORS and torch.Tag.nondeterministic_seeded not in op.tags
    }
    checks = {aten._assert_tensor_metadata.default: lambda *args, **options: None}
    return found | checks | {aten.native_dropout.default: _dropout}


def compiled(module: GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    """Of a graph of ATen's operators: a forward pass, a backward pass, or inference."""
    graph = module.graph
    operators = list(filter(is_operator, graph.nodes))
    if changing := next(filter(changes_memory, operators), None):
        log.warning("a whole graph stays in PyTorch, since %s writes to memory", changing.target)
        return make_boxed_func(module)
    nodes = bind_sizes(graph)
    sizes = {name: hint(node.meta["val"]) for name, node in nodes.items()}
    device = device_of(graph)
    theirs = {x: why for x in operators if (why := obstacle(x, device, sizes)) is not None}
    while True:
        partition, count = Partition(graph, nodes, theirs), len(theirs)
        calls: dict[int, Callable[..., Any]] = {}
        for turn, region in partition.regions.items():
            try:
                calls[turn] = Calls(region, sizes, device, options)
            except Lacking as error:
                theirs |= error.args[0]
        if len(theirs) == count:
            break
    if theirs:
        log.warning("these stay in PyTorch: %s", _summary(theirs))
    weights = _weights(graph) if options.freeze else ()
    for turn, region in partition.regions.items():
        if places := [n for n, node in enumerate(region.inputs) if node in weights]:
            calls[turn] = Frozen(functools.partial(Calls, region, sizes, device, options), places)
    return make_boxed_func(partition.module(module, calls).forward)


def _weights(graph: Graph) -> set[Node]:
    """The parameters and buffers of fixed shapes that it does not change."""
    facts: Any = torch._guards.TracingContext.get().fw_metadata
    inputs = graph.find_nodes(op="placeholder")
    found = (
        inputs[n] for n in {*facts.static_input_indices} - {*facts.mutated_inp_runtime_indices}
    )
    return {x for x in found if all(type(n) is int for n in x.meta["val"].shape)}


def _summary(theirs: Mapping[Node, str]) -> str:
    counts = collections.Counter((str(node.target), why) for node, why in theirs.items())
    return "; ".join(
        name + f" {count} times" * (count > 1) + f" ({why})" * bool(why)
        for (name, why), count in counts.items()
    )
