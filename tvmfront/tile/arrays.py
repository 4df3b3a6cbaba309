"""Arrays that carry their placement. A map's results stay symbolic, so that the next one fuses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..ast.procedures import TileMap
from ..ast.tensor import Tensor, placeholder
from ..ast.text import shape_text
from ..base import arrays, limits
from ..base.errors import DefinitionError, describe, listing
from ..base.graph import postorder
from ..jitting.arguments import is_traced
from ..jitting.jitted import jit
from ..ops import shapes, writes
from ..ops.arranging import broadcast_to
from ..ops.elementwise import as_tensor
from ..runtime.device_arrays import DeviceArray


class MapStep:
    """One map: the steps whose shards it reads, the arrays that it reads, and its results."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.earlier: list[MapStep] = []
        self.bindings: list[tuple[Tensor, Tensor]] = []
        self.results: list[TileArray] = []

    def shard_of(self, array: TileArray) -> Tensor:
        if array._pending is not None:
            self.earlier.append(array._pending[0])
            return array._pending[1]
        if array._stand_in is None:
            whole = as_tensor(array._array if array._replica is None else array._replica)
            if array._replica is None:
                _require_a_shard_each(whole, array.tiles)
            shape = whole.shape[array._replica is None :]
            array._stand_in = placeholder(shape, whole.dtype, whole.name), whole
        self.bindings.append(array._stand_in)
        self.bindings += [(placeholder(x.shape, x.dtype, x.name), x) for x in array._awaits]
        return array._stand_in[0]

    def result(self, tiles: tuple[int, ...], shard: Tensor) -> TileArray:
        made = TileArray._from_tree(tiles, None)
        made._pending = self, shard
        self.results.append(made)
        return made

    def finish(self) -> TileMap:
        """Makes one procedure of this step and those before it. Only what is read gets stored."""
        steps = postorder([self], lambda step: step.earlier)
        pending = {x: x._pending[1] for step in steps for x in step.results if x._pending}
        bindings = [pair for step in steps for pair in step.bindings]
        tiles = self.results[0].tiles
        procedure = TileMap(self.name, bindings, list(pending.values()), tiles)
        for array, result in zip(pending, procedure.results, strict=True):
            array._array, array._pending = result, None
        return procedure


class TileArray:
    """An immutable array whose first dimension has one shard for each of its `tiles`."""

    _tiles: tuple[int, ...]
    _array: Any
    # Of a map's result that nothing has needed whole: its step, and one shard.
    _pending: tuple[MapStep, Tensor] | None = None
    # What every shard is, if that is known to be one tensor.
    _replica: Tensor | None = None
    _stand_in: tuple[Tensor, Tensor] | None = None
    # What a barrier has put before any map of this array.
    _awaits: Sequence[Tensor] = ()

    def __init__(self) -> None:
        raise DefinitionError("make tile arrays with tile.put_sharded or tile.put_replicated")

    @classmethod
    def _from_tree(cls, tiles: tuple[int, ...], array: Any) -> TileArray:
        made = cls.__new__(cls)
        made._tiles, made._array = tiles, array
        return made

    def _as_tree(self) -> tuple[tuple[int, ...], Any]:
        return self._tiles, self.array

    @property
    def tiles(self) -> tuple[int, ...]:
        return self._tiles

    @property
    def array(self) -> Any:
        """All the shards: a tensor in a definition, and otherwise a NumPy or device array."""
        if self._pending is not None:
            self._pending[0].finish()
        if not isinstance(self._array, np.ndarray):
            return self._array
        view = self._array.view()
        view.flags.writeable = False
        return view

    @property
    def shape(self) -> tuple[Any, ...]:
        shard = self._pending[1].shape if self._pending else self._array.shape[1:]
        return len(self._tiles), *shard

    @property
    def dtype(self) -> Any:
        return (self._pending[1] if self._pending else self._array).dtype

    @property
    def _is_symbolic(self) -> bool:
        return self._pending is not None or isinstance(self._array, Tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        whole = self.array
        on_host = whole.numpy() if isinstance(whole, DeviceArray) else whole
        return np.array(on_host, dtype, copy=copy)

    def _is_not_an_array(self, *_: object, **__: object) -> NoReturn:
        raise DefinitionError(
            f"{self} is immutable, and has no arithmetic or indexing of its own; use tile.map, "
            "tile.gather, or its .array"
        )

    __getitem__ = __setitem__ = __array_ufunc__ = _as_expr = _is_not_an_array
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __neg__ = _is_not_an_array
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = _is_not_an_array

    def __repr__(self) -> str:
        return f"<{self.dtype} {shape_text(self.shape)} on tiles {listing(self._tiles)}>"


def checked_tiles(tiles: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(tiles, range | tuple | list | np.ndarray) or getattr(tiles, "ndim", 1) != 1:
        raise DefinitionError(f"tiles are a list or a range of numbers, not {describe(tiles)}")
    given = tuple(shapes.integer(x, "a tile") for x in tiles[: limits.MAX_TILES + 1])
    if not given or not all(0 <= x < limits.MAX_TILES for x in given):
        raise DefinitionError(
            f"there must be at least one tile, and tiles are from 0 to {limits.MAX_TILES - 1}; "
            f"got {listing(given)}"
        )
    if len(set(given)) < len(given):
        raise DefinitionError(
            f"an array has one shard on a tile, but these repeat: {listing(given)}"
        )
    return given


def put_sharded(x: object, tiles: Iterable[int]) -> TileArray:
    """Puts `x[n]` on tile `tiles[n]`."""
    placed, whole = checked_tiles(tiles), _own(x)
    _require_a_shard_each(whole, placed)
    return TileArray._from_tree(placed, whole)


def put_replicated(x: object, tiles: Iterable[int]) -> TileArray:
    """Puts all of `x` on each tile."""
    placed, whole = checked_tiles(tiles), _own(x)
    shape = (len(placed), *whole.shape)
    if isinstance(whole, np.ndarray):
        return TileArray._from_tree(placed, np.broadcast_to(whole, shape))
    if isinstance(whole, DeviceArray):
        return _replicate(whole, _Tiles(placed))  # type: ignore[no-any-return]
    made = TileArray._from_tree(placed, broadcast_to(whole, shape))
    made._replica = whole
    return made


def _own(x: object) -> Any:
    """A tensor, or a copy that the caller cannot change."""
    x = x.array if isinstance(x, TileArray) else x
    if is_traced([x]):
        tensor = as_tensor(x)
        if table := writes.active.get():
            table.on_tiles.add(table.root(tensor))
        return tensor
    return _copy(x) if isinstance(x, DeviceArray) else arrays.as_array(x, "the array").copy()


def _require_a_shard_each(whole: Any, tiles: Sequence[int]) -> None:
    if not whole.shape or shapes.unified(whole.shape[0], len(tiles)) is None:
        raise DefinitionError(
            f"an array on {len(tiles)} tiles needs a first dimension of {len(tiles)}, and this one "
            f"has shape {shapes.texts([whole.shape])}; reshape it, or use tile.put_replicated"
        )


class _Tiles(tuple[int, ...]):
    """Unlike a plain tuple's, its numbers are constants to `tv.jit`."""


_copy = jit(lambda x: x)
_replicate = jit(put_replicated)
