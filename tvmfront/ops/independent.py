"""Finds the loops whose iterations cannot affect each other, and runs those all at once.

    for j in range(n):
        y[j] = A[j] @ x          y[:n] = tv.compute(n, lambda j: sum(A[j, k] * x[k]))

Each stage of the body gets a dimension for the loop, so the schedule treats it like any other. A
loop along rows does so inside the loops of its body too, each of which keeps its order:

    for j in range(n):
        for k in range(m):                    for k in range(m):
            C[i, j] += A[i, k] * B[k, j]          C[i, :n] += A[i, k] * B[k, :n]

Otherwise, if the body has loops or shapes that vary, it stays as it is and threads share the range.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.algebra import Substitution, below, nonneg
from ..analysis.facts import Facts
from ..analysis.term import Term, Var, order_of
from ..ast import functions, tracer
from ..ast.control import Carried, Loop, Steps, Write, in_program_order
from ..ast.expr import Expr, Variable, binary, contains, loop_variables
from ..ast.rewriting import Replacer
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base.graph import postorder
from . import bodies, shapes
from .elementwise import made
from .updates import written
from .writes import stand_in


class _Access(NamedTuple):
    indices: Sequence[Expr]
    is_write: bool


def results_of(loop: Loop) -> Sequence[Tensor]:
    if not loop.steps.repeats or loop.proceeds is not None:
        return loop.results
    accesses = _accesses(loop, loop.inputs[: len(loop.outputs)])
    loop.is_independent = accesses is not None and all(_are_apart(loop, x) for x in accesses)
    if loop.is_independent and (_is_rectangular(loop) or _is_along_rows(loop)):
        now = dict(zip(loop.inputs, loop.arrays, strict=False))
        return _Widening(loop.steps).outputs_of(loop, now)
    return loop.results


def _accesses(loop: Loop, arrays: Sequence[Tensor]) -> list[list[_Access]] | None:
    """Those to each of the inputs `arrays`, in all its values. None if one is used whole."""
    found: list[list[_Access]] = [[] for _ in arrays]
    number = {array: n for n, array in enumerate(arrays)}
    for op in in_program_order(loop.roots):
        procedure = op.procedure
        if procedure is None:
            for read in (x for x in op.nodes() if x._op is Op.READ and x._attr in number):
                found[number[read._attr]].append(_Access(read._args[: read._attr.ndim], False))
            continue
        taken = {n: number[x] for n, x in enumerate(procedure.arrays) if x in number}
        if not taken or any(x in number for x in procedure.results):
            continue
        if isinstance(procedure, Write) and set(taken) == {0}:
            found[taken[0]].append(_Access(procedure.targets, True))
        elif isinstance(procedure, Loop) and max(taken) < len(procedure.inputs):
            if (inner := _accesses(procedure, [procedure.inputs[n] for n in taken])) is None:
                return None
            for n, more in zip(taken.values(), inner, strict=True):
                found[n] += more
        else:
            return None
        number |= {x: taken[n] for n, x in enumerate(procedure.results) if n in taken}
    for own, last in zip(loop.inputs, loop.outputs, strict=False):
        if number.get(own) != number.get(last):
            return None
    return found


def _are_apart(loop: Loop, accesses: Sequence[_Access]) -> bool:
    """Whether no iteration touches an element that another one writes."""
    outer, own = bodies.active.get(), loop.steps.variable
    facts, known = (outer.facts, {x.var for x in outer.ranges}) if outer else (Facts(), set[Var]())
    # Each access's indices, with what is known about the variables in them.
    found = {
        _in_terms(own, each.indices): each.is_write
        for each in sorted(accesses, key=lambda x: x.is_write)
    }
    # Whatever is not a size or a scalar may be different in the other iteration.
    used = {x for pair in found for terms in pair for term in terms for x in term.free}
    varying = sorted((x for x in used - known if not x.is_outermost), key=order_of)
    other = Substitution({x: Var(x.name, (x.low, x.high)) for x in varying})
    gap = other(shapes.term_of(own)) - shapes.term_of(own)
    writes = [each for each, is_write in found.items() if is_write]
    for (here, mine), (there, its), sign in itertools.product(writes, found, (1, -1)):
        case = facts.assuming(*mine, *map(other, its), nonneg(gap * sign - abs(loop.steps.step)))
        pairs = zip(here, map(other, there), strict=True)
        if not any(case.holds(below(a, b)) or case.holds(below(b, a)) for a, b in pairs):
            return False
    return True


def _in_terms(own: Variable, indices: Sequence[Expr]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    inside: list[Term] = []
    for node in postorder(
        [own, *indices], lambda x: x._bounds if isinstance(x, Variable) else x._args
    ):
        if isinstance(node, Variable) and node._bounds:
            low, high, var = map(shapes.term_of, (*node._bounds, node))
            inside += nonneg(var - low), below(var, high)
    return tuple(map(shapes.term_of, indices)), tuple(inside)


def _is_rectangular(loop: Loop) -> bool:
    """And whether the body's tensors would take no more room than what it writes, once inlined."""
    if loop.conditions.measures or loop.conditions.requirements:
        return False
    if any(contains(end, Op.READ, Op.SCALAR) for end in loop.steps[1:3]):
        return False
    own, versions = loop.steps.variable, set(loop.inputs[: len(loop.outputs)])
    ops, written_shapes = in_program_order(loop.roots), list[Sequence[Expr]]([()])
    for op in ops:
        if any(x is own for x in loop_variables(op.shape)) or op.kind in ("scan", "scatter"):
            return False
        if isinstance(op.procedure, Write) and op.procedure.arrays[0] in versions:
            versions.add(op.outputs[0])
            written_shapes.append(op.procedure.arrays[1]._op.shape)
        elif op.procedure or op.captured or len(op.types) > 1:
            return False
    readers = Counter(x for op in ops for x in op.producers())
    return all(
        op.view
        or (op.is_elementwise and readers[op] == 1)
        or any(_is_alike(op.shape, shape) for shape in written_shapes)
        for op in ops
        if op.values
    )


