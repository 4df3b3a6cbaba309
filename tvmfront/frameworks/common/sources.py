"""Which inputs and sizes a tensor depends on."""

from __future__ import annotations

import weakref

import tvmfront as tv

from ...ast.table import Op
from ...ast.tensor import Operation, Tensor
from ...base.graph import postorder

_Sources = tuple[frozenset[str], frozenset[str]]
_sources = weakref.WeakKeyDictionary[Operation, _Sources]()


def sources(x: Tensor) -> _Sources:
    """The names of the inputs and of the sizes that it depends on."""
    for op in postorder([x._op], lambda each: () if each in _sources else each.producers()):
        if op not in _sources:
            inputs = frozenset([op.name] if op.kind == "placeholder" else [])
            sizes = frozenset(node._attr for node in op.nodes() if node._op is Op.SIZE)
            earlier = [_sources[each] for each in op.producers()]
            _sources[op] = (
                inputs.union(*(each[0] for each in earlier)),
                sizes.union(*(each[1] for each in earlier)),
            )
    return _sources[x._op]


def stored(x: Tensor) -> Tensor:
    """A stage with its values; or a constant, if it depends on nothing else."""
    if not any(sources(x)):
        return tv.constant(tv.evaluate(x, [])())
    result: Tensor = tv.compute(x.shape, lambda *i: x[i], "stored")
    return result
