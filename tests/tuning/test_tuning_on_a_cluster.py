"""Trials on the workers of a Dask cluster."""

import os
import signal
import threading

import distributed
import pytest
from support import matmul, vector

import tvmfront as tv
from tvmfront.records import files

pytestmark = pytest.mark.slow


def test_matching_workers_are_used_and_one_may_be_lost(tmp_path, own_cores):
    (A, B, C), path = matmul(), tmp_path / "records.jsonl"
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        distributed.LocalCluster(n_workers=3, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        other, *matching = client.nthreads()
        client.run(lambda: os.environ.update(TVMFRONT_NUM_THREADS="1"), workers=[other])
        pids, done = client.run(os.getpid), threading.Event()

        def kill_one_at_work():
            while not done.wait(0.1):
                begun = path.exists() and path.stat().st_size
                for worker in matching if begun else ():
                    if client.processing().get(worker):
                        return os.kill(pids[worker], signal.SIGKILL)

        threading.Thread(target=kill_one_at_work).start()
        sizes, count = dict.fromkeys("MNK", 40), 3 * min(len(os.sched_getaffinity(0)), 16) + 4
        try:
            result = tv.tune(C, [A, B], sizes, trials=count, records=path, executor=client)
        finally:
            done.set()
        (survivor,) = set(matching) & set(client.nthreads())
        assert len({x.id for x in files.read(path) if x.name == "C"}) == count
        assert not client.run(lambda: __import__("psutil").Process().children())[survivor]
        assert client.run(lambda dask_worker: dask_worker.state.executed_count)[other] == 0
        assert result.kernel([[2]], [[3]]) == tv.build(C, [A, B], records=path)([[2]], [[3]]) == 6

        X = vector("int64")
        large = tv.tune(X.cumsum().cumsum().cumsum(), [X], {"N": 99}, trials=2, executor=client)
        assert len(large.parts) == len(large.best) == 1
        assert large.kernel([1, 1]).tolist() == [1, 4]

        with pytest.raises(tv.TuningError, match="no Dask worker has any device .sm_120"):
            tv.tune(C, [A, B], sizes, tv.Target(arch="sm_120"), executor=client)
