"""`tvm.lower` and `tvm.build`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvmfront as tv

from ..base.errors import BuildError, ScheduleError, describe
from .expressions import Var
from .missing import explaining_missing
from .modules import POSITION, Convention, Module
from .replay import replay
from .stages import Schedule
from .target import Target
from .tensors import PlaceholderOp, Tensor
from .translation import Inputs


@explaining_missing("IRModule")
class Lowered(str):
    """A schedule's loops, as text. `tvm.build` also takes it in place of a schedule."""

    schedule: tv.Schedule
    _source: tuple[tv.Schedule, list[Any], Convention, str] | None

    def __repr__(self) -> str:
        return str(self)

    script = astext = __repr__

    def show(self) -> None:
        print(self)

    def __getitem__(self, key: Any) -> str:
        """It has one function, by any name."""
        return self if isinstance(key, str) else str(self)[key]


def lower(
    inp: Schedule,
    args: Sequence[Tensor | Var] | None = None,
    name: str = "main",
    binds: object = None,
    simple_mode: bool = False,
) -> Lowered:
    """The loops that `inp` makes. The result's `schedule` is the same as a `tv.Schedule`."""
    given = _arguments(inp, args or [], binds)
    is_function = any(map(_is_output, given))
    if not is_function:
        given += [op.output(n) for op in inp.outputs for n in range(op.num_outputs)]
    schedule, inputs, convention = _translate(inp, given)
    try:
        text = str(schedule)
    except ScheduleError:  # Tutorials print GPU schedules that are half written.
        text = schedule.to_text("cpu")
    lowered = Lowered(text)
    lowered.schedule = schedule
    lowered._source = (schedule, inputs, convention, name) if is_function else None
    return lowered


def build(
    inputs: Schedule | Lowered,
    args: Sequence[Tensor | Var] | None = None,
    target: Any = None,
    target_host: object = None,
    name: str | None = "default_function",
    binds: object = None,
) -> Module:
    """Compiles a function of `args`, which list the inputs, outputs and scalars in any order."""
    if isinstance(inputs, Lowered) and inputs._source:
        schedule, parameters, convention, title = inputs._source
    else:
        schedule, parameters, convention = _translate(inputs, _arguments(inputs, args, binds))
        title = name or "default_function"
    chosen = Target(target or Target.current() or "llvm")
    machine = chosen._machine()

    def export(path: str) -> str:
        return tv.export({title: (schedule, parameters)}, path, chosen._exported())

    module = Module(
        title, convention, lambda: tv.build(schedule, parameters, machine, title), export
    )
    if machine.kind == "cpu" and machine != tv.Target.host():
        schedule.to_text(machine)  # It can only be exported, but its errors should come now.
    else:
        module._get_kernel()
    return module


def _is_output(arg: Tensor | Var) -> bool:
    return isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)


def _arguments(schedule: object, args: object, binds: object) -> list[Tensor | Var]:
    if not isinstance(schedule, Schedule):
        raise BuildError(
            f"expected one schedule from te.create_schedule, not {describe(schedule)}; tv.export "
            "puts several kernels in a library"
        )
    if binds:
        raise BuildError("binds= is not supported; pass the tensors themselves as arguments")
    if not isinstance(args, list | tuple):
        raise BuildError(f"args must be a list of tensors and te.var, not {describe(args)}")
    added = {rewrite.made for rewrite in schedule._rewrites}
    for n, arg in enumerate(args):
        if not isinstance(arg, Tensor) and getattr(arg, "_op", None) != "var":
            raise BuildError(f"an argument is a tensor or a te.var, not {describe(arg)}")
        if any(arg is earlier for earlier in args[:n]):
            raise BuildError(f"{arg.name} is listed twice among the arguments")
        if _is_output(arg) and (schedule[arg] in added or schedule[arg].origin_op is not arg.op):
            raise BuildError(
                f"{arg.name} exists only in its schedule; list a tensor from te.compute instead"
            )
    return list(args)


def _translate(old: Any, args: Sequence[Any]) -> tuple[tv.Schedule, list[Any], Convention]:
    outputs = list(filter(_is_output, args))
    if not outputs:
        raise BuildError("the arguments must include an output: a tensor from te.compute")
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    sizes = Inputs(tensors, {}).sizes.intersection(args)
    is_usual = not sizes and all(map(_is_output, args[-len(outputs) :]))
    suffixes = {} if is_usual else {arg: POSITION.format(n) for n, arg in enumerate(args)}
    inputs = Inputs(tensors, suffixes)
    schedule = replay(old, outputs, inputs)
    parameters = [inputs[arg] for arg in args if not _is_output(arg) and arg not in sizes]
    names = [[x.name for x in each] for each in (parameters, outputs, [inputs[x] for x in sizes])]
    return schedule, parameters, Convention(*names)
