"""A plan as Python-like loops, for `print(s)`."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis.term import ONE, TRUE
from ..directives.loops import BOUND
from .levels import Level
from .nest import Nest
from .plan import Plan

_RANGE_NAMES = {"serial": "range", "parallel": "parallel", "unroll": "unrolled"}
_RANGE_NAMES["vectorize"] = "vectorized"
_MEMORY = {"team": " for the block", "private": " for the thread"}


def loops_text(plan: Plan) -> str:
    for nest in plan.nests.values():
        outside = nest.levels[0].path_from(plan.root) or ()
        taken = {x.loop.var.name for x in outside if x.loop and x.loop.full is not ONE}
        # A loop that would hide an outer one of the same name goes by its stage's name too.
        for var in (loop.var for loop in nest.loops if loop.var.name in taken):
            var.name = f"{nest.stage.name}.{var.name}"
    return "\n".join(_level(plan, plan.root, ""))


def _level(plan: Plan, level: Level, indent: str) -> Iterator[str]:
    for field, _ in level.prefetches:
        yield f"{indent}prefetch {field.name}"
    for nest in level.producers:
        if nest not in level.outer().allocations:
            yield from _allocations(plan, nest, indent)
        yield from _nest(plan, nest, indent)
    for nest in level.allocations:
        yield from _allocations(plan, nest, indent)


def _allocations(plan: Plan, nest: Nest, indent: str) -> Iterator[str]:
    for field in nest.definition.fields:
        if field not in plan.program.outputs:
            storage = plan.storage(field)
            shape = ", ".join(map(str, storage.shape))
            ring = "" if storage.ring is None else f"  # a ring along dimension {storage.ring}"
            owner = _MEMORY.get(nest.role, "")
            yield f"{indent}allocate {field.name}: {field.dtype}[{shape}]{owner}{ring}"


def _nest(plan: Plan, nest: Nest, indent: str) -> Iterator[str]:
    definition = nest.definition
    if nest.window.first_new is not None:
        yield f"{indent}first_new = {nest.window.first_new}"
    for depth, level in enumerate(nest.levels):
        if (loop := level.loop) is not None:
            if loop.full is not ONE:
                name = _RANGE_NAMES.get(loop.kind, loop.kind)
                lanes = f", lanes={loop.lanes}" if loop.lanes > 1 else ""
                note = f"  # a pipeline of {level.stages} stages" * (level.stages > 1)
                yield f"{indent}for {loop.var} in {name}({loop.extent}{lanes}):{note}"
                indent += "  "
            for guard in loop.guards:
                if guard is not TRUE:
                    yield f"{indent}if {guard}:"
                    indent += "  "
        yield from _level(plan, level, indent)
        if depth in nest.accumulators:
            inner = [x for x in nest.loops[depth:] if x.kind not in BOUND]
            inner = [x for x in inner if not x.reduces or (x.lanes > 1 and nest.role == "cpu")]
            if shape := ", ".join(str(x.lanes if x.lanes > 1 else x.full) for x in inner):
                yield f"{indent}accumulate {nest.stage.name} in [{shape}]"
        if nest.tensorized and nest.stage.tensorize and depth == nest.tensorized_depth:
            kernel = nest.stage.tensorize[1]
            yield f"{indent}with {getattr(kernel, 'name', kernel)}:"
            indent += "  "
    written = nest.indices if definition.targets is None else definition.targets
    indices = ", ".join(map(str, written))
    reads = ", ".join(field.name for field in definition.inputs())
    if definition.call:
        results = ", ".join(field.name for field in definition.fields)
        noun = definition.call.procedure.noun
        yield f"{indent}{results} = {definition.name}({reads})  # a {noun}"
    elif not definition.fields:
        yield f"{indent}check the indices of {definition.name.removesuffix('.check')}"
    elif definition.reducer:
        yield f"{indent}{nest.stage.name}[{indices}] = {definition.reducer.name}(..., {reads})"
    else:
        yield f"{indent}{nest.stage.name}[{indices}] = f({reads})"
