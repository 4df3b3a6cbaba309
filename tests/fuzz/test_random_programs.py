"""A slice of the random test, and proof that it can fail. `python -m fuzz` runs any number."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from support import GPUS, run_python

import tvmfront as tv
from fuzz.cases import Case
from fuzz.directives import GPU_WEIGHTS, WEIGHTS
from fuzz.imperative import ImperativeCase
from fuzz.large import Build, LargeCase, WrongAnswer, check_case
from fuzz.launches import LaunchCase
from fuzz.long_programs import DENSE, Inputs, Program, Step
from fuzz.pixels import PixelCase
from fuzz.whole import WholeCase

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", range(0, 300, 20))
def test_random_cases(first):
    for seed in range(first, first + 20):
        print("seed", seed)
        Case(seed).check()


@pytest.mark.parametrize("first", [0, 20, 40])
@pytest.mark.parametrize("name", GPUS)
def test_random_cases_on_gpus(name, first):
    refusals = []
    for seed in range(first, first + 20):
        print("seed", seed)
        try:
            Case(seed, name).check()
        except tv.DeviceError as error:
            refusals.append(str(error))
    # A random schedule can give one thread more iterations than lavapipe runs.
    assert len(refusals) <= 1 and all("65,535 iterations" in text for text in refusals)


@pytest.mark.parametrize(
    "name, weights, share", [("cpu", WEIGHTS, 0.6), ("cuda", GPU_WEIGHTS, 0.4)]
)
def test_most_uses_of_every_directive_are_accepted(name, weights, share):
    cases = [Case(seed, name) for seed in range(400)]
    tried, accepted = (
        sum((getattr(c, n) for c in cases), Counter()) for n in ("tried", "accepted")
    )
    assert [each for each in weights if accepted[each] < max(share * tried[each], 1)] == []


PLANTED = {
    "a tail's mask is one lane too wide": (
        "lower.passes.vectorize",
        "below(index, stop)",
        "below(index, stop + 1)",
    ),
    "the interior runs one iteration into the border": (
        "lower.passes.versioning",
        "quotient(form[1], -form[0]) + 1",
        "quotient(form[1], -form[0]) + 2",
    ),
    "an inner accumulator overwrites the running total": (
        "lower.emit.nests",
        "results = reducer.combine(places, totals)",
        "results = list(totals)",
    ),
    "a producer's region lacks its last element": (
        "planning.regions",
        "least(greatest(*ends), edge)",
        "least(greatest(*ends) - 1, edge)",
    ),
    "on cuda, threads do not wait for a shared tile": (
        "lower.emit.gpu_nests",
        "return [*code, (self._barrier,)] if unready else code",
        "return code",
    ),
    "on cuda, a barrier stays under a tail's guard": (
        "lower.gpu.barriers",
        "if not x.reads and x.free.isdisjoint(threads)",
        "if not x.reads",
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug):
    module, old, new = PLANTED[bug]
    code = f"""
    import importlib.machinery as machinery
    honest = machinery.SourceFileLoader.get_code

    def get_code(loader, name):
        if name != "tvmfront.{module}":
            return honest(loader, name)
        source = loader.get_source(name)
        assert source.count({old!r}) == 1
        return compile(source.replace({old!r}, {new!r}), loader.path, "exec")

    machinery.SourceFileLoader.get_code = get_code
    from fuzz.__main__ import run
    for first in range(0, 300, 10):
        verdicts = run(range(first, first + 10), 1, {"cuda" if "on cuda" in bug else "cpu"!r})[0]
        if verdicts["wrong"] or verdicts["crash"]:
            print("caught")
            break
    """
    assert run_python(code, timeout=900, TVMFRONT_CACHE_DIR="/dev/null").endswith("caught\n")


@pytest.mark.parametrize(
    "name, first, count", [("cpu", 0, 25), ("cpu", 25, 25), *((x, 50, 10) for x in GPUS)]
)
def test_random_programs_under_automatic_schedules_and_jit(name, first, count):
    for seed in range(first, first + count):
        print("seed", seed)
        Case(seed, name, "automatic").check()
        WholeCase(seed, name).check()


@pytest.mark.parametrize("name, first", [("cpu", 0), ("cpu", 12), ("cpu", 24), ("opencl", 36)])
def test_random_writes_views_and_loops(name, first):
    for seed in range(first, first + (12 if name == "cpu" else 4)):
        print("seed", seed)
        ImperativeCase(seed, name).check()


@pytest.mark.parametrize("name, first", [("cuda", 11), ("opencl", 2), ("vulkan", 5)])
def test_random_launches(name, first):
    for seed in range(first, first + 3):
        print("seed", seed)
        LaunchCase(seed, name).check()


def test_a_split_loop_that_is_unrolled_into_a_branch_on_pocl():
    Case(10563, "opencl").check()


def test_a_shader_whose_only_wide_integers_are_literals():
    Case(20735, "vulkan").check()


def test_an_empty_block_on_vulkan():
    Case(204, "vulkan").check()


def test_random_programs_on_pixels():
    for seed in range(20):
        print("seed", seed)
        PixelCase(seed).check()


@pytest.mark.parametrize("seed", [2, 4, 5, 7])
def test_long_programs(seed):
    LargeCase(seed).check()


@pytest.mark.parametrize("name", GPUS)
def test_a_long_program_on_gpus(name):
    case = LargeCase(7, name)
    case.inputs = case.inputs[:16:2]
    case.check()


def test_a_long_failure_shrinks_to_a_script_that_fails_until_the_fault_is_mended():
    code = """
    from fuzz.__main__ import LargeCase, shrunk_script, tv

    honest, tv.softmax = tv.softmax, tv.log_softmax
    script = shrunk_script(LargeCase(54))
    try:
        exec(script, {})
    except AssertionError:
        tv.softmax = honest
        exec(script, {})
        print(script)
    """
    body = run_python(code).partition("def f(")[2].partition("return")[0]
    assert "softmax" in body and body.count(" = ") == 1


def in_numpy(program):
    def layer_norm(x, axis):
        return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)

    names = {"np": np, "tv": SimpleNamespace(softmax=scipy.special.softmax, layer_norm=layer_norm)}
    exec(program.source(), names)
    return np.errstate(all="ignore")(names["f"])


def test_numpy_is_within_the_bounds_and_most_are_tight():
    counts = Counter()
    for case in map(LargeCase, range(30)):
        if not case.build.program.differentiated:
            for inputs in case.inputs[:24:3]:
                check_case(case.build, in_numpy(case.build.program), inputs, counts)
    assert counts["tight results"] > 0.75 * counts["results"]


@pytest.mark.parametrize(
    "text, values, flawed",
    [
        ("np.sum({0}, axis=1)", "np.full(SHAPE, 0.1)", lambda x: x.cumsum(1)[:, -1]),
        (
            "np.std({0}, axis=1)",
            "1e4 + 10 * rng.standard_normal(SHAPE)",
            lambda x: np.sqrt(np.abs((x * x).mean(1) - x.mean(1) ** 2)),
        ),
        ("np.tanh({0})", "rng.random(SHAPE)", lambda x: np.tanh(x) * 1.000002),
    ],
)
def test_the_bounds_refuse_what_rounds_much_more_than_numpy(text, values, flawed):
    steps = {"x0": Step(DENSE, (), ("M", "N")), "v1": Step(text, ("x0",), ("M",))}
    build = Build(Program(steps, ("v1",), "float32", False), "jit", 0, "cpu")
    inputs = Inputs({"M": 2, "N": 100_000}, {"x0": values}, 0)
    check_case(build, in_numpy(build.program), inputs, Counter())
    with pytest.raises(WrongAnswer):
        check_case(build, flawed, inputs, Counter())
