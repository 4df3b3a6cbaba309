"""`kernel.profile` counts each stage's work and memory, and writes a trace."""

import json

import numpy as np
import pytest
from support import M, N, matmul, paranoid, vector, whole_numbers

import tvmfront as tv


def test_each_stage_is_counted(device):
    A, B, C = matmul()
    D = tv.compute((M, N), lambda i, j: tv.exp(C[i, j]) * 2, name="D")
    a, b = whole_numbers((30, 50)), whole_numbers((50, 40))
    profile = tv.build(tv.Schedule(D), [A, B], device).profile(a, b)
    assert [(x.name, x.flops, x.bytes, x.workspace_bytes) for x in profile.stages] == [
        ("C", 2 * 30 * 40 * 50, a.nbytes + b.nbytes + 4800, 4800),
        ("D", 2 * 30 * 40, 2 * 4800, 0),
    ]
    assert all(x.seconds > 0 and x.gflops > 0 for x in profile.stages)
    assert profile.workspace_bytes == 4800 and "4.8 kB" in str(profile)


def test_stages_inside_a_parallel_loop_and_their_trace(tmp_path):
    X = tv.placeholder((M, N))
    kernel = tv.build(tv.softmax(X), [X])
    with paranoid():
        profile = kernel.profile(whole_numbers((50, 1000)))
    stages = {stage.name: stage for stage in profile.stages}
    assert list(stages) == ["max", "exp", "sum", "softmax"]
    assert stages["exp"].workspace_bytes in (4000, 8000, 12000) and stages["sum"].flops == 50_000
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    whole = max(slices, key=lambda event: event["dur"])
    assert whole["name"] == "softmax" and whole["dur"] == pytest.approx(profile.seconds * 1e6)
    assert sum(event["name"] == "exp" for event in slices) == 50
    assert [event for event in events if event["ph"] == "C"][-1]["args"] == {"bytes": 0}
    with pytest.raises(tv.Error, match="cannot save the trace"):
        profile.save_trace(tmp_path)


def test_too_many_events_leave_the_inner_stages_untimed():
    X = tv.placeholder((M, N))
    (stage,) = tv.build(tv.softmax(X), [X]).profile(np.ones((200_000, 2), "float32")).stages
    assert stage.name == "softmax" and stage.flops > 4 * 400_000


def test_bounds_that_vary_or_come_from_data():
    A, ends = vector(), vector("int32")

    def sums(stop):
        return tv.compute((N,), lambda i: tv.sum(A[k := tv.reduce_axis(stop(i))], axis=k))

    kernel = tv.build([sums(lambda i: i), sums(lambda i: ends[i])], [A, ends])
    triangle, unknown = kernel.profile(np.ones(1000, "float32"), np.ones(1000, "int32")).stages
    assert triangle.flops == pytest.approx(500_000, rel=0.02) and unknown.gflops is None


def test_out_is_written_once_and_errors_are_those_of_a_call():
    A, a = vector(), np.zeros(5, "float32")
    kernel = tv.build(A + 1, [A])
    kernel.profile(a, out=a)
    assert a.tolist() == [1] * 5 and kernel.profile(a[:0]).stages[0].flops == 0
    with pytest.raises(tv.CallError, match="must be float32"):
        kernel.profile(np.zeros(5))
