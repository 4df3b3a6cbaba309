"""TVM's MetaSchedule as a peer, with its own search, cost model, runtime and static shapes."""

import importlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

# TVM's pool would otherwise use only half of the cores.
os.environ.setdefault("TVM_NUM_THREADS", str(len(os.sched_getaffinity(0))))

import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms

_TRIALS_PER_ROUND = 32


def matmul(n: int) -> list:
    A, B, k = te.placeholder((n, n)), te.placeholder((n, n)), te.reduce_axis((0, n))
    return [A, B, te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))]


def convolution(channels: int, side: int) -> list:
    X, W = te.placeholder((1, channels, side, side)), te.placeholder((channels, channels, 3, 3))
    return [X, W, topi.nn.conv2d_nchw(X, W, 1, 1, 1)]


def tuned(tensors: list, seconds: float, folder: Path) -> tuple[Path, int]:
    """A library, and how many trials went into it. Whole rounds run until `seconds` have passed."""
    cores, library = len(os.sched_getaffinity(0)), folder / "tuned.so"
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": cores})
    function = te.create_prim_func(tensors)
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        database = _search(function, target, seconds, folder, cores)
        best = ms.tir_integration.compile_tir(database, function, target)
        tvm.tirx.build(best.mod, target=target).export_library(str(library))
    return library, len((folder / "database_tuning_record.json").read_text().splitlines())


def _search(function: object, target: object, seconds: float, folder: Path, cores: int) -> object:
    database, model = ms.database.JSONDatabase(work_dir=str(folder)), ms.CostModel.create("xgb")

    def build(module: object, target: object, params: object) -> object:
        """Its own builder would spend half a minute of each round importing unused intrinsics."""
        import tvm

        plain = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)
        return tvm.tirx.build(plain(module), target=target)

    builder = ms.builder.LocalBuilder(max_workers=cores, timeout_sec=120, f_build=build)
    runner = ms.runner.LocalRunner()
    importlib.import_module("tvm.s_tir.tensor_intrin")  # Before the clock starts.
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        ms.tune_tir(
            function,
            target,
            str(folder),
            max_trials_global=_TRIALS_PER_ROUND,
            num_trials_per_iter=_TRIALS_PER_ROUND,
            builder=builder,
            runner=runner,
            database=database,
            cost_model=model,
            num_tuning_cores=cores,
        )
    return database


def call(library: Path, arrays: Sequence[np.ndarray], out: np.ndarray) -> Callable[[], object]:
    """On TVM's own aligned arrays. The result of a first call is left in `out`."""
    function = tvm.runtime.load_module(str(library))["main"]
    own = [tvm.runtime.tensor(array) for array in (*arrays, out)]
    function(*own)
    out[...] = own[-1].numpy()
    return lambda: function(*own)
