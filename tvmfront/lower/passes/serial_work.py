"""Takes the independent work out of a scalar scatter or scan, and does it ahead in vectors.

Before:
    for i in range(N):
      B[i + 1] = B[i] + exp(A[i])
After:
    ahead = allocate(float32, [256])
    for batch in range((N + 255) // 256):
      for i in vectorized(min(256, N - batch * 256), lanes=16):
        ahead[i] = exp(A[batch * 256 + i])
      for i in range(min(256, N - batch * 256)):
        B[batch * 256 + i + 1] = B[batch * 256 + i] + ahead[i]
    free(ahead)
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from ...analysis.algebra import Rewriter, Substitution, ceil_quotient, greatest, least, negate
from ...analysis.cost import cost_of
from ...analysis.definition import Check
from ...analysis.fusable import FUSABLE
from ...analysis.term import TRUE, ZERO, Term, Var, accesses, const, walk
from ...ast.table import Op
from ...base import dtypes
from ...base.graph import postorder
from ...base.target import Target
from .. import ir

# Iterations that are prepared at a time.
_BATCH = 256
# The cycles that it takes to store a value and load it again, twice over.
_WORTH_STORING = 3


def vectorize_ahead(block: ir.Block, target: Target) -> ir.Block:
    def rule(statement: ir.Statement) -> Sequence[ir.Statement]:
        is_scalar = isinstance(statement, ir.For) and statement.kind == "serial"
        if is_scalar and isinstance(statement, ir.For) and target._runs_linux:
            return _in_batches(statement, target) or (statement,)
        return (statement,)

    return ir.transform(block, rule)


def _in_batches(loop: ir.For, target: Target) -> ir.Block | None:
    checks = tuple(x for x in loop.body if isinstance(x, Check))
    stores = tuple(x for x in loop.body if isinstance(x, ir.Store))
    if loop.border or loop.var.high < 2 * target.vector_bytes or checks + stores != loop.body:
        return None
    written = ir.written(stores)
    if not any(_must_wait(store, loop.var) for store in stores):
        return None
    if any(x.attr in written for x in accesses(ir.all_terms(checks))):
        return None
    passed = Rewriter(lambda term: term, lambda term: term.reads)
    for check in (x for x in checks if x.failed.reads):
        passed.replace(negate(check.failed), TRUE)
    unmasked = ir.rewrite_terms(stores, passed)
    ahead = _independent(unmasked, loop.var, written)
    if not ahead:
        return None
    start, stop = loop.window or (ZERO, loop.extent)
    count = ceil_quotient(greatest(stop - start, 0), _BATCH)
    batch, var = Var("batch", (0, count.high - 1)), Var(loop.var.name, (0, _BATCH - 1))
    first = start + batch * _BATCH
    extent, at = least(stop - first, _BATCH), Substitution({loop.var: first + var})
    buffers = [ir.Buffer("ahead", x.dtype) for x in ahead]
    places = tuple(buffer.at(var) for buffer in buffers)
    loaded = Rewriter(lambda term: term, lambda term: loop.var in term.free)
    for term, place in zip(ahead, places, strict=True):
        loaded.replace(term, place)
    vectors = ir.rewrite_terms((*checks, ir.Store(places, tuple(ahead))), at)
    scalars = ir.rewrite_terms(ir.rewrite_terms(unmasked, loaded), at)
    body = ir.For(var, extent, vectors, "vectorize", target.vector_bytes // 2)
    loops = ir.For(batch, count, (body, ir.For(var, extent, scalars)))
    return ir.scoped([ir.Allocate(x, (const(_BATCH),)) for x in buffers], [loops])


def _must_wait(store: ir.Store, var: Var) -> bool:
    """Whether it is a scatter's update, or a step of a scan."""
    place = store.places[0]
    if var not in place.args[1].free or place.attr.accumulator:
        return False
    loads = accesses(store.values)
    return place.args[1].reads or any(x.attr is place.attr and x is not place for x in loads)


def _independent(stores: ir.Block, var: Var, written: Container[ir.Buffer]) -> list[Term]:
    """The largest terms that need nothing from earlier iterations, if they are worth storing."""
    roots = ir.all_terms(stores)
    waiting: set[Term] = set()
    for term in walk(roots):
        if (term.op is Op.LOAD and term.attr in written) or not waiting.isdisjoint(term.args):
            waiting.add(term)

    def stays(term: Term) -> bool:
        varying = [x for x in term.args if var in x.free]
        # An index is stored in its narrowest form, and a product stays with the sum that fuses it.
        widens = term.op is Op.CAST and dtypes.bits(term.dtype) > dtypes.bits(term.args[0].dtype)
        shifts = term.op is Op.SUM and len(varying) == 1
        return term in waiting or widens or shifts or term.attr == FUSABLE or term.dtype == "bool"

    tops = postorder(roots, lambda term: term.args if stays(term) else ())
    return [x for x in tops if not stays(x) and x.reads and _work(x, var) >= _WORTH_STORING]


def _work(term: Term, var: Var) -> int:
    """What it costs in each iteration, apart from finding the elements that it reads."""
    own = postorder([term], lambda x: x.args if var in x.free and x.op is not Op.LOAD else ())
    shared = [x for x in own if var not in x.free or x.op is Op.LOAD]
    return cost_of([term]) - cost_of(shared)
