"""The old schedule. It only takes notes, since its outputs are not known until it is built."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..base.errors import ScheduleError, describe, listing, user_location
from .expressions import IterVar, PrimExpr, const
from .functions import ceildiv
from .missing import explaining_missing
from .reducers import as_list, bounds_of
from .tensors import ComputeOp, Operation, ScanOp, Tensor, cell_of, one_or_all, operations

_TAGS = tuple(f"{kind}Idx.{dim}" for kind in ("block", "thread") for dim in "xyz")
_VIRTUAL = ("vthread", "cthread")
_SCOPES = {"": "global", "global": "global", "local": "local", "shared": "shared"}
_SCOPES |= {"shared.dyn": "shared", "warp": "shared"}
_HINTS: tuple[str, ...] = ("auto_unroll_max_step", "unroll_explicit", "parallel_launch_point")
_HINTS += ("parallel_stride_pattern", "parallel_barrier_when_finish")


class Relation(NamedTuple):
    """`directive(*old, *args)` makes the loops `new`."""

    directive: str
    old: tuple[IterVar, ...]
    new: tuple[IterVar, ...]
    args: tuple[int, ...]
    location: str


class Note(NamedTuple):
    what: Any
    location: str


class Loops:
    """A stage's axes, and the loops that they have become."""

    def __init__(self, roots: Sequence[IterVar]) -> None:
        self.roots, self.leaves = list(roots), list(roots)
        self.relations: list[Relation] = []
        self.reordered_at = user_location()

    def apply(
        self, directive: str, old: Sequence[IterVar], names: Sequence[str], *args: int
    ) -> list[IterVar]:
        new = [IterVar(name, reduces=any(x._reduces for x in old)) for name in names]
        self.relations.append(Relation(directive, tuple(old), tuple(new), args, user_location()))
        start = self.leaves.index(old[0]) if old else 0
        self.leaves[start : start + len(old)] = new
        return new

    def extent(self, loop: IterVar) -> PrimExpr:
        """Over the stage's whole shape."""
        for directive, old, new, args, _ in self.relations:
            if directive == "fuse" and loop is new[0]:
                return math.prod(map(self.extent, old), start=const(1))
            if directive != "fuse" and loop in new:
                is_given = loop is new[directive == "split"]
                return const(args[0]) if is_given else ceildiv(self.extent(old[0]), args[0])
        return loop.dom.extent if loop.dom else const(1)


class Rewrite(NamedTuple):
    """A directive that added the stage `made`. `detail` is the readers, or the factored loops."""

    directive: str
    source: Any
    made: Stage
    detail: Any
    location: str


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> IterVar:
    """A GPU's block, thread or virtual thread, to `bind` a loop to."""
    if isinstance(dom, str):
        dom, tag = None, dom
    if not isinstance(tag, str) or not (tag in _TAGS or tag.partition(".")[0] in _VIRTUAL):
        raise ScheduleError(f"{describe(tag)} is not a thread; use {listing(_TAGS)} or vthread")
    return IterVar(name or tag, () if dom is None else bounds_of(dom, tag), thread_tag=tag)


