"""Arrays that are made of several tensors, and have NumPy's operators and methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..ast import whole
from ..ast.tensor import Tensor
from . import shapes


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: self._updated(ufunc(self, other), ufunc.__name__)


class Compound(NDArrayOperatorsMixin):
    _is_compound = True
    shape: Any
    __array_ufunc__: Any = Tensor.__array_ufunc__
    __array_function__: Any = Tensor.__array_function__
    __array_namespace__: Any = Tensor.__array_namespace__
    __hash__ = object.__hash__
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(Tensor, name, None)) or not hasattr(np, name):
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
