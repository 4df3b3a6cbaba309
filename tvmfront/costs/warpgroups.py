"""How long Hopper's warpgroups take over a product. The figures are NVIDIA's, and not measured."""

from __future__ import annotations

import math

# What one multiprocessor does in a cycle: multiply-adds, and bytes from shared memory and from L2.
_PRODUCTS, _SHARED_BYTES, _L2_BYTES = 4096, 128, 48
_ROWS = 64


def product_cycles(tiles: float, shape: tuple[int, int], terms: float, blocks: int) -> float:
    """For `tiles` of that shape, dealt out to `blocks` that each have a multiprocessor."""
    height, width = shape
    # Each warpgroup reads its own rows of the left operand, and all of the right one.
    shared = 2 * (height + height // _ROWS * width) / _SHARED_BYTES
    a_term = max(height * width / _PRODUCTS, shared, 2 * (height + width) / _L2_BYTES)
    return math.ceil(tiles / blocks) * (terms * a_term + height * width * 8 / _SHARED_BYTES)
