"""An old schedule's notes, as a `tv.Schedule`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import tvmfront as tv

from ..base.errors import ScheduleError, attributed_to, listing
from .expressions import IterVar
from .stages import Loops, Rewrite, Schedule, Stage
from .tensors import ComputeOp, PlaceholderOp, ScanOp, Tensor
from .translation import Inputs, Translation

# A loop of one iteration, from `fuse()`, has no counterpart.
Counterparts = dict[IterVar, tv.Loop | None]
# A block's shape is fixed here, so threads take a loop of run-time extent in turns.
_THREADS_AT_A_TIME = {"threadIdx.x": 32, "threadIdx.y": 4, "threadIdx.z": 2}


def replay(old: Schedule, outputs: Sequence[Tensor], inputs: Inputs) -> tv.Schedule:
    scheduled, plain = Translation(inputs), Translation(inputs, ".whole")
    # An argument is filled whole, so one that is inlined or placed is computed a second time.
    placed = [tensor for tensor in outputs if old[tensor]._place.what != "root"]
    scheduled.define([tensor for tensor in outputs if tensor not in placed])
    plain.define(placed)
    new = tv.Schedule([(plain if x in placed else scheduled).tensors[x] for x in outputs])
    _Replay(old, new, scheduled, inputs).run()
    return new


@contextlib.contextmanager
def _written_at(location: str) -> Iterator[None]:
    try:
        with attributed_to(location):
            yield
    except ScheduleError as error:
        raise ScheduleError(f"{error} (at {location})") from None


class _Replay:
    """New stages come first, then loops, then what refers to loops, as tvmfront requires."""

    def __init__(
        self, old: Schedule, new: tv.Schedule, translation: Translation, inputs: Inputs
    ) -> None:
        self._old, self._new, self._inputs = old, new, inputs
        self._tensors: dict[Tensor, tv.Tensor | str] = dict(translation.tensors)
        # The stages that the arguments need.
        self._stages = {old[op]: new[tensor] for op, tensor in translation.stages.items()}
        self._loops: dict[Stage, Counterparts] = {}

    def run(self) -> None:
        for rewrite in self._old._rewrites:
            with _written_at(rewrite.location):
                self._rewrite(rewrite)
        cached = {each.made for each in self._old._rewrites if each.directive != "rfactor"}
        for stage in self._stages:
            if stage not in cached:
                self._set_scope(stage)
        for stage, new in self._stages.items():
            roots = new.axes[:1] if isinstance(stage.op, ScanOp) else new.axes + new.reduce_axes
            self._loops[stage] = _transform(new, roots, stage._loops)
            self._mark(stage)
        for stage in self._stages:
            with _written_at(stage._place.location):
                self._place(stage)

    def _tensor(self, tensor: Tensor) -> tv.Tensor | str:
        if isinstance(tensor.op, PlaceholderOp):
            return self._inputs[tensor]  # type: ignore[no-any-return]
        if isinstance(tensor.op, ScanOp):
            return self._tensors[tensor]
        name = self._stages[self._old[tensor]].name
        return f"{name}.{tensor.value_index}" if tensor.op.num_outputs > 1 else name

    def _rewrite(self, rewrite: Rewrite) -> None:
        scope = _scope_of(rewrite.made)
        if rewrite.directive == "cache_read":
            tensor, readers = rewrite.detail
            needed = [self._stages[reader] for reader in readers if reader in self._stages]
            if readers and not needed:
                return
            if not isinstance(tensor.op, PlaceholderOp) and rewrite.source not in self._stages:
                raise ScheduleError(
                    f"{listing(x.name for x in needed)} does not read {tensor.name}"
                )
            made = self._new.cache_read(self._tensor(tensor), scope, needed)
        elif (source := self._stages.get(rewrite.source)) is None:
            return
        elif rewrite.directive == "cache_write":
            made = self._new.cache_write(source, scope)
        else:
            loops, axis = rewrite.detail
            factored = _transform(source, source.reduce_axes, _reducing_part(loops))[axis]
            assert factored is not None
            made = self._new.rfactor(source, factored)
        self._stages[rewrite.made] = self._new[made]

    def _set_scope(self, stage: Stage) -> None:
        """tvmfront gives scopes only to caches, so a cache takes the stage's place."""
        new, scope = self._stages[stage], _scope_of(stage)
        is_placed = isinstance(stage._place.what, tuple)
        if scope != "global" and is_placed and isinstance(stage.op, ComputeOp):
            self._stages[stage] = self._new[self._new.cache_write(new, scope)]
            new.compute_inline()

    def _mark(self, stage: Stage) -> None:
        new, loops = self._stages[stage], self._loops[stage]
        is_placed = isinstance(stage._place.what, tuple)
        for leaf in stage._loops.leaves:
            if (loop := loops[leaf]) is not None and leaf in stage._marks:
                kind, location = stage._marks[leaf]
                with _written_at(location):
                    if "Idx" not in kind:
                        getattr(new, kind)(loop)
                    # A stage inside a launch covers only what its own block reads.
                    elif kind.startswith("thread") or not is_placed:
                        sized = is_placed or stage._loops.extent(leaf)._op == "const"
                        if kind in _THREADS_AT_A_TIME and not sized:
                            loop = loops[leaf] = new.split(loop, _THREADS_AT_A_TIME[kind])[1]
                        new.bind(loop, kind)
        for (tensor, axis, offset), location in stage._prefetches:
            with _written_at(location):
                if loop := loops.get(axis):
                    new.prefetch(self._tensor(tensor), loop, offset)

    def _place(self, stage: Stage) -> None:
        new, place = self._stages[stage], stage._place.what
        if place == "inline":
            new.compute_inline()
            return
        if place != "root" and place[0] in self._stages:
            host, axis = place
            host._leaf(axis)
            if loop := self._loops[host][axis]:
                new.compute_at(self._stages[host], loop)
                return
        if stage._in_scan is not None:
            scan = self._old[stage._in_scan]
            step = self._loops[scan][scan._loops.leaves[-1]]
            assert step is not None
            new.compute_at(self._stages[scan], step)


