"""A long program, built once and run on many inputs. A case is the program on one set of them."""

import contextlib
import random
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
from support import device_named, paranoid

import tvmfront as tv
from tvmfront.ast.signature import operations, sizes_in
from tvmfront.schedules.automatic import complete
from tvmfront.schedules.choices import Choices

from . import bounded
from .directives import random_schedule
from .long_programs import Inputs, Program, random_inputs, random_program

CASES_PER_PROGRAM = 40
SCHEDULES = ("jit",) * 4 + ("automatic", "choices", "choices", "directives")
# Random directives can repeat work at every level, and a GPU may be imitated on the CPU. There, a
# program's inputs stop growing once a call takes this long.
SLOW_CALL_SECONDS = 0.5


class WrongAnswer(AssertionError):
    def __init__(self, message, assertion):
        super().__init__(message)
        self.assertion = assertion


class _RandomChoices(Choices):
    """A point of the tuning space, in one run of the scheduler."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.made = rng, {}

    def decide(self, name, options):
        value = self.rng.choice(options) if self.rng.random() < 0.35 else options[0]
        return self.made.setdefault(name, value)


class Build(NamedTuple):
    """A program, and one of `SCHEDULES` for it. `saved` is the schedule, if it has been fixed."""

    program: Program
    how: str
    seed: int
    device: str
    saved: str | None = None

    def definitions(self):
        program = self.program
        if self.how == "jit":
            return program.source()
        shapes = {x: ", ".join(program.steps[x].shape) for x in program.inputs}
        placeholders = "".join(
            f"    tv.placeholder([{shape}], {program.dtype!r}, {x!r}),\n"
            for x, shape in shapes.items()
        )
        inputs = f'M, N, K = tv.sizes("M N K")\ninputs = [\n{placeholders}]\n'
        # Two inputs may have one tensor as their gradient, and outputs must differ.
        outputs = "[g * 1 for g in f(*inputs)]" if program.differentiated else "f(*inputs)"
        return f"{program.source()}{inputs}outputs = {outputs}\n"

    def schedule(self, outputs):
        rng, target = random.Random(self.seed), device_named(self.device).target
        if self.saved:
            return tv.Schedule.from_json(outputs, self.saved)
        if self.how == "directives":
            return random_schedule(outputs, target, rng, rng.randint(4, 12), Counter(), Counter())
        choices = _RandomChoices(rng) if self.how == "choices" else Choices()
        names = (x.name for op in operations(outputs) for x in sizes_in(op.nodes()))
        sizes = {
            x: rng.choice([3, 10, 200, 5000]) for x in sorted(set(names)) if rng.random() < 0.7
        }
        return complete(tv.Schedule(outputs, sizes=sizes), target, choices)

    def kernel(self):
        names, device = run_text(self.definitions()), device_named(self.device)
        if self.how == "jit":
            return tv.jit(names["f"], target=device)
        return tv.build(self.schedule(names["outputs"]), names["inputs"], device)


def run_text(source):
    names = {"np": np, "tv": tv}
    exec(source, names)
    return names


def expectations(build: Build, arrays):
    """For each result its name, value and bound."""
    program = build.program
    ulps = 5 if build.device == "cpu" else 17
    precision = bounded.Precision(program.dtype, ulps, build.how != "directives")
    names = {"np": bounded.LIBRARY, "tv": bounded.LIBRARY}
    for name, array in zip(program.inputs, arrays, strict=True):
        names[name] = bounded.Bounded(array.astype("float64"), np.zeros(array.shape), precision)
    for name, line in program.lines().items():
        step = program.steps[name]
        if step.is_law:
            subject = names[step.operands[0]]
            names[name] = subject.like(1, 0 * subject.error.max())
        else:
            exec(line, names)
            if not program.differentiated:
                names[name].sources = ()  # Frees the values within the step.
    if not program.differentiated:
        return [(x, names[x].value, names[x].error) for x in program.outputs]
    from .torch_gradients import gradients

    bounds = bounded.gradients(eval(program.loss(), names), [names[x] for x in program.inputs])
    found = zip(program.inputs, gradients(program, arrays), bounds, strict=True)
    return [(f"the gradient for {name}", value, bound.error) for name, value, bound in found]


def check_case(build: Build, kernel, inputs: Inputs, counts: Counter):
    """Raises WrongAnswer, or returns the seconds that the call took."""
    program = build.program
    names = run_text(inputs.source(program))
    arrays = [names[x] for x in program.inputs]
    guarded = inputs.seed % 2 and program.elements(inputs.sizes) < 100_000
    started = time.process_time()
    with paranoid() if guarded else contextlib.nullcontext():
        results = kernel(*arrays)
    seconds = time.process_time() - started
    results = results if isinstance(results, tuple) else (results,)
    with np.errstate(all="ignore"):
        expected = expectations(build, arrays)
        for n, (got, (name, value, bound)) in enumerate(zip(results, expected, strict=True)):
            got, is_law = np.asarray(got), name.startswith("law")
            assert is_law or (got.shape, got.dtype) == (value.shape, program.dtype), name
            wrong = ~(np.abs(got - value) <= bound) & np.isfinite(bound)
            if wrong.any():
                raise _wrong_answer(n, name, got, value, bound, wrong, inputs.sizes)
            counts["results"] += 1
            counts["tight results"] += np.mean(bound <= 0.01 * np.abs(value) + 1e-30)
    return seconds


def _wrong_answer(n, name, got, value, bound, wrong, sizes):
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    value, bound = (float(np.broadcast_to(x, got.shape)[index]) for x in (value, bound))
    element = f"results[{n}][{index}]"
    wanted = "True" if got.dtype == bool else f"{value:.9g} within {bound:.2g}"
    return WrongAnswer(
        f"{name} is wrong in {wrong.sum()} of {wrong.size} places, at sizes {sizes}: "
        f"at {index} it is {got[index]}, not {wanted}",
        element if got.dtype == bool else f"abs(float({element}) - {value!r}) <= {bound!r}",
    )


class LargeCase:
    def __init__(self, seed: int, device: str = "cpu"):
        rng = random.Random(seed)
        self.tried, self.accepted, self.counts = Counter(), Counter(), Counter()
        differentiated, long_axis = seed % 6 == 4, seed % 6 == 2
        program = random_program(rng, differentiated, long_axis)
        how = rng.choice(SCHEDULES[:-1] if long_axis else SCHEDULES)
        self.build = Build(program, how, seed, device)
        # From a few elements in each tensor to some hundreds of thousands.
        budgets = np.geomspace(3e3, 6e6, CASES_PER_PROGRAM)
        self.inputs = [random_inputs(rng, program, budget) for budget in budgets]
        if long_axis:
            self.inputs[-2:] = [random_inputs(rng, program, 3e7, True) for _ in range(2)]

    def check(self):
        """Raises AssertionError on a wrong answer."""
        kernel = self.build.kernel()
        may_be_slow = self.build.how == "directives" or self.build.device != "cpu"
        for n, inputs in enumerate(self.inputs):
            self.counts["cases"] += 1
            self.counts["cases of gradients"] += self.build.program.differentiated
            self.counts["cases with an axis of millions"] += max(inputs.sizes.values()) >= 10**6
            seconds = check_case(self.build, kernel, inputs, self.counts)
            if may_be_slow and n and seconds > SLOW_CALL_SECONDS:  # The first call may compile.
                break
