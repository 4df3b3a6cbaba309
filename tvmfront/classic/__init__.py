"""TVM's tensor-expression API from before 0.20, on tvmfront.

An old script needs only new imports: `import tvmfront.classic as tvm` and
`from tvmfront.classic import te`.
"""

from typing import TYPE_CHECKING

from ..base.errors import Error as TVMError
from . import contrib, nd, runtime, target, te, testing, tir, transform
from .driver import build, lower
from .missing import explaining_missing, refuse
from .nd import cpu, cuda, device, opencl, vulkan

__all__ = [
    "TVMError",
    "build",
    "cl",
    "context",
    "contrib",
    "cpu",
    "cuda",
    "device",
    "gpu",
    "lower",
    "nd",
    "opencl",
    "runtime",
    "target",
    "te",
    "testing",
    "tir",
    "transform",
    "vulkan",
]

cl, context, gpu = opencl, device, cuda

for _module in contrib, contrib.cc, contrib.utils, nd, runtime, target, testing, tir, transform:
    explaining_missing(_module.__name__.replace(__name__, "tvm"))(_module)
explaining_missing("te")(te)
explaining_missing("te.schedule")(te.schedule)

if not TYPE_CHECKING:

    def __getattr__(name):
        # Before TVM 0.7, the names of `te` were at the top level.
        return getattr(te, name) if name in te.__all__ and name.islower() else refuse("tvm", name)
