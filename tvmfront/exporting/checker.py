"""Checks and times exported GPU kernels. It needs only NumPy, and times PyTorch too if it is there.

This is the `__main__.py` of what `tvmfront pack` writes, so it imports nothing of tvmfront's.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import io
import json
import os
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

BAD_INDEX, UNSUPPORTED = 2, 5
# The error that is allowed, as a share of the largest finite result. Integers must be equal.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
TIMING_SECONDS = 0.3


def _softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _blur(image: Any) -> Any:
    padded, (rows, columns) = np.pad(image, 1, "edge"), image.shape
    return sum(padded[y : y + rows, x : x + columns] for y in range(3) for x in range(3))


# For each standard kernel: what NumPy says it gives, and how PyTorch does the same.
PEERS: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None]] = {
    "axpy": (lambda a, x, y: a * x + y, lambda a, x, y: y.add(x, alpha=a)),
    "matmul": (lambda a, b: a @ b, lambda a, b: a @ b),
    "softmax": (_softmax, lambda x: x.softmax(1)),
    "total": (np.sum, lambda x: x.sum()),
    "argmax": (lambda x: x.argmax(1), lambda x: x.argmax(1)),
    "transpose": (np.transpose, lambda x: x.T.contiguous()),
    "cumsum": (lambda x: x.cumsum(0), lambda x: x.cumsum(0)),
    "blur": (_blur, None),
    "histogram": (lambda x: np.bincount(x, minlength=16), lambda x: x.bincount(minlength=16)),
    "gather": (lambda table, rows: table[rows], lambda table, rows: table.index_select(0, rows)),
    "tanh_float16": (np.tanh, lambda x: x.tanh()),
    "sin_float64": (np.sin, lambda x: x.sin()),
}


def stored_as(dtype: str) -> str:
    """NumPy has no bfloat16."""
    return "uint16" if dtype == "bfloat16" else dtype


def random_inputs(parameters: Sequence[Any], shapes: Sequence[Sequence[int]]) -> list[Any]:
    """Floats are positive, and integers are small enough to index any dimension but one of 1."""
    generator = np.random.default_rng(0)
    limit = min([16, *(n for shape in shapes for n in shape if n > 1)])
    inputs = []
    for each, shape in zip(parameters, shapes, strict=True):
        dtype = each["dtype"]
        if each["role"] == "output":
            continue
        if dtype in TOLERANCES:
            values = np.asarray(generator.uniform(0.25, 2, shape))
        else:
            values = np.asarray(generator.integers(0, 2 if dtype == "bool" else limit, shape))
        if dtype == "bfloat16":
            values = np.asarray(values.astype("float32").view("uint32") >> 16)
        inputs.append(values.astype(stored_as(dtype)))
    return inputs


def mismatch(got: Any, expected: Any, dtype: str) -> str | None:
    if dtype == "bfloat16":
        got, expected = ((np.ravel(x).astype("uint32") << 16).view("f") for x in (got, expected))
    got, expected = np.ravel(got), np.ravel(expected)
    if dtype in TOLERANCES:
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        pair = got.astype("float64"), expected.astype("float64")
        right = np.isclose(*pair, rtol=0, atol=TOLERANCES[dtype] * scale, equal_nan=True)
    else:
        right = got == expected
    if right.all():
        return None
    n = int(right.argmin())
    return f"{(~right).sum()} of {right.size} differ; element {n} is {got[n]}, not {expected[n]}"


class CheckFailed(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class PackedLibrary:
    def __init__(self, path: str, prefix: str) -> None:
        self._library, self._prefix = ctypes.CDLL(path), prefix
        self._arrays: list[ctypes.c_void_p] = []

    def text(self, name: str) -> str | None:
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        return None if (result := function()) is None else str(result.decode(errors="replace"))

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise CheckFailed(self.text(f"{self._prefix}_last_error") or "", status)

    def device(self, verb: str, *arguments: object) -> None:
        self.call(f"{self._prefix}_device_{verb}", *arguments)

    def copy_of(self, array: Any) -> ctypes.c_void_p:
        made, size = ctypes.c_void_p(), ctypes.c_size_t(array.nbytes)
        self.device("allocate", ctypes.byref(made), size)
        self._arrays.append(made)
        self.device("write", made, address(array), size)
        return made

    def free_arrays(self) -> None:
        while self._arrays:
            self.device("free", self._arrays.pop())


def address(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def by_value(array: Any) -> object:
    bits = array.view("uint16") if array.dtype == "float16" else array
    return np.ctypeslib.as_ctypes_type(bits.dtype)(bits.item())


def seconds_each(call: Callable[[], object], wait: Callable[[], object]) -> float:
    """The median over batches of calls. A batch is queued, then waited for."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    batch(1)
    count = max(1, min(int(TIMING_SECONDS / 5 / batch(1)), 1000))
    return statistics.median(batch(count) for _ in range(5))


def time_peer(torch: Any, peer: Callable[..., Any], inputs: Sequence[Any]) -> str:
    place = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = [torch.from_numpy(x).to(place) if x.ndim else x.item() for x in inputs]
    wait = torch.cuda.synchronize if place == "cuda" else lambda: None
    return f"PyTorch on {place}: {seconds_each(lambda: peer(*tensors), wait) * 1e3:.3f} ms"


