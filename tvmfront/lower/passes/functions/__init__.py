"""Math functions as branch-free arithmetic, so that they vectorize.

Each keeps to its error in docs/language.md with or without fused multiply-add. Only the products of
`times_plus` fuse, so every copy of a function, vector or scalar, gives the same value.

Before:
    B[0] = exp(A[0])
After:
    _1 = where(A[0] < -104.0, 0.0, where(89.0 < A[0], 89.0, A[0]))
    _2 = fusable(_1 * 1.442695) + 12583166.0
    _3 = fusable((_2 - 12583166.0) * -1.4286068e-06) + (fusable((_2 - 12583166.0) * -0.69314575) + _1)
    _4 = fusable((fusable(0.0013872529 * _3) + 0.0083668735) * _3) + 0.041667424
    _5 = fusable(_3 * _3 * (fusable((fusable(_4 * _3) + 0.16666542) * _3) + 0.49999997))
    _6 = bits_as_int32(_2)
    _7 = bits_as_float32((_6 >> 1) << 23)
    _8 = (fusable((_5 + _3) * _7) + _7) * bits_as_float32((_6 - (_6 >> 1)) << 23)
    B[0] = where(A[0] < -104.0, 0.0, _8)
"""  # noqa: E501

from __future__ import annotations

from collections.abc import Callable

from ....analysis.algebra import Rewriter
from ....analysis.term import Term
from ....ast.table import Op
from ....base.target import Target
from ...ir import Block, rewrite_terms
from . import angles, exponentials, logarithms, powers

_EXPANSIONS: dict[Op, Callable[..., Term]] = {
    Op.named(name): getattr(module, name)
    for module, names in {
        exponentials: "exp exp2 expm1 sinh cosh tanh sigmoid erf",
        logarithms: "log log2 log10 log1p arcsinh arccosh arctanh",
        angles: "sin cos tan arcsin arccos arctan arctan2",
        powers: "power cbrt hypot floor_divide remainder",
    }.items()
    for name in names.split()
}
_ON_VULKAN = (Op.EXP, Op.LOG, Op.TANH, Op.SIGMOID, Op.ERF)
_ON_MICROCONTROLLERS = (*_ON_VULKAN, Op.SIN, Op.COS)


def expand_math_functions(block: Block, target: Target) -> Block:
    def rule(term: Term) -> Term:
        if term.op in _EXPANSIONS and _is_expanded(term, target):
            return _EXPANSIONS[term.op](*term.args)
        if term.op is Op.SIGMOID:
            return exponentials.sigmoid_by_library(term.args[0])
        return term

    return rewrite_terms(block, Rewriter(rule, lambda term: bool(term.args)))


def _is_expanded(term: Term, target: Target) -> bool:
    """CUDA and OpenCL have accurate functions of their own, which suit their machines.

    A microcontroller has no vectors, little flash, and perhaps no unit for float64.
    """
    if target.arch.startswith("cortex-m"):
        return term.dtype == "float32" and term.op in _ON_MICROCONTROLLERS
    if target.kind == "vulkan":
        return term.dtype == "float32" and term.op in _ON_VULKAN
    if term.op is Op.POWER and target.vector_bytes < 32:
        # It works in float64, and two lanes of that are slower than the C library.
        if not powers.is_simple_exponent(term.args[1]):
            return False
    return target.kind == "cpu" and term.dtype in ("float32", "float64")
