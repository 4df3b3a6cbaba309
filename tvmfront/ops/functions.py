"""The elementwise functions as users get them: for single values and for whole tensors.

Every public name here becomes one of `tv`'s.
"""

from ..ast import functions as _of_values
from ..ast.table import Op as _Op
from .elementwise import lifted as _lifted

_MATH = {name: _lifted(function) for name, function in _of_values.MATH.items()}

abs = _lifted(_of_values.abs)
arccos = _MATH[_Op.ARCCOS]
arccosh = _MATH[_Op.ARCCOSH]
arcsin = _MATH[_Op.ARCSIN]
arcsinh = _MATH[_Op.ARCSINH]
arctan = _MATH[_Op.ARCTAN]
arctan2 = _MATH[_Op.ARCTAN2]
arctanh = _MATH[_Op.ARCTANH]
cbrt = _MATH[_Op.CBRT]
ceil = _MATH[_Op.CEIL]
clip = _lifted(_of_values.clip)
copysign = _MATH[_Op.COPYSIGN]
cos = _MATH[_Op.COS]
cosh = _MATH[_Op.COSH]
erf = _MATH[_Op.ERF]
exp = _MATH[_Op.EXP]
exp2 = _MATH[_Op.EXP2]
expm1 = _MATH[_Op.EXPM1]
floor = _MATH[_Op.FLOOR]
hypot = _MATH[_Op.HYPOT]
isfinite = _lifted(_of_values.isfinite)
isinf = _lifted(_of_values.isinf)
isnan = _lifted(_of_values.isnan)
log = _MATH[_Op.LOG]
log1p = _MATH[_Op.LOG1P]
log2 = _MATH[_Op.LOG2]
log10 = _MATH[_Op.LOG10]
logical_and = _lifted(_of_values.logical_and)
logical_not = _lifted(_of_values.logical_not)
logical_or = _lifted(_of_values.logical_or)
logical_xor = _lifted(_of_values.logical_xor)
maximum = _lifted(_of_values.maximum)
minimum = _lifted(_of_values.minimum)
power = _lifted(_of_values.power)
round = _MATH[_Op.RINT]
rsqrt = _MATH[_Op.RSQRT]
sigmoid = _MATH[_Op.SIGMOID]
sign = _lifted(_of_values.sign)
signbit = _lifted(_of_values.signbit)
sin = _MATH[_Op.SIN]
sinh = _MATH[_Op.SINH]
sqrt = _MATH[_Op.SQRT]
square = _lifted(_of_values.square)
tan = _MATH[_Op.TAN]
tanh = _MATH[_Op.TANH]
trunc = _MATH[_Op.TRUNC]
where = _lifted(_of_values.where)
