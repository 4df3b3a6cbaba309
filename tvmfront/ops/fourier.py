"""`np.fft`. A CPU runs `fourier.c`. Elsewhere, a transform is products with small matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast import functions, reductions, tracer
from ..ast.expr import Expr, NoValueError, settled, subexpressions
from ..ast.tensor import Tensor, constant
from ..base import dtypes, trees
from ..base.errors import DefinitionError, describe
from . import shapes
from .arranging import moveaxis, reshaped
from .complexes import Complex, as_complex, from_pairs, is_complex
from .custom import custom_stage, own_c_function
from .elementwise import as_floats, as_tensor, astype, at, made, view, with_gradient

# The longest transform that is one product, and the largest prime that is done directly.
_RADIX, _LARGEST_PRIME = 16, 127
# With fewer transforms than this side by side, one that is long is cut into many.
_ENOUGH, _LONG = 8, 256
# Beyond this length, those that are side by side would not stay in the cache.
_TOO_LONG = 1 << 14


def _factors(n: int) -> list[int]:
    """As few as the radix allows, and as even as can be."""
    primes, p = [], 2
    while n > 1:
        p = p if p * p <= n else n
        while n % p == 0:
            primes.append(p)
            n //= p
        p += 1
    for count in range(1, len(primes) + 1):
        factors = [1] * count
        for p in reversed(primes):
            factors[factors.index(min(factors))] *= p
        if all(x <= _RADIX or x in primes for x in factors):
            return sorted(factors)
    return [1]


def _turns(steps: Any, n: int) -> Any:
    """`exp(2 pi i steps / n)`, exact at every quarter of a turn."""
    quarters = np.rint(4 * steps / n).astype("int64")
    rest = np.exp(0.5j * np.pi * (4 * steps - quarters * n) / n)
    return rest * np.array([1, 1j, -1, -1j])[quarters % 4]


def _along(z: Any, along: int, values: Any) -> Any:
    """An array that broadcasts against `z` from dimension `along` on, with the precision of `z`."""
    dtype = np.result_type(z, 1j) if np.iscomplexobj(values) else z.real.dtype
    return values.astype(dtype)[(..., *[None] * (z.ndim - along - values.ndim))]


def _transform(x: Any, along: int, sign: int) -> Any:
    z, n = as_complex(x), int(x.shape[along])
    if max(factors := _factors(n)) > _LARGEST_PRIME:
        return _by_convolution(z, along, sign)
    before, after = z.shape[:along], z.shape[along + 1 :]
    is_alone = shapes.turns_out(shapes.product([*before, *after]) < _ENOUGH)
    if n < _LONG or not (is_alone or n > _TOO_LONG):
        return from_pairs(_of_pairs(z.interleaved(), along, sign))
    rows = math.prod(factors[::2])
    grid = reshaped(z.interleaved(), [*before, rows, n // rows, *after, 2])
    columns = from_pairs(_of_pairs(grid, along, sign))
    turns = _turns(sign * np.outer(np.arange(rows), np.arange(n // rows)), n)
    turned = (columns * _along(columns, along, turns)).swapaxes(along, along + 1)
    return from_pairs(reshaped(_of_pairs(turned.interleaved(), along, sign), [*z.shape, 2]))


def _of_pairs(pairs: Tensor, along: int, sign: int) -> Tensor:
    n, dtype = int(pairs.shape[along]), pairs.dtype
    code = own_c_function(
        "fourier.c", "transform", REAL=dtypes.IN_C[dtype], LARGEST_PRIME=_LARGEST_PRIME
    )
    sizes = shapes.product(pairs.shape[:along]), n, shapes.product(pairs.shape[along + 1 : -1])
    roots = _turns(-np.arange(n), n).view("float64").astype(dtype)
    room = 64 * (2 * n + 1) // dtypes.itemsize(dtype)
    args: list[Any] = [pairs, *map(settled, (*sizes, int(sign > 0)))]
    result = custom_stage(
        code, lambda own, *_: _by_products(own, n, along, sign), args, [roots], [(room, dtype)]
    )
    return with_gradient(result, [pairs], lambda g: [_of_pairs(g, along, -sign)])


def _by_products(pairs: Tensor, n: int, along: int, sign: int) -> Tensor:
    """Stockham's form: each step has `done` frequencies of each of several shorter sequences."""
    before, after = pairs.shape[:along], pairs.shape[along + 1 : -1]

    def given(c: Expr, outer: Any, j: Expr, m: Expr, inner: Any) -> Expr:
        return at(pairs, [*outer, m, *inner, c])

    read: Callable[..., Expr] = given
    done = 1
    for radix in _factors(n):
        shape = [*before, 2, radix, done, n // done // radix, *after]
        step = _combined(_twiddled(read, shape, along, sign, pairs.dtype), along, sign)
        read, done = functools.partial(_element, step, done), done * radix

    def element(i: Sequence[Expr]) -> Expr:
        return read(i[-1], i[:along], i[along], 0, i[along + 1 : -1])

    return made([*before, n, *after, 2], element, "fft")


def _element(step: Tensor, done: int, c: Any, outer: Any, j: Any, m: Any, inner: Any) -> Expr:
    return at(step, [*outer, c, j // done, j % done, m, *inner])


def _twiddled(read: Any, shape: Sequence[Any], along: int, sign: int, dtype: str) -> Tensor:
    """Its dimensions from `along` on are the part, the term, the frequency and the sequence."""
    radix, done, rest = shape[along + 1 : along + 4]
    turns = _turns(sign * np.outer(np.arange(radix), np.arange(done)), radix * done)
    cosines, sines = (constant(x.astype(dtype), name="turns") for x in (turns.real, turns.imag))

    def element(i: Sequence[Expr]) -> Any:
        outer, (c, r, j, m), inner = i[:along], i[along : along + 4], i[along + 4 :]
        own = read(c, outer, j, r * rest + m, inner)
        if done == 1:
            return own
        other, sine = read(1 - c, outer, j, r * rest + m, inner), at(sines, [r, j])
        return own * at(cosines, [r, j]) + other * functions.where(c == 0, -sine, sine)

    return made(shape, element, "twiddle")


def _combined(terms: Tensor, along: int, sign: int) -> Tensor:
    radix = terms.shape[along + 1]
    w = _turns(sign * np.outer(*[np.arange(radix)] * 2), radix)
    matrix = constant(np.array([[w.real, -w.imag], [w.imag, w.real]], terms.dtype), name="roots")
    c, r = reductions.reduce_axis(2, "c"), reductions.reduce_axis(radix, "r")

    def element(i: Sequence[Expr]) -> Expr:
        term = at(terms, [*i[:along], c, r, *i[along + 2 :]])
        return reductions.sum(at(matrix, [i[along], c, i[along + 1], r]) * term, [c, r])

    return made(terms.shape, element, "butterfly")


def _by_convolution(z: Any, along: int, sign: int) -> Complex:
    """Bluestein's method, for a length with a large prime factor."""
    n = int(z.shape[along])
    longer = min(k << (-(-(2 * n - 1) // k) - 1).bit_length() for k in (1, 3, 5))
    chirp = _turns(sign * (np.arange(n) ** 2 % (2 * n)), 2 * n)
    taps = np.zeros(longer, complex)
    taps[:n], taps[longer - n + 1 :] = chirp.conj(), chirp[:0:-1].conj()
    chirp, response = (_along(z, along, x) for x in (chirp, np.fft.fft(taps) / longer))
    spectrum = _transform(_resized(z * chirp, longer, along), along, -1)
    result: Complex = _resized(_transform(spectrum * response, along, 1), n, along) * chirp
    return result


def _resized(z: Any, n: int, along: int) -> Any:
    """Cut short, or padded with zeros."""
    if shapes.unified(z.shape[along], n) is not None:
        return z
    if not shapes.turns_out(z.shape[along] >= n):
        z = np.pad(z, [(0, n * (d == along)) for d in range(z.ndim)])
    shape = [n if d == along else dim for d, dim in enumerate(z.shape)]
    parts = [
        view(shape, functools.partial(at, as_tensor(x)), "signal") for x in trees.flatten(z)[0]
    ]
    return Complex(*parts) if is_complex(z) else parts[0]


def _prepared(x: Any, n: Any, axis: int, is_half: bool = False) -> tuple[Any, int, int]:
    z = x if is_complex(x) else as_floats(x)
    z = z if is_complex(z) or z.dtype not in dtypes.HALVES else astype(z, "float32")
    along = shapes.one_axis(axis, z.ndim, "a Fourier transform")
    if n is None:
        n = 2 * (z.shape[along] - 1) if is_half else z.shape[along]
        if isinstance(n, Expr) and tracer.look(n) is None:
            raise NoValueError(
                f"a Fourier transform is compiled for one length, and this one is {n}; pass n=",
                *subexpressions([n]),
            )
    if (length := shapes.integer(n, "the length of a Fourier transform")) < 1:
        raise DefinitionError(f"a Fourier transform needs at least one point, not {length}")
    return z, length, along


def _scaled(z: Any, n: int, sign: int, norm: str | None) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise DefinitionError(f'norm is "backward", "ortho" or "forward", not {describe(norm)}')
    if norm != "ortho" and (norm == "forward") == (sign > 0):
        return z
    factor = n**-0.5 if norm == "ortho" else 1 / n
    return Complex(z.real * factor, z.imag * factor)


def _complex(sign: int, x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    z, length, along = _prepared(x, n, axis)
    return _scaled(_transform(_resized(z, length, along), along, sign), length, sign, norm)


def _of_real(sign: int, x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    """The even and the odd terms are transformed at once, as the two parts of one sequence."""
    real, length, along = _prepared(x, n, axis)
    half = length // 2
    if length % 2:
        return _resized(_complex(sign, real, length, along, norm), half + 1, along)
    shape = [*real.shape[:along], half, 2, *real.shape[along + 1 :]]
    pairs = moveaxis(reshaped(_resized(real, length, along), shape), along + 1, -1)
    both = _transform(from_pairs(pairs), along, sign)
    both = np.pad(both, [(0, int(d == along)) for d in range(real.ndim)], "wrap")
    turns = 0.5j * _turns(sign * np.arange(half + 1), length)
    own, mirrored = (_along(both, along, factors) for factors in (0.5 - turns, 0.5 + turns))
    return _scaled(both * own + np.flip(both, along).conj() * mirrored, length, sign, norm)


def _to_real(sign: int, x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    """It undoes `_of_real`. Each frequency stands for its mirror image too."""
    z, length, along = _prepared(x, n, axis, is_half=True)
    half, k = length // 2, np.arange(length // 2 + 1)
    z, is_own_image = as_complex(_resized(z, half + 1, along)), (k == 0) | (2 * k == length)
    if length % 2:
        return _complex(sign, z * _along(z, along, 2 - is_own_image), length, along, norm).real
    z = Complex(z.real, np.where(_along(z, along, is_own_image), 0, z.imag))
    turns = 1j * _turns(sign * k, length)
    both = z * _along(z, along, 1 + turns) + np.flip(z, along).conj() * _along(z, along, 1 - turns)
    pairs = _transform(_scaled(_resized(both, half, along), length, sign, norm), along, sign)
    shape = [length if d == along else dim for d, dim in enumerate(z.shape)]
    return reshaped(moveaxis(pairs.interleaved(), -1, along + 1), shape)


fft, ifft = functools.partial(_complex, -1), functools.partial(_complex, 1)
rfft, ihfft = functools.partial(_of_real, -1), functools.partial(_of_real, 1)
irfft, hfft = functools.partial(_to_real, 1), functools.partial(_to_real, -1)


def _along_several(
    last: Callable[..., Any], others: Callable[..., Any], usual: Any
) -> Callable[..., Any]:
    def transform(x: Any, s: Any = None, axes: Any = usual, norm: str | None = None) -> Any:
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        lengths = [None] * len(axes) if s is None else s
        if len(lengths) != len(axes):
            raise DefinitionError("a Fourier transform needs a length in s= for each axis")
        steps = list(zip([last, *[others] * len(axes)], lengths[::-1], axes[::-1], strict=False))
        for function, n, axis in reversed(steps) if last is irfft else steps:
            x = function(x, x.shape[axis] if isinstance(n, int) and n == -1 else n, axis, norm)
        return x

    return transform


fftn, fft2 = (_along_several(fft, fft, usual) for usual in (None, (-2, -1)))
ifftn, ifft2 = (_along_several(ifft, ifft, usual) for usual in (None, (-2, -1)))
rfftn, rfft2 = (_along_several(rfft, fft, usual) for usual in (None, (-2, -1)))
irfftn, irfft2 = (_along_several(irfft, ifft, usual) for usual in (None, (-2, -1)))
