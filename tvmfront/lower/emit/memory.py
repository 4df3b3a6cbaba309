"""Gives every field a buffer, and turns reads into loads at flat offsets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...analysis.algebra import ReadRewriter, product, quotient
from ...analysis.definition import Field
from ...analysis.term import TRUE, Term, combination, factors, linear
from ...ast.table import Op
from ...planning.plan import Plan
from ..ir import Allocate, Buffer
from .frame import dense_strides

_SCOPES = {"cpu": "", "kernel": "global", "team": "team", "private": "private"}


class Buffers:
    def __init__(
        self, plan: Plan, given: Mapping[Field, Buffer], strides: Mapping[Field, list[Term]]
    ) -> None:
        """The fields that are `given` exist already, and are dense unless they have `strides`."""
        self._plan, self._given, self._strides = plan, given, strides
        self._buffers = dict(given)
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
        if field not in self._buffers:  # Another group's result.
            scope = _SCOPES["cpu" if self._plan.target.kind == "cpu" else "kernel"]
            self._buffers[field] = Buffer(field.name, field.dtype, scope=scope)
        return self._buffers[field]

    def allocations(self, fields: Sequence[Field]) -> list[Allocate]:
        own = [field for field in fields if field not in self._given]
        shapes = (tuple(map(self.loads, self._plan.storage(field).shape)) for field in own)
        return list(map(Allocate, map(self.buffer, own), shapes))

    def element(self, field: Field, indices: Sequence[Term], mask: Term = TRUE) -> Term:
        field = field.earlier_values_of or field
        storage = self._plan.storage(field)
        strides = self._strides.get(field) or dense_strides(storage.shape)
        offset = _rejoined(flat_offset(storage.position(indices), strides), storage.shape)
        size = product(storage.shape)
        if size.op is Op.CONST and strides == dense_strides(storage.shape):
            self.buffer(field).elements = size.attr
        if all(var.is_outermost for var in size.free) and not size.reads:
            self.buffer(field).dimensions = list(zip(storage.shape, strides, strict=True))
        return self.buffer(field).at(self.loads(offset), mask)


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
