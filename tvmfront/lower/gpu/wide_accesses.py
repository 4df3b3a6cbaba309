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

from collections.abc import Sequence

from ...analysis.algebra import ReadRewriter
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
        whole = loop.extent.op is Op.CONST and loop.extent.attr in _WIDTHS
        if whole and all(isinstance(x, ir.Store) and not x.atomic for x in loop.body):
            return _staged(loop, target.vector_bytes)
        return (loop._replace(kind="serial") if loop.border and _can_stay_a_loop(loop) else loop,)

    return ir.transform(block, rule)


def _can_stay_a_loop(loop: ir.For) -> bool:
    """Registers can be picked only by constants."""
    picked = (x for x in accesses(ir.all_terms(loop.body)) if loop.var in x.args[1].free)
    return all(x.attr.scope == "global" or x.attr.pipelined for x in picked)


def _staged(loop: ir.For, widest: int) -> ir.Block:
    """The loop, with what it reads and writes of global memory passing through registers."""
    count: int = loop.extent.attr
    stores = [each for each in loop.body if isinstance(each, ir.Store)]
    written = [place for store in stores for place in store.places]
    read = accesses([x for store in stores for x in store.values])
    every = accesses(ir.all_terms(loop.body))
    before: list[ir.Statement] = []
    after: list[ir.Statement] = []
    replaced: dict[Term, Term] = {}
    for access in every:
        (mask, offset), buffer = access.args, access.attr
        others = (x for x in every if x.attr is buffer and x is not access)
        may_overlap = any(x in written or access in written for x in others)
        if buffer.scope != "global" or mask is not TRUE or offset.reads or may_overlap:
            continue
        registers, base = ir.Buffer(buffer.name, buffer.dtype, scope="private"), offset - loop.var
        if loop.var not in offset.free and access not in written:
            replaced[access] = registers.at(ZERO)
            before.append(ir.Allocate(registers, (const(1),)))
            before.append(ir.Store((registers.at(ZERO),), (access,)))
        elif loop.var not in base.free:
            replaced[access] = registers.at(loop.var)
            before.append(ir.Allocate(registers, (const(count),)))
            step = min(count, widest // dtypes.itemsize(buffer.dtype))
            for n in range(0, count, step):
                ends = registers.at(const(n)), buffer.at(base + n)
                before += [ir.Copy(*ends, step)] * (access in read)
                after += [ir.Copy(ends[1], ends[0], step)] * (access in written)
    body = ir.rewrite_terms(loop.body, ReadRewriter(lambda access: replaced.get(access, access)))
    return (*before, loop._replace(body=body), *after)
