"""Checks that the loops given to `tensorize` do what the micro-kernel's definition does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..analysis.algebra import Substitution
from ..analysis.definition import Definition
from ..analysis.term import ONE, TRUE, ZERO, Term, Var, accesses
from ..errors import ScheduleError, listing
from ..target import Target
from .levels import PlannedLoop
from .loops import BOUND, THREADS, Loop
from .micro_kernels import WMMA, WMMA_SIDE, MicroKernel

if TYPE_CHECKING:
    from .nest import Nest

_COMMUTATIVE = frozenset(
    ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")
)
_MOST_COMPARISONS = 100_000
# More would not stay in registers.
_MOST_FRAGMENTS = 16


class Matched(NamedTuple):
    kernel: MicroKernel
    # The loop that runs over each of the micro-kernel's axes.
    loops: dict[Var, PlannedLoop]
    # What each of its reads and scalars stands for. The reads are in terms of its own axes.
    operands: dict[Term, Term]


class TensorCoreTile(NamedTuple):
    rows: PlannedLoop
    columns: PlannedLoop
    terms: PlannedLoop
    left: Term
    right: Term


def replaced_on(nest: Nest, target: Target) -> tuple[Loop, MicroKernel | str] | None:
    """What `tensorize` was given, unless that does not suit `target`."""
    if nest.stage._tensorize is None:
        return None
    kernel = nest.stage._tensorize[1]
    has_tensor_cores = target.kind == "cuda" and int(target.arch[3:]) >= 70
    if not (has_tensor_cores if isinstance(kernel, str) else kernel._code.suits(target)):
        return None
    for loop in (x for x, kind in nest.stage._kinds.items() if kind == "vectorize"):
        raise refusal(nest, f"it would replace the lanes of {loop}, which has vectorize")
    return nest.stage._tensorize


def refusal(nest: Nest, problem: str) -> ScheduleError:
    stage = nest.stage
    assert stage._tensorize is not None
    loop, kernel = stage._tensorize
    return ScheduleError(
        f"cannot tensorize {loop} of {stage.name} with {getattr(kernel, 'name', kernel)}"
        f"{stage._line('tensorize')}: {problem}"
    )


def match(nest: Nest, kernel: MicroKernel | str, depth: int) -> Matched | TensorCoreTile:
    own, loops = nest.definition, nest.loops[depth:]
    if own.checks or own.condition is not TRUE or nest.update_guards:
        raise refusal(nest, "the stage checks indices, or leaves out terms, as it goes")
    for loop in loops:
        if loop.kind not in ("serial", "unroll"):
            raise refusal(nest, f"it would replace {loop.var}, which has {loop.kind}")

    def dimension(loop: PlannedLoop) -> int:
        return max((n for n, x in enumerate(nest.indices) if loop.var in x.free), default=0)

    if isinstance(kernel, str):
        return _tensor_core_tile(nest, depth)
    spatial = sorted((x for x in loops if not x.reduces and x.full is not ONE), key=dimension)
    reduced = [x for x in loops if x.reduces and x.full is not ONE]
    return _micro_kernel(nest, kernel, spatial, reduced)


def _micro_kernel(
    nest: Nest, kernel: MicroKernel, spatial: list[PlannedLoop], reduced: list[PlannedLoop]
) -> Matched:
    own, model = nest.definition, kernel._definition
    loops: dict[Var, PlannedLoop] = {}
    for what, ranges, given in ("axes", model.axes, spatial), ("reduction", model.reduced, reduced):
        axes = [each for each in ranges if each.extent is not ONE]
        if len(axes) != len(given) or any(
            axis.extent.op == "const" and axis.extent is not loop.full
            for axis, loop in zip(axes, given, strict=True)
        ):
            raise refusal(
                nest,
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
            nest, f"the micro-kernel computes {_text(model)}, and these loops compute {_text(own)}"
        )
    for read in accesses(operands.values()):
        if read.args[0] is not TRUE and not inner.isdisjoint(read.free):
            raise refusal(nest, f"{read} may be beyond a border; copy it with cache_read")
    return Matched(kernel, loops, operands)


def _text(definition: Definition) -> str:
    values = listing(f"{x} in {x.dtype}" for x in definition.values)
    return f"the {definition.reducer.name} of {values}" if definition.reducer else values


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
            return {x: y for x, y in known.items() if x.op == "read" or x in scalars}
        model, term = pending.pop()
        if model in known or model.dtype != term.dtype:
            same = known.get(model) is term
        elif model in scalars:
            same = inner.isdisjoint(term.free)
        elif model.op == "read":
            others = (y for x, y in known.items() if x.op == "read" and x.attr is model.attr)
            same = term.op == "read" and at(model).free & inner == term.free & inner
            same = same and all(each.attr is term.attr for each in others)
        elif not model.args:
            same = at(model) is term
        elif same := (model.op, model.attr, len(model.args)) == (
            term.op,
            term.attr,
            len(term.args),
        ):
            if model.op in _COMMUTATIVE:
                swapped = zip(model.args, term.args[::-1], strict=True)
                ways.insert(-1, ([*pending, *swapped], known | {model: term}))
            pending += zip(model.args, term.args, strict=True)
        known[model] = term
        if not same:
            ways.pop()
    return None


def _tensor_core_tile(nest: Nest, depth: int) -> TensorCoreTile:
    own, loops = nest.definition, nest.loops[depth:]
    kinds = {loop.kind for loop in nest.loops}
    if nest.role != "kernel" or THREADS[0] in kinds or nest.reduces_across_threads:
        raise refusal(
            nest,
            f"a warp does the work, as {THREADS[0]}; so the stage must be at root, with its "
            "other axes bound to blocks, threadIdx.y and threadIdx.z",
        )
    spatial, reduced = ([x for x in loops if x.reduces == kind] for kind in (False, True))
    inner = {loop.var for loop in loops}
    if (len(spatial), len(reduced)) != (2, 1) or any(
        x.full.high > WMMA_SIDE or x.guards or x.extent.free & inner or x.extent.reads
        for x in loops
    ):
        raise refusal(
            nest,
            f"{WMMA} takes loops of {WMMA_SIDE} over two axes and a reduction, and these have "
            f"({listing(x.full for x in loops)})",
        )
    # Leaving a product unrounded is a fused multiply-add.
    product = _uncast(own.values[0])
    operands = [_uncast(x) for x in product.args] if product.op == "multiply" else []
    rows, columns = spatial
    operands.sort(key=lambda x: (columns.var in x.free, rows.var not in x.free))
    if not (
        own.reducer
        and (own.reducer.name, own.reducer.left[0].dtype) == ("sum", "float32")
        and [x.dtype for x in operands] == ["float16"] * 2
        and columns.var not in operands[0].free
        and rows.var not in operands[1].free
    ):
        raise refusal(
            nest,
            f"{WMMA} sums products of float16, one for each row by one for each column, in "
            f"float32; these loops compute {_text(own)}",
        )
    (total,) = nest.accumulators[:1]
    held = [x for x in nest.loops[total:depth] if not x.reduces and x.kind not in BOUND]
    if (
        len(nest.accumulators) > 1
        or any(x.kind != "unroll" and x.full is not ONE for x in held)
        or math.prod(x.var.high + 1 for x in held) > _MOST_FRAGMENTS
    ):
        raise refusal(
            nest,
            f"a warp keeps at most {_MOST_FRAGMENTS} tiles for the whole reduction, so any loops "
            "over them must be unrolled, and accumulate_at must be outside the reduction's loops",
        )
    return TensorCoreTile(rows, columns, reduced[0], *operands)


def _uncast(term: Term) -> Term:
    widens = term.op == "cast" and (term.args[0].dtype, term.dtype) == ("float16", "float32")
    return term.args[0] if widens else term
