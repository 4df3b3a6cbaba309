"""What another framework must know of a kernel: its parameters, and its gradient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tvmfront as tv

from ..._native import parameters_of
from ...ast.expr import Variable, subexpressions
from ...ast.rewriting import Replacer
from ...ast.signature import Signature
from ...ast.tensor import Tensor
from ...autodiff.reverse import gradients
from ...base.errors import DefinitionError
from ...compiling.kernels import CompiledKernel
from ...runtime.kernel import Kernel


class Parameter(NamedTuple):
    name: str
    dtype: str
    # "input", "scalar" or "output".
    role: str


def parameters(kernel: Kernel) -> tuple[list[Parameter], list[Parameter]]:
    """Its inputs and scalars, and its outputs."""
    found = [Parameter(*each) for each in parameters_of(kernel)]
    return [x for x in found if x.role != "output"], [x for x in found if x.role == "output"]


def signature_of(kernel: Kernel) -> Signature | None:
    """One from `tv.load` has none."""
    return kernel._recipe.signature if isinstance(kernel, CompiledKernel) else None


def backward_of(
    kernel: Kernel, varied: Sequence[int], used: Sequence[int], sizes: Mapping[str, int]
) -> Kernel:
    """From the inputs, and the cotangents of the `used` outputs, to those of the `varied` inputs.

    It has the same sizes, whose typical values are given.
    """
    if not isinstance(kernel, CompiledKernel):
        raise DefinitionError(
            f"{kernel.name} is only machine code, so it has no gradient; use one from tv.build"
        )
    signature = kernel._recipe.signature
    inputs, outputs = list(signature.inputs), [signature.outputs[n] for n in used]
    procedures = (op.procedure for op in signature.operations if op.procedure)
    opaque = set(subexpressions([x for each in procedures for x in each.values]))
    # Only a tensor has a gradient.
    for n, scalar in ((n, x) for n in varied if isinstance(x := inputs[n], Variable)):
        if scalar in opaque:
            raise DefinitionError(
                f"there is no gradient for the number {scalar.name}, which a loop, a tile map or "
                "a custom stage uses; pass an array"
            )
        array = inputs[n] = tv.placeholder((), scalar.dtype, scalar.name)
        outputs = Replacer({scalar: array[()]})(outputs)
    seeds = [tv.placeholder(x.shape, x.dtype, f"d_{x.name}") for x in outputs]
    sources = [x for n in varied if isinstance(x := inputs[n], Tensor)]
    results, inputs = gradients(outputs, seeds, sources), [*inputs, *seeds]
    own = {x.name: sizes[x.name] for x in Signature(results, inputs).sizes if x.name in sizes}
    return tv.build(results, inputs, kernel._place, f"d_{kernel.name}", sizes=own)
