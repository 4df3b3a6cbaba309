"""Assignment, `+=` and `out=` in a jitted function, and the calls that they happen in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast import functions, reductions
from ..ast.compute import scatter
from ..ast.control import Write
from ..ast.expr import Expr, Variable, as_expr, as_index, contains, convert, settled
from ..ast.rewriting import substitute
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes, trees
from ..base.errors import DefinitionError
from . import indexing, shapes, writes
from .elementwise import apply, as_tensor, at, broadcast_reader, copy, is_whole, made
from .shapes import Dim

_SCATTERS = {"add": "add", "subtract": "add", "maximum": "max", "minimum": "min"}


def update(target: Tensor, result: Tensor, name: str) -> Tensor:
    """Stores `result` in `target`, by NumPy's rules. Outside `tv.jit`, only the name is rebound."""
    table = writes.active.get()
    if table is None or not table.is_array(target) or result._op.captured:
        return result
    if result.ndim != target.ndim or any(map(shapes.stretches, target.shape, result.shape)):
        raise DefinitionError(
            f"cannot {name} in place: the result has shape {shapes.texts([result.shape])}, and "
            f"{target.name} has {shapes.texts([target.shape])}; write x = x + y for x += y"
        )
    _require_same_kind(result, target, name)
    table.permit(target, is_assignment=False)
    if target in table.views or result.dtype != target.dtype:
        result = _part(result, target.shape, target.dtype, name)
    _store(table, target, result)
    return target


def _require_same_kind(result: Any, target: Tensor, name: str) -> None:
    source, wanted = dtypes.to_numpy(result.dtype), dtypes.to_numpy(target.dtype)
    if not (dtypes.is_float(target.dtype) or np.can_cast(source, wanted, "same_kind")):
        raise DefinitionError(
            f"cannot {name} in place: the result is {result.dtype}, and {target.name} is "
            f"{target.dtype}; write x = x + y for x += y, or convert with .astype(...)"
        )


def into(out: Any, result: Any, name: str, where: object = True) -> Tensor:
    """For NumPy's `out=`."""
    if isinstance(out, np.ndarray):
        raise writes.NeedsATensor(out)
    if not isinstance(out, Tensor):
        raise DefinitionError(f"out= of np.{name} must be an array, not a {type(out).__name__}")
    _require_same_kind(result, out, name)
    if where is not True:
        result = apply(functions.where, [where, result.astype(out.dtype), out], name)
    setitem(out, ..., result)
    return out


def setitem(x: Tensor, key: object, value: Any) -> None:
    table = _table_for(x)
    view = table.views.get(value) if isinstance(value, Tensor) else None
    if view and view.base is x and view.key is key and key is not None:
        return  # The second half of `x[key] += y`.
    given = key if isinstance(key, tuple) else (key,)
    tensor = as_tensor(x)
    chosen = indexing.selection(tensor, given)
    part = _part(value, chosen.shape, x.dtype, "assigned")
    return _store(table, x, part, None if indexing.takes_all(key) else chosen.locate)


def _table_for(x: Tensor) -> writes.Writes:
    if (table := writes.active.get()) is None:
        raise DefinitionError(
            f"{x.name} cannot be changed outside tv.jit; make a new tensor with tv.where"
        )
    if not table.is_array(x):
        raise DefinitionError(f"{x.name} is one value, so it cannot be changed; rebind its name")
    table.permit(x, is_assignment=True)
    return table


def copyto(dst: Any, src: Any, where: Any = True) -> None:
    into(dst, src if is_whole(src) else as_expr(src), "copyto", where)


def fill_diagonal(a: Any, val: Any) -> None:
    if isinstance(a, np.ndarray):
        raise writes.NeedsATensor(a)
    if a.ndim < 2:
        raise DefinitionError("fill_diagonal needs at least two dimensions")
    table, length = _table_for(a), shapes.simplest(functools.reduce(functions.minimum, a.shape))
    _store(table, a, _part(val, [length], a.dtype, "diagonal"), lambda i: [i[0]] * a.ndim)


def combine_at(name: str, x: Any, key: object, value: object) -> None:
    """`np.add.at` and its kin, in which an index that comes twice counts twice."""
    if isinstance(x, np.ndarray):
        raise writes.NeedsATensor(x)
    if name not in _SCATTERS:
        raise DefinitionError(
            f"np.{name}.at does not work on tensors; those of add, subtract, maximum and minimum "
            "do, and so does a loop"
        )
    _table_for(x)
    tensor = as_tensor(x)
    chosen = indexing.selection(tensor, key if isinstance(key, tuple) else (key,))
    if dtypes.is_float(as_tensor(value).dtype) and not dtypes.is_float(x.dtype):
        raise DefinitionError(f"np.{name}.at cannot put floats into {x.dtype}; convert them first")
    terms = _part(value, chosen.shape, x.dtype, "terms")
    axes = [reductions.reduce_axis(dim) for dim in chosen.shape]
    position, over = chosen.locate(axes), axes or reductions.reduce_axis(1)
    totals = scatter(tensor.shape, position, at(terms, axes), over, _SCATTERS[name], f"{name}_at")
    setitem(x, ..., getattr(np, name)(tensor, totals.astype(x.dtype)))


