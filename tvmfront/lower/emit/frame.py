"""A kernel's arguments as a frame of 64-bit words, laid out as include/tvmfront.h describes."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import below, both, cast, product
from ...analysis.definition import Check, Field, Site
from ...analysis.term import FALSE, ZERO, Term, Var, accesses, const, make
from ...ast.signature import Signature
from ...ast.table import Op
from ...ast.tensor import Operation, Tensor
from ...ast.text import shape_text
from ...base import dtypes
from ...base.limits import MAX_SIZE
from ...directives.inlining import ScheduleSpec
from ...planning.plan import Plan
from ..ir import Block, Buffer, Let, Pointer, Statement, Store


def to_word(value: Term) -> Term:
    if dtypes.is_float(value.dtype):
        value = make(Op.BITS, f"uint{dtypes.bits(value.dtype)}", value)
    return cast(value, "int64")


def from_word(word: Term, dtype: str) -> Term:
    if dtypes.is_float(dtype):
        return make(Op.BITS, dtype, cast(word, f"uint{dtypes.bits(dtype)}"))
    return cast(word, dtype)


class Frame:
    """The sizes; for each parameter a pointer or value, dimensions and strides; the constants."""

    def __init__(
        self,
        plan: Plan,
        signature: Signature,
        first: Frame | None = None,
        constants: Sequence[Tensor | Field] | None = None,
    ) -> None:
        """`first` is the frame of a kernel's first variant, which speaks for them all."""
        program, dense = plan.program, plan.schedule.dense
        across_rows = _vectorized_across_rows(plan.schedule)
        self.buffer: Buffer = first.buffer if first else Buffer("frame", "int64")
        self._scope = "" if plan.target.kind == "cpu" else "global"
        self.signature, self._program = signature, program
        self.buffers: dict[Field, Buffer] = {}
        self.strides: dict[Field, list[Term]] = {}
        # For each parameter, how many leading dimensions may have any stride.
        self.pitched: list[int] = []
        self._dims: list[tuple[Term, Term]] = []
        self._words = 0
        self._sizes = [Let(program.parameter(size), self._next()) for size in signature.sizes]
        unpack: list[Let | Pointer] = [*self._sizes]
        for parameter in signature.parameters:
            if isinstance(parameter, Tensor):
                field = program.field(parameter)
                best_dense = field in across_rows
                is_dense = field in dense or parameter in signature.dense or bool(self._scope)
                unpack += self._array(field, best_dense, is_dense)
            else:
                value = from_word(self._next(), parameter.dtype)
                unpack.append(Let(program.parameter(parameter), value))
                self.pitched.append(0)
        for each in signature.constants if constants is None else constants:
            unpack.append(self._pointer(each if isinstance(each, Field) else program.field(each)))
        self.unpack = tuple(unpack)
        # The word that each variable or buffer comes from.
        self.words = {item: accesses([value])[0] for item, value in unpack}
        self.homes = {program.field(x): program.field(y) for x, y in signature.lives_in.items()}
        for field, home in self.homes.items():
            self.buffers[field], self.strides[field] = self.buffers[home], self.strides[home]
        self.sites = list(program.sites)
        # The sites from here on are about sizes, not indices.
        self.first_size_site = len(self.sites)
        # Each variant's checks have numbers of their own.
        self.first_site = len(first.sites) if first else 0
        if first:
            first.sites += self.sites
            first.first_size_site = len(first.sites)
            first.pitched = list(map(min, first.pitched, self.pitched))

    def has_its_sizes(self) -> Term:
        """Whether a call has the sizes that this variant's program takes to be constants."""
        tests = []
        for size, (var, word) in zip(self.signature.sizes, self._sizes, strict=True):
            if (value := self._program.fixed.get(size.name)) is not None:
                tests.append(make(Op.EQUAL, "bool", word, const(value)))
            elif self._program.fixed and (limit := self._program.indices.size_limits.get(var)):
                tests.append(make(Op.LESS_EQUAL, "bool", word, const(limit)))
        return both(*tests)

    def workspace(self) -> Term:
        """In a freestanding kernel, one more word has the address of the caller's workspace."""
        return self.buffer.at(const(self._words))

    def _next(self) -> Term:
        self._words += 1
        return self.buffer.at(const(self._words - 1))

    def _pointer(self, field: Field) -> Pointer:
        self.buffers[field] = Buffer(field.name, field.dtype, scope=self._scope)
        return Pointer(self.buffers[field], self._next())

    def _array(self, field: Field, best_dense: bool, dense: bool) -> list[Let | Pointer]:
        unpack: list[Let | Pointer] = [self._pointer(field)]
        shape = [span.extent for span in field.domain]
        self._dims += [(self._next(), extent) for extent in shape]
        strides = self.strides[field] = dense_strides(shape)
        # Where a dense stride is not a constant anyway, taking any stride costs nothing.
        pitched = 0 if best_dense or dense else sum(stride.op is not Op.CONST for stride in strides)
        known = field.tensor._op.strided_dims if field.tensor is not None else None
        pitched = pitched if known is None or dense else known
        self.pitched.append(pitched)
        for dim in range(len(shape)):
            word = self._next()
            if dim < pitched:
                var = strides[dim] = Var(f"stride{dim}", (-MAX_SIZE, MAX_SIZE), outermost=True)
                unpack.append(Let(var, word))
        return unpack

    def shapes(self) -> Block:
        """Checks the sizes, and writes the dimensions that every parameter must have."""
        body: list[Statement] = [*self._sizes]
        for size, _ in self._sizes:
            if limit := self._program.indices.size_limits.get(size):
                text = f"size {size} is limited to {limit}, or its index arithmetic would overflow"
                body.append(self._refusal(below(limit, size), text))
        # An earlier build of this schedule may have had an unused input, with sizes of its own.
        known = {let.var for let in self._sizes}
        firsts: dict[Term, Operation] = {}
        for op, domain in self._program.shapes:
            firsts |= {x.extent: op for x in domain if x.extent not in firsts}
        for extent, op in firsts.items():
            for failed, problem in (
                (below(extent, 0), "negative"),
                (below(MAX_SIZE, extent), "beyond the limit of 2**48"),
            ):
                if extent.free <= known and failed is not FALSE:
                    text = f"{op.name} has shape {shape_text(op.shape)}, which is {problem}"
                    body.append(self._refusal(failed, text))
        return (*body, *(Store((place,), (extent,)) for place, extent in self._dims))

    def _refusal(self, failed: Term, text: str) -> Check:
        self.sites.append(Site(text, ""))
        return Check(const(len(self.sites) - 1), failed, ZERO, ZERO)


def _vectorized_across_rows(schedule: ScheduleSpec) -> set[Field]:
    """A vector that runs along fused axes is fast only if rows are adjacent."""
    return {
        field
        for stage, definition in schedule.live.items()
        if any(kind == "vectorize" and len(set(x._roots)) > 1 for x, kind in stage.kinds.items())
        for field in (*definition.fields, *definition.inputs())
    }


def dense_strides(shape: list[Term]) -> list[Term]:
    return [product(shape[dim + 1 :]) for dim in range(len(shape))]
