"""What `tv.from_onnx` returns: it finds or builds the kernel for a call."""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tvmfront as tv

from ...ast.signature import Signature
from ...ast.tensor import Tensor
from ...base import arrays, dtypes
from ...base.arrays import Array
from ...base.errors import CallError, DefinitionError, describe, listing
from ...runtime.devices import TargetLike
from ...runtime.kernel import Kernel
from ...schedules.sizes import LARGEST_FIXED
from ..common.assumptions import NeedsValues
from ..common.helpers import Unsupported
from . import files
from .graphs import Graphs
from .programs import Guessed, Input, Program, Shapes, inputs_of, translated

# A kernel is tied to an input's value only if that has at most this many elements.
MOST_TIED = 64
_MOST_KERNELS, _MOST_ROUTES = 256, 4096
_USUAL_LENGTH = 192


class _Variant:
    def __init__(self, program: Program, values: Mapping[str, Array]) -> None:
        self.program, self.values = program, values
        self.kernel: Kernel | None = None


class Model:
    """Call it with its inputs, by position or by name. Several outputs come back as a tuple."""

    def __init__(
        self,
        source: object,
        fixed: Mapping[str, Any],
        target: TargetLike,
        records: str | os.PathLike[str] | None,
        sizes: Mapping[str, int] | None,
    ) -> None:
        self._graphs = Graphs(files.load(source))
        is_path = isinstance(source, str | os.PathLike)
        stem = os.path.splitext(os.path.basename(source))[0] if is_path else "model"  # type: ignore[call-overload]
        self.name = files.printable(stem)
        self._target, self._records = target, records
        self._inputs, self._fixed = _fixing(inputs_of(self._graphs.main), fixed)
        self._sizes = _usual_sizes(self._inputs) | _named_sizes(
            self._inputs, {} if sizes is None else sizes, "sizes"
        )
        self._names = [each.name for each in self._inputs]
        # The positions of the inputs that have turned out to decide the graph's form.
        self._tied: list[int] = []
        self._variants = collections.deque[_Variant](maxlen=_MOST_KERNELS)
        self._routes: dict[object, tuple[Kernel, Sequence[int]]] = {}
        self._lock = threading.Lock()
        self._general: Program | DefinitionError
        try:
            self._general = translated(self._graphs, self._inputs, self._fixed, None)
            self._variants.append(_Variant(self._general, {}))
        except (NeedsValues, Guessed) as error:
            self._general = error.with_traceback(None)
            if isinstance(error, NeedsValues):
                self._tie(error.names, {x.name: x.shape for x in self._inputs})

    def _program(self) -> Program:
        if isinstance(self._general, Program):
            return self._general
        raise DefinitionError(
            f"{self.name} is no single program, since {self._general}; call it, or give the inputs "
            "and sizes that decide its form in fixed= (for the command, --fix)"
        )

    @property
    def inputs(self) -> list[Tensor]:
        return list(self._program().inputs.values())

    @property
    def outputs(self) -> list[Tensor]:
        return list(self._program().outputs)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Those that have been built so far, oldest first."""
        return tuple(each.kernel for each in self._variants if each.kernel)

    def __repr__(self) -> str:
        outputs = listing(each.name for each in self._graphs.main.output)
        return f"<ONNX model {self.name}({listing(self._names)}) -> {outputs}>"

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if named or len(args) != len(self._names):
            args = self._in_order(args, named)
        if (route := self._routes.get(self._key(args))) is None:
            with self._lock:
                route = self._route(args)
                if len(self._routes) >= _MOST_ROUTES:
                    self._routes.clear()
                self._routes[self._key(args)] = route
        return route[0](*[args[n] for n in route[1]])

    def _in_order(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        rest = self._names[len(args) :]
        if len(args) > len(self._names) or {*rest} != {*named}:
            raise CallError(
                f"{self.name} takes {listing(self._names)}, and got {len(args)} by position and "
                f"{listing(named)} by name"
            )
        return *args, *(named[name] for name in rest)

    def _array(self, args: Sequence[Any], n: int) -> Array:
        return arrays.as_input(args[n], self._names[n], self._inputs[n].dtype)

    def _shapes(self, args: Sequence[Any]) -> list[tuple[int, ...]]:
        return [
            tuple(x.shape if hasattr(x, "shape") else self._array(args, n).shape)
            for n, x in enumerate(args)
        ]

    def _key(self, args: Sequence[Any]) -> object:
        return *self._shapes(args), *((n, self._array(args, n).tobytes()) for n in self._tied)

    def _tie(self, names: Sequence[str], shapes: Mapping[str, Any]) -> None:
        for name in (each for each in names if each in shapes):
            if np.prod([n for n in shapes[name] or () if isinstance(n, int)]) > MOST_TIED:
                raise Unsupported(
                    f"a shape or a loop depends on the values in {name}, and that is supported "
                    f"only for an input of at most {MOST_TIED} elements"
                )
        self._tied = sorted({*self._tied, *(self._names.index(x) for x in names if x in shapes)})

    def _route(self, args: Sequence[Any]) -> tuple[Kernel, Sequence[int]]:
        shapes = dict(zip(self._names, self._shapes(args), strict=True))
        for n, (name, _, declared) in enumerate(self._inputs):
            if isinstance(args[n], np.ndarray):
                self._array(args, n)  # A wrong type is refused before anything is compiled.
            pairs = zip(declared or (), shapes[name], strict=False)
            differs = any(isinstance(dim, int) and dim != extent for dim, extent in pairs)
            if declared is not None and (differs or len(declared) != len(shapes[name])):
                wanted = ", ".join(map(str, declared))
                raise CallError(f"{name} must have shape ({wanted}), not {shapes[name]}")

        def fits(variant: _Variant) -> bool:
            given = (
                (self._array(args, self._names.index(k)), x) for k, x in variant.values.items()
            )
            same = all(a.shape == b.shape and a.tobytes() == b.tobytes() for a, b in given)
            return same and variant.program.fits(shapes)

        if (found := next(filter(fits, self._variants), None)) is None:
            if len(self._variants) == _MOST_KERNELS:
                self._routes.clear()
            self._variants.append(found := self._translated(args, shapes))
        inputs, outputs = list(found.program.inputs.values()), found.program.outputs
        if found.kernel is None:
            used = {size.name for size in Signature(outputs, inputs).sizes}
            sizes = {name: n for name, n in self._sizes.items() if name in used}
            options: dict[str, Any] = {"records": self._records, "sizes": sizes}
            found.kernel = tv.build(outputs, inputs, self._target, self.name, **options)
        return found.kernel, [self._names.index(name) for name in found.program.inputs]

    def _translated(self, args: Sequence[Any], shapes: Shapes) -> _Variant:
        while True:
            self._tie([self._names[n] for n in self._tied], shapes)
            values = {self._names[n]: self._array(args, n).copy() for n in self._tied}
            inputs = [each for each in self._inputs if each.name not in values]
            try:
                return _Variant(
                    translated(self._graphs, inputs, self._fixed | values, shapes), values
                )
            except NeedsValues as error:
                if {*error.names}.isdisjoint(each.name for each in inputs):
                    raise
                self._tie(error.names, shapes)
            except Unsupported:
                raise
            except DefinitionError as error:
                raise CallError(f"{self.name} cannot take these inputs; {error}") from None


def _usual_sizes(inputs: Sequence[Input]) -> dict[str, int]:
    """A schedule that shares one sentence or image among the cores suits a batch of them too."""
    shapes = [each.shape for each in inputs if each.shape]
    lengths = {n: _USUAL_LENGTH for shape in shapes for n in shape[1:] if isinstance(n, str)}
    batches = {x[0] for x in shapes if len(x) > 2 or any(n in lengths for n in x[1:])}
    # A small size among the last dimensions would get code, and packed weights, of its own.
    batches -= {
        x[0] for x in shapes if all(isinstance(n, int) and n <= LARGEST_FIXED for n in x[1:])
    }
    return {n: 1 for n in batches if isinstance(n, str)} | lengths


def _named_sizes(inputs: Sequence[Input], given: object, what: str) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise DefinitionError(
            f"{what} must be a dict with names as its keys, not {describe(given)}"
        )
    names = dict.fromkeys(n for each in inputs for n in each.shape or () if isinstance(n, str))
    if unknown := [name for name in given if name not in names]:
        raise DefinitionError(
            f"{what} names {unknown[0]}, and the model's dynamic dimensions are {listing(names)}"
        )
    return {name: arrays.as_size(value, name) for name, value in given.items()}


def _fixing(inputs: Sequence[Input], fixed: object) -> tuple[list[Input], dict[str, Array]]:
    """The inputs that remain, and the values of the others."""
    values = {}
    if isinstance(fixed, Mapping):
        for name, dtype, shape in (each for each in inputs if each.name in fixed):
            value = np.array(arrays.as_input(fixed[name], name, dtype), dtypes.to_numpy(dtype))
            values[name] = value.reshape([1] * len(shape)) if shape and not value.ndim else value
        fixed = {name: value for name, value in fixed.items() if name not in values}
    sizes = _named_sizes(inputs, fixed, "fixed")
    return [
        Input(
            name,
            dtype,
            shape and [sizes.get(str(n), n) if isinstance(n, str) else n for n in shape],
        )
        for name, dtype, shape in inputs
        if name not in values
    ], values
