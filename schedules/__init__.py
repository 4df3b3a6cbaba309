"""Ready-made schedules: ordinary functions over the public directives.

`default` makes a whole schedule, and `space` lists its choices. The others schedule one tensor,
with the producers that belong with it, in a schedule that you pass, and return that schedule.
"""

from .automatic import default, space
from .contraction import matmul
from .loops import elementwise
from .rows import row_reduction
from .stencils import stencil
from .tensor_cores import tensor_core_matmul

__all__ = [
    "default",
    "elementwise",
    "matmul",
    "row_reduction",
    "space",
    "stencil",
    "tensor_core_matmul",
]
