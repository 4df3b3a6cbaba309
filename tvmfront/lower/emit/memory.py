"""Gives every field a buffer, and turns reads into loads at flat offsets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ...analysis.algebra import ReadRewriter, Rewriter, Substitution, product, quotient
from ...analysis.definition import Field
from ...analysis.term import TRUE, Term, combination, factors, linear, make
from ...ast.table import Op
from ...base import dtypes
from ...base.graph import postorder
from ...planning.homes import Homes
from ...planning.plan import Plan
from ..ir import Allocate, Block, Buffer, Free, Statement, all_terms, rewrite_terms
from .frame import dense_strides

_SCOPES = {"cpu": "", "kernel": "global", "team": "team", "private": "private"}
# The results of a stage at root, and the code that makes them.
RootStage: TypeAlias = tuple[Sequence[Field], Block]


class Buffers:
    def __init__(
        self,
        plan: Plan,
        given: Mapping[Field, Buffer],
        strides: Mapping[Field, list[Term]],
        homes: Homes | None = None,
        refilled: set[Buffer] | None = None,
    ) -> None:
        """The fields that are `given` exist already, and are dense unless they have `strides`."""
        self._plan, self._strides = plan, strides
        self._first, self.direct = (homes.first, homes.direct) if homes else ({}, {})
        self._given = {self._first.get(field, field): buffer for field, buffer in given.items()}
        self._buffers = dict(self._given)
        # Those that some write or loop has to fill all over again.
        self.refilled = set() if refilled is None else refilled
        for stage, nest in plan.nests.items():
            is_shared = nest.role == "team" and stage.scope == "shared"
            scope = "shared" if is_shared else _SCOPES[nest.role]
            for field in nest.definition.fields:
                self._buffers.setdefault(field, Buffer(field.name, field.dtype, scope=scope))
                self._buffers[field].pipelined = nest.is_pipelined
        self.loads = ReadRewriter(self._load)

    def _load(self, read: Term) -> Term:
        return read if read.op is Op.LOAD else self.element(read.attr, read.args[1:], read.args[0])

    def buffer(self, field: Field) -> Buffer:
        field = field.earlier_values_of or field
        field = self._first.get(field, field)
        if field not in self._buffers:  # Another group's result.
            self._buffers[field] = self.new_buffer(field)
        return self._buffers[field]

    def new_buffer(self, field: Field) -> Buffer:
        scope = _SCOPES["cpu" if self._plan.target.kind == "cpu" else "kernel"]
        return Buffer(field.name, field.dtype, scope=scope)

    def allocations(self, fields: Sequence[Field]) -> list[Allocate]:
        """A part that goes straight into place needs its write's result."""
        early = {write.fields[0] for write in self.direct.values()}
        own = [
            self.direct[x].fields[0] if x in self.direct else x for x in fields if x not in early
        ]
        own = [field for field in own if field not in self._given and field not in self._first]
        shapes = (tuple(map(self.loads, self._plan.storage(field).shape)) for field in own)
        return list(map(Allocate, map(self.buffer, own), shapes))

    def element(self, field: Field, indices: Sequence[Term], mask: Term = TRUE) -> Term:
        field = field.earlier_values_of or field
        if write := self.direct.get(field):
            place = write.placement
            at = Substitution(
                {x.var: index for x, index in zip(place.ranges, indices, strict=True)}
            )
            field, indices = write.fields[0], list(map(at, place.targets))
        storage = self._plan.storage(field)
        strides = self._strides.get(field) or dense_strides(storage.shape)
        offset = _rejoined(flat_offset(storage.position(indices), strides), storage.shape)
        size = product(storage.shape)
        if size.op is Op.CONST and strides == dense_strides(storage.shape):
            self.buffer(field).elements = size.attr
        if all(var.is_outermost for var in size.free) and not size.reads:
            self.buffer(field).dimensions = list(zip(storage.shape, strides, strict=True))
        return self.buffer(field).at(self.loads(offset), mask)


def in_sequence(memory: Buffers, stages: Sequence[RootStage]) -> Block:
    """A long pipeline needs memory only for the stages that are still to be read."""
    last_use = {x: n for n, (_, code) in enumerate(stages) for x in _buffers_in(code)}
    frees: list[list[Statement]] = [[] for _ in stages]
    body: list[Statement] = []
    for n, (fields, code) in enumerate(stages):
        allocations = memory.allocations(fields)
        for each in allocations:
            frees[max(n, last_use.get(each.buffer, n))].append(Free(each.buffer))
        body += [*allocations, *code, *frees[n]]
    return tuple(body)


def _buffers_in(block: Block) -> list[Buffer]:
    found = postorder(all_terms(block), lambda term: term.args if term.reads else ())
    return [term.attr for term in found if term.op in (Op.LOAD, Op.ADDRESS)]


def at_home(block: Block, homes: Mapping[Buffer, tuple[Buffer, Term]]) -> Block:
    """With each of those buffers as the part of another that starts at an offset."""

    def moved(term: Term) -> Term:
        if term.op not in (Op.LOAD, Op.ADDRESS) or term.attr not in homes:
            return term
        home, start = homes[term.attr]
        if term.op is Op.ADDRESS:
            return make(Op.ADDRESS, "int64", attr=home) + start * dtypes.itemsize(home.dtype)
        return home.at(start + term.args[1], term.args[0])

    return rewrite_terms(block, Rewriter(moved, lambda _: True)) if homes else block


def flat_offset(position: Sequence[Term], strides: Sequence[Term]) -> Term:
    return combination((1, index * stride) for index, stride in zip(position, strides, strict=True))


def _rejoined(offset: Term, shape: Sequence[Term]) -> Term:
    """A fused loop's `f // W * W + f % W` is just f, which vectors can load in one piece."""
    for _ in shape:
        for remainder in [factor for factor in _factors(offset) if factor.op is Op.MODULO]:
            x, d = remainder.args
            # That fails for W = 0, but an array with such a dimension is never accessed.
            if d.low > 0 or d in shape:
                shorter = _without(offset, remainder)
                if _factors(shorter).keys().isdisjoint(_factors(quotient(x, d))):
                    offset = shorter
    return offset


def _without(offset: Term, remainder: Term) -> Term:
    x, d = remainder.args
    spelled = x - quotient(x, d) * d
    coefficients, constant = linear(offset)
    parts = (
        (k, product(spelled if factor is remainder else factor for factor in factors(atom)))
        for atom, k in coefficients.items()
    )
    return combination(parts, constant)


def _factors(index: Term) -> dict[Term, None]:
    return {factor: None for atom in linear(index)[0] for factor in factors(atom)}
