"""What the suite needs to know of a workload."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import tvmfront as tv

rng = np.random.default_rng(0)


def normal(*shape: int, dtype: str = "float32") -> np.ndarray:
    """Aligned as the peers' own arrays are, since every contender reads these."""
    array = aligned(shape, dtype)
    array[...] = rng.standard_normal(shape, dtype)
    return array


def aligned(shape: Sequence[int], dtype: Any = "float32") -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def close(got: np.ndarray, wanted: np.ndarray) -> None:
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max())


def within(steps: int, got: np.ndarray, wanted: np.ndarray) -> None:
    np.testing.assert_allclose(got.astype(int), wanted, rtol=0, atol=steps)


def copy_of(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    copy = aligned(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy


class Workload(NamedTuple):
    # Or a function for `tv.jit`, which takes the arrays and needs no inputs.
    outputs: tv.Tensor | Sequence[tv.Tensor] | Callable
    inputs: Sequence[tv.Tensor]
    arrays: Sequence[np.ndarray]
    # Compiles the peers. Each returns what our first output holds, or a tuple for all of them.
    peers: Callable[[], Mapping[str, Callable[[], Any]]]
    # Of multiplies and adds that could be fused, in float32's terms; 0 if memory is the limit.
    flops: float = 0
    sizes: Mapping[str, int] = {}
    check: Callable[[np.ndarray, np.ndarray], None] = close
    # The sizes that `tv.build` is told to expect.
    typical: Mapping[str, int] = {}


def with_xla(function: Callable, *arrays: np.ndarray) -> Callable[[], Any]:
    """On its own arrays, and into the buffer of its last result."""
    import jax

    own = [jax.numpy.asarray(array) for array in arrays]
    compiled = jax.jit(lambda _, *args: function(*args), donate_argnums=0, keep_unused=True)
    last = [jax.jit(function)(*own)]

    def call() -> Any:
        last[0] = compiled(last[0], *own).block_until_ready()
        return last[0]

    return call


def with_torch(
    function: Callable, *arrays: np.ndarray, compiled: bool = False
) -> Callable[[], Any]:
    import torch

    own = [torch.from_numpy(array) for array in arrays]
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    return lambda: function(*own)
