"""Complex arrays, each of which is a pair of real tensors. Nothing below the graph knows them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..ast import reductions, whole
from ..ast.compute import scan
from ..ast.expr import Expr, as_expr, common_type, convert, literal
from ..ast.functions import where
from ..ast.tensor import Tensor
from ..base import dtypes, trees
from ..base.arrays import is_masked_array
from ..base.errors import CallError, DefinitionError
from . import shapes
from .complex_math import UFUNCS, Pair, multiply
from .compounds import Compound
from .elementwise import apply, as_tensor, at, is_whole, made
from .reductions import reduced

_PARTS = {"complex64": "float32", "complex128": "float64"}
_OF_PARTS = {part: dtypes.DType(name) for name, part in _PARTS.items()}


def _set_shape(z: Complex, shape: object) -> None:
    as_tensor(z.real).shape = shape


class Complex(Compound):
    """Its parts are two tensors of one shape and type, or two single values."""

    # The tensor that they are views of, if there is one.
    _pairs: Tensor | None = None

    def __init__(self, real: Any, imag: Any) -> None:
        if isinstance(real, Tensor | Expr) and real.dtype not in _OF_PARTS:
            real, imag = (x.astype(dtypes.promote(x.dtype, "float32")) for x in (real, imag))
        self._parts = real, imag

    real = property(lambda self: self._parts[0], lambda self, x: self.real.__setitem__(..., x))
    imag = property(lambda self: self._parts[1], lambda self, x: self.imag.__setitem__(..., x))

    @property
    def dtype(self) -> dtypes.DType:
        return _OF_PARTS[self.real.dtype]

    shape = property(
        lambda self: self.real.shape if isinstance(self.real, Tensor) else (), _set_shape
    )

    def astype(self, dtype: object, copy: bool = True) -> Any:
        if (part := part_type(dtype)) is None:
            return self != 0 if dtypes.parse(dtype) == "bool" else self.real.astype(dtype)
        if not copy and part == self.real.dtype:
            return self
        return Complex(*(x.astype(part) for x in self._parts))

    def __getitem__(self, key: object) -> Any:
        tensors = (x if isinstance(x, Tensor) else as_tensor(x) for x in self._parts)
        return joined(*(x[key] for x in tensors))

    def __setitem__(self, key: object, value: Any) -> None:
        for own, new in zip(self._parts, parts_of(value), strict=True):
            own[key] = new

    def _updated(self, result: Complex, name: str) -> Complex:
        if not isinstance(self.real, Tensor):
            return result
        pairs = zip(self._parts, map(as_tensor, result._parts), strict=True)
        real, imag = (whole.operations.update(own, new, name) for own, new in pairs)
        return self if real is self.real else Complex(real, imag)

    def __len__(self) -> int:
        return len(self.real)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __complex__(self) -> complex:
        return complex(*map(float, self._parts))

    def _as_expr(self) -> NoReturn:
        raise DefinitionError(
            "a real value is needed here, and this one is complex; use .real, .imag or abs(...). "
            "NumPy's functions take complex values, and tv's do not"
        )

    def _as_tree(self) -> tuple[tuple[()], tuple[Any, Any]]:
        return (), self._parts

    @staticmethod
    def _from_tree(keys: object, parts: tuple[Any, Any]) -> Any:
        return Complex(*parts)

    def interleaved(self) -> Tensor:
        """One real tensor, with a last dimension for the two parts."""
        real, imag = map(as_tensor, self._parts)
        if self._pairs is not None and real is self.real and imag is self.imag:
            return self._pairs

        def element(i: Sequence[Expr]) -> Expr:
            return where(i[-1] == 0, at(real, i[:-1]), at(imag, i[:-1]))

        return made([*real.shape, 2], element, "complex")

    def _in_memory(self) -> _Interleaved:
        return _Interleaved(self.interleaved())

    def __repr__(self) -> str:
        return f"<{self.dtype} of {self.real!r} and {self.imag!r}>"


class _Interleaved(NamedTuple):
    """A complex array as a kernel sees it: with a last dimension for the two parts."""

    pairs: Any

    def _as_tree(self) -> tuple[tuple[()], Any]:
        return (), self.pairs

    @staticmethod
    def _from_tree(keys: object, pairs: Any) -> Any:
        if isinstance(pairs, Tensor):
            return from_pairs(pairs)
        if not hasattr(pairs, "dtype"):
            return pairs
        array = np.asarray(pairs)
        dense = array if array.strides[-1] == array.itemsize else array.copy()
        return dense.view(_OF_PARTS[array.dtype.name])[..., 0]


def from_pairs(pairs: Tensor) -> Complex:
    """The inverse of `Complex.interleaved`."""
    shapes.unified(pairs.shape[-1], 2)
    z = Complex(pairs[..., 0], pairs[..., 1])
    z._pairs = as_tensor(pairs)
    return z


def _as_reals(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if not is_complex(value):
            return value
        if is_masked_array(value) or isinstance(value, np.matrix):
            raise CallError(f"a {type(value).__name__} cannot be an argument; pass a plain array")
        return _Interleaved(np.asarray(value)[..., None].view(value.real.dtype))
    if type(value) is list and is_complex(value):
        return _as_reals(np.array(value))
    if isinstance(value, complex | np.complex64):
        return Complex(value.real, value.imag)
    return value


def in_memory(results: Any) -> Any:
    """What a function returns, in the real tensors that its kernel stores."""
    leaves, structure = trees.flatten(results, lambda x: isinstance(x, Compound))
    given = [as_complex(x) if is_complex(x) else x for x in leaves]
    if not any(isinstance(x, Compound) for x in given):
        return results
    return trees.unflatten(
        structure, [x._in_memory() if isinstance(x, Compound) else x for x in given]
    )


def flatten_arguments(given: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Any]:
    """As `trees.flatten`, with each complex array or number taken apart into real ones."""
    return _flattened(given, is_leaf, _as_reals)


def flatten_variables(given: Any) -> tuple[list[Any], Any]:
    """The same for the variables of a loop or a branch, in which an array's parts lie apart."""
    return _flattened(
        given,
        lambda _: False,
        lambda x: as_complex(x) if is_whole(x) and is_complex(x) else _as_reals(x),
    )


