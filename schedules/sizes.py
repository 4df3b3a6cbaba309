"""Typical sizes, and the automatic schedules that a kernel gets for them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from ..analysis.program import Program
from ..ast.signature import Signature, sizes_in
from ..ast.tensor import Tensor
from ..base import dtypes
from ..base.errors import DefinitionError
from ..base.target import Target
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant
from .automatic import complete
from .choices import Choices, Reasons

# Three channels, a 4x4 matrix, a filter of seven taps.
LARGEST_FIXED = 8
# A second schedule costs a short program little, so it gets one for short rows too.
_SHORT_ROW, _SHORT_PROGRAM = 128, 64
# The registers of a GPU's block can hold a row of this length, if that is a constant.
_ROW_IN_A_BLOCK = 8192
# A table of this many bytes can be held in registers.
_TABLES = (16, 32, 64, 128, 256)
# A schedule for a loop of this length suits any longer one.
_LONG = 512
_VERY_DIFFERENT = 8


def typical(sizes: Mapping[str, int]) -> dict[str, int]:
    """Rounded up to a power of two or halfway to the next, so that drift changes no schedule."""

    def rounded(size: int) -> int:
        step = 1 if size <= _SHORT_ROW else 1 << (size.bit_length() - 2)
        return -(-size // step) * step

    return {name: rounded(x) for name, x in sizes.items() if x > 0}


def are_alike(one: Mapping[str, int], other: Mapping[str, int]) -> bool:
    """Whether a schedule for either set of typical sizes suits both."""
    pairs = [[min(x.get(name, _LONG), _LONG) for x in (one, other)] for name in {*one, *other}]
    return all(max(pair) < _VERY_DIFFERENT * min(pair) for pair in pairs)


def scheduled(recipe: Recipe, target: Target, reasons: Reasons | None = None) -> Recipe:
    """With automatic schedules, where it needs them. The first is right at every size."""

    def automatic(empty: Schedule) -> Variant:
        return Variant(complete(empty, target, Choices(None, reasons)))

    variants = [*recipe.variants] or [automatic(steered(recipe.signature, recipe.sizes, target))]
    if all(each.schedule.fixed for each in variants):
        long = {name: x for name, x in recipe.sizes.items() if x > LARGEST_FIXED}
        variants.append(automatic(Schedule._of(Program(recipe.signature.outputs), long)))
    return recipe._replace(variants=sorted(variants, key=lambda x: bool(x.schedule.fixed)))


def steered(
    signature: Signature, sizes: Mapping[str, int], target: Target | None = None
) -> Schedule:
    """One with no directives yet, which knows the sizes and takes the small ones as constants."""
    usual = typical(sizes)
    with contextlib.suppress(DefinitionError):  # A call at those sizes will say so.
        if fixed := _small_and_inner(signature, usual, _longest_row(signature, target)):
            return Schedule._of(Program(signature.outputs, fixed=fixed), usual)
    return Schedule._of(Program(signature.outputs), usual)


def _longest_row(signature: Signature, target: Target | None) -> int:
    if len(signature.operations) > _SHORT_PROGRAM:
        return LARGEST_FIXED
    return _SHORT_ROW if target is None or target.kind == "cpu" else _ROW_IN_A_BLOCK


def _small_and_inner(signature: Signature, sizes: Mapping[str, int], row: int) -> dict[str, int]:
    """The small sizes among the arrays' last dimensions, which are worth code of their own."""
    found: dict[str, int] = {}
    if any(op.procedure for op in signature.operations):
        return found
    used = {x.name for op in signature.operations for x in sizes_in(op.nodes())}
    for array in (each for each in signature.parameters if isinstance(each, Tensor)):
        is_table = len(array.shape) == 1 and dtypes.itemsize(array.dtype) == 1
        for n, dim in enumerate(reversed(array.shape)):
            name = getattr(dim, "name", "")
            size = dim if isinstance(dim, int) else sizes.get(name)
            largest = row if n == 0 and len(array.shape) > 1 else LARGEST_FIXED
            if size is None or (size > largest and not (is_table and size in _TABLES)):
                break
            found |= {name: size} if name in used else {}
    return found
