"""Checks the rules of the loop IR, so that a faulty pass is named before its damage spreads.

Variables and buffers are bound before they are used. On the host, a block frees what it allocates.
Types agree, and a vector meets only scalars and vectors of its own length. And what a pass has
removed stays removed.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import get_args

from ..analysis.definition import Check
from ..analysis.term import Term, Var
from ..ast.table import COMPARISONS, Op
from ..base import dtypes
from ..base.graph import postorder
from . import ir
from .passes.narrow_types import storage_type

# What a pass may promise to remove, apart from classes of statement and kinds of loop.
NARROW_VALUES = "a value of a narrow type"
NUMPY_ARITHMETIC = "an operation that is not a primitive"

_STATEMENTS = frozenset(get_args(ir.Statement))
# Variables and buffers, and the names above of things that may have to be gone.
_Uses = frozenset[Var | ir.Buffer | str]


class BrokenRule(Exception):
    """Says what is wrong, and in which statement."""

    statement: ir.Statement | None = None


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise BrokenRule(problem)


class Verifier:
    """Follows one piece of code through its passes, and checks each term only once."""

    def __init__(self) -> None:
        # Classes of statement, kinds of loop, and the names above.
        self.removed: set[type | str] = set()
        # What is bound by code around this code.
        self._outer: set[Var | ir.Buffer] = set()
        self._uses: dict[Term, _Uses] = {}
        self._trusting = False

    def verify(self, code: ir.Code, trusting: bool = False) -> None:
        """With `trusting`, whatever it leaves unbound is taken from now on to be bound outside."""
        self._trusting = trusting
        for frame, begin, end, body in code.functions:
            self._block(body, {frame, begin, end, *self._outer}, on_device=False)
        for each in code.device_functions:
            given = *each.words, *each.blocks, *each.threads
            self._block(each.body, {*each.buffers, *each.tensor_maps, *given}, on_device=True)

    def _block(self, block: ir.Block, bound: set[Var | ir.Buffer], on_device: bool) -> None:
        """Leaves `bound` as it was, but for a device's allocations, which last for its launch."""
        _require(type(block) is tuple, f"a block must be a tuple, not a {type(block).__name__}")
        local: set[Var | ir.Buffer] = set()
        allocated: dict[ir.Buffer, ir.Allocate] = {}
        statement: ir.Statement | None = None
        try:
            for statement in block:
                kind = type(statement)
                _require(kind in _STATEMENTS, f"a {kind.__name__} is not a statement")
                _require(kind not in self.removed, f"no {kind.__name__} may be left")
                self._statement(statement, bound, on_device)
                if isinstance(statement, ir.Let | ir.Pointer) and statement[0] not in bound:
                    bound.add(statement[0])
                    local.add(statement[0])
                elif isinstance(statement, ir.Allocate):
                    buffer = statement.buffer
                    _require(on_device or buffer not in bound, "the buffer is allocated already")
                    bound.add(buffer)
                    allocated[buffer] = statement
                elif isinstance(statement, ir.Free):
                    _require(allocated.pop(statement.buffer, None), "its block has no such buffer")
                    bound.remove(statement.buffer)
            for statement in () if on_device else allocated.values():  # noqa: B007
                raise BrokenRule("its block never frees it")
        except BrokenRule as broken:
            broken.statement = broken.statement or statement
            raise
        bound -= local

    def _statement(
        self, statement: ir.Statement, bound: set[Var | ir.Buffer], on_device: bool
    ) -> None:
        def scalars(*terms: Term, dtype: str = "int64") -> None:
            for term in terms:
                self._use(term, bound)
                _require(term.dtype == dtype, f"it needs {dtype}, and has {term.dtype}")
                _require(term.lanes == 1, "it needs a scalar, and has a vector")

        def inside(body: ir.Block, *variables: Var, on_device: bool = on_device) -> None:
            _require(all(isinstance(x, Var) for x in variables), "it needs a variable")
            new = set(variables) - bound
            _require(len(new) == len(variables), "its variable is bound already")
            bound.update(new)
            self._block(body, bound, on_device)
            bound.difference_update(new)

        match statement:
            case ir.Store():
                self._store(statement, bound)
            case ir.For(var, extent, body, kind, lanes, window):
                _require(kind in ir.LOOP_KINDS, f"a loop's kind cannot be {kind!r}")
                _require(kind not in self.removed, f"no loop to {kind} may be left")
                _require(lanes == 1 or kind == "vectorize", "only a vectorized loop has lanes")
                scalars(extent, *(window or ()))
                scalars(*filter(None, [statement.proviso]), dtype="bool")
                inside(body, var)
            case ir.If(condition, body, otherwise):
                scalars(condition, dtype="bool")
                self._block(body, bound, on_device)
                self._block(otherwise, bound, on_device)
            case ir.Let(var, value):
                scalars(value, dtype=var.dtype)
            case ir.Allocate() | ir.Pointer() | ir.Note():
                scalars(*ir.terms_of(statement))
            case Check(site, failed, value, extent):
                scalars(site, extent)
                self._use(failed, bound)
                self._use(value, bound)
                _require((failed.dtype, value.dtype) == ("bool", "int64"), "its types are wrong")
            case ir.Parallel(begin, end, iterations, work, body, tiles):
                _require(not on_device, "a device has no pool of threads")
                scalars(iterations, work)
                self._places([tiles] if tiles else [], bound)
                inside(body, begin, end)
            case ir.RunTasks(task, iterations, work, frame, tiles):
                scalars(task, iterations, work)
                self._places([tiles] if tiles else [], bound)
                self._need([frame], bound)
            case ir.RunGroup(_, frame) | ir.Dispatch(_, frame):
                scalars(*ir.terms_of(statement))
                self._need([frame], bound)
            case ir.Prefetch(place):
                self._places([place], bound)
            case ir.Call(_, places, values):
                self._places(places, bound)
                for value in values:
                    self._use(value, bound)
            case ir.Grid(_, blocks, extents, threads, body, slot, slots):
                _require(not on_device, "a device cannot launch a grid")
                scalars(*extents, *([slots] if slots else []))
                outside = set(bound)
                inside(body, *blocks, *threads, *([slot] if slot else []), on_device=True)
                bound &= outside
            case ir.Synchronize() | ir.Together() | ir.DoUntil() | ir.Copy() if not on_device:
                raise BrokenRule("only a device can run it")
            case ir.Together(body):
                inside(body)
            case ir.DoUntil(body, until):
                inside(body)
                scalars(until, dtype="bool")
            case ir.Copy(destination, source):
                self._places([destination, source], bound)
                _require(destination.dtype == source.dtype, "its ends differ in type")

    def _store(self, store: ir.Store, bound: set[Var | ir.Buffer]) -> None:
        _require(len(store.places) == len(store.values), "it needs a value for each place")
        self._places(store.places, bound)
        for place, value in zip(store.places, store.values, strict=True):
            self._use(value, bound)
            # An atomic's floats may be held as their bits.
            as_bits = store.atomic and dtypes.bits(place.dtype) == dtypes.bits(value.dtype)
            if place.dtype != value.dtype and not as_bits:
                raise BrokenRule(f"it stores {value.dtype} in a place for {place.dtype}")
            lanes = place.args[1].lanes
            if {value.lanes, place.lanes} - {1, lanes}:
                raise BrokenRule(f"it stores {max(value.lanes, place.lanes)} lanes in {lanes}")

    def _places(self, places: Iterable[Term], bound: set[Var | ir.Buffer]) -> None:
        for place in places:
            self._use(place, bound)
            _require(place.op is Op.LOAD, "a place must be an element of a buffer")

    def _use(self, term: Term, bound: set[Var | ir.Buffer]) -> None:
        if not isinstance(term, Term):
            raise BrokenRule(f"it needs a term, and has a {type(term).__name__}")
        known = self._uses
        for each in postorder([term], lambda x: () if x in known else x.args):
            if each not in known:
                uses = _own_uses(each)
                for arg in each.args:
                    uses = known[arg] if uses <= known[arg] else uses | known[arg]
                known[each] = uses
        if not known[term] <= bound:
            self._need(known[term], bound)

    def _need(self, uses: Iterable[Var | ir.Buffer | str], bound: set[Var | ir.Buffer]) -> None:
        for item in uses:
            if isinstance(item, str):
                _require(item not in self.removed, f"{item} is left")
            elif item not in bound:
                _require(self._trusting, f"{item.name} is not bound here")
                self._outer.add(item)


