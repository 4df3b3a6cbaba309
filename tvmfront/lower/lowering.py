"""From a recipe to loop IR: the code of each group, and a driver that calls the groups."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.definition import Check, Field
from ..analysis.term import Term, Var, const, make, walk
from ..ast.signature import Signature
from ..ast.table import Op
from ..ast.tensor import Tensor
from ..base.target import Target
from ..planning.groups import Group, groups_of, preconditions_as_stages, prepared_groups
from ..planning.homes import Homes
from ..planning.plan import Plan
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe
from .emit.frame import Frame, from_word
from .emit.memory import Buffers, in_sequence
from .emit.notes import TASK, note_sizes, note_tasks_and_memory, timed_stages
from .emit.programs import stages_at_root
from .emit.variants import chosen_variant
from .ir import (
    Allocate,
    Block,
    Buffer,
    If,
    Let,
    Pointer,
    RunGroup,
    Statement,
    Store,
    all_terms,
    scoped,
    statements,
    transform,
)
from .pieces import Piece
from .pipeline import Code, Linkage, finished, optimized

# The words that start a group's frame: the runtime's numbers for its first parallel body and its
# first device function, and the address of its workspace. Then come the numbers of its checks and
# of its stages' notes, its variables, and its arrays.
_HEADING = 3
_NUMBERS = (0, 2**30)


class Linked(NamedTuple):
    """Where a group's code is in a kernel."""

    symbol: str
    first_task: int
    first_device_function: int
    workspace_bytes: int


class Outline:
    """A kernel, cut into groups."""

    def __init__(self, recipe: Recipe, target: Target, freestanding: bool) -> None:
        self.recipe, self.target, self.freestanding = recipe, target, freestanding
        self.cuts = [_Cut(each.schedule, recipe.signature, target) for each in recipe.variants]
        wanted = [field for cut in self.cuts for field in cut.constants]
        # What the kernel's frame ends with: arrays that the program has, and prepared results.
        self.constants = list(dict.fromkeys(map(constant_of, wanted)))
        self.frame: Frame = self.cuts[0].place(recipe, self.constants, None, 0)
        for n, cut in enumerate(self.cuts[1:], 1):
            before = sum(len(each.plan.schedule.live) for each in self.cuts[:n])
            cut.place(recipe, self.constants, self.frame, before)
        self.pieces = [x for cut in self.cuts for x in (*cut.pieces.values(), *cut.checks)]
        self.prepared = [piece for cut in self.cuts for piece in cut.prepared]

    @property
    def has_procedures(self) -> bool:
        return any(cut.plan.nests for cut in self.cuts)

    def driver(self, linked: Mapping[str, Linked], first_task: int, first_device: int) -> Code:
        """Its functions are the one that checks sizes, the kernel, then procedures' tasks."""
        frame, profiled = self.frame, self.recipe.profiled
        bodies = [cut.calls(linked, profiled) for cut in self.cuts]
        tests = [cut.frame.has_its_sizes() for cut in self.cuts]
        body = chosen_variant(
            frame.buffer, tests, [x.samples for x in self.recipe.variants], bodies
        )
        if profiled:
            body = (*note_sizes(frame.buffer, len(frame.signature.sizes)), *body)
        workspace = frame.workspace() if self.freestanding else None
        linkage = Linkage(frame.buffer, const(first_task), const(first_device), workspace)
        code = finished(body, self.target, linkage)
        shapes = finished(frame.shapes(), self.target._host, linkage).functions
        return code._replace(functions=shapes + code.functions)


def constant_of(field: Field) -> Tensor | Field:
    """Variants share the program's own constants, and each prepares its own."""
    return field.tensor if field.is_given_constant and field.tensor is not None else field


def group_code(piece: Piece, profiled: str, freestanding: bool) -> Code:
    plan, frame = Plan(piece.schedule, piece.target, piece.stages), Buffer("frame", "int64")
    words = (frame.at(const(n)) for n in itertools.count())
    unpack: list[Statement] = []

    def number(name: str, span: tuple[int, int] | None = _NUMBERS) -> Var:
        unpack.append(let := Let(Var(name, span, outermost=True), next(words)))
        return let.var

    tasks, functions, workspace = number("tasks"), number("functions"), number("workspace", None)
    sites = {site: number("site") for site in piece.sites}
    notes = {stage: number("stage", None) for stage in piece.stages if profiled}
    unpack += [Let(var, from_word(next(words), var.dtype)) for var in piece.variables]
    scope, buffers = "" if piece.target.kind == "cpu" else "global", dict[Field, Buffer]()
    for field in piece.arrays:
        buffer = buffers.setdefault(piece.home(field), Buffer(field.name, field.dtype, scope=scope))
        buffers[field] = buffer
        unpack.append(Pointer(buffer, next(words)))

    nested, memory = profiled == "nested", Buffers(plan, buffers, piece.arrays)
    timed = {nest: notes[nest.stage] for nest in timed_stages(plan, nested) if profiled}
    body = in_sequence(memory, stages_at_root(plan, memory, timed))
    body = transform(body, lambda x: [x._replace(site=sites[x.site]) if type(x) is Check else x])
    body = optimized((*unpack, *body), piece.target)
    if profiled:
        body = note_tasks_and_memory(body, {x.stage: n for x, n in timed.items()}, nested)
    linkage = Linkage(frame, tasks, functions, workspace if freestanding else None)
    return finished(body, piece.target, linkage)


