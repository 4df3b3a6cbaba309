"""`tv.Schedule`: the stages of a program, and the directives applied to them."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..analysis.algebra import ReadRewriter, Substitution, select
from ..analysis.definition import Definition, Field
from ..analysis.program import Program
from ..analysis.term import Term, Var, accesses, const
from ..ast.expr import Variable, as_index
from ..ast.extend import Extended
from ..ast.reductions import as_tuple
from ..ast.signature import checked_outputs, checked_sizes, operations, sizes_in
from ..ast.table import Op
from ..ast.tensor import Operation, Tensor
from ..base.errors import CallError, ScheduleError, describe, listing, user_location
from ..base.graph import postorder
from ..base.instructions import INSTRUCTIONS
from ..base.notebook import Section, as_html
from ..base.target import Target
from ..directives import rewrites, running_softmax, running_totals, steps
from ..directives.dot_products import SumOfProducts
from ..directives.inlining import ScheduleSpec, reaching
from ..directives.loops import Loop
from ..directives.micro_kernels import BUILT_IN, MicroKernel
from ..directives.summary import Summary
from ..runtime.devices import TargetLike, resolve
from .journal import Journal
from .loop_state import Namer
from .stage import LoopLike, Stage, StageLike, _count

SCOPES = ("global", "shared", "local")


class Schedule:
    """How to compute `outputs`. It changes their speed, never their values.

    Every stage starts at root, with serial loops. `s[T]` is the stage of tensor `T`, and
    `print(s)` shows the loops.
    """

    def __init__(
        self,
        outputs: Tensor | Sequence[Tensor],
        *,
        sizes: Mapping[str, int] | None = None,
        fixed: Mapping[str, int] | None = None,
    ) -> None:
        """`sizes` are typical ones, for schedule functions to decide by. They bind nothing.

        The sizes in `fixed` are constants here. At others, a kernel runs the automatic schedule.
        """
        given = checked_outputs(outputs)
        program = Program(given, fixed=_checked_sizes(given, fixed))
        self._start(program, _checked_sizes(given, sizes))

    @staticmethod
    def _of(program: Program, sizes: Mapping[str, int] | None = None) -> Schedule:
        schedule = Schedule.__new__(Schedule)
        schedule._start(program, sizes or {})
        return schedule

    def _emptied(self) -> Schedule:
        return Schedule._of(self._program, self._typical)

    def _start(self, program: Program, sizes: Mapping[str, int]) -> None:
        known = [(x.name, var) for x, var in program.parameters.items() if x._op is Op.SIZE]
        self._at_sizes = Substitution({var: const(sizes[x]) for x, var in known if sizes.get(x)})
        self._outputs, self._program, self._typical = program.tensors, program, sizes
        self._journal = Journal()
        self._steps = [steps.Step(steps.FIX, x, (n,)) for x, n in sorted(program.fixed.items())]
        self._stages: list[Stage] = []
        self._micro_kernels: dict[str, MicroKernel] = {}
        self._fields: dict[str, Field] = {}
        self._by_tensor: dict[Tensor, Field] = {}
        self._unused_name, self._output_fields = Namer(self._fields), set(program.outputs)
        # These spare each directive a search of all the stages.
        self._makers: dict[Field, Stage] = {}
        self._read_by: defaultdict[Field, dict[Stage, None]] = defaultdict(dict)
        self._owned: dict[Field, list[Stage]] = {}
        self._ever_placed: dict[Loop, list[Stage]] = {}
        self._constants: set[Field] = set()
        self._snapshot: tuple[int, ScheduleSpec] | None = None
        # Outputs are named first, so that they keep their names if others share them.
        given = [op.outputs[0] for op in operations(self._outputs) if not op.is_computed]
        stored = [self._program.field(t) for t in given if t._op.kind != "state"]
        made = {id(d): self._new_stage(d) for d in reversed(self._program.definitions)}
        self._stages = [made[id(definition)] for definition in self._program.definitions]
        self._constants.update(field for field in stored if field.is_given_constant)
        for stage in self._stages:
            self._note_if_constant(stage)
            if owner := stage._spec.definition.owner:
                self._owned.setdefault(owner, []).append(stage)
        for field in stored:
            self._name_field(field, field.name)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._outputs

    @property
    def fixed(self) -> dict[str, int]:
        return dict(self._program.fixed)

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Every stage, producers first."""
        return tuple(stage for stage in self._stages if stage._spec.definition.fields)

    def summaries(self) -> dict[Stage, Summary]:
        """The stages that have loops, each as it is once those that are inlined are written in."""
        stages, found = {stage.name: stage for stage in self._stages}, {}
        for spec, definition in self._frozen().live.items():
            stage, as_written = stages[spec.name], definition is spec.definition
            found[stage] = stage.summary if as_written else stage._summarize(definition)
        return found

    def is_constant(self, tensor: StageLike) -> bool:
        """Whether it is a constant, or is made from constants alone and is not much larger.

        At root, such a stage runs once, when the kernel is built.
        """
        return self._field(tensor) in self._constants

    def _frozen(self) -> ScheduleSpec:
        """The schedule as it is now, for the planner."""
        if self._snapshot is None or self._snapshot[0] != len(self._steps):
            specs = [stage._spec for stage in self._stages]
            self._snapshot = len(self._steps), ScheduleSpec(self._program, specs, self._typical)
        return self._snapshot[1]

    def __getitem__(self, key: StageLike) -> Stage:
        if isinstance(key, Stage) and key._schedule is self:
            return key
        field = self._field(key)
        if field not in self._makers:
            raise ScheduleError(
                f"{field.name} is not computed, so it has no stage; s.cache_read makes a copy of "
                f"it that has. The stages are {listing(stage.name for stage in self.stages)}"
            )
        return self._makers[field]

    def cache_read(
        self,
        tensor: StageLike,
        scope: str,
        readers: StageLike | Sequence[StageLike],
        along: LoopLike | None = None,
    ) -> Tensor:
        """A new tensor that copies `tensor`, which `readers` then read instead.

        Place it with `compute_at` and pack it with `layout`. With `along`, an axis of the one
        reader, only the reads that use that axis are of the copy.
        """
        field, stages = self._field(tensor), [self[reader] for reader in as_tuple(readers)]
        if along is not None and len(stages) != 1:
            raise ScheduleError(f"cache_read with along= takes one reader, not {len(stages)}")
        axes = [] if along is None else [stages[0]._axis(along)]
        var = stages[0]._spec.ranges[axes[0]].var if axes else None

        def is_chosen(read: Term) -> bool:
            return read.attr is field and (var is None or var in read.free)

        _check_scope(scope)
        chosen = dict(x for reader in stages for x in self._reading(reader, field, var, is_chosen))
        if not chosen:
            raise ScheduleError(f"cache_read needs at least one reader of {field.name}")
        source = self._makers[field]._spec.definition.axes if field in self._makers else ()
        copy = rewrites.copy_of(field, scope, [each.var.name for each in source])
        redirect = ReadRewriter(
            lambda x: copy.fields[0].read(x.args[1:], x.args[0]) if is_chosen(x) else x
        )
        for stage, definition in chosen.items():
            with self._redefining(stage):
                stage._change(definition=definition.rewritten(redirect))
        made = self._add(copy, min(chosen, key=self._stages.index), scope)
        names = [stage.name for stage in stages]
        return self._made_by(made, "cache_read", field.name, scope, names, *map(str, axes))

    def cache_write(self, tensor: StageLike, scope: str) -> Tensor:
        """A new tensor that does the work of `tensor`, reduction included, which then copies it."""
        stage = self[tensor]
        stage._require_loops("cache_write")
        _check_scope(scope)
        if stage._spec.definition.time is not None:
            raise ScheduleError(
                f"cache_write does not apply to the scan {stage.name}, which reads what it writes; "
                "copy it with tv.compute and place the scan with compute_at"
            )
        untouched = set(stage.reduce_axes) <= set(stage.loops)
        stage._require_free("cache_write", stage.reduce_axes, untouched)
        work, rest = rewrites.written_through(stage._spec, scope)
        with self._redefining(stage):
            stage._keep_spatial_loops(rest, None)
        made = self._add(work, stage, scope)
        return self._made_by(made, "cache_write", stage.name, scope)

    def rfactor(self, tensor: StageLike, axis: LoopLike) -> Tensor:
        """A new tensor of partial results, one for each iteration of the reduction loop `axis`.

        `axis` becomes its first dimension, which can run in parallel; `tensor` then reduces that.
        """
        stage = self[tensor]
        loop = stage._loop(axis)
        loops = [each for each in stage.loops if each._reduces]
        if stage._spec.definition.reducer is None or loop not in loops:
            raise ScheduleError(
                f"rfactor takes a reduction loop of {stage.name}, not {loop}; it has: "
                + listing(loops)
            )
        stage._require_free("rfactor", loops, True)
        # The parts of the outermost loop are runs of terms, and stay in order.
        stage._require_laws(f"rfactor {loop}", reorders=loop is not loops[0])
        partial, total = rewrites.factored(stage._spec, loop)
        with self._redefining(stage):
            stage._keep_spatial_loops(total, loop)
        return self._made_by(self._add(partial, stage), "rfactor", stage.name, loop.name)

    def split_scan(self, tensor: StageLike, factor: int) -> tuple[Tensor, ...]:
        """Cuts a running sum, maximum or minimum into parts that do not wait for each other.

        Returns the new tensors: the terms, the total of each part of `factor` steps, the running
        total of those, and the running total within each part. `tensor` joins the last two.
        """
        stage, count = self[tensor], _count(factor, "a part's steps")
        with stage._rewriting(f"use split_scan on {stage.name}"):
            added, rest = running_totals.in_parts(stage._spec.definition, count)
        return self._in_parts(stage, added, rest, steps.Step("split_scan", stage.name, (count,)))

    def split_softmax(self, tensor: StageLike, factor: int) -> tuple[Tensor, ...]:
        """Has a sum that is weighted by a softmax, as in attention, take `factor` terms at a time.

        Returns the new tensors: the scores, and for each part its largest score, its weights, their
        sum, and its weighted sum. `tensor` reduces over the parts, and rescales them as it goes.
        """
        stage, count, makers = self[tensor], _count(factor, "a part's terms"), self._makers
        with stage._rewriting(f"use split_softmax on {stage.name}"):
            added, rest = running_softmax.in_parts(
                stage._spec.definition,
                count,
                lambda field: makers[field]._spec.definition if field in makers else None,
            )
        return self._in_parts(stage, added, rest, steps.Step("split_softmax", stage.name, (count,)))

    def _in_parts(
        self, stage: Stage, added: Sequence[Definition], rest: Definition, step: steps.Step
    ) -> tuple[Tensor, ...]:
        with self._redefining(stage):
            stage._keep_axes(rest)
        made = [self._add(each, stage) for each in added]
        self._note(step)
        return tuple(map(self._tensor_for, made))

    def use_instruction(
        self, tensor: StageLike, axis: LoopLike, instruction: str, along: LoopLike | None = None
    ) -> tuple[Tensor, ...]:
        """Has a sum of products take the terms of `axis` a word at a time, with `instruction`.

        Returns the new tensors: the operands in words, and any sums that correct the total. If
        either factor could be the one to be summed, that is a constant, or else uses `along`.
        """
        stage = self[tensor]
        loop = stage._loop(axis)
        if not isinstance(instruction, str) or instruction not in INSTRUCTIONS:
            raise ScheduleError(
                f"{describe(instruction)} is not an instruction; use one of {listing(INSTRUCTIONS)}"
            )
        axes = [] if along is None else [stage._axis(along)]
        try:
            products, variables = (
                self._products(stage, loop),
                [stage._spec.ranges[x].var for x in axes],
            )
            added, definition = products.rewritten(INSTRUCTIONS[instruction], variables)
        except ScheduleError as error:
            raise ScheduleError(
                f"cannot use {instruction} on {loop} of {stage.name}: {error}"
            ) from None
        with self._redefining(stage):
            stage._change(definition=definition)
        made = [self._add(each, stage) for each, _ in added]
        for each, source in added:
            if each._replace(values=(source,)).is_constant(self._constants):
                self._constants.update(each.fields)
        args = loop.name, instruction, *map(str, axes)
        self._note(steps.Step("use_instruction", stage.name, args))
        return tuple(map(self._tensor_for, made))

    def instructions_for(
        self,
        tensor: StageLike,
        axis: LoopLike,
        target: TargetLike = "cpu",
        inlining: Sequence[StageLike] = (),
    ) -> tuple[str, ...]:
        """Those that `target` has and `use_instruction` would accept, fastest first.

        It answers as if the stages in `inlining` had been inlined.
        """
        stage, machine = self[tensor], resolve(target)
        loop, inlined = stage._loop(axis), [self[each] for each in as_tuple(inlining)]
        for each in inlined:
            each._require_inlinable()
        try:
            return self._products(stage, loop, inlined).instructions_on(machine)
        except ScheduleError:
            return ()

    def _products(self, stage: Stage, loop: Loop, inlined: Sequence[Stage] = ()) -> SumOfProducts:
        def expanded(read: Term) -> Term:
            maker = self._makers.get(read.attr)
            if maker is None or (maker._spec.placement != "inline" and maker not in inlined):
                return read
            own = maker._spec.definition
            value = rewriter(own.values[own.fields.index(read.attr)])
            return select(read.args[0], value, const(0, read.dtype))

        if loop not in stage.reduce_axes:
            whole = listing(x for x in stage.reduce_axes if x in stage.loops) or "none"
            raise ScheduleError(f"it needs a whole axis of the reduction, and there are: {whole}")
        rewriter = ReadRewriter(expanded)
        definition, depth = stage._spec.definition, stage._spec.ranges[loop]
        return SumOfProducts(definition, depth, rewriter, self._constants)

    def __str__(self) -> str:
        bound = any(step.directive == "bind" for step in self._steps)
        return self.to_text(Target(arch="sm_80") if bound else "cpu")

    def to_text(self, target: TargetLike) -> str:
        """The loops that `target` would run, or a ScheduleError if it cannot."""
        # A build that hits the cache is spared these imports.
        from ..planning.plan import Plan
        from ..planning.printing import loops_text

        return loops_text(Plan(self, resolve(target)))

    def __repr__(self) -> str:
        return f"<schedule of {listing(t.name for t in self._outputs)}: {len(self._steps)} steps>"

    def _repr_html_(self) -> str:
        directives = Section("Directives", self.to_python, is_open=False)
        return as_html(repr(self)[1:-1], [Section("Loops", self.__str__), directives])

    def __reduce__(self) -> tuple[Any, ...]:
        saved = self._outputs, self.to_json(), [*self._micro_kernels.values()]
        return Schedule.from_json, saved

    def to_json(self) -> str:
        """The directives so far, in a versioned format that `Schedule.from_json` replays."""
        return steps.to_json(self._steps)

    def to_python(self) -> str:
        """The directives so far, as the source of a function `schedule(s)`."""
        return steps.to_python(self._steps)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_json()` to a file. An earlier file survives if the writing fails."""
        from ..base.files import write_atomically

        try:
            write_atomically(os.path.realpath(path), self.to_json().encode())
        except (OSError, TypeError, ValueError) as error:
            raise ScheduleError(f"cannot save the schedule to {path}: {error}") from None

    @staticmethod
    def from_json(
        outputs: Tensor | Sequence[Tensor],
        text: str | bytes,
        micro_kernels: Sequence[MicroKernel] = (),
    ) -> Schedule:
        """Replays saved directives on `outputs`, whose tensors and axes have the same names.

        A saved schedule holds no code, and only names the `micro_kernels` that it uses.
        """
        saved = steps.from_json(text)
        schedule = Schedule(outputs, fixed=steps.fixed_by(saved) or None)
        for number, step in enumerate(saved, 1):
            try:
                schedule._replay(step, micro_kernels)
            except ScheduleError as error:
                raise ScheduleError(f"step {number}, {step.python()}: {error}") from None
        return schedule

    @staticmethod
    def load(
        outputs: Tensor | Sequence[Tensor],
        path: str | os.PathLike[str],
        micro_kernels: Sequence[MicroKernel] = (),
    ) -> Schedule:
        """`from_json` on a file that `save` wrote."""
        try:
            with open(os.fspath(path), "rb") as file:
                text = file.read()
        except (OSError, TypeError, ValueError) as error:
            raise ScheduleError(f"cannot read a schedule from {path}: {error}") from None
        try:
            return Schedule.from_json(outputs, text, micro_kernels)
        except ScheduleError as error:
            raise ScheduleError(f"{path}: {error}") from None

    def _replay(self, step: steps.Step, micro_kernels: Sequence[MicroKernel] = ()) -> Any:
        """Returns what the directive does."""
        if step.directive == steps.FIX:
            return None
        if step.directive == "tensorize":
            loop, name = step.args
            return self[step.subject].tensorize(loop, _named(name, micro_kernels))
        if step.is_of_stage:
            return getattr(self[step.subject], step.directive)(*step.args)
        return getattr(self, step.directive)(step.subject, *step.args)

    def _name_field(self, field: Field, name: str) -> None:
        field.name = self._unused_name(name)
        self._fields[field.name] = field
        if field.tensor is not None:
            self._by_tensor.setdefault(field.tensor, field)

    def _new_stage(self, definition: Definition, scope: str = "global") -> Stage:
        stage = Stage(self, self._unused_name(definition.name), definition, scope)
        self._note_reads(stage)
        fields = definition.fields
        for n, field in enumerate(fields):
            self._name_field(field, stage.name if len(fields) == 1 else f"{stage.name}.{n}")
            self._makers[field] = stage
        if fields:
            self._fields[stage.name] = fields[0]
        return stage

    def _add(self, definition: Definition, before: Stage, scope: str = "global") -> Stage:
        self._journal.keep(self._unused_name.saved)
        self._journal.keep(self._saved_stages)
        stage = self._new_stage(definition, scope)
        self._stages.insert(self._stages.index(before), stage)
        self._note_if_constant(stage)
        return stage

    def _note(self, step: steps.Step) -> None:
        self._journal.keep(self._saved_steps)
        self._steps.append(step)

    def _saved_steps(self) -> Callable[[], None]:
        count, snapshot = len(self._steps), self._snapshot

        def restore() -> None:
            del self._steps[count:]
            self._snapshot = snapshot

        return restore

    def _saved_stages(self) -> Callable[[], None]:
        tables: list[dict[Any, Any]] = [self._fields, self._by_tensor, self._makers]
        counts = list(map(len, tables))

        def restore() -> None:
            for stage in dict.fromkeys(
                itertools.islice(reversed(self._makers.values()), len(self._makers) - counts[-1])
            ):
                self._stages.remove(stage)
                self._forget_reads(stage)
            for table, count in zip(tables, counts, strict=True):
                while len(table) > count:
                    table.popitem()

        return restore

    def _note_if_constant(self, stage: Stage) -> None:
        definition = stage._spec.definition
        if not stage.is_output and definition.is_constant(self._constants):
            self._constants.update(definition.fields)

    def _made_by(self, stage: Stage, directive: str, subject: str, *args: object) -> Tensor:
        """Records a directive that added `stage`, and returns a tensor that stands for it."""
        self._note(steps.Step(directive, subject, args))
        return self._tensor_for(stage)

    def _tensor_for(self, stage: Stage) -> Tensor:
        field = stage._spec.definition.fields[0]
        extents = [span.extent for span in field.domain]
        shape = tuple(
            as_index(n.attr, "") if n.op is Op.CONST else Variable(Op.SIZE, str(n)) for n in extents
        )
        (field.tensor,) = Operation(
            "schedule", stage.name, shape, [field.dtype], user_location()
        ).outputs
        self._by_tensor[field.tensor] = field
        return field.tensor

    def _field(self, key: object) -> Field:
        if isinstance(key, tuple) and key and isinstance(key[0], Tensor):
            key = key[0]
        if isinstance(key, Stage) and key._schedule is self:
            return key._spec.definition.fields[0]
        if isinstance(key, str) and key in self._fields:
            return self._fields[key]
        if isinstance(key, Tensor) and key in self._by_tensor:
            return self._by_tensor[key]
        if isinstance(key, Extended):
            raise ScheduleError(
                f"tv.extend gives a view, not a stage; use {key.name} itself, or define the "
                "padded tensor with tv.compute"
            )
        raise ScheduleError(
            f"{describe(key)} is not in this schedule, which has {listing(self._fields)}"
        )

    @contextlib.contextmanager
    def _redefining(self, stage: Stage) -> Iterator[None]:
        self._journal.keep(stage._saved)
        self._forget_reads(stage)
        yield
        self._note_reads(stage)

    def _note_reads(self, stage: Stage) -> None:
        for field in stage._spec.definition.inputs():
            self._read_by[field][stage] = None

    def _forget_reads(self, stage: Stage) -> None:
        for field in stage._spec.definition.inputs():
            self._read_by[field].pop(stage, None)

    def _reading(
        self, reader: Stage, field: Field, along: Var | None, is_chosen: Callable[[Term], bool]
    ) -> list[tuple[Stage, Definition]]:
        """Of `reader` and the stages inside it, those that make a chosen read.

        If none does, `reader` may make one through the stages that are inlined in it.
        """

        def chosen(*pairs: tuple[Stage, Definition]) -> list[tuple[Stage, Definition]]:
            return [x for x in pairs if any(map(is_chosen, accesses(x[1].terms())))]

        found = chosen(*((x, x._spec.definition) for x in (*reader._written_inside(), reader)))
        found = found or chosen((reader, self._reaching(reader, field)))
        if not found and along is not None:
            raise ScheduleError(f"no read of {field.name} in {reader.name} uses {along}")
        if not found:
            actual = listing(stage.name for stage in self._readers([field]))
            raise ScheduleError(
                f"{reader.name} does not read {field.name}; its readers are {actual}"
            )
        return found

    def _reaching(self, reader: Stage, field: Field) -> Definition:
        makers = self._makers
        return reaching(reader._spec, field, lambda x: makers[x]._spec if x in makers else None)

    def _is_needed(self, stage: Stage, changed: Stage, definition: Definition) -> bool:
        """Whether `stage` would still have to be computed, once `changed` has that definition."""

        def readers(producer: Stage) -> list[Stage]:
            own = producer._spec.definition.fields
            return [x for field in own for x in self._read_by[field] if x is not changed]

        inputs = set(definition.inputs())
        for each in postorder([stage], readers):
            fields = each._spec.definition.fields
            if each.is_output or not fields or inputs.intersection(fields):
                return True
        return False

    def _readers(self, fields: Sequence[Field]) -> list[Stage]:
        found = {x for field in fields for x in self._read_by[field] if x._spec.definition.fields}
        return sorted(found, key=self._stages.index)

    def _downstream(self, producer: Stage) -> Iterator[Stage]:
        """The stages that depend on `producer`, directly or not, nearest first."""
        found, seen = [producer], {producer}
        for stage in found:
            for field in stage._spec.definition.fields:
                for reader in self._read_by[field]:
                    if reader not in seen and reader._spec.definition.fields:
                        seen.add(reader)
                        found.append(reader)
                        yield reader


def _named(name: str, micro_kernels: object) -> MicroKernel | str:
    found = {x.name: x for x in as_tuple(micro_kernels) if isinstance(x, MicroKernel)}
    if name not in BUILT_IN and name not in found:
        raise ScheduleError(f"it needs the micro-kernel {name}; pass that in micro_kernels=")
    return found.get(name, name)


def _checked_sizes(outputs: Sequence[Tensor], sizes: object) -> dict[str, int]:
    if sizes is None:
        return {}
    nodes = (node for op in operations(outputs) for node in op.nodes())
    try:
        return checked_sizes(sizes_in(nodes), sizes)
    except CallError as error:
        raise ScheduleError(str(error)) from None


def _check_scope(scope: str) -> None:
    if not isinstance(scope, str) or scope not in SCOPES:
        raise ScheduleError(f"{describe(scope)} is not a scope; use one of {listing(SCOPES)}")
