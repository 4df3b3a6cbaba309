"""Random programs of 10 to 40 operations on whole float tensors, and inputs for them, as text."""

import functools
import math
import random
from typing import NamedTuple


class Step(NamedTuple):
    """`text` has a `{0}` for each operand, and an input has none. Dimensions are expressions."""

    text: str
    operands: tuple[str, ...]
    shape: tuple[str, ...]
    is_law: bool = False


class Program(NamedTuple):
    steps: dict[str, Step]
    outputs: tuple[str, ...]
    dtype: str
    differentiated: bool

    @property
    def inputs(self):
        return [name for name, step in self.steps.items() if not step.operands]

    def pruned(self):
        needed = set(self.outputs)
        for name, step in reversed(self.steps.items()):
            if name in needed:
                needed.update(step.operands)
        return self._replace(steps={k: v for k, v in self.steps.items() if k in needed})

    def lines(self):
        steps = self.steps.items()
        return {k: f"{k} = {v.text.format(*v.operands)}" for k, v in steps if v.operands}

    def loss(self):
        axes = {name: tuple(range(len(self.steps[name].shape))) for name in self.outputs}
        return " + ".join(
            f"np.sum({x} * {x}, axis={axis})" if axis else f"{x} * {x}" for x, axis in axes.items()
        )

    def source(self):
        """Defines `f`, which returns a tuple: the outputs, or each input's gradient."""
        names = ", ".join(self.inputs)
        result = self.loss() if self.differentiated else ", ".join(self.outputs) + ","
        body = "".join(f"    {line}\n" for line in [*self.lines().values(), f"return {result}"])
        if not self.differentiated:
            return f"def f({names}):\n{body}"
        gradient = f"tv.grad(loss, {tuple(range(len(self.inputs)))})({names})"
        return f"def loss({names}):\n{body}def f({names}):\n    return {gradient}\n"

    def elements(self, sizes):
        """In all of its tensors, with a product's terms at a fiftieth each."""
        total = 0
        for step in self.steps.values():
            count = math.prod(eval(_compiled(dim), {}, sizes) for dim in step.shape)
            terms = self.steps[step.operands[0]].shape[-1] if "@" in step.text else "0"
            total += count * (1 + eval(_compiled(terms), {}, sizes) / 50)
        return total


@functools.cache
def _compiled(dimension):
    return compile(dimension, "<dimension>", "eval")


# Each is true everywhere for any finite tensor, if all its readers see one value.
LAWS = (
    "{0} - {0} == 0",
    "{0} - np.flip(np.flip({0}, AXIS) * 1, AXIS) == 0",
    "{0} <= np.max({0})",
    "{0} <= np.max({0}, axis=AXIS, keepdims=True)",
    "np.max({0} - np.max({0}, axis=AXIS, keepdims=True), axis=AXIS) == 0",
    "np.sqrt({0} - np.min({0})) >= 0",
    "np.sqrt({0} - np.min({0}, axis=AXIS, keepdims=True)) >= 0",
    "np.any({0} == np.min({0}, axis=AXIS, keepdims=True), axis=AXIS)",
    "np.take_along_axis({0}, np.argmax({0}, axis=AXIS, keepdims=True), AXIS) >= {0}",
)
UNARY = (
    "np.abs({0})",
    "np.maximum({0}, 0)",
    "np.tanh({0})",
    "np.sin({0})",
    "np.sqrt(np.abs({0}) + 0.1)",
    "np.exp(-np.abs({0}))",
    "np.log(np.abs({0}) + 1.5)",
    "{0} * {0}",
)
SCALED = ("{0} * 0.3",) * 3 + ("{0} * -1.7", "{0} / 3", "{0} + 0.7", "{0} * 1.1 - 0.2")
EXTREME = ("{0} * 1e10", "{0} * 1e-7", "{0} + 1e4", "({0} - 1e30) * 0.3")
BINARY = ("{0} + {1}", "{0} - {1}", "{0} * {1}") * 2 + (
    "{0} * 0.6 + {1}",
    "{0} / (np.abs({1}) + 0.5)",
    "np.maximum({0}, {1})",
    "np.minimum({0}, {1})",
    "np.where({0} > 0.25, {0}, {1})",
)
WEIGHTS = {"unary": 3, "scaled": 4, "binary": 9, "reduce": 5, "normalize": 1.5, "product": 2}
WEIGHTS |= {"transpose": 1, "slice": 1, "shift": 2, "reshape": 0.4, "join": 0.4, "cumsum": 0.4}


