"""What loops and branches share: the values that go into a body and come out, and closing it.

The arrays that a body writes are found as it is traced. Its caller names the variables it sets.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..ast.control import Carried, Loop, Steps
from ..ast.expr import (
    Expr,
    as_condition,
    as_expr,
    common_type,
    convert,
    loop_variables,
    settled,
)
from ..ast.rewriting import Replacer
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, describe, user_location
from ..base.graph import postorder
from . import bodies, independent, shapes, writes
from .bodies import Body
from .elementwise import as_tensor, at, made

# Variables by name. One that has no value yet is left out.
State = dict[str, Any]


def truth(value: Any) -> Expr:
    """What Python's `if` would make of a number, or of a tensor with one element."""
    if isinstance(value, Tensor | np.ndarray):
        if not all(map(shapes.turns_out_one, (tensor := as_tensor(value)).shape)):
            raise writes.Forbidden(
                f"{tensor.name} has shape {shapes.texts([tensor.shape])}, so Python cannot test "
                "it; use .any() or .all(), or write tv.where for `if`"
            )
        value = at(tensor, [0] * tensor.ndim)
    return as_condition(value).astype("bool")


def is_number(value: object) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return not value.ndim
    return isinstance(value, Expr | int | float) or dtypes.is_numpy_scalar(value)


def is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray) and not is_number(value)


@contextlib.contextmanager
def inside(body: Body) -> Iterator[Body]:
    token = bodies.active.set(body)
    try:
        yield body
    finally:
        bodies.active.reset(token)


def sharing(value: object, body: Body | None = None) -> list[Tensor]:
    """The arrays whose memory it may be in, apart from those that `body` made."""
    found = writes.table().sharing(value) if isinstance(value, Tensor) and is_array(value) else []
    return [each for each in found if not (body and body.has_made(each))]


def may_share(a: object, b: object) -> bool:
    return not set(sharing(a)).isdisjoint(sharing(b)[:1])


def joined_type(a: Expr, b: Expr) -> tuple[str, bool]:
    """A type that holds both, and whether it is weak."""
    dtype = common_type((a, b))
    for each in (x for x in (a, b) if x._weak and x.dtype not in (dtype, "bool")):
        try:
            convert(each, dtype) if each._op is Op.CONST else None
        except DefinitionError:
            dtype = dtypes.promote(dtype, each.dtype)
        if each._op is not Op.CONST and dtypes.is_integer(dtype):
            dtype = dtypes.promote(dtype, each.dtype)
    return dtype, a._weak and b._weak


def single(value: object, dtype: str, name: str) -> Tensor:
    return made((), lambda _: settled(convert(as_expr(value), dtype)), name)


def number_in(tensor: Tensor, weak: bool) -> Expr:
    return Expr(Op.READ, tensor.dtype, (), tensor, weak)


class Changes(DefinitionError):
    """A variable's type or shape does."""


def changes(name: str, old: object, new: object, where: str) -> Changes:
    def text(value: object) -> str:
        if isinstance(value, Tensor):
            return f"{value.dtype} of shape {shapes.texts([value.shape])}"
        return "a number" if is_number(value) else describe(value)

    return Changes(
        f"{name} is {text(old)} and then {text(new)}, but a variable must keep its type and its "
        f"shape {where} (at {user_location()})"
    )


def are_alike(a: Tensor, b: Tensor) -> bool:
    dims = map(shapes.unified, a.shape, b.shape)
    return a.ndim == b.ndim and a.dtype == b.dtype and all(dim is not None for dim in dims)


def is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, str | int) and a == b)


def needs_no_room(value: object, body: Body) -> bool:
    """Whether a variable that only `body` sets can have this value even if that does not run."""
    if isinstance(value, Tensor) and is_array(value):
        return not body.has_made(value)
    return not (is_number(value) or is_array(value))


def outlasts(value: Any, bound: Sequence[Expr]) -> bool:
    """Whether its shape means something outside the body that binds those variables."""
    used = loop_variables(value._op.shape) if isinstance(value, Tensor) else []
    return set(bound).isdisjoint(used)


def closed(
    body: Body, steps: Steps, variables: Sequence[Carried], proceeds: int | None = None
) -> Sequence[Tensor]:
    """Makes the loop, and gives the arrays that it writes their new values."""
    table, carried, given = writes.table(), list(variables), {}
    changed, roots = body.changed(), []
    for root, own in body.stand_ins.items():
        last = changed.get(root)
        if isinstance(last, writes.Unknown) and steps.repeats:
            raise writes.MayHaveChanged(root, last)
        if isinstance(last, Tensor):
            roots.append(root)
            carried.append(Carried(own, writes.current(root), last))
        else:
            given[own] = writes.to_read(root)
    results = _looped(body, steps, carried, given, proceeds) if carried else ()
    changed |= zip(roots, results[len(variables) :], strict=True)
    for root, value in changed.items():
        table.set(root, value)
    return results[: len(variables)]


def _looped(
    body: Body,
    steps: Steps,
    carried: Sequence[Carried],
    given: Mapping[Tensor, Tensor],
    proceeds: int | None = None,
) -> Sequence[Tensor]:
    """The results of a loop whose body may read tensors from before it."""
    owns, lasts = {each.own for each in carried}, list[Tensor]()
    for own, _, last in carried:
        may_stay = last is own or (steps.repeats and last in owns)
        is_new = body.has_made(last) and last._op.is_computed
        is_alike = all(map(shapes.are_one_term, own.shape, last.shape))
        if not (may_stay or is_new) or not is_alike or last in set(lasts):
            last = made(own.shape, functools.partial(at, last), own.name)
        lasts.append(last)
    conditions = body.conditions()
    inner = _operations_of(body, [*lasts, *(tensor for _, tensor in conditions.measures)])
    read = dict.fromkeys(x._attr for op in inner for x in op.nodes() if x._op is Op.READ)
    outer = {x: writes.stand_in(x) for x in read if not body.has_made(x)}
    if outer:
        lasts, conditions = Replacer(outer)([lasts, conditions])
    pairs = [(own, x) for x, own in outer.items()] + [x for x in given.items() if x[0] in read]
    carried = [each._replace(following=x) for each, x in zip(carried, lasts, strict=True)]
    return independent.results_of(Loop(steps, carried, pairs, conditions, proceeds))


def _operations_of(body: Body, tensors: Sequence[Tensor]) -> list[Operation]:
    def own(ops: Sequence[Operation]) -> list[Operation]:
        return [op for op in ops if body.has_made(op.outputs[0])]

    return postorder(own([x._op for x in tensors]), lambda op: own(op.producers()))
