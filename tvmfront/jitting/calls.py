"""What Python's and NumPy's own functions, and items of Python's objects, do in converted code.

A compiled body is traced once, so whatever would change a Python object there is refused before it
happens. Only functions that are known to change nothing may be called.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from ..ast import functions, tracer, whole
from ..ast.expr import Expr, as_expr, contains, loop_variables
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base import dtypes, trees
from ..ops import bodies, branches, carrying, shapes, writes
from ..ops.complexes import Complex
from ..ops.compounds import Compound
from ..ops.creating import asarray
from ..ops.elementwise import as_tensor, at
from . import attempts

_HARMLESS = {abs, callable, divmod, enumerate, getattr, hasattr, iter}
_HARMLESS |= {pow, print, range, reversed, slice, sorted, sum, tuple, zip, issubclass}
# These would see an expression where Python has a number.
_NEED_VALUES = {isinstance, type, str, repr, format, hash}
_KEYED = (Mapping, Set)
_HARMLESS_MODULES = {"tvmfront", "numpy", "math", "cmath", "operator", "_operator", "itertools"}
_READING_METHODS = {"get", "keys", "values", "items", "index", "count", "copy"}
_IMMUTABLE = (tuple, str, int, float, complex, frozenset, np.generic, np.dtype, slice, range)
# Each changes its first argument.
_WRITERS = {"at", "copyto", "fill", "fill_diagonal", "partition", "place", "put", "put_along_axis"}
_WRITERS |= {"putmask", "resize"}
# NumPy does not ask a tensor about these. Those that fill make one for any shape that is not fixed.
_FILLERS = {"zeros", "ones", "empty", "full", "ndarray"}
_MAKERS = _FILLERS | {"arange", "array", "asarray", "asanyarray", "ascontiguousarray"}
_MAKERS |= {"eye", "identity", "tri"}
_MATH = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}
_MATH |= {"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh"}
# This one rounds its quotient, and NumPy's does not.
_MATH |= {"remainder": ""}
_DEEPEST_BRANCH = 32


def is_run_time(value: object) -> bool:
    """Whether it has no value until the kernel runs."""
    if not isinstance(value, Expr):
        return isinstance(value, Tensor)
    trace = tracer.active.get()
    if value._free or value._op is Op.CONST:
        return False
    return trace is None or trace.peek(value) is None


def _any_run_time(*values: object) -> bool:
    leaves = trees.flatten(values)[0]
    parts = (y for x in leaves for y in ((x.start, x.stop, x.step) if type(x) is slice else [x]))
    return any(map(is_run_time, parts))


def as_python(value: Any, is_a_key: bool = False) -> Any:
    """For a use that would tell an expression from the Python number that it stands for.

    A key is compared by its value, so there the same goes for one of NumPy's numbers.
    """
    if isinstance(value, tuple):
        items = [as_python(x, is_a_key) for x in value]
        is_same = all(map(operator.is_, items, value))
        return value if is_same else getattr(value, "_make", tuple)(items)
    if is_a_key and isinstance(value, Tensor) and not value.ndim and tracer.active.get():
        value._has_no_value()
    if not isinstance(value, Expr) or not (value._weak or (is_a_key and not value._free)):
        return value
    if contains(node := as_expr(value), Op.READ) or loop_variables([node]):
        node._not_a_number()
    if (now := tracer.look(node)) is None:
        return value
    return now if node._weak else dtypes.to_numpy(node.dtype).type(now)


def key_in(holder: object, key: Any) -> Any:
    return as_python(key, isinstance(holder, _KEYED))


def refuse_in_a_body(what: str) -> None:
    if bodies.active.get():
        raise attempts.cannot_be_compiled(what)


def fresh(container: Any) -> Any:
    """For one that has just been made."""
    if type(container) is dict:
        container = {key_in(container, key): value for key, value in container.items()}
    elif type(container) in (set, frozenset):
        container = type(container)(key_in(container, key) for key in container)
    if (attempt := attempts.active.get()) and bodies.active.get():
        attempt.note_container(container)
    return container


def changed(value: Any) -> Any:
    """Comes before whatever may change `value` in place."""
    attempt = attempts.active.get()
    is_safe = _is_ours(value) or isinstance(value, _IMMUTABLE)
    if attempt and bodies.active.get() and not (is_safe or attempt.is_local(value)):
        if isinstance(value, np.ndarray):
            raise writes.NeedsATensor(value)
        raise attempts.cannot_be_compiled(f"changing a {type(value).__name__}")
    return value


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith("tvmfront.")


class _Reader:
    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        items = self._items
        if isinstance(items, dict):
            return items[key_in(items, key)]
        if not _any_run_time(key):
            return items[key]
        if isinstance(items, np.ndarray):
            # A view that cannot be written, since the array would not change.
            return np.broadcast_to(asarray(items), items.shape)[key]
        if type(key) is not slice and set(map(type, items)) in ({int}, {float}):
            return weak(
                as_tensor(list(items))[key], "int64" if type(items[0]) is int else "float64"
            )
        return items[key]


def read(items: Any) -> Any:
    """Stands for `items` in `items[key]`."""
    if items is np.r_ or items is np.c_:
        return _Joiner(items)
    return _Reader(items) if isinstance(items, np.ndarray | list | tuple | dict) else items


class _Joiner(_Reader):
    def __getitem__(self, key: Any) -> Any:
        given = key if isinstance(key, tuple) else (key,)
        if not _any_run_time(key) or any(isinstance(x, slice | str) for x in given):
            return self._items[key]
        # Python's numbers take the type of the arrays.
        parts = [x if isinstance(x, int | float | complex | Expr) else asarray(x) for x in given]
        join = np.concatenate if self._items is np.r_ else np.column_stack
        dtype = np.result_type(*parts)
        return join([np.atleast_1d(asarray(x, dtype)) for x in parts])


class _Target:
    """Stands for an object whose item or attribute is set. `+=` reads that first."""

    def __init__(self, holder: Any) -> None:
        object.__setattr__(self, "holder", holder)

    def __getitem__(self, key: Any) -> Any:
        holder = _held(self)
        if isinstance(holder, np.ndarray) and _any_run_time(key):
            raise writes.NeedsATensor(holder)
        return changed(holder[key_in(holder, key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(holder := _held(self), np.ndarray):
            if holder.dtype != object and _any_run_time(key, value):
                raise writes.NeedsATensor(holder)
        elif bodies.active.get() and _holds(holder, key, value):
            return
        changed(holder)[key_in(holder, key)] = value

    def __delitem__(self, key: Any) -> None:
        del changed(_held(self))[key_in(_held(self), key)]

    def __getattribute__(self, name: str) -> Any:
        return changed(getattr(_held(self), name))

    def __setattr__(self, name: str, value: Any) -> None:
        if not (
            bodies.active.get() and _is_ours(value) and getattr(_held(self), name, None) is value
        ):
            setattr(changed(_held(self)), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(changed(_held(self)), name)


def _held(target: _Target) -> Any:
    return object.__getattribute__(target, "holder")


def _holds(holder: Any, key: Any, value: Any) -> bool:
    try:
        return _is_ours(value) and holder[key] is value
    except LookupError:
        return False


def target(holder: Any) -> Any:
    return holder if _is_ours(holder) else _Target(holder)


def of_a_library(function: Any) -> Callable[..., Any]:
    """What to call in the place of a function that is not converted."""
    if _is_ours(function):
        return function  # type: ignore[no-any-return]
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    home = getattr(function, "__module__", None)
    home = home or type(function if owner is None else owner).__module__
    package = str(home).partition(".")[0]
    is_random = "random" in f"{home} {type(owner).__module__}"
    if package == "numpy" or isinstance(function, np.ufunc):
        if is_random:
            refuse_in_a_body("drawing random numbers")
        return functools.partial(_of_numpy, function)
    if package == "builtins" and (owner is None or isinstance(owner, type(sys))):
        if function in _OWN:
            return _OWN[function]
        if function in _NEED_VALUES:
            return lambda *args, **options: function(*map(as_python, args), **options)
        if function in _HARMLESS:
            return function  # type: ignore[no-any-return]
    elif package == "builtins":
        if name not in _READING_METHODS:
            changed(owner)
        if name in ("append", "extend", "insert") or not isinstance(
            owner, dict | str | set | frozenset
        ):
            return function  # type: ignore[no-any-return]
        return lambda *args, **options: function(
            *(key_in(owner, x) for x in args[:1]), *args[1:], **options
        )
    if package == "math":
        return functools.partial(_of_math, function)
    is_a_record = isinstance(function, type) and issubclass(function, tuple | Exception)
    if package not in _HARMLESS_MODULES and not is_a_record:
        refuse_in_a_body(f"a call of {name or type(function).__name__}, which may have an effect,")
    return function  # type: ignore[no-any-return]


def _of_numpy(function: Any, /, *args: Any, **options: Any) -> Any:
    attempt, caller = attempts.active.get(), sys._getframe(1)
    if attempt is None:
        return function(*args, **options)
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    given = (owner, *args) if isinstance(owner, np.ndarray) else args
    is_writer = name in _WRITERS or (name == "sort" and isinstance(owner, np.ndarray))
    outs = [
        *given[:1] * is_writer,
        *args[getattr(function, "nin", len(args)) :],
        options.get("out"),
    ]
    for out in (x for x in trees.flatten(outs)[0] if isinstance(x, np.ndarray)):
        if _any_run_time(args):
            raise writes.NeedsATensor(out)
        changed(out)
    if name in ("fftfreq", "rfftfreq") and args:  # These insist on Python's own int.
        args = operator.index(args[0]), *args[1:]
    call = caller.f_code, caller.f_lasti
    is_promoted = call in attempt.plan.promoted
    if (
        isinstance(function, type)
        and issubclass(function, np.number | np.bool_)
        and _any_run_time(args)
    ):
        return (asarray(args[0]) if issubclass(function, np.complexfloating) else args[0]).astype(
            function
        )
    if name in _MAKERS and function is getattr(np, name):
        leaves = trees.flatten((args, options))[0]
        # An unrolled loop may fill it with Python's own values, and it is then a constant.
        is_open = name in _FILLERS and not attempt.plan.failures
        is_symbolic = is_open and any(isinstance(x, Expr) for x in leaves)
        if is_promoted or (not attempt.plan.is_plain and (is_symbolic or _any_run_time(leaves))):
            attempt.has_departed = True
            return whole.operations.function(
                np.empty if name == "ndarray" else function, args, options
            )
    if args and type(args[0]) in (list, tuple) and _any_run_time(args[0]) and name not in _MAKERS:
        # NumPy looks for tensors in a list only where it expects one of arrays.
        if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
            args = asarray(args[0]), *args[1:]
        elif hasattr(function, "_implementation"):
            return whole.operations.function(function, args, options)
    if function is np.stack and args and isinstance(args[0], Tensor):  # NumPy would take its len.
        return whole.operations.function(function, args, options)
    result = function(*args, **options)
    if isinstance(result, Expr) and result._weak and _any_run_time(args):
        return result.astype(result.dtype)  # NumPy gives a scalar of its own for Python's.
    leaves, structure = trees.flatten(result) if type(result) is tuple else ([result], None)
    made = [
        type(x) is np.ndarray and x.flags.owndata and not any(x is y for y in (*given, *outs))
        for x in leaves
    ]
    for array in (x for x, is_new in zip(leaves, made, strict=True) if is_new):
        attempt.note_array(array, call)
    if not is_promoted:
        return result
    pairs = zip(leaves, made, strict=True)
    return trees.unflatten(structure, [asarray(x) if new and x.ndim else x for x, new in pairs])


def _number(value: Any) -> Expr:
    if isinstance(value, Tensor) and not all(map(shapes.turns_out_one, value.shape)):
        value._has_no_value()
    return at(as_tensor(value), [0] * value.ndim) if isinstance(value, Tensor) else as_expr(value)


def weak(value: Any, dtype: str) -> Expr:
    """As one of Python's numbers."""
    number = _number(value)
    is_already = number._weak and number.dtype == dtype
    return number if is_already else Expr(Op.CAST, dtype, (number,), weak=True)


