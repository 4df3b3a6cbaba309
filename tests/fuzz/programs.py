"""Random programs whose every value is exact, so that results can be compared bit for bit.

Floats hold small whole numbers, and are clipped before rounding could start. Integers wrap freely.
"""

import random
from typing import NamedTuple

import numpy as np

import tvmfront as tv
from tvmfront.base import dtypes

SIZES = (0, 1, 2, 3, 5, 7, 8, 11, 13, 16, 17, 23, 31, 37)
MODES = ("constant", "edge") * 3 + ("reflect", "symmetric", "wrap")
TYPES = ("float32",) * 6 + ("int32",) * 9 + ("uint8", "int16", "uint16", "int64", "float64")
TYPES += ("int8", "uint32", "uint64", "float16", "bfloat16", "bool")
# Small enough that every float type holds it, and that any sum of them is exact in float32.
SMALL = 15


class Program(NamedTuple):
    outputs: list
    inputs: list
    sizes: list


def small(value):
    return tv.clip(value, -SMALL, SMALL) if dtypes.is_float(value.dtype) else value


class Generator:
    def __init__(self, rng: random.Random, stages: int):
        self.rng, self.stages = rng, stages
        self.sizes = list(tv.sizes("M N K"))
        static = rng.random() < 0.1
        self.dims = [
            rng.choice(SIZES[1:]) if static or rng.random() < 0.1 else n for n in self.sizes
        ]
        self.dtype = rng.choice(TYPES)
        self.inputs, self.tensors = [], []
        self.count = 0

    def program(self) -> Program:
        rng = self.rng
        for _ in range(self.stages):
            self.count += 1
            kind = rng.choices(list(self.KINDS), list(self.KINDS.values()))[0]
            made = getattr(self, kind)(f"t{self.count}")
            self.tensors += made if isinstance(made, tuple) else [made]
        computed = [t for t in self.tensors if t not in self.inputs]
        outputs = [computed[-1]] + [t for t in computed[:-1] if rng.random() < 0.12]
        return Program(outputs, self.inputs, self.sizes)

    KINDS = {  # noqa: RUF012
        "stencil": 8,
        "pointwise": 3,
        "resample": 2,
        "gather": 1,
        "reduction": 4,
        "contraction": 3,
        "window": 3,
        "inner_reduction": 3,
        "pair": 1,
        "scan": 2,
        "recurrent": 1,
        "scatter": 2,
    }

    def placeholder(self, shape, dtype=None):
        dtype = dtype or (self.dtype if self.rng.random() < 0.7 else self.rng.choice(TYPES))
        self.inputs.append(tv.placeholder(shape, dtype, name=f"in{len(self.inputs)}"))
        self.tensors.append(self.inputs[-1])
        return self.inputs[-1]

    def source(self, rank=None):
        """A tensor to read, usually a recent one, so that chains and diamonds form."""
        found = [t for t in self.tensors if (t.ndim == rank if rank else t.ndim > 0)]
        if found and self.rng.random() < 0.95:
            return found[-1] if self.rng.random() < 0.7 else self.rng.choice(found)
        return self.placeholder(
            self.rng.sample(self.dims, rank or self.rng.choice((1, 1, 1, 2, 2, 2, 2, 2, 2, 3)))
        )

    def like(self, tensor):
        same = [t for t in self.tensors if str(t.shape) == str(tensor.shape)]
        return self.rng.choice(same) if self.rng.random() < 0.8 else self.placeholder(tensor.shape)

    def number(self, value):
        return value.astype("uint8") if value.dtype == "bool" else value

    def mix(self, a, b):
        a, b = self.number(a), self.number(b)
        if dtypes.is_float((a + b).dtype):
            a, b = (x if dtypes.is_float(x.dtype) else x % 8 for x in (a, b))
        choice = self.rng.randrange(9)
        if choice < 4:
            return small(a + b)
        if choice < 7:
            return small((a - b, a * b, tv.maximum(a, b))[choice - 4])
        if choice == 7 or dtypes.is_float((a + b).dtype):
            return tv.where(a < b, a, b + 1)
        return self.rng.choice((a // 3, a % 5 - b, a ^ b, a >> (b & 3)))

    def near(self, tensor, index):
        """A read around `index`, made safe in one of the ways that users have."""
        rng = self.rng
        moved = list(index)
        for _ in range(rng.choice((0, 1, 1, 1, 2))):
            moved[rng.randrange(len(moved))] += rng.choice((-2, -1, -1, 1, 1, 3))
        style = rng.randrange(7)
        if all(new is old for new, old in zip(moved, index, strict=True)):
            return tensor[tuple(index)]
        if style < 5:
            return tv.extend(tensor, rng.choice(MODES), 1)[tuple(moved)]
        if style == 5:
            return tensor[
                tuple(tv.clip(i, 0, n - 1) for i, n in zip(moved, tensor.shape, strict=True))
            ]
        value = tensor[tuple(moved)]
        for i, n in zip(moved, tensor.shape, strict=True):
            value = tv.where((i < 0) | (i >= n), tensor[tuple(index)], value)
        return value

    def stencil(self, name):
        a = self.source()

        def body(*i):
            value = self.near(a, i)
            for _ in range(self.rng.choice((1, 1, 1, 2))):
                value = self.mix(value, self.near(self.rng.choice((a, self.like(a))), i))
            return value

        return tv.compute(a.shape, body, name=name)

    def pointwise(self, name):
        a = self.source()
        b, dtype = self.like(a), self.rng.choice(TYPES)

        def body(*i):
            value = self.mix(self.mix(a[i], b[i]), (i[-1] * 3 + i[0]) % 5)
            return value if dtypes.is_float(dtype) else value.astype(dtype)

        return tv.compute(a.shape, body, name=name)

    def resample(self, name):
        a = self.source()
        *rest, n = a.shape
        style = self.rng.randrange(5)
        if style == 0:
            return tv.compute(a.shape[::-1], lambda *i: a[i[::-1]], name=name)
        if style == 1:
            return tv.compute(a.shape, lambda *i: a[(*i[:-1], n - 1 - i[-1])], name=name)
        if style == 2:
            pair = lambda *i: self.mix(a[(*i[:-1], 2 * i[-1])], a[(*i[:-1], 2 * i[-1] + 1)])  # noqa: E731
            return tv.compute((*rest, n // 2), pair, name=name)
        if style == 3:
            return tv.compute((*rest, n + 1), lambda *i: self.joined(a, i), name=name)
        return tv.compute((*rest, 2 * n), lambda *i: a[(*i[:-1], i[-1] // 2)], name=name)

    def joined(self, a, i):
        return tv.where(i[-1] > 0, a[(*i[:-1], i[-1] - 1)], False if a.dtype == "bool" else 2)

    def gather(self, name):
        a = self.source()
        at = self.like(a)
        return tv.compute(
            a.shape, lambda *i: a[(*i[:-1], at[i].astype("int64") % a.shape[-1])], name=name
        )

    def reduce(self, value, axis, where=None):
        rng, value = self.rng, self.number(value)
        style = rng.randrange(8)
        if style < 4:
            return tv.sum(value, axis, where, dtype=value.dtype if style == 0 else None)
        if style == 4 and not dtypes.is_float(value.dtype):
            return tv.reducer(lambda a, b: a ^ b, 0)(value, axis, where)
        if style < 7:
            return rng.choice((tv.max, tv.min))(value, axis, where)
        found = rng.choice((tv.argmax, tv.argmin))(value, axis, where)
        return found[-1] if isinstance(found, tuple) else found

    def finish(self, tensor):
        """Keeps a reduction's infinities and large numbers from later stages."""
        if not dtypes.is_float(tensor.dtype) or (
            self.count == self.stages and self.rng.random() < 0.7
        ):
            return tensor
        return tv.compute(tensor.shape, lambda *i: small(tensor[i]), name=f"{tensor.name}c")

    def reduction(self, name):
        a, rng = self.source(), self.rng
        gone = rng.sample(range(a.ndim), rng.randint(1, min(2, a.ndim)))
        axes = {d: tv.reduce_axis(a.shape[d], name=f"k{d}") for d in gone}

        def body(*kept):
            rest = iter(kept)
            i = tuple(axes[d] if d in axes else next(rest) for d in range(a.ndim))
            where = rng.choice((None, None, None, a[i] > 0, i[0] <= i[-1] + 2, i[gone[0]] % 3 != 1))
            return self.reduce(a[i], list(axes.values()), where)

        shape = [n for d, n in enumerate(a.shape) if d not in axes]
        return self.finish(tv.compute(shape, body, name=name))

    def contraction(self, name):
        a = self.source(2)
        b = self.placeholder((a.shape[1], self.rng.choice(self.dims)), a.dtype)
        k = tv.reduce_axis(a.shape[1], name="k")
        body = lambda i, j: self.reduce(small(a[i, k] * b[k, j]), k)  # noqa: E731
        return self.finish(tv.compute((a.shape[0], b.shape[1]), body, name=name))

    def window(self, name):
        a, rng = self.source(), self.rng
        *rest, n = a.shape
        style, m = rng.randrange(4), rng.choice(self.dims)
        starts = self.placeholder((n,), "uint8") if style == 3 else None

        def body(*i):
            x = i[-1]
            if style == 0:
                k = tv.reduce_axis((-1, rng.randint(1, 4)), name="k")
                return self.reduce(tv.extend(a, rng.choice(MODES))[(*i[:-1], x + k)], k)
            bounds = [(x // 2, x + 1), (x * n // m, ((x + 1) * n + m - 1) // m)]
            bounds += [(starts[x].astype("int64") % n, n)] if style == 3 else []
            k = tv.reduce_axis(bounds[style - 1], name="k")
            return self.reduce(a[(*i[:-1], k)], k)

        return self.finish(tv.compute((*rest, m if style == 2 else n), body, name=name))

    def inner_reduction(self, name):
        a, rng = self.source(), self.rng
        dim = rng.randrange(a.ndim)
        k, k2 = (tv.reduce_axis(a.shape[dim], name=label) for label in ("k", "k2"))

        def body(*i):
            def along(axis):
                return a[(*i[:dim], axis, *i[dim + 1 :])]

            term, style = along(k), rng.randrange(5)
            if style == 0:
                term = self.mix(term, small(self.reduce(self.mix(along(k2), along(k)), k2)))
            elif style == 1:
                term = self.mix(term, a[i])
            elif style == 2:
                before = (
                    a[(*i[:dim], k, *i[dim + 1 :])] if a.ndim == 1 else self.earlier(a, i, dim, k)
                )
                return tv.where(i[dim - 1] > 0, small(self.reduce(before, k)), 3)
            return self.mix(a[i], small(self.reduce(term, k)))

        return tv.compute(a.shape, body, name=name)

    def earlier(self, a, i, dim, k):
        index = list(i)
        index[dim], index[dim - 1] = k, i[dim - 1] - 1
        return a[tuple(index)]

    def pair(self, name):
        a = self.source()
        if a.ndim == 1 or self.rng.random() < 0.5:
            return tv.compute(
                a.shape, lambda *i: (self.near(a, i), self.mix(a[i], a[i])), name=name
            )
        k = tv.reduce_axis(a.shape[-1], name="k")
        both = tv.reducer(lambda x, y: (x[0] + y[0], tv.maximum(x[1], y[1])), (0, -3))

        def body(*i):
            value = a[(*i, k)].astype("int32")
            return both((value, tv.maximum(value, -3)), k)

        return tv.compute(a.shape[:-1], body, name=name)

    def scan(self, name):
        a, rng = self.source(), self.rng
        axis = rng.randrange(a.ndim)
        start = lambda *i: self.number(a[(*i[:axis], 0, *i[axis:])])  # noqa: E731

        def step(S, *i):
            def back(steps):
                return (*i[:axis], i[axis] - steps, *i[axis + 1 :])

            value, style = self.mix(S[back(1)], a[i]), rng.randrange(4)
            if style == 0:
                value = self.mix(value, tv.where(i[axis] >= 2, S[back(2)], 1))
            elif style == 1:
                beside = [x if d == axis else x + 1 for d, x in enumerate(back(1))]
                value = self.mix(value, tv.extend(S, "edge")[tuple(beside)])
            return value.astype(S.dtype)

        return tv.scan(a.shape, start, step, axis=axis, name=name)

    def recurrent(self, name):
        x = self.source(2)
        n = x.shape[1]
        k = tv.reduce_axis(n, name="k")

        def step(S, t, i):
            h, c = S
            gate = tv.compute((n,), lambda j: self.mix(h[t - 1, j], x[t, j]), name=f"{name}g")
            total = small(self.reduce(self.mix(gate[k], c[t - 1, i]), k))
            return self.mix(total, gate[i]).astype(h.dtype), c[t - 1, i] + (gate[i] > 0)

        start = lambda i: (self.number(x[0, i]), (i % 3).astype("int32"))  # noqa: E731
        return tv.scan(x.shape, start, step, name=name)

    def scatter(self, name):
        a, rng = self.source(), self.rng
        axes = [tv.reduce_axis(n, name=f"n{d}") for d, n in enumerate(a.shape)]
        bins = rng.choice((1, 4, 9))
        if rng.random() < 0.7:
            label = self.placeholder(a.shape[:1], "int32")[axes[0]] % bins
        else:
            label = (axes[0] + axes[-1]) % bins
        keep = a.ndim > 1 and rng.random() < 0.7
        shape, index = ((bins, a.shape[-1]), (label, axes[-1])) if keep else ((bins,), (label,))
        op = rng.choice(("add", "add", "min", "max"))
        return self.finish(tv.scatter(shape, index, a[tuple(axes)], axis=axes, op=op, name=name))


def random_program(rng: random.Random, stages: int) -> Program:
    return Generator(rng, stages).program()


def random_arguments(program: Program, rng: random.Random):
    """Inputs, and the sizes as keywords."""
    pool = SIZES if rng.random() < 0.3 else SIZES[1:]
    sizes = {size.name: rng.choice(pool) for size in program.sizes}
    numbers = np.random.default_rng(rng.getrandbits(32))
    arrays = []
    for tensor in program.inputs:
        shape = [eval(str(n), {}, sizes) for n in tensor.shape]
        low = 0 if dtypes.lowest(tensor.dtype) == 0 else -4
        values = numbers.integers(low, 2 if tensor.dtype == "bool" else 6, shape)
        arrays.append(values.astype(np.float32).astype(dtypes.to_numpy(tensor.dtype)))
    return arrays, sizes
