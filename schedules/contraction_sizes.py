"""How large a contraction's tiles and tasks are, as far as the kinds of tile agree on that."""

from __future__ import annotations

import math

from ..base.target import Target
from ..scheduling.schedule import Schedule
from .choices import Choices
from .forms import Contraction
from .graph import count, count_at_most, item_bytes
from .packing import Tile, most_rows, possible_vectors, register_tile

DEPTH, WIDEST_BLOCK = 256, 512
ROWS_PER_TASK, ROWS_PER_COPY, FEWEST_ROWS = 64, 128, 12
FEWEST_TASKS = 8
# Tiles for an unknown number of rows should suit a short sentence too.
_UNKNOWN_ROWS = 32


def weight_bytes(s: Schedule, form: Contraction) -> float:
    """0 unless the operand along the columns is one constant, which can be packed."""
    if len(form.packable) != 1 or len(form.right) != 1:
        return 0
    (read,) = form.packable
    if not s.is_constant(read.tensor):
        return 0
    return count_at_most(form.summary, read.uses) * item_bytes(read.dtype)


def registers(s: Schedule, form: Contraction, target: Target, choices: Choices) -> tuple[int, int]:
    """The rows and columns of a tile."""
    stage, summary = form.stage, form.summary
    lanes = target.lanes(summary.dtypes[0])
    height, width = (count(summary, [x]) for x in (form.rows, form.columns))
    if 0 < weight_bytes(s, form) < math.inf:
        height = count_at_most(summary, [form.rows])
    height = _UNKNOWN_ROWS if math.isinf(height) else max(height, 1)
    if math.isinf(width):  # A narrow tile may waste less, but a few rows need a wide one.
        width = lanes * (4 if height <= 2 else 3 if target.arch == "aarch64" else 2)
    rows, best = register_tile(height, width, lanes, target)
    vectors = choices.pick(stage, "vectors", best, *possible_vectors(lanes))
    most = most_rows(vectors, target)
    rows = rows if vectors == best else _even_rows(height, most)
    return choices.pick(stage, "rows", rows, most, 2, 3, 4, 5, 6, 8, 12), vectors * lanes


def _even_rows(height: float, most: int) -> int:
    """A few rows are shared equally among tiles, since a partial tile takes a slower path."""
    return math.ceil(height / math.ceil(height / most)) if 0 < height <= FEWEST_ROWS else most


def in_tasks(form: Contraction, most: Tile, choices: Choices) -> Tile:
    """Narrows the tasks if they would be few. The width of `most` counts tiles."""
    across, width = count(form.summary, [form.columns]) / most.columns, most.width
    blocks = _blocks_of_rows(form, most.rows * most.panels)
    if 0 < blocks < FEWEST_TASKS and across < math.inf:
        width = min(width, max(math.ceil(across / math.ceil(FEWEST_TASKS / blocks)), 1))
    width = choices.size(form.stage, "width", width) * most.columns
    return Tile(*most[:3], choices.size(form.stage, "panels", most.panels), width)


def _blocks_of_rows(form: Contraction, height: int) -> float:
    """How many tasks there are without sharing out the columns."""
    others = (x for x in form.stage.axes if x is not form.rows and x is not form.columns)
    blocks = max(count(form.summary, [form.rows]) / height, 1)
    return count(form.summary, others) * blocks