def _own_uses(term: Term) -> _Uses:
    """Checks one operation, and returns what it uses apart from its operands."""
    op, dtype = term.op, term.dtype
    found = [arg.dtype for arg in term.args]
    if not isinstance(op, Op) or op.arity not in (None, len(found)):
        raise BrokenRule(f"the table has no {op} of {len(found)} operands")
    if found != (wanted := _operand_types(term, found)):
        raise BrokenRule(f"{op} for {dtype} takes {', '.join(wanted)}, not {', '.join(found)}")
    if len(lanes := {arg.lanes for arg in term.args} - {1}) > 1:
        raise BrokenRule(f"{op} has operands of {min(lanes)} and {max(lanes)} lanes")
    uses: list[Var | ir.Buffer | str] = []
    if op in (Op.LOAD, Op.ADDRESS):
        held = term.attr.dtype
        if op is Op.LOAD and dtype not in (held, storage_type(held)):
            raise BrokenRule(f"{term.attr.name} holds {held}, not {dtype}")
        uses.append(term.attr)
    elif isinstance(term, Var) and not isinstance(term, ir.Lane):
        uses.append(term)
    elif not op.primitive:
        uses.append(NUMPY_ARITHMETIC)
    _require(op is not Op.READ, "a read of a tensor has not become a load from its buffer")
    # A float16 may pass between its bits and a float32, since machines convert it.
    converting = dtype == "float16" and op in (Op.CAST, Op.BITS)
    if (dtype in dtypes.HALVES and not converting) or (dtype, op) == ("bool", Op.LOAD):
        uses.append(NARROW_VALUES)
    return frozenset(uses)


def _operand_types(term: Term, found: list[str]) -> list[str]:
    op, dtype = term.op, term.dtype
    if op.on_indices:
        return ["int64"] * len(found)
    if op in (Op.LOAD, Op.READ):
        return ["bool", *["int64"] * (len(found) - 1)]
    if op is Op.GATHER:
        return ["int64", "int64", "uint32"]
    if op in COMPARISONS:
        return [found[0]] * 2
    if op in (Op.WHERE, Op.LIBRARY_WHERE):
        return ["bool", *[dtype] * (len(found) - 1)]
    if op is Op.PERMUTE and dtype == "float32":
        return [dtype, "int32"]
    if op is Op.DOT:
        return ["int32", "int32", dtype][: len(found)]
    if op is Op.BITS and dtypes.bits(found[0]) != dtypes.bits(dtype):
        return [f"{dtypes.bits(dtype)} bits"]
    return found[:1] if op in (Op.CAST, Op.BITS) else [dtype] * len(found)
