"""`np.linalg`'s factorizations. Each takes a panel at a time, so most of its work is products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ast import functions, reductions
from ..ast.compute import scan
from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from . import shapes
from .arranging import broadcast_to, concatenate, reshape, stack
from .complexes import Complex, as_complex, is_complex
from .control import fori_loop
from .creating import arange, asarray, eye, zeros
from .elementwise import as_floats, astype, at, checked, copy, full, with_gradient
from .indexing import take_along_axis
from .patterns import diagonal, tril, triu

_PANEL = 48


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


def _by_panels(n: Any, work: Callable[..., None], *arrays: Tensor) -> Sequence[Tensor]:
    """`work(start, stop, *arrays)` writes to the arrays."""

    def body(panel: Expr, state: Sequence[Tensor]) -> Sequence[Tensor]:
        work(panel * _PANEL, functions.minimum((panel + 1) * _PANEL, n), *state)
        return state

    result: Sequence[Tensor] = fori_loop(0, (n + (_PANEL - 1)) // _PANEL, body, arrays)
    return result


def _row_by_row(shape: Sequence[Any], row: Callable[..., Expr], name: str) -> Tensor:
    """`row(dot, b, t, j)` is element j of row t, and `dot(f)` sums `f(rows, k)` for k below t."""

    def step(rows: Tensor, *i: Expr) -> Expr:
        def dot(term: Callable[[Tensor, Expr], Expr]) -> Expr:
            return reductions.sum(term(rows, k := reductions.reduce_axis(i[-2])), k)

        return row(dot, i[:-2], *i[-2:])

    result: Tensor = scan(shape, lambda *i: row(lambda _: 0, i[:-1], 0, i[-1]), step, -2, name)
    return result


def _substituted(lower: Tensor, right: Tensor) -> Tensor:
    """Solves a small triangular system."""

    def row(dot: Any, b: Sequence[Expr], t: Any, j: Expr) -> Any:
        known = dot(lambda x, k: at(lower, [*b, t, k]) * x[(*b, k, j)])
        return (at(right, [*b, t, j]) - known) / at(lower, [*b, t, t])

    return _row_by_row(right.shape, row, "substitute")


def _upper_factor(panel: Tensor) -> Tensor:
    """The first rows of a Cholesky factor, from those of its matrix."""

    def row(dot: Any, b: Sequence[Expr], t: Any, j: Expr) -> Any:
        def rest(column: Any) -> Any:
            return at(panel, [*b, t, column]) - dot(lambda u, k: u[(*b, k, t)] * u[(*b, k, column)])

        return functions.where(j >= t, rest(j) * (1 / functions.sqrt(rest(t))), 0)

    return _row_by_row(panel.shape, row, "factor")


def cholesky(x: object, upper: bool = False) -> Any:
    a = _square(x, "cholesky")
    if upper:
        return cholesky(a.mT).mT
    if is_complex(a):
        hermitian = Complex(a.real, tril(a.imag, -1))
        return _as_complex(cholesky(_as_real(hermitian, 2)), a, 2)

    def work(j: Any, e: Any, u: Any) -> None:
        panel = a[..., j:, j:e].mT - u[..., :j, j:e].mT @ u[..., :j, j:]
        u[..., j:e, j:] = _upper_factor(panel)

    def back(g: Tensor) -> list[Tensor]:
        inner = result.mT @ tril(g)
        inner = tril(inner) - inner * eye(a.shape[-1], dtype=a.dtype) / 2
        s = solve(result.mT, solve(result.mT, inner).mT)
        return [tril(s) + triu(s, 1).mT]

    (u,) = _by_panels(a.shape[-1], work, zeros(a.shape, a.dtype))
    faults = (~(diagonal(u, 0, -2, -1) > 0)).any(-1).sum()
    lower = checked(u.mT, faults, "matrices that are not positive definite", "cholesky")
    result = with_gradient(lower, [a], back)
    return result


def _eliminated(w: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss's upper triangle of a matrix that is at least as wide as high, and its pivots' rows.

    No row moves. A pivot's row just stops being `free`, and its later multipliers are 0.
    """
    *batch, n, _ = w.shape

    def work(j: Any, e: Any, *arrays: Any) -> None:
        u, factors, order, _ = arrays
        panel = w[..., j:e].mT - u[..., :j, j:e].mT @ factors[..., :j, :]

        def eliminate(t: Any, state: Sequence[Any]) -> Sequence[Any]:
            u, factors, order, free = state
            column = panel[..., t - j, :] - np.vecmat(u[..., j:t, t], factors[..., j:t, :])
            row = np.where(free, abs(column), -1).argmax(-1, keepdims=True)
            pivot = take_along_axis(column, row)
            order[..., t] = row[..., 0]
            factors[..., t, :] = np.where(free, column / np.where(pivot == 0, 1, pivot), 0)
            free &= arange(n) != row
            own, above = (
                take_along_axis(x, row[..., None])[..., 0] for x in (panel, factors[..., j:t, :])
            )
            rest = own - np.vecmat(above, u[..., j:t, j:e])
            u[..., t, j:e] = np.where(arange(e - j) == t - j, pivot, rest)
            return state

        for own, new in zip(arrays, fori_loop(j, e, eliminate, arrays), strict=True):
            own[...] = new
        rows = order[..., j:e]
        lower = take_along_axis(factors[..., :e, :], rows[..., None, :]).mT
        right = take_along_axis(w[..., e:], rows[..., None], -2) - lower[..., :j] @ u[..., :j, e:]
        u[..., j:e, e:] = _substituted(lower[..., j:e], right)

    start = zeros(w.shape, w.dtype), zeros([*batch, n, n], w.dtype), zeros([*batch, n], "int64")
    u, _, order, _ = _by_panels(n, work, *start, full([*batch, n], True))
    return u, order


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
    u, _ = _eliminated(concatenate([a, right], -1))
    # Upside down, an upper triangle is a lower one.
    lower, known = u[..., ::-1, :n][..., ::-1], u[..., ::-1, n:]

    def work(j: Any, e: Any, y: Any) -> None:
        rest = known[..., j:e, :] - lower[..., j:e, :j] @ y[..., :j, :]
        y[..., j:e, :] = _substituted(lower[..., j:e, j:e], rest)

    def back(g: Tensor) -> list[Tensor]:
        of_right = solve(a.mT, g)
        return [-(of_right @ result.mT), of_right]

    (y,) = _by_panels(n, work, zeros(right.shape, dtype))
    faults = (diagonal(u, 0, -2, -1) == 0).any(-1).sum()
    found = checked(y[..., ::-1, :], faults, "singular matrices", "solve")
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
