"""One of the forms that a GPU's scheduler knows, with random types, shapes and choices.

Its sizes are large enough for several blocks and parts, which those of the other modes seldom are.
"""

import math
import random

import numpy as np
from support import assert_gives, device_named

import tvmfront as tv

from .directives import random_choices

CALLS = 3
_LENGTHS = 1, 2, 3, 5, 8, 16, 24, 31, 32, 33, 64, 100, 128, 130, 257, 520, 1024, 2050, 4100
_MOST_POINTS = 60_000


def _wide(x):
    return x.astype("float32") if x.dtype == "float16" else x


def _product(a, b):
    return a @ b if isinstance(a, tv.Tensor) else (_wide(a) @ _wide(b)).astype(a.dtype)


def _attention(q, k, v):
    scores = _wide(_product(q, np.swapaxes(k, -1, -2))) / 64
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return _product((powers / powers.sum(-1, keepdims=True)).astype(v.dtype), v)


def _windows(x, w):
    if not isinstance(x, tv.Tensor):
        return sum(_wide(w[:, :, r]) @ _wide(x[:, r : r + x.shape[1] - 2]) for r in range(3))
    c, r = tv.reduce_axis(x.shape[0], "c"), tv.reduce_axis(3, "r")
    shape = w.shape[0], x.shape[1] - 2
    return tv.compute(shape, lambda f, i: tv.sum(_wide(x[c, i + r]) * _wide(w[f, c, r]), [c, r]))


def _neighbours(x, mode="edge", reach=1):
    (*planes, m, n), corners = x.shape, [(0, 0), (reach, 0), (0, 2 * reach), (2 * reach, reach)]
    padded = np.pad(x, [(0, 0)] * len(planes) + [(reach, reach)] * 2, mode)
    first, *others = (padded[..., i : i + m, j : j + n] for i, j in corners)
    return sum(others, first)


def _binned(x, weights, op):
    """Into 5 by 7 cells. A sum of no terms is 0, and so is the least of `weights`."""
    rows, columns = x.astype("int32") + 2, (weights + x).astype("int32")
    if not isinstance(x, tv.Tensor):
        cells = np.zeros((5, 7), weights.dtype)
        getattr(np, {"max": "maximum"}.get(op, op)).at(cells, (rows, columns), weights)
        return cells
    at = tuple(tv.reduce_axis(n) for n in x.shape)
    cells = tv.scatter((5, 7), (rows[at], columns[at]), weights[at], axis=list(at), op=op)
    return np.maximum(cells, 0)


# Each has its inputs' dimensions. A capital letter is always a constant.
_FORMS = [
    ("ab b", lambda x, y: x * 2 + y),
    ("abc b", lambda x, y: x - y[:, None]),
    ("ab ba", lambda x, y: x + y.T),
    ("abc", lambda x: np.transpose(x, (2, 0, 1)) + 1),
    ("ab", lambda x: _wide(x).sum()),
    ("ab", lambda x: _wide(x).sum(0)),
    ("ab", lambda x: x.argmax(1)),
    ("ab", lambda x: x.argmin(0)),
    ("abc", lambda x: _wide(x).sum((0, 2))),
    ("abc", lambda x: x.max(1)),
    ("a ab", lambda x, y: _wide(x) @ _wide(y)),
    ("ab", lambda x: (x - x.max(-1, keepdims=True)) * x.min(-1, keepdims=True)),
    ("abc c", lambda x, w: (y := _wide(x * w - x.max(2, keepdims=True))) + y.sum(2, keepdims=True)),
    ("a", lambda x: np.cumsum(_wide(x))),
    ("ab", lambda x: np.cumsum(_wide(x), 1)),
    ("ab", lambda x: np.cumsum(_wide(x) - 1, 0)),
    ("abc", lambda x: np.maximum.accumulate(_wide(x), 1)),
    ("ab bc", _product),
    ("ab cb c", lambda x, w, y: np.maximum(_product(x, w.T) - y, 1)),
    ("ba bc ca", lambda x, w, y: _product(x.T, w).T + y),
    ("dab dbc", lambda x, w: _wide(x) @ _wide(w)),
    ("ab ca3", _windows),
    ("daC dbC dbE", _attention),
    ("ab", lambda x: np.cumprod(_wide(x) % 2 * 2 - 1, 0)),
    ("ab", _neighbours),
    ("dab", lambda x: _neighbours(x.astype("uint8"), "constant", 2)),
    ("ab", lambda x: _neighbours(_neighbours(_wide(x)), "reflect") - x),
    ("a a", lambda x, w: _binned(x, _wide(w), "add")),
    ("ab ab", lambda x, w: _binned(x, w, "max")),
    ("3b a", lambda x, rows: x[rows.astype("int32")] + 1),
]


class LaunchCase:
    def __init__(self, seed, device):
        rng = self.rng = random.Random(seed)
        self.form, self.function = _FORMS[seed % len(_FORMS)]
        types = ["float32", "float16"]
        types += [] if self.function is _attention else ["int32", "float64", "int64"]
        types += ["uint8", "int16"] if self.function is _neighbours else []
        self.dtype, self.letters = rng.choice(types), sorted(set(self.form) - set(" 3"))
        fixed = [x for x in self.letters if x.isupper() or rng.random() < 0.4]
        self.fixed = {}
        self.fixed = {x: n for x, n in self._sizes().items() if x in fixed} | {"3": 3}
        dims = {x: tv.size(x) for x in self.letters} | self.fixed
        shapes = ([dims[x] for x in each] for each in self.form.split())
        self.inputs = [tv.placeholder(x, self.dtype, f"x{n}") for n, x in enumerate(shapes)]
        out, self.device = self.function(*self.inputs), device_named(device)
        typical = {
            x: rng.choice([3, 40, 1000, 5000, 100_000]) for x in self.letters if x not in fixed
        }
        typical = typical if rng.random() < 0.6 else {}
        choices = random_choices(out, self.device.target, rng, typical) if seed % 3 else {}
        self.schedule = tv.schedules.default(out, self.device, choices, sizes=typical)

    def _sizes(self):
        while True:
            sizes = {
                x: self.rng.choice(_LENGTHS[: 13 if x.isupper() else None]) for x in self.letters
            }
            sizes |= {"d": 2} | self.fixed
            fits = math.prod(sizes[x] for x in self.letters if x != "E") <= _MOST_POINTS * (
                1 + 4 * (len(self.letters) > 2 and " " in self.form)
            )
            if fits and (self.function is not _windows or sizes["b"] > 2):
                return sizes | {"3": 3}

    def check(self):
        kernel = tv.build(self.schedule, self.inputs, self.device)
        for _ in range(CALLS):
            sizes, generator = self._sizes(), np.random.default_rng(self.rng.getrandbits(32))
            shapes = ([sizes[x] for x in each] for each in self.form.split())
            arrays = [generator.integers(0, 3, x).astype(self.dtype) for x in shapes]
            expected = self.function(*arrays)
            if self.function is _attention:
                np.testing.assert_allclose(kernel(*arrays), expected, atol=5e-3)
            else:
                assert_gives(
                    kernel, arrays, np.asarray(expected, str(self.schedule.outputs[0].dtype))
                )
