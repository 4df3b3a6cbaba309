"""Arrays that are made of several tensors, and have NumPy's operators and methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..ast import whole
from ..ast.tensor import Tensor
from . import shapes


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: whole.operations.operator(name, operands)


def _in_place(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    return lambda self, other: self._updated(method(self, other), name)


class Compound:
    _is_compound = True
    shape: Any
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        if (
            name.startswith("_")
            or not callable(getattr(Tensor, name, None))
            or not hasattr(np, name)
        ):
            raise whole.missing_attribute(name)
        return functools.partial(getattr(np, name), self)

    def __array__(self, *args: object, **options: object) -> Any:
        return self._as_expr()

    def __iter__(self: Any) -> Iterator[Any]:
        return (self[n] for n in range(len(self)))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return shapes.product(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.copy().ravel(order).copy()

    def fill(self: Any, value: object) -> None:
        self[...] = value


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = "lt gt le ge neg pos abs invert divmod array_ufunc array_function array_namespace"
# A tensor's own only hand their operands on.
for _name in f"{_BINARY} r{_BINARY.replace(' ', ' r')} {_OTHERS}".split():
    setattr(Compound, f"__{_name}__", getattr(Tensor, f"__{_name}__"))
for _name in _BINARY.split():
    setattr(Compound, f"__i{_name}__", _in_place(getattr(Tensor, f"__{_name}__"), _name))
