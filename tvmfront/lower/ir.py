"""The loop IR: statements over terms. Memory is flat, and offsets count elements."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..analysis.definition import Check
from ..analysis.term import FALSE, TRUE, ZERO, Term, Var, make
from ..ast.procedures import CFunction
from ..ast.table import Op

# What users' own passes may rely on.
__all__ = [
    "Block",
    "For",
    "If",
    "Statement",
    "all_terms",
    "rewrite_terms",
    "statements",
    "transform",
]

Block: TypeAlias = "tuple[Statement, ...]"
LOOP_KINDS = ("serial", "unroll", "vectorize")


class Buffer:
    def __init__(self, name: str, dtype: str, accumulator: bool = False, scope: str = "") -> None:
        self.name, self.dtype = name, dtype
        # Empty on the host. On a GPU: global, shared, private, or team for either of the first two.
        self.scope = scope
        # An accumulator is padded to whole vectors, each of which belongs to one thread.
        self.accumulator = accumulator
        # Nothing reads what is written to it before the pipeline that it is in has waited.
        self.pipelined = False
        # In bytes, of shared memory that TMA or wgmma uses. Otherwise 0.
        self.alignment = 0
        # It is the host's, and holds a `tvf_tensor_map`, which a launch takes by value.
        self.is_tensor_map = False
        # If that is a constant, how many adjacent elements it has. Otherwise 0.
        self.elements = 0
        # If they are known, the least and the greatest integer that a load can give.
        self.bounds: tuple[int, int] | None = None
        # Its shape and strides, if they are known wherever it is.
        self.dimensions: Sequence[tuple[Term, Term]] | None = None

    def at(self, offset: Term, mask: Term = TRUE) -> Term:
        """An element: a load in a term, or a place in a `Store`. Where masked off, it reads as 0.

        Element 0 of every buffer is readable, even if the array is empty.
        """
        return make(Op.LOAD, self.dtype, mask, offset, attr=self)


class Lane(Var):
    """The vector `0, 1, ..., lanes - 1`. Any term that uses it is a vector."""

    __slots__ = ()

    def __init__(self, lanes: int) -> None:
        super().__init__("lane", (0, lanes - 1))
        self.lanes = lanes


class For(NamedTuple):
    """A loop over `range(extent)`, of which only `range(*window)` is run, if that is given."""

    var: Var
    extent: Term
    body: Block
    # One of `LOOP_KINDS`.
    kind: str = "serial"
    lanes: int = 1
    window: tuple[Term, Term] | None = None
    # The rarely run copy of a loop that has been versioned.
    border: bool = False
    # Iterations past `extent` would only touch cells of an accumulator that are never stored.
    overrun_is_unused: bool = False
    # The body does nothing once this is false, so the loop may end there.
    proviso: Term | None = None


class Parallel(NamedTuple):
    """Runs `body` on several threads, for `begin` and `end` that tile `range(iterations)`."""

    begin: Var
    end: Var
    iterations: Term
    # Roughly how many cycles all of it takes.
    work: Term
    body: Block
    # The place of a list that names each iteration's tile. `body` then runs only `begin`.
    tiles: Term | None = None


class If(NamedTuple):
    """Runs `body` if `condition` holds, and else `otherwise`."""

    condition: Term
    body: Block
    otherwise: Block = ()
    # A tail's guard, which interior tiles can do without.
    likely: bool = False


class Store(NamedTuple):
    """Evaluates every value, then writes them. `atomic` is sum, max or min, to combine instead.

    On a GPU, an atomic one may have a second place, which gets what the first one held.
    """

    places: tuple[Term, ...]
    values: tuple[Term, ...]
    atomic: str | None = None


class Let(NamedTuple):
    """Binds `var` for the rest of the block."""

    var: Var
    value: Term


class Allocate(NamedTuple):
    buffer: Buffer
    shape: tuple[Term, ...]


class Free(NamedTuple):
    buffer: Buffer


class Pointer(NamedTuple):
    """Binds `buffer` to memory that exists already."""

    buffer: Buffer
    address: Term


class Prefetch(NamedTuple):
    place: Term
    into_l1: bool = True


class Note(NamedTuple):
    """Adds a row to the profiler's log."""

    kind: int
    subject: Term
    value: Term = ZERO


