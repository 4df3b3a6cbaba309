"""Records are kept by part: they serve other programs, and steer the tuning of large ones."""

import dataclasses
import math
import random

import numpy as np
import pytest
from fuzz.programs import random_program
from support import ROOT, K, M, N, matmul, vector, whole_numbers

import tvmfront as tv
from tvmfront.ast.signature import Signature, checked_outputs
from tvmfront.directives.steps import from_json
from tvmfront.records import files, keys, trials, winners
from tvmfront.records.parts import Parts
from tvmfront.schedules.sizes import typical
from tvmfront.tuning import by_parts
from tvmfront.tuning.venues import ThisMachine

HOST = tv.Target.host()


def parts_of(outputs, inputs, target=HOST):
    return Parts(Signature(checked_outputs(outputs), inputs), target)


def running_sums(x, name):
    """The scan is a part, and so is the stage before it, into which `doubled` is inlined."""
    doubled = tv.compute(x.shape, lambda p: x[p] * 2, name=f"{name} doubled")
    k = tv.reduce_axis(40, name="tap")
    padded = tv.extend(doubled, "edge")
    spread = tv.compute(x.shape, lambda q: tv.max(padded[q + k], axis=k), name=name)
    return tv.scan(x.shape, lambda: spread[0], lambda S, t: S[t - 1] + spread[t], name=f"{name}s")


def winner(part, direct, **sizes):
    """`direct` is given the schedule of the part's copy, and its last stage."""
    s = tv.Schedule(part.program.outputs)
    direct(s, s.stages[-1])
    fields = {"name": "x", "at": trials.now(), "knobs": {}, "seconds": 1, "speedup": 1}
    return tv.Trial(
        program=part.key,
        sizes=sizes,
        device=keys.device_key(HOST),
        id=keys.schedule_key(s.to_json()),
        status="best",
        schedule=s.to_json(),
        **fields,
    )


def split_by(factor):
    return lambda s, last: last.split(last.axes[0], factor)


def saved(tmp_path, *found):
    files.append(path := tmp_path / "records.jsonl", found)
    return path


def steps_in(kernel):
    (variant,) = kernel._recipe.variants
    return from_json(variant.steps)


def factors_in(kernel):
    return sorted(x.args[1] for x in steps_in(kernel) if x.directive == "split" and x.args[1] % 2)


def test_a_key_ignores_names_and_the_values_of_constants():
    def key(name, size, weights):
        x = tv.placeholder((size, 50), name=name)
        (part,) = parts_of(x @ weights, [x, weights][: 1 + (weights.name == "input")]).all
        return part.key

    zeros, ones = (tv.constant(np.full((50, 40), n, "float32")) for n in (0, 1))
    assert key("a", M, zeros) == key("b", N, ones) != key("a", M, tv.placeholder((50, 40)))
    assert key("a", M, zeros) != key("a", 70, zeros)


def test_a_record_serves_every_equal_part_of_another_program(tmp_path):
    def direct(s, last):
        copy = s[s.cache_read(last.summary.reads[0].tensor, "local", [last])]
        copy.split(copy.axes[0], 7)
        partial = s[s.rfactor(last, last.split(last.reduce_axes[0], 5)[1])]
        partial.compute_at(last, last.split(last.axes[0], 3)[0])
        partial.unroll(partial.axes[0])

    A, B = vector("int64"), tv.placeholder((M,), "int64", name="B")
    path = saved(tmp_path, winner(parts_of(running_sums(A, "a"), [A]).all[0], direct, n0=9))
    outputs = running_sums(running_sums(B, "first"), "second") + 1
    kernel, x = tv.build(outputs, [B], records=path), whole_numbers(61, "int64")
    assert factors_in(kernel) == [3, 3, 5, 5, 7, 7]
    assert ("compute_at", "second.partial", ("second", "q.outer")) in steps_in(kernel)
    assert (kernel(x) == tv.evaluate(outputs, [B])(x)).all()


def test_stored_records_of_parts_are_found(tmp_path):
    stored = files.read(ROOT / "tests/data/layer-records-v1.jsonl")
    path = saved(tmp_path, *(dataclasses.replace(x, device=keys.device_key(HOST)) for x in stored))
    shapes = {"x": (M, K), "up": (K, N), "down": (N, K)}
    x, up, down = inputs = [tv.placeholder(shape, name=name) for name, shape in shapes.items()]
    (found,) = winners.best_variants(path, Signature([(x @ up).cumsum(0) @ down], inputs), HOST)
    assert found.steps.count('["i0", "i1", 5, 16]') == 2


