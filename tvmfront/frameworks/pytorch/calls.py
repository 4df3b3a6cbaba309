"""Runs a region: finds the kernel for a call's sizes, and hands it PyTorch's memory."""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import tvmfront as tv

from ...ast.expr import Variable
from ...ast.signature import Signature
from ...ast.tensor import Tensor
from ...base import dtypes
from ...base.errors import DefinitionError, ScheduleError
from ...runtime.kernel import Kernel
from ...schedules.sizes import are_alike
from .programs import Region, Translation, arguments, translated
from .sizes import value_of

log = logging.getLogger("tvmfront")
# A translation is scheduled for at most this many very different sizes.
_MOST_STEERED, _MOST_ROUTES = 4, 1024


class Program(NamedTuple):
    """What `on_build` is given. `sizes` are those of the call that it was built for."""

    inputs: Sequence[Tensor | Variable]
    outputs: Sequence[Tensor]
    sizes: Mapping[str, int]
    kernel: Kernel


@dataclasses.dataclass(frozen=True)
class Options:
    freeze: bool = False
    records: str | os.PathLike[str] | None = None
    on_build: Callable[[Program], object] | None = None


def as_array(x: torch.Tensor) -> Any:
    """NumPy's view of a tensor on the CPU, which a kernel takes much sooner than by DLPack."""
    if x.dtype is torch.bfloat16:
        return x.detach().view(torch.int16).numpy(force=True).view(dtypes.to_numpy("bfloat16"))
    return x.numpy(force=True)


class Calls:
    """Its first arguments are the sizes."""

    def __init__(
        self,
        region: Region,
        sizes: Mapping[str, int],
        device: torch.device,
        options: Options,
        constants: Mapping[int, Any] | None = None,
    ) -> None:
        self.__name__ = "tvmfront"
        self._region, self._names, self._device = region, list(sizes), device
        self._options, self._lock = options, threading.Lock()
        self._translated = functools.partial(translated, region, constants=constants)
        self._built: list[tuple[Translation, list[Program]]] = [(self._translated(sizes), [])]
        self._routes: dict[tuple[int, ...], Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        if (route := self._routes.get(key := args[: len(self._names)])) is None:
            with self._lock:
                if len(self._routes) >= _MOST_ROUTES:
                    self._routes.clear()
                try:
                    route = self._route(dict(zip(self._names, key, strict=True)))
                except (DefinitionError, ScheduleError) as error:
                    log.warning("%d operators stay in PyTorch: %s", len(self._region.nodes), error)
                    route = self._in_pytorch
                self._routes[key] = route
        return route(args)

    def _in_pytorch(self, args: Sequence[Any]) -> Any:
        values = dict(zip(self._region.inputs, args, strict=True))
        for node in self._region.nodes:
            given, options = arguments(node, values)
            values[node] = node.target(*given, **options)  # type: ignore[operator]
        return [values[node] for node in self._region.outputs]

    def _program(self, sizes: Mapping[str, int]) -> tuple[Translation, Program]:
        fitting = (x for x in self._built if all(value_of(y, sizes) for y in x[0].conditions))
        if (found := next(fitting, None)) is None:
            self._built.append(found := (self._translated(sizes), []))
        translation, programs = found
        for program in programs:
            own = {name: sizes[name] for name in program.sizes}
            if len(programs) == _MOST_STEERED or are_alike(program.sizes, own):
                return translation, program
        inputs, outputs, options = translation.inputs, translation.outputs, self._options
        used = {x.name: sizes[x.name] for x in Signature(outputs, inputs).sizes}
        kernel = tv.build(
            outputs, inputs, str(self._device), "graph", records=options.records, sizes=used
        )
        programs.append(Program(inputs, outputs, used, kernel))
        if options.on_build:
            options.on_build(programs[-1])
        return translation, programs[-1]

    def _route(self, sizes: Mapping[str, int]) -> Callable[..., Any]:
        (_, outputs, takes, layouts, _), program = self._program(sizes)
        kernel, named, known = program.kernel, {name: sizes[name] for name in program.sizes}, {}  # type: ignore[var-annotated]
        device, on_cpu = self._device, self._device.type == "cpu"

        def values(dims: Sequence[Any]) -> list[int]:
            return [value_of(dim, sizes, known) for dim in dims]

        made = [(values(x.shape), values(x.strides), x.dtype) for x in layouts]
        stored = [(x.order, values(y.shape)) for x, y in zip(layouts, outputs, strict=True)]

        def array(x: Any, order: tuple[int, ...] | None) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            if on_cpu:
                return as_array(x).transpose(order) if order else as_array(x)
            # A kernel runs on PyTorch's stream, and allocates from it, if it gets its tensors.
            return x.detach().permute(order) if order else x.detach()

        def route(args: Sequence[Any]) -> Any:
            results = [torch.empty_strided(*x, dtype=dtype, device=device) for *x, dtype in made]
            out = [
                array(x, order).reshape(shape)
                for x, (order, shape) in zip(results, stored, strict=True)
            ]
            kernel(*[array(args[n], order) for n, order in takes], out=out, **named)
            return results

        return route


class Frozen:
    """Calls whose arguments at `places` are constants. One graph may serve many modules."""

    def __init__(self, make: Callable[..., Calls], places: Sequence[int]) -> None:
        self.__name__ = "tvmfront"
        self._make, self._places = make, places
        self._made: dict[tuple[int, ...], tuple[object, Calls]] = {}

    def __call__(self, *args: Any) -> Any:
        weights = [args[n] for n in self._places]
        key = tuple(map(id, weights))
        stamp = [(x.data_ptr(), x.is_inference() or x._version) for x in weights]
        if (found := self._made.get(key)) is None or found[0] != stamp:
            for each in () if found else weights:
                weakref.finalize(each, self._made.pop, key, None)
            constants = dict(zip(self._places, map(as_array, weights), strict=True))
            found = self._made[key] = stamp, self._make(constants)
        return found[1](*args)