def _part(value: Any, shape: Sequence[Dim], dtype: str, name: str) -> Tensor:
    """A new stage with the shape and the type of the place that it goes to."""
    if not is_whole(value):
        number = as_expr(value)
        if number._free:
            raise DefinitionError("a write cannot be inside the function of a tv.compute")
        must_fit = number._weak and number.dtype == "int64" and dtype != "bool"
        element = settled(convert(number, dtype) if must_fit else settled(number).astype(dtype))
        return made(shape, lambda _: element, name, is_elementwise=True)
    tensor = as_tensor(value)
    extra = max(tensor.ndim - len(shape), 0)
    pairs = zip(tensor.shape[::-1], [*shape[::-1], *[1] * extra], strict=False)
    if not all(shapes.unified(a, b) is not None or shapes.turns_out_one(a) for a, b in pairs):
        given, wanted = shapes.texts([tensor.shape]), shapes.texts([shape])
        raise DefinitionError(f"cannot assign shape {given} to a place of shape {wanted}")
    read, zeros = broadcast_reader(tensor, [*[1] * extra, *shape]), [settled(0)] * extra
    return made(shape, lambda i: read([*zeros, *i]).astype(dtype), name, is_elementwise=True)


def _store(
    table: writes.Writes, target: Tensor, part: Tensor, locate: writes.Locate | None = None
) -> None:
    """Puts `part` into `target`, where `locate` says, or else in the place of all of it."""
    while locate is None and target in table.views and indexing.takes_all(table.views[target].key):
        target = table.views[target].base
    if locate is None and target not in table.views:
        return table.write(target, part)
    axes = part._op.axes
    position, limits = locate(axes) if locate else axes, list[tuple[Expr, Expr]]()
    while view := table.views.get(target):
        if view.locate is None:
            raise DefinitionError(f"{target.name} is read-only, as in NumPy; take a .copy() first")
        limits += zip(position, target._op.shape, strict=True)
        position, target = view.locate(position), view.base
    return table.write(target, written(writes.current(target), part, position, limits, target.name))


def written(
    base: Tensor,
    part: Tensor,
    position: Sequence[Any],
    limits: Sequence[tuple[Any, Expr]] = (),
    subject: str = "",
) -> Tensor:
    """`base` with `part` in it. `position` is in terms of the axes of `part`."""
    axes = part._op.axes

    if not limits and (order := _covering_order(base, axes, position)) is not None:
        if order == sorted(order) and all(map(shapes.are_one_term, part.shape, base.shape)):
            return part
        return made(base.shape, lambda i: at(part, [i[n] for n in order]), part.name)

    @functools.cache
    def stored(index: Any) -> Expr:
        """An index from data is a stage of its own, which checks its reads."""
        if not contains(value := as_index(index, "an index"), Op.READ):
            return value
        used = [axis for axis in axes if axis in value._free]

        def element(i: Sequence[Expr]) -> Expr:
            return substitute([value], dict(zip(used, i, strict=True)))[0]

        return made([axis._bounds[1] for axis in used], element, "index")._read_defined(used)

    checked = [(stored(x), extent) for x, extent in limits if not any(x is y for y in axes)]
    return Write(base, part, list(map(stored, position)), checked, subject or base.name).results[0]


def _covering_order(
    base: Tensor, axes: Sequence[Variable], position: Sequence[Any]
) -> list[int] | None:
    """If a part replaces all of `base`, the dimension of it that each of the part's axes is."""
    dims = {shapes.term_of(index): n for n, index in enumerate(position)}
    order = [dims.get(shapes.term_of(axis), -1) for axis in axes]
    if len(order) != base.ndim or -1 in order:
        return None
    pairs = [(axis._bounds[1], base.shape[n]) for axis, n in zip(axes, order, strict=True)]
    if any(shapes.varies(x) and not shapes.provably_equal(*pair) for pair in pairs for x in pair):
        return None
    return order if all(shapes.unified(a, b) is not None for a, b in pairs) else None


def called(
    function: Callable[..., Any],
    leaves: Sequence[Any],
    names: Sequence[str],
    inplace: bool | None = None,
) -> Any:
    """`function(*leaves)`, in which writes mean what they do in NumPy.

    `leaves` stay unchanged, unless this is `inplace` within another such call.
    """
    outer = writes.active.get()
    table = outer or writes.Writes()
    given = {x: name for x, name in zip(leaves, names, strict=True) if isinstance(x, Tensor)}

    def kept(x: Tensor) -> Tensor:
        if outer is None:
            value = writes.current(x)
            return table.originals.get(value, value)
        return copy(x) if is_written(x) else x

    with writes.using(table), table.calling(given, inplace) as is_written:
        parts, structure = trees.flatten(result := function(*leaves))
        if not (outer or table.values or table.originals):
            return result
        changed = [kept(x) if isinstance(x, Tensor) else x for x in parts]
        is_same = all(x is y for x, y in zip(changed, parts, strict=True))
        return result if is_same else trees.unflatten(structure, changed)
