"""`np.linalg`'s factorizations. Each takes a panel at a time, so most of its work is products."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..ast import functions
from ..ast.compute import compute
from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from . import shapes, updates
from .arranging import broadcast_to, concatenate, reshape, stack
from .complexes import Complex, as_complex, is_complex
from .control import fori_loop
from .creating import arange, asarray, eye, zeros
from .elementwise import as_floats, astype, at, checked, copy, with_gradient
from .indexing import take_along_axis
from .patterns import diagonal, tril, triu
from .products import vecmat
from .putting import put_along_axis

_PANEL, _TINY = 48, 4


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _square(x: object, name: str) -> Any:
    a = asarray(x) if is_complex(x) else as_floats(x)
    if a.dtype in dtypes.HALVES:
        raise DefinitionError(f"np.linalg.{name} takes float32 or float64, not {a.dtype}")
    if a.ndim < 2 or shapes.unified(*a.shape[-2:]) is None:
        raise DefinitionError(f"{name} takes square matrices, not shape {shapes.texts([a.shape])}")
    return a


def _as_real(z: Any, columns: int) -> Tensor:
    """Each element as the first `columns` of the real matrix that multiplies as it does."""
    z, (*batch, m, n) = as_complex(z), z.shape
    rows = [stack(row[:columns], -1) for row in ([z.real, -z.imag], [z.imag, z.real])]
    return reshape(stack(rows, -3), [*batch, 2 * m, columns * n])


def _as_complex(x: Tensor, model: Any, columns: int) -> Complex:
    *_, m, n = model.shape
    parts = (x[..., k::2, ::columns] for k in (0, 1))
    return Complex(*(copy(broadcast_to(part, [*x.shape[:-2], m, n])) for part in parts))


def _each(start: Any, stop: Any, work: Callable[[Any], None]) -> None:
    """A compiled loop, whose body writes to arrays from outside it."""
    fori_loop(start, stop, lambda index, _: work(index), None)


def _by_panels(n: Any, work: Callable[[Any, Any], None]) -> None:
    if shapes.turns_out(n <= _PANEL):
        return work(0, n)
    count = (n + (_PANEL - 1)) // _PANEL
    return _each(0, count, lambda k: work(k * _PANEL, functions.minimum((k + 1) * _PANEL, n)))


def _less(x: Any, a: Any, b: Any) -> Any:
    """`x - a @ b`, with no product to compile if there is only one panel."""
    return x if isinstance(a.shape[-1], int) and not a.shape[-1] else x - a @ b


def _with_writes(function: Callable[..., Any]) -> Callable[..., Any]:
    """It may write to the tensors that it makes, even outside `tv.jit`."""
    return lambda *given: updates.called(lambda: function(*given), [], [])


@_with_writes
def _upper_factor(a: Tensor) -> Tensor:
    u = zeros(a.shape, a.dtype)

    def factor_panel(j: Any, e: Any) -> None:
        panel = _less(a[..., j:, j:e].mT, u[..., :j, j:e].mT, u[..., :j, j:])

        def factor_row(t: Any) -> None:
            row = panel[..., t - j, t - j :] - vecmat(u[..., j:t, t], u[..., j:t, t:])
            u[..., t, t:] = row * (1 / np.sqrt(row[..., 0, None]))

        _each(j, e, factor_row)

    _by_panels(a.shape[-1], factor_panel)
    return u  # type: ignore[no-any-return]


def cholesky(x: object, upper: bool = False) -> Any:
    a = _square(x, "cholesky")
    if upper:
        return cholesky(a.mT).mT
    if is_complex(a):
        hermitian = Complex(a.real, tril(a.imag, -1))
        return _as_complex(cholesky(_as_real(hermitian, 2)), a, 2)

    def back(g: Tensor) -> list[Tensor]:
        inner = result.mT @ tril(g)
        inner = tril(inner) - inner * eye(a.shape[-1], dtype=a.dtype) / 2
        s = solve(result.mT, solve(result.mT, inner).mT)
        return [tril(s) + triu(s, 1).mT]

    u = _upper_factor(a)
    faults = (~(diagonal(u, 0, -2, -1) > 0)).any(-1).sum()
    lower = checked(u.mT, faults, "matrices that are not positive definite", "cholesky")
    result = with_gradient(lower, [a], back)
    return result


@_with_writes
def _eliminated(w: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss's upper triangle of a matrix that is at least as wide as high, and its pivots' rows.

    This is Crout's order. `factors` has the multipliers, with a row for each column of `w`.
    """
    *batch, n, _ = w.shape
    u, factors = zeros(w.shape, w.dtype), zeros([*batch, n, n], w.dtype)
    order = copy(broadcast_to(arange(n), [*batch, 1, n]))

    def rows_of(x: Any, places: Any) -> Any:
        return take_along_axis(x, places.mT.clip(0, n - 1), -2)

    def eliminate_panel(j: Any, e: Any) -> None:
        given = rows_of(w[..., j:e], order[..., j:]).mT
        factors[..., j:e, j:] = _less(given, u[..., :j, j:e].mT, factors[..., :j, j:])

        def eliminate(t: Any) -> None:
            factors[..., t, t:] -= vecmat(u[..., j:t, t], factors[..., j:t, t:])
            best = (abs(factors[..., t, None, t:]).argmax(-1, keepdims=True) + t).clip(0, n - 1)
            for x in factors[..., :e, :], order:
                own, other = copy(x[..., t, None]), take_along_axis(x, best)
                put_along_axis(x, best, own, -1)
                x[..., t, None] = other
            pivot = copy(factors[..., t, t, None])
            rest = factors[..., t:e, t] - vecmat(factors[..., j:t, t], u[..., j:t, t:e])
            u[..., t, t:e] = np.where(arange(e - t) == 0, pivot, rest)
            factors[..., t, t:] *= 1 / np.where(pivot == 0, 1, pivot)

        _each(j, e, eliminate)
        given = rows_of(w[..., e:], order[..., j:e])
        right = _less(given, factors[..., :j, j:e].mT, u[..., :j, e:])

        def substitute(t: Any) -> None:
            u[..., t, e:] = right[..., t - j, :] - vecmat(factors[..., j:t, t], u[..., j:t, e:])

        _each(j, e, substitute)

    _by_panels(n, eliminate_panel)
    return u, order[..., 0, :]


