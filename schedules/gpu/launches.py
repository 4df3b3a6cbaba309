"""Which stages share a launch, and the search among the shapes of its blocks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...base.target import Target
from ...costs.model import Sketch
from ...directives.loops import Loop
from ...scheduling.stage import Stage
from ..choices import Key, Weighing
from ..forms import Contraction, contraction_in, epilogue_of
from ..graph import Graph, count
from ..loops import vector_axis
from ..rows import row_group
from ..search import Attempt, Search, decisions
from ..stencils import is_local, stencil_group
from .contractions import schedule_contraction
from .plain import schedule_plain
from .reductions import schedule_reduction
from .rows import LONGEST_HELD_ROW, schedule_rows
from .scans import schedule_scan
from .scatters import schedule_scatter
from .stencils import schedule_stencils
from .threads import ENOUGH_BLOCKS, MOST_THREADS, WIDEST_ITEM, Setting

_FORMS = ("fuse_rows", "epilogue", "fuse_stencils", "register_tile", "tensor_cores", "tiles")
_TILES = ("rows", "columns")
# The rules suit these to any sizes, and a guess at the sizes is no ground for changing them.
_WAYS, _SHAPES = ("along_terms",), ("part", "flatten", "lanes", "width", "threads")
# What a change must save, of the estimate.
_GAIN = 0.02
# Starting a launch takes most of this.
_NEGLIGIBLE_CYCLES = 4500
# An array of this many elements must have enough blocks.
_LARGE = 1_000_000


class _Company(NamedTuple):
    """The ways in which a stage's producers could share its launch."""

    rows: tuple[list[Stage], int] | None = None
    epilogue: tuple[Contraction, tuple[Loop | None, ...]] | None = None
    stencils: Sequence[Stage] = ()


