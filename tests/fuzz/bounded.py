"""The reference for floats that round: float64 values, each with a bound on a kernel's error.

A bound holds for any order of a sum's terms, with or without fused multiply-add. A bound of NaN
means that nothing is known, not even that the kernel's value is finite. Gradients get their
bounds from the same arithmetic, run backward.
"""

import functools
import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

# A long sum may round as badly as a serial one of this many terms, plus ten times NumPy's error.
SERIAL_TERMS = 128


class Precision(NamedTuple):
    dtype: str
    function_ulps: int
    accurate_sums: bool  # Not under directives, which may ask for one serial loop.


class Bounded:
    """`sources` pairs each operand with the function from this one's cotangent to its own."""

    def __init__(self, value, error, precision, sources=()):
        self.value, self.error = np.asarray(value), np.asarray(error)
        self.precision, self.sources, self.shape = precision, sources, self.value.shape

    def like(self, value, error, *sources):
        return Bounded(value, error, self.precision, sources)

    def rounded(self, value, error, ulps, *sources):
        """Denormals may be flushed, and what comes near to overflow is unknown."""
        info = np.finfo(self.precision.dtype)
        bound = np.asarray(np.abs(value))
        bound += error
        unsafe = ~(bound < float(info.max) / 16)
        bound *= ulps * float(info.eps)
        bound += error
        bound += max(float(info.tiny), 1e-100)  # A smaller one's products are slow denormals.
        bound[unsafe] = np.nan
        return self.like(value, bound, *sources)

    def lift(self, x):
        eps = float(np.finfo(self.precision.dtype).eps)
        return x if isinstance(x, Bounded) else self.like(float(x), abs(x) * eps)

    def __neg__(self):
        return self.like(-self.value, self.error, (self, lambda g: -g))

    def __add__(self, other):
        a, b = self, self.lift(other)
        return a.rounded(a.value + b.value, a.error + b.error, 1, (a, _same), (b, _same))

    def __sub__(self, other):
        return self + -self.lift(other)

    def __mul__(self, other):
        a, b = self, self.lift(other)
        error = a.error * (np.abs(b.value) + b.error) + b.error * np.abs(a.value)
        return a.rounded(a.value * b.value, error, 1, (a, lambda g: g * b), (b, lambda g: g * a))

    def __truediv__(self, other):
        a, b = self, self.lift(other)
        value = a.value / b.value
        error = (a.error + np.abs(value) * b.error) / _positive(np.abs(b.value) - b.error)
        quotient = a.rounded(value, error, 4)
        sources = (a, lambda g: g / b), (b, lambda g: -g * quotient / b)
        return a.like(value, quotient.error, *sources)

    def __gt__(self, other):
        """1 or 0, with an error of 1 where rounding could tip it."""
        other = self.lift(other)
        gap, slack = self.value - other.value, self.error + other.error
        return self.like(1.0 * (gap > 0), (np.abs(gap) < slack) + 0 * slack)

    def __matmul__(self, other):
        a, b = self, other
        size_a, size_b = np.abs(a.value) + a.error, np.abs(b.value) + b.error
        rounding = (a.shape[-1] + 1) * np.finfo(a.precision.dtype).eps.item()
        error = (a.error + rounding * size_a) @ size_b + size_a @ b.error
        error += 0 * a.rounded(size_a @ size_b, 0, 1).error + a.shape[-1] * 1e-37
        sources = (a, lambda g: g @ _swapped(b)), (b, lambda g: _swapped(a) @ g)
        return a.rounded(a.value @ b.value, error, 1, *sources)

    def __getitem__(self, key):
        return _moved(lambda x: x[key], self)


def _same(g):
    return g


def _positive(x):
    return np.where(x > 0, x, np.nan)


def _swapped(x):
    return _moved(lambda array: array.mT, x)


def _moved(move, x):
    """For a function that only copies elements, and may add zeros."""

    def backward(g):
        origins = move(np.arange(1, x.value.size + 1).reshape(x.shape)).ravel()

        def gather(array):
            return np.bincount(origins, array.ravel(), x.value.size + 1)[1:].reshape(x.shape)

        copies = gather(np.ones(g.shape))
        return _total(x, gather(g.value), gather(g.error), gather(np.abs(g.value)), copies)

    return x.like(move(x.value), move(x.error), (x, backward))


