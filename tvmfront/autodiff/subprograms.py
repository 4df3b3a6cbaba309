"""Gradients through tile maps and custom stages, by way of the programs that they hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Set

from ..ast.procedures import CustomStage, TileMap
from ..ast.rewriting import Replacer
from ..ast.tensor import Tensor, placeholder
from ..ops import reductions


def through_subprogram(
    procedure: TileMap | CustomStage,
    cotangents: Mapping[Tensor, Tensor],
    active: Set[Tensor],
    gradients: Callable[..., list[Tensor]],
) -> Iterator[tuple[Tensor, Tensor]]:
    """A custom stage's is that of its Python definition. A map's is a map on the same tiles."""
    arrays = dict(zip(procedure.inputs, procedure.arrays, strict=False))
    outputs = [procedure.outputs[procedure.results.index(x)] for x in cotangents]
    seeds = [placeholder(x.shape, x.dtype, f"d_{x.name}") for x in outputs]
    varied = [inner for inner, array in arrays.items() if array in active]
    found = gradients(outputs, seeds, varied)
    bindings = arrays | dict(zip(seeds, cotangents.values(), strict=True))
    if isinstance(procedure, CustomStage):
        found = Replacer(bindings)(found)
    else:
        mapped = TileMap(f"d_{procedure.name}", bindings.items(), found, procedure.tiles).results
        # Every tile has had all of a replicated array.
        found = [
            x if x.ndim == arrays[inner].ndim else reductions.sum(x, 0)
            for x, inner in zip(mapped, varied, strict=True)
        ]
    return zip((arrays[inner] for inner in varied), found, strict=True)
