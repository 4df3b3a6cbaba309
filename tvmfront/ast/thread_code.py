"""A thread-level kernel as statements. Their expressions read no memory: a `Load` comes first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from .expr import Expr, Variable
from .tensor import Procedure, Tensor


class ThreadArray:
    """Its scope is global, shared or private. A Python variable is a private one of one element."""

    def __init__(self, name: str, shape: Sequence[Expr], dtype: str, scope: str) -> None:
        self.name, self.shape, self.dtype, self.scope = name, tuple(shape), dtype, scope
        # Of a global one: what it holds at the start, if anything, and at the end, if written.
        self.initial: Tensor | None = None
        self.result: Tensor | None = None
        # Of a shared one: the bytes within which pieces of its rows trade places, or 0.
        self.swizzle = 0


class Access(NamedTuple):
    array: ThreadArray
    indices: tuple[Expr, ...]
    location: str


class Load(NamedTuple):
    variable: Variable
    access: Access


class Write(NamedTuple):
    """An `atomic` one is a sum, max or min, and binds `previous` to what the element held."""

    access: Access
    value: Expr
    atomic: str | None = None
    previous: Variable | None = None


class Branch(NamedTuple):
    condition: Expr
    body: list[ThreadStatement]
    otherwise: list[ThreadStatement]


class ForRange(NamedTuple):
    """Over the variable's bounds."""

    variable: Variable
    body: list[ThreadStatement]


class RepeatUntil(NamedTuple):
    """Runs `body` at least once."""

    body: list[ThreadStatement]
    until: ThreadArray


class ThreadBarrier(NamedTuple):
    location: str


class Instruction(NamedTuple):
    """One of Hopper's, as `threads/hopper.py` describes it.

    A tile is an access to its first element, and a whole array is one with no indices.
    """

    name: str
    location: str
    accesses: tuple[Access, ...] = ()
    values: tuple[Expr, ...] = ()
    options: tuple[int, ...] = ()


ThreadStatement: TypeAlias = (
    Load | Write | Branch | ForRange | RepeatUntil | ThreadBarrier | Instruction
)
# All the threads of a warpgroup run these together.
WARPGROUP = 128
FOR_A_WARPGROUP = ["wgmma", "wgmma_fence", "wgmma_commit", "wgmma_wait"]
FOR_A_WARPGROUP += ("claim_registers", "release_registers")
# What the keys of tuning records call each, which must never change.
_IN_KEYS: dict[type, str] = {Load: "Load", Write: "Write", Branch: "Branch", ForRange: "Loop"}
_IN_KEYS |= {RepeatUntil: "Repeat", ThreadBarrier: "Barrier", Instruction: "Instruction"}


def statements(block: Sequence[ThreadStatement]) -> Iterator[ThreadStatement]:
    """Every statement, outer ones first."""
    pending = list(reversed(block))
    while pending:
        yield (statement := pending.pop())
        if isinstance(statement, Branch):
            pending += reversed(statement.otherwise)
        if isinstance(statement, Branch | ForRange | RepeatUntil):
            pending += reversed(statement.body)


def own_expressions(statement: ThreadStatement) -> Sequence[Expr]:
    match statement:
        case Load(variable, access):
            return (variable, *access.indices)
        case Write(access, value, _, previous):
            return (*access.indices, value, *([] if previous is None else [previous]))
        case Branch():
            return (statement.condition,)
        case ForRange(variable):
            return (variable, *variable._bounds)
        case Instruction(_, _, accesses, values):
            return (*(index for each in accesses for index in each.indices), *values)
    return ()


def own_accesses(statement: ThreadStatement) -> Sequence[Access]:
    if isinstance(statement, Load | Write):
        return (statement.access,)
    return statement.accesses if isinstance(statement, Instruction) else ()


class ThreadKernel(Procedure):
    """Its `values` are the grid's extents. Each of `blocks` and `threads` has an x, a y and a z."""

    noun = "thread kernel"

    def __init__(
        self,
        name: str,
        grid: Sequence[Expr],
        blocks: Sequence[Variable],
        threads: Sequence[Variable],
        memory: Sequence[ThreadArray],
        body: list[ThreadStatement],
    ) -> None:
        super().__init__(name, [x.initial for x in memory if x.initial is not None], grid)
        self.blocks, self.threads, self.memory, self.body = blocks, threads, memory, body
        self.accesses = [x for each in statements(body) for x in own_accesses(each)]
        written = {x.access.array for x in statements(body) if isinstance(x, Write)}
        written |= {x.accesses[1].array for x in self.instructions() if x.name == "tma_store"}
        for array in memory:
            if array.scope == "global" and (array in written or array.initial is None):
                shape = tuple(dim._args[0] for dim in array.shape)
                array.result = self.add_result(shape, array.dtype)

    @property
    def block_shape(self) -> tuple[int, ...]:
        return tuple(each._bounds[1]._attr for each in self.threads)

    def instructions(self) -> list[Instruction]:
        return [each for each in statements(self.body) if isinstance(each, Instruction)]

    def expressions(self) -> list[Expr]:
        shapes = (dim for array in self.memory for dim in array.shape)
        inside = (x for statement in statements(self.body) for x in own_expressions(statement))
        return [*super().expressions(), *self.blocks, *self.threads, *shapes, *inside]

    def outline(self) -> list[object]:
        """All that its code depends on, apart from `expressions`."""
        number = {array: n for n, array in enumerate(self.memory)}
        parts: list[object] = [self.block_shape]
        for x in self.memory:
            parts.append((x.name, x.dtype, x.scope, len(x.shape), x.initial is None))
            parts += [x.swizzle] * bool(x.swizzle)
        for each in statements(self.body):
            details: tuple[object, ...] = ()
            if isinstance(each, Load | Write):
                details = number[each.access.array], getattr(each, "atomic", None)
            elif isinstance(each, Instruction):
                details = each.name, [number[x.array] for x in each.accesses], each.options
            elif isinstance(each, Branch):
                details = len(each.body), len(each.otherwise)
            elif isinstance(each, ForRange | RepeatUntil):
                details = len(each.body), isinstance(each, RepeatUntil) and number[each.until]
            parts.append((_IN_KEYS[type(each)], *details))
        return parts