@explaining_missing("Stage")
class Stage:
    """`s[T]`: the loops of one operation."""

    def __init__(self, op: Operation, schedule: Schedule, in_scan: ScanOp | None = None) -> None:
        self.op: Any = op
        self.origin_op, self._schedule, self._in_scan = op, schedule, in_scan
        roots = [op.scan_axis] if isinstance(op, ScanOp) else []
        self._loops = Loops([*op.axis, *op.reduce_axis] if isinstance(op, ComputeOp) else roots)
        self._marks: dict[IterVar, Note] = {}
        # "root", "inline", or a stage and one of its loops.
        self._place = Note("root", op._location)
        self._scope = "global"
        self._prefetches: list[Note] = []

    @property
    def leaf_iter_vars(self) -> list[IterVar]:
        return list(self._loops.leaves)

    @property
    def all_iter_vars(self) -> list[IterVar]:
        return [*self._loops.roots, *(x for each in self._loops.relations for x in each.new)]

    def split(
        self, parent: IterVar, factor: Any = None, nparts: Any = None
    ) -> tuple[IterVar, IterVar]:
        """Two loops, with `factor` iterations in the inner one, or `nparts` in the outer."""
        if (factor is None) == (nparts is None):
            raise ScheduleError("split takes one of factor= and nparts=")
        names = [f"{self._leaf(parent).name}.{part}" for part in ("outer", "inner")]
        if nparts is None:
            outer, inner = self._loops.apply("split", [parent], names, _count(factor, "factor"))
        else:
            count = _count(nparts, "nparts")
            outer, inner = self._loops.apply("split_into", [parent], names, count)
        return outer, inner

    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Two splits, in the order x outer, y outer, x inner, y inner."""
        self._distinct([x_parent, y_parent], "tile")
        factors = _count(x_factor, "x_factor"), _count(y_factor, "y_factor")
        (xo, xi), (yo, yi) = map(self.split, (x_parent, y_parent), factors)
        self.reorder(xo, yo, xi, yi)
        return xo, yo, xi, yi

    def fuse(self, *args: IterVar) -> IterVar:
        """One loop in place of adjacent ones. With none, a loop of one iteration."""
        leaves = self._loops.leaves
        loops = sorted(self._distinct(args, "fuse"), key=leaves.index)
        if len(loops) == 1:
            return loops[0]
        if loops and leaves.index(loops[-1]) - leaves.index(loops[0]) >= len(loops):
            raise ScheduleError(
                f"fuse takes adjacent loops, not {listing(args)}; the loops of {self.op.name} are "
                f"{listing(leaves)}. Use reorder first"
            )
        return self._loops.apply("fuse", loops, [".".join([*(x.name for x in loops), "fused"])])[0]

    def reorder(self, *args: IterVar) -> None:
        """Puts these loops in this order, in the places that they now fill."""
        moved, queue = set(self._distinct(args, "reorder")), iter(args)
        self._loops.leaves = [next(queue) if x in moved else x for x in self._loops.leaves]
        self._loops.reordered_at = user_location()

    def vectorize(self, var: IterVar) -> None:
        self._mark(var, "vectorize")

    def unroll(self, var: IterVar) -> None:
        self._mark(var, "unroll")

    def parallel(self, var: IterVar) -> None:
        self._mark(var, "parallel")

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Gives each iteration to a block or a thread. A virtual thread is an unrolled loop."""
        if not isinstance(thread_ivar, IterVar) or not thread_ivar.thread_tag:
            raise ScheduleError(
                f'bind takes te.thread_axis("threadIdx.x") or the like, not {describe(thread_ivar)}'
            )
        self._mark(ivar, thread_ivar.thread_tag if thread_ivar.thread_tag in _TAGS else "unroll")

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Computes, in each iteration of a loop of `parent`, the part that it needs."""
        if not isinstance(parent, Stage) or parent._schedule is not self._schedule:
            raise ScheduleError(
                f"compute_at takes a stage of this schedule, such as s[C], not {describe(parent)}"
            )
        self._move((parent, parent._leaf(scope)))

    def compute_inline(self) -> None:
        self._move("inline")

    def compute_root(self) -> None:
        self._move("root")

    def set_scope(self, scope: str) -> None:
        """Keeps the result in "global", "shared" or "local" memory."""
        self._scope = _scope(scope)

    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """Starts loading what is read of `tensor`, `offset` iterations ahead."""
        self._schedule[tensor]
        what = tensor, self._leaf(var), _count(offset, "offset")
        self._prefetches.append(Note(what, user_location()))

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """The pragmas unroll and vectorize are those directives. Hints change nothing."""
        self._leaf(var)
        if pragma_type in ("unroll", "vectorize"):
            self._mark(var, pragma_type)
        elif pragma_type not in _HINTS:
            raise ScheduleError(
                f"tvmfront.classic has no pragma {describe(pragma_type)}; use unroll, vectorize or "
                "parallel, or the directives of tv.Schedule"
            )

    def set_store_predicate(self, predicate: PrimExpr) -> None:
        """Accepts "only thread 0 stores", which is so anyway after a reduction across threads."""
        if not _picks_first_thread(predicate):
            raise ScheduleError(
                f"a store predicate may only be thread.equal(0), since {describe(predicate)} would "
                "change the answer; put te.if_then_else in the definition instead"
            )

    def storage_align(self, axis: IterVar, factor: Any, offset: Any) -> None:
        """A hint that changes nothing here. In `tv.Schedule`, `layout` pads."""
        if not any(axis is each for each in self._loops.roots):
            self._leaf(axis)

    def double_buffer(self) -> None:
        """A hint that changes nothing here. In `tv.Schedule`, `pipeline` does this."""

    def __repr__(self) -> str:
        return f"stage({self.op.name}: {listing(self._loops.leaves)})"

    def _leaf(self, axis: object) -> IterVar:
        for leaf in self._loops.leaves:
            if leaf is axis:
                return leaf
        gone = any(axis is x for relation in self._loops.relations for x in relation.old)
        raise ScheduleError(
            f"{describe(axis)} {'was split or fused, and is no longer' if gone else 'is not'} a "
            f"loop of {self.op.name}, whose loops are {listing(self._loops.leaves)}"
        )

    def _distinct(self, axes: Sequence[IterVar], directive: str) -> list[IterVar]:
        loops = [self._leaf(axis) for axis in axes]
        if len(set(loops)) != len(loops):
            raise ScheduleError(f"{directive} takes each loop once, not {listing(loops)}")
        return loops

    def _mark(self, axis: IterVar, kind: str) -> None:
        self._marks[self._leaf(axis)] = Note(kind, user_location())

    def _move(self, place: object) -> None:
        self._place = Note(place, user_location())

    def _require_compute(self, directive: str) -> ComputeOp:
        if not isinstance(self.op, ComputeOp):
            raise ScheduleError(f"{directive} needs a te.compute, and {self.op.name} is not one")
        return self.op

    def _becomes(self, op: ComputeOp) -> None:
        """Takes a new definition of the same tensors, with fresh loops."""
        self.op, self._loops = op, Loops([*op.axis, *op.reduce_axis])
        self._schedule._stages[op] = self


@explaining_missing("Schedule")
class Schedule:
    """What `te.create_schedule` returns."""

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.outputs = list(outputs)
        ops = operations(outputs)
        scans = {x: op for op in ops if isinstance(op, ScanOp) for x in cell_of(op)}
        self.stages = [Stage(op, self, scans.get(op)) for op in ops]
        self._stages = dict(zip(ops, self.stages, strict=True))
        self._rewrites: list[Rewrite] = []

    @property
    def stage_map(self) -> dict[Operation, Stage]:
        return dict(self._stages)

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or op not in self._stages:
            names = listing(stage.op.name for stage in self.stages)
            raise ScheduleError(f"{describe(key)} is not in this schedule, which has {names}")
        return self._stages[op]

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A new tensor that copies `tensor`, and that `readers` read instead."""
        if not isinstance(tensor, Tensor):
            raise ScheduleError(f"cache_read takes a tensor, not {describe(tensor)}")
        source, stages = self[tensor], [self[reader] for reader in as_list(readers)]
        scans = [stage.op for stage in self.stages if isinstance(stage.op, ScanOp)]
        if any(tensor in scan.state_placeholder for scan in scans):
            raise ScheduleError(
                f"{tensor.name} is a scan's state, which cannot be cached; read it directly"
            )
        axis = [IterVar(f"ax{n}", (const(0), extent)) for n, extent in enumerate(tensor.shape)]
        op = ComputeOp(f"{tensor.name}.{scope}", tensor.shape, axis, [tensor(*axis)])
        self._add(op, "cache_read", source, scope, (tensor, stages))
        return op.output(0)

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A new tensor that takes over the work and the loops of `tensor`, which then copies it."""
        stages = {self[each] for each in as_list(tensor)}
        if len(stages) != 1:
            raise ScheduleError("cache_write takes one tensor, or all those of one te.compute")
        stage = stages.pop()
        old = stage._require_compute("cache_write")
        shape, loops = old.output(0).shape, stage._loops
        axis = [leaf for leaf in loops.leaves if not leaf._reduces]
        op = ComputeOp(f"{old.name}.{scope}", shape, axis, old.body)
        op.reduce_axis = old.reduce_axis
        self._add(op, "cache_write", stage, scope, None)._loops = loops
        copies = [PrimExpr("read", x.dtype, tuple(old.axis), x) for x in op._outputs]
        stage._becomes(ComputeOp(old.name, shape, old.axis, copies))
        return list(op._outputs) if isinstance(tensor, tuple | list) else one_or_all(op)

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """A new tensor of partial results, with `axis` as its dimension `factor_axis`."""
        stage = self[tensor]
        old, loops = stage._require_compute("rfactor"), stage._loops
        reducing = [leaf for leaf in loops.leaves if leaf._reduces]
        if not stage._leaf(axis)._reduces:
            raise ScheduleError(
                f"rfactor takes a reduction loop of {old.name}, not {axis}; it has "
                + listing(reducing)
            )
        if factor_axis not in range(-len(old.axis) - 1, len(old.axis) + 1):
            raise ScheduleError(f"factor_axis must be from 0 to {len(old.axis)}")
        position = factor_axis % (len(old.axis) + 1)
        bounds = const(0), loops.extent(axis)
        part, total = IterVar(axis.name, bounds), IterVar(f"{axis.name}.v", bounds, reduces=True)

        def with_factor(items: Sequence[Any], item: object) -> list[Any]:
            return [*items[:position], item, *items[position:]]

        shape = old.output(0).shape
        op = ComputeOp(
            f"{old.name}.rf", with_factor(shape, bounds[1]), with_factor(old.axis, part), old.body
        )
        op.reduce_axis = [leaf for leaf in reducing if leaf is not axis]
        partial = self._add(op, "rfactor", stage, "global", (loops, axis))
        # tvmfront stores the factor first, wherever its loop runs.
        partial._loops.roots = [part, *old.axis, *op.reduce_axis]

        reduction = old.body[0]._args[0]._attr._replace(axes=(total,))
        terms = [each(*with_factor(old.axis, total)) for each in op._outputs]
        node = PrimExpr("reduce", terms[0].dtype, (*terms, const(True), total), reduction)
        body = [PrimExpr("result", term.dtype, (node,), n) for n, term in enumerate(terms)]
        stage._becomes(ComputeOp(old.name, shape, old.axis, body))
        return one_or_all(op)

    def normalize(self) -> Schedule:
        """Building does this, so it is the same schedule."""
        return self

    def _add(self, op: ComputeOp, directive: str, source: Stage, scope: str, detail: Any) -> Stage:
        made = Stage(op, self, source._in_scan)
        made.set_scope(scope)
        self._stages[op] = made
        self.stages.insert(self.stages.index(source) + (directive == "cache_read"), made)
        self._rewrites.append(Rewrite(directive, source, made, detail, user_location()))
        return made

    def __repr__(self) -> str:
        return f"schedule({listing(op.name for op in self.outputs)})"


def create_schedule(ops: Operation | Sequence[Operation]) -> Schedule:
    """A schedule of `C.op`, or of a list of operations, with every stage at root."""
    given = as_list(ops)
    if not given or not all(isinstance(op, Operation) for op in given):
        raise ScheduleError(f"create_schedule takes operations, such as C.op, not {describe(ops)}")
    return Schedule(given)


def _count(value: Any, what: str) -> int:
    number = value._attr if isinstance(value, PrimExpr) and value._op == "const" else value
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, PrimExpr) or not hasattr(number, "__index__") or number < 1:
        raise ScheduleError(
            f"{what} must be a positive constant, not {describe(value)}. To divide a run-time "
            "extent into equal parts, use nparts="
        )
    return int(number)


def _scope(scope: object) -> str:
    if not isinstance(scope, str) or scope not in _SCOPES:
        raise ScheduleError(f"{describe(scope)} is not a scope; use global, shared or local")
    return _SCOPES[scope]


def _picks_first_thread(predicate: object) -> bool:
    if not isinstance(predicate, PrimExpr) or predicate._op not in ("&", "=="):
        return False
    if predicate._op == "&":
        return all(map(_picks_first_thread, predicate._args))
    thread, number = sorted(predicate._args, key=lambda arg: arg._op == "const")
    return getattr(thread, "thread_tag", "").startswith("threadIdx") and bool(number == 0)
