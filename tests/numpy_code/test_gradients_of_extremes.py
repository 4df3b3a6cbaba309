"""Where the gradient of a maximum goes when there are NaNs, ties or a start value."""

import numpy as np
import pytest
from support import N

import tvmfront as tv
from tvmfront.ast.signature import Signature
from tvmfront.records import keys

X = tv.placeholder((N,), name="X")
NAN = np.nan


def over_x(reduce, term=lambda x: x):
    k = tv.reduce_axis(N, name="k")
    return lambda x: tv.compute((), lambda: reduce(term(x[k]), k))


def gradient(function):
    value, pullback = tv.vjp(function, X)
    return pullback(tv.full(value.shape, 1, "float32"))


@pytest.mark.parametrize(
    "function, x, expected",
    [
        (lambda x: x.max(), [1, NAN], [0, 1]),
        (lambda x: x.min(), [NAN, 1, NAN], [0.5, 0, 0.5]),
        (over_x(tv.max, lambda x: 2 * x), [1, NAN], [0, 2]),
        (lambda x: tv.maximum(x, 0), [1, NAN, -1], [1, 1, 0]),
        (lambda x: tv.minimum(0, x), [1, NAN, -1], [0, 1, 1]),
        (lambda x: tv.max_pool2d(x[None], (1, 2)), [1, NAN, 3, 3], [0, 1, 0.5, 0.5]),
        (over_x(tv.reducer(lambda a, b: a * b, 2)), [3, 5], [10, 6]),
        (over_x(tv.reducer(tv.maximum, 0), lambda x: 2 * x), [-3, -5], [0, 0]),
    ],
)
def test_the_gradient_goes_to_what_gave_the_result(function, x, expected, device):
    kernel = tv.build(gradient(function), [X], target=device)
    assert kernel(np.float32(x)).tolist() == expected


def test_the_key_of_a_gradients_tuning_records_is_frozen():
    found = gradient(lambda x: tv.maximum(x, 0).max())
    assert keys.program_key(Signature(found, [X])) == "dc61fa5afad50463"
