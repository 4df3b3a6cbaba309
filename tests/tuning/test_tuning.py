"""`tv.tune` finds faster schedules, survives bad ones, and can be stopped at any moment."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import fake_cuda
import numpy as np
import psutil
import pytest
from support import ROOT, M, N, assert_gives, vector, whole_numbers

import tvmfront as tv
from tvmfront.commands.cli import main
from tvmfront.records import files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_cores")]


def statuses(result, knob):
    return {x.knobs[knob]: x.status for x in reversed(result.trials) if knob in x.knobs}


def test_symbolic_sizes_with_a_scalar_on_the_callers_examples(tmp_path):
    X, W = tv.placeholder((N, 78), name="X"), tv.placeholder((78, 24), name="W")
    scale, path = tv.scalar("scale"), tmp_path / "records.jsonl"
    Y, inputs, made = X @ W * scale, [X, W, scale], []

    def examples(N):
        made.append([whole_numbers((N, 78)), whole_numbers((78, 24)), 2.0])
        return made[-1]

    result = tv.tune(Y, inputs, [{"N": 3}, {"N": 200}], trials=5, records=path, examples=examples)
    assert [x.sizes for x in result.best] == [{"N": 3}, {"N": 200}]
    assert all(x.speedup >= 1 for x in result.best) and not result.interrupted
    assert len({x.id for x in result.trials}) == 5
    assert files.read(path) == [*result.trials, *result.parts]
    assert result.trials[0].schedule == tv.schedules.default(Y).to_json()
    assert all((x[0] == whole_numbers(x[0].shape)).all() for x in made)
    reused = tv.build(Y, inputs, records=path)
    for n in 0, 1, 77, 401:
        x, w, _ = examples(n)
        for kernel in result.kernel, reused:
            assert_gives(kernel, [x, w, 2.0], x @ w * 2)
    assert len(list(tmp_path.glob("cache/*.kernel"))) == 1

    again = tv.tune(Y, inputs, {"N": 200}, trials=3, records=path)
    known = {x.id for x in result.trials} - {x.id for x in result.trials if x.status == "best"}
    assert known.isdisjoint(x.id for x in again.trials)
    assert len({x.id for x in again.trials} - {x.id for x in result.trials}) >= 2


def test_on_every_gpu(gpu, monkeypatch):
    if gpu.kind == "cuda" and not fake_cuda.HAS_REAL_GPU:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(fake_cuda.driver()._name).parent))
    X = tv.placeholder((M, N))
    result = tv.tune(tv.exp(X) + 1, [X], {"M": 9, "N": 100}, gpu, trials=3)
    assert [x.error for x in result.trials if x.error] == []
    assert result.best[0].device["name"] == gpu.name and len({x.id for x in result.trials}) == 3
    assert result.kernel(np.zeros((2, 3), "float32")).tolist() == [[2] * 3] * 2


def test_bad_candidates_are_recorded_and_skipped(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}/tests/sabotage:{ROOT}")
    A = vector()
    B = tv.compute((N,), lambda i: A[i] * 2, name="B")

    def schedule(factor):
        if factor == "loops":
            time.sleep(3600)
        if factor == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        s = tv.Schedule(B + 1 if factor == "another" else B)
        if factor != "another":
            s[B].split("i", 1 / 0 if factor == "raises" else factor)
        return s

    wanted = {0: "illegal", "raises": "failed", "crashes": "crashed", "loops": "timeout"}
    wanted |= {"another": "illegal", 101: "wrong", 102: "wrong", 103: "crashed", 104: "timeout"}
    wanted |= {105: "crashed", 106: "timeout", 107: "failed"}
    knobs = {"factor": [8, *wanted, 16]}
    result = tv.tune(
        schedule, [A], {"N": 100_003}, trials=99, knobs=knobs, timeout=8, memory_bytes=2 << 30
    )
    found = statuses(result, "factor")
    assert {found.pop(8), found.pop(16)} <= {"best", "measured", "dropped"} and found == wanted
    errors = {x.knobs["factor"]: x.error for x in result.trials if x.error}
    assert "B[100002] is " in errors[101] and "signal 11" in errors[103]
    assert "ZeroDivisionError" in errors["raises"] and "memory" in errors[107]
    assert result.kernel([1, 2]).tolist() == [2, 4]
    assert not [x for x in psutil.Process().children() if "tuning" in "".join(x.cmdline())]


def test_a_jitted_function(tmp_path):
    def function(x, y):
        return (x.T * y).sum(1) + 1

    path, x = tmp_path / "records.jsonl", whole_numbers((40, 50)).T
    f = tv.jit(function, records=path)
    result = tv.tune(f, [x, 2], trials=3)
    for each in x[:, :9], x[:9]:
        assert f(each, 3).tolist() == function(each, 3).tolist()
    assert f.kernels[0].source() == result.kernel.source()
    with pytest.warns(UserWarning, match="no record of"):
        f(x.astype("int32"), 3)


SCRIPT = """
import signal
import sys
import tvmfront as tv