class _Cut:
    """One of a kernel's schedules."""

    def __init__(self, schedule: Schedule, signature: Signature, target: Target) -> None:
        spec = schedule._frozen()
        groups = groups_of(spec, target)
        runs_here = target.kind == "cpu" and not Target.host()._lacks(target)
        self._host = target if runs_here else Target(arch=Target.host().arch)
        early = prepared_groups(spec, groups, runs_here)
        self._early, self.groups = early, [each for each in groups if each not in early]
        field = spec.program.field
        lives_in = {field(x): field(y) for x, y in signature.lives_in.items()}
        self._homes = Homes(spec, self.groups, lives_in)
        assert all(self._homes.of(output) is source for source, output in lives_in.items())
        # Procedures are lowered with the driver, since they share the program's checks. So are the
        # parts that go straight into their places.
        self._with_driver = {
            each: None
            for each in self.groups
            if each[-1].definition.call or self._homes.direct.keys() & each[-1].definition.fields
        }
        self.plan = Plan(spec, target, [stage for each in self._with_driver for stage in each])
        made = {x for each in early for x in each[-1].definition.fields}
        read = (x for each in self.groups for stage in each for x in spec.live[stage].inputs())
        self.constants = [x for x in read if x in made or x.is_given_constant]
        self.pieces: dict[Group, Piece] = {}
        self.prepared: list[Piece] = []
        checking = preconditions_as_stages(spec.program)
        self.checks = [Piece(checking, (x,), target._host, {}, {}) for x in checking.live]

    def place(
        self, recipe: Recipe, constants: Sequence[Tensor | Field], first: Frame | None, before: int
    ) -> Frame:
        """Earlier variants have `before` stages."""
        spec, target = self.plan.schedule, self.plan.target
        frame = self.frame = Frame(self.plan, recipe.signature, first, constants)
        self._notes = {stage: const(n) for n, stage in enumerate(spec.live, before)}
        for group in self.groups:
            if group not in self._with_driver:
                self.pieces[group] = Piece(spec, group, target, frame.strides, self._homes.first)
        self.prepared = [Piece(spec, group, self._host, {}, {}) for group in self._early]
        return frame

    def calls(self, linked: Mapping[str, Linked], profiled: str) -> Block:
        plan, frame, arguments = self.plan, self.frame, Buffer("arguments", "int64")
        memory = Buffers(plan, frame.buffers, frame.strides, self._homes)
        timed = {nest: self._notes[nest.stage] for nest in plan.root.producers if profiled}
        stages = (nest.stage for nest in plan.root.producers)
        own = dict(zip(stages, stages_at_root(plan, memory, timed), strict=True))
        call = functools.partial(self._call, memory, arguments, linked, bool(profiled))
        own |= {x[-1]: (x[-1].definition.fields, call(piece)) for x, piece in self.pieces.items()}
        steps = [own[stage] for group in self.groups for stage in group if stage in own]
        checks = zip(plan.program.preconditions, self.checks, strict=True)
        body = (*(If(x.suspect, call(piece)) for x, piece in checks), *in_sequence(memory, steps))
        body = optimized((*_needed(frame.unpack, body), *body), plan.target)
        if profiled:
            body = note_tasks_and_memory(body, self._notes, profiled == "nested")
        places = (x.places[0] for x in statements(body) if isinstance(x, Store))
        last = max((x.args[1].attr for x in places if x.attr is arguments), default=0)
        return scoped([Allocate(arguments, (const(last + 1),))], body)

    def _call(
        self,
        memory: Buffers,
        arguments: Buffer,
        linked: Mapping[str, Linked],
        profiled: bool,
        piece: Piece,
    ) -> Block:
        code, given = linked[piece.key], self.frame.words
        workspace = Buffer(piece.stages[-1].name, "uint8")

        def address(buffer: Buffer) -> Term:
            return given.get(buffer) or make(Op.ADDRESS, "int64", attr=buffer)

        words = [const(code.first_task), const(code.first_device_function)]
        words += [address(workspace) if code.workspace_bytes else const(0)]
        words += [site + self.frame.first_site for site in piece.sites]
        words += [self._notes.get(stage, const(TASK)) for stage in piece.stages if profiled]
        words += [given[var] for var in piece.variables]
        words += [address(memory.buffer(field)) for field in piece.arrays]
        stores = (Store((arguments.at(const(n)),), (word,)) for n, word in enumerate(words))
        body: Block = (*stores, RunGroup(code.symbol, arguments))
        if not code.workspace_bytes:
            return body
        return scoped([Allocate(workspace, (const(code.workspace_bytes),))], body)


def preparation_words(first_task: int) -> list[int]:
    """What the frame of a prepared group has before its arrays."""
    return [first_task, *[0] * (_HEADING - 1)]


def _needed(unpack: Block, body: Block) -> list[Statement]:
    """Most arguments are only passed on, word for word."""
    used = {x.attr if x.op in (Op.LOAD, Op.ADDRESS) else x for x in walk(all_terms(body))}
    return [x for x in unpack if isinstance(x, Let | Pointer) and x[0] in used]