class Steps:
    """Each method makes a step from those so far, or raises IndexError if none of them fits."""

    def __init__(self, rng, steps):
        self.rng, self.steps = rng, steps

    def pick(self, fits=len):
        found = [name for name, step in self.steps.items() if fits(step.shape)]
        unread = [name for name in found if name in unread_among(self.steps)]
        name = self.rng.choice(unread if unread and self.rng.random() < 0.65 else found)
        return name, self.steps[name].shape

    def pick_axis(self):
        x, shape = self.pick(lambda shape: set(shape) - {"1"})
        return x, shape, self.rng.choice([d for d, dim in enumerate(shape) if dim != "1"])

    def unary(self):
        x, shape = self.pick()
        return Step(self.rng.choice(UNARY), (x,), shape)

    def scaled(self):
        x, shape = self.pick()
        return Step(self.rng.choice(EXTREME if self.rng.random() < 0.1 else SCALED), (x,), shape)

    def binary(self):
        x, a = self.pick(lambda shape: True)
        y, b = self.pick(
            lambda b: all("1" in p or p[0] == p[1] for p in zip(a[::-1], b[::-1], strict=False))
        )
        if x == y:
            raise IndexError
        padded = [("1",) * (max(len(a), len(b)) - len(shape)) + shape for shape in (a, b)]
        shape = tuple(q if p == "1" else p for p, q in zip(*padded, strict=True))
        return Step(self.rng.choice(BINARY), (x, y), shape)

    def reduce_long_axis(self):
        """Of an early tensor, whose bounds are still tight."""
        x = self.rng.choice([name for name, step in self.steps.items() if "N" in step.shape][:4])
        return self.reduce(x, self.steps[x].shape, self.steps[x].shape.index("N"))

    def reduce(self, *chosen):
        x, shape, d = chosen or self.pick_axis()
        name = self.rng.choice(("sum", "sum", "mean", "mean", "max", "min", "std", "var"))
        gone = tuple(e for e in range(len(shape)) if e == d or self.rng.random() < 0.2)
        keep = self.rng.random() < 0.7
        left = tuple("1" if e in gone else n for e, n in enumerate(shape) if keep or e not in gone)
        return Step(
            f"np.{name}({{0}}, axis={gone if gone[1:] else d}, keepdims={keep})", (x,), left
        )

    def normalize(self):
        x, shape, d = self.pick_axis()
        name = self.rng.choice(("softmax", "softmax", "layer_norm"))
        return Step(f"tv.{name}({{0}}, axis={d})", (x,), shape)

    def product(self):
        x, a = self.pick(lambda shape: len(shape) > 1 and shape[-1] != "1")
        y, b = self.pick(lambda b: len(b) > 1 and b[:-2] in ((), a[:-2]) and a[-1] in b[-2:])
        if b[-2] == a[-1]:
            return Step("{0} @ {1}", (x, y), (*a[:-1], b[-1]))
        order = (1, 0) if len(b) == 2 else (0, 2, 1)
        return Step(f"{{0}} @ np.transpose({{1}}, {order})", (x, y), (*a[:-1], b[-2]))

    def transpose(self):
        x, shape = self.pick(lambda shape: len(shape) > 1)
        order = self.rng.choice([(1, 0)] if len(shape) == 2 else [(0, 2, 1), (1, 0, 2), (2, 0, 1)])
        return Step(f"np.transpose({{0}}, {order})", (x,), tuple(shape[d] for d in order))

    def slice(self):
        x, shape, d = self.pick_axis()
        text, dims = self.rng.choice(
            [
                (f"np.flip({{0}}, {d})", [shape[d]]),
                (f"{{0}}[{':, ' * d}::2]", [f"({shape[d]} + 1) // 2"]),
                # Indexing a vector gives an expression, which only `tv.jit` takes as an output.
                (f"{{0}}[{':, ' * d}-1]" if shape[1:] else "np.sum({0}[-1:], axis=0)", []),
            ]
        )
        return Step(text, (x,), (*shape[:d], *dims, *shape[d + 1 :]))

    def shift(self):
        x, shape, d = self.pick_axis()
        by, mode = self.rng.choice((1, 1, 2, 3)), self.rng.choice(("edge", "constant", "wrap"))
        width, key = self.rng.choice([((by, 0), f":-{by}"), ((0, by), f"{by}:")])
        widths = [width if e == d else (0, 0) for e in range(len(shape))]
        sign = self.rng.choice("+-")
        return Step(
            f"np.pad({{0}}, {widths}, {mode!r})[{':, ' * d}{key}] {sign} {{0}}", (x,), shape
        )

    def reshape(self):
        x, shape = self.pick(lambda shape: len(shape) > 1 and "1" not in shape)
        text = f"np.reshape({{0}}, ({'{0}.shape[0], ' * (len(shape) - 2)}-1,))"
        return Step(text, (x,), (*shape[:-2], f"({shape[-2]}) * ({shape[-1]})"))

    def join(self):
        x, shape, d = self.pick_axis()
        y, _ = self.pick(lambda other: other == shape)
        result = (*shape[:d], f"2 * ({shape[d]})", *shape[d + 1 :])
        return Step(f"np.concatenate([{{0}}, {{1}}], {d})", (x, y), result)

    def cumsum(self):
        x, shape, d = self.pick_axis()
        return Step(f"np.cumsum({{0}}, {d})", (x,), shape)

    def law(self):
        """Most often about a product, which one reader could fuse into a multiply-add."""
        names = [name for name, step in self.steps.items() if step.shape]
        names = [name for name in names if not self.steps[name].is_law]
        products = [name for name in names if " * " in self.steps[name].text]
        x = self.rng.choice(products if products and self.rng.random() < 0.6 else names)
        axis = self.rng.randrange(len(self.steps[x].shape))
        return Step(
            self.rng.choice(LAWS).replace("AXIS", str(axis)), (x,), self.steps[x].shape, True
        )


