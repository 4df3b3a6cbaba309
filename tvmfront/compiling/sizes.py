"""Typical sizes, and the automatic schedules that a kernel gets for them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from ..analysis.program import Program
from ..ast.signature import Signature
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from ..base.target import Target
from ..schedules.automatic import complete
from ..schedules.choices import Choices
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant

# Three channels, a 4x4 matrix, a filter of seven taps.
_LARGEST_FIXED = 8
# A table of this many bytes can be held in registers.
_TABLES = (16, 32, 64, 128, 256)
# A longer loop is scheduled as if its length were unknown, so that more programs share their code.
_LONGEST_STEERING = 512
_VERY_DIFFERENT = 8


def typical(sizes: Mapping[str, int]) -> dict[str, int]:
    """Rounded up to a power of two or halfway to the next, so that drift changes no schedule."""

    def rounded(size: int) -> int:
        step = 1 if size <= _LARGEST_FIXED else 1 << (size.bit_length() - 2)
        return -(-size // step) * step

    return {name: rounded(x) for name, x in sizes.items() if 0 < x <= _LONGEST_STEERING}


def are_alike(one: Mapping[str, int], other: Mapping[str, int]) -> bool:
    """Whether a schedule for either set of typical sizes suits both."""
    pairs = [[x.get(name, _LONGEST_STEERING) for x in (one, other)] for name in {*one, *other}]
    return all(max(pair) < _VERY_DIFFERENT * min(pair) for pair in pairs)


def scheduled(recipe: Recipe, target: Target) -> Recipe:
    """With automatic schedules, if it has none. The first is right at every size."""
    if recipe.variants:
        return recipe
    outputs = recipe.signature.outputs
    wanted = [(Program(outputs), recipe.sizes)]
    if fixed := _small_and_inner(recipe.signature, recipe.sizes):
        with contextlib.suppress(DefinitionError):  # A call at those sizes will say so.
            wanted = [(wanted[0][0], {}), (Program(outputs, fixed=fixed), recipe.sizes)]
    schedules = (complete(Schedule._of(*each), target, Choices()) for each in wanted)
    return recipe._replace(variants=list(map(Variant, schedules)))


def _small_and_inner(signature: Signature, sizes: Mapping[str, int]) -> dict[str, int]:
    """The small sizes among the arrays' last dimensions, which are worth code of their own."""
    found: dict[str, int] = {}
    if any(op.procedure for op in signature.operations):
        return found
    for array in (each for each in signature.parameters if isinstance(each, Tensor)):
        is_table = len(array.shape) == 1 and dtypes.itemsize(array.dtype) == 1
        for dim in reversed(array.shape):
            name = getattr(dim, "name", "")
            size = dim if isinstance(dim, int) else sizes.get(name)
            if size is None or (size > _LARGEST_FIXED and not (is_table and size in _TABLES)):
                break
            found |= {name: size} if name else {}
    return found
