"""A GPU's vectorized loops: adjacent elements move in one access, and arithmetic is unrolled.

Before:
    B = pointer(float32, p)
    for i in vectorized(4, lanes=4):
      B[i] = 0.0
After:
    B = pointer(float32, p)
    B_2 = allocate(float32, [4], scope="private")
    for i in unrolled(4):
      B_2[i] = 0.0
    copy(B[0], B_2[0], elements=4)
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...analysis.algebra import ReadRewriter
from ...analysis.definition import Check
from ...analysis.term import TRUE, ZERO, Term, accesses, const
from ...ast.table import Op
from ...base import dtypes
from ...base.target import Target
from .. import ir

_WIDTHS = (2, 4, 8, 16)


def widen_accesses(block: ir.Block, target: Target) -> ir.Block:
    def rule(loop: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(loop, ir.For) or loop.kind != "vectorize":
            return (loop,)
        loop = loop._replace(kind="unroll", lanes=1)
        checks = tuple(itertools.takewhile(lambda x: _is_common_check(x, loop), loop.body))
        rest = loop._replace(body=loop.body[len(checks) :])
        whole = loop.extent.op is Op.CONST and loop.extent.attr in _WIDTHS
        if whole and all(isinstance(x, ir.Store) and not x.atomic for x in rest.body):
            return _staged(rest, checks, target.vector_bytes)
        return (loop._replace(kind="serial") if loop.border and _can_stay_a_loop(loop) else loop,)

    return ir.transform(block, rule)


def _is_common_check(statement: ir.Statement, loop: ir.For) -> bool:
    return isinstance(statement, Check) and all(_is_fixed(x, loop) for x in ir.terms_of(statement))


def _is_fixed(term: Term, loop: ir.For) -> bool:
    """Whether it can be worked out before the loop."""
    read = {access.attr for access in accesses([term])}
    return loop.var not in term.free and (not read or read.isdisjoint(ir.written(loop.body)))


def _can_stay_a_loop(loop: ir.For) -> bool:
    """Registers can be picked only by constants."""
    picked = (x for x in accesses(ir.all_terms(loop.body)) if loop.var in x.args[1].free)
    return all(x.attr.scope == "global" or x.attr.pipelined for x in picked)


def _staged(loop: ir.For, checks: ir.Block, widest: int) -> ir.Block:
    """The loop, with what it reads and writes of global memory passing through registers."""
    count: int = loop.extent.attr
    stores = [each for each in loop.body if isinstance(each, ir.Store)]
    written = [place for store in stores for place in store.places]
    read = accesses([x for store in stores for x in store.values])
    every = accesses(ir.all_terms(loop.body))
    before: list[ir.Statement] = []
    after: list[ir.Statement] = []
    staged = ReadRewriter(lambda access: access)
    for access in every:
        (mask, offset), buffer = access.args, access.attr
        others = (x for x in every if x.attr is buffer and x is not access)
        may_overlap = any(x in written or access in written for x in others)
        if buffer.scope != "global" or may_overlap or not _is_fixed(mask, loop):
            continue
        registers, base = ir.Buffer(buffer.name, buffer.dtype, scope="private"), offset - loop.var
        if _is_fixed(offset, loop) and access not in written:
            before.append(ir.Allocate(registers, (const(1),)))
            before.append(ir.Store((registers.at(ZERO),), (staged(access),)))
            staged.replace(access, registers.at(ZERO))
        elif _is_fixed(base, loop) and (mask is TRUE or access not in written):
            mask, base = staged(mask), staged(base)
            staged.replace(access, registers.at(loop.var, mask))
            before.append(ir.Allocate(registers, (const(count),)))
            step = min(count, widest // dtypes.itemsize(buffer.dtype))
            for n in range(0, count, step):
                ends = registers.at(const(n)), buffer.at(base + n)
                load = ir.Copy(*ends, step)
                before += [load if mask is TRUE else ir.If(mask, (load,))] * (access in read)
                after += [ir.Copy(ends[1], ends[0], step)] * (access in written)
    return (*before, *ir.rewrite_terms((*checks, loop), staged), *after)
