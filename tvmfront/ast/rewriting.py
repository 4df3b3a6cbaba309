"""Copies of expressions with variables or reads replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..base.graph import postorder
from .expr import Expr, Variable
from .procedures import Subprogram
from .signature import operations
from .table import Op
from .tensor import Tensor

ReadRule = Callable[[Tensor, Sequence[Expr]], "Expr | None"]


def substitute(
    roots: Sequence[Expr], values: Mapping[Variable, Expr], reads: ReadRule | None = None
) -> list[Expr]:
    """`reads` may replace a read whose indices vary. Tensors defined in `roots` are written out."""
    done: dict[Expr, Expr] = dict(values.items())

    def is_open(node: Expr) -> bool:
        return bool(node._free) and node not in values

    for node in postorder(
        roots, lambda x: x._args if is_open(x) and x._op is not Op.REDUCE else ()
    ):
        if not is_open(node) or isinstance(node, Variable):
            done.setdefault(node, node)
        elif node._op is Op.REDUCE:
            done[node] = _reduction(node, values, reads)
        else:
            args = tuple(done[arg] for arg in node._args)
            replaced = _read(node._attr, args, reads) if node._op is Op.READ else None
            copy = Expr(node._op, node.dtype, args, node._attr, node._weak)
            done[node] = copy if replaced is None else replaced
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
    copy = Expr(Op.REDUCE, node.dtype, args, node._attr._replace(axes=axes))
    copy._free = copy._free.difference(axes)
    return copy


def replace_sizes(tensors: Sequence[Tensor], values: Mapping[Expr, Expr]) -> None:
    """In place, so only for sizes that nothing outside these tensors' definitions has seen."""

    def replaced(items: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(values.get(item, item) for item in items)

    for op in operations(tensors):
        nodes = op.nodes()
        op.shape, op.values, op.targets = map(replaced, (op.shape, op.values, op.targets))
        axes = [axis for node in nodes if node._op is Op.REDUCE for axis in node._attr.axes]
        for axis in (*op.axes, *axes):
            axis._bounds = replaced(axis._bounds)
        for node in nodes:
            node._args = replaced(node._args)
        if op.state is not None:
            op.state.shape = op.shape
        if procedure := op.procedure:
            for result in procedure.results:
                result._op.shape = replaced(result._op.shape)
        if isinstance(procedure, Subprogram):
            replace_sizes([*procedure.inputs, *procedure.outputs], values)
