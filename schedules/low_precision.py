"""Gives contractions of narrow types the target's dot-product instructions."""

from __future__ import annotations

from ..base.target import Target
from ..directives.loops import Loop
from ..directives.summary import Read
from ..scheduling.schedule import Schedule
from ..scheduling.stage import Stage
from .choices import Choices
from .forms import Contraction, contraction_in
from .graph import count

_NARROW = ("int8", "uint8", "int16", "uint16", "float16", "bfloat16")
_NONE = "none"
# With fewer, making the words takes longer than it saves.
_FEWEST_TERMS = 16
# The most that a stage may cost, and how many may follow each other, to be repeated in the words.
_CHEAP, _LONGEST_CHAIN = 12, 4


def use_instructions(s: Schedule, target: Target, choices: Choices) -> None:
    """It follows inlining, which shows what the factors are made from."""
    if not any(read.dtype in _NARROW for stage in s.stages for read in stage.summary.reads):
        return
    summaries = s.summaries()
    for stage, summary in summaries.items():
        form = contraction_in(stage, summary)
        if form is None or count(summary, stage.reduce_axes) < _FEWEST_TERMS:
            continue
        chains = (_widening(s, read, _LONGEST_CHAIN) or () for read in stage.summary.reads)
        stored = [x for x in dict.fromkeys(x for chain in chains for x in chain) if x in summaries]
        # A convolution's channels can be put in words, and its windows cannot.
        ways = [(k, s.instructions_for(stage, k, target, stored)) for k in reversed(form.depths)]
        depth, names = next((way for way in ways if way[1]), ways[0])
        if names and (name := choices.pick(stage, "instruction", *names, _NONE)) != _NONE:
            for producer in stored:
                producer.compute_inline()
            s.use_instruction(stage, depth, name, _along_the_smaller(form))


def _along_the_smaller(form: Contraction) -> Loop:
    """The smaller operand is the quicker to sum."""
    columns = [x for x in form.stage.axes if any(x in read.uses for read in form.right)]
    rows = [x for x in form.stage.axes if x not in columns]
    return form.rows if count(form.summary, rows) <= count(form.summary, columns) else form.columns


def _widening(s: Schedule, read: Read, longest: int) -> list[Stage] | None:
    """The stages between `read` and the narrow arrays that it comes from, if they are cheap."""
    if read.dtype in _NARROW:
        return []
    if read.stage is None or not longest:
        return None
    stage = s[read.stage]
    summary, found = stage.summary, [stage]
    if summary.kind != "plain" or summary.cost > _CHEAP or summary.inner or stage.inner_stages:
        return None
    if stage.is_output or any(x.summary.kind == "call" for x in stage.readers):
        return None
    for each in summary.reads:
        if (before := _widening(s, each, longest - 1)) is None:
            return None
        found += before
    return found