def _scope_of(stage: Stage) -> str:
    """What threads compute together cannot be in one thread's registers."""
    marks = [stage._marks[leaf].what for leaf in stage._loops.leaves if leaf in stage._marks]
    together = any(kind.startswith("threadIdx") for kind in marks)
    return "global" if stage._scope == "local" and together else stage._scope


def _reducing_part(loops: Loops) -> Loops:
    part = Loops([root for root in loops.roots if root._reduces])
    part.relations = [relation for relation in loops.relations if relation.new[0]._reduces]
    part.leaves = [leaf for leaf in loops.leaves if leaf._reduces]
    return part


def _transform(stage: tv.Stage, roots: Sequence[tv.Loop], loops: Loops) -> Counterparts:
    """Makes the splits, fuses and order of `loops`."""
    made: Counterparts = dict(zip(loops.roots, roots, strict=True))
    for relation in loops.relations:
        old = [loop for each in relation.old if (loop := made[each]) is not None]
        with _written_at(relation.location):
            if not old:
                made.update(dict.fromkeys(relation.new))
            elif relation.directive == "fuse":
                stage.reorder(*_with_adjacent(stage.loops, old))
                made[relation.new[0]] = stage.fuse(*old)
            else:
                parts = getattr(stage, relation.directive)(*old, *relation.args)
                made.update(zip(relation.new, parts, strict=True))
    with _written_at(loops.reordered_at):
        stage.reorder(*(loop for leaf in loops.leaves if (loop := made[leaf]) is not None))
    return made


def _with_adjacent(order: Sequence[tv.Loop], run: Sequence[tv.Loop]) -> list[tv.Loop]:
    others = [loop for loop in order if loop not in run[1:]]
    after = others.index(run[0]) + 1
    return [*others[:after], *run[1:], *others[after:]]
