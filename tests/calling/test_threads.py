"""The pool uses the cores it may, rests when idle, and survives forks and concurrent callers."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import N, matmul, run_python, vector, whole_numbers

import tvmfront as tv
from tvmfront import _native

PRELUDE = """
import glob, os, time
import numpy as np
import tvmfront as tv
N = tv.size("N")
A = tv.placeholder((N,))
kernel = tv.build(tv.compute((N,), lambda i: A[i] * 2), [A])
a = np.arange(1 << 20, dtype=np.float32)

def workers():
    tasks = glob.glob("/proc/self/task/*")
    return [task for task in tasks if open(task + "/comm").read() == "tvmfront\\n"]
"""


@pytest.mark.slow
def test_the_pool_starts_only_for_real_work_is_not_pinned_and_goes_to_sleep():
    code = """
kernel(a[:16])
assert not workers()
kernel(a)
assert len(workers()) == 4
for worker in workers():
    assert os.sched_getaffinity(int(os.path.basename(worker))) == os.sched_getaffinity(0)
    while open(worker + "/stat").read().split()[2] != "S":
        time.sleep(0.01)
print("asleep")
"""
    assert run_python(PRELUDE + code, TVMFRONT_NUM_THREADS=5) == "asleep\n"


@pytest.mark.slow
def test_affinity_limits_the_pool():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    code = f"{pin}\n{PRELUDE}\nkernel(a); print(len(workers()))"
    assert run_python(code, TVMFRONT_NUM_THREADS=None, OMP_NUM_THREADS=None) == "0\n"


@pytest.mark.parametrize(
    "ours, openmp, threads",
    [(None, "1", 1), (None, "5,2", 5), (4, "1", 4), (None, "0", None), (None, "7 cores", None)],
)
def test_omp_num_threads_counts_unless_ours_is_set(ours, openmp, threads):
    code = "from tvmfront import _native; print(_native.thread_count())"
    printed = run_python(code, TVMFRONT_NUM_THREADS=ours, OMP_NUM_THREADS=openmp)
    assert int(printed) == (threads or _native.usable_cores(""))


@pytest.mark.slow
@pytest.mark.parametrize("taskset", [False, True])
def test_the_pool_has_the_cores_from_before_openmp_bound_the_caller(taskset):
    cores = {max(os.sched_getaffinity(0))} if taskset else os.sched_getaffinity(0)
    code = f"""
import os
os.sched_setaffinity(0, {cores})
import torch
assert len(os.sched_getaffinity(0)) == 1
{PRELUDE}
kernel(a)
assert len(os.sched_getaffinity(0)) == 1
assert all(os.sched_getaffinity(int(os.path.basename(x))) == {cores} for x in workers())
from tvmfront.tuning.processes import Worker
assert Worker(int).call(os.sched_getaffinity, 0, seconds=60) == {cores}
assert len(os.sched_getaffinity(0)) == 1
print(1 + len(workers()))
"""
    printed = run_python(
        code, OMP_PROC_BIND="true", TVMFRONT_NUM_THREADS=None, OMP_NUM_THREADS=None
    )
    assert int(printed) == min(len(cores), _native.usable_cores(""))


@pytest.mark.parametrize(
    "groups, files, quota",
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu/cpu.cfs_quota_us": "100", "cpu/cpu.cfs_period_us": "100"},
            1,
        ),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": "100", "cpu/cpu.cfs_period_us": "100"}, None),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_cgroup_quotas_limit_the_pool(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    allowed = len(os.sched_getaffinity(0))
    assert _native.usable_cores(str(tmp_path)) == min(quota or allowed, allowed)


def test_a_bad_thread_count_is_named():
    with pytest.raises(AssertionError, match="BuildError: TVMFRONT_NUM_THREADS must be"):
        run_python(PRELUDE, TVMFRONT_NUM_THREADS="many")


@pytest.mark.slow
def test_fork_while_kernels_run():
    code = """
import threading
running = True

def keep_busy():
    while running:
        kernel(a)

kernel(a)
thread = threading.Thread(target=keep_busy)
thread.start()
codes = []
for _ in range(20):
    if (child := os.fork()) == 0:
        os._exit(0 if (kernel(a) == 2 * a).all() and workers() else 1)
    codes.append(os.waitpid(child, 0)[1])
running = False
print(set(codes))
"""
    assert run_python(PRELUDE + code) == "{0}\n"


@pytest.mark.slow
def test_concurrent_callers_and_builders():
    def work(seed):
        A, B, C = matmul()
        kernel = shared if seed % 2 else tv.build(C, [A, B], name=f"k{seed}")
        a, b = whole_numbers((90 + seed, 70), seed=seed), whole_numbers((70, 50), seed=seed)
        return all(np.array_equal(kernel(a, b), a @ b) for _ in range(100))

    A, B, C = matmul()
    shared = tv.build(tv.schedules.matmul(tv.Schedule(C), C), [A, B])
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_a_call_releases_the_gil():
    A, k = vector("int64"), tv.reduce_axis(10**6)
    out = tv.compute((N,), lambda i: tv.sum((A[i] + k) % 1_000_003, axis=k))
    kernel = tv.build(tv.Schedule(out), [A])
    a, result = np.ones(100, np.int64), np.zeros(100, np.int64)
    thread = threading.Thread(target=kernel, args=[a], kwargs={"out": result})
    thread.start()
    seen = set()
    while thread.is_alive():
        seen.add(sum(map(bool, result.tolist())))
    assert seen - {0, 100}, "this thread never ran while the output was half written"
