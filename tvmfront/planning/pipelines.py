"""Which loops can be pipelined, and which stages such a loop can compute early."""

from __future__ import annotations

from collections.abc import Mapping

from ..analysis.definition import Field
from ..base.errors import ScheduleError
from .nest import Nest


def mark(nest: Nest) -> None:
    stage = nest.stage
    for loop, stages in stage.pipelines.items():
        level = nest.level_of(loop)
        if not (level.kernel and level.loop and level.loop.kind in ("serial", "unroll")):
            raise ScheduleError(
                f"cannot pipeline {loop} of {stage.name}{stage.line('pipeline')}: each block "
                "must run its iterations one after another"
            )
        level.stages = stages


def check(makers: Mapping[Field, Nest]) -> None:
    for nest in dict.fromkeys(makers.values()):
        stage = nest.stage
        for loop in stage.pipelines if nest.role in ("kernel", "team") else ():
            if not any(each.is_pipelined for each in nest.level_of(loop).producers):
                raise ScheduleError(
                    f"the pipeline at {stage.name}.{loop}{stage.line('pipeline')} has nothing to "
                    'fill; make a "shared" cache_read, and compute it at that loop'
                )
        if nest.is_pipelined:
            _check_can_run_early(nest, makers)


def _check_can_run_early(nest: Nest, makers: Mapping[Field, Nest]) -> None:
    level = nest.levels[0].outer()
    inside = (x for x in makers.values() if x.levels[0].path_from(nest.levels[0]) is not None)
    for field in (field for each in inside for field in each.definition.inputs()):
        if field.earlier_values_of or makers.get(field) in level.producers:
            raise ScheduleError(
                f"the pipeline at {level.label} computes {nest.stage.name} early, but that needs "
                f"{field.name}, which is not ready then; inline it, or compute it further out"
            )
