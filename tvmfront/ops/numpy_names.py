"""What Python's operators, tensors' methods and NumPy's own functions do on whole tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast import functions, whole
from ..ast.expr import Expr, as_expr
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from . import arranging, elementwise, indexing, products, reductions, shapes, updates, writes
from .elementwise import apply, as_tensor

_UFUNC_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_UFUNC_REDUCTIONS |= {"logical_or": "any", "logical_and": "all"}
# NumPy's names for parameters that ours name otherwise.
_RENAMED = {"a_min": "low", "a_max": "high", "min": "low", "max": "high", "correction": "ddof"}


def _like(value: Any) -> Callable[..., Any]:
    def make(x: object, fill_value: Any = value, dtype: object = None) -> Any:
        return elementwise.full(as_tensor(x).shape, fill_value, dtype or as_tensor(x).dtype)

    return make


def _norm(x: object, axis: Any = None, keepdims: bool = False) -> Any:
    tensor = as_tensor(x)
    tensor = tensor if "float" in tensor.dtype else tensor.astype("float64")
    return apply(functions.sqrt, [reductions.sum(tensor * tensor, axis, keepdims=keepdims)], "norm")


def _round(x: object, decimals: int = 0) -> Any:
    tensor, places = as_tensor(x), shapes.integer(decimals, "decimals")
    if not places or (places > 0 and "float" not in tensor.dtype):
        return apply(functions.round, [tensor], "round")
    scale = 10.0 ** min(abs(places), 308)
    rounded = _round(tensor * scale) / scale if places > 0 else _round(tensor / scale) * scale
    return rounded.astype(tensor.dtype)


def _diff(x: object, axis: int = -1) -> Any:
    tensor = as_tensor(x)
    before = (slice(None),) * shapes.one_axis(axis, tensor.ndim, "diff")
    later, earlier = tensor[(*before, slice(1, None))], tensor[(*before, slice(-1))]
    return later != earlier if tensor.dtype == "bool" else later - earlier


def _flatten(x: object, order: str = "C") -> Any:
    if order != "C":
        raise DefinitionError('flatten takes only order="C"; transpose first')
    return arranging.reshaped(as_tensor(x), -1)


def _einsum(subscripts: str, *operands: object, optimize: object = True) -> Any:
    """NumPy gives a view of a single operand, if nothing is summed."""
    result = products.einsum(subscripts, *operands)
    is_view = len(operands) == 1 and all(x._op is not Op.REDUCE for x in result._op.nodes())
    return writes.viewing(result, operands[0]) if is_view else result


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module, names in (
        (reductions, "sum prod max min any all argmax argmin mean var std cumsum"),
        (arranging, "transpose swapaxes moveaxis flip broadcast_to expand_dims squeeze reshape"),
        (arranging, "concatenate stack pad"),
        (products, "matmul tensordot dot outer"),
        (indexing, "take take_along_axis"),
        (elementwise, "astype"),
    )
    for name in names.split()
} | {
    "amax": reductions.max,
    "amin": reductions.min,
    "where": lambda condition, x, y: apply(functions.where, [condition, x, y], "where"),
    "clip": lambda x, low=None, high=None: apply(functions.clip, [x, low, high], "clip"),
    "round": _round,
    "einsum": _einsum,
    "ravel": lambda x: writes.viewing(_flatten(x), x),
    "copy": elementwise.copy,
    "zeros_like": _like(0),
    "ones_like": _like(1),
    "full_like": _like(None),
    "norm": _norm,
    "diff": _diff,
    "shape": lambda x: as_tensor(x).shape,
    "ndim": lambda x: as_tensor(x).ndim,
    "size": lambda x: shapes.product(as_tensor(x).shape),
}


def install() -> None:
    whole.operations = whole.WholeOperations[Tensor](
        operator=_python_operator,
        update=updates.update,
        current=writes.to_read,
        ufunc=_ufunc,
        function=_function,
        for_ufunc=functions.for_ufunc,
        getitem=indexing.getitem,
        astype=_astype,
        reshape=arranging.reshape,
        flatten=_flatten,
        transpose=arranging.transpose,
        copy=elementwise.copy,
        size=_FUNCTIONS["size"],
    )


def _astype(x: Tensor, dtype: object, copy: bool) -> Tensor:
    is_itself = not copy and writes.active.get() and dtypes.parse(dtype) == x.dtype
    return x if is_itself else elementwise.astype(x, dtype)


def _python_operator(name: str, operands: Sequence[object]) -> Any:
    """Warns where Python would have joined, repeated or compared lists."""
    lists = [x for each in operands if (x := getattr(each, "_list_name", None))]
    others = [each for each in operands if not getattr(each, "_list_name", None)]
    if name == "multiply":
        differs = any(
            isinstance(x, int) or (isinstance(x, Expr) and "int" in x.dtype and x._weak)
            for x in others
        )
    else:
        differs = name in ("add", "equal", "not_equal") and all(type(x) is list for x in others)
    if lists and differs:
        writes.warn(
            f"the list {lists[0]} became an array, so this acts on its elements and not on the "
            "list. Pass an array if that is meant, and otherwise a tuple"
        )
    return _operator(name, *operands)


def _operator(name: str, *operands: object) -> Any:
    if name == "matmul":
        return products.matmul(*operands)
    function = functions.for_ufunc(name)
    if function is None:
        raise _unsupported(name)
    return apply(lambda *values: function(*map(as_expr, values)), operands, name)


def _ufunc(
    ufunc: np.ufunc, method: str, operands: Sequence[object], options: dict[str, Any]
) -> Any:
    name = ufunc.__name__
    if method == "reduce" and name in _UFUNC_REDUCTIONS:
        return _called(_UFUNC_REDUCTIONS[name], operands, {"axis": 0} | options)
    if method != "__call__":
        raise _unsupported(f"{name}.{method}")
    if "out" in options:
        raise DefinitionError(
            f"np.{name} cannot store a tensor in an array; write a = a + x, not a += x"
        )
    dtype = options.pop("dtype", None)
    if options:
        raise DefinitionError(f"np.{name} on tensors does not take {next(iter(options))}=")
    if dtype is not None and all(types[-1] in "?O" for types in ufunc.types):
        return elementwise.astype(_operator(name, *operands), dtype)
    if dtype is not None:
        operands = tuple(elementwise.astype(each, dtype) for each in operands)
    return _operator(name, *operands)


def _function(function: Callable[..., Any], args: Sequence[object], options: dict[str, Any]) -> Any:
    name = function.__name__
    home = "numpy.linalg" if name == "norm" else "numpy"
    if name not in _FUNCTIONS or function.__module__ != home:
        raise _unsupported(name)
    if name in ("einsum", "where", "dot", "concatenate"):  # Written in C, or with no fixed names.
        return _called(name, args, options)
    # By name, since NumPy's positions have room for `out` and the like.
    (_, first), *named = inspect.signature(function).bind(*args, **options).arguments.items()
    given = dict(named)
    given |= given.pop("kwargs", {})
    leading = [given.pop("b")] if "b" in given else []
    return _called(name, [first, *leading], {_RENAMED.get(k, k): v for k, v in given.items()})


def _called(name: str, args: Sequence[object], options: dict[str, Any]) -> Any:
    neutral = {"out": None, "ord": None, "order": "C", "n": 1, "copy": True}
    given = {
        key: value
        for key, value in options.items()
        if key not in neutral or type(value) is not type(neutral[key]) or value != neutral[key]
    }
    try:
        inspect.signature(_FUNCTIONS[name]).bind(*args, **given)
    except TypeError as error:
        raise DefinitionError(f"np.{name} on tensors: {error}") from None
    return _FUNCTIONS[name](*args, **given)


def _unsupported(name: str) -> DefinitionError:
    return DefinitionError(f"np.{name} does not work on tensors; write it with tv.compute")
