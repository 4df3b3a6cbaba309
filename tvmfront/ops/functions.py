"""The elementwise functions as users get them: for single values and for whole tensors."""

from ..ast import functions
from ..ast.table import Op
from .elementwise import lifted

MATH = {name: lifted(function) for name, function in functions.MATH.items()}

abs = lifted(functions.abs)
arccos = MATH[Op.ARCCOS]
arccosh = MATH[Op.ARCCOSH]
arcsin = MATH[Op.ARCSIN]
arcsinh = MATH[Op.ARCSINH]
arctan = MATH[Op.ARCTAN]
arctan2 = MATH[Op.ARCTAN2]
arctanh = MATH[Op.ARCTANH]
cbrt = MATH[Op.CBRT]
ceil = MATH[Op.CEIL]
clip = lifted(functions.clip)
copysign = MATH[Op.COPYSIGN]
cos = MATH[Op.COS]
cosh = MATH[Op.COSH]
erf = MATH[Op.ERF]
exp = MATH[Op.EXP]
exp2 = MATH[Op.EXP2]
expm1 = MATH[Op.EXPM1]
floor = MATH[Op.FLOOR]
hypot = MATH[Op.HYPOT]
isfinite = lifted(functions.isfinite)
isinf = lifted(functions.isinf)
isnan = lifted(functions.isnan)
log = MATH[Op.LOG]
log1p = MATH[Op.LOG1P]
log2 = MATH[Op.LOG2]
log10 = MATH[Op.LOG10]
logical_and = lifted(functions.logical_and)
logical_not = lifted(functions.logical_not)
logical_or = lifted(functions.logical_or)
logical_xor = lifted(functions.logical_xor)
maximum = lifted(functions.maximum)
minimum = lifted(functions.minimum)
power = lifted(functions.power)
round = MATH[Op.RINT]
rsqrt = MATH[Op.RSQRT]
sigmoid = MATH[Op.SIGMOID]
sign = lifted(functions.sign)
signbit = lifted(functions.signbit)
sin = MATH[Op.SIN]
sinh = MATH[Op.SINH]
sqrt = MATH[Op.SQRT]
square = lifted(functions.square)
tan = MATH[Op.TAN]
tanh = MATH[Op.TANH]
trunc = MATH[Op.TRUNC]
where = lifted(functions.where)
