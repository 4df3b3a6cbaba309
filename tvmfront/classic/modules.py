"""Built and loaded functions, which take their outputs as arguments."""

from __future__ import annotations

import functools
import math
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import tvmfront as tv

from ..base.errors import BuildError, CallError, LoadError, describe, listing
from ..base.files import write_file
from ..runtime import metadata
from .missing import ONE_LIBRARY, explaining_missing
from .nd import Device, NDArray, real_device

# A kernel takes its inputs, then its outputs. Where the arguments have another order, or include
# sizes, the names of the inputs and sizes say so, which an exported library then remembers.
POSITION = " (argument {})"
_POSITION = re.compile(r" \(argument ([0-9]+)\)$")
_SOURCE_FORMATS = ("", "asm", "s", "cu", "cuda", "cl", "glsl")


class Convention:
    """Where each of a kernel's inputs, outputs and given sizes is among the arguments."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str], sizes: Sequence[str]) -> None:
        stated = {x: int(found[1]) for x in (*inputs, *sizes) if (found := _POSITION.search(x))}
        self.inputs = [stated.get(name, n) for n, name in enumerate(inputs)]
        self.sizes = {name: stated[name] for name in sizes if name in stated}
        taken = {*self.inputs, *self.sizes.values()}
        self.outputs = [n for n in range(len(taken) + len(outputs)) if n not in taken]
        positions = (*self.inputs, *self.outputs, *self.sizes.values())
        names = dict(zip(positions, (*inputs, *outputs, *self.sizes), strict=True))
        self.names = [_POSITION.sub("", names[n]) for n in sorted(names)]


class BenchmarkResult:
    """Seconds for one call: each repeat's in `results`, and their statistics."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.std, self.min, self.max = statistics.pstdev(results), min(results), max(results)

    def __repr__(self) -> str:
        names = "mean", "median", "min", "max", "std"
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in names)


@explaining_missing("Module")
class Module:
    """One function. Call it with all the arguments of `tvm.build`, outputs included."""

    def __init__(
        self,
        name: str,
        convention: Convention,
        kernel: Callable[[], tv.Kernel],
        export: Callable[[str], object],
    ) -> None:
        self.entry_name, self._convention = name, convention
        self._get_kernel, self._export = functools.cache(kernel), export

    def __call__(self, *args: Any) -> None:
        self._bound(args)()

    def __getitem__(self, name: str) -> Module:
        if name not in (self.entry_name, "__tvm_main__"):
            raise CallError(f"this module has no function {describe(name)}, only {self.entry_name}")
        return self

    get_function = __getitem__

    def __reduce__(self) -> NoReturn:
        raise tv.Error(
            f"{self.entry_name} is machine code, and cannot be pickled; build it in the other "
            "process, or use export_library and load_module"
        )

    def __copy__(self, memo: object = None) -> Module:
        return self

    __deepcopy__ = __copy__

    @property
    def entry_func(self) -> Module:
        return self

    @property
    def imported_modules(self) -> list[Module]:
        """A GPU function's device code is part of the same module."""
        return [] if self._get_kernel().target.kind == "cpu" else [self]

    def get_source(self, fmt: str = "") -> str:
        """The assembly, CUDA C, OpenCL C or GLSL."""
        if fmt not in _SOURCE_FORMATS:
            raise BuildError(
                f"there is no source in the format {describe(fmt)}; get_source() gives the "
                "assembly, CUDA C, OpenCL C or GLSL"
            )
        return self._get_kernel().source()

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        **others: object,
    ) -> Callable[..., BenchmarkResult]:
        """A function that warms up, then times `repeat` series of at least `number` calls."""
        function, device = self[func_name], real_device(dev)
        if others:
            raise CallError(f"time_evaluator takes no {listing(others)}; use number and repeat")
        if not all(isinstance(count, int) and count > 0 for count in (number, repeat)):
            raise CallError("number and repeat must be positive integers")

        def evaluate(*args: Any) -> BenchmarkResult:
            call = function._bound(args)

            def seconds(calls: int) -> float:
                start = time.perf_counter()
                for _ in range(calls):
                    call()
                device.synchronize()
                return time.perf_counter() - start

            seconds(1)
            calls, results = number, list[float]()
            while len(results) < repeat:
                if (taken := seconds(calls)) * 1e3 >= min_repeat_ms:
                    results.append(taken / calls)
                else:
                    calls = math.ceil(calls * 1.2 * min_repeat_ms / (taken * 1e3))
            return BenchmarkResult(results)

        return evaluate

    def export_library(
        self, file_name: str | os.PathLike[str], fcompile: object = None, **options: object
    ) -> None:
        """Writes a shared library, for `tvm.runtime.load_module`."""
        if fcompile or options:
            raise BuildError("export_library takes only a path; tv.export has compiler=")
        if not str(file_name).endswith(".so"):
            raise BuildError(f"{file_name} must end in .so; tv.export has the other formats")
        write_file(file_name, self._library(os.path.basename(file_name)))

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Writes the source, or for ".o" a library that `cc.create_shared` accepts."""
        fmt = fmt or str(file_name).rpartition(".")[2]
        if fmt not in (*_SOURCE_FORMATS, "o"):
            raise BuildError(f"cannot save a module as {describe(fmt)}; use {ONE_LIBRARY}")
        write_file(file_name, self._library() if fmt == "o" else self.get_source(fmt).encode())

    def _library(self, name: str = "libmodule.so") -> bytes:
        with tempfile.TemporaryDirectory() as folder:  # The header stays behind.
            self._export(path := os.path.join(folder, name))
            with open(path, "rb") as file:
                return file.read()

    def _bound(self, args: Sequence[Any]) -> Callable[[], object]:
        where = self._convention
        if len(args) != len(where.names):
            raise CallError(
                f"{self.entry_name} takes {len(where.names)} arguments, outputs included "
                f"({listing(where.names)}), not {len(args)}"
            )
        values: list[Any] = [arg._memory if isinstance(arg, NDArray) else arg for arg in args]
        out = tuple(values[n] for n in where.outputs)
        if any(each is None for each in out):
            raise CallError(f"an output of {self.entry_name} is None; make it with tvm.nd.empty")
        sizes = {name: values[n] for name, n in where.sizes.items()}
        inputs = (values[n] for n in where.inputs)
        return functools.partial(self._get_kernel(), *inputs, out=out, **sizes)

    def __repr__(self) -> str:
        return f"Module({self.entry_name}({listing(self._convention.names)}))"


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Module:
    """The function in a library from `export_library`."""
    library, facts = metadata.read(path)
    if len(facts["kernels"]) > 1:
        raise LoadError(f"{path} has several kernels; use tv.load(path, name)")
    kernel, (described,) = tv.load(path), facts["kernels"]
    inputs, outputs = (
        [each["name"] for each in described["parameters"] if (each["role"] == "output") == wanted]
        for wanted in (False, True)
    )
    convention = Convention(inputs, outputs, described["sizes"])
    return Module(kernel.name, convention, lambda: kernel, lambda to: write_file(to, library))
