"""Which of NumPy's functions work on tensors, and the nearest thing to those that do not.

`docs/numpy.md` is made from these tables.
"""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ast.expr import Expr
from ..base import dtypes
from ..base.errors import DefinitionError, user_location
from . import (
    arranging,
    creating,
    elementwise,
    fourier,
    histograms,
    indexing,
    joining,
    masked_functions,
    norms,
    numerics,
    patterns,
    products,
    putting,
    reductions,
    shapes,
    solving,
    sorting,
    statistics,
    updates,
)
from .creating import asarray

_Functions = dict[str, Callable[..., Any]]


def _of(module: object, names: str, home: str = "") -> _Functions:
    return {home + name: getattr(module, name) for name in names.split()}


def _type_of(x: Any) -> Any:
    """What stands for it in NumPy's rules for types."""
    if isinstance(x, Expr) and x._weak:
        return dtypes.to_numpy(x.dtype).type(0).item()
    return dtypes.to_numpy(x.dtype) if hasattr(x, "_as_expr") else x


def _sorting(function: Callable[..., Any]) -> Callable[..., Any]:
    """Ours are always stable."""
    return lambda *args, kind=None, stable=None, **options: function(*args, **options)


KINDS: dict[str, _Functions] = {
    "New tensors": _of(creating, "zeros ones empty full zeros_like ones_like empty_like full_like")
    | _of(creating, "array asarray arange linspace logspace geomspace eye identity tri meshgrid")
    | _of(creating, "ix_ vander")
    | {"asanyarray": asarray}
    | _of(creating, "ascontiguousarray")
    | _of(elementwise, "copy"),
    "Types and shapes": {
        "astype": lambda x, dtype, copy=True: asarray(x).astype(dtype, copy),
        "shape": lambda x: asarray(x).shape,
        "ndim": lambda x: asarray(x).ndim,
        "size": lambda x, axis=None: shapes.product(
            asarray(x).shape[n] for n in shapes.some_axes(axis, asarray(x).ndim, "size")
        ),
        "result_type": lambda *given: np.result_type(*map(_type_of, given)),
        "can_cast": lambda x, to, casting="safe": np.can_cast(_type_of(x), to, casting),
        "iscomplexobj": lambda x: asarray(x).dtype.kind == "c",
        "isrealobj": lambda x: asarray(x).dtype.kind != "c",
    },
    "Elementwise": _of(masked_functions, "where")
    | _of(numerics, "clip round fix sinc nan_to_num isposinf isneginf isclose")
    | _of(numerics, "select choose real imag angle iscomplex isreal")
    | {"around": numerics.round},
    "Arranging": _of(arranging, "reshape ravel transpose swapaxes moveaxis flip squeeze")
    | _of(arranging, "expand_dims broadcast_to pad")
    | _of(joining, "atleast_1d atleast_2d atleast_3d broadcast_arrays")
    | _of(patterns, "roll tile repeat triu tril diag diagonal diagflat fliplr flipud rot90")
    | _of(patterns, "matrix_transpose")
    | _of(patterns, "sliding_window_view", "lib.stride_tricks."),
    "Joining and splitting": _of(arranging, "concatenate stack")
    | _of(joining, "hstack vstack dstack column_stack block append insert delete")
    | _of(joining, "split array_split hsplit vsplit dsplit unstack"),
    "Indexing": _of(indexing, "take take_along_axis")
    | _of(numerics, "unravel_index ravel_multi_index"),
    "Writing": _of(updates, "copyto fill_diagonal")
    | _of(putting, "put putmask place put_along_axis"),
    "[Selections](#masks)": _of(
        masked_functions, "nonzero flatnonzero argwhere extract compress unique"
    ),
    "Reductions": _of(reductions, "sum prod max min any all argmax argmin")
    | _of(reductions, "cumsum cumprod cumulative_sum cumulative_prod")
    | _of(statistics, "count_nonzero ptp nansum nanprod nanmax nanmin nanargmax nanargmin")
    | _of(statistics, "nancumsum nancumprod")
    | _of(numerics, "allclose array_equal")
    | {"amax": reductions.max, "amin": reductions.min},
    "Statistics": _of(reductions, "mean var std")
    | _of(statistics, "average cov corrcoef median quantile percentile")
    | _of(statistics, "nanmean nanvar nanstd nanmedian nanquantile nanpercentile")
    | _of(histograms, "histogram histogram2d histogramdd histogram_bin_edges bincount"),
    "Sorting and searching": {
        name: _sorting(function)
        for name, function in _of(sorting, "sort argsort partition argpartition").items()
    }
    | _of(sorting, "lexsort searchsorted digitize isin"),
    "Products": _of(products, "matmul dot vdot inner outer tensordot kron cross convolve correlate")
    | {"einsum": products.numpy_einsum}
    | _of(patterns, "trace"),
    "Calculus": _of(numerics, "diff ediff1d gradient trapezoid polyval") | _of(sorting, "interp"),
    "`np.linalg`": _of(norms, "norm vector_norm matrix_norm", "linalg.")
    | _of(solving, "cholesky solve inv det slogdet matrix_power", "linalg.")
    | _of(products, "matmul multi_dot outer tensordot cross vecdot", "linalg.")
    | _of(patterns, "matrix_transpose", "linalg.")
    | {"linalg.diagonal": functools.partial(patterns.diagonal, axis1=-2, axis2=-1)}
    | {"linalg.trace": functools.partial(patterns.trace, axis1=-2, axis2=-1)},
    "`np.fft`": _of(fourier, "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2", "fft.")
    | _of(fourier, "fftn ifftn rfftn irfftn", "fft.")
    | _of(patterns, "fftshift ifftshift", "fft."),
}
FUNCTIONS = {name: function for each in KINDS.values() for name, function in each.items()}

NEAREST = {
    "apply_along_axis apply_over_axes": "a function that takes axis=, or tv.compute",
    "piecewise": "np.select or np.where",
    "gcd lcm": "a while loop with %",
    "resize": "np.tile and a slice",
    "rollaxis": "np.moveaxis",
    "intersect1d setdiff1d setxor1d union1d": "np.isin",
    "polyfit linalg.lstsq linalg.pinv": "np.linalg.solve(a.T @ a, a.T @ b)",
    "linalg.tensorsolve linalg.tensorinv": "np.linalg.solve on a reshaped tensor",
    "polymul": "np.convolve",
    "packbits unpackbits": "shifts and &",
    "tril_indices_from triu_indices_from": "np.tril or np.triu",
    "unwrap": "np.diff, np.round and np.cumsum",
    "real_if_close": "np.real",
    "array_equiv": "np.all(a == b)",
    "sort_complex": "np.lexsort of the two parts",
    "add.reduceat": "np.bincount with weights=, or differences of np.cumsum",
}


def refusal(name: str, on: str = "tensors", nearest: str = "") -> DefinitionError:
    nearest = nearest or next((x for names, x in NEAREST.items() if name in names.split()), "")
    similar = [] if nearest else difflib.get_close_matches(name, FUNCTIONS, 1, 0.8)
    cure = f"use {nearest}" if nearest else "call it outside the compiled function"
    cure += "" if nearest else ", or write it with tv.compute"
    cure += "".join(f". There is np.{each}" for each in similar if each != name)
    return DefinitionError(f"np.{name} does not work on {on} (called at {user_location()}); {cure}")
