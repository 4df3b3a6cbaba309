"""The operations on whole tensors that tensors' and expressions' own methods stand for.

They are written in the language, so they lie above it. `ops/numpy_names.py` supplies them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..base.errors import DefinitionError, user_location

if TYPE_CHECKING:
    from .expr import Expr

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
    element: Callable[[T, object], Any]
    setitem: Callable[[T, object, object], None]
    # An index that varies in a run-time loop, counted from the end of its extent if it is negative.
    position: Callable[[Expr, Any], Expr]
    astype: Callable[[T, object, bool], T]
    reshape: Callable[[T, object], T]
    flatten: Callable[[T, str], T]
    flat: Callable[[T], T]
    transpose: Callable[[T, Any], T]
    copy: Callable[[object], T]
    size: Callable[[T], Any]
    # The Array API standard's.
    namespace: object


class MissingAttribute(DefinitionError, AttributeError):
    """NumPy's arrays have it, and tensors do not."""


_IN_PLACE_OF = {"fill": "x[...] = value", "view": "x.astype(dtype), which converts the values"}
_IN_PLACE_OF |= {"flat": "x.ravel()", "itemsize": "x.dtype.itemsize", "resize": "x.reshape(shape)"}
_IN_PLACE_OF |= {"nbytes": "x.size * x.dtype.itemsize", "put": "x[indices] = values"}


def missing_attribute(name: str) -> AttributeError:
    if name.startswith("_") or not hasattr(np.ndarray, name):
        return AttributeError(f"a tensor has no attribute {name!r}")
    nearest = _IN_PLACE_OF.get(name) or hasattr(np, name) * f"np.{name}(x, ...)"
    cure = f"write {nearest}" if nearest else "use it outside the compiled function"
    return MissingAttribute(f"a tensor has no .{name} (used at {user_location()}); {cure}")


operations: WholeOperations[Any]