def _solved_in_registers(a: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """For tiny matrices, all the steps in one stage. It also says which have no inverse."""
    n, (*batch, _, columns) = int(a.shape[-1]), right.shape

    def solution(*i: Expr) -> list[Any]:
        b = i[:-1]
        rows = [
            [*(at(a, [*b, r, c]) for c in range(n)), at(right, [*b, r, i[-1]])] for r in range(n)
        ]
        for t in range(n):
            for r in range(t + 1, n):
                better, pair = abs(rows[r][t]) > abs(rows[t][t]), (rows[t], rows[r])
                rows[r], rows[t] = (
                    [*map(functools.partial(functions.where, better), *pair[::k])] for k in (1, -1)
                )
            for r in range(t + 1, n):
                factor = rows[r][t] * (1 / rows[t][t])
                rows[r] = [x - factor * y for x, y in zip(rows[r], rows[t], strict=True)]
        found: list[Any] = []
        for t, row in reversed([*enumerate(rows)]):
            rest = functools.reduce(operator.sub, map(operator.mul, row[t + 1 : n], found), row[n])
            found.insert(0, rest * (1 / row[t]))
        return [*found, functools.reduce(operator.or_, (rows[t][t] == 0 for t in range(n)))]

    *unknowns, singular = compute([*batch, columns], solution, "solve")
    return stack(unknowns, -2), singular


@_with_writes
def _substituted(lower: Tensor, right: Tensor) -> Tensor:
    """Solves a triangular system."""
    y = zeros(right.shape, right.dtype)

    def solve_panel(j: Any, e: Any) -> None:
        rest = _less(right[..., j:e, :], lower[..., j:e, :j], y[..., :j, :])

        def solve_row(t: Any) -> None:
            row = rest[..., t - j, :] - vecmat(lower[..., t, j:t], y[..., j:t, :])
            y[..., t, :] = row * (1 / lower[..., t, t, None])

        _each(j, e, solve_row)

    _by_panels(lower.shape[-1], solve_panel)
    return y  # type: ignore[no-any-return]


def solve(x: object, b: object) -> Any:
    a, right = _square(x, "solve"), asarray(b) if is_complex(b) else as_floats(b)
    if right.ndim == 1:
        return solve(a, right[:, None])[..., 0]
    if not right.ndim or shapes.unified(n := a.shape[-1], right.shape[-2]) is None:
        raise DefinitionError(f"solve cannot take shapes {shapes.texts([a.shape, right.shape])}")
    if is_complex(a) or is_complex(right):
        return _as_complex(solve(_as_real(a, 2), _as_real(right, 1)), right, 1)
    batch = shapes.broadcast([a.shape[:-2], right.shape[:-2]], "solve")
    dtype = dtypes.promote(a.dtype, right.dtype)
    a, right = (astype(broadcast_to(y, [*batch, n, y.shape[-1]]), dtype) for y in (a, right))
    if shapes.turns_out((n > 0) & (n <= _TINY)):
        found, singular = _solved_in_registers(a, right)
    else:
        u, _ = _eliminated(concatenate([a, right], -1))
        # Upside down, an upper triangle is a lower one.
        found = _substituted(u[..., ::-1, :n][..., ::-1], u[..., ::-1, n:])[..., ::-1, :]
        singular = diagonal(u, 0, -2, -1) == 0

    def back(g: Tensor) -> list[Tensor]:
        of_right = solve(a.mT, g)
        return [-(of_right @ result.mT), of_right]

    found = checked(found, singular.any(-1).sum(), "singular matrices", "solve")
    result = with_gradient(found, [a, right], back)
    return result


def inv(x: object) -> Any:
    a = _square(x, "inv")
    return solve(a, eye(a.shape[-1], dtype=a.real.dtype))


def _pivots(x: object, name: str) -> tuple[Tensor, Any, Any]:
    """The matrices, their pivots, and the sign of the order that those were found in."""
    a = _square(x, name)
    u, order = _eliminated(a)
    swaps = triu(order[..., :, None] > order[..., None, :]).sum((-2, -1))
    return a, diagonal(u, 0, -2, -1), astype(1 - swaps % 2 * 2, a.dtype)


def det(x: object) -> Tensor:
    a, pivots, sign = _pivots(x, "det")
    # In logarithms, as in NumPy, it would not be exact for small whole numbers.
    value = astype(astype(pivots, "float64").prod(-1) * sign + 0.0, a.dtype)
    result = with_gradient(value, [a], lambda g: [(g * result)[..., None, None] * inv(a).mT])
    return result


def slogdet(x: object) -> SlogdetResult:
    a, pivots, sign = _pivots(x, "slogdet")
    size = np.log(abs(pivots)).sum(-1)
    return SlogdetResult(
        with_gradient(np.sign(pivots).prod(-1) * sign + 0.0, [], lambda _: []),
        with_gradient(size, [a], lambda g: [g[..., None, None] * inv(a).mT]),
    )


def matrix_power(x: object, n: Any) -> Any:
    a, count = asarray(x), shapes.integer(n, "the power of a matrix")
    if a.ndim < 2 or shapes.unified(*a.shape[-2:]) is None:
        raise DefinitionError(f"only a square matrix has powers, not {shapes.texts([a.shape])}")
    if count < 0:
        return matrix_power(inv(a), -count)
    if count < 2:
        return a if count else np.zeros_like(a) + eye(a.shape[-1], dtype=a.real.dtype)
    even = matrix_power(a @ a, count // 2)
    return even @ a if count % 2 else even
