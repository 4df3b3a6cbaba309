"""Contractions, such as matmul and convolution: which kind of tile suits one on a CPU.

Each kind has a file: `vector_tiles.py`, `streamed_tiles.py` and `matrix_tiles.py`. The steps that
they share are in `contraction_loops.py`, and the sizes in `contraction_sizes.py`.
"""

from __future__ import annotations

from ..base.errors import ScheduleError
from ..base.target import Target
from ..costs.model import Model
from ..directives.loops import Loop
from ..runtime.devices import TargetLike, resolve
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage, StageLike
from .choices import Choices
from .contraction_loops import Job
from .forms import Contraction, contraction_in, with_axes
from .gpu import contractions as on_gpus
from .gpu.threads import Setting
from .graph import Graph, count
from .loops import require, stage_of
from .matrix_tiles import schedule_matrix_tiles, suits_matrices
from .streamed_tiles import is_streamed, schedule_streamed_tiles
from .vector_tiles import is_small_and_deep, schedule_in_parts, schedule_vector_tiles

_REPAYS_SCATTERED_STORES = 256


def matmul(s: Schedule, tensor: StageLike, target: TargetLike = "cpu") -> Schedule:
    """For a reduction in which each operand is reused along an axis that the other one has."""
    stage = require(stage_of(s, tensor), "reduction", "matmul")
    form = contraction_in(stage, stage.summary, any_size=True)
    if form is None:
        raise ScheduleError(
            f"schedules.matmul is for a contraction, such as C[i, j] reduced over k from A[i, k] "
            f"and B[k, j], and {stage.name} has another form"
        )
    if (machine := resolve(target)).kind == "cpu":
        schedule_contraction(Graph(s), form, stage, stage.axes, machine, Choices())
    else:
        on_gpus.schedule_contraction(Setting(Model(s, machine), Choices()), form, stage, stage.axes)
    return s


def schedule_contraction(
    graph: Graph,
    form: Contraction,
    host: Stage,
    axes: tuple[Loop | None, ...],
    target: Target,
    choices: Choices,
) -> list[Stage]:
    """`host` is the stage itself, or one that reads each element once, at its own `axes`.

    Returns the producers that it has scheduled too.
    """
    s, stage = graph.schedule, form.stage
    if not host.is_placed:
        form = _best_way_round(form, target, choices)
    job = Job(graph, form, host, axes, target, choices)
    if suits_matrices(form, target) and choices.whether(stage, "matrix_tile"):
        return schedule_matrix_tiles(job)
    if is_streamed(s, form) and choices.whether(stage, "stream"):
        return schedule_streamed_tiles(job)
    if host is stage and is_small_and_deep(form, target) and choices.whether(stage, "in_parts"):
        schedule_in_parts(s, form, target, choices)
        return []
    return schedule_vector_tiles(job)


def _best_way_round(form: Contraction, target: Target, choices: Choices) -> Contraction:
    """Vectors are best loaded from a packed copy, which a sliding window cannot have.

    The other way round, the results are stored one by one, which only a long reduction repays.
    """
    stage, summary = form.stage, form.summary
    other = with_axes(stage, summary, form.columns, form.rows)
    if form.packable or other is None or other.packable != other.right:
        return form
    long = count(summary, stage.reduce_axes) >= _REPAYS_SCATTERED_STORES
    whole = count(summary, [other.columns]) % (2 * target.lanes(summary.dtypes[0])) == 0
    return other if choices.whether(stage, "other_way_round", long and whole) else form
