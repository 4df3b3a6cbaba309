"""Random Python functions with writes, views, loops and branches, run by NumPy and by `tv.jit`."""

import linecache
import random

import numpy as np
from support import device_named, paranoid

import tvmfront as tv

# The slices of each list have one length. `{}` is an index.
SLICES = [
    [":", "::-1"],
    ["1:", ":-1", ":0:-1"],
    ["1:-1", "2:", ":-2"],
    ["::2", "::-2"],
    [":{}"],
    ["{}:"],
    ["{0}:{0} + 2"],
]
RANGES = ["n", "1, n", "n - 1, -1, -1", "0, n, 2", "k", "3", "{}", "{}, n", "{} + 1, n"]
WEIGHTS = {"element": 4, "sliced": 6, "block": 2, "rebinding": 3, "number": 2, "indexed": 2}
WEIGHTS |= {"counted": 5, "branch": 2, "tested": 1, "jump": 1, "nest": 1}


class Writer:
    """A, B are square, x, y are as long, and u, v and w start as a vector, a copy and a view."""

    def __init__(self, rng):
        self.rng, self.indices, self.depth, self.loops = rng, [], 0, 0

    def one(self, *options):
        return self.rng.choice(options)

    def index(self):
        if self.rng.random() < 0.1:
            return f"{self.one('x', 'u')}[{self.one(0, 1, *self.indices)}] % n"
        if not self.indices or self.rng.random() < 0.15:
            return self.one("0", "1", "-1", "-2", "k")
        return self.one("{}", "{}", "{}", "{} - 1", "n - 1 - {}").format(self.one(*self.indices))

    def vector(self):
        matrix = self.one("A", "B", "A.T")
        return self.one(*"xyuvw", f"{matrix}[{self.index()}]", f"{matrix}[:, {self.index()}]")

    def slices(self):
        index = self.index()
        return [each.format(index) for each in self.one(*SLICES)]

    def place(self):
        if self.rng.random() < 0.5:
            return f"{self.one('A', 'B')}[{self.index()}, {self.index()}]"
        return f"{self.vector()}[{self.index()}]"

    def scalar(self):
        cut = self.slices()
        product = f"{self.vector()}[{cut[0]}] @ {self.vector()}[{cut[-1]}] % 7"
        larger = f"max({self.place()}, {self.place()})"
        return self.one(self.place(), self.place(), "s", self.index(), product, larger)

    def vectors(self, cut):
        a, b = (f"{self.vector()}[{self.one(*cut)}]" for _ in range(2))
        return self.one(a, f"({a} + {b}) % 11", f"({a} * ({self.scalar()}) + 1) % 11")

    def condition(self):
        test = f"{self.scalar()} {self.one('<', '>', '!=')} {self.one(2, 4, self.index())}"
        return self.one(test, test, f"{test} {self.one('and', 'or not')} {self.place()} % 2")

    def element(self):
        yield f"{self.place()} {self.one('=', '+=')} ({self.scalar()} + {self.scalar()}) % 11"

    def sliced(self):
        cut = self.slices()
        value = self.one(self.vectors(cut), self.vectors(cut), self.scalar())
        yield f"{self.vector()}[{self.one(*cut)}] {self.one('=', '=', '+=', '^=')} {value}"

    def block(self):
        rows, columns = self.slices(), self.slices()
        a, b, c = (
            f"{self.one('A', 'B', 'B.T')}[{self.one(*rows)}, {self.one(*columns)}]" for _ in "abc"
        )
        value = self.one(b, f"({b} + {c}) % 11", self.vectors(columns))
        yield self.one(f"{a} = {value}", f"{a} -= {value}", f"np.add({b}, {value}, out={a})")

    def rebinding(self):
        new, source = self.vectors(SLICES[0]), self.vector()
        yield self.one(
            f"u = {new} + 1", f"v = {source}.copy()", "u, v = v, u", f"w = {source}", f"u += {new}"
        )

    def number(self):
        yield self.one(f"s = {self.place()}", f"s += {self.scalar()}", "s += 1")

    def indexed(self):
        a, b, c = self.vector(), self.vector(), self.vector()
        yield self.one(
            f"{a}[{b} % n] = {c} + 1", f"{a}[{b} > 4] = s", f"np.add.at({a}, {b} % n, 1)"
        )

    def suite(self, head, *first):
        self.depth += 1
        yield head
        yield from (f"    {line}" for line in (*first, *self.lines(self.rng.randint(1, 3))))
        self.depth -= 1

    def counted(self):
        name = "ijm"[len(self.indices)]
        steps = self.one(*RANGES).format(self.one(*self.indices or ["2"]))
        self.indices.append(name)
        self.loops += 1
        yield from self.suite(f"for {name} in range({steps}):")
        self.loops -= 1
        self.indices.pop()

    def nest(self):
        """Its middle loop runs along rows, and is independent if the indices allow it."""

        def element():
            row, column = self.one("p", "r", "r - 1", "0"), self.one("q", "q", "q", "r", "q - 1")
            return f"{self.one('A', 'B', 'B')}[{row}, {column}]"

        yield from ("for p in range(n):", f"    for q in range({self.one('n', '1, n', 'p')}):")
        yield f"        t = {self.one('0', 'k', 'A[p, q]')}"
        yield f"        for r in range({self.one('n', '1, n', 'p', 'q')}):"
        yield f"            t = (t * 2 + {element()}) % 11"
        yield f"            A[{self.one('p', 'r')}, q] += {self.one('t', element())} % 3"
        yield f"        A[p, q] {self.one('=', '+=')} t"

    def tested(self):
        yield f"{(name := f'count{self.depth}')} = 0"
        self.loops += 1
        yield from self.suite(f"while {name} < 3 and ({self.condition()}):", f"{name} += 1")
        self.loops -= 1

    def branch(self):
        yield from self.suite(f"if {self.condition()}:")
        yield from self.suite("else:") if self.rng.random() < 0.4 else ()

    def jump(self):
        how = self.one("break", "continue") if self.loops else "return u + 0, v + 0, s + x[0]"
        yield from (f"if {self.condition()}:", f"    {how}")

    def lines(self, count):
        names = [x for x in WEIGHTS if self.depth < 3 or x not in ("counted", "branch", "tested")]
        weights = [WEIGHTS[x] / (1 + self.depth * (x == "counted")) for x in names]
        return [
            x for kind in self.rng.choices(names, weights, k=count) for x in getattr(self, kind)()
        ]


