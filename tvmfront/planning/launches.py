"""The shape of each GPU kernel's blocks, checked against the device's limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..analysis.definition import Field
from ..ast.table import Op
from ..base import dtypes
from ..base.errors import ScheduleError, listing
from ..base.target import Target
from ..directives.loops import THREADS
from .nest import Nest
from .storage import Storage
from .tensor_cores import WARP, WMMA_SIDE
from .tensorizing import TensorCoreTile, refusal


def block_shape(nests: Sequence[Nest], target: Target) -> tuple[int, ...]:
    """Threads along x, y and z: as many as any of the kernel's stages asks for."""
    shape, askers = [], []
    for tag, limit in zip(THREADS, target.max_block, strict=True):
        bound = [(x.var.high + 1, nest, x) for nest in nests for x in nest.loops if x.kind == tag]
        count, nest, loop = max(bound, key=lambda each: each[0], default=(1, None, None))
        shape.append(count)
        if nest and loop:
            askers.append(f"{count} for {nest.stage.name}.{loop.var} on {tag}")
            if count > limit:
                raise ScheduleError(
                    f"{loop.var} of {nest.stage.name} needs {count} threads along {tag}"
                    f"{nest.stage.line('bind')}, and the device allows {limit}; split it, and "
                    "bind the inner loop"
                )
    if on_tensor_cores := [x for x in nests if isinstance(x.tensorized, TensorCoreTile)]:
        if shape[0] > WARP:
            problem = f"a warp has {WARP} threads along x, and there are {askers[0]}"
            raise refusal(on_tensor_cores[0].stage, problem)
        shape[0] = WARP
        askers.insert(0, f"{WARP} for a warp")
    if math.prod(shape) > target.max_threads:
        raise ScheduleError(
            f"a block of {nests[0].stage.name} needs {math.prod(shape)} threads "
            f"({listing(askers)}){nests[0].stage.line('bind')}, and the device allows "
            f"{target.max_threads}; split by smaller factors"
        )
    return tuple(shape)


def check_shared_memory(
    nests: Sequence[Nest], threads: int, storage: Callable[[Field], Storage], target: Target
) -> None:
    needs: list[tuple[str, int]] = []
    for nest in nests:
        stage, reducer = nest.stage, nest.definition.reducer
        if reducer and nest.reduces_across_threads:
            size = sum(padded_bytes(threads, x.dtype) for x in reducer.left)
            needs.append((f"the threads' totals of {stage.name}", size))
        for field in nest.definition.fields if stage.scope == "shared" else ():
            shape = storage(field).shape
            if any(extent.op is not Op.CONST for extent in shape):
                raise ScheduleError(
                    f"{stage.name} is in shared memory{stage.line('compute_at')}, but the part "
                    f"that a block needs, [{listing(shape)}], has no small constant bound; split "
                    "the reader's loops, and compute it further in"
                )
            needs.append((field.name, padded_bytes(math.prod(n.attr for n in shape), field.dtype)))
    tiles = [nest.tensorized for nest in nests if isinstance(nest.tensorized, TensorCoreTile)]
    if tiles:
        # Each warp has a tile of each type, and every array is aligned further.
        each = WMMA_SIDE**2 * sum(map(dtypes.itemsize, {"float32", *(x.left.dtype for x in tiles)}))
        needs.append(("the warps' own tiles", threads // WARP * each + 16 * len(needs)))
    if (total := sum(size for _, size in needs)) > target.shared_bytes:
        raise ScheduleError(
            f"a block of {nests[0].stage.name} needs {total} bytes of shared memory "
            f"({listing(f'{size} for {name}' for name, size in needs)}), and the device has "
            f"{target.shared_bytes}; use smaller tiles, or compute them further in"
        )


def padded_bytes(elements: int, dtype: str) -> int:
    """The room that an array takes, since the next one may be aligned."""
    return -(-max(elements, 1) * dtypes.itemsize(dtype) // 16) * 16