def _flattened(given: Any, is_leaf: Any, convert: Callable[[Any], Any]) -> tuple[list[Any], Any]:
    leaves, structure = trees.flatten(given, is_leaf)
    reals = list(map(convert, leaves))
    if all(map(operator.is_, reals, leaves)):
        return leaves, structure
    return trees.flatten(trees.unflatten(structure, reals), is_leaf)


def joined(real: Any, imag: Any) -> Any:
    if isinstance(real, Compound):
        return real._with_imaginary(imag)
    if isinstance(real, tuple | list):
        return type(real)(map(joined, real, imag))
    return None if real is None else Complex(real, imag)


def part_type(dtype: Any) -> str | None:
    """None unless `dtype` is a complex one."""
    try:
        return None if dtype is None else _PARTS.get(np.dtype(dtype).name)
    except (TypeError, ValueError, SyntaxError):
        return None


def is_complex(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not {int, float}.issuperset(map(type, value)) and any(map(is_complex, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.char in "FD"
    return isinstance(value, Complex | complex)


def parts_of(value: Any) -> tuple[Any, Any]:
    """Of any operand. A real one has zeros of its own type."""
    if isinstance(value, list | tuple):
        pairs = list(map(parts_of, value))
        return [real for real, _ in pairs], [imag for _, imag in pairs]
    if isinstance(value, Expr):
        return value, literal(0, value.dtype, value._weak)
    return value.real, value.imag


def as_complex(value: Any) -> Complex:
    return value if isinstance(value, Complex) else Complex(*map(as_tensor, parts_of(value)))


def ufunc(name: str, operands: Sequence[object]) -> Any:
    """`name` is one of `UFUNCS`."""
    parts = [part for each in operands for part in parts_of(each)]

    def of_values(*values: object) -> Any:
        given = list(map(as_expr, values))
        dtype = dtypes.promote(common_type([*given, as_expr(1.0)]), "float32")
        typed = [convert(x, dtype) for x in given]
        return UFUNCS[name](*map(Pair, typed[::2], typed[1::2]))

    if not any(map(is_whole, parts)):
        result = of_values(*parts)
        return Complex(*result) if isinstance(result, Pair) else result
    if name in ("absolute", "equal", "not_equal", "isnan", "isinf", "isfinite"):
        return apply(of_values, parts, name)
    return Complex(*(apply(lambda *x, n=n: of_values(*x)[n], parts, name) for n in (0, 1)))


_Function = Callable[..., Any]
_VALUE_OPTIONS = ("constant_values", "initial", "prepend", "append", "default", "left", "right")


def _by_parts(places: Sequence[int], function: _Function, *args: Any, **options: Any) -> Any:
    """For a function that treats the two parts alike. Its values are at `places`."""
    if part := part_type(options.get("dtype")):
        options["dtype"] = part
    elif options.get("dtype") is not None:
        return function(
            *(parts_of(x)[0] if n in places else x for n, x in enumerate(args)), **options
        )
    split = {n: parts_of(x) for n, x in enumerate(args) if n in places}
    named = {key: parts_of(x) for key, x in options.items() if key in _VALUE_OPTIONS}
    results = [
        function(
            *(split[n][k] if n in split else x for n, x in enumerate(args)),
            **options | {key: pair[k] for key, pair in named.items()},
        )
        for k in (0, 1)
    ]
    return joined(*results)


def _bilinear(conjugated: int | None, function: _Function, *args: Any, **options: Any) -> Any:
    """A sum of real products, one for each choice of parts."""
    choices = [list(enumerate(parts_of(x))) if is_complex(x) else [(0, x)] for x in args]
    totals: list[Any] = [None, None]
    for choice in itertools.product(*choices):
        turns = sum(-k if n == conjugated else k for n, (k, _) in enumerate(choice)) % 4
        term, so_far = function(*(x for _, x in choice), **options), totals[turns % 2]
        if so_far is None:
            totals[turns % 2] = term if turns < 2 else -term
        else:
            totals[turns % 2] = so_far + term if turns < 2 else so_far - term
    return Complex(*totals)


def _made_real(function: _Function, *args: Any, dtype: Any = None, **options: Any) -> Any:
    wanted = dtype or args[0].dtype
    real = function(
        *(parts_of(x)[0] if is_complex(x) else x for x in args),
        **options,
        dtype=part_type(wanted) or wanted,
    )
    return Complex(real, np.zeros_like(real)) if part_type(wanted) else real


def _full_like(function: _Function, x: Any, value: Any, dtype: Any = None, **options: Any) -> Any:
    return _by_parts([0, 1], function, x, value, dtype=dtype or x.dtype, **options)


def _where(function: _Function, condition: Any, *choices: Any) -> Any:
    if is_complex(condition):
        return np.where(as_complex(condition) != 0, *choices)
    return _by_parts([1, 2], function, condition, *choices)


def _of_nonzero(function: _Function, z: Any, *args: Any, **options: Any) -> Any:
    return function(as_complex(z) != 0, *args, **options)


def _as_it_is(function: _Function, *args: Any, **options: Any) -> Any:
    return function(*(as_complex(x) if is_complex(x) else x for x in args), **options)


def _spread(join: _Function, function: _Function, z: Any, **options: Any) -> Any:
    return join(*(function(x, **options) for x in parts_of(z)))


def _prod(_: _Function, z: Any, axis: Any = None, keepdims: bool = False) -> Complex:
    real, imag = map(as_tensor, parts_of(z))
    product = reductions.reducer(lambda a, b: multiply(Pair(*a), Pair(*b)), (1, 0))

    def part(n: int, term: Expr, axes: Any, _: object) -> Any:
        return product((term, at(imag, term._args)), axes)[n]

    plain = made(real.shape, functools.partial(at, real), "real")
    return Complex(
        *(reduced("prod", functools.partial(part, n), plain, axis, None, keepdims) for n in (0, 1))
    )


def _cumprod(_: _Function, z: Any, axis: Any = None) -> Complex:
    parts = [as_tensor(x) for x in parts_of(z if axis is not None else z.reshape(-1))]
    along = shapes.one_axis(axis or 0, parts[0].ndim, "cumprod")

    def term(*i: Any) -> Pair:
        return Pair(*(at(x, i) for x in parts))

    def step(state: Sequence[Tensor], *i: Expr) -> Pair:
        before = (*i[:along], i[along] - 1, *i[along + 1 :])
        return multiply(Pair(*(x[before] for x in state)), term(*i))

    states = scan(
        parts[0].shape, lambda *i: term(*i[:along], 0, *i[along:]), step, along, "cumprod"
    )
    return Complex(*states)


def _rules(rule: _Function, names: str, *given: Any) -> dict[str, _Function]:
    return dict.fromkeys(names.split(), functools.partial(rule, *given))


# Each is given the function of real tensors, and then that function's arguments.
FUNCTIONS = (
    _rules(_by_parts, "array asarray asanyarray ascontiguousarray copy reshape ravel pad", [0])
    | _rules(_by_parts, "transpose swapaxes moveaxis flip squeeze expand_dims broadcast_to", [0])
    | _rules(_by_parts, "roll tile repeat triu tril diag diagonal diagflat fliplr flipud", [0])
    | _rules(_by_parts, "rot90 matrix_transpose lib.stride_tricks.sliding_window_view", [0])
    | _rules(_by_parts, "concatenate stack hstack vstack dstack column_stack block delete", [0])
    | _rules(_by_parts, "split array_split hsplit vsplit dsplit unstack take take_along_axis", [0])
    | _rules(_by_parts, "sum mean cumsum cumulative_sum trace diff ediff1d gradient", [0])
    | _rules(_by_parts, "round around nan_to_num fft.fftshift fft.ifftshift", [0])
    | _rules(_by_parts, "linalg.matrix_transpose linalg.diagonal linalg.trace", [0])
    | _rules(_by_parts, "append linspace copyto fill_diagonal", [0, 1])
    | _rules(_by_parts, "full select choose", [1, 2])
    | _rules(_by_parts, "insert", [0, 2])
    | _rules(_by_parts, "interp", [2])
    | _rules(_bilinear, "matmul dot inner outer tensordot kron cross convolve einsum matvec", None)
    | _rules(_bilinear, "linalg.matmul linalg.outer linalg.tensordot linalg.cross", None)
    | _rules(_bilinear, "vdot vecdot vecmat linalg.vecdot", 0)
    | _rules(_bilinear, "correlate", 1)
    | _rules(_made_real, "zeros ones empty zeros_like ones_like empty_like eye identity tri arange")
    | _rules(_of_nonzero, "any all count_nonzero")
    | _rules(_spread, "var", np.add)
    | _rules(_spread, "std", np.hypot)
    | _rules(_prod, "prod")
    | _rules(_cumprod, "cumprod")
    | _rules(_full_like, "full_like")
    | _rules(_where, "where")
    | _rules(_as_it_is, "astype shape ndim size iscomplexobj isrealobj")
    | _rules(
        operator.call, "linalg.multi_dot result_type can_cast put putmask place put_along_axis"
    )
    | _rules(_as_it_is, "real imag angle iscomplex isreal isclose allclose array_equal average")
    | _rules(_as_it_is, "trapezoid polyval atleast_1d atleast_2d atleast_3d")
    | _rules(_as_it_is, "linalg.norm linalg.vector_norm linalg.matrix_norm")
    | _rules(_as_it_is, "linalg.matrix_power linalg.cholesky linalg.solve linalg.inv")
    | _rules(_as_it_is, "fft.fft fft.ifft fft.fft2 fft.ifft2 fft.fftn fft.ifftn")
    | _rules(_as_it_is, "fft.irfft fft.irfft2 fft.irfftn fft.hfft")
)
