"""What `tensorize` asks of a stage, whether with a micro-kernel or with tensor cores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..analysis.definition import Definition
from ..analysis.term import TRUE
from ..errors import ScheduleError, listing
from ..target import Target
from .loops import Loop
from .micro_kernels import MicroKernel

if TYPE_CHECKING:
    from .nest import Nest


def replaced_on(nest: Nest, target: Target) -> tuple[Loop, MicroKernel | str] | None:
    """What `tensorize` was given, unless that does not suit `target`."""
    if nest.stage._tensorize is None:
        return None
    kernel = nest.stage._tensorize[1]
    has_tensor_cores = target._compute_capability >= 70
    if not (has_tensor_cores if isinstance(kernel, str) else kernel._code.suits(target)):
        return None
    for loop in (x for x, kind in nest.stage._kinds.items() if kind == "vectorize"):
        raise refusal(nest, f"it would replace the lanes of {loop}, which has vectorize")
    return nest.stage._tensorize


def refusal(nest: Nest, problem: str) -> ScheduleError:
    stage = nest.stage
    assert stage._tensorize is not None
    loop, kernel = stage._tensorize
    return ScheduleError(
        f"cannot tensorize {loop} of {stage.name} with {getattr(kernel, 'name', kernel)}"
        f"{stage._line('tensorize')}: {problem}"
    )


def require_plain_loops(nest: Nest) -> None:
    own = nest.definition
    if own.checks or own.condition is not TRUE or nest.update_guards:
        raise refusal(nest, "the stage checks indices, or leaves out terms, as it goes")
    for loop in nest.loops[nest.tensorized_depth :]:
        if loop.kind not in ("serial", "unroll"):
            raise refusal(nest, f"it would replace {loop.var}, which has {loop.kind}")


def computed_text(definition: Definition) -> str:
    values = listing(f"{x} in {x.dtype}" for x in definition.values)
    return f"the {definition.reducer.name} of {values}" if definition.reducer else values
