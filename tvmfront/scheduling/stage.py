"""`s[T]`: one stage's directives. Each checks what it can at once; the plan checks the whole."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

from ..analysis.definition import Definition
from ..analysis.term import walk
from ..ast.expr import Expr
from ..ast.tensor import Tensor
from ..base import limits
from ..base.errors import ScheduleError, describe, listing, user_location
from ..directives import rewrites
from ..directives.inlining import check_size
from ..directives.layout import Layout
from ..directives.loops import BLOCKS, THREADS, Fuse, Loop, Split
from ..directives.micro_kernels import BUILT_IN, MicroKernel
from ..directives.specs import Place
from ..directives.steps import Step
from ..directives.summary import Summary, summarize
from .loop_state import LoopState

if TYPE_CHECKING:
    from .schedule import Schedule

LoopLike: TypeAlias = "Loop | Expr | str"
StageLike: TypeAlias = "Stage | Tensor | tuple[Tensor, ...] | str"


class Stage(LoopState):
    """How one tensor is computed: its loops, where they run, and where the result is kept.

    A loop is given as a handle, as the reduction axis itself, or by name.
    """

    def __init__(self, schedule: Schedule, name: str, definition: Definition, scope: str) -> None:
        is_output = not schedule._output_fields.isdisjoint(definition.fields)
        super().__init__(name, definition, is_output, scope)
        self._schedule = schedule
        self._summary_of: tuple[Definition, Summary] | None = None

    @property
    def name(self) -> str:
        """The tensor's name, made unique within the schedule."""
        return self._name

    @property
    def axes(self) -> tuple[Loop, ...]:
        """One loop for each dimension, as they were before any split or fuse."""
        return self._spec.axes

    @property
    def reduce_axes(self) -> tuple[Loop, ...]:
        """The reduction's loops, when the body is one reduction; a scatter's loops that collide."""
        return self._spec.reduce_axes

    @property
    def loops(self) -> tuple[Loop, ...]:
        """The loops as they now stand, outermost first."""
        return self._spec.order

    @property
    def inner_stages(self) -> tuple[Stage, ...]:
        """The stages that were written inside this one's definition, inner ones first.

        Those that have been inlined are left out.
        """
        return tuple(s for s in self._written_inside() if s._spec.placement != "inline")

    def _written_inside(self) -> list[Stage]:
        owned = self._schedule._owned
        return [s for field in self._spec.definition.fields for s in owned.get(field, ())]

    @property
    def reductions(self) -> tuple[Stage, ...]:
        """The stages made from reductions inside this one's expression, inner ones first."""
        return tuple(s for s in self.inner_stages if s._spec.definition.fields[0].tensor is None)

    @property
    def summary(self) -> Summary:
        """The stage's kind, reads and extents, for schedule functions to decide by."""
        if self._summary_of is None or self._summary_of[0] is not self._spec.definition:
            self._summary_of = self._spec.definition, self._summarize(self._spec.definition)
        return self._summary_of[1]

    def _summarize(self, definition: Definition) -> Summary:
        makers, ranges = self._schedule._makers, (*definition.axes, *definition.reduced)
        loops = dict(zip(self._spec.ranges, ranges, strict=True))
        return summarize(
            definition,
            loops,
            lambda f: makers[f].name if f in makers else None,
            self._schedule._at_sizes,
        )

    @property
    def readers(self) -> tuple[Stage, ...]:
        """The stages that read this one."""
        return tuple(self._schedule._readers(self._spec.definition.fields))

    @property
    def is_output(self) -> bool:
        return self._spec.is_output

    @property
    def is_added(self) -> bool:
        """Whether a directive, such as `cache_read`, made it."""
        tensor = self._spec.definition.fields[0].tensor
        return tensor is not None and tensor._op.kind == "schedule"

    @property
    def is_placed(self) -> bool:
        """Whether `compute_at` has put it in another stage's loop."""
        return isinstance(self._spec.placement, Place)

    def __repr__(self) -> str:
        return f"<stage {self._name}: {listing(self._spec.order)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._schedule, self._name)

    def split(self, axis: LoopLike, factor: int) -> tuple[Loop, Loop]:
        """`for i in range(N)` becomes `for i.outer: for i.inner in range(factor)`.

        N need not be a multiple of `factor`: the last tile is shorter.
        """
        loop, size = self._splittable(axis), _count(factor, "a split's factor")
        self._record("split", loop.name, size)
        return self._split(loop, size)

    def split_into(self, axis: LoopLike, parts: int) -> tuple[Loop, Loop]:
        """`for i in range(N)` becomes `for i.outer in range(parts): for i.inner`.

        Each part has N / parts iterations, rounded up, so the last ones are shorter or empty.
        """
        loop, count = self._splittable(axis), _count(parts, "the number of parts")
        self._require_steady([loop], "use split_into on")
        self._record("split_into", loop.name, count)
        return self._split(loop, count, counts_parts=True)

    def tile(
        self, first: LoopLike, second: LoopLike, first_factor: int, second_factor: int
    ) -> tuple[Loop, Loop, Loop, Loop]:
        """`for i: for j` becomes `for i.outer: for j.outer: for i.inner: for j.inner`."""
        a, b = self._splittable(first), self._splittable(second)
        sizes = [_count(factor, "a tile's size") for factor in (first_factor, second_factor)]
        if a is b:
            raise ScheduleError(f"tile needs two different loops of {self._name}, not {a} twice")
        if self._spec.is_time(a) and self._spec.is_time(b):
            raise ScheduleError(
                f"tiling {a} with {b} would put the steps of the scan {self._name} out of order; "
                "use split"
            )
        start, stop = sorted(map(self._spec.order.index, (a, b)))
        if (a._reduces or b._reduces) and sum(
            x._reduces for x in self._spec.order[start : stop + 1]
        ) > 1:
            self._require_laws(f"tile {a} with {b}", regroups=False)
        self._record("tile", a.name, b.name, *sizes)
        (ao, ai), (bo, bi) = self._split(a, sizes[0]), self._split(b, sizes[1])
        self._change(order=self._reordered([ao, bo, ai, bi]))
        return ao, bo, ai, bi

    def fuse(self, *axes: LoopLike) -> Loop:
        """`for i in range(M): for j in range(N)` becomes `for i.j in range(M * N)`."""
        loops = [self._unmarked(axis, "fuse") for axis in axes]
        start = self._spec.order.index(loops[0]) if loops else 0
        if not loops or self._spec.order[start : start + len(loops)] != tuple(loops):
            raise ScheduleError(
                f"fuse takes adjacent loops, outermost first, not ({listing(loops)}); the loops "
                f"of {self._name} are {listing(self._spec.order)}. Use reorder first"
            )
        if len({(loop._reduces, self._spec.is_time(loop)) for loop in loops}) > 1:
            raise ScheduleError(
                f"cannot fuse {listing(loops)} of {self._name}: a reduction's or a scan's own "
                "loops fuse only with each other"
            )
        if len(loops) > 1:
            self._require_steady(loops, "fuse")
        self._record("fuse", *(loop.name for loop in loops))
        fused = loops[0]
        for loop in loops[1:]:
            roots = (*fused._roots, *loop._roots)
            whole = self._new_loop(f"{fused}.{loop}", loop._reduces, roots)
            self._change(relations=(*self._spec.relations, Fuse(whole, fused, loop)))
            fused = whole
        order = self._spec.order
        self._change(order=(*order[:start], fused, *order[start + len(loops) :]))
        return fused

    def reorder(self, *axes: LoopLike) -> None:
        """Puts these loops in this order, outermost first, in the places they now fill."""
        loops = [self._loop(axis) for axis in axes]
        if len(set(loops)) != len(loops):
            raise ScheduleError(f"reorder takes each loop once, not ({listing(loops)})")
        order = self._reordered(loops)
        self._spec.check_steps(
            order, [loop for loop in self._spec.order if self._spec.is_time(loop)]
        )
        terms = [loop for loop in self._spec.order if loop._reduces]
        if terms != [loop for loop in order if loop._reduces]:
            self._require_laws(f"reorder {listing(terms)}", regroups=False)
        self._record("reorder", *(loop.name for loop in loops))
        self._change(order=order)

    def vectorize(self, axis: LoopLike) -> None:
        """Runs the loop in vector lanes. A long or run-time extent becomes a loop of vectors.

        On a reduction's loop, each lane keeps a partial result, and they are combined at the end.
        """
        loop = self._loop(axis)
        if loop._reduces and self._spec.definition.targets is not None:
            raise ScheduleError(
                f"cannot vectorize {loop} of the scatter {self._name}: two lanes may write one "
                f"element. Loops that can be vectorized: {listing(self._spec.spatial_loops())}"
            )
        for other, kind in self._spec.kinds.items():
            if kind == "vectorize" and other is not loop:
                raise ScheduleError(
                    f"{self._name} is already vectorized along {other}; unroll {loop}, or fuse "
                    "the two before vectorizing"
                )
        if loop._reduces:
            self._require_laws(f"vectorize {loop}")
        self._mark(loop, "vectorize")

    def unroll(self, axis: LoopLike) -> None:
        """Writes the body out once for each iteration. The extent must have a constant bound."""
        loop = self._loop(axis)
        for relation in self._spec.relations:
            if isinstance(relation, Split) and relation.inner is loop and not relation.counts_parts:
                self._spec.check_unroll(loop, relation.factor)
        self._mark(loop, "unroll")

    def parallel(self, axis: LoopLike) -> None:
        """Shares the iterations among threads. Inside another parallel loop it runs serially.

        On a scatter's colliding loop, the updates become atomic.
        """
        loop = self._loop(axis)
        if loop._reduces and self._spec.definition.targets is None:
            self._require_laws(f"use parallel on {loop}", reorders=False)
            raise ScheduleError(
                f"{loop} is a reduction loop of {self._name}, so its iterations update the same "
                f"elements. Use s.rfactor({self._name}, {loop}) and run the new tensor's first "
                f"axis in parallel, or choose from: {listing(self._spec.spatial_loops())}"
            )
        self._mark(loop, "parallel")

    def bind(self, axis: LoopLike, index: str) -> None:
        """Gives each iteration to one of a GPU's blocks or threads, such as "threadIdx.x".

        Threads on a reduction's loop combine their results; a scatter's colliding updates become
        atomic. On a CPU, a loop over blocks is parallel, and one over threads is serial.
        """
        loop = self._loop(axis)
        if not isinstance(index, str) or index not in BLOCKS + THREADS:
            raise ScheduleError(
                f"cannot bind to {describe(index)}; use {listing(BLOCKS + THREADS)}"
            )
        if index in BLOCKS and loop._reduces and self._spec.definition.targets is None:
            raise ScheduleError(
                f"{loop} is a reduction loop of {self._name}, so blocks would race to update the "
                f"same elements. Bind it to threads, or use s.rfactor({self._name}, {loop}) and "
                "bind the new tensor's first axis"
            )
        for other, kind in self._spec.kinds.items():
            if kind == index and other is not loop:
                raise ScheduleError(
                    f"{other} of {self._name} is already bound to {index}; fuse it with {loop} "
                    "first, or use another dimension"
                )
        if loop._reduces:
            self._require_laws(f"bind {loop}")
        self._mark(loop, "bind", index)

    def compute_at(self, stage: StageLike, axis: LoopLike) -> None:
        """Computes, at the top of each iteration of a consumer's loop, just the part it needs."""
        self._change(placement=self._place("compute_at", stage, axis))

    def store_at(self, stage: StageLike, axis: LoopLike) -> None:
        """Keeps the storage between iterations of the `compute_at` loop, which is inside `axis`.

        A window that slides with that loop computes only its new part, into a ring buffer.
        """
        self._change(store=self._place("store_at", stage, axis))

    def compute_inline(self) -> None:
        """Substitutes the expression into every reader. The tensor takes no memory."""
        self._require_inlinable()
        self._record("compute_inline")
        self._change(placement="inline", store=None)

    def compute_root(self) -> None:
        """Computes the whole tensor before its readers start."""
        self._record("compute_root")
        self._change(placement="root", store=None)

    def unroll_reduction(self) -> None:
        """Writes out the terms of a reduction whose extents are constants, as one expression.

        The stage then has no reduction loops, and can be inlined.
        """
        definition, loops = self._spec.definition, self._spec.reduce_axes
        problem = None
        if definition.reducer is None or definition.targets is not None:
            problem = "is not one reduction"
        elif None in (extents := [self.summary.extents[x] for x in loops]) or definition.limits:
            problem = "has a reduction axis whose extent is not a constant"
        elif self.inner_stages:
            problem = f"has {self.inner_stages[0].name} inside it"
        if problem:
            raise ScheduleError(f"cannot use unroll_reduction on {self._name}, which {problem}")
        self._require_free("unroll_reduction", loops, set(loops) <= set(self.loops))
        check_size(self._spec, math.prod(filter(None, extents)) * len(walk(definition.body())))
        self._record("unroll_reduction")
        with self._schedule._redefining(self):
            self._keep_spatial_loops(rewrites.written_out(definition), None)

    def absorb(self, reduction: StageLike) -> None:
        """Takes over the loops of a reduction that it alone reads, directly or by inlined stages.

        It is then one reduction, whose own work is done to each total as that is stored.
        """
        schedule, other = self._schedule, self._schedule[reduction]
        fields = other._spec.definition.fields
        with self._rewriting(f"have {self._name} absorb {other.name}", other):
            definition = rewrites.absorbing(
                schedule._reaching(self, fields[0]), other._spec.definition
            )
            if schedule._is_needed(other, self, definition):
                raise ScheduleError(f"{other.name} is needed elsewhere too")
        self._record("absorb", other.name)
        with schedule._redefining(self):
            self._keep_axes(definition)

    @contextlib.contextmanager
    def _rewriting(self, action: str, *others: Stage) -> Iterator[None]:
        """Around the checks of a directive that replaces the loops of these stages."""
        try:
            for stage in self, *others:
                spec, inner = stage._spec, [x for x in stage.inner_stages if x not in others]
                if inner:
                    raise ScheduleError(f"{stage.name} has {inner[0].name} inside it")
                if spec.placement == "inline":
                    raise ScheduleError(f"{stage.name} is inlined")
                is_untouched = spec.order == (*spec.axes, *spec.reduce_axes) and not spec.relations
                if spec.definition.coupled:
                    raise ScheduleError(f"a step of {stage.name} reads other positions")
                if not is_untouched or any(map(stage._use_of, spec.order)):
                    raise ScheduleError(f"the loops of {stage.name} must be as first defined")
            yield
        except ScheduleError as error:
            raise ScheduleError(f"cannot {action}: {error}") from None

    def accumulate_at(self, axis: LoopLike) -> None:
        """Keeps the elements that one iteration of the loop updates in a local accumulator.

        With the spatial loops inside it unrolled or vectorized, that is a tile of registers.
        """
        loop = self._loop(axis)
        if self._spec.definition.reducer is None or self._spec.definition.targets is not None:
            inner = f"; schedule one of {listing(s.name for s in self.reductions)}"
            raise ScheduleError(
                f"accumulate_at needs a stage that is one reduction, and {self._name} is not"
                + (inner if self.reductions else "")
            )
        self._record("accumulate_at", loop.name)
        self._change(accumulate=loop)

    def layout(self, index_map: Callable[..., Any] | str) -> None:
        """Stores the element at `(i, j)` of the computed region at `index_map(i, j)`.

        `lambda k, j: (j // 16, k, j % 16)` packs panels 16 wide, and pads the last.
        """
        self._require_intermediate("layout")
        layout = Layout(index_map, len(self._spec.definition.fields[0].domain), self._name)
        self._record("layout", layout.text)
        self._change(layout=layout)

    def prefetch(self, tensor: StageLike, axis: LoopLike, distance: int = 1) -> None:
        """In each iteration, starts loading what is read of `tensor` `distance` iterations on."""
        loop, field = self._loop(axis), self._schedule._field(tensor)
        ahead = _count(distance, "a prefetch's distance")
        self._record("prefetch", field.name, loop.name, ahead)
        self._change(prefetches=(*self._spec.prefetches, (field, loop, ahead)))

    def pipeline(self, axis: LoopLike, stages: int = 2) -> None:
        """Fills the shared caches that are computed at the loop `stages - 1` iterations early.

        Each takes `stages` times the room. On sm_80 and later, their copies are asynchronous.
        """
        loop, count = self._loop(axis), _count(stages, "a pipeline's stages")
        if not 2 <= count <= limits.MAX_PIPELINE_STAGES:
            raise ScheduleError(
                f"a pipeline has from 2 to {limits.MAX_PIPELINE_STAGES} stages, not {count}"
            )
        self._record("pipeline", loop.name, count)
        self._change(pipelines={**self._spec.pipelines, loop: count})

    def tensorize(self, axis: LoopLike, micro_kernel: MicroKernel | str) -> None:
        """Replaces the loop, and those inside it, by a `tv.micro_kernel`, "wmma" or "wgmma".

        They must do what its definition does. They stay on a target that it does not suit.
        """
        loop, known = self._loop(axis), self._schedule._micro_kernels
        name = micro_kernel.name if isinstance(micro_kernel, MicroKernel) else micro_kernel
        if isinstance(micro_kernel, MicroKernel):
            if known.get(name, micro_kernel) is not micro_kernel:
                raise ScheduleError(f"this schedule has another micro-kernel named {name}")
        elif not isinstance(micro_kernel, str) or micro_kernel not in BUILT_IN:
            raise ScheduleError(
                'tensorize takes a tv.micro_kernel, "wmma" or "wgmma", not '
                + describe(micro_kernel)
            )
        if self._spec.definition.time is not None or self._spec.definition.targets is not None:
            raise ScheduleError(f"{self._name} is a scan or a scatter, which cannot be tensorized")
        self._require_laws(f"tensorize {loop}")
        self._record("tensorize", loop.name, name)
        self._change(tensorize=(loop, micro_kernel))
        if isinstance(micro_kernel, MicroKernel):
            known[name] = micro_kernel

    def _saved(self) -> Callable[[], None]:
        definition, restore_loops = self._spec.definition, super()._saved()

        def restore() -> None:
            if redefined := self._spec.definition is not definition:
                self._schedule._forget_reads(self)
            restore_loops()
            if redefined:
                self._schedule._note_reads(self)

        return restore

    def _record(self, directive: str, *args: object) -> None:
        self._schedule._journal.keep(self._saved)
        self._schedule._note(Step(directive, self._name, args))
        self._change(lines={**self._spec.lines, directive: user_location()})

    def _handle(self, axis: object) -> object:
        if isinstance(axis, Expr):
            sources = self._schedule._program.sources
            return next(
                (k for k, r in self._spec.ranges.items() if sources.get(r.var) is axis), None
            )
        return self._known.get(axis) if isinstance(axis, str) else axis

    def _axis(self, axis: object) -> Loop:
        """One of the loops as first defined, whatever has become of it."""
        if isinstance(loop := self._handle(axis), Loop) and loop in self._spec.ranges:
            return loop
        raise ScheduleError(
            f"{describe(axis)} is not an axis of {self._name}, which has "
            + listing(self._spec.ranges)
        )

    def _loop(self, axis: object) -> Loop:
        self._require_loops("directive on a loop")
        loop = self._handle(axis)
        if isinstance(loop, Loop) and loop in self._spec.order:
            return loop
        gone = isinstance(loop, Loop) and self._known.get(loop.name) is loop
        problem = "was split, fused or moved, and is no longer" if gone else "is not"
        inner = listing(stage.name for stage in self.reductions)
        hint = f". Its reductions are stages of their own: {inner}" if self.reductions else ""
        raise ScheduleError(
            f"{describe(axis)} {problem} a loop of {self._name}, whose loops are "
            f"{listing(self._spec.order)}{hint}"
        )

    def _use_of(self, loop: Loop) -> str | None:
        """A directive that relies on `loop` staying as it is."""
        if loop in self._spec.kinds:
            return self._spec.kinds[loop]
        if loop is self._spec.accumulate:
            return "accumulate_at"
        if self._spec.tensorize and loop is self._spec.tensorize[0]:
            return "tensorize"
        if loop in self._spec.pipelines:
            return "pipeline"
        if any(loop is at for _, at, _ in self._spec.prefetches):
            return "prefetch"
        for stage in self._schedule._ever_placed.get(loop, ()):
            for directive, place in (
                ("compute_at", stage._spec.placement),
                ("store_at", stage._spec.store),
            ):
                if isinstance(place, Place) and place.loop is loop:
                    return f"the {directive} of {stage.name}"
        return None

    def _require_free(self, directive: str, loops: Sequence[Loop], untouched: bool) -> None:
        """Before a directive that hands the reduction's `loops` to a new stage."""
        if self._spec.definition.targets is not None:  # None of a scatter's loops survive.
            loops = self._spec.order
        uses = [f"{loop} is used by {use}" for loop in loops if (use := self._use_of(loop))]
        uses += ["it has accumulate_at"] if self._spec.accumulate else []
        uses += [] if untouched else ["they have been split or fused"]
        if uses:
            raise ScheduleError(
                f"{directive} takes over the reduction loops of {self._name}, but {uses[0]}; "
                f"use {directive} before that"
            )

    def _unmarked(self, axis: object, directive: str) -> Loop:
        loop = self._loop(axis)
        if use := self._use_of(loop):
            raise ScheduleError(
                f"cannot {directive} {loop} of {self._name}, which is used by {use}; "
                f"{directive} it before that"
            )
        return loop

    def _splittable(self, axis: object) -> Loop:
        if len(self._spec.order) >= limits.MAX_LOOP_NESTING // 2:
            raise ScheduleError(f"a stage is limited to {limits.MAX_LOOP_NESTING // 2} loops")
        return self._unmarked(axis, "split")

    def _mark(self, loop: Loop, directive: str, *index: str) -> None:
        (kind,) = index or (directive,)
        if kind != "unroll" and self._spec.is_time(loop):
            raise ScheduleError(
                f"cannot use {directive} on {loop}: each step of the scan {self._name} needs the "
                f"one before. Choose from: {listing(self._spec.spatial_loops())}"
            )
        if self._spec.kinds.get(loop, kind) != kind:
            raise ScheduleError(
                f"{loop} of {self._name} already has {self._spec.kinds[loop]}; split it first to "
                f"use {kind} on one part"
            )
        self._record(directive, loop.name, *index)
        self._change(kinds={**self._spec.kinds, loop: kind})

    def _require_loops(self, directive: str) -> None:
        if call := self._spec.definition.call:
            raise ScheduleError(
                f"{self._name} is a {call.procedure.noun}, which runs whole and at root, so it "
                f"takes no {directive}"
            )

    def _require_inlinable(self) -> None:
        self._require_intermediate("compute_inline")
        if self._spec.definition.reducer or self._spec.definition.time is not None:
            raise ScheduleError(
                f"{self._name} has loops of its own (a reduction, scan or scatter), so it cannot "
                "be inlined; use compute_at on its reader's innermost loop"
            )

    def _require_intermediate(self, directive: str) -> None:
        self._require_loops(directive)
        if self.is_output:
            raise ScheduleError(
                f"{self._name} is an output, so it is stored whole in the caller's array; use "
                f"{directive} on the tensor that s.cache_write({self._name}, ...) returns"
            )

    def _place(self, directive: str, stage: StageLike, axis: LoopLike) -> Place:
        self._require_intermediate(directive)
        host = self._schedule[stage]
        if host not in self._schedule._downstream(self):
            consumers = sorted(self._schedule._downstream(self), key=self._schedule._stages.index)
            raise ScheduleError(
                f"{self._name} cannot be placed in {host.name}, which does not depend on it; "
                f"choose from: {listing(consumer.name for consumer in consumers)}"
            )
        place = Place(host.name, host._loop(axis))
        self._schedule._ever_placed.setdefault(place.loop, []).append(self)
        self._record(directive, host.name, place.loop.name)
        return place


def _count(value: Any, what: str) -> int:
    plain = isinstance(value, Integral) and not isinstance(value, bool)
    if not plain or not 1 <= int(value) <= limits.MAX_SPLIT_FACTOR:
        raise ScheduleError(f"{what} must be an integer from 1 to 2**31, not {describe(value)}")
    return int(value)
