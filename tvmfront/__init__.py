"""tvmfront: define a tensor computation, schedule it, build it, call it."""

import importlib as _importlib
import typing as _typing

from . import _moved, schedules
from .ast.compute import compute, scan, scatter
from .ast.expr import Expr, scalar, size, sizes
from .ast.extend import extend
from .ast.reductions import reduce_axis, reducer
from .ast.tensor import Tensor, constant, placeholder
from .base.errors import (
    AllocationError,
    BoundsError,
    BuildError,
    CallError,
    DefinitionError,
    DeviceError,
    Error,
    LoadError,
    ScheduleError,
    TuningError,
)
from .base.target import Target
from .building.builder import build
from .directives.loops import Loop
from .directives.micro_kernels import MicroKernel, micro_kernel
from .frameworks.onnx import from_onnx
from .frameworks.pytorch import torch_operator
from .frameworks.pytorch.functions import torch_function
from .frameworks.xla import jax_function
from .jitting.custom_stages import custom
from .jitting.gradients import grad, value_and_grad, vjp
from .jitting.jitted import jit
from .ops.arranging import broadcast_to, concatenate, pad, reshape, stack, transpose
from .ops.attention import attention
from .ops.control import cond, fori_loop, while_loop
from .ops.elementwise import arange, full, stop_gradient
from .ops.functions import *
from .ops.functions import _MATH
from .ops.indexing import take
from .ops.networks import avg_pool2d, conv2d, layer_norm, log_softmax, max_pool2d, softmax
from .ops.products import einsum, matmul
from .ops.reductions import all, any, argmax, argmin, cumsum, max, mean, min, prod, std, sum, var
from .ops.sorting import argsort, sort, top_k
from .profiling.results import Profile
from .records.trials import Trial
from .reference.evaluate import evaluate
from .runtime.device_arrays import DeviceArray, Event
from .runtime.devices import Device, device, devices
from .runtime.kernel import Kernel
from .runtime.loading import load
from .runtime.plugins import Driver
from .scheduling.schedule import Schedule
from .scheduling.stage import Stage

if _typing.TYPE_CHECKING:
    from . import threads, tile
    from .exporting.library import export
    from .lower.watching import watch
    from .tuning.tuner import Tuning, tune
else:
    # Imported on first use, so that a process that only calls cached kernels starts sooner.
    _LATE = {"export": ".exporting.library", "tune": ".tuning.tuner", "Tuning": ".tuning.tuner"}
    _LATE["watch"] = ".lower.watching"

    def __getattr__(name):
        if name in ("threads", "tile") or name in _moved.MOVED:
            return _importlib.import_module(f".{name}", __name__)
        if name in _MATH and name != "rint":  # A row of the table that is not listed here.
            return _MATH[name]
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(_LATE[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "AllocationError",
    "BoundsError",
    "BuildError",
    "CallError",
    "DefinitionError",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Driver",
    "Error",
    "Event",
    "Expr",
    "Kernel",
    "LoadError",
    "Loop",
    "MicroKernel",
    "Profile",
    "Schedule",
    "ScheduleError",
    "Stage",
    "Target",
    "Tensor",
    "Trial",
    "Tuning",
    "TuningError",
    "abs",
    "all",
    "any",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argsort",
    "attention",
    "avg_pool2d",
    "broadcast_to",
    "build",
    "cbrt",
    "ceil",
    "clip",
    "compute",
    "concatenate",
    "cond",
    "constant",
    "conv2d",
    "copysign",
    "cos",
    "cosh",
    "cumsum",
    "custom",
    "device",
    "devices",
    "einsum",
    "erf",
    "evaluate",
    "exp",
    "exp2",
    "expm1",
    "export",
    "extend",
    "floor",
    "fori_loop",
    "from_onnx",
    "full",
    "grad",
    "hypot",
    "isfinite",
    "isinf",
    "isnan",
    "jax_function",
    "jit",
    "layer_norm",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "micro_kernel",
    "min",
    "minimum",
    "pad",
    "placeholder",
    "power",
    "prod",
    "reduce_axis",
    "reducer",
    "reshape",
    "round",
    "rsqrt",
    "scalar",
    "scan",
    "scatter",
    "schedules",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "size",
    "sizes",
    "softmax",
    "sort",
    "sqrt",
    "square",
    "stack",
    "std",
    "stop_gradient",
    "sum",
    "take",
    "tan",
    "tanh",
    "threads",
    "tile",
    "top_k",
    "torch_function",
    "torch_operator",
    "transpose",
    "trunc",
    "tune",
    "value_and_grad",
    "var",
    "vjp",
    "watch",
    "where",
    "while_loop",
]
