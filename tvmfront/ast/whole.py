"""The operations on whole tensors that tensors' and expressions' own methods stand for.

They are written in the language, so they lie above it. `ops/numpy_names.py` supplies them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class WholeOperations(NamedTuple, Generic[T]):
    """`T` is `Tensor`."""

    # A Python operator, by NumPy's name for it, on its operands.
    operator: Callable[[str, Sequence[object]], T]
    # Stores the second in the first, for `+=` or the like, which the third names.
    update: Callable[[T, T, str], T]
    # The value that a tensor has after such writes.
    current: Callable[[T], T]
    # NumPy's two protocols.
    ufunc: Callable[[np.ufunc, str, Sequence[object], dict[str, Any]], Any]
    function: Callable[[Any, Sequence[object], dict[str, Any]], T]
    # Our function of single values for one of NumPy's, by its name.
    for_ufunc: Callable[[str], Callable[..., Any] | None]
    getitem: Callable[[T, object], T]
    astype: Callable[[T, object, bool], T]
    reshape: Callable[[T, object], T]
    flatten: Callable[[T, str], T]
    transpose: Callable[[T, Any], T]
    copy: Callable[[object], T]
    size: Callable[[T], Any]


operations: WholeOperations[Any]
