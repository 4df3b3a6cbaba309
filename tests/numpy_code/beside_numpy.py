"""Runs a function on NumPy's arrays and on tensors, and compares the results."""

import re
import warnings

import numpy as np

import tvmfront as tv
from tvmfront.base import trees


def interpreting(self, recipe, place, account):
    return tv.evaluate(recipe.signature.outputs, recipe.signature.inputs)


def interpreted(function, *args, monkeypatch):
    """`tv.jit(function)(*args)`, with the reference interpreter in the place of a kernel."""
    with monkeypatch.context() as patch:
        patch.setattr("tvmfront.jitting.jitted._Caller._kernel", interpreting)
        return tv.jit(function)(*args)


def in_numpy(function, *args):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*(x.copy() if isinstance(x, np.ndarray) else x for x in args))


def assert_same(got, wanted, ulps=50):
    """In types and shapes, and to `ulps` of each result's largest finite element."""
    got, wanted = trees.flatten(got)[0], trees.flatten(wanted)[0]
    for n, (ours, theirs) in enumerate(zip(got, map(np.asarray, wanted), strict=True)):
        error = 0
        if theirs.dtype.kind in "fc":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            error = ulps * float(np.finfo(theirs.dtype).eps) * float(largest)
        np.testing.assert_allclose(ours, theirs, 0, error, strict=True, err_msg=f"result {n}")


def cases(text):
    """Each line's expressions, which are separated by semicolons."""
    return [x.strip() for line in text.splitlines() for x in line.split(";") if x.strip()]


def function_of(expressions, arrays):
    """A function of those of `arrays` that the expressions name, and its arguments."""
    body = f"[{', '.join(f'({x})' for x in expressions)}]"
    names = [name for name in arrays if re.search(rf"\b{name}\b", body)]
    function = eval(f"lambda {', '.join(names)}: {body}", {"np": np, "tv": tv})
    return function, [arrays[name] for name in names]


def check(expression, arrays, monkeypatch, ulps=50):
    function, args = function_of([expression], arrays)
    got = interpreted(function, *args, monkeypatch=monkeypatch)
    assert_same(got, in_numpy(function, *args), ulps)


def check_compiled(expressions, arrays, device="cpu", ulps=50):
    function, args = function_of(expressions, arrays)
    assert_same(tv.jit(function, target=device)(*args), in_numpy(function, *args), ulps)
