"""`tv.micro_kernel`: a C function, with a definition of the small piece of work that it does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..analysis.definition import Field
from ..analysis.program import Program
from ..analysis.term import ONE, TRUE, ZERO, Term, Var, accesses, linear
from ..ast.expr import Variable
from ..ast.fingerprint import fingerprint
from ..ast.procedures import CFunction, c_function
from ..ast.signature import Signature, checked_outputs
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe, listing
from ..base.target import Target

# The names that `tensorize` takes for CUDA's tensor cores: by warps, and by Hopper's warpgroups.
BUILT_IN = WMMA, WGMMA = "wmma", "wgmma"


class Operand(NamedTuple):
    field: Field
    # For each dimension, an axis that steps along it alone; None if it has one element.
    steps: tuple[Var | None, ...]


class MicroKernel:
    """What `tv.micro_kernel` returns, to pass to `tensorize`."""

    def __init__(self, output: Tensor, inputs: object, code: CFunction) -> None:
        self._code, self._given = code, (output, inputs)
        signature = Signature(checked_outputs([output]), inputs)
        self._identity = code.identity, fingerprint(signature)
        program = Program(signature.outputs)
        self._definition = program.definitions[-1]
        self._sizes = [program.parameter(size) for size in signature.sizes]
        for problem in self._problems(program, signature):
            raise DefinitionError(f"the definition of the micro-kernel {self.name} {problem}")
        self._inputs = [
            self._operand(program.field(x)) if isinstance(x, Tensor) else program.parameter(x)
            for x in signature.inputs
        ]

    @property
    def name(self) -> str:
        return self._code.function.rpartition("::")[2]

    def __repr__(self) -> str:
        return f"<micro-kernel {self.name}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Terms are compared by identity, so they are made again and not copied."""
        return MicroKernel, (*self._given, self._code)

    def _problems(self, program: Program, signature: Signature) -> Iterator[str]:
        own = self._definition
        ranges, reads = (*own.axes, *own.reduced), accesses(own.terms())
        if len(program.definitions) > 1 or len(own.fields) > 1:
            yield "must be one tv.compute with one result, and have a reduction only at its top"
        if own.call or own.time is not None or own.targets is not None:
            yield "must be a tv.compute"
        if own.checks or program.preconditions or any(x.args[0] is not TRUE for x in reads):
            yield "must read within its inputs' shapes, with no border"
        if own.condition is not TRUE or own.limits:
            yield "cannot have a reduction with where="
        if own.reducer and (own.finish != own.reducer.left):
            total = dtypes.widened(own.fields[0].dtype)
            yield f"must give a plain running total, such as a sum with dtype={total}"
        for each in ranges:
            if each.start is not ZERO or (
                each.extent.op is not Op.CONST and each.extent not in self._sizes
            ):
                yield f"must have {each.var} run from 0 to a number or a size, not to {each.extent}"
        if unused := [x for x in self._sizes if all(x is not each.extent for each in ranges)]:
            yield f"has the size {unused[0]}, which is not the extent of any of its axes"
        given = {program.field(x) for x in signature.inputs if isinstance(x, Tensor)}
        if given != {read.attr for read in reads}:
            names = listing(field.name for field in own.inputs())
            yield f"must read all its inputs, and nothing else; it reads {names}"

    def _operand(self, field: Field) -> Operand:
        own = self._definition
        indices = next(x for x in accesses(own.terms()) if x.attr is field).args[1:]
        axes = [each.var for each in (*own.axes, *own.reduced) if each.extent is not ONE]

        def step(dim: int, index: Term) -> Var | None:
            elsewhere = {var for n, x in enumerate(indices) if n != dim for var in x.free}
            found = [x for x in axes if linear(index)[0].get(x) == 1 and x not in elsewhere]
            if not found and field.domain[dim].extent is not ONE:
                raise DefinitionError(
                    f"the micro-kernel {self.name} must index each dimension of {field.name} by "
                    f"an axis of its own, and dimension {dim} has {index}"
                )
            return found[0] if found else None

        return Operand(field, tuple(step(*each) for each in enumerate(indices)))


def micro_kernel(
    output: Tensor,
    inputs: Sequence[Tensor | Variable],
    source: str,
    function: str,
    *,
    language: str = "c",
    needs: Target | None = None,
) -> MicroKernel:
    """Declares that `function`, in the C or C++ `source`, computes `output` from `inputs`.

    It takes the inputs and then the output, each array as a pointer and the strides of all but its
    last dimension, and then the sizes. A reduction combines with what the output holds already.
    """
    code = c_function(source, language, function, needs)
    if not isinstance(output, Tensor) or function in BUILT_IN:
        raise DefinitionError(
            f'a micro-kernel has one output tensor, and a name other than "{WMMA}" or "{WGMMA}"; '
            f"got "
            f"{describe(output)} and {function}"
        )
    return MicroKernel(output, inputs, code)
