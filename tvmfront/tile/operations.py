"""`tile.map`, `tile.gather` and `tile.barrier`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..ast.control import Write
from ..ast.expr import Expr
from ..ast.procedures import CustomStage, require_closed
from ..ast.signature import operations
from ..ast.tensor import Operation, Procedure, Tensor, constant
from ..base import trees
from ..base.errors import DefinitionError, describe, listing
from ..jitting.arguments import is_traced
from ..jitting.jitted import jit
from ..ops import shapes, updates, writes
from ..ops.elementwise import as_tensor, at, is_whole, made
from .arrays import MapStep, TileArray, checked_tiles


def map(function: Callable[..., Any], *arrays: Any, cycles: bool = False) -> Any:
    """Runs `function` on each tile, with that tile's own shard of each of `arrays`.

    Numbers among them are passed as they are. With `cycles`, the result is paired with a count for
    each tile of the cycles that it took.
    """
    if not callable(function):
        raise DefinitionError(f"tile.map takes a function first, not {describe(function)}")
    name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "map")
    placed = _placed_alike(name, arrays)
    if not (is_traced(arrays) or any(each._is_symbolic for each in placed)):
        return jit(lambda *given: map(function, *given, cycles=cycles))(*arrays)
    for each in placed if cycles else ():
        each._as_tree()  # Earlier maps must not be fused into what is timed.
    step, tiles = MapStep(name), placed[0].tiles
    shards = [step.shard_of(x) if isinstance(x, TileArray) else x for x in arrays]
    # Later maps read the same shards, so a write to one must stay in this call.
    names = [f"shard of {name}"] * len(shards)
    mapped = updates.called(function, shards, names) if writes.active.get() else function(*shards)
    leaves, structure = trees.flatten(mapped)
    if not leaves:
        raise DefinitionError(
            f"{name} returns nothing; a map's function returns its tile's results"
        )
    outputs, given = [as_tensor(x) for x in leaves], [x for x in shards if isinstance(x, Tensor)]
    inner = require_closed(name, outputs, given, "pass it, by way of tile.put_replicated")
    if nested := _needs_its_own_threads(inner):
        raise DefinitionError(
            f"{name} runs on one tile, so it cannot use the {nested.noun} {nested.name}"
        )
    result = trees.unflatten(structure, [step.result(tiles, x) for x in outputs])
    if not cycles:
        return result
    return result, TileArray._from_tree(tiles, step.finish().add_cycles())


def _placed_alike(name: str, arrays: Sequence[object]) -> list[TileArray]:
    placed = [each for each in arrays if isinstance(each, TileArray)]
    for each in arrays:
        if is_whole(each) or hasattr(each, "__dlpack__") or not placed:
            raise DefinitionError(
                f"the arrays of a tile map need a placement, and {describe(each)} has none; use "
                "tile.put_sharded or tile.put_replicated"
            )
    if not placed:
        raise DefinitionError("tile.map needs at least one array, to say which tiles run it")
    for each in placed:
        if each.tiles != placed[0].tiles:
            raise DefinitionError(
                f"{name} takes arrays on the same tiles in the same order, but got {placed[0]} and "
                f"{each}; move one with tile.gather"
            )
    return placed


def _needs_its_own_threads(ops: Sequence[Operation]) -> Procedure | None:
    for procedure in filter(None, (op.procedure for op in ops)):
        if isinstance(procedure, Write):
            continue
        if not isinstance(procedure, CustomStage):
            return procedure
        if found := _needs_its_own_threads(operations(procedure.outputs)):
            return found
    return None


def gather(x: TileArray, indices: Iterable[int], tiles: Iterable[int]) -> TileArray:
    """Puts a copy of shard number `indices[n]` of `x` on tile `tiles[n]`."""
    _require_placed("tile.gather", [x])
    placed, count = checked_tiles(tiles), len(x.tiles)
    indices = indices.tolist() if isinstance(indices, np.ndarray) else indices
    if not isinstance(indices, range | tuple | list) or len(indices) != len(placed):
        raise DefinitionError(
            f"tile.gather takes an index for each of the {len(placed)} tiles, "
            f"not {describe(indices)}"
        )
    picked = [shapes.integer(n, "a shard's index") for n in indices]
    if not all(-count <= n < count for n in picked):
        raise DefinitionError(f"{x} has {count} shards, so the indices cannot be {listing(picked)}")
    if not (is_traced([]) or x._is_symbolic):
        return jit(lambda given: gather(given, picked, placed))(x)  # type: ignore[no-any-return]
    whole, table = as_tensor(x.array), constant([n % count for n in picked], "int64", "indices")

    def element(i: Sequence[Expr]) -> Expr:
        # The remainder changes nothing, but shows that the read needs no check.
        return at(whole, [table[i[0]] % count, *i[1:]])

    return TileArray._from_tree(placed, made((len(placed), *x.shape[1:]), element, "gather"))


def barrier(*arrays: TileArray) -> Any:
    """The same arrays. A map of any of them starts only once all of them are complete."""
    _require_placed("tile.barrier", arrays)
    wholes = [each.array for each in arrays]
    results = tuple(builtins.map(TileArray._from_tree, (each.tiles for each in arrays), wholes))
    for each in results:
        each._awaits = [x for x in wholes if isinstance(x, Tensor) and x._op.is_computed]
    return results[0] if len(results) == 1 else results


def _require_placed(what: str, arrays: Sequence[object]) -> None:
    for each in arrays:
        if not isinstance(each, TileArray):
            raise DefinitionError(f"{what} takes arrays that are on tiles, not {describe(each)}")
