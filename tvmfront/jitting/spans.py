"""What a compiled `for` can run over: ranges and arrays, and `zip` and the like of those."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..ast import functions
from ..ast.expr import Expr, as_expr, as_index, binary, contains
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..ops import shapes
from ..ops.compounds import Compound
from .calls import is_run_time, read, weak

# A loop of a fixed length up to this is unrolled, so that its iterations fuse.
MOST_UNROLLED = 32


class Span(NamedTuple):
    """Its items are `item(index)`, for each index in `range(start, stop, step)`."""

    start: Any
    stop: Any
    step: int
    item: Callable[[Any], Any]
    # The same items from Python, which looks at the sizes that it needs.
    plain: Callable[[], Iterable[Any]]

    @property
    def length(self) -> Any:
        span = self.stop - self.start if self.step > 0 else self.start - self.stop
        count = functions.maximum((span + abs(self.step) - 1) // abs(self.step), 0)
        return count if contains(count, Op.READ) else shapes.normal(count)

    def nth(self, n: Any) -> Any:
        is_plain = isinstance(self.start, int) and (self.start, self.step) == (0, 1)
        return self.item(n if is_plain else self.start + n * self.step)


def span_of(items: Any) -> Span | None:
    if isinstance(items, Span):
        return items
    if isinstance(items, range):
        return Span(items.start, items.stop, items.step, _itself, lambda: items)
    is_array = type(items) is np.ndarray and items.dtype.name in dtypes.NAMES
    if (is_array or isinstance(items, Tensor | Compound)) and items.ndim:
        return Span(0, items.shape[0], 1, lambda n: read(items)[n], lambda: items)
    return None


def plain(items: Any) -> Any:
    return items.plain() if isinstance(items, Span) else items


def _itself(index: Any) -> Any:
    return index


def _range(*args: Any) -> Any:
    if not any(isinstance(x, Expr | Tensor) for x in args) or not 0 < len(args) < 4:
        return range(*args)
    given = [_python_int(x) if isinstance(x, Expr | Tensor) else operator.index(x) for x in args]
    start, stop, step = (*([0] if len(args) == 1 else []), *given, 1)[:3]
    if not is_run_time(step):
        return Span(start, stop, range(0, 0, step).step, _itself, lambda: range(*args))
    count = -((start - stop) // step)
    return Span(0, count, 1, lambda n: start + n * step, lambda: range(*args))


def _python_int(value: Any) -> Expr:
    return weak(as_index(as_expr(value), "an argument of range"), "int64")


def _enumerate(items: Any, start: Any = 0) -> Any:
    if (span := span_of(items)) is None:
        return enumerate(items, start)
    return Span(
        0,
        span.length,
        1,
        lambda n: (n + start, span.nth(n)),
        lambda: enumerate(span.plain(), start),
    )


def _zip(*several: Any, strict: bool = False) -> Any:
    def pairs() -> Iterator[Any]:
        return zip(*map(plain, several), strict=strict)

    spans = [each for each in map(span_of, several) if each]
    if not spans or len(spans) < len(several):
        return pairs()
    count = spans[0].length
    for span in spans[1:]:
        if strict and shapes.unified(count, span.length) is None:
            return pairs()
        count = functions.minimum(count, span.length)
    return Span(0, count, 1, lambda n: tuple(span.nth(n) for span in spans), pairs)


def _reversed(items: Any) -> Any:
    if (span := span_of(items)) is None:
        return reversed(items)
    backward: Callable[[], Any] = lambda: reversed(span.plain())  # type: ignore[call-overload]  # noqa: E731
    if span.step == 1:
        return Span(span.stop - 1, span.start - 1, -1, span.item, backward)
    return Span(span.length - 1, -1, -1, span.nth, backward)


def _product(*several: Any, repeat: int = 1) -> Any:
    def tuples() -> Iterator[Any]:
        return itertools.product(*map(plain, several), repeat=repeat)

    spans = [each for each in map(span_of, several) if each]
    if not spans or len(spans) < len(several):
        return tuples()
    lengths = [span.length for span in spans] * repeat

    def item(n: Any) -> tuple[Any, ...]:
        places: list[Any] = []
        for length in lengths[:0:-1]:
            n, place = divmod(n, length) if isinstance(n, int) else _divided(n, length)
            places.insert(0, place)
        return tuple(map(Span.nth, spans * repeat, [n, *places]))

    return Span(0, shapes.product(lengths), 1, item, tuples)


def _divided(n: Expr, length: Any) -> tuple[Expr, Expr]:
    """Not Python's own, which would check for a length of 0."""
    return binary(Op.FLOOR_DIVIDE, n, length), binary(Op.REMAINDER, n, length)


def _ndindex(*shape: Any) -> Any:
    return _product(
        *map(_range, shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape)
    )


def _ndenumerate(array: Any) -> Any:
    if not isinstance(array, Tensor) or not array.ndim:
        return np.ndenumerate(array)
    span = _ndindex(array.shape)
    return span._replace(
        item=lambda n: ((key := span.item(n)), array[key]),
        plain=lambda: ((key, array[key]) for key in span.plain()),
    )


def _len(items: Any) -> Any:
    is_array = isinstance(items, Tensor | Compound) and items.ndim
    return items.shape[0] if is_array else len(plain(items))


LAZY: dict[Any, Callable[..., Any]] = {range: _range, enumerate: _enumerate, zip: _zip}
LAZY |= {reversed: _reversed, len: _len, itertools.product: _product}
LAZY |= {np.ndindex: _ndindex, np.ndenumerate: _ndenumerate}