def _departs(*args: object) -> bool:
    """Whether Python itself could not take these."""
    attempt = attempts.active.get()
    if attempt is None or attempt.plan.is_plain or not _any_run_time(*args):
        return False
    attempt.has_departed = True
    return True


def item_of(value: Any) -> Any:
    """Stands for the method `value.item`."""
    if not isinstance(value, Expr | Tensor) or value.dtype == "uint64" or not _departs(value):
        return value.item
    is_float, is_bool = dtypes.is_float(value.dtype), value.dtype == "bool"
    return lambda: weak(value, "float64" if is_float else "bool" if is_bool else "int64")


def _quantifier(function: Any) -> Callable[..., Any]:
    """`any` or `all`. What follows an item from the kernel is a branch."""
    decisive = function is any

    def of(items: Any, depth: int = 0) -> Any:
        rest = iter(items)
        for item in rest:
            if depth < _DEEPEST_BRANCH and isinstance(item, Expr | Tensor) and _departs(item):
                sides = (lambda: {"it": decisive}, lambda: {"it": of(rest, depth + 1)})
                return branches.branch(item, sides[not decisive], sides[decisive])["it"]
            if bool(item) is decisive:
                return decisive
        return not decisive

    return of


def _of_math(function: Any, /, *args: Any, **options: Any) -> Any:
    name = function.__name__
    own = functions.for_ufunc(_MATH.get(name, name))
    if own is None or options or (name == "log" and len(args) > 1) or not _departs(*args):
        return function(*args, **options)
    if name in ("floor", "ceil", "trunc"):
        return weak(own(_number(*args)), "int64")
    result = own(*(weak(x, "float64") for x in args))
    return weak(result, result.dtype)