# A shell's background job inherits an ignored Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
A = tv.placeholder((tv.size("N"), tv.size("N")))
result = tv.tune(A @ A, [A], {"N": 64}, seconds=600, records=sys.argv[1], progress=True)
print(result.interrupted, len(result.best), result.kernel([[3]]))
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda x: x.name)
def test_stopping_a_script_that_has_no_main_guard(how, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    path = tmp_path / "records.jsonl"
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py", path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while not path.exists() or len(before := files.read(path)) < 3:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        workers = psutil.Process(process.pid).children()
        process.send_signal(how)
        printed, bar = process.communicate()
    assert printed == "started\n" + "True 1 [[9.]]\n" * (how == signal.SIGINT)
    assert "trials, best " in bar and "Traceback" not in bar
    assert files.read(path)[: len(before)] == before
    _, left = psutil.wait_procs(workers, 5)
    assert workers and all(x.status() == psutil.STATUS_ZOMBIE for x in left)


def test_the_command(tmp_path, capsys):
    source = """
    import tvmfront as tv

    A = tv.placeholder((tv.size("N"),))
    B = A + 1

    def schedule(width):
        s = tv.Schedule(B)
        s[B].vectorize(s[B].split(s[B].axes[0], width)[1])
        return s

    add = schedule, [A], {"knobs": {"width": [4, 8]}}
    """
    (tmp_path / "model.py").write_text(textwrap.dedent(source))
    assert main(["tune", f"{tmp_path}/model.py:add", "--sizes", "N=1000"]) == 0
    assert "3 trials\n  N=1000: " in capsys.readouterr().out
    assert {x.knobs.get("width") for x in files.read(tmp_path / "model.jsonl")} == {None, 4, 8}
    for arguments, message in (
        (["add"], 'sizes={"N"'),
        (["add", "--sizes", "N=1,=2"], "NAME=VALUE"),
        (["B"], "a pair"),
        (["C"], "does not define"),
    ):
        assert main(["tune", f"{tmp_path}/model.py:{arguments[0]}", *arguments[1:]]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": None}, "needs sample sizes"),
        ({"sizes": {"Q": 1}}, "Q is not a size"),
        ({"sizes": {"N": -1}}, "from 0 to"),
        ({"sizes": 5}, "sizes must be a dict"),
        ({"sizes": {"N": 2**45}}, "cannot allocate"),
        ({"seconds": 0}, "seconds must be a positive number"),
        ({"seconds": float("nan")}, "seconds must be a positive number"),
        ({"trials": 1.5}, "trials must be a positive integer"),
        ({"knobs": {"a": [1]}}, "knobs are for a function"),
        ({"examples": [np.zeros(4)]}, "must be float32"),
        ({"examples": [[1, 2]]}, "must have shape"),
        ({"examples": [[0, 0, 0, 99]]}, "out of bounds"),
        ({"records": "/no/such/folder/records"}, "cannot write the records"),
        ({"records": __file__}, "line 1: it is not valid JSON"),
        ({"executor": 4}, "Dask"),
    ],
)
def test_bad_arguments(options, message):
    A = vector()
    B = tv.compute((N,), lambda i: A[A[i].astype("int64")])
    with pytest.raises(tv.TuningError, match=message):
        tv.tune(B, [A], **{"sizes": {"N": 4}} | options)


def test_a_branch_on_data_is_refused_with_its_line():
    def rectified(x):
        return x if x[0] > 0 else -x

    with pytest.raises(tv.TuningError, match=r"of the branch \(at .*test_tuning.py:\d+\)"):
        tv.tune(tv.jit(rectified), [np.ones(3)], trials=1)
