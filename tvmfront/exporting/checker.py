"""Checks and times exported GPU kernels. It needs only NumPy, and times PyTorch and Triton too.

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
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _fused_attention(*operands: Any) -> Any:
    """PyTorch's fused kernels need a dimension for the heads."""
    from torch.nn import functional

    return functional.scaled_dot_product_attention(*(x[None] for x in operands))[0]


def _layer_norm(x: Any) -> Any:
    from torch.nn import functional

    return functional.layer_norm(x, x.shape[-1:])


def _histogram(labels: Any) -> Any:
    return labels.bincount(minlength=16)


def _blur(image: Any) -> Any:
    padded, (rows, columns) = np.pad(image, 1, "edge"), image.shape
    return sum(padded[y : y + rows, x : x + columns] for y in range(3) for x in range(3))


def _alike(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return function, function


_PRODUCT, _SOFTMAX = _alike(lambda a, b: a @ b), (_softmax, lambda x: x.softmax(1))
_ATTENTION = lambda q, k, v: _softmax(q @ k.swapaxes(1, 2) / 8) @ v, _fused_attention
# For each standard kernel: what NumPy says it gives, and how PyTorch does the same.
PEERS: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None]] = {
    "axpy": (lambda a, x, y: a * x + y, lambda a, x, y: y.add(x, alpha=a)),
    "tanh_float16": (np.tanh, lambda x: x.tanh()),
    "sin_float64": (np.sin, lambda x: x.sin()),
    "add_bias": _alike(lambda x, row: x + row),
    "transpose": (np.transpose, lambda x: x.T.contiguous()),
    "total": _alike(lambda x: x.sum()),
    "mean": _alike(lambda x: x.mean()),
    "row_sums": _alike(lambda x: x.sum(1)),
    "argmax": _alike(lambda x: x.argmax(1)),
    "column_sums": _alike(lambda x: x.sum(0)),
    "narrow_sums": _alike(lambda x: x.sum(0)),
    "vector_matrix": _PRODUCT,
    "softmax": _SOFTMAX,
    "softmax_short": _SOFTMAX,
    "layer_norm": (lambda x: ((x.T - x.mean(1)) / np.sqrt(x.var(1) + 1e-5)).T, _layer_norm),
    "cumsum": _alike(lambda x: x.cumsum(0)),
    "cumsum_rows": _alike(lambda x: x.cumsum(1)),
    "cumsum_long": _alike(lambda x: x.cumsum(0)),
    "matmul": _PRODUCT,
    "matmul_float16": _PRODUCT,
    "matmul_bfloat16": _PRODUCT,
    "attention": _ATTENTION,
    "attention_float16": _ATTENTION,
    "blur": (_blur, None),
    "histogram": (lambda x: np.bincount(x, minlength=16), _histogram),
    "gather": (lambda table, rows: table[rows], lambda table, rows: table.index_select(0, rows)),
}
# `torch.compile` would only call PyTorch's own kernels for these.
WITHOUT_TRITON = _fused_attention, _histogram
# With these, every other kernel that it makes for a GPU is Triton's, products too.
_ONLY_TRITON = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}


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


def as_numbers(array: Any, dtype: str) -> Any:
    """Floats as float64, even those that are stored as their bits."""
    if dtype == "bfloat16" and array.dtype == "uint16":
        array = (array.astype("uint32").reshape(-1) << 16).view("float32").reshape(array.shape)
    return array.astype("float64") if dtype in TOLERANCES else array


def expected_of(name: str, parameters: Sequence[Any], inputs: Sequence[Any]) -> Any:
    pairs = zip(inputs, parameters, strict=False)
    return PEERS[name][0](*(as_numbers(x, each["dtype"]) for x, each in pairs))


def mismatch(got: Any, expected: Any, dtype: str) -> str | None:
    got, expected = (as_numbers(np.ravel(x), dtype) for x in (got, expected))
    if dtype in TOLERANCES:
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        right = np.isclose(got, expected, rtol=0, atol=TOLERANCES[dtype] * scale, equal_nan=True)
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


