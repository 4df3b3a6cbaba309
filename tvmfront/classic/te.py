"""`te`: tensor expressions and their schedules."""

from . import functions, schedule
from .expressions import const
from .functions import *  # noqa: F403
from .reducers import comm_reducer, max, min, reduce_axis, sum
from .stages import Schedule, Stage, create_schedule, thread_axis
from .tensors import (
    ComputeOp,
    PlaceholderOp,
    ScanOp,
    Tensor,
    compute,
    placeholder,
    scan,
    size_var,
    var,
)

__all__ = [
    "ComputeOp",
    "PlaceholderOp",
    "ScanOp",
    "Schedule",
    "Stage",
    "Tensor",
    "comm_reducer",
    "compute",
    "const",
    "create_schedule",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "scan",
    "schedule",
    "size_var",
    "sum",
    "thread_axis",
    "var",
]
__all__ += functions.__all__
