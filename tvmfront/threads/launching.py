"""`@threads.kernel`: a launch on arrays runs now, and one on tensors is a stage of a program."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ast import tracer
from ..ast.expr import Expr, Variable, as_index
from ..ast.reductions import as_tuple
from ..ast.signature import Signature
from ..ast.table import Op
from ..ast.tensor import Tensor, checked_shape, placeholder
from ..ast.thread_code import ThreadKernel
from ..base import dtypes
from ..base.errors import CallError, DefinitionError, DeviceError, describe
from ..building.builder import BuiltKernel
from ..jitting.arguments import ArrayKind, Number, as_argument, is_traced, kind_of
from ..ops import shapes
from ..ops.elementwise import as_tensor
from ..runtime import devices
from ..runtime.device_arrays import DeviceArray
from ..runtime.kernel import Kernel
from ..scheduling.variants import Recipe
from . import checking, hopper, recording, translating

_MOST_KERNELS = 256


class _Output(NamedTuple):
    shape: tuple[Expr, ...]
    dtype: str


def output(shape: Any, dtype: object = "float32") -> Any:
    """An argument for a launch on tensors: a new array, all of which the kernel must write."""
    return _Output(checked_shape(shape, "an output"), dtypes.parse(dtype))


def kernel(function: Callable[..., None]) -> ThreadFunction:
    """Makes a GPU kernel of a function that says what one thread does."""
    if not inspect.isfunction(function):
        raise DefinitionError(f"threads.kernel decorates a function, not {describe(function)}")
    return ThreadFunction(function)


class _Built(NamedTuple):
    kernel: Kernel
    inputs: Sequence[str]
    outputs: Sequence[str]


class ThreadFunction:
    """Launch it with `f[grid, block](...)`, or with `f[grid, block, device](...)`.

    Given arrays, it changes them in place. Given tensors, it returns new ones for those it writes.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self._tree = function, translating.parse(function)
        self._name, self._signature = function.__name__, inspect.signature(function)
        self._built: dict[object, _Built] = {}
        functools.update_wrapper(self, function, updated=())

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Those that launches on arrays have built so far, oldest first."""
        return tuple(each.kernel for each in self._built.values())

    def __repr__(self) -> str:
        return f"<thread kernel {self._name}>"

    def __call__(self, *args: object, **keywords: object) -> Any:
        raise DefinitionError(f"a thread kernel needs a grid: write {self._name}[grid, block](...)")

    def __getitem__(self, launch: Any) -> Callable[..., Any]:
        if not isinstance(launch, tuple) or len(launch) not in (2, 3):
            self()
        grid = _three(shapes.dimensions(launch[0], "a grid's extent"), "grid", 0)
        sizes = as_tuple(launch[1])
        block = _three([shapes.integer(x, "a block's extent") for x in sizes], "block", 1)
        return functools.partial(self._launch, grid, block, launch[2:])

    def _launch(
        self,
        grid: Sequence[Any],
        block: Sequence[int],
        place: Sequence[Any],
        /,
        *args: Any,
        **keywords: Any,
    ) -> Any:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise CallError(f"{self._name}{self._signature}: {error}") from None
        bound.apply_defaults()
        given = bound.arguments
        if not (is_traced([*grid, *given.values()]) or _Output in map(type, given.values())):
            return self._run(grid, block, place, given)
        if place:
            raise DefinitionError(f"as a stage, {self._name} runs on its program's device")
        results = list(self._stage(grid, block, given).values())
        if (trace := tracer.active.get()) is not None:
            trace.require_use(
                results,
                f"nothing uses what {self._name} returns. Inside tv.jit a launch changes no "
                "argument, and returns new tensors for those that it writes",
            )
        return results[0] if len(results) == 1 else tuple(results)

    def _stage(
        self, grid: Sequence[Any], block: Sequence[int], given: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        """The new value of each argument that is written."""
        recorder = recording.Recorder(grid, block)
        body, arrays = recorder.out, {}
        for name, value in given.items():
            if isinstance(value, _Output):
                arrays[name] = recorder.array(name, *value, "global")
            elif isinstance(value, Tensor | np.ndarray):
                arrays[name] = recorder.given(name, as_tensor(value))
        arguments = {**given, **{name: recording.ArrayProxy(x) for name, x in arrays.items()}}
        token = recording.recorder.set(recorder)
        try:
            translating.Translator(self._function, arguments, recorder).block(self._tree.body)
            body[:0] = hopper.preamble()
        finally:
            recording.recorder.reset(token)
        extents = [as_index(each, "a grid's extent") for each in grid]
        made = ThreadKernel(
            self._name, extents, recorder.blocks, recorder.threads, recorder.memory, body
        )
        checking.check(made)
        if not made.results:
            raise DefinitionError(f"{self._name} writes to none of its arguments")
        return {name: x.result for name, x in arrays.items() if x.result is not None}

    def _run(
        self, grid: Sequence[int], block: Sequence[int], place: Sequence[Any], args: dict[str, Any]
    ) -> None:
        given = {name: as_argument(value, name) for name, value in args.items()}
        resident = [x.device for x in given.values() if isinstance(x, DeviceArray)]
        where = devices.place((*place, *resident)[0]) if place or resident else _first_gpu()
        arrays = [x for x in given.values() if isinstance(x, np.ndarray | DeviceArray)]
        dims = [n for array in arrays for n in array.shape]
        kinds = [kind_of(x) for x in given.values()]
        kinds = [(x.dtype, len(x.order)) if isinstance(x, ArrayKind) else x for x in kinds]  # type: ignore[misc]
        # Dimensions that are equal share a size, so that one test of an index covers them all.
        key = where, *block, *kinds, *map(type, given.values()), *map(dims.index, dims)
        if (built := self._built.get(key)) is None:
            if len(self._built) >= _MOST_KERNELS:
                self._built.clear()
            built = self._built[key] = self._build(block, where, given)
        extents = {f"grid_dim.{axis}": n for axis, n in zip("xyz", grid, strict=True)}
        # A list has been copied, and the kernel must refuse to write to it.
        out = [given[x] if isinstance(given[x], DeviceArray) else args[x] for x in built.outputs]
        built.kernel(*(given[name] for name in built.inputs), out=tuple(out), **extents)

    def _build(self, block: Sequence[int], where: Any, given: Mapping[str, Any]) -> _Built:
        sizes: dict[int, Variable] = {}
        inputs: dict[str, Tensor | Variable] = {}
        for name, value in given.items():
            if isinstance(kind := kind_of(value), ArrayKind):
                named = ((n, f"{name}.shape[{dim}]") for dim, n in enumerate(value.shape))
                shape = [sizes.setdefault(n, Variable(Op.SIZE, label)) for n, label in named]
                inputs[name] = placeholder(shape, kind.dtype, name)
            elif isinstance(kind, Number):
                scalar = inputs[name] = Variable(Op.SCALAR, name, kind.dtype)
                scalar._weak = kind.weak
        grid = [Variable(Op.SIZE, f"grid_dim.{axis}") for axis in "xyz"]
        results = self._stage(grid, block, {**given, **inputs})
        for name, result in results.items():
            result._name = name
        lives_in: dict[Any, Tensor] = {
            inputs.pop(name): x
            for name, x in results.items()
            if isinstance(given[name], DeviceArray)
        }
        signature = Signature(list(results.values()), list(inputs.values()), lives_in)
        recipe = Recipe(self._name, signature, [])
        return _Built(BuiltKernel(recipe, where), list(inputs), list(results))


def _three(extents: Sequence[Any], what: str, least: int) -> tuple[Any, ...]:
    known = [n for n in extents if isinstance(n, int)]
    if not 1 <= len(extents) <= 3 or not all(least <= n < 2**48 for n in known):
        raise DefinitionError(
            f"a {what} has one to three extents, each at least {least}, "
            f"not {describe(tuple(extents))}"
        )
    return (*extents, 1, 1)[:3]


def _first_gpu() -> devices.Device:
    """A real one, if there is any."""
    found = [each for each in devices.devices() if each.kind != "cpu"]
    if not found:
        raise DeviceError("a thread kernel needs a GPU, and there is none; see `tvmfront doctor`")
    return min(found, key=lambda each: each.is_software)
