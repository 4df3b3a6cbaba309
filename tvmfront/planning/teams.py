"""Stages inside a GPU kernel: which are computed by a block's threads together, and what they know.

A team stage and its barriers are reached by every thread of the block, even one that a tail's
guard has turned off. So it is planned from only what is *uniform*: the same for all of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..analysis.algebra import conjuncts, least
from ..analysis.bounds import Range, relax
from ..analysis.definition import Definition
from ..analysis.facts import Facts
from ..analysis.term import ZERO, Term
from ..base.errors import ScheduleError
from ..directives.loops import BLOCKS, TEAM, THREADS
from ..directives.specs import StageSpec
from .levels import Level, Use

# Past this constant, a bound comes from a type's range rather than from the program.
_LONGEST_WIDENED_LOOP = 1 << 16


def role_of(stage: StageSpec, definition: Definition, level: Level, uses: Sequence[Use]) -> str:
    """kernel, team or private."""
    name, tags = stage.name, {kind: loop for loop, kind in stage.kinds.items()}
    if level.kernel is None:
        if stage.scope == "shared":
            raise ScheduleError(
                f"{name} is in shared memory, which lasts only as long as a block; place it with "
                "compute_at at or inside a reader's loop that is bound to blocks or threads"
            )
        return "kernel"
    for tag in set(BLOCKS).intersection(tags):
        raise ScheduleError(
            f"{tags[tag]} of {name} is bound to {tag}{stage.line('bind')}, but {name} is computed "
            f"inside one block, at {level.label or level.kernel.stage.name}, and blocks cannot "
            "wait for each other; bind it to threads, or use compute_root"
        )
    bound = [tag for tag in THREADS if tag in tags]
    needed_by = [reader for use in uses if (reader := team_between(level, use.level))]
    if stage.scope == "local" or definition.targets is not None:
        why = "is local" if stage.scope == "local" else "is a scatter inside a kernel"
        cure = 'use the "shared" scope' if stage.scope == "local" else "use compute_root"
        if bound:
            problem = f"its loop {tags[bound[0]]} cannot be bound to {bound[0]}{stage.line('bind')}"
        elif needed_by:
            problem = f"the threads that compute {needed_by[0]} together cannot read it"
        elif stage.scope == "shared":
            problem = "it cannot be in shared memory"
        else:
            return "private"
        raise ScheduleError(f"{name} {why}, so each thread has its own, and {problem}; {cure}")
    between = (inner for use in uses for inner in use.level.path_from(level) or ())
    spans_threads = any(map(_is_threaded, between))
    return "team" if stage.scope == "shared" or bound or needed_by or spans_threads else "private"


def team_between(outer: Level, inner: Level) -> str | None:
    """The name of a team stage that starts on the way from one level to the other."""
    return next((each.team for each in inner.path_from(outer) or () if each.team), None)


def _is_threaded(level: Level) -> bool:
    return level.loop is not None and level.loop.kind in (*THREADS, TEAM)


def _within_team(level: Level) -> Iterator[Level]:
    """`level` and those around it, up to where all the block's threads are last together."""
    while level.kernel is not None and not level.team:
        yield level
        level = level.outer()


def thread_ranges(level: Level) -> list[Range]:
    """The loops around `level` in which threads differ, outermost first."""
    return [each.ranges[0] for each in _within_team(level) if _is_threaded(each)][::-1]


def uniform_extent(level: Level) -> Term | None:
    """An extent for the loop of `level` that is enough for every thread."""
    assert level.loop is not None
    extent, threads = level.loop.extent, thread_ranges(level.outer())
    if extent.reads:
        return None
    if extent.free.isdisjoint(each.var for each in threads):
        return extent
    longest = relax(extent, threads, upper=True)
    if longest is None or longest.low > max(_LONGEST_WIDENED_LOOP, extent.low):
        return None
    return least(longest, level.loop.var.high + 1)


def ranges_between(outer: Level, inner: Level) -> list[Range]:
    """The values that loops can have at `inner`, in one visit to `outer`."""
    path = inner.path_from(outer) or []
    last_team = max((n for n, each in enumerate(path) if each.team), default=0)
    ranges = []
    for each in path[:last_team]:
        if each.loop is not None and not _is_threaded(each):
            extent = each.loop.extent if each.kernel is None else uniform_extent(each)
            ranges.append(Range(each.loop.var, ZERO, extent or each.loop.extent))
    return ranges + [span for each in path[last_team:] for span in each.ranges]


def uniform_facts(level: Level) -> Facts:
    path = list(_within_team(level))[::-1]
    facts = (path[0].outer() if path else level).facts
    threads = {each.var for each in thread_ranges(level)}
    for each in path:
        if each.loop is not None and not _is_threaded(each):
            facts = facts.looping(each.loop.var, uniform_extent(each) or each.loop.extent)
        parts = [part for guard in each.guards for part in conjuncts(guard)]
        facts = facts.assuming(*(x for x in parts if not x.reads and x.free.isdisjoint(threads)))
    return facts


def require_barrier(level: Level, stage: StageSpec) -> None:
    """Notes that the block's threads wait for each other in `level`, on behalf of `stage`."""
    for each in _within_team(level):
        each.synchronizes = True
        if each.loop is not None and each.loop.kind not in (*BLOCKS, *THREADS):
            if uniform_extent(each) is None:
                raise ScheduleError(
                    f"a block's threads compute {stage.name} together{stage.line('compute_at')}, "
                    f"but inside {each.label}, whose extent may differ from thread to thread; "
                    "compute it outside that loop"
                )
