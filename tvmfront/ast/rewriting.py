"""Copies of expressions with variables or reads replaced, and of tensors with sources replaced."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..base.graph import postorder
from .expr import Expr, Variable
from .table import Op
from .tensor import Operation, Procedure, Tensor
from .thread_code import ThreadArray

ReadRule = Callable[[Tensor, Sequence[Expr]], "Expr | None"]
_WITH_SIZES = ("shape", "axes", "values", "captured", "procedure", "state", "targets", "reducer")


def substitute(
    roots: Sequence[Expr], values: Mapping[Variable, Expr], reads: ReadRule | None = None
) -> list[Expr]:
    """`reads` may replace a read whose indices vary. Tensors defined in `roots` are written out."""
    done: dict[Expr, Expr] = dict(values.items())

    def is_open(node: Expr) -> bool:
        return bool(node._free) and node not in values

    nodes = postorder(roots, lambda x: x._args if is_open(x) and x._op is not Op.REDUCE else ())
    for node in nodes:
        if not is_open(node) or isinstance(node, Variable):
            done.setdefault(node, node)
        elif node._op is Op.REDUCE:
            done[node] = _reduction(node, values, reads)
        else:
            args = tuple(done[arg] for arg in node._args)
            replaced = _read(node._attr, args, reads) if node._op is Op.READ else None
            made = Expr(node._op, node.dtype, args, node._attr, node._weak)
            done[node] = made if replaced is None else replaced
    return [done[root] for root in roots]


def _read(tensor: Tensor, args: Sequence[Expr], reads: ReadRule | None) -> Expr | None:
    op = tensor._op
    if op.kind == "compute" and op.captured:
        values = dict(zip((*op.axes, *op.captured), args, strict=True))
        return substitute([op.values[tensor._position]], values, reads)[0]
    return None if reads is None else reads(tensor, args[: tensor.ndim])


def fresh_axes(
    axes: Iterable[Variable], values: Mapping[Variable, Expr], reads: ReadRule | None = None
) -> tuple[tuple[Variable, ...], dict[Variable, Expr]]:
    """New reduction axes over the same ranges, and `values` extended to lead to them."""
    extended, made = dict(values), []
    for axis in axes:
        bounds = tuple(substitute(axis._bounds, extended, reads))
        made.append(Variable(Op.AXIS, axis.name, bounds=bounds))
        extended[axis] = made[-1]
    return tuple(made), extended


def _reduction(node: Expr, values: Mapping[Variable, Expr], reads: ReadRule | None) -> Expr:
    axes, inside = fresh_axes(node._attr.axes, values, reads)
    terms = substitute(node._args[: len(node._attr.reducer.left) + 1], inside, reads)
    args = (*terms, *(bound for axis in axes for bound in axis._bounds))
    return Expr(Op.REDUCE, node.dtype, args, node._attr._replace(axes=axes))


class Replacer:
    """Copies tensors, with `values` in the place of some sizes or tensors. Copies share alike.

    An operation or an expression that needs no change is not copied.
    """

    def __init__(self, values: Mapping[Any, Any], reads: ReadRule | None = None) -> None:
        """`reads` gives what each read becomes, from its tensor and its new indices."""
        self._reads = reads
        self._done: dict[Any, Any] = dict(values.items())
        self._done |= {x._op: x._op for x in values if isinstance(x, Tensor)}

    def __call__(self, thing: Any) -> Any:
        """`thing` is any part of a program, or a tuple or a list of them."""
        done = self._done
        if isinstance(thing, tuple | list):
            items = [*map(self, thing)]
            if all(map(operator.is_, items, thing)):
                return thing
            return getattr(thing, "_make", type(thing))(items)
        if isinstance(thing, Tensor):
            return done[thing] if thing in done else self(thing._op).outputs[thing._position]
        if not isinstance(thing, Expr | Operation | Procedure | ThreadArray):
            return thing
        if thing in done:
            return done[thing]
        if isinstance(thing, Expr):
            self._copy_nodes(postorder([thing], lambda x: () if x in done else x._args))
        elif isinstance(thing, Operation):
            # Producers first, so that the recursion stays shallow.
            for op in postorder([thing], lambda x: () if x in done else x.producers()):
                if op not in done:
                    done.setdefault(op, self._operation(op))
        else:
            # Noted before it is filled in, since its results lead back to it.
            shell = done[thing] = copy.copy(thing)
            vars(shell).update({name: self(part) for name, part in vars(thing).items()})
        return done[thing]

    def _operation(self, op: Operation) -> Operation:
        self._copy_nodes(op.nodes())
        old = {name: part for name in _WITH_SIZES if (part := getattr(op, name))}
        new = {name: self(part) for name, part in old.items()}
        if all(map(operator.is_, new.values(), old.values())):
            return op
        # The old view's function would read the old tensors.
        view = op.view and functools.partial(_element, new.get("axes", ()), new["values"])
        return dataclasses.replace(op, **new, view=view, pullback=None)

    def _copy_nodes(self, nodes: Iterable[Expr]) -> None:
        done = self._done
        for node in nodes:
            if node in done:
                continue
            made = node
            if isinstance(node, Variable):
                if (bounds := self(node._bounds)) is not node._bounds:
                    made = type(node)(node._op, node.name, node._dtype, bounds)
            elif node._op is Op.READ and self._reads:
                made = self._reads(node._attr, [done[arg] for arg in node._args])  # type: ignore[assignment]
            elif node._op is not Op.CONST:
                args = tuple([done[arg] for arg in node._args])
                attr = None if node._attr is None else self(node._attr)
                if attr is not node._attr or any(map(operator.is_not, args, node._args)):
                    made = Expr(node._op, node._dtype, args, attr, node._weak)
            done[node] = made


def _element(axes: Sequence[Variable], values: Sequence[Expr], at: Sequence[Expr]) -> Expr:
    return substitute(values, dict(zip(axes, at, strict=True)))[0]