class ImperativeCase:
    def __init__(self, seed, device="cpu"):
        self.rng, self.device = random.Random(seed), device_named(device)
        start = ["n, s = x.shape[0], 0", "u, v, w = x + y, y.copy(), B[1]"]
        body = [*start, *Writer(self.rng).lines(2 + seed % 3), "return u + 0, v + 0, s + x[0]"]
        self.text = "".join(["def function(A, B, x, y, k):\n", *(f"    {x}\n" for x in body)])
        name, names = f"<program {seed}>", {"np": np, "__name__": "__main__"}
        linecache.cache[name] = 0, None, self.text.splitlines(keepends=True), name
        exec(compile(self.text, name, "exec"), names)
        self.function, self.counts = names["function"], {}

    def check(self):
        """Raises AssertionError on a wrong answer."""
        jitted = tv.jit(self.function, target=self.device, inplace=True)
        for n in self.rng.choice([(5, 9), (19, 4)]):
            numbers, found = np.random.default_rng(n), []
            arrays = [numbers.integers(0, 9, shape) for shape in ((n, n), (n, n), n, n)]
            for function in self.function, jitted:
                given = [each.copy() for each in arrays]
                try:
                    with paranoid():
                        found.append([*function(*given, 3), *given])
                except tv.DefinitionError as error:
                    if "may have changed" not in str(error):
                        raise
                    self.counts = {"refused, since data decides which arrays share memory": 1}
                    return
            for wanted, got in zip(*found, strict=True):
                np.testing.assert_array_equal(got, wanted, self.text, strict=True)
