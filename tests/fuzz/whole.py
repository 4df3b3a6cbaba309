"""Random functions of whole arrays, run by NumPy and by `tv.jit`. Every value is exact."""

import random
from collections import Counter

import numpy as np
from support import device_named, paranoid

import tvmfront as tv

SIZES = (2, 3, 5, 8, 9, 17, 33)
TYPES = ("float32",) * 4 + ("int32",) * 3 + ("int64", "float64", "uint8", "int16")


def small(x):
    return np.clip(x, -7, 7) if "float" in str(x.dtype) else x


def alike(x, y):
    return (x, y) if str(x.dtype) == str(y.dtype) else (x.astype("int32"), y.astype("int32"))


class Steps:
    """Each returns a function of the arrays so far. Shapes are tuples of names, or "1"."""

    def __init__(self, rng, shapes):
        self.rng, self.shapes = rng, shapes

    def pick(self, fits=lambda shape: True):
        found = [n for n, shape in enumerate(self.shapes) if fits(shape)]
        n = found[-1] if self.rng.random() < 0.6 else self.rng.choice(found)
        return n, self.shapes[n]

    def unary(self):
        n, shape = self.pick()
        f = self.rng.choice(
            [np.abs, np.square, np.sign, lambda x: x + 2, lambda x: 3 * x, lambda x: x // 2]
        )
        return lambda v, s: small(f(v[n])), shape

    def scalar(self):
        n, shape = self.pick()
        return lambda v, s: small(v[n] * s + v[n]), shape

    def binary(self):
        n, a = self.pick()
        m, b = self.pick(
            lambda b: all("1" in p or p[0] == p[1] for p in zip(a[::-1], b[::-1], strict=False))
        )
        f = self.rng.choice(
            [np.add, np.subtract, np.multiply, np.maximum, lambda x, y: np.where(x < y, x, y + 1)]
        )
        rank = max(len(a), len(b))
        padded = [("1",) * (rank - len(x)) + x for x in (a, b)]
        shape = tuple(y if x == "1" else x for x, y in zip(*padded, strict=True))
        return lambda v, s: small(f(*alike(v[n], v[m]))), shape

    def reduce(self):
        n, shape = self.pick(len)
        name, keep = (
            self.rng.choice(["sum", "sum", "max", "min", "argmax"]),
            self.rng.random() < 0.6,
        )
        gone = self.rng.sample(
            range(len(shape)), 1 if name == "argmax" else self.rng.choice([1, 1, len(shape)])
        )
        axis = gone[0] if len(gone) == 1 else tuple(gone)
        result = tuple(
            "1" if d in gone else x for d, x in enumerate(shape) if keep or d not in gone
        )
        return lambda v, s: small(getattr(np, name)(v[n], axis=axis, keepdims=keep)), result

    def transpose(self):
        n, shape = self.pick(lambda shape: len(shape) > 1)
        order = self.rng.sample(range(len(shape)), len(shape))
        return lambda v, s: v[n].transpose(order), tuple(shape[d] for d in order)

    def slice(self):
        n, shape = self.pick(len)
        d, style = self.rng.randrange(len(shape)), self.rng.randrange(5)
        key, length = [
            (slice(None, None, -1), [shape[d]]),
            (slice(None, None, 2), [f"half {shape[d]}"]),
            (slice(-2, None), [f"last {shape[d]}"]),
            (-1, []),
            (None, ["1", shape[d]]),
        ][style]
        return lambda v, s: v[n][(*[slice(None)] * d, key)], (*shape[:d], *length, *shape[d + 1 :])

    def stencil(self):
        n, shape = self.pick(len)
        d, mode = self.rng.randrange(len(shape)), self.rng.choice(["edge", "constant", "wrap"])

        def step(v, s):
            p, before = (
                np.pad(v[n], [(int(e == d),) * 2 for e in range(len(shape))], mode),
                [slice(None)] * d,
            )
            return small(p[(*before, slice(2, None))] - p[(*before, slice(-2))] + v[n])

        return step, shape

    def product(self):
        n, a = self.pick(len)
        m, b = self.pick(lambda b: a[-1] in b)
        d = b.index(a[-1])
        if len(a) + len(b) > 5:
            return lambda v, s: small(np.einsum("...k,...k->...", v[n], v[n])), a[:-1]

        def step(v, s):
            return small(
                np.tensordot(
                    v[n],
                    v[m].astype(v[n].dtype)
                    if "float" not in str(v[m].dtype) and "float" not in str(v[n].dtype)
                    else (v[m] > 1),
                    (-1, d),
                )
            )

        return step, (*a[:-1], *b[:d], *b[d + 1 :])

    def reshape(self):
        n, shape = self.pick(lambda shape: len(shape) > 1)
        return lambda v, s: v[n].reshape(*v[n].shape[:-2], -1), (
            *shape[:-2],
            f"{shape[-2]} {shape[-1]}",
        )

    def concatenate(self):
        n, shape = self.pick(len)
        d = self.rng.randrange(len(shape))
        result = (*shape[:d], f"twice {shape[d]}", *shape[d + 1 :])
        return lambda v, s: np.concatenate([v[n], v[n] * 2], d), result

    def cumsum(self):
        n, shape = self.pick(len)
        d = self.rng.randrange(len(shape))
        return lambda v, s: small(np.cumsum(v[n], d)), shape

    def take(self):
        n, shape = self.pick(len)
        d = self.rng.randrange(len(shape))
        return lambda v, s: np.take(v[n], np.array([-1, 0, 0]), d), (
            *shape[:d],
            "three",
            *shape[d + 1 :],
        )


WEIGHTS = {
    "unary": 3,
    "scalar": 1,
    "binary": 6,
    "reduce": 4,
    "transpose": 1.5,
    "slice": 2,
    "stencil": 3,
}
WEIGHTS |= {"product": 3, "reshape": 1, "concatenate": 0.7, "cumsum": 0.7, "take": 0.7}


class WholeCase:
    def __init__(self, seed: int, device: str = "cpu"):
        rng = self.rng = random.Random(seed)
        self.device, self.tried, self.accepted = device_named(device), Counter(), Counter()
        dtype = rng.choice(TYPES)
        self.shapes = [
            tuple(rng.sample("MNK", rng.choice((1, 2, 2, 2, 3)))) for _ in range(rng.randint(1, 3))
        ]
        self.types = [dtype if rng.random() < 0.8 else rng.choice(TYPES) for _ in self.shapes]
        shapes, self.steps = list(self.shapes), []
        while len(self.steps) < 2 + seed % 7:
            (name,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
            try:
                step, shape = getattr(Steps(rng, shapes), name)()
            except IndexError:  # There was nothing to apply it to.
                continue
            if sum(len(x.split()) for x in shape) <= 4:
                self.steps.append(step)
                shapes.append(shape)
        self.kept = [n for n in range(len(self.shapes), len(shapes) - 1) if rng.random() < 0.15] + [
            -1
        ]
        self.layouts = [
            rng.choice(("C", "C", "C", "F", "stepped", "reversed")) for _ in self.shapes
        ]

    def function(self, scale, *arrays):
        values = list(arrays)
        for step in self.steps:
            result = step(values, scale)
            values.append(np.asarray(result) if isinstance(result, np.generic) else result)
        return tuple(values[n] for n in self.kept)

    def arguments(self):
        sizes, numbers = {x: self.rng.choice(SIZES) for x in "MNK"}, np.random.default_rng(0)
        for shape, dtype, layout in zip(self.shapes, self.types, self.layouts, strict=True):
            array = numbers.integers(0, 5, [sizes[x] for x in shape]).astype(dtype)
            yield {
                "C": array,
                "F": np.asfortranarray(array),
                "stepped": np.repeat(array, 2, -1)[..., ::2],
                "reversed": array[::-1],
            }[layout]

    def check(self):
        """Raises AssertionError on a wrong answer."""
        jitted = tv.jit(self.function, target=self.device)
        for scale in 2, 3:
            arrays = list(self.arguments())
            with np.errstate(all="ignore"):
                expected = self.function(scale, *arrays)
            with paranoid():
                results = jitted(scale, *arrays)
            for got, wanted in zip(results, expected, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)
        assert len(jitted.kernels) == 1, "a new size or scalar made it compile again"