class Wrapper(NamedTuple):
    """Calls a user's function with `arguments`, which are C in terms of its own `parameters`."""

    source: CFunction
    parameters: str
    arguments: str

    @property
    def name(self) -> str:
        described = repr((self.source.identity, self.parameters, self.arguments))
        return "custom_" + hashlib.sha256(described.encode()).hexdigest()[:16]


class Call(NamedTuple):
    """A user's function, or by name an instruction that the back end has.

    It takes the addresses of `places`, and may read and write from there on; then `values`. One of
    the runtime's, such as `poll` for Ctrl-C or `fetch` from a device, may end the call.
    """

    function: Wrapper | str
    places: tuple[Term, ...] = ()
    values: tuple[Term, ...] = ()


class RunTasks(NamedTuple):
    """A `Parallel` whose body has become function number `task`, with `frame` as its argument."""

    task: Term
    iterations: Term
    work: Term
    frame: Buffer
    tiles: Term | None = None


class RunGroup(NamedTuple):
    """Calls the code of a group, which is linked in as `symbol`, with `frame` as its argument."""

    symbol: str
    frame: Buffer


class Grid(NamedTuple):
    """Runs `body` on a GPU, in every thread of every block. Each has an x, a y and a z."""

    # The stage, for messages.
    name: str
    blocks: tuple[Var, ...]
    extents: tuple[Term, ...]
    # Their intervals give the block's shape.
    threads: tuple[Var, ...]
    body: Block
    # With these, a launch has at most `slots` blocks, and `slot` tells them apart.
    slot: Var | None = None
    slots: Term | None = None
    # A user wrote its threads' code, so its barriers and branches stay as they are.
    explicit: bool = False


class Together(NamedTuple):
    """Every thread of the block runs `body`, whichever guards it has failed on the way here."""

    body: Block


class DoUntil(NamedTuple):
    """Runs `body` at least once."""

    body: Block
    until: Term


class Synchronize(NamedTuple):
    """The block's threads wait for each other's writes to `scope`: shared, or global as well."""

    scope: str = "shared"


class Copy(NamedTuple):
    """Moves adjacent elements in one access."""

    destination: Term
    source: Term
    elements: int


class Dispatch(NamedTuple):
    """A `Grid` that has become a device function. `frame` has the grid and the arguments."""

    function: Term
    frame: Buffer


Statement: TypeAlias = (
    (For | If | Store | Let | Allocate | Free | Pointer | Check)
    | (Parallel | Prefetch | RunTasks | RunGroup | Note | Call)
    | (Grid | Together | DoUntil | Synchronize | Copy | Dispatch)
)


class Function(NamedTuple):
    """Code that the runtime calls with a frame of 64-bit words and a range of iterations."""

    frame: Buffer
    begin: Var
    end: Var
    body: Block


class DeviceFunction(NamedTuple):
    """One launch's code. Its arguments are `buffers`, the int64 `words`, then `tensor_maps`."""

    name: str
    buffers: tuple[Buffer, ...]
    words: tuple[Var, ...]
    # A block's position within this launch, and a thread's within its block.
    blocks: tuple[Var, ...]
    threads: tuple[Var, ...]
    body: Block
    # Whether it can fail, and so takes one more buffer, in which to say how.
    checked: bool
    tensor_maps: tuple[Buffer, ...] = ()

    @property
    def block_shape(self) -> tuple[int, ...]:
        return tuple(var.high + 1 for var in self.threads)


class Code(NamedTuple):
    """What passes rewrite, and what a back end compiles."""

    # The entry, then the bodies of its parallel loops.
    functions: list[Function]
    device_functions: list[DeviceFunction]
    # Of freestanding code.
    workspace_bytes: int = 0

    @staticmethod
    def of(body: Block, frame: Buffer | None = None) -> Code:
        entry = Function(frame or Buffer("frame", "int64"), Var("begin"), Var("end"), body)
        return Code([entry], [])

    @property
    def entry(self) -> Block:
        return self.functions[0].body

    def with_entry(self, body: Block, *tasks: Function) -> Code:
        entry, *others = self.functions
        return self._replace(functions=[entry._replace(body=body), *others, *tasks])


