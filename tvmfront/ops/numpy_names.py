"""What Python's operators, tensors' methods and NumPy's own functions do on whole tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast import reductions, whole
from ..ast.expr import Expr, as_expr
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError, user_location
from . import (
    arranging,
    complex_math,
    complexes,
    elementwise,
    indexing,
    masked_functions,
    masked_items,
    masks,
    products,
    updates,
    writes,
)
from .catalogue import FUNCTIONS, KINDS, refusal
from .compounds import Compound
from .creating import asarray
from .elementwise import apply
from .reductions import accumulated, reduced
from .ufuncs import for_ufunc

_UFUNC_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_UFUNC_REDUCTIONS |= {"logical_or": "any", "logical_and": "all", "fmax": "nanmax", "fmin": "nanmin"}
# NumPy's names for parameters that ours name otherwise.
_RENAMED = {"a_min": "low", "a_max": "high", "min": "low", "max": "high", "correction": "ddof"}
# These say only how NumPy is to use memory.
_IGNORED = ("like", "subok", "device", "overwrite_input")
_OF_PARTS = "its .real, its .imag or its abs(...)"


class _Namespace:
    """NumPy's, except that functions which make arrays from nothing make tensors."""

    def __getattr__(self, name: str) -> Any:
        if name in ("zeros", "ones", "empty", "full", "eye", "arange", "linspace", "asarray"):
            return lambda *args, **options: _called(name, args, options)
        if name == "from_dlpack":
            return lambda x, **options: _called("asarray", [x], options)
        if name in ("finfo", "iinfo"):
            return lambda x: getattr(np, name)(np.result_type(x))
        if name == "isdtype":
            return lambda dtype, kind: np.isdtype(np.dtype(dtype), kind)
        if name in ("sort", "argsort"):
            return FUNCTIONS[name]
        return getattr(np, name)


def install() -> None:
    whole.operations = whole.WholeOperations[Tensor](
        operator=_python_operator,
        update=updates.update,
        current=writes.to_read,
        ufunc=_ufunc,
        function=_function,
        for_ufunc=for_ufunc,
        getitem=_getitem,
        element=indexing.element,
        setitem=_setitem,
        position=indexing.position_in_a_loop,
        astype=_astype,
        reshape=arranging.reshape,
        flatten=arranging.flatten,
        flat=arranging.flat,
        transpose=arranging.transpose,
        copy=elementwise.copy,
        size=FUNCTIONS["size"],
        namespace=_Namespace(),
    )


def _getitem(x: Tensor, key: object) -> Any:
    given = key if isinstance(key, tuple) else (key,)
    return masked_items.selected(x, given) if masks.has_a_mask(given) else indexing.getitem(x, key)


def _setitem(x: Tensor, key: object, value: object) -> None:
    given = key if isinstance(key, tuple) else (key,)
    if masks.has_a_mask(given):
        masked_items.assign(x, given, value)
    else:
        updates.setitem(x, key, value)


def _into(out: Any, result: Any, name: str, where: Any = True) -> Any:
    if not isinstance(out, Compound):
        return updates.into(out, result, name, where)
    out[...] = result if where is True else np.where(where, result, out)
    return out


def _astype(x: Tensor, dtype: object, copy: bool) -> Any:
    if complexes.part_type(dtype):
        return complexes.Complex(*complexes.parts_of(x)).astype(dtype)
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


def _operator(name: str, *operands: object, **options: object) -> Any:
    if name in ("matmul", "vecdot", "matvec", "vecmat"):
        return _applied(name, getattr(products, name), operands, options)
    if any(isinstance(x, masks.Masked) for x in operands):
        return masked_functions.elementwise(functools.partial(_operator, name), *operands)
    if any(map(complexes.is_complex, operands)):
        if name not in complex_math.UFUNCS:
            raise refusal(name, "complex values", _OF_PARTS)
        return complexes.ufunc(name, operands)
    function = _of_values(name)
    if (count := getattr(getattr(np, name, None), "nout", 1)) > 1:
        return tuple(
            apply(lambda *values, n=n: function(*values)[n], operands, name) for n in range(count)
        )
    return apply(function, operands, name)


def _of_values(name: str) -> Callable[..., Any]:
    if (function := for_ufunc(name)) is None:
        raise refusal(name)
    return lambda *values: function(*map(as_expr, values))


