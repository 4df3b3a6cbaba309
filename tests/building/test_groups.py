"""Each distinct group is compiled once, and only groups that are really alike share code."""

import os
import re
import signal
import subprocess
import sys
import textwrap

import numpy as np
import psutil
import pytest
from support import M, N, run_python, vector, whole_numbers

import tvmfront as tv
from tvmfront.compiling import forking


def counts(kernel):
    """How many groups it has, how many pieces of code, and how many of those it compiled."""
    text = kernel.explain()
    groups, codes = re.search(r"has (\d+) groups?, with code for (\d+)", text).groups()
    return int(groups), int(codes), text.count("lowered in")


def chain(*layers, name="x"):
    last = first = tv.placeholder((tv.size(f"{name} size"),), name=name)
    for n, layer in enumerate(layers):
        last = tv.compute(last.shape, lambda i: layer(last, i), f"{name}{n}")  # noqa: B023
    return tv.Schedule(last), [first]


def doubled_backward(x, i):
    return x[x.shape[0] - 1 - i] * 2


def test_equal_layers_share_their_code_whatever_their_names(device):
    kernel = tv.build(*chain(*[doubled_backward] * 5), device)
    assert counts(kernel) == (5, 1, 1)
    assert np.asarray(kernel([1, 2, 3])).tolist() == [96, 64, 32]
    assert "x4: the same code as 1" in kernel.explain()
    other = tv.build(*chain(*[doubled_backward] * 2, name="other"), device)
    assert counts(other) == (2, 1, 0)
    assert np.asarray(other([1, 2, 3])).tolist() == [4, 8, 12]


def test_a_changed_layer_is_the_only_one_compiled_again(monkeypatch):
    layers = [doubled_backward, lambda x, i: x[i] + 1]
    assert counts(tv.build(*chain(*layers, lambda x, i: x[i] * 3))) == (3, 3, 3)
    monkeypatch.setattr("tvmfront.runtime.cache._remembered", type(tv.runtime.cache._remembered)())
    kernel = tv.build(*chain(*layers, lambda x, i: x[i] * 4))
    assert counts(kernel) == (3, 3, 1)
    assert kernel([1, 2]).tolist() == [20, 12]


def test_groups_are_remembered_with_no_disk_cache(monkeypatch):
    monkeypatch.setenv("TVMFRONT_CACHE_DIR", os.devnull)
    tv.build(*chain(lambda x, i: x[i] + 0.125))
    assert counts(tv.build(*chain(lambda x, i: x[i] + 0.125, name="y"))) == (1, 1, 0)


def test_groups_that_differ_in_any_way_do_not_share_code():
    A, B = (tv.placeholder((M, N), name=name) for name in "AB")
    a, k, late = tv.scalar("a"), tv.reduce_axis(N), tv.reduce_axis((1, N))
    edge, wrap = tv.extend(A, "edge"), tv.extend(A, "wrap")
    bodies = [
        lambda i, j: A[i, j] - B[i, j],
        lambda i, j: A[i, j] - A[i, j],
        lambda i, j: A[i, j] * 0.0,
        lambda i, j: A[i, j] * -0.0,
        lambda i, j: A[i, j] * a,
        lambda i, j: A[i, j] * M,
        lambda i, j: A[i, j] * N,
        lambda i, j: A[i, j] * i,
        lambda i, j: A[i, j] * j,
        lambda i, j: edge[i + 1, j],
        lambda i, j: edge[i, j + 1],
        lambda i, j: wrap[i, j + 1],
        lambda i, j: tv.sum(A[i, k], axis=k),
        lambda i, j: tv.max(A[i, k], axis=k),
        lambda i, j: tv.sum(A[i, late], axis=late),
        lambda i, j: tv.sum(A[i, k], axis=k, where=k < j),
    ]
    outputs = [tv.compute((M, N), body) for body in bodies]
    kernel = tv.build(tv.Schedule(outputs), [A, B, a])
    assert counts(kernel)[:2] == (len(bodies), len(bodies))
    given = whole_numbers((3, 5)) + 1, whole_numbers((3, 5), seed=1), 2.5
    for got, wanted in zip(kernel(*given), tv.evaluate(outputs, [A, B, a])(*given), strict=True):
        assert got.tobytes() == wanted.tobytes()