def test_the_winner_at_the_nearest_sizes_is_used(tmp_path):
    A = vector()
    part = parts_of(B := running_sums(A, "a"), [A]).all[0]
    path = saved(tmp_path, *(winner(part, split_by(f), n0=n) for f, n in [(3, 10), (5, 1000)]))
    for sizes, factor in ({"N": 90}, 3), ({N: 110}, 5), ({"N": 0}, 3), (None, 5):
        assert factors_in(tv.build(B, [A], records=path, sizes=sizes)) == [factor]
    f = tv.jit(lambda x: running_sums(x, "b"), records=path)
    f(whole_numbers(20))
    assert factors_in(f.kernels[0]) == [3]
    for sizes, message in ({"Q": 1}, "Q is not a size"), ({"N": -1}, "from 0"), (4, "a dict"):
        with pytest.raises(tv.BuildError, match=message):
            tv.build(B, [A], sizes=sizes)


def test_a_record_of_the_whole_program_comes_first(tmp_path):
    A = vector()
    signature = Signature([running_sums(A, "a")], [A])
    of_part = winner(Parts(signature, HOST).all[0], split_by(3), n0=9)
    plain = tv.Schedule(signature.outputs).to_json()
    changes = {"program": keys.program_key(signature), "sizes": {"N": 9}, "schedule": plain}
    path = saved(tmp_path, dataclasses.replace(of_part, **changes), of_part)
    assert [x.steps for x in winners.best_variants(path, signature, HOST)] == [plain]


@pytest.mark.parametrize(
    ("direct", "change", "message"),
    [
        (split_by(3), ('"i0"', '"gone"'), "is not a loop"),
        (lambda s, last: last.unroll(last.axes[0]), ("", ""), "cannot unroll"),
    ],
)
def test_a_record_that_does_not_apply_is_left_out(direct, change, message, tmp_path):
    A = vector()
    window, scan = parts_of(B := running_sums(A, "a"), [A]).all
    bad = winner(window, direct, n0=9)
    bad = dataclasses.replace(bad, schedule=bad.schedule.replace(*change))
    with pytest.warns(UserWarning, match=f"cannot be used for a, .*{message}"):
        kernel = tv.build(B, [A], records=saved(tmp_path, bad, winner(scan, split_by(5), n0=9)))
    x = whole_numbers(50)
    assert factors_in(kernel) == [5] and (kernel(x) == tv.evaluate(B, [A])(x)).all()


def sharing_a_stage():
    A = tv.placeholder((M, N), name="A")
    shared = tv.compute((M, N), lambda i, j: A[i, j] + 1, name="shared")
    return [shared.sum(0), shared.max(1)], [A]


def test_a_stage_that_parts_share_stays_inlined(tmp_path):
    def inlined(s, last):
        s.stages[0].compute_inline()
        last.split(last.axes[0], 5)

    outputs, inputs = sharing_a_stage()
    first, second = parts_of(outputs, inputs).all
    found = winner(first, split_by(3), n0=9, n1=9), winner(second, inlined, n0=9, n1=9)
    with pytest.warns(UserWarning, match="must be inlined"):
        kernel = tv.build(outputs, inputs, records=saved(tmp_path, *found))
    assert [x.directive for x in steps_in(kernel) if x.subject == "shared"] == ["compute_inline"]
    assert factors_in(kernel) == [5]


@pytest.mark.parametrize("target", [HOST, tv.Target(arch="sm_80")], ids=["cpu", "cuda"])
@pytest.mark.filterwarnings("ignore:to .* can change its result")
def test_a_schedule_is_the_same_after_it_is_cut_up_and_joined(target):
    for seed in range(12):
        program = random_program(random.Random(seed), 4)
        parts = parts_of(program.outputs, program.inputs, target)
        joined = parts.automatic_but_for(parts.all)
        for part in parts.all:
            part.give(from_json(part.taken_from(parts.automatic.to_json())), joined)
        assert joined.to_text(target) == parts.automatic.to_text(target)


def test_a_schedule_that_cuts_across_parts_is_not_taken_apart():
    A = vector()
    window, _ = parts_of(B := running_sums(A, "a"), [A]).all
    s = tv.Schedule(B)
    s["a"].compute_at(B, "t")
    with pytest.raises(tv.ScheduleError, match="outside its part"):
        window.taken_from(s.to_json())


@pytest.mark.parametrize(
    ("seconds", "trials", "count"),
    [(600, math.inf, 3), (20, math.inf, 2), (2, math.inf, 1), (math.inf, 6, 2), (math.inf, 1, 1)],
)
def test_a_small_budget_goes_to_the_dearest_parts(seconds, trials, count):
    assert by_parts.affordable([0.6, 0.3, 0.1], seconds, trials) == count


