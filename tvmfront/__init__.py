"""tvmfront: define a tensor computation, schedule it, build it, call it."""

from . import schedules
from .ast.compute import compute, scan, scatter
from .ast.evaluate import evaluate
from .ast.expr import Expr, scalar, size, sizes
from .ast.extend import extend
from .ast.functions import abs, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cbrt, ceil, clip, copysign, cos, cosh, erf, exp, exp2, expm1, floor, hypot, isfinite, isinf, isnan, log, log1p, log2, log10, logical_and, logical_not, logical_or, logical_xor, maximum, minimum, power, round, rsqrt, sigmoid, sign, signbit, sin, sinh, sqrt, square, tan, tanh, trunc, where
from .ast.reductions import all, any, argmax, argmin, max, min, prod, reduce_axis, reducer, sum
from .ast.tensor import Tensor, constant, placeholder
from .builder import build
from .errors import AllocationError, BoundsError, BuildError, CallError, DefinitionError, DeviceError, Error, LoadError, ScheduleError
from .runtime.kernel import Kernel
from .scheduling.loops import Loop
from .scheduling.schedule import Schedule
from .scheduling.stage import Stage
from .target import Target

__version__ = "0.1.0"

__all__ = ['AllocationError', 'BoundsError', 'BuildError', 'CallError', 'DefinitionError', 'DeviceError', 'Error', 'Expr', 'Kernel', 'LoadError', 'Loop', 'Schedule', 'ScheduleError', 'Stage', 'Target', 'Tensor', 'abs', 'all', 'any', 'arccos', 'arccosh', 'arcsin', 'arcsinh', 'arctan', 'arctan2', 'arctanh', 'argmax', 'argmin', 'build', 'cbrt', 'ceil', 'clip', 'compute', 'constant', 'copysign', 'cos', 'cosh', 'erf', 'evaluate', 'exp', 'exp2', 'expm1', 'extend', 'floor', 'hypot', 'isfinite', 'isinf', 'isnan', 'log', 'log10', 'log1p', 'log2', 'logical_and', 'logical_not', 'logical_or', 'logical_xor', 'max', 'maximum', 'min', 'minimum', 'placeholder', 'power', 'prod', 'reduce_axis', 'reducer', 'round', 'rsqrt', 'scalar', 'scan', 'scatter', 'schedules', 'sigmoid', 'sign', 'signbit', 'sin', 'sinh', 'size', 'sizes', 'sqrt', 'square', 'sum', 'tan', 'tanh', 'trunc', 'where']
