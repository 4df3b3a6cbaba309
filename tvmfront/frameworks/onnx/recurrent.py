"""RNN, GRU and LSTM. Each direction is a scan, so sequences may have any length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.tensor import Tensor
from ..common.helpers import cast, chosen, widened
from .elementwise import hard_sigmoid
from .table import operator

_SHARED = "hidden_size", "direction", "layout", "clip", "activations"
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "sigmoid": tv.sigmoid,
    "tanh": tv.tanh,
    "relu": lambda x: tv.maximum(x, 0),
    "hardsigmoid": hard_sigmoid,
    "softsign": lambda x: x / (1 + abs(x)),
}


class _Step:
    """What a cell can use at time `t` of one direction. Gates are numbered as in the weights."""

    def __init__(self, inputs: Tensor, r: Tensor, bias: Tensor, t: Any, states: Any) -> None:
        self._inputs, self._r, self._bias, self._t, self._states = inputs, r, bias, t, states
        self.shape = inputs.shape[1], r.shape[1]

    def state(self, which: int, n: Any, j: Any) -> Any:
        return self._states[which][self._t - 1, n, j]

    def given(self, gate: int, n: Any, j: Any) -> Any:
        return self._inputs[self._t - 1, n, gate * self.shape[1] + j]

    def recurring(
        self, gates: range, hidden: Callable[..., Any] | None = None
    ) -> Callable[..., Any]:
        """The products of those gates' weights with the last state, or with `hidden`."""
        batch, size = self.shape
        k, first = tv.reduce_axis(size), gates[0] * size

        def element(n: Any, j: Any) -> Any:
            value = self.state(0, n, k) if hidden is None else hidden(n, k)
            return tv.sum(value * self._r[first + j, k], k) + self._bias[first + j]

        products = tv.compute((batch, len(gates) * size), element, "gates")
        return lambda gate, n, j: products[n, (gate - gates[0]) * size + j]


def _run(
    cell: Callable[..., Sequence[Any]],
    usual: Sequence[str],
    arrays: Sequence[Any],
    initial: Sequence[Tensor | None],
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
) -> Any:
    dtype, lengths = arrays[0].dtype, arrays[4]
    x, w, r, bias = (None if each is None else widened(each) for each in arrays[:4])
    assert x is not None and w is not None and r is not None
    x = np.swapaxes(x, 0, 1) if layout else x
    (length, batch, _), (_, rows, size) = x.shape, r.shape
    bias = tv.full((r.shape[0], 2 * rows), 0, x.dtype) if bias is None else bias

    def activation(name: str) -> Callable[..., Any]:
        function = chosen("the activation", name.lower(), _ACTIVATIONS)
        return function if clip is None else lambda y: function(tv.clip(y, -clip, clip))

    def scanned(d: int, backward: bool) -> Iterator[Tensor]:
        inputs = (x[::-1] if backward else x) @ w[d].T + bias[d, :rows]
        names = activations[d * len(usual) : (d + 1) * len(usual)] or usual

        def is_live(time: Any, n: Any) -> Any:
            return True if lengths is None else time < lengths[n]

        def start(n: Any, j: Any) -> Any:
            return tuple(0 if h is None else h[(n, d, j) if layout else (d, n, j)] for h in initial)

        def advance(states: Any, t: Any, n: Any, j: Any) -> Any:
            step = _Step(inputs, r[d], bias[d, rows:], t, states)
            new = cell(step, d, n, j, *map(activation, names))
            live = is_live(length - t if backward else t - 1, n)
            return tuple(tv.where(live, y, step.state(k, n, j)) for k, y in enumerate(new))

        states = tv.scan((length + 1, batch, size), start, advance, name="states", dtype=x.dtype)

        def output(t: Any, n: Any, j: Any) -> Any:
            return tv.where(is_live(t, n), states[0][length - t if backward else t + 1, n, j], 0)

        yield tv.compute((length, batch, size), output, "outputs")
        yield from (each[length] for each in states)

    ways = [scanned(*way) for way in enumerate(chosen("the direction", direction, _BACKWARD))]
    outputs, *last = zip(*ways, strict=True)
    y = tv.stack(outputs, 1).transpose(2, 0, 1, 3) if layout else tv.stack(outputs, 1)
    return tuple(cast(each, dtype) for each in (y, *(tv.stack(h, layout) for h in last)))


def _padded(inputs: Sequence[Any], count: int) -> list[Any]:
    return [*inputs, *[None] * (count - len(inputs))]


@operator("RNN", also=_SHARED)
def rnn(*inputs: Tensor | None, **options: Any) -> Any:
    def cell(step: _Step, d: int, n: Any, j: Any, f: Any) -> Sequence[Any]:
        return [f(step.given(0, n, j) + step.recurring(range(1))(0, n, j))]

    given = _padded(inputs, 6)
    return _run(cell, ["tanh"], given, given[5:], **options)


@operator("GRU", also=_SHARED)
def gru(*inputs: Tensor | None, linear_before_reset: int = 0, **options: Any) -> Any:
    def cell(step: _Step, d: int, n: Any, j: Any, f: Any, g: Any) -> Sequence[Any]:
        products = step.recurring(range(3 if linear_before_reset else 2))

        def gate(number: int, n: Any, j: Any) -> Any:
            return f(step.given(number, n, j) + products(number, n, j))

        if linear_before_reset:
            kept = gate(1, n, j) * products(2, n, j)
        else:
            reset = tv.compute(
                step.shape, lambda n, j: gate(1, n, j) * step.state(0, n, j), "reset"
            )
            kept = step.recurring(range(2, 3), lambda n, k: reset[n, k])(2, n, j)
        update = gate(0, n, j)
        return [(1 - update) * g(step.given(2, n, j) + kept) + update * step.state(0, n, j)]

    given = _padded(inputs, 6)
    return _run(cell, ["sigmoid", "tanh"], given, given[5:], **options)


@operator("LSTM", also=_SHARED)
def lstm(*inputs: Tensor | None, input_forget: int = 0, **options: Any) -> Any:
    *given, peepholes = _padded(inputs, 8)

    def cell(step: _Step, d: int, n: Any, j: Any, f: Any, g: Any, h: Any) -> Sequence[Any]:
        products, old = step.recurring(range(4)), step.state(1, n, j)

        def gate(number: int, memory: Any = None) -> Any:
            total = step.given(number, n, j) + products(number, n, j)
            if peepholes is None or memory is None:
                return total
            return total + peepholes[d, number * step.shape[1] + j] * memory

        taken = f(gate(0, old))
        new = (1 - taken if input_forget else f(gate(2, old))) * old + taken * g(gate(3))
        return f(gate(1, new)) * h(new), new

    return _run(cell, ["sigmoid", "tanh", "tanh"], given, given[5:], **options)