def test_a_layout_or_a_directive_is_part_of_the_key():
    s, inputs = chain(*[doubled_backward] * 7)
    s["x1"].layout(lambda i: (i % 2, i // 2))  # So its reader differs too.
    s["x4"].vectorize("i")
    s["x5"].split("i", 4)
    kernel = tv.build(s, inputs)
    assert counts(kernel)[:2] == (7, 5)
    assert kernel(np.arange(9, dtype=np.float32)).tolist() == [128 * n for n in range(8, -1, -1)]


def test_shared_code_names_the_stage_that_failed(device):
    X, first, second = vector(), vector("int32", "first"), vector("int32", "second")
    one = tv.compute((N,), lambda i: X[first[i]], "one")
    two = tv.compute((N,), lambda i: one[second[i]], "two")
    kernel = tv.build(tv.Schedule(two), [X, first, second], device)
    assert counts(kernel)[:2] == (2, 1)
    for bad, name in (([0, 2], [0, 1]), "one"), (([0, 1], [0, 2]), "two"):
        with pytest.raises(tv.BoundsError, match=rf"in {name} is out of bounds.*test_groups.py"):
            kernel([1, 2], *bad)


def test_shared_code_is_profiled_by_stage():
    profile = tv.build(*chain(*[doubled_backward] * 3)).profile(np.ones(1000, np.float32))
    assert [stage.name for stage in profile.stages] == ["x0", "x1", "x2"]


def test_intermediates_share_the_workspace_by_lifetime():
    profile = tv.build(*chain(*[doubled_backward] * 12)).profile(np.ones(1000, np.float32))
    assert profile.workspace_bytes == 2 * 4000


@pytest.mark.slow
def test_a_kernel_takes_thousands_of_arguments():
    inputs = [vector(name=f"x{n}") for n in range(4100)]
    outputs = [tv.compute((N,), lambda i, x=x: x[i] + 1) for x in inputs[::41]]
    given = [np.full(3, n, np.float32) for n in range(len(inputs))]
    assert [x[2] for x in tv.build(tv.Schedule(outputs), inputs)(*given)] == [*range(1, 4101, 41)]


def test_a_job_that_kills_its_process_is_done_in_this_one():
    here = os.getpid()

    def work(job):
        if job == 2 and os.getpid() != here:
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid()

    done = dict(forking.in_forks(work, range(6), 2))
    assert sorted(done) == [*range(6)] and done[2] == here and done[0] != here


MANY_GROUPS = """
    import tvmfront as tv
    X = tv.placeholder((tv.size("N"),))
    outputs = [tv.tanh(X * n).sum() for n in range(2, {})]
    """


@pytest.mark.slow
def test_a_cold_build_imports_no_pytorch_and_a_warm_one_does_not_schedule():
    code = f"""{MANY_GROUPS.format(4)}
    import sys
    print("scheduling" in tv.build(outputs, [X]).explain(), "tvm" in sys.modules)
    assert "torch" not in sys.modules
    import ml_dtypes
    """
    assert run_python(code) == "True True\n"
    assert run_python(code) == "False False\n"


@pytest.mark.slow
def test_a_long_build_shows_progress_and_stops_at_ctrl_c():
    code = f"""{MANY_GROUPS.format(400)}
    try:
        tv.build(outputs, [X], name="many")
    except KeyboardInterrupt:
        print(tv.build(outputs[0], [X])([0, 0]))
    """
    screen, terminal = os.openpty()
    subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=terminal, check=True)
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, start_new_session=True
    ) as process:
        os.close(terminal)
        shown = b""
        while b"building many" not in shown:
            shown += os.read(screen, 1000)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=120)[0] == b"0.0\n"
    os.close(screen)
    assert workers and not any(each.is_running() for each in workers)


def test_a_gpu_ignores_a_window_in_another_group(gpu):
    A = vector()
    B = A + 1
    s = tv.Schedule([C := B * 2, A * 3])
    s[B].store_at(s[C], s[C].axes[0])
    assert [np.asarray(x).item() for x in tv.build(s, [A], gpu)([1])] == [4, 3]
    with pytest.raises(tv.ScheduleError, match="does not enclose"):
        tv.build(s, [A])
