"""The table in docs/numpy.md is current, and the Array API standard's functions are there.

To write the table again, run this file.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from beside_numpy import assert_same, cases, in_numpy, interpreted

import tvmfront as tv
from tvmfront.ops import catalogue, complexes, masked_functions
from tvmfront.ops.ufuncs import for_ufunc

PAGE = Path(__file__).parents[2] / "docs/numpy.md"
TABLE = re.compile(r"^\| Kind \|.*?\n\n", re.DOTALL | re.MULTILINE)
PRODUCTS = {"matmul", "matvec", "vecdot", "vecmat"}
UFUNCS = {x.__name__ for x in vars(np).values() if isinstance(x, np.ufunc)}


def table():
    def spans(names):
        return f"`{' '.join(sorted(x.rpartition('.')[2] for x in names))}`" if names else ""

    kinds = {"Ufuncs": {x for x in UFUNCS if for_ufunc(x)} | PRODUCTS} | catalogue.KINDS
    with_complex = {*complexes.FUNCTIONS, *complexes.UFUNCS}
    rows = ["| Kind | On real and complex values | On real values only |", "|---|---|---|"]
    for kind, names in kinds.items():
        rows.append(
            f"| {kind} | {spans({*names} & with_complex)} | {spans({*names} - with_complex)} |"
        )
    of_selections = {*masked_functions.FUNCTIONS, *masked_functions.AS_THEY_ARE}
    rows.append(f"| On [selections](#masks) | Every ufunc, and {spans(of_selections)} | |")
    return "\n".join(rows).replace("|  |", "| |") + "\n\n"


def test_the_table_is_current():
    assert TABLE.search(PAGE.read_text())[0] == table(), f"run {__file__}"


def test_every_name_is_numpys():
    names = {*catalogue.FUNCTIONS, *" ".join(catalogue.NEAREST).split()}
    assert all(callable(eval(f"np.{name}")) for name in names)
    assert catalogue.FUNCTIONS.keys().isdisjoint(" ".join(catalogue.NEAREST).split())
    assert {
        *complexes.FUNCTIONS,
        *masked_functions.FUNCTIONS,
        *masked_functions.AS_THEY_ARE,
    } <= names | PRODUCTS


OF_ONE = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite
isinf isnan log log1p log2 log10 logical_not negative positive real reciprocal round sign signbit
sin sinh sqrt square tan tanh trunc all any argmax argmin count_nonzero max mean min prod std sum
var sort argsort diff flip matrix_transpose tril triu unstack asarray from_dlpack ones_like
zeros_like"""
OF_TWO = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow
remainder subtract matmul vecdot tensordot broadcast_arrays"""
OF_INTEGERS = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
STANDARD = [f"{name}(x)" for name in OF_ONE.split()] + [f"{name}(x, y)" for name in OF_TWO.split()]
STANDARD += [f"{name}(n, n)" for name in OF_INTEGERS.split()]
OTHERS = cases("""
arange(x.shape[0], 9, 2); empty(x.shape, device=x.device).shape; empty_like(x).shape
eye(2, x.shape[0], k=1); full(x.shape, 2, dtype=x.dtype); full_like(x, 2)
linspace(0, 1, x.shape[0], endpoint=False); meshgrid(n, y[0]); ones(x.shape)
zeros(x.shape, dtype=xp.complex64); astype(x, xp.int8, copy=False); can_cast(x, xp.float16)
finfo(x.dtype).eps; iinfo(n.dtype).max; isdtype(x.dtype, "real floating")
result_type(x, n).itemsize; bitwise_invert(n); clip(x, min=0, max=y); take(x, n, axis=1)
take_along_axis(x, n[None], axis=1); broadcast_to(n, x.shape); concat([x, y], axis=None)
expand_dims(x, axis=1); moveaxis(x, 0, 1); permute_dims(x, (1, 0)); repeat(x, 2, axis=0)
reshape(x, (-1,), copy=True); roll(x, 1, axis=0); squeeze(x[:1], axis=0); stack([x, y])
tile(x, (2, 1)); searchsorted(xp.sort(x[0]), y); where(x > 0, x, y); cumulative_sum(x, axis=0)
cumulative_prod(x, axis=1); nonzero(n)
""")
STANDARD += OTHERS


def test_the_standard_is_listed_whole():
    # The 2024.12 standard has 133. The other four are `unique_*`, whose shapes depend on data.
    assert len({case.partition("(")[0] for case in STANDARD}) == 129


@pytest.mark.parametrize("part", range(8))
def test_the_standards_functions(part, monkeypatch):
    rng = np.random.default_rng(0)
    given = *rng.standard_normal((2, 3, 3), np.float32), np.array([2, 0, 1])
    for case in STANDARD[part::8]:
        function = eval(f"lambda x, y, n: (xp := x.__array_namespace__()).{case}")
        print(case)
        assert_same(
            interpreted(function, *given, monkeypatch=monkeypatch), in_numpy(function, *given)
        )


def test_the_standards_sort_takes_descending():
    f = tv.jit(lambda x: x.__array_namespace__().argsort(x, descending=True, stable=True))
    assert f(np.array([1, 3, 1])).tolist() == [1, 0, 2]


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text(), 1))