def run_case(
    library: PackedLibrary, kernel: Any, case: Any, pack: zipfile.ZipFile, torch: Any
) -> str:
    """Calls the kernel on the host's arrays, then on the device's, and says how long it takes."""
    parameters, symbol = kernel["parameters"], kernel["symbol"]
    reference, peer = (None, None) if case["data"] else PEERS[kernel["name"]]
    if reference is None:
        stored = np.load(io.BytesIO(pack.read(case["data"])))
        arrays = [stored[f"arr_{n}"] for n in range(len(parameters))]
        count = sum(each["role"] != "output" for each in parameters)
        inputs, expected = arrays[:count], arrays[count:]
    else:
        inputs = random_inputs(parameters, case["shapes"])
        expected = [reference(*(x.astype("float64") if x.dtype.kind == "f" else x for x in inputs))]
    results = list(zip(parameters, case["shapes"], strict=True))[len(inputs) :]
    outputs = [np.empty(shape, stored_as(each["dtype"])) for each, shape in results]

    def poisoned(place: Callable[[Any], object]) -> list[object]:
        for array in outputs:
            array.reshape(-1).view("uint8")[:] = 0xA5
        pairs = zip(parameters, [*inputs, *outputs], strict=True)
        values = [by_value(x) if each["role"] == "scalar" else place(x) for each, x in pairs]
        return [*values, *map(ctypes.c_int64, case["sizes"])]

    def check(how: str) -> None:
        for (each, _), got, wanted in zip(results, outputs, expected, strict=True):
            if problem := mismatch(got, wanted, each["dtype"]):
                raise CheckFailed(f"{each['name']}, {how}: {problem}")

    library.call(symbol, *poisoned(address))
    check("from the host's arrays")
    arguments = poisoned(library.copy_of)
    library.call(f"{symbol}_on_device", *arguments)
    for array, resident in zip(outputs, arguments[len(inputs) :], strict=False):
        library.device("read", address(array), resident, ctypes.c_size_t(array.nbytes))
    check("from the device's arrays")
    if reference is not None and kernel["name"] == "gather":
        inputs[1][-1], good = -1, inputs[1][-1]
        refuses_bad_index(library, symbol, poisoned(address))
        inputs[1][-1] = good
    if not case["timed"]:
        return ""
    seconds = seconds_each(
        lambda: library.call(f"{symbol}_on_device", *arguments), lambda: library.device("wait")
    )
    theirs = time_peer(torch, peer, inputs) if torch and peer else ""
    return f"{seconds * 1e3:9.3f} ms  {theirs}"


def refuses_bad_index(library: PackedLibrary, symbol: str, arguments: Sequence[object]) -> None:
    try:
        library.call(symbol, *arguments)
    except CheckFailed as failure:
        if failure.status == BAD_INDEX:
            return
        raise
    raise CheckFailed("an index out of bounds was not reported")


def run_kernels(
    library: PackedLibrary, kernels: Sequence[Any], pack: zipfile.ZipFile, quick: bool, torch: Any
) -> list[str]:
    verdicts = []
    for kernel in kernels:
        for case in kernel["cases"][: 1 if quick else None]:
            try:
                verdict, note = "ok", run_case(library, kernel, case, pack, torch)
            except CheckFailed as failure:
                verdict = "skipped" if failure.status == UNSUPPORTED else "FAILED"
                note = str(failure)
            sizes = "x".join(map(str, case["sizes"]))
            print(f"  {verdict:8}{kernel['name']:14}{sizes:16}{note}".rstrip(), flush=True)
            verdicts.append(verdict)
            library.free_arrays()
    return verdicts


def optional_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except (ImportError, OSError):
        return None


def main(path: str) -> int:
    pack = zipfile.ZipFile(path)
    manifest = json.loads(pack.read("manifest.json"))
    parser = argparse.ArgumentParser(description="Checks and times the kernels in this file.")
    parser.add_argument("--only", choices=list(manifest["libraries"]), help="one back end")
    parser.add_argument("--device", type=int, default=0, help="its number (default: 0)")
    parser.add_argument("--quick", action="store_true", help="each kernel's first case alone")
    options = parser.parse_args()
    torch, verdicts = None if options.quick else optional_torch(), []
    for kind, facts in manifest["libraries"].items():
        if options.only not in (None, kind):
            continue
        try:
            with tempfile.TemporaryDirectory() as folder:
                library = PackedLibrary(pack.extract(facts["file"], folder), facts["prefix"])
            library.device("select", options.device)
        except (CheckFailed, OSError) as problem:
            print(f"{kind}: not run: {problem}", flush=True)
            continue
        print(f"{kind}: {library.text(facts['prefix'] + '_device_name')}", flush=True)
        try:
            verdicts += run_kernels(library, facts["kernels"], pack, options.quick, torch)
        except CheckFailed as problem:
            print(f"  the device has stopped working: {problem}", flush=True)
            verdicts.append("FAILED")
    passed, failed, skipped = map(verdicts.count, ("ok", "FAILED", "skipped"))
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return int(failed > 0 or not passed)


if __name__ == "__main__":
    sys.exit(main(os.path.dirname(__file__)))