@pytest.fixture
def profile_says(monkeypatch, own_cores):
    """Takes the times of stages, in place of those that are measured."""
    asked = by_parts._asked

    def says(seconds):
        def answer(run, job, function, *args):
            is_profile = function is by_parts.surveys.stage_seconds
            return [seconds] if is_profile else asked(run, job, function, *args)

        monkeypatch.setattr(by_parts, "_asked", answer)

    return says


@pytest.mark.slow
def test_a_small_program_is_recorded_by_part_too(tmp_path, own_cores):
    (A, B, C), path = matmul(), tmp_path / "records.jsonl"

    def schedule(factor):
        s = tv.Schedule(C)
        s[C].split("k", factor)
        return s

    sizes = {"M": 4, "N": 5, "K": 6}
    result = tv.tune(schedule, [A, B], sizes, trials=2, knobs={"factor": [3]}, records=path)
    (part,) = parts_of(C, [A, B]).all
    assert files.read(path) == [*result.trials, *result.parts]
    assert [x.schedule for x in result.parts] == [part.taken_from(result.best[0].schedule)]
    assert sorted(result.parts[0].sizes.values()) == [4, 5, 6]


@pytest.mark.slow
def test_equal_parts_are_tuned_once_by_their_times_together(tmp_path, profile_says):
    A, path = vector(), tmp_path / "records.jsonl"
    B = running_sums(running_sums(A, "a"), "b")
    profile_says({"a": 30, "b": 30, "as": 39, "bs": 1})
    result = tv.tune(B, [A], {"N": 50}, trials=3, records=path)
    assert {x.name for x in result.trials} == {"a of bs", "bs"}
    assert len({x.id for x in result.trials if x.name == "a of bs"}) == 3
    assert files.read(path) == list(result.trials) and [x.name for x in result.best] == ["bs"]
    x = whole_numbers(50)
    assert (result.kernel(x) == tv.evaluate(B, [A])(x)).all()


@pytest.mark.slow
def test_the_winners_of_parts_are_joined_for_the_last_race(tmp_path, profile_says):
    A = vector()
    B = running_sums(running_sums(A, "a"), "b")
    path = saved(tmp_path, winner(parts_of(B, [A]).all[0], split_by(3), n0=50))
    (joined,) = winners.best_variants(path, Signature([B], [A]), HOST, {"N": 50})
    profile_says({})
    result = tv.tune(B, [A], {"N": 50}, trials=1, records=path)
    automatic = tv.schedules.default(B, sizes=typical({"N": 50})).to_json()
    wanted = {keys.schedule_key(x) for x in (joined.steps, automatic)}
    assert {x.id for x in result.trials} == wanted and not any(x.error for x in result.trials)


@pytest.mark.slow
def test_parts_get_real_indices_and_constants_and_keep_what_they_share(profile_says):
    outputs, (A,) = sharing_a_stage()
    table = tv.constant(np.arange(5, dtype="float32")).cumsum()
    # Random floats in its place would be out of bounds.
    shifted = tv.scan((M,), lambda: np.float32(100), lambda S, t: S[t - 1] + A[t, 0] * 0)
    taken = tv.compute((M,), lambda i: table[shifted[i].astype("int64") - 98], name="taken")
    profile_says({"taken": 1, "sum": 1})
    result = tv.tune([*outputs, taken], [A], {"M": 9, "N": 20}, trials=6, name="f")
    assert {x.name for x in result.parts} == {"taken of f", "sum of f"}
    assert [x.error for x in result.trials if x.error] == []
    assert not [x for trial in result.trials for x in trial.knobs if x.startswith("shared")]


@pytest.mark.slow
def test_ctrl_c_keeps_the_parts_that_were_tuned(tmp_path, monkeypatch, own_cores):
    search, searched = ThisMachine.search, []

    def until_the_last_race(venue, contest):
        search(venue, contest)
        if searched:
            raise KeyboardInterrupt
        searched.append(contest)

    monkeypatch.setattr(ThisMachine, "search", until_the_last_race)
    A, path = vector(), tmp_path / "records.jsonl"
    B = running_sums(running_sums(A, "a"), "b")
    result = tv.tune(B, [A], {"N": 50}, trials=2, records=path)
    assert result.interrupted and not result.best and len(result.parts) == 1
    assert {x.program for x in files.read(path)} == {result.parts[0].program}
    kernel = tv.build(B, [A], records=path, sizes={"N": 50})
    assert steps_in(kernel) == from_json(result.schedule.to_json())
