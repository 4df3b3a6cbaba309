"""A stage's arithmetic and memory traffic, as its definition has them."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..analysis.algebra import substitute
from ..analysis.definition import Definition, Field
from ..analysis.term import Term, Var, const, walk
from ..ast.table import Op
from ..base import dtypes

_NOT_ARITHMETIC = (Op.CONST, Op.VAR, Op.READ, Op.CAST, Op.WHERE)
# Along an axis on which a reduction's bounds depend.
_SAMPLES = 64


def flops(definition: Definition, sizes: Mapping[Var, Term]) -> int | None:
    terms = (*definition.values, *(definition.reducer.combined if definition.reducer else ()))
    each = sum(dtypes.is_float(x.dtype) and x.op not in _NOT_ARITHMETIC for x in walk(terms))
    count = _iterations(definition, sizes) if each else 0
    return None if count is None else count * each


def field_bytes(field: Field, sizes: Mapping[Var, Term]) -> int:
    extents = (substitute(span.extent, sizes) for span in field.domain)
    elements = math.prod(max(x.attr, 0) if x.op is Op.CONST else 1 for x in extents)
    return int(elements * dtypes.itemsize(field.dtype))


def _iterations(definition: Definition, sizes: Mapping[Var, Term]) -> int | None:
    """Exact unless bounds vary, when it is the mean over evenly spread positions."""
    counts = []
    for sample in range(_SAMPLES):
        values, count = dict(sizes), 1
        for n, (var, *span) in enumerate((*definition.axes, *definition.reduced)):
            start, extent = (substitute(each, values) for each in span)
            if start.op is not Op.CONST or extent.op is not Op.CONST:
                return None
            # An odd multiplier gives each axis the positions in another order.
            share = (sample * (18 * n + 1) % _SAMPLES + 0.5) / _SAMPLES
            values[var] = const(start.attr + int(max(extent.attr, 0) * share))
            count *= max(extent.attr, 0)
        counts.append(count)
    return sum(counts) // _SAMPLES
