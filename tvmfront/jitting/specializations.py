"""A trace with its kernel: which one suits a call's sizes, and how the call reaches it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ast.control import Loop
from ..ast.signature import Signature, operations
from ..ast.tensor import Operation
from ..base import trees
from ..base.target import Target
from ..runtime import devices
from ..runtime.device_arrays import DeviceArray
from ..runtime.kernel import Kernel
from ..schedules.sizes import are_alike, scheduled, typical
from ..scheduling.in_place import can_overwrite
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe
from . import raising, tracing
from .arguments import (
    ArrayKind,
)
from .results import unusual
from .tracing import Trace

# A trace is scheduled for at most this many very different shapes, of at least this many elements.
_MOST_STEERED, _WORTH_STEERING = 4, 1 << 15
_DEEP_NEST = 4


class Specialization(NamedTuple):
    trace: Trace
    kernel: Kernel
    # The arguments that the kernel takes, and each one's order of dimensions if that is unusual.
    takes: Sequence[tuple[int, tuple[int, ...] | None]]
    orders: Sequence[tuple[int, ...] | None]
    results: trees.Structure
    recipe: Recipe


def steered(
    found: Sequence[Specialization],
    leaves: Sequence[Any],
    values: Sequence[Any],
    place: Target | devices.Device,
    build: Callable[[Recipe], Kernel],
) -> Specialization:
    """Of those that are right for a call, newest first, one that suits its sizes; or a new one."""
    last, recipe = found[0], found[0].recipe
    if recipe.variants:
        return found[-1]
    sizes = typical(last.trace.sizes_at(recipe.signature.sizes, values))
    if not is_large(leaves, recipe.signature, sizes):
        return found[-1]
    suited = next((each for each in found if are_alike(each.recipe.sizes, sizes)), None)
    if suited or len(found) >= _MOST_STEERED:
        return suited or found[-1]
    recipe = recipe._replace(sizes=sizes)
    schedules, machine = schedules_of(recipe, place), devices.resolve(place)
    pairs = recipe.signature.lives_in.items()
    if not all(can_overwrite(each, *pair, machine) for each in schedules for pair in pairs):
        return found[-1]
    wanted = [each.to_json() for each in schedules]
    # The directives do not show how the bodies of loops were steered.
    rivals = (x for x in found if not (x.recipe.sizes and _depth(recipe.signature.operations)))
    same = next((x.kernel for x in rivals if _directives(x.recipe, place) == wanted), None)
    return last._replace(kernel=same or build(recipe), recipe=recipe)


def is_large(leaves: Iterable[object], signature: Signature, sizes: Mapping[str, int]) -> bool:
    """Small arguments can make much work, as in a comparison of all pairs or a nest of loops."""
    if _depth(signature.operations) >= _DEEP_NEST:
        return True
    arrays = (each.shape for each in leaves if isinstance(each, np.ndarray | DeviceArray))
    shapes = (
        [sizes.get(getattr(x, "name", ""), 1) for x in op.shape] for op in signature.operations
    )
    return any(math.prod(shape) >= _WORTH_STEERING for shape in itertools.chain(arrays, shapes))


def _depth(ops: Iterable[Operation]) -> int:
    """Of the run-time loops among them."""
    loops = {op.procedure for op in ops if isinstance(op.procedure, Loop)}
    return max((x.steps.repeats + _depth(operations(x.roots)) for x in loops), default=0)


def schedules_of(recipe: Recipe, place: Target | devices.Device) -> list[Schedule]:
    return [each.schedule for each in scheduled(recipe, devices.resolve(place)).variants]


def _directives(recipe: Recipe, place: Target | devices.Device) -> object:
    return [each.to_json() for each in schedules_of(recipe, place)]


def taken(inputs: Iterable[int], kinds: Sequence[Any]) -> list[tuple[int, tuple[int, ...] | None]]:
    return [
        (n, unusual(kinds[n].order) if isinstance(kinds[n], ArrayKind) else None) for n in inputs
    ]


def _in_order(out: object, order: tuple[int, ...] | None) -> object:
    """Whatever does not fit is left for the kernel to refuse."""
    fits = order and isinstance(out, np.ndarray) and out.ndim == len(order)
    return out.transpose(order) if fits else out  # type: ignore[attr-defined]


def with_arguments(
    outs: Sequence[Any], trace: Trace, arguments: Sequence[Any], inplace: bool | None
) -> Sequence[Any]:
    """Something for each of the kernel's outputs, given that for each result and each argument."""
    if inplace and trace.written:
        outs = outs or [None] * trace.returned.count(None)
        outs = [*outs, *(arguments[n] for n in trace.written)]
    return [*outs, None] if outs and trace.raises else outs


def adapted(variant: Specialization, count: int, inplace: bool | None) -> Callable[..., Any]:
    """The kernel itself, if it takes and returns just what the function does."""
    trace, kernel, takes, orders, results, recipe = variant
    keywords = trace.keywords(recipe.signature.sizes)
    flat = None if len(orders) == 1 else (tuple, (), (None,) * len(orders))
    is_direct = list(takes) == [(n, None) for n in range(count)] and results == flat
    is_direct = is_direct and not trace.raises
    if is_direct and not (keywords or any(orders)) and (inplace is None or not trace.written):
        return kernel
    undo = [order and tracing.inverse(order) for order in orders]

    def call(*leaves: Any, out: Any = None) -> Any:
        args = [leaves[n] if order is None else leaves[n].transpose(order) for n, order in takes]
        given = [] if out is None else trees.flatten(out, is_none)[0]
        if inplace is not None and trace.written:
            trace.require_apart(leaves)
        given = [*with_arguments(given, trace, leaves, inplace)]
        named: dict[str, Any] = {name: int(leaves[n]) for name, n in keywords.items()}
        if given:
            named["out"] = list(map(_in_order, given, orders))
        made = kernel(*args, **named)
        if results is None and not (trace.written or trace.raises):
            return given[0] if given else made.transpose(undo[0]) if undo[0] else made
        made = made if len(orders) > 1 else made[:1] if type(made) is list else [made]
        parts = zip(made, undo, given or [None] * len(undo), strict=True)
        arrays = (own if own is not None else x.transpose(o) if o else x for x, o, own in parts)
        return trees.unflatten(
            results, [next(arrays) if n is None else leaves[n] for n in trace.returned]
        )

    return functools.partial(raising.with_exceptions, trace, call) if trace.raises else call


def is_none(item: object) -> bool:
    return item is None
