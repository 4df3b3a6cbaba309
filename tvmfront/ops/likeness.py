"""Whether two tensors were written alike, and so are equal without any comparison."""

from __future__ import annotations

from typing import Any

from ..ast.expr import Expr, Variable
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor


def are_equal(first: Tensor, second: Tensor) -> bool:
    """As the two masks in `x[x > 0] = -x[x > 0]` are."""
    pending: list[tuple[Any, Any]] = [(first._read_defined(()), second._read_defined(()))]
    paired: dict[Any, Any] = {}
    while pending:
        a, b = pending.pop()
        if a is b or paired.get(a) is b:
            continue
        paired[a] = b
        if isinstance(a, Operation):
            if not a.kind == b.kind == "compute" or (a.types, len(a.shape)) != (
                b.types,
                len(b.shape),
            ):
                return False
            paired |= zip(a.axes, b.axes, strict=True)
            pending += zip((*a.shape, *a.values), (*b.shape, *b.values), strict=True)
            continue
        if isinstance(a, Variable) or _outline(a) != _outline(b):
            return False
        if a._op is Op.REDUCE:
            paired |= zip(a._attr.axes, b._attr.axes, strict=True)
        pending += [(_source(a)._op, _source(b)._op)] if a._op is Op.READ else []
        pending += zip(a._args, b._args, strict=True)
    return True


def _source(read: Expr) -> Tensor:
    """The tensor that it reads, or the one that this is only a copy of."""
    tensor: Tensor = read._attr
    op, value = tensor._op, tensor._op.values[tensor._position :][:1]
    is_copy = op.name == "copy" and value and value[0]._op is Op.READ
    is_copy = is_copy and list(map(id, value[0]._args)) == list(map(id, op.axes))
    return _source(value[0]) if is_copy else tensor


def _outline(node: Expr) -> object:
    detail = _source(node)._position if node._op is Op.READ else node._attr
    if node._op is Op.REDUCE:
        reducer = node._attr.reducer
        detail = reducer.name if reducer.name in ("sum", "prod", "max", "min") else id(reducer)
    return node._op, node._dtype, len(node._args), repr(detail)
