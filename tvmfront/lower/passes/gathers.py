"""Gives vectors that read where data says a quick way, for when every lane is in bounds.

One test replaces their masks, checks and borders. Offsets then take 32 bits, and each lane loads
neighbouring elements at once. A vector that fails the test runs as it did before,
but for its loads if every lane is out of bounds.

Before:
    A = allocate(float32, [100])
    for i in range(N):
      B[lanes(4)] = A[wrap(int64(I[lanes(4)]), 100)]
    free(A)
After:
    A = allocate(float32, [100])
    for i in range(N):
      is_done = allocate(bool, [1], accumulator=True)
      is_done[0] = False
      _1 = not (float32(0) <= I[lanes(4)] and I[lanes(4)] < float32(100))
      if not any(_1):
        _2 = gather(address(A), 0, uint32(int32(I[lanes(4)], 'in range')), 1)
        B[lanes(4)] = bits_as_float32(_2)
        is_done[0] = True
      if not is_done[0]:
        B[lanes(4)] = A[wrap(int64(I[lanes(4)]), 100)]
      free(is_done)
    free(A)
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...analysis.algebra import Rewriter, both, cast, greatest, least, negate, nonneg, product
from ...analysis.definition import Check
from ...analysis.term import FALSE, ONE, TRUE, ZERO, Term, accesses, const, linear, make, walk
from ...ast.table import Op
from ...base import dtypes
from ...base.target import Target
from .. import ir
from .arithmetic import less, operate
from .interleave import read_by, with_reads
from .lookups import is_held_in_registers
from .usual_indices import CLAMPS, LARGEST_OFFSET, UsualIndices, in_every_lane, split, wrapped

# The most that a lane loads at once. Shuffles are quickest within blocks of this size.
_BLOCK_BYTES = 16
# Of gathers whose indices are gathered.
_MOST_LEVELS = 4


class _Span(NamedTuple):
    """If any are read, a buffer's elements lie among the `size` from offset `first` on."""

    first: Term
    size: Term


class _Stretch(NamedTuple):
    """Loads of one buffer, and how many elements after `start` each is."""

    buffer: ir.Buffer
    start: Term
    loads: Mapping[Term, int]


def gather_words(block: ir.Block, target: Target) -> ir.Block:
    if not target._runs_linux:  # A microcontroller may not load a word from any address.
        return block
    bound = {x.var for x in ir.statements(block) if isinstance(x, ir.Let)}

    def visit(body: ir.Block, outer: Mapping[ir.Buffer, Term], hot: bool) -> ir.Block:
        sizes = {**outer, **{x.buffer: product(x.shape) for x in body if type(x) is ir.Allocate}}

        def span_of(buffer: ir.Buffer) -> _Span | None:
            if buffer.accumulator or is_held_in_registers(buffer, target):
                return None
            if buffer in sizes:
                return None if sizes[buffer].reads else _Span(ZERO, sizes[buffer])
            span = None if buffer.dimensions is None else _span(buffer.dimensions)
            return span if span and span.size.free <= bound else None

        def inside(statement: ir.Statement) -> ir.Statement:
            repeats = isinstance(statement, ir.For) and not statement.border
            return ir.with_blocks(statement, lambda inner: visit(inner, sizes, repeats))

        result: ir.Block = ()
        runs = itertools.groupby(map(inside, body), lambda x: isinstance(x, ir.Store | Check))
        for plain, run in runs:
            found = tuple(run)
            result += _with_a_quick_way(found, span_of) if plain and hot else found
        return result

    return visit(block, {}, False)


def _span(dimensions: Sequence[tuple[Term, Term]]) -> _Span:
    shape = [extent for extent, _ in dimensions]
    if all(stride is product(shape[n + 1 :]) for n, (_, stride) in enumerate(dimensions)):
        return _Span(ZERO, product(shape))
    reaches = [(extent - 1) * stride for extent, stride in dimensions]
    first, last = (sum((pick(x, 0) for x in reaches), ZERO) for pick in (least, greatest))
    return _Span(first, last - first + 1)


def _is_from_data(term: Term) -> bool:
    vectors = walk([term]) if term.lanes % 4 == 0 else ()
    return any(x.lanes > 1 and x.op in (Op.LOAD, Op.CAST) for x in vectors)


def _with_a_quick_way(run: ir.Block, span_of: Callable[[ir.Buffer], _Span | None]) -> ir.Block:
    written = ir.written(run)

    def is_left(load: Term) -> bool:
        mask, offset = load.args
        if not (span_of(load.attr) if _is_from_data(offset) else _is_from_data(mask)):
            return False
        # Tests run before any of the stores.
        return written.isdisjoint(x.attr for x in accesses([load]))

    quick, tests = run, list[Term]()
    for _ in range(_MOST_LEVELS):
        left = [x for x in _loads(quick) if is_left(x)]
        if not any(_is_from_data(x.args[1]) for x in left):
            break
        # The test for a load may need another, which must be known to be safe first.
        ready = [x for x in left if set(left).isdisjoint(accesses(x.args))]
        usual = UsualIndices(_idle_clamps(ready))
        for load in ready:
            usual.assume(load.args[0])
            usual.plain(load.args[1])
        rewrite = usual.rewriter()
        quick = ir.rewrite_terms(quick, rewrite)
        gathers = [x for x in dict.fromkeys(map(rewrite, ready)) if x.op is Op.LOAD and is_left(x)]
        spans = {x.attr: span for x in gathers if (span := span_of(x.attr))}
        fits, rewrite = _in_words(_stretches({x: x.args[1] for x in gathers}), spans)
        quick = tuple(with_reads(each, rewrite) for each in quick)
        tests += [x for x in (usual.test(), fits) if x is not TRUE]
    if not tests:
        return quick
    general = _unless_outside(run, [x for x in _loads(run) if is_left(x)])
    # One copy of the general code serves all the tests.
    flag = ir.Buffer("is_done", "bool", accumulator=True)
    done = flag.at(ZERO)
    quick += (ir.Store((done,), (TRUE,)),)
    for test in reversed(tests):
        quick = (ir.If(test, quick),)
    code = ir.Store((done,), (FALSE,)), *quick, ir.If(negate(done), general)
    return ir.scoped([ir.Allocate(flag, (ONE,))], code)