def _mover(function):
    return lambda x, *args, **options: _moved(lambda a: function(a, *args, **options), x)


def _total(x, value, error, size, terms, *sources):
    """A sum of so many terms, whose errors and magnitudes add up to `error` and `size`."""
    # In float64, the reference rounds as much as the kernel.
    ulps = terms / 2 if x.precision.dtype == "float32" else terms
    return x.like(value, x.rounded(size, error, ulps).error, *sources)


def _count(x, axis):
    return math.prod(x.shape[d] for d in np.atleast_1d(axis))


def _reduction(function):
    def reduce(x, axis, keepdims=False):
        result = function(x, axis)
        return result if keepdims else _moved(lambda a: np.squeeze(a, axis), result)

    return reduce


def _sum(x, axis, in_any_order=False):
    add = functools.partial(np.sum, axis=axis, keepdims=True)
    value, size, terms = add(x.value), add(np.abs(x.value)), _count(x, axis)
    dtype, _, accurate = x.precision
    if terms > SERIAL_TERMS and dtype == "float32" and accurate and not in_any_order:
        numpys = np.abs(add(x.value.astype(dtype)) - value) / (size + 1e-100) * 2**24
        terms = min(terms, SERIAL_TERMS + 10 * np.max(numpys, where=numpys >= 0, initial=0))
    spread = x, lambda g: _moved(lambda a: np.broadcast_to(a, x.shape), g)
    return _total(x, value, add(x.error), size, terms, spread)


def _max(x, axis):
    top = functools.partial(np.max, axis=axis, keepdims=True)
    value = top(x.value)
    error = top(x.error - (value - x.value))

    def backward(g):
        wins, could = x.value == value, x.value + x.error >= value - error
        doubt = could & (could.sum(axis, keepdims=True) > 1) & (top(x.error) > 0)
        return g * x.rounded(wins / wins.sum(axis, keepdims=True), doubt + 0 * error, 4)

    return x.like(value, error, (x, backward))


def _mean(x, axis):
    return _sum(x, axis) / _count(x, axis)


def _var(x, axis):
    mean = _mean(x, axis)
    centred, exactly = x - mean, x - x.like(mean.value, 0)
    result = _mean(centred * centred, axis)
    # The mean's error is the same in every term, so only its square reaches the result.
    error = _mean(exactly * exactly, axis).error + 2 * mean.error**2
    return x.like(result.value, np.minimum(result.error, error), (result, _same))


def _cumsum(x, axis):
    def backward(g):
        flip = _mover(np.flip)
        return flip(_cumsum(flip(g, axis), axis), axis)

    sums = (np.cumsum(a, axis) for a in (x.value, x.error, np.abs(x.value)))
    return _total(x, *sums, x.shape[axis], (x, backward))


def _where(test, a, b):
    a, b = test.lift(a), test.lift(b)
    value, error = np.where(test.value, a.value, b.value), np.where(test.value, a.error, b.error)
    if test.error.any():
        either = np.abs(a.value - b.value) + a.error + b.error
        error = np.where(test.error, either * test.error, error)
    sources = (a, lambda g: _where(test, g, 0)), (b, lambda g: _where(test, 0, g))
    return test.like(value, error, *sources)


def _maximum(a, b):
    b = a.lift(b)
    value = np.maximum(a.value, b.value)
    error = np.maximum(a.error - (value - a.value), b.error - (value - b.value))

    def share(x, y):
        return x, lambda g: _where(x > y, g, _where(y > x, 0, g * 0.5))

    return a.like(value, error, share(a, b), share(b, a))


def _abs(x):
    return x.like(np.abs(x.value), x.error, (x, lambda g: _where(x > 0, g, _where(-x > 0, -g, 0))))


def _function(function, change, derivative):
    """`change(value, error, result)` is the most that the operand's error moves the result."""

    def apply(x):
        value = function(x.value)
        r = x.rounded(value, change(x.value, x.error, value), x.precision.function_ulps)
        return x.like(value, r.error, (x, lambda g: derivative(g, r, x)))

    return apply