def as_tensors(torch: Any, parameters: Sequence[Any], inputs: Sequence[Any], place: str) -> Any:
    def tensor(array: Any, dtype: str) -> Any:
        bits = array.view("int16") if dtype == "bfloat16" else array
        return torch.from_numpy(bits).view(getattr(torch, dtype)).to(place)

    pairs = zip(inputs, parameters, strict=False)
    return [tensor(x, each["dtype"]) if x.ndim else x.item() for x, each in pairs]


def by_triton(torch: Any, peer: Callable[..., Any]) -> Any:
    """As one graph, or else part of the time would be PyTorch's."""
    torch.compiler.reset()
    return torch.compile(peer, dynamic=False, fullgraph=True, options=_ONLY_TRITON)


def time_peers(
    torch: Any, peer: Callable[..., Any], parameters: Sequence[Any], inputs: Sequence[Any]
) -> str:
    on_gpu = torch.cuda.is_available()

    def timed(label: str, compiled: bool) -> str:
        try:
            function = by_triton(torch, peer) if compiled else peer
            tensors = as_tensors(torch, parameters, inputs, "cuda" if on_gpu else "cpu")
            wait = torch.cuda.synchronize if on_gpu else lambda: None
            return f"{label}: {seconds_each(lambda: function(*tensors), wait) * 1e3:.3f} ms"
        except Exception as error:  # It may lack code for this GPU, Triton, or a C compiler.
            reason = str(error).strip().partition("\n")[0][:80]
            return f"{label}: not run ({type(error).__name__}: {reason})"

    if not on_gpu:
        return timed("PyTorch on cpu", False)
    eager = timed(f"PyTorch on cuda:{torch.cuda.current_device()}", False)
    return eager if peer in WITHOUT_TRITON else f"{eager}  {timed('Triton', True)}"


def run_case(
    library: PackedLibrary, kernel: Any, case: Any, pack: zipfile.ZipFile, torch: Any
) -> str:
    """Calls the kernel on the host's arrays, then on the device's, and says how long it takes."""
    parameters, symbol = kernel["parameters"], kernel["symbol"]
    reference, peer = (None, None) if case["data"] else PEERS[case["peer"]]
    if reference is None:
        stored = np.load(io.BytesIO(pack.read(case["data"])))
        arrays = [stored[f"arr_{n}"] for n in range(len(parameters))]
        count = sum(each["role"] != "output" for each in parameters)
        inputs, expected = arrays[:count], arrays[count:]
    else:
        inputs = random_inputs(parameters, case["shapes"])
        expected = [expected_of(case["peer"], parameters, inputs)]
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
    theirs = time_peers(torch, peer, parameters, inputs) if torch and peer else ""
    rate = sum(x.nbytes for x in (*inputs, *outputs)) / seconds / 1e9
    return f"{seconds * 1e3:9.3f} ms {rate:7.1f} GB/s  {theirs}"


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
            print(f"  {verdict:8}{kernel['name']:18} {sizes:16}{note}".rstrip(), flush=True)
            verdicts.append(verdict)
            library.free_arrays()
    return verdicts


def optional_torch(device: int) -> Any:
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError):
        return None
    if 0 < device < torch.cuda.device_count():
        torch.cuda.set_device(device)
    return torch


def main(path: str) -> int:
    pack = zipfile.ZipFile(path)
    manifest = json.loads(pack.read("manifest.json"))
    parser = argparse.ArgumentParser(description="Checks and times the kernels in this file.")
    parser.add_argument("--only", choices=list(manifest["libraries"]), help="one back end")
    parser.add_argument("--device", type=int, default=0, help="its number (default: 0)")
    parser.add_argument("--quick", action="store_true", help="each kernel's first case alone")
    options = parser.parse_args()
    torch, verdicts = None if options.quick else optional_torch(options.device), []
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
