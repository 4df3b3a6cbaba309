"""The tuner's tolerance admits every correct kernel, and little else."""

import numpy as np
import pytest
from support import M, N, matmul

import tvmfront as tv
from tvmfront.ast.signature import Signature, checked_outputs
from tvmfront.reference.evaluate import bind
from tvmfront.reference.tolerance import Reference
from tvmfront.tuning import checking
from tvmfront.tuning.jobs import Sample


def gathered(x):
    return tv.compute((M, N), lambda i, j: x[i, (x[i, j] * x[i, j] * (N - 1)).astype("int32")])


def scattered(x):
    i, j = tv.reduce_axis(M), tv.reduce_axis(N)
    return tv.scatter((7,), (i + j) % 7, x[i, j] * 1.1, axis=[i, j])


PROGRAMS = {
    "attention": lambda x: tv.softmax(x @ x.T) @ x,
    "layer norm": lambda x: tv.layer_norm(x + 100),
    "a gradient through max": tv.grad(lambda x: tv.tanh(x @ x.T / 99).max(1).sum()),
    "argmax": lambda x: (x.T @ x[::-1]).argmax(0),
    "quantized": lambda x: tv.round(tv.exp(x) * 90).astype("uint8"),
    "halves": lambda x: (x.astype("float16") @ x.T.astype("float16")).astype("bfloat16") * 3,
    "not a number": lambda x: tv.log(x) / tv.maximum(x, 0),
    "a scan": lambda x: tv.cumsum(x * x.mean(), axis=1),
    "a scatter": scattered,
    "a gather": gathered,
    "one number": lambda x: tv.var(x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_admits_rounding_and_not_a_wrong_input(name):
    X = tv.placeholder((M, N))
    (output,) = outputs = checked_outputs(PROGRAMS[name](X))
    x = np.random.default_rng(0).uniform(-1, 1, (45, 203)).astype("float32")
    reference = Reference(*bind(Signature(outputs, [X]), [x], {}))
    slow = tv.evaluate(output, [X])
    expected = reference.expected(output, np.arange(slow(x).size))
    assert expected.positions.size > 0.95 * slow(x).size
    for kernel in slow, tv.build(output, [X]):
        assert not expected.mismatches(kernel(x)).size
    x[:, -1] = 0
    assert expected.mismatches(slow(x)).size


def test_a_large_output_is_sampled_with_its_corners_and_borders():
    A, B, C = matmul()
    sample = Sample({"M": 1500, "K": 1000, "N": 1400}, None)
    (expected,) = checking.answers(Signature([C], [A, B]), sample).expected
    rows, columns = np.divmod(expected.positions, 1400)
    assert expected.positions.size < 1500 * 1400 / 4
    assert {(0, 0), (0, 1399), (1499, 0), (1499, 1399)} <= set(zip(rows, columns, strict=True))
    assert np.mean((rows < 8) | (rows > 1491) | (columns < 8) | (columns > 1391)) > 0.2
    assert expected.tolerances.max() < 0.05  # A term is about 0.25.


def test_random_inputs_suit_logarithms_and_indices():
    X, I = tv.placeholder((N,)), tv.placeholder((M,), "int32")
    signature, sample = Signature([tv.log(X)[I]], [X, I]), Sample({"N": 9, "M": 500}, None)
    (expected,) = checking.answers(signature, sample).expected
    assert len(set(expected.values)) == 9 and np.isfinite(expected.values).all()
