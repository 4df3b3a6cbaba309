"""A stream of random numbers for each tile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..ast import tracer
from ..ast.expr import Expr
from ..ast.functions import where
from ..ast.tensor import Tensor, constant
from ..base.errors import DefinitionError, describe
from ..jitting.arguments import is_traced
from ..jitting.jitted import jit
from ..ops import shapes
from ..ops.elementwise import as_tensor, made
from . import generator, operations
from .arrays import TileArray, checked_tiles, put_sharded


class Streams:
    """Each tile's stream depends only on `seed` and the tile's number.

    In a jitted function, make them there, from a seed or with seeds that are an argument.
    """

    def __init__(self, tiles: Iterable[int], seed: Any = 0) -> None:
        self._tiles, self._trace = checked_tiles(tiles), tracer.active.get()
        seed = int(seed) if isinstance(seed, np.integer) else seed
        key = generator.as_word(seed, "seed")
        if is_traced([seed]):
            seeds = _first_seeds(constant(self._tiles, "int64", "tiles"), key)
        else:
            seeds = _jitted_first_seeds(np.array(self._tiles), np.uint64(key._attr))
        self._seeds = put_sharded(seeds, self._tiles)

    def get_seeds(self) -> TileArray:
        """For each tile, two uint64: its stream's seed, and how many numbers it has drawn."""
        return self._seeds

    def set_seeds(self, seeds: Any) -> None:
        """Takes what `get_seeds` gave, or any array of that shape and type."""
        self._require_own_trace()
        placed = seeds if isinstance(seeds, TileArray) else put_sharded(seeds, self._tiles)
        pairs = len(placed.shape) == 2 and shapes.unified(placed.shape[1], 2) is not None
        if placed.tiles != self._tiles or placed.dtype != "uint64" or not pairs:
            raise DefinitionError(f"the seeds must be like {self._seeds}, not {describe(placed)}")
        self._seeds = placed

    def uniform(self, shape: Any = ()) -> TileArray:
        """On each tile, float32 of this shape, from 0 up to 1."""
        return self._draw(generator.uniform, shape)

    def normal(self, shape: Any = ()) -> TileArray:
        """On each tile, standard normal float32 of this shape."""
        return self._draw(generator.normal, shape)

    def _draw(self, distribution: Callable[..., Expr], shape: Any) -> TileArray:
        self._require_own_trace()
        dims = shapes.dimensions(shape, "a dimension")

        def draw(state: Tensor) -> tuple[Tensor, Tensor]:
            def element(i: Sequence[Expr]) -> Expr:
                position = sum(x * shapes.product(dims[n + 1 :]) for n, x in enumerate(i))
                return distribution(state[0], state[1] + generator.as_word(position, "counter"))

            count = generator.as_word(shapes.product(dims), "counter")
            after = made([2], lambda i: where(i[0] > 0, state[1] + count, state[0]), "seeds")
            return made(dims, element, distribution.__name__), after

        seeds = self._seeds
        if is_traced(dims) and not seeds._is_symbolic:
            seeds = put_sharded(as_tensor(seeds.array), self._tiles)
        drawn: tuple[TileArray, TileArray] = operations.map(draw, seeds)
        numbers, self._seeds = drawn
        return numbers

    def _require_own_trace(self) -> None:
        if tracer.active.get() is not self._trace:
            raise DefinitionError(
                "these streams were made on the other side of a tv.jit, so each call would draw "
                "the same numbers; pass get_seeds() in or out, and use set_seeds on new streams"
            )


def _first_seeds(tiles: Tensor, seed: Expr) -> Tensor:
    def element(i: Sequence[Expr]) -> Expr:
        return where(i[1] > 0, 0, generator.random_bits(seed, tiles[i[0]]))

    return made([tiles.shape[0], 2], element, "seeds")


_jitted_first_seeds = jit(_first_seeds)
