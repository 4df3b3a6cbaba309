"""What `tensorize` asks of a stage, whether with a micro-kernel or with tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ..analysis.algebra import Substitution
from ..analysis.definition import Definition
from ..analysis.term import Term, Var
from ..base.errors import ScheduleError, listing
from ..base.target import Target
from ..directives.loops import Loop
from ..directives.micro_kernels import WGMMA, MicroKernel
from ..directives.specs import StageSpec
from .levels import PlannedLoop


class Matched(NamedTuple):
    kernel: MicroKernel
    # The loop that runs over each of the micro-kernel's axes.
    loops: dict[Var, PlannedLoop]
    # What each of its reads and scalars stands for. The reads are in terms of its own axes.
    operands: dict[Term, Term]
    # From its axes to the loops' variables.
    at: Substitution


class TensorCoreTile(NamedTuple):
    rows: PlannedLoop
    columns: PlannedLoop
    terms: PlannedLoop
    left: Term
    right: Term


class WarpgroupTile(NamedTuple):
    # Over the rows and the columns: the loops, the stage's dimensions, and a whole tile's extents.
    loops: tuple[PlannedLoop, PlannedLoop]
    dims: tuple[int, int]
    shape: tuple[int, int]
    # How many slices of the operands shared memory holds.
    stages: int
    # These two are in terms of the stage's axes, and not of its loops.
    written: Definition
    operands: Sequence[Term]


Tensorized: TypeAlias = Matched | TensorCoreTile | WarpgroupTile


def replaced_on(stage: StageSpec, target: Target) -> tuple[Loop, MicroKernel | str] | None:
    """What `tensorize` was given, unless that does not suit `target`."""
    if stage.tensorize is None:
        return None
    kernel = stage.tensorize[1]
    has_tensor_cores = target._is_hopper if kernel == WGMMA else target._compute_capability >= 70
    if not (has_tensor_cores if isinstance(kernel, str) else kernel._code.suits(target)):
        return None
    for loop in (x for x, kind in stage.kinds.items() if kind == "vectorize"):
        raise refusal(stage, f"it would replace the lanes of {loop}, which has vectorize")
    return stage.tensorize


def refusal(stage: StageSpec, problem: str) -> ScheduleError:
    assert stage.tensorize is not None
    loop, kernel = stage.tensorize
    return ScheduleError(
        f"cannot tensorize {loop} of {stage.name} with {getattr(kernel, 'name', kernel)}"
        f"{stage.line('tensorize')}: {problem}"
    )


def computed_text(definition: Definition) -> str:
    values = listing(f"{x} in {x.dtype}" for x in definition.values)
    return f"the {definition.reducer.name} of {values}" if definition.reducer else values
