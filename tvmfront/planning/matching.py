"""Checks that the loops given to `tensorize` do what the micro-kernel's definition does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..analysis.algebra import Substitution
from ..analysis.fusable import FUSABLE
from ..analysis.term import ONE, TRUE, ZERO, Term, Var, accesses
from ..ast.table import Op
from ..base.errors import listing
from ..directives.micro_kernels import MicroKernel
from .levels import PlannedLoop
from .nest import Nest
from .tensorizing import Matched, computed_text, refusal

_MOST_COMPARISONS = 100_000


def match(nest: Nest, kernel: MicroKernel) -> Matched:
    def dimension(loop: PlannedLoop) -> int:
        return max((n for n, x in enumerate(nest.indices) if loop.var in x.free), default=0)

    require_plain_loops(nest)
    own, model = nest.definition, kernel._definition
    replaced = [x for x in nest.loops[nest.tensorized_depth :] if x.full is not ONE]
    spatial = sorted((x for x in replaced if not x.reduces), key=dimension)
    reduced = [x for x in replaced if x.reduces]
    loops: dict[Var, PlannedLoop] = {}
    for what, ranges, given in ("axes", model.axes, spatial), ("reduction", model.reduced, reduced):
        axes = [each for each in ranges if each.extent is not ONE]
        if len(axes) != len(given) or any(
            axis.extent.op is Op.CONST and axis.extent is not loop.full
            for axis, loop in zip(axes, given, strict=True)
        ):
            raise refusal(
                nest.stage,
                f"the micro-kernel has the extents ({listing(x.extent for x in axes)}) for its "
                f"{what}, and these loops have ({listing(x.full for x in given)})",
            )
        loops |= {axis.var: loop for axis, loop in zip(axes, given, strict=True)}
    at = Substitution(
        {x.var: loops[x.var].var if x.var in loops else ZERO for x in (*model.axes, *model.reduced)}
    )
    wanted, found = list(model.values), list(own.values)
    if own.reducer and model.reducer:
        for terms, reducer in (wanted, model.reducer), (found, own.reducer):
            shared = model.reducer.left, model.reducer.right
            fits = [x.dtype for x in reducer.left] == [x.dtype for x in shared[0]]
            terms += reducer.combine(*shared) if fits else ()
    inner = frozenset(loop.var for loop in loops.values())
    scalars = [x for x in kernel._inputs if isinstance(x, Var)]
    operands = _same_structure(wanted, found, scalars, at, inner)
    if operands is None or bool(own.reducer) != bool(model.reducer):
        raise refusal(
            nest.stage,
            f"the micro-kernel computes {computed_text(model)}, "
            f"and these loops compute {computed_text(own)}",
        )
    for read in accesses(operands.values()):
        if read.args[0] is not TRUE and not inner.isdisjoint(read.free):
            raise refusal(nest.stage, f"{read} may be beyond a border; copy it with cache_read")
    return Matched(kernel, loops, operands, at)


def require_plain_loops(nest: Nest) -> None:
    own = nest.definition
    if own.checks or own.condition is not TRUE or nest.update_guards:
        raise refusal(nest.stage, "the stage checks indices, or leaves out terms, as it goes")
    for loop in nest.loops[nest.tensorized_depth :]:
        if loop.kind not in ("serial", "unroll"):
            raise refusal(nest.stage, f"it would replace {loop.var}, which has {loop.kind}")


def _kind(term: Term) -> tuple[object, ...]:
    """A micro-kernel rounds its products as it likes."""
    return term.op, None if term.attr == FUSABLE else term.attr, len(term.args)


def _same_structure(
    wanted: Sequence[Term],
    found: Sequence[Term],
    scalars: Sequence[Var],
    at: Callable[[Term], Term],
    inner: frozenset[Var],
) -> dict[Term, Term] | None:
    """What each read and scalar of `wanted` must stand for, if that makes it `found`."""
    ways: list[tuple[list[tuple[Term, Term]], dict[Term, Term]]] = []
    if len(wanted) == len(found):
        ways.append((list(zip(wanted, found, strict=True)), {}))
    for _ in range(_MOST_COMPARISONS):
        if not ways:
            break
        pending, known = ways[-1]
        if not pending:
            return {x: y for x, y in known.items() if x.op is Op.READ or x in scalars}
        model, term = pending.pop()
        if model in known or model.dtype != term.dtype:
            same = known.get(model) is term
        elif model in scalars:
            same = inner.isdisjoint(term.free)
        elif model.op is Op.READ:
            others = (y for x, y in known.items() if x.op is Op.READ and x.attr is model.attr)
            same = term.op is Op.READ and at(model).free & inner == term.free & inner
            same = same and all(each.attr is term.attr for each in others)
        elif not model.args:
            same = at(model) is term
        elif same := _kind(model) == _kind(term):
            if model.op.commutative:
                swapped = zip(model.args, term.args[::-1], strict=True)
                ways.insert(-1, ([*pending, *swapped], known | {model: term}))
            pending += zip(model.args, term.args, strict=True)
        known[model] = term
        if not same:
            ways.pop()
    return None
