"""A C function as a stage, with a definition in the language for the targets that cannot run it."""

from __future__ import annotations

import functools
import pathlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ast.expr import Expr, settled
from ..ast.procedures import CFunction, CParameter, CustomStage, require_closed
from ..ast.tensor import Tensor, checked_shape, constant, placeholder, require_no_elements
from ..base import dtypes, trees
from ..base.errors import DefinitionError, describe
from . import shapes
from .elementwise import as_tensor


def own_c_function(file: str, function: str, **macros: object) -> CFunction:
    """From a file in this folder. With no compiler, its stage runs its definition instead."""
    from ..runtime import c_compilers  # It takes milliseconds, which most processes can save.

    if c_compilers.for_this_cpu().exists():
        return _from_file(file, function, **macros)
    warnings.warn(
        "without a C compiler, sorts and Fourier transforms are slower on a CPU; "
        + c_compilers.EXTRA,
        stacklevel=1,
    )
    return CFunction("", "c", function, None)


@functools.cache
def _from_file(file: str, function: str, **macros: object) -> CFunction:
    values = {name: int(x) if isinstance(x, bool) else x for name, x in macros.items()}
    text = "".join(f"#define {name} {value}\n" for name, value in values.items())
    return CFunction(text + pathlib.Path(__file__).with_name(file).read_text(), "c", function, None)


def custom_stage(
    code: CFunction,
    portable: Callable[..., Any],
    args: Sequence[Tensor | Expr],
    constants: Sequence[Any],
    scratch: Sequence[Any],
) -> Any:
    """`portable(*args)`, whose work `code` does on the CPUs that suit it. See `tv.custom`."""
    name = code.function
    bindings: list[tuple[Tensor, Tensor]] = []
    values: list[Expr] = []

    def array(tensor: Tensor) -> CParameter:
        bindings.append((placeholder(tensor.shape, tensor.dtype, tensor.name), tensor))
        return CParameter("array", len(bindings) - 1, tensor.dtype)

    def value(expr: Expr, role: str = "value", dtype: str = "") -> CParameter:
        values.append(settled(expr))
        return CParameter(role, len(values) - 1, dtype or expr.dtype)

    parameters = [array(x) if isinstance(x, Tensor) else value(x) for x in args]
    stand_ins = (inner for inner, _ in bindings)
    own = [next(stand_ins) if isinstance(x, Tensor) else x for x in args]
    require_no_elements(name, values)
    leaves, structure = trees.flatten(portable(*own))
    if not leaves:
        raise DefinitionError(f"the Python definition of {name} must return its outputs")
    outputs = list(map(as_tensor, leaves))
    require_closed(name, outputs, [inner for inner, _ in bindings], "pass it as one")
    parameters += [CParameter("result", n, x.dtype) for n, x in enumerate(outputs)]
    parameters += [array(constant(np.asarray(x), name=f"{name}.constant")) for x in constants]
    for item in scratch:
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise DefinitionError(f"scratch for {name} is (shape, dtype), not {describe(item)}")
        elements = shapes.product(checked_shape(item[0], f"the scratch of {name}"))
        parameters.append(value(settled(elements), "scratch", dtypes.parse(item[1])))
    parameters += [value(dim) for x in args if isinstance(x, Tensor) for dim in x._op.shape]
    procedure = CustomStage(code, parameters, bindings, outputs, values)
    return trees.unflatten(structure, procedure.results)
