"""A kernel's arguments as a frame of 64-bit words, laid out as include/tvmfront.h describes."""

from __future__ import annotations

from ...analysis.algebra import below, cast, product
from ...analysis.definition import Check, Field, Site
from ...analysis.term import ZERO, Term, Var, const, make
from ...ast.signature import Signature
from ...ast.table import Op
from ...ast.tensor import Tensor
from ...ast.text import shape_text
from ...base import dtypes
from ...base.limits import MAX_SIZE
from ...planning.nest import Nest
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

    def __init__(self, plan: Plan, signature: Signature, first: Frame | None = None) -> None:
        """`first` is the frame of a kernel's first variant, which speaks for them all."""
        program = plan.program
        across_rows, dense = plan.fields_vectorized_across_rows(), plan.dense_fields()
        self.buffer: Buffer = first.buffer if first else Buffer("frame", "int64")
        self._scope = "" if plan.target.kind == "cpu" else "global"
        self.signature, self._program = signature, program
        self.constants = [op.outputs[0] for op in signature.operations if op.kind == "constant"]
        self.buffers: dict[Field, Buffer] = {}
        self.strides: dict[Field, list[Term]] = {}
        # For each parameter, how many leading dimensions may have any stride.
        self.pitched: list[int] = []
        self._dims: list[tuple[Term, Term]] = []
        self._words = 0
        self._sizes = [Let(program.parameter(size), self._next()) for size in signature.sizes]
        unpack: list[Statement] = [*self._sizes]
        for parameter in signature.parameters:
            if isinstance(parameter, Tensor):
                field = program.field(parameter)
                best_dense = field in across_rows
                is_dense = field in dense or parameter in signature.dense or bool(self._scope)
                unpack += self._array(field, best_dense, is_dense)
            else:
                unpack.append(
                    Let(program.parameter(parameter), from_word(self._next(), parameter.dtype))
                )
                self.pitched.append(0)
        unpack += [self._pointer(program.field(tensor)) for tensor in self.constants]
        self.unpack = tuple(unpack)
        for guest, output in signature.lives_in.items():
            field, home = program.field(guest), program.field(output)
            self.buffers[field], self.strides[field] = self.buffers[home], self.strides[home]
        # For `kernel.profile`: the stages to time, and the numbers by which the log knows them.
        self.timed: dict[Nest, Term] = {}
        self.sites = list(program.sites)
        # The sites from here on are about sizes, not indices.
        self.first_size_site = len(self.sites)
        if first:
            first.pitched = list(map(min, first.pitched, self.pitched))

    def workspace(self) -> Term:
        """In a freestanding kernel, one more word has the address of the caller's workspace."""
        return self.buffer.at(const(self._words))

    def _next(self) -> Term:
        self._words += 1
        return self.buffer.at(const(self._words - 1))

    def _pointer(self, field: Field) -> Pointer:
        self.buffers[field] = Buffer(field.name, field.dtype, scope=self._scope)
        return Pointer(self.buffers[field], self._next())

    def _array(self, field: Field, best_dense: bool, dense: bool) -> list[Statement]:
        unpack: list[Statement] = [self._pointer(field)]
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
        for op, domain in self._program.shapes:
            for span in domain if all(each.extent.free <= known for each in domain) else ():
                for failed, problem in (
                    (below(span.extent, 0), "negative"),
                    (below(MAX_SIZE, span.extent), "beyond the limit of 2**48"),
                ):
                    text = f"{op.name} has shape {shape_text(op.shape)}, which is {problem}"
                    if failed.op is not Op.CONST or failed.attr:
                        body.append(self._refusal(failed, text))
        return (*body, *(Store((place,), (extent,)) for place, extent in self._dims))

    def _refusal(self, failed: Term, text: str) -> Check:
        self.sites.append(Site(text, ""))
        return Check(const(len(self.sites) - 1), failed, ZERO, ZERO)


def dense_strides(shape: list[Term]) -> list[Term]:
    return [product(shape[dim + 1 :]) for dim in range(len(shape))]
