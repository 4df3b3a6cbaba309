"""`@tv.jit`: finds or builds the kernel for a call. `_native.Dispatcher` remembers the answer."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import inspect
import itertools
import os
import pkgutil
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._native import Dispatcher, first_change
from ..ast.expr import checked_name
from ..ast.signature import Signature, checked_outputs
from ..ast.tensor import Tensor
from ..base import trees
from ..base.errors import BoundsError, CallError, DefinitionError, describe
from ..base.target import Target
from ..building.builder import BuiltKernel
from ..compiling.accounts import Account
from ..ops import updates, writes
from ..ops.complexes import flatten_arguments, in_memory, is_complex
from ..ops.elementwise import as_tensor
from ..records.winners import best_variants
from ..runtime import devices
from ..runtime.device_arrays import DeviceArray
from ..runtime.kernel import Kernel
from ..schedules.sizes import typical
from ..scheduling.in_place import can_overwrite
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe
from . import attempts, captures, flow
from .arguments import (
    READY_TYPES,
    ArrayKind,
    ListsNeeded,
    PlainList,
    Static,
    as_argument,
    is_array_of_numbers,
    is_traced,
    kind_of,
    standing_for_lists,
)
from .python_ints import OVERFLOWS
from .results import as_stored, is_dense, is_well_behaved, orders_of, same_arrays, unusual
from .specializations import (
    Specialization,
    adapted,
    is_large,
    is_none,
    schedules_of,
    steered,
    taken,
    with_arguments,
)
from .tracing import Trace

# A function that looks at a size is traced for each value; past this, the oldest go.
_MOST_VARIANTS = 256
# How often one global or attribute may change before a warning says what that costs.
_QUIET_CHANGES = 4


def jit(
    function: Callable[..., Any] | None = None,
    *,
    target: devices.TargetLike | None = None,
    records: str | os.PathLike[str] | None = None,
    inplace: bool | None = None,
) -> Any:
    """Compiles a function of whole tensors, at its first call with each kind of arguments.

    With no `target`, it runs on the device of its arguments, or else on the CPU. `records` is a
    file from `tv.tune`, which is read whenever a kernel is built. With `inplace=True`, writes to
    arguments reach the caller's arrays, and with False the function works on its own copies.
    """
    if not isinstance(inplace, bool | None):
        raise DefinitionError(f"inplace must be True or False, not {describe(inplace)}")
    if function is None:
        return functools.partial(jit, target=target, records=records, inplace=inplace)
    if not callable(function):
        raise DefinitionError(f"tv.jit takes a function, not {describe(function)}")
    return Jitted(function, target, records, inplace)


class _Traced(NamedTuple):
    trace: Trace
    outputs: Sequence[Tensor]
    orders: Sequence[tuple[int, ...] | None]
    results: trees.Structure
    # Of the build, whose first part this was.
    account: Account


class _Caller(Dispatcher):
    """For one structure of arguments, whose leaves it takes, with None for the static ones.

    `out` is the structure of `out=`, unless that is flat. The arrays at `lists` were lists.
    """

    def __init__(
        self,
        owner: Jitted,
        structure: trees.Structure = None,
        statics: Sequence[tuple[int, Static]] = (),
        out: trees.Structure = None,
        lists: Sequence[int] = (),
    ) -> None:
        self._owner, self._structure, self._statics = owner, structure, dict(statics)
        self._out_structure, self._lists = out, lists
        # Those of `lists` that have turned out to be needed as lists.
        self._plain_lists: set[int] = set()
        # Whether its loops must all be unrolled.
        self._is_plain = False
        # References that drop this caller when one of its static arguments is freed.
        self._mortals: list[weakref.ref[Any]] = []
        self._built: weakref.WeakSet[Kernel] = weakref.WeakSet()
        self._changes: collections.Counter[str] = collections.Counter()
        self._variants = collections.deque[tuple[object, Specialization]](maxlen=_MOST_VARIANTS)

    def _route(self, leaves: Sequence[Any], out: Any) -> Callable[..., Any]:
        owner = self._owner
        given = [] if out is None else trees.flatten(out, is_none)[0]
        if any(map(is_complex, (*leaves, *given))):
            return lambda *args, **keywords: owner._call_slowly(args, keywords)
        kinds, values = self._kinds(leaves)
        place = owner._place([*leaves, *given])
        wanted = tuple(kind_of(x) if isinstance(x, np.ndarray) else None for x in given)
        reused = same_arrays(given, leaves)
        key = kinds, place, wanted, reused, list(map(type, (*leaves, *given)))
        key += (list(map(is_well_behaved, leaves)) if owner._inplace else None,)  # type: ignore[assignment]
        with owner._lock:
            found = (v for k, v in reversed(self._variants) if k == key and v.trace.fits(values))
            if fitting := list(found):
                build = functools.partial(self._kernel, place=place, account=Account())
                variant = steered(fitting, leaves, values, place, build)
            else:
                traced = self._traced([*leaves, *given], kinds, values, place, wanted)
                outs = with_arguments(given, traced.trace, leaves, owner._inplace)
                reused = same_arrays(outs, leaves)
                variant = self._build(traced, kinds, place, outs, reused, leaves)
            if not any(each is variant for _, each in self._variants):
                self._variants.append((key, variant))
                trace = variant.trace
                self._watch(trace.scalars_looked_at(), trace.has_ranges_of_scalars())
        call = adapted(variant, len(leaves), owner._inplace)
        if variant.trace.checks_ints and not owner._inplace and not self._is_plain:
            call = functools.partial(self._with_pythons_ints, call)
        if not variant.trace.may_wrap_nearby(values):
            return call
        # The dispatcher sends here all ints of the same signs and lengths, and not all are safe.
        fits = variant.trace.range_test(values)

        def checked(*args: Any, **keywords: Any) -> Any:
            route = call if fits(args) else self._route(args, keywords.get("out"))
            return route(*args, **keywords)

        return checked

    def _with_pythons_ints(self, call: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Ints that leave int64 in a compiled loop are Python's own once that is unrolled."""
        try:
            return call(*args, **keywords)
        except BoundsError as error:
            if OVERFLOWS not in str(error):
                raise
            with self._owner._lock:
                self._variants.clear()
                self._forget_routes()
                try:
                    self._is_plain = True
                    route = self._route(args, keywords.get("out"))
                except DefinitionError:
                    self._is_plain = False
                    raise error from None
        return route(*args, **keywords)

    def _refresh(self) -> None:
        """Something that the function reads has changed, so every trace is out of date."""
        with self._owner._lock:
            readings = self._readings or []
            if (changed := first_change(readings)) < 0:
                return
            self._variants.clear()
            self._forget_routes()
            self._readings, name = None, readings[changed].name
            self._changes[name] += 1
        if self._changes[name] == _QUIET_CHANGES:
            writes.warn(
                f"{name} keeps changing, and {self._owner._name} is compiled again each time; "
                "pass it as an argument"
            )

    def _kinds(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any]]:
        """And each one's value, or shape in memory's order."""
        kinds = tuple(self._statics.get(n) or kind_of(leaf) for n, leaf in enumerate(leaves))
        return kinds, [
            [leaf.shape[d] for d in kind.order] if isinstance(kind, ArrayKind) else leaf
            for leaf, kind in zip(leaves, kinds, strict=True)
        ]

    def _traced(
        self,
        leaves: Sequence[object],
        kinds: Sequence[Any],
        values: Sequence[Any],
        place: Target | devices.Device,
        wanted: Sequence[Any],
    ) -> _Traced:
        owner = self._owner
        structure = self._structure or trees.flatten((tuple(range(len(kinds))), {}))[1]
        names = owner._names(structure, len(kinds))
        if self._readings is None:
            statics = {names[n]: each.value for n, each in self._statics.items()}
            statics = {k: x for k, x in statics.items() if not isinstance(x, PlainList)}
            self._readings = captures.readings(owner.__wrapped__, statics)

        def call(*leaves: object) -> Any:
            args, keywords = trees.unflatten(structure, leaves)
            result = in_memory(flow.entered(owner.__wrapped__)(*args, **keywords))
            if self._out_structure is None:
                return result
            if (parts := trees.flatten_like(self._out_structure, result)) is None:
                raise CallError(f"out= must be arranged like the results of {owner._name}")
            return in_memory(trees.unflatten(self._out_structure, parts))

        def attempt() -> tuple[Trace, list[Tensor], trees.Structure]:
            trace = Trace(kinds, values, names)
            with standing_for_lists({n: trace.arguments[n] for n in self._lists}, names):
                return trace, *trace.run(call, owner._inplace)

        try:
            with (account := Account()).timing("tracing"):
                trace, tensors, results = attempts.traced(
                    attempt, owner.__wrapped__, self._is_plain
                )
        finally:
            self._readings = captures.without_changed(self._readings or [])
        if wanted and len(wanted) != (count := trace.returned.count(None)):
            raise CallError(f"out= must have {count} arrays for {owner._name}, not {len(wanted)}")
        if owner._inplace and (lost := set(self._lists).intersection(trace.written)):
            raise CallError(f"{names[min(lost)]} is a list, which cannot be written; pass an array")
        layouts = [
            x if type(y) is np.ndarray else None for x, y in zip(kinds, leaves, strict=False)
        ]
        wanted = with_arguments(wanted, trace, layouts, owner._inplace)
        machine = devices.resolve(place)
        on_cpu = machine.kind == "cpu"
        most = len(tensors) if on_cpu else machine.max_buffers // 2
        # Only NumPy's arrays can be handed back as transposed views.
        foreign = any(hasattr(x, "__dlpack__") and type(x) is not np.ndarray for x in leaves)
        orders = orders_of(tensors, wanted, () if foreign else kinds)
        # Settled first, so that results of equal shapes can share a stage.
        outputs = checked_outputs(as_stored(trace.settle(tensors), orders, most))
        return _Traced(trace, outputs, list(map(unusual, orders)), results, account)

    def _build(
        self,
        traced: _Traced,
        kinds: Sequence[Any],
        place: Target | devices.Device,
        given: Sequence[Any],
        reused: Sequence[int | None],
        leaves: Sequence[Any],
    ) -> Specialization:
        owner, outputs, inputs = self._owner, traced.outputs, dict(traced.trace.inputs)
        dense = [x for x, y in itertools.zip_longest(outputs, given) if is_dense(y)]
        lives_in = {}
        signature = Signature(outputs, list(inputs.values()), dense=dense)
        sizes = {x.name: n for x in signature.sizes if (n := traced.trace.peek(x)) is not None}
        records = owner._records
        variants = [] if records is None else best_variants(records, signature, place, sizes)
        recipe = Recipe(checked_name(owner._name), signature, variants)
        if not variants and is_large(leaves, signature, sizes):
            # A count of steps is not worth a kernel of its own.
            counts = traced.trace.keywords(signature.sizes)
            recipe = recipe._replace(
                sizes=typical({x: n for x, n in sizes.items() if x not in counts})
            )
        schedules: list[Schedule] = []
        for output, n in zip(outputs, reused, strict=False):
            if n is None or kinds[n].strided:
                continue
            if isinstance(source := inputs.get(n), Tensor) and devices.resolve(place).kind == "cpu":
                schedules = schedules or schedules_of(recipe, place)
                if all(
                    can_overwrite(each, source, output, devices.resolve(place))
                    for each in schedules
                ):
                    lives_in[source] = output
                    del inputs[n]
        if lives_in:
            signature = Signature(outputs, list(inputs.values()), lives_in, dense)
        recipe, takes = recipe._replace(signature=signature), taken(inputs, kinds)
        kernel = self._kernel(recipe, place, traced.account)
        return Specialization(traced.trace, kernel, takes, traced.orders, traced.results, recipe)

    def _kernel(self, recipe: Recipe, place: Target | devices.Device, account: Account) -> Kernel:
        self._owner._kernels.append(kernel := BuiltKernel(recipe, place, account=account))
        self._built.add(kernel)
        return kernel

    def _call_slowly(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """With arguments that the dispatcher cannot remember."""
        return self._route(args, keywords.get("out"))(*args, **keywords)


class Jitted(_Caller):
    """What `tv.jit` returns. Call it like the function, with `out=` if the function has none."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        target: devices.TargetLike | None,
        records: str | os.PathLike[str] | None,
        inplace: bool | None = None,
    ) -> None:
        super().__init__(self)
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", "function").strip("<>")
        self._target, self._records, self._lock = target, records, threading.RLock()
        self._inplace = inplace
        self._callers: dict[object, _Caller] = {}
        self._backward: Any = None  # Set by `tv.vjp`.
        self._made_by: tuple[Any, ...] = Jitted, (function, target, records, inplace)
        self._kernels: collections.deque[Kernel] = collections.deque(maxlen=_MOST_VARIANTS)
        try:
            self._parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            self._parameters = []
        self._takes_out = any(each.name == "out" for each in self._parameters)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Those that have been built so far, oldest first."""
        return tuple(self._kernels)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {self._name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Kernels stay behind, and the disk cache makes them quick to build again."""
        name = getattr(self, "__qualname__", "")
        if _found(self.__module__, name) is not self:
            return self._made_by
        if self.__module__ != "__main__" or not isinstance(self.__wrapped__, types.FunctionType):
            return name
        return _unpickled, (self._twin, self._target, self._records, self._inplace)

    @functools.cached_property
    def _twin(self) -> Any:
        """The function, under a name that leads to it. Its own leads to this object.

        So pickle can send it by name, and cloudpickle, which distrusts a script's names, by value.
        """
        own: Any = self.__wrapped__
        twin = types.FunctionType(own.__code__, own.__globals__, None, None, own.__closure__)
        functools.update_wrapper(twin, own)
        twin.__defaults__, twin.__kwdefaults__ = own.__defaults__, own.__kwdefaults__
        twin.__qualname__ += "._twin"
        return twin

    def __deepcopy__(self, memo: object = None) -> Jitted:
        return self

    __copy__ = __deepcopy__

    def _call_slowly(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        out = None if self._takes_out else keywords.pop("out", None)
        leaves, structure = flatten_arguments((tuple(args), keywords), is_array_of_numbers)
        if is_traced(leaves):
            if out is not None:
                raise DefinitionError(f"{self._name} takes no out= while it is being traced")
            return self._call_on_tensors(leaves, structure)
        nesting = None
        if isinstance(out, tuple | list | dict) or is_complex(out):
            parts, nesting = flatten_arguments(out, is_none)
            is_flat = not isinstance(out, dict) and not any(nesting[2])
            parts, nesting = (parts, None) if is_flat else flatten_arguments(out, lambda _: False)
            out = tuple(parts)
        lists: dict[int, list[Any]] = {}
        statics = self._take_statics(leaves, lists)
        while True:
            key = structure, statics, nesting, tuple(lists)
            caller = self._callers.get(key) or self._new_caller(key)
            if not caller._plain_lists:
                try:
                    return caller(*leaves) if out is None else caller(*leaves, out=out)
                except ListsNeeded as needed:
                    caller._plain_lists |= set(needed.args)
            for n in sorted(caller._plain_lists):
                plain = PlainList(copy.deepcopy(lists.pop(n)))
                statics, leaves[n] = (*statics, (n, Static(plain, repr(plain)))), None

    def _call_on_tensors(self, leaves: Sequence[Any], structure: trees.Structure) -> Any:
        def call(*given: Any) -> Any:
            args, keywords = trees.unflatten(structure, given)
            return flow.entered(self.__wrapped__)(*args, **keywords)

        def attempt() -> Any:
            given = [lists.get(n, x) for n, x in enumerate(leaves)]
            with standing_for_lists(lists, names):
                return updates.called(call, given, names, self._inplace)

        if self._inplace and not writes.active.get():
            raise DefinitionError(f"{self._name} changes its arguments, so it cannot take tensors")
        names = self._names(structure, len(leaves))
        lists = {n: as_tensor(x) for n, x in enumerate(leaves) if type(x) is list}
        while True:
            try:
                return (
                    attempt() if writes.active.get() else attempts.traced(attempt, self.__wrapped__)
                )
            except ListsNeeded as needed:
                lists = {n: x for n, x in lists.items() if n not in needed.args}

    def _new_caller(self, key: tuple[Any, ...]) -> _Caller:
        if len(self._callers) >= _MOST_VARIANTS:
            self._callers.clear()
        made = _Caller(self, *key)
        release = functools.partial(_release, weakref.ref(self), key)
        made._mortals = [weakref.ref(x.given(), release) for _, x in key[1] if x.is_weak]
        return self._callers.setdefault(key, made)

    def _program(self, args: Sequence[Any]) -> tuple[Any, list[Any], list[Any], Any]:
        """For `tv.tune`: the outputs, the inputs, their values in this call, and where it runs."""
        leaves, structure = flatten_arguments((tuple(args), {}), is_array_of_numbers)
        caller = _Caller(self, structure, self._take_statics(leaves, {}))
        (kinds, values), place = caller._kinds(leaves), self._place(leaves)
        trace, outputs, *_ = caller._traced(leaves, kinds, values, place, ())
        takes = taken(trace.inputs, kinds)
        examples = [leaves[n].transpose(order) if order else leaves[n] for n, order in takes]
        return outputs, list(trace.inputs.values()), examples, place

    def _take_statics(
        self, leaves: list[Any], lists: dict[int, list[Any]]
    ) -> tuple[tuple[int, Static], ...]:
        """Leaves None in their places, converts the arrays, and notes the `lists` among them."""
        statics: dict[int, Static] = {}
        for n, leaf in enumerate(leaves):
            if type(leaf) not in READY_TYPES:
                if type(leaf) is list:
                    lists[n] = leaf
                leaves[n] = as_argument(leaf, f"an argument of {self._name}")
                is_array = isinstance(leaves[n], np.ndarray | DeviceArray)
                if not is_array and isinstance(kind := kind_of(leaf), Static):
                    statics[n], leaves[n] = kind, None
        return tuple(statics.items())

    def _place(self, leaves: Sequence[object]) -> Target | devices.Device:
        if self._target is not None:
            return devices.place(self._target)
        return next((x.device for x in leaves if isinstance(x, DeviceArray)), Target.host())

    def _names(self, structure: trees.Structure, count: int) -> list[str]:
        args, keywords = trees.unflatten(structure, range(count))
        named = [x.name for x in self._parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
        given = {named[n] if n < len(named) else f"arg{n}": arg for n, arg in enumerate(args)}
        return [
            name if isinstance(value, int) else f"{name}[{n}]"
            for name, value in (given | keywords).items()
            for n, _ in enumerate(trees.flatten(value)[0])
        ]


def _release(reference: weakref.ref[Jitted], key: object, _: object) -> None:
    """Drops the kernels of an object that is gone, since they hold copies of its arrays."""
    if (owner := reference()) is not None and (caller := owner._callers.pop(key, None)):
        for kernel in caller._built:
            with contextlib.suppress(ValueError):
                owner._kernels.remove(kernel)


def _found(module: str, name: str) -> object:
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError):
        return None


def _unpickled(twin: Any, target: Any, records: Any, inplace: bool | None = None) -> Jitted:
    found = _found(twin.__module__, twin.__qualname__.removesuffix("._twin"))
    if isinstance(found, Jitted) and vars(found).get("_twin") is twin:
        return found
    return Jitted(twin, target, records, inplace)
