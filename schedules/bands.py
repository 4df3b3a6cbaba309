"""Computes producers a band of rows at a time, inside the task that uses those rows.

They keep the loops that they would have had at root, so any kinds of stage can share a band.
"""

from __future__ import annotations

from ..scheduling.stage import Stage
from .choices import Choices
from .forms import contraction_in
from .graph import Band, Graph, count, is_one_to_one

# With more terms than this, a contraction is limited by arithmetic, and wants all the threads.
_SHALLOW = 128
_FEWEST_RESULTS = 64
# A band is one group, and a longer chain of layers is quicker to compile as several equal ones.
_MOST_CONTRACTIONS = 2
BAND_ROWS = 8


def join_band(graph: Graph, stage: Stage, choices: Choices) -> None:
    """Notes the band that all its readers are in, and moves it there if it would be at root."""
    band, summary = _band_of_readers(graph, stage), graph.summaries[stage]
    if band is None or not graph.can_be_placed(stage):
        return
    if stage not in graph.placed and not graph.follows_its_reader(stage):
        deep = contraction_in(stage, summary) and count(summary, stage.reduce_axes) > _SHALLOW
        if (
            deep
            or _is_full(graph, band)
            or count(summary, stage.axes) < _FEWEST_RESULTS
            or not choices.whether(stage, "in_band")
        ):
            return
        stage.compute_at(band.host, band.task)
    graph.bands[stage] = band


def wants_band(graph: Graph, stage: Stage) -> bool:
    """Whether an elementwise stage finishes a reduction whose bounds vary, as resampling does."""
    summary = graph.summaries[stage]
    if len(stage.axes) < 2 or count(summary, stage.axes[:1]) < _FEWEST_RESULTS:
        return False
    return any(
        graph.summaries[producer].in_bounds
        and not graph.summaries[producer].from_data
        and all(x is stage and is_one_to_one(read, x, summary) for x, read in graph.uses[producer])
        for producer in graph.candidates([stage])
    )


def _is_full(graph: Graph, band: Band) -> bool:
    members = (stage for stage, each in graph.bands.items() if each.host is band.host)
    return sum(bool(contraction_in(x, graph.summaries[x])) for x in members) >= _MOST_CONTRACTIONS


def _band_of_readers(graph: Graph, stage: Stage) -> Band | None:
    found = set()
    for reader, read in graph.uses[stage]:
        band = graph.bands.get(reader)
        if band is None or not all(axis in read.indices for axis in band.axes):
            return None
        # That operand may be packed beforehand, outside the band.
        form = contraction_in(reader, graph.summaries[reader])
        if form and form.columns in read.uses:
            return None
        own = tuple(stage.axes[read.indices.index(axis)] for axis in band.axes)
        found.add(Band(band.host, band.task, own))
    return found.pop() if len(found) == 1 else None