def _loads(run: ir.Block) -> list[Term]:
    return accesses(x for each in run for x in read_by(each))


def _unless_outside(run: ir.Block, loads: Sequence[Term]) -> ir.Block:
    """Much of a warped image may lie wholly outside its source."""
    masks = [x.args[0] for x in loads]
    if any(isinstance(x, Check) for x in run) or min(x.lanes for x in masks) == 1:
        return run
    zeros = Rewriter(lambda term: term, lambda term: term.reads)
    for load in loads:
        zeros.replace(load, const(0, load.dtype))
    outside = both(*in_every_lane([negate(x) for x in masks]))
    return (ir.If(outside, ir.rewrite_terms(run, zeros), run),)


def _idle_clamps(loads: Sequence[Term]) -> set[Term]:
    """Clamps are cheap and may well be needed, so only those that keep neighbours apart."""
    idle: set[Term] = set()
    for buffer in dict.fromkeys(x.attr for x in loads):
        own = [x for x in loads if x.attr is buffer]
        uses = Counter(x for load in own for x in walk(load.args[1:]) if x.op in CLAMPS)
        clamps = {x for x, count in uses.items() if count < len(own)}
        before, after = (
            len(_stretches({x: usual.plain(x.args[1]) for x in own}))
            for usual in (UsualIndices(), UsualIndices(clamps))
        )
        idle |= clamps if after < before else set()
    return idle


def _stretches(offsets: Mapping[Term, Term]) -> list[_Stretch]:
    found: dict[tuple[ir.Buffer, Term], dict[Term, int]] = {}
    for load, offset in offsets.items():
        shift = linear(offset)[1]
        found.setdefault((load.attr, offset - shift), {})[load] = shift
    result = []
    for (buffer, base), shifts in found.items():
        while shifts:
            low = min(shifts.values())
            end = low + _BLOCK_BYTES // dtypes.itemsize(buffer.dtype)
            near = [x for x in shifts if shifts[x] < end]
            result.append(_Stretch(buffer, base + low, {x: shifts.pop(x) - low for x in near}))
    return result


def _in_words(
    stretches: Sequence[_Stretch], spans: Mapping[ir.Buffer, _Span]
) -> tuple[Term, Rewriter]:
    """A test that offsets fit and that no word passes the end, and what then replaces the loads."""
    rewrite = Rewriter(lambda term: term, lambda term: term.reads)
    # Stretches that are the same distance apart in all lanes share the first one's offsets.
    firsts: dict[tuple[ir.Buffer, Term], Term] = {}
    ends: dict[Term, list[Term]] = {}
    for buffer, start, loads in stretches:
        span, item = spans[buffer], dtypes.itemsize(buffer.dtype)
        first = firsts.setdefault((buffer, split(start)[0]), start)
        offsets, gap = cast(wrapped(first - span.first, "int32"), "uint32"), start - first
        length = max(loads.values()) + 1
        reach = 1 << (length - 1).bit_length()
        word = min(reach * item, max(item, 4))
        if reach > length:
            ends.setdefault(offsets, []).append(span.size - reach + 1 - gap)
        words = _words(buffer, span.first + gap, offsets, f"uint{8 * word}", reach * item // word)
        for load, at in loads.items():
            rewrite.replace(load, _element(words, at, load.dtype))
    inside = [less(x, cast(greatest(least(*each), 0), "uint32")) for x, each in ends.items()]
    sizes = (nonneg(LARGEST_OFFSET - span.size) for span in spans.values())
    return both(*sizes, *in_every_lane(inside)), rewrite


def _words(buffer: ir.Buffer, start: Term, offsets: Term, dtype: str, count: int) -> list[Term]:
    """Every lane's first word, every lane's second, and so on."""
    address, lanes = make(Op.ADDRESS, "int64", attr=buffer), offsets.lanes
    if count == 1:
        return [make(Op.GATHER, dtype, address, start, offsets, attr=1)]
    block = _BLOCK_BYTES // dtypes.itemsize(dtype)
    vectors = []
    for part in range(count):
        own = tuple(n for n in range(lanes) if n % block * count // block == part)
        chosen = make(Op.SHUFFLE, "uint32", offsets, attr=own)
        vectors.append(make(Op.GATHER, dtype, address, start, chosen, attr=count))
    # The even words of a block of one vector, and then of the same block of the next.
    blocks = itertools.product(range(0, lanes, block), (0, lanes), range(0, block, 2))
    even = [sum(each) for each in blocks]
    for _ in range(count.bit_length() - 1):
        vectors = [
            make(Op.SHUFFLE, dtype, *vectors[n : n + 2], attr=tuple(x + odd for x in even))
            for odd in (0, 1)
            for n in range(0, count, 2)
        ]
    return vectors


def _element(words: Sequence[Term], at: int, dtype: str) -> Term:
    item = dtypes.itemsize(dtype)
    word, byte = divmod(at * item, dtypes.itemsize(words[0].dtype))
    bits = words[word]
    bits = operate(Op.RIGHT_SHIFT, bits, 8 * byte) if byte else bits
    bits = cast(bits, f"uint{8 * item}")
    return make(Op.BITS, dtype, bits) if dtypes.is_float(dtype) else cast(bits, dtype)
