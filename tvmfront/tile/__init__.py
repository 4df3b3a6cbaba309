"""Tile programming: arrays whose shards live on tiles, and functions that run where they are.

A tile is a thread of the pool on a CPU, and a block on a GPU.
"""

from .arrays import TileArray, put_replicated, put_sharded
from .generator import normal, random_bits, uniform
from .operations import barrier, gather, map
from .streams import Streams

__all__ = [
    "Streams",
    "TileArray",
    "barrier",
    "gather",
    "map",
    "normal",
    "put_replicated",
    "put_sharded",
    "random_bits",
    "uniform",
]