def _ufunc_method(
    ufunc: np.ufunc, method: str, operands: Sequence[Any], options: dict[str, Any]
) -> Any:
    name, (x, *others) = ufunc.__name__, operands
    if method == "outer":
        widened = np.expand_dims(x, tuple(range(-np.ndim(others[0]), 0)))
        return _ufunc(ufunc, "__call__", [widened, np.expand_dims(others[0], ())], options)
    options = {"axis": 0} | options
    if method == "reduce" and name in _UFUNC_REDUCTIONS:
        return _called(_UFUNC_REDUCTIONS[name], operands, options)
    if method == "accumulate" and name in ("add", "multiply"):
        return _called(f"cum{_UFUNC_REDUCTIONS[name]}", operands, options)
    dtype, axis = options.pop("dtype", None), options.pop("axis")
    if method == "accumulate" and not options:
        wanted = _operator(name, x, x).dtype if dtype is None else dtypes.parse(dtype)
        return accumulated(_of_values(name), x, axis, wanted, name)
    keepdims = options.pop("keepdims", False)
    if method == "reduce" and ufunc.identity is not None and not options:
        terms = elementwise.astype(x, dtype or _operator(name, x, x).dtype)
        identity = np.array(ufunc.identity).astype(dtypes.widened(terms.dtype))
        combine = reductions.reducer(lambda a, b: _of_values(name)(a, b), identity)
        return reduced(name, combine, terms, axis, None, keepdims)
    raise refusal(f"{name}.{method}" + "".join(f" with {key}=" for key in options))


def _ufunc(
    ufunc: np.ufunc, method: str, operands: Sequence[object], options: dict[str, Any]
) -> Any:
    name = ufunc.__name__
    if method == "at" and len(operands) == 3:
        return updates.combine_at(name, *operands)
    if method != "__call__":
        return _ufunc_method(ufunc, method, operands, options)
    if "out" in options:
        (out,), where = options.pop("out"), options.pop("where", True)
        return _into(out, _ufunc(ufunc, method, operands, options), name, where)
    dtype = options.pop("dtype", None)
    if name == "vecdot" and dtype is None and options.keys() == {"axis"}:
        return _operator(name, *operands, **options)
    if options:
        raise DefinitionError(f"np.{name} on tensors does not take {next(iter(options))}=")
    if dtype is not None and all(types[-1] in "?O" for types in ufunc.types):
        return elementwise.astype(_operator(name, *operands), dtype)
    if dtype is not None:
        operands = tuple(asarray(each).astype(dtype) for each in operands)
    return _operator(name, *operands)


_signature = functools.cache(inspect.signature)


def _function(function: Callable[..., Any], args: Sequence[object], options: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if name not in FUNCTIONS:
        raise refusal(name)
    try:
        bound = _signature(function).bind(*args, **options)
    except (TypeError, ValueError):  # Some that are written in C have no signature.
        return _called(name, args, options)
    # What is optional goes by name, since NumPy's positions have room for `out` and the like.
    positional, named = list[object](), dict[str, Any]()
    for key, value in bound.arguments.items():
        parameter = bound.signature.parameters[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= value
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(value)
        elif value is not parameter.default:
            named[_RENAMED.get(key, key)] = value
    return _called(name, positional, named)


def _called(name: str, args: Sequence[object], options: dict[str, Any]) -> Any:
    if (out := options.pop("out", None)) is not None:
        return _into(out[0] if type(out) is tuple else out, _called(name, args, options), name)
    function = FUNCTIONS[name]
    if name in KINDS["New tensors"]:
        options.pop("order", None)
    takes, neutral = _signature(function).parameters, {"out": None, "order": "C", "copy": True}
    given = {
        key: value
        for key, value in options.items()
        if key in takes
        or not (key in _IGNORED or (key in neutral and _is_same(value, neutral[key])))
    }
    try:
        return _applied(name, function, args, given)
    except TypeError as error:
        # Python's message may name a function that ours hands its options to.
        _, is_of_a_call, problem = str(error).partition("() ")
        problem = problem if is_of_a_call else f"cannot take these arguments: {error}"
        raise DefinitionError(
            f"np.{name} on tensors (called at {user_location()}) {problem}"
        ) from None


def _applied(
    name: str, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]
) -> Any:
    parts = args[0] if name in ("concatenate", "hstack") and type(args[0]) in (list, tuple) else ()
    if any(isinstance(x, masks.Masked) for x in (*args, *parts, *options.values())):
        if name in masked_functions.AS_THEY_ARE:
            return function(*args, **options)
        if name not in masked_functions.FUNCTIONS:
            raise refusal(name, "what a mask selects", "np.where(mask, x, fill) in its place")
        return masked_functions.FUNCTIONS[name](
            lambda *x, **y: _applied(name, function, x, y), *args, **options
        )
    if not any(map(complexes.is_complex, (*args, *options.values()))):
        if not complexes.part_type(options.get("dtype")):
            return function(*args, **options)
    if name not in complexes.FUNCTIONS:
        raise refusal(name, "complex values", _OF_PARTS)
    if name == "einsum":
        function, args = functools.partial(function, args[0]), args[1:]
    return complexes.FUNCTIONS[name](function, *args, **options)


def _is_same(value: object, other: object) -> bool:
    return type(value) is type(other) and value == other
