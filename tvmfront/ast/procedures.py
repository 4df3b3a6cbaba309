"""Work on whole arrays that schedules do not look into: tile maps, custom code, thread kernels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..base.errors import DefinitionError, describe
from ..base.graph import postorder
from ..base.target import Target
from .expr import Expr, Variable, subexpressions
from .signature import checked_outputs, operations
from .table import Op
from .tensor import Operation, Procedure, Tensor, constant


class CFunction(NamedTuple):
    """A C or C++ function, and the least CPU that can run it. With no text, none can."""

    text: str
    language: str
    function: str
    needs: Target | None

    @property
    def identity(self) -> str:
        needs = self.needs and (self.needs.arch, sorted(self.needs.features))
        return repr((self.text, self.language, self.function, needs))

    def suits(self, target: Target) -> bool:
        lacks = self.needs and target._lacks(self.needs)
        return bool(self.text) and target._runs_linux and not lacks


def c_function(text: object, language: object, function: object, needs: object) -> CFunction:
    if not isinstance(text, str) or not text.strip():
        raise DefinitionError(f"expected the text of C or C++ source, not {describe(text)}")
    if language not in ("c", "c++"):
        raise DefinitionError(f'language must be "c" or "c++", not {describe(language)}')
    if not isinstance(function, str) or not re.fullmatch(r"(?a)(?!\d)\w+(::\w+)*", function):
        raise DefinitionError(f"{describe(function)} cannot name a C function; pass function=")
    if needs is not None and not (isinstance(needs, Target) and needs._runs_linux):
        raise DefinitionError(
            f"needs must be an x86_64 or aarch64 tv.Target, not {describe(needs)}"
        )
    return CFunction(text, str(language), function, needs)


class CParameter(NamedTuple):
    """Of a C function. Its role is array, result, value, or scratch of as many elements as that."""

    role: str
    position: int
    dtype: str

    def __repr__(self) -> str:
        """As the keys of tuning records have it, which must never change."""
        return f"Parameter(role={self.role!r}, position={self.position}, dtype={self.dtype!r})"


class Subprogram(Procedure):
    """A program of its own, in which each of `inputs` stands for one of `arrays`."""

    def __init__(
        self,
        name: str,
        bindings: Iterable[tuple[Tensor, Tensor]],
        outputs: Sequence[Tensor],
        values: Sequence[Expr] = (),
        more_arrays: Sequence[Tensor] = (),
    ) -> None:
        self.outputs = checked_outputs(outputs)
        self._take(name, bindings, self.outputs, values, more_arrays)

    def _take(
        self,
        name: str,
        bindings: Iterable[tuple[Tensor, Tensor]],
        roots: Sequence[Tensor],
        values: Sequence[Expr],
        more_arrays: Sequence[Tensor],
        tests: Sequence[Expr] = (),
        bound: Sequence[Variable] = (),
    ) -> None:
        """Also takes the constants, sizes and scalars that `roots` and `tests` need."""
        inner, pairs = operations(roots), dict(bindings)
        pairs |= {op.outputs[0]: op.outputs[0] for op in inner if op.kind == "constant"}
        self.inputs = tuple(pairs)
        nodes, own = (*(x for op in inner for x in op.nodes()), *subexpressions(tests)), set(bound)
        used = dict.fromkeys(x for x in nodes if x._op in (Op.SIZE, Op.SCALAR) and x not in own)
        super().__init__(name, [*pairs.values(), *more_arrays], [*values, *used])

    def live(self, ops: Sequence[Operation]) -> list[int]:
        """The outputs that must be stored, in a program that needs only `ops`."""
        return list(range(len(self.outputs)))


class TileMap(Subprogram):
    """Runs once on each tile. Its results and sharded arrays have a first dimension for tiles."""

    noun = "tile map"

    def __init__(
        self,
        name: str,
        bindings: Iterable[tuple[Tensor, Tensor]],
        outputs: Sequence[Tensor],
        tiles: Sequence[int],
    ) -> None:
        placement = constant(tiles, "int64", "tiles")
        super().__init__(name, bindings, outputs, more_arrays=[placement])
        self.tiles, self.timed, self._count = tuple(tiles), False, placement._op.shape
        for output in self.outputs:
            self.add_result((*self._count, *output._op.shape), output.dtype)

    def add_cycles(self) -> Tensor:
        """One more result, with each tile's cycles."""
        self.timed = True
        return self.add_result(self._count, "int64")

    def live(self, ops: Sequence[Operation]) -> list[int]:
        needed = set(ops)
        return [n for n in super().live(ops) if self.timed or self.results[n]._op in needed]


class CustomStage(Subprogram):
    """`code` takes the program's place on the CPUs that suit it."""

    noun = "custom stage"

    def __init__(
        self,
        code: CFunction,
        parameters: Sequence[CParameter],
        bindings: Iterable[tuple[Tensor, Tensor]],
        outputs: Sequence[Tensor],
        values: Sequence[Expr],
    ) -> None:
        super().__init__(code.function, bindings, outputs, values)
        self.code, self.parameters = code, tuple(parameters)
        for output in self.outputs:
            self.add_result(output._op.shape, output.dtype)


def require_closed(
    name: str, outputs: Sequence[Tensor], arguments: Sequence[Tensor], cure: str
) -> list[Operation]:
    """The operations that lead from `arguments` to `outputs`, which must need nothing else."""
    given = {each._op for each in arguments}
    found = postorder([x._op for x in outputs], lambda op: () if op in given else op.producers())
    for op in (inner := [op for op in found if op not in given]):
        if op.kind == "placeholder":
            raise DefinitionError(
                f"{name} uses {op.name}, which is not one of its arguments; {cure}"
            )
    return inner
