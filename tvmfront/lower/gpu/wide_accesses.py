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
from ...base.target import Target
from .. import ir


def widen_accesses(block: ir.Block, target: Target) -> ir.Block:
    def rule(loop: ir.Statement) -> Sequence[ir.Statement]:
        if not isinstance(loop, ir.For) or loop.kind != "vectorize":
            return (loop,)
        loop = loop._replace(kind="unroll", lanes=1)
        whole = loop.extent.op is Op.CONST and loop.extent.attr in (2, 4)
        is_plain = all(isinstance(x, ir.Store) and not x.atomic for x in loop.body)
        # GLSL cannot read an array of scalars as vectors.
        return _staged(loop) if whole and is_plain and target.kind != "vulkan" else (loop,)

    return ir.transform(block, rule)


def _staged(loop: ir.For) -> ir.Block:
    """The loop, with what it reads and writes of global memory passing through registers."""
    count: int = loop.extent.attr
    stores = [each for each in loop.body if isinstance(each, ir.Store)]
    written = [place for store in stores for place in store.places]
    read = accesses([x for store in stores for x in store.values])
    both_ways = {x.attr for x in read} & {x.attr for x in written}
    before: list[ir.Statement] = []
    after: list[ir.Statement] = []
    replaced: dict[Term, Term] = {}
    for access in accesses(ir.all_terms(loop.body)):
        (mask, offset), buffer = access.args, access.attr
        base = offset - loop.var
        if buffer.scope != "global" or buffer in both_ways:
            continue
        if mask is TRUE and loop.var not in base.free and not base.reads:
            registers = ir.Buffer(buffer.name, buffer.dtype, scope="private")
            replaced[access] = registers.at(loop.var)
            before.append(ir.Allocate(registers, (const(count),)))
            if access in written:
                after.append(ir.Copy(buffer.at(base), registers.at(ZERO), count))
            else:
                before.append(ir.Copy(registers.at(ZERO), buffer.at(base), count))
    body = ir.rewrite_terms(loop.body, ReadRewriter(lambda access: replaced.get(access, access)))
    return (*before, loop._replace(body=body), *after)