class LaunchSearch(Search):
    weighed = (*_FORMS, *_TILES, *_WAYS, *_SHAPES)

    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target)
        self._company = functools.cache(self._company_of)

    def _reach(self, stage: Stage) -> list[Stage]:
        rows, epilogue, stencils = self._company(stage)
        others = [*(rows[0] if rows else ()), *([epilogue[0].stage] if epilogue else ()), *stencils]
        return list(dict.fromkeys([stage, *others]))

    def _company_of(self, stage: Stage) -> _Company:
        graph, summary = self._graph, self._graph.summaries[stage]
        if summary.kind in ("scan", "scatter") or contraction_in(stage, summary):
            return _Company()
        rows, epilogue = row_group(graph, stage), epilogue_of(graph, stage)
        stencils = stencil_group(graph, stage) if stage.axes and is_local(stage, summary) else []
        has_windows = any(not graph.summaries[x].inner for x in stencils[1:])
        return _Company(
            rows if rows and self._fits(rows[0]) and not self._has_few_long_rows(*rows) else None,
            epilogue
            if epilogue and not summary.checks and self._fits([stage, epilogue[0].stage])
            else None,
            stencils if has_windows and self._fits(stencils) else (),
        )

    def _has_few_long_rows(self, group: Sequence[Stage], rank: int) -> bool:
        """A block would read such a row again for each stage, so sharing it adds no reads."""
        summaries = self._graph.summaries
        rows = count(summaries[group[0]], group[0].axes[:rank])
        lengths = (count(summaries[x], (*x.axes[rank:], *x.reduce_axes)) for x in group)
        length = max((n for n in lengths if n < math.inf), default=0)
        return rows < ENOUGH_BLOCKS and length > LONGEST_HELD_ROW and rows * length >= _LARGE

    def _fits(self, group: Sequence[Stage]) -> bool:
        """Whether a launch has room for the arrays of these stages, and their threads' totals."""
        summaries, target = [self._graph.summaries[stage] for stage in group], self._target
        arrays = {read.tensor for each in summaries for read in each.reads}
        results = sum(len(each.dtypes) for each in summaries)
        totals = (
            sum(x.states for x in summaries) * WIDEST_ITEM * min(MOST_THREADS, target.max_threads)
        )
        return len(arrays) + results + 2 <= target.max_buffers and totals <= target.shared_bytes

    def _members(self, reach: list[Stage], sketch: Sketch, choices: Weighing) -> list[Stage]:
        stage, setting = reach[0], Setting(self._model, choices)
        if self._graph.summaries[stage].inner:
            stage.compute_root()
        members = self._together(setting, stage) if len(reach) > 1 else []
        if not members:
            self._alone(setting, stage)
        members = members or [stage]
        # What a stage has absorbed has no loops of its own.
        has_absorbed = stage.summary.kind != self._graph.summaries[stage].kind
        for member in members[:1] if has_absorbed else members:
            sketch.add(member)
        return members

    def _together(self, setting: Setting, stage: Stage) -> list[Stage]:
        (rows, epilogue, stencils), choices = self._company(stage), setting.choices
        if rows and choices.whether(stage, "fuse_rows"):
            schedule_rows(setting, self._graph, *rows)
            return rows[0]
        if epilogue and choices.whether(epilogue[0].stage, "epilogue"):
            if schedule_contraction(setting, epilogue[0], stage, epilogue[1]):
                return [stage, epilogue[0].stage]
        if stencils and choices.whether(stage, "fuse_stencils"):
            position = vector_axis(self._graph.summaries[stage], stage.axes)
            schedule_stencils(setting, stage, position, stencils[1:])
            return list(stencils)
        return []

    def _alone(self, setting: Setting, stage: Stage) -> None:
        """What has irregular loops, or stages inside it, keeps the default binding."""
        graph, s, summary = self._graph, setting.schedule, self._graph.summaries[stage]
        form = contraction_in(stage, summary)
        producers = (s[read.stage] for read in summary.reads if read.stage)
        if form and setting.choices.whether(stage, "register_tile"):
            schedule_contraction(setting, form, stage, stage.axes)
        elif summary.kind == "scan":
            schedule_scan(setting, stage, summary)
        elif summary.in_bounds or summary.from_data:
            return
        elif summary.kind == "scatter":
            schedule_scatter(setting, stage, summary)
        elif summary.kind == "reduction":
            schedule_reduction(setting, stage, summary)
        elif summary.kind == "plain" and not any(map(graph.follows_its_reader, producers)):
            schedule_plain(setting, stage, summary)

    def _best(self, reach: list[Stage]) -> Attempt:
        best = self._attempt(reach, {})
        is_known = all(None not in self._graph.summaries[x].typical.values() for x in reach)
        shapes = (*_TILES, *(_SHAPES if is_known else ()))
        best = self._improved(
            reach, best, _FORMS if len(reach) > 1 or best.cycles > _NEGLIGIBLE_CYCLES else ()
        )
        if best.cycles < _NEGLIGIBLE_CYCLES:
            return best
        tuned = self._improved(reach, self._improved(reach, best, shapes), _WAYS * is_known)
        return tuned if tuned is best else self._improved(reach, tuned, shapes)

    def _improved(self, reach: list[Stage], best: Attempt, kinds: Sequence[str]) -> Attempt:
        """The model is least sure of a nearly empty device, so a large stage must fill it."""
        works = [self._model.work(stage)[0] for stage in reach]
        sizes = (min(math.prod(x.extents), math.prod(y.shape)) for x in works for y in x.accesses)
        enough = ENOUGH_BLOCKS if kinds is not _FORMS and max(sizes) >= _LARGE else 0

        def change(key: Key, value: Any) -> None:
            nonlocal best
            other = self._changed(reach, best, key, value)
            fuller = min(other.tasks, enough) - min(best.tasks, enough)
            if max(other.tasks, best.tasks) < enough or not fuller:
                fuller = other.gain_over(best) > _GAIN * best.cycles
            best = other if fuller > 0 else best

        for key in decisions(lambda: best, kinds):
            for value in best.decisions.options[key]:
                if value != best.decisions.values[key]:
                    change(key, value)
        return best

    def _changed(
        self, reach: list[Stage], old: Attempt, key: Key, value: Any, afresh: bool = False
    ) -> Attempt:
        """After a change of form, the rules make the later choices again."""
        values = old.decisions.values
        if key.what in (*_FORMS, *_WAYS, "part"):
            values = dict(list(values.items())[: list(values).index(key)])
        return self._attempt(reach, {**values, key: value})