def _conversion(function: Any, dtype: str) -> Callable[..., Any]:
    def convert(*args: Any, **options: Any) -> Any:
        if len(args) != 1 or not isinstance(args[0], Expr | Tensor) or not _departs(*args):
            return function(*args, **options)
        return weak(args[0], dtype)

    return convert


def _extreme(function: Any) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        items = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
        if len(args) == 1 and getattr(args[0], "ndim", 0) == 1 and not options and _departs(*args):
            return getattr(args[0], function.__name__)()
        is_whole = any(isinstance(x, Tensor) and x.ndim for x in items)
        if len(items) < 2 or options or is_whole or not _departs(*items):
            return function(*args, **options)
        return functools.reduce(of_two, map(_number, items))

    def of_two(a: Expr, b: Expr) -> Expr:
        dtype, is_weak = carrying.joined_type(a, b)
        first, second = (x if is_weak and x.dtype == dtype else x.astype(dtype) for x in (a, b))
        if dtypes.is_integer(dtype):
            return (functions.maximum if function is max else functions.minimum)(first, second)
        # Unlike NumPy's, it keeps the first if either is NaN.
        chosen = functions.where(
            second > first if function is max else second < first, second, first
        )
        return weak(chosen, dtype) if is_weak else chosen

    return extreme


def _len(items: Any) -> Any:
    is_open = isinstance(items, Tensor | Compound) and items.ndim and is_run_time(items.shape[0])
    return items.shape[0] if is_open else len(items)


def _complex(*parts: Any) -> Any:
    if not any(isinstance(x, Expr | Tensor | Complex) for x in parts):
        return complex(*parts)
    if len(parts) == 1:
        return parts[0] + 0j
    return Complex(*(weak(x, "float64") for x in parts))


def _round(value: Any, ndigits: Any = None) -> Any:
    if ndigits is None and _departs(value):
        return weak(functions.round(_number(value)), "int64")
    return round(value, ndigits)


def _container(kind: type) -> Callable[..., Any]:
    return lambda *args, **options: fresh(kind(*args, **options))


_OWN: dict[Any, Callable[..., Any]] = {
    int: _conversion(int, "int64"),
    float: _conversion(float, "float64"),
    bool: _conversion(bool, "bool"),
    max: _extreme(max),
    min: _extreme(min),
    any: _quantifier(any),
    all: _quantifier(all),
    complex: _complex,
    len: _len,
    round: _round,
    list: _container(list),
    dict: _container(dict),
    set: _container(set),
    frozenset: _container(frozenset),
}
