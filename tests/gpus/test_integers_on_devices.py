"""Drivers' compilers rewrite comparisons of widened integers, and some have done it wrongly."""

import operator

import numpy as np
import pytest
from support import N, assert_all_give, vector

import tvmfront as tv


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
@pytest.mark.parametrize("wide", ["int32", "int64", "uint64"])
def test_a_widened_integer_against_constants(dtype, wide):
    limits = np.iinfo(dtype)
    a = np.array([limits.min, limits.min + 1, -7, -1, 0, 1, 7, limits.max]).astype(dtype)
    constants = np.array([-(2**31), -300, -5, 0, 1, 5, 300, 2**31 - 1, 2**32, 2**40]).astype(wide)

    def outcomes(x):
        tests = [
            f(x.astype(wide), c) for f in (operator.lt, operator.gt, operator.eq) for c in constants
        ]
        return sum(test.astype("int64") << n for n, test in enumerate(tests))

    A = vector(dtype)
    assert_all_give(tv.compute((N,), lambda i: outcomes(A[i])), [A], [a], outcomes(a))
