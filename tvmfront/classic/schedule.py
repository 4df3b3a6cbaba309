"""`te.schedule`."""

from ..base.errors import ScheduleError, describe
from .stages import Schedule, Stage
from .tensors import ComputeOp

__all__ = ["AutoInlineInjective", "Schedule", "Stage"]


def AutoInlineInjective(sch: Schedule) -> None:
    """Inlines each intermediate that has no reduction and has been given no directive."""
    if not isinstance(sch, Schedule):
        raise ScheduleError(f"expected a schedule from te.create_schedule, not {describe(sch)}")
    for stage in sch.stages:
        is_injective = isinstance(stage.op, ComputeOp) and not stage.op.reduce_axis
        is_scheduled = stage._loops.relations or stage._marks or stage._place.what != "root"
        if is_injective and not is_scheduled and stage.origin_op not in sch.outputs:
            stage.compute_inline()