def _is_alike(a: Sequence[Expr], b: Sequence[Expr]) -> bool:
    trace = tracer.active.get()
    return len(a) == len(b) and all(
        shapes.provably_equal(x, y) or (trace and trace.peek(x == y))
        for x, y in zip(a, b, strict=True)
    )


def _is_along_rows(loop: Loop) -> bool:
    """Whether it is inside a loop, and is a nest over single elements that follows memory."""
    own, outer = loop.steps.variable, bodies.active.get()

    def follows(indices: Sequence[Expr]) -> bool:
        if own not in set(loop_variables(indices)):
            return True
        gap = shapes.term_of(indices[-1]) - shapes.term_of(own)
        return own not in set(loop_variables(indices[:-1])) and shapes.term_of(own) not in gap.free

    def fits(nest: Loop, rows: set[Tensor]) -> bool:
        ends = nest.steps[1:3]
        if nest.proceeds is not None or any(nest.conditions[1:]) or not nest.steps.repeats:
            return False
        if any(contains(x, Op.READ, Op.SCALAR) for x in ends) or own in set(loop_variables(ends)):
            return False
        for op in in_program_order(nest.roots):
            if isinstance(inner := op.procedure, Loop):
                carried = list(zip(inner.inputs, inner.arrays, inner.results, strict=False))
                if inner.results[0] not in seen:
                    seen.add(inner.results[0])
                    rows |= {y for x, start, end in carried if start in rows for y in (x, end)}
                    if any(x.ndim and x not in rows for x, *_ in carried) or not fits(inner, rows):
                        return False
            elif isinstance(inner, Write):
                if inner.arrays[0] not in rows or inner.axes or not follows(inner.targets):
                    return False
                rows.add(op.outputs[0])
            elif op.is_computed:
                reads = (x._args for x in op.nodes() if x._op is Op.READ)
                is_single = op.kind == "compute" and not (op.shape or op.captured or op.types[1:])
                if not is_single or not all(map(follows, reads)):
                    return False
        return True

    seen = set[Tensor]()
    if not (outer and outer.ranges and loop.steps.step == 1):
        return False
    return fits(loop, set(loop.inputs[: len(loop.outputs)]))


class _Widening:
    """Copies a body, with a first dimension for the iterations in each tensor that it computes."""

    def __init__(self, steps: Steps) -> None:
        self._steps, (_, start, stop, step, _) = steps, steps
        span = binary(Op.SUBTRACT, *((stop, start) if step > 0 else (start, stop)))
        count = binary(Op.FLOOR_DIVIDE, binary(Op.ADD, span, abs(step) - 1), abs(step))
        count = count if shapes.never_negative(count) else functions.maximum(count, 0)
        self._count = shapes.normal(count)
        # What each of the body's tensors is now, and those that have gained a dimension.
        self._now: dict[Tensor, Tensor] = {}
        self._widened: set[Tensor] = set()

    def outputs_of(self, loop: Loop, inputs: dict[Tensor, Tensor]) -> list[Tensor]:
        now = self._now
        now |= inputs
        for op in in_program_order(loop.roots):
            if (result := op.outputs[0]) in now:
                continue
            if isinstance(write := op.procedure, Write):
                base, part = (now[x] for x in write.arrays[:2])
                indices = [*write.targets, *(x for x, _ in write.limits)]
                targets = self._moved(indices, write.axes, part._op.axes)
                limits = zip(targets[base.ndim :], (x for _, x in write.limits), strict=True)
                now[result] = written(base, part, targets[: base.ndim], [*limits], write.subject)
            elif isinstance(op.procedure, Loop):
                self._inner_loop(op.procedure)
            elif op.is_computed:
                now[result] = made(
                    [self._count, *op.shape],
                    lambda i, op=op: self._moved(op.values, op.axes, i)[0],  # type: ignore[misc]
                    op.name,
                    is_elementwise=op.is_elementwise or bool(op.view),
                    stops_gradient=op.stops_gradient,
                )
                self._widened.add(result)
        return [now[each] for each in loop.outputs]

    def _read(self, i: Sequence[Expr], tensor: Tensor, indices: Sequence[Expr] = ()) -> Expr:
        return self._now[tensor]._read_defined([*[i[0]] * (tensor in self._widened), *indices])

    def _moved(self, values: Sequence[Expr], axes: Sequence[Expr], i: Sequence[Expr]) -> list[Expr]:
        variable, start, _, step, _ = self._steps
        places = {variable: start + i[0] * step, **dict(zip(axes, i[1:], strict=True))}
        return list(map(Replacer(places, functools.partial(self._read, i)), values))

    def _inner_loop(self, loop: Loop) -> None:
        """Each number that it carries becomes a row of them."""
        count, starts = len(loop.outputs), []
        for n, (own, array) in enumerate(zip(loop.inputs, loop.arrays, strict=False)):
            start = self._now[array]
            if n < count and not own.ndim:
                start = made([self._count], functools.partial(self._read, tensor=array), own.name)
                self._widened |= {own, loop.results[n]}
            elif array in self._widened:
                self._widened.add(own)
            starts.append(start)
        owns = list(map(stand_in, starts))
        lasts = self.outputs_of(loop, dict(zip(loop.inputs, owns, strict=True)))
        given = list(zip(owns, starts, strict=True))[count:]
        copy = Loop(loop.steps, list(map(Carried, owns, starts, lasts)), given, loop.conditions)
        self._now |= zip(loop.results, copy.results, strict=True)
