"""What can be searched: the automatic scheduler's choices, or the knobs of a user's function."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..ast.fingerprint import fingerprint
from ..ast.signature import Signature
from ..base.errors import Error, TuningError, describe
from ..base.target import Target
from ..costs.model import Model
from ..schedules.automatic import complete
from ..schedules.choices import Choices
from ..scheduling.schedule import Schedule
from .processes import Failure, ending, limit_memory

# Picks one of a knob's options, of which the first is the usual one.
Chooser: TypeAlias = Callable[[str, tuple[Any, ...]], Any]


class Point(NamedTuple):
    """The knobs that were asked about, and the saved schedule that their values gave."""

    options: dict[str, tuple[Any, ...]]
    knobs: dict[str, Any]
    steps: str | Failure
    # What the cost model expects of it; 0 for what a function of the user's made.
    cycles: float = 0


Space: TypeAlias = Callable[[Chooser], Point]


def usual(name: str, options: tuple[Any, ...]) -> Any:
    return options[0]


class _Asking(Choices):
    def __init__(self, choose: Chooser) -> None:
        super().__init__()
        self._choose = choose
        self.knobs: dict[str, Any] = {}

    def decide(self, name: str, options: tuple[Any, ...]) -> Any:
        return self.knobs.setdefault(name, self._choose(name, options))


def automatic(empty: Schedule, target: Target) -> Space:
    """`empty` has no directives, and gets none."""

    def realize(choose: Chooser) -> Point:
        choices = _Asking(choose)
        try:
            schedule = complete(empty._emptied(), target, choices)
        except Error as error:
            return Point(choices.offered, choices.knobs, Failure("illegal", str(error)))
        groups = Model(schedule, target).of_each_group()
        cycles = sum(each.cycles for each in groups.values())
        return Point(choices.offered, choices.knobs, schedule.to_json(), cycles)

    return realize


def checked_knobs(knobs: object) -> dict[str, tuple[Any, ...]]:
    if not isinstance(knobs, Mapping) or not all(isinstance(name, str) for name in knobs):
        raise TuningError(
            f'a schedule function needs knobs such as {{"tile": [8, 16]}}, not {describe(knobs)}'
        )
    checked = {}
    for name, values in knobs.items():
        given = values.tolist() if hasattr(values, "tolist") else values
        try:
            if isinstance(given, str) or not isinstance(given, Sequence) or not given:
                raise TypeError
            # By their text, since 1, 1.0 and True are equal.
            checked[name] = tuple({json.dumps(x, allow_nan=False): x for x in given}.values())
        except (TypeError, ValueError):
            raise TuningError(
                f"knob {name} must be a list of numbers, text, bools or tuples of those, not "
                + describe(values)
            ) from None
    return checked


def steps_of(schedule: Schedule) -> str:
    for name in schedule._micro_kernels:
        raise TuningError(
            f"records hold no code, so a schedule with the micro-kernel {name} cannot be tuned"
        )
    return schedule.to_json()


def of_function(
    function: Callable[..., Any],
    options: dict[str, tuple[Any, ...]],
    signature: Signature,
    seconds: float,
    memory: int,
) -> Space:
    program = fingerprint(signature)

    def steps_for(knobs: dict[str, Any]) -> str:
        made = returned_schedule(function(**knobs))
        if fingerprint(Signature(made.outputs, signature.inputs)) != program:
            raise TuningError("it schedules another program than the first values of the knobs do")
        return steps_of(made)

    def realize(choose: Chooser) -> Point:
        knobs = {name: choose(name, values) for name, values in options.items()}
        return Point(options, knobs, _in_a_fork(lambda: steps_for(knobs), seconds, memory))

    return realize


def returned_schedule(value: object) -> Schedule:
    if not isinstance(value, Schedule):
        raise TuningError(f"a schedule function must return a tv.Schedule, not {describe(value)}")
    return value


def _in_a_fork(work: Callable[[], str], seconds: float, memory: int) -> str | Failure:
    """Only a fork has a notebook's functions, and is safe from their crashes and endless loops."""
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About other threads, which the child has no need of.
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(int(seconds) + 2)  # In case the parent is killed.
            limit_memory(memory)
            with open(writing, "w") as pipe:
                json.dump(_attempt(work), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading) as pipe:
            waiting = select.poll()
            waiting.register(pipe, select.POLLIN)
            if not waiting.poll(seconds * 1000):
                return Failure("timeout", f"the schedule function took over {seconds:g} s")
            text = pipe.read()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not text:
        return Failure("crashed", f"the schedule function {ending(code)}")
    status, answer = json.loads(text)
    return Failure(status, answer) if status else str(answer)


def _attempt(work: Callable[[], str]) -> tuple[str, str]:
    try:
        return "", work()
    except Error as error:
        return "illegal", str(error)
    except BaseException as error:
        return "failed", f"the schedule function raised {type(error).__name__}: {error}"