def scoped(allocations: Sequence[Allocate], body: Sequence[Statement]) -> Block:
    """`body`, between the allocations and their frees."""
    return (*allocations, *body, *(Free(each.buffer) for each in reversed(allocations)))


# The fields that have a statement's own terms. Each is a term, a tuple of them, or None.
_TERM_FIELDS: dict[type, tuple[str, ...]] = {
    For: ("window", "extent", "proviso"),
    Parallel: ("iterations", "work", "tiles"),
    RunTasks: ("task", "iterations", "work", "tiles"),
    Call: ("places", "values"),
    Store: ("places", "values"),
    Grid: ("extents", "slots"),
    DoUntil: ("until",),
    Copy: ("destination", "source"),
    If: ("condition",),
    Let: ("value",),
    Allocate: ("shape",),
    Pointer: ("address",),
    Note: ("subject", "value"),
    Dispatch: ("function",),
    Prefetch: ("place",),
    Check: Check._fields,
}


def with_terms(statement: Statement, rewrite: Callable[[Term], Term]) -> Statement | None:
    """The statement with its own terms rewritten; None if that leaves it nothing to do."""
    new: dict[str, Any] = {}
    for name in _TERM_FIELDS.get(type(statement), ()):
        if old := getattr(statement, name):
            new[name] = rewrite(old) if isinstance(old, Term) else tuple(map(rewrite, old))
    result = statement._replace(**new)
    if isinstance(result, Store) and any(place.op is not Op.LOAD for place in result.places):
        return None  # Masked off altogether.
    return None if isinstance(result, Check) and result.failed is FALSE else result


def terms_of(statement: Statement) -> list[Term]:
    """The statement's own terms, without those of the statements inside it."""
    found: list[Term] = []
    for name in _TERM_FIELDS.get(type(statement), ()):
        terms = getattr(statement, name)
        found += [terms] if isinstance(terms, Term) else terms or ()
    return found


def with_blocks(statement: Statement, rewrite: Callable[[Block], Block]) -> Statement:
    """The statement with each block that it holds rewritten."""
    if isinstance(statement, If):
        body, otherwise = rewrite(statement.body), rewrite(statement.otherwise)
        return statement._replace(body=body, otherwise=otherwise)
    if isinstance(statement, For | Parallel | Grid | Together | DoUntil):
        return statement._replace(body=rewrite(statement.body))
    return statement


def transform(block: Block, rule: Callable[[Statement], Sequence[Statement]]) -> Block:
    """Replaces each statement by `rule(statement)`, inner ones first."""
    inner = (with_blocks(statement, lambda body: transform(body, rule)) for statement in block)
    return tuple(result for statement in inner for result in rule(statement))


def rewrite_terms(block: Block, rewrite: Callable[[Term], Term]) -> Block:
    """Rewrites every statement's terms, and drops the statements that then do nothing."""

    def rule(statement: Statement) -> Sequence[Statement]:
        result = with_terms(statement, rewrite)
        return () if result is None else (result,)

    return transform(block, rule)


def statements(block: Block) -> Iterator[Statement]:
    """Every statement, outer ones first."""
    pending = list(reversed(block))
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, If):
            pending += reversed(statement.otherwise)
        if isinstance(statement, For | Parallel | Grid | Together | DoUntil | If):
            pending += reversed(statement.body)


def all_terms(block: Block) -> list[Term]:
    """The terms of every statement, however deep."""
    return [term for statement in statements(block) for term in terms_of(statement)]


def written(block: Block) -> set[Buffer]:
    stores = (each for each in statements(block) if isinstance(each, Store))
    return {place.attr for store in stores for place in store.places}


def synchronizes(statement: Statement) -> bool:
    """Whether every thread of a block must reach it."""
    return any(isinstance(each, Synchronize | Together) for each in statements((statement,)))