# Its operands are never negative, in the kernel either.
_sqrt = _function(
    np.sqrt, lambda x, e, r: np.minimum(np.sqrt(e), e / (r + 1e-300)), lambda g, r, x: g / (r * 2)
)
_exp = _function(np.exp, lambda x, e, r: np.exp(x + e) * np.minimum(e, 1), lambda g, r, x: g * r)
_log = _function(np.log, lambda x, e, r: e / _positive(x - e), lambda g, r, x: g / x)
_tanh = _function(
    np.tanh,
    lambda x, e, r: np.minimum(e * np.minimum(4 * np.exp(2 * (e - np.abs(x))), 1), 2),
    lambda g, r, x: g * (-(r * r) + 1),
)
_cos = _function(np.cos, lambda x, e, r: np.minimum(e, 2), lambda g, r, x: -g * _sin(x))
_sin = _function(np.sin, lambda x, e, r: np.minimum(e, 2), lambda g, r, x: g * _cos(x))


def _softmax(x, axis):
    top = _max(x, axis)
    powers = _exp(x - x.like(top.value, top.error))
    result = powers * (x.lift(1) / _sum(powers, axis))
    # However uncertain its operand, if that is finite then this is between 0 and 1.
    return x.like(result.value, np.fmin(result.error, 1) + 0 * top.error, (result, _same))


def _layer_norm(x, axis):
    scale = _function(
        lambda v: v**-0.5,
        lambda v, e, r: np.maximum(v - e, 0.99e-5) ** -0.5 - r,
        lambda g, r, v: g * (r * -0.5 * r * r),
    )
    return (x - _mean(x, axis)) * scale(_var(x, axis) + 1e-5)


def _concatenate(parts, axis):
    a, b = parts
    before, cut = (slice(None),) * axis, a.shape[axis]
    return a.like(
        np.concatenate([a.value, b.value], axis),
        np.concatenate([a.error, b.error], axis),
        (a, lambda g: g[(*before, slice(cut))]),
        (b, lambda g: g[(*before, slice(cut, None))]),
    )


def gradients(result, inputs):
    order, seen = [], set()

    def visit(x):
        if x not in seen:
            seen.add(x)
            for source, _ in x.sources:
                visit(source)
            order.append(x)

    visit(result)
    parts, found = {result: [result.lift(1)]}, {}
    for x in reversed(order):
        terms = parts.pop(x)
        g = terms[0]
        if terms[1:]:
            sums = zip(*((t.value, t.error, np.abs(t.value)) for t in terms), strict=True)
            g = _total(x, *map(sum, sums), len(terms))
        found[x] = g = x.like(g.value, g.error)
        for source, backward in x.sources:
            wanted = source.sources or source in inputs
            parts.setdefault(source, []).append(_unbroadcast(backward(g), source) if wanted else g)
    return [found.get(x, x.like(np.zeros(x.shape), np.zeros(x.shape))) for x in inputs]


def _unbroadcast(g, x):
    shape = (1,) * (len(g.shape) - len(x.shape)) + x.shape
    spread = tuple(d for d, n in enumerate(shape) if n != g.shape[d])
    g = _sum(g, spread, in_any_order=True) if spread else g
    return x.like(g.value.reshape(x.shape), g.error.reshape(x.shape))


# What a program's text calls `np` and `tv`.
LIBRARY = SimpleNamespace(
    abs=_abs,
    sqrt=_sqrt,
    exp=_exp,
    log=_log,
    tanh=_tanh,
    sin=_sin,
    where=_where,
    maximum=_maximum,
    minimum=lambda a, b: -_maximum(-a, -b),
    sum=_reduction(_sum),
    mean=_reduction(_mean),
    var=_reduction(_var),
    std=_reduction(lambda x, axis: _sqrt(_var(x, axis))),
    max=_reduction(_max),
    min=_reduction(lambda x, axis: -_max(-x, axis)),
    cumsum=_cumsum,
    softmax=_softmax,
    layer_norm=_layer_norm,
    concatenate=_concatenate,
    **{name: _mover(getattr(np, name)) for name in ("transpose", "flip", "pad", "reshape")},
)