def unread_among(steps):
    read = {name for step in steps.values() for name in step.operands}
    return [name for name in steps if name not in read]


# An input's text says how it lies in memory.
DENSE = "{0}"
LAYOUTS = (DENSE,) * 6 + (
    "np.asfortranarray({0})",
    "np.asfortranarray({0})",
    "np.repeat({0}, 2, -1)[..., ::2]",
    "{0}[::-1]",
    "{0}[..., ::-1]",
    "np.pad({0}, 1, constant_values=np.nan)[INNER]",
)


def random_program(rng: random.Random, differentiated: bool, long_axis: bool) -> Program:
    """With `long_axis`, it is small and has no tensor that N is in twice."""
    names = "MN" if long_axis else "MNK"
    steps = {}
    for n in range(rng.randint(2, 3)):
        rank = min(rng.choice((2, 2, 2, 3) if n == 0 else (1, 2, 2, 2)), len(names))
        shape = tuple(names[:rank]) if rng.random() < 0.5 else tuple(rng.sample(names, rank))
        steps[f"x{n}"] = Step(rng.choice(LAYOUTS), (), shape)
    weights = WEIGHTS | {"reduce_long_axis": 8 * long_axis}
    inputs, length = len(steps), rng.randint(10, 14 if long_axis else 20 if differentiated else 40)
    while len(steps) < inputs + length:
        (kind,) = rng.choices(list(weights), list(weights.values()))
        try:
            step = getattr(Steps(rng, steps), kind)()
        except IndexError:
            continue
        if not long_axis or "".join(step.shape).count("N") < 2:
            steps[f"v{len(steps)}"] = step
    # Some that are read are outputs too, since a bound is tightest early in a program.
    unread = unread_among(steps)
    outputs = [
        name
        for name, step in list(steps.items())[inputs:]
        if name in unread or rng.random() < (0.5 if "keepdims" in step.text else 0.08)
    ]
    for _ in range(0 if differentiated else 2):
        outputs.append(f"law{len(steps)}")
        steps[outputs[-1]] = Steps(rng, steps).law()
    dtype = "float64" if rng.random() < 0.12 and not (differentiated or long_axis) else "float32"
    return Program(steps, tuple(outputs), dtype, differentiated).pruned()


NORMAL = "rng.standard_normal(SHAPE)"
GENTLE = (NORMAL, NORMAL, "rng.random(SHAPE)", f"0.05 * {NORMAL}", f"np.round(3 * {NORMAL}) * 0.1")
ONE_SIDED = (f"1e6 + 10 * {NORMAL}", f"-300 + {NORMAL}", "np.full(SHAPE, 0.1)")
SPREAD = (f"{NORMAL} * 10 ** rng.uniform(-6, 6, SHAPE)", f"1e-12 * {NORMAL}", f"1e9 * {NORMAL}")


class Inputs(NamedTuple):
    sizes: dict[str, int]
    values: dict[str, str]
    seed: int

    def source(self, program):
        """Defines each of the program's inputs."""
        lines = [f"{', '.join(self.sizes)} = {', '.join(map(str, self.sizes.values()))}"]
        for name in program.inputs:
            layout, _, shape, _ = program.steps[name]
            values = self.values[name].replace("SHAPE", f"[{', '.join(shape)}]")
            array = layout.replace("INNER", ", ".join(["1:-1"] * len(shape)))
            lines.append(f"rng = np.random.default_rng({self.seed + int(name[1:])})")
            lines.append(f"{name} = " + array.format(f"({values}).astype({program.dtype!r})"))
        return "\n".join(lines) + "\n"


def random_size(rng):
    """Half are at or beside a round number, where tiles, strips and bands end."""
    size = 2 ** rng.uniform(2, 12.3)
    if rng.random() < 0.5:
        step = 2 ** max(int(math.log2(size)) - rng.randint(0, 1), 1)
        size = size // step * step + rng.choice((-1, 0, 1))
    return max(int(size), 2)


def random_inputs(rng, program, elements, long_axis=False) -> Inputs:
    """At sizes where the tensors together have at most so many elements, if there are any."""
    used = "".join(dim for name in program.inputs for dim in program.steps[name].shape)
    least = {name: 1_000_003 if long_axis and name == "N" else 2 for name in "MNK" if name in used}
    sizes = {name: random_size(rng) for name in least}
    if long_axis:
        sizes = {x: rng.randint(n, 4 * n if x == "N" else 3) for x, n in least.items()}
    while program.elements(sizes) > elements and sizes != least:
        name = rng.choice([name for name in sizes if sizes[name] > least[name]])
        sizes[name] = max(sizes[name] // 2 + rng.choice((-1, 0, 0, sizes[name] > 4)), least[name])
    kinds = ONE_SIDED if long_axis else rng.choice((GENTLE, GENTLE + ONE_SIDED + SPREAD))
    return Inputs(sizes, {x: rng.choice(kinds) for x in program.inputs}, rng.randrange(1000))
