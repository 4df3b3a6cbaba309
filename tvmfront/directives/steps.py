"""A schedule as data: the list of its directives, in JSON and in Python."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..base.errors import ScheduleError, describe, listing
from .micro_kernels import BUILT_IN

FORMAT = "tvmfront.schedule"
VERSION = 1
# Not a directive: these steps come first, and give the sizes that are taken to be constants.
FIX = "fix"

# Each directive's arguments; "..." repeats the one before.
_OF_STAGE: dict[str, tuple[Any, ...]] = {
    "split": (str, int),
    "split_into": (str, int),
    "tile": (str, str, int, int),
    "fuse": (str, ...),
    "reorder": (str, ...),
    "vectorize": (str,),
    "unroll": (str,),
    "parallel": (str,),
    "bind": (str, str),
    "compute_at": (str, str),
    "store_at": (str, str),
    "compute_inline": (),
    "compute_root": (),
    "unroll_reduction": (),
    "absorb": (str,),
    "accumulate_at": (str,),
    "layout": (str,),
    "prefetch": (str, str, int),
    "pipeline": (str, int),
    "tensorize": (str, str),
}
_OF_SCHEDULE: dict[str, tuple[Any, ...]] = {
    "cache_read": (str, list),
    "cache_write": (str,),
    "rfactor": (str,),
    "split_scan": (int,),
    "split_softmax": (int,),
    "use_instruction": (str, str),
    FIX: (int,),
}


class Step(NamedTuple):
    """One directive, with its stage or tensor and its arguments given by name."""

    directive: str
    subject: str
    args: tuple[Any, ...]

    @property
    def is_of_stage(self) -> bool:
        return self.directive in _OF_STAGE

    def python(self) -> str:
        args = [json.dumps(arg, ensure_ascii=False) for arg in (self.subject, *self.args)]
        if self.directive == FIX:
            return f"assert s.fixed[{args[0]}] == {args[1]}"
        if not self.is_of_stage:
            return f"s.{self.directive}({', '.join(args)})"
        rest = self.args if self.directive == "layout" else args[1:]
        is_users = self.directive == "tensorize" and self.args[1] not in BUILT_IN
        if is_users and self.args[1].isidentifier():
            rest = args[1], self.args[1]  # The variable that holds the micro-kernel.
        return f"s[{args[0]}].{self.directive}({', '.join(rest)})"


def fixed_by(steps: Iterable[Step]) -> dict[str, int]:
    return {step.subject: step.args[0] for step in steps if step.directive == FIX}


def to_json(steps: Iterable[Step]) -> str:
    """One step a line, so that saved schedules compare well."""
    rows = ",".join(
        "\n    " + json.dumps({"on": s.subject, "do": s.directive, "args": s.args}) for s in steps
    )
    return f'{{\n  "format": "{FORMAT}",\n  "version": {VERSION},\n  "steps": [{rows}\n  ]\n}}\n'


def to_python(steps: Iterable[Step]) -> str:
    lines = [step.python() for step in steps] or ["pass"]
    return "def schedule(s):\n" + "".join(f"    {line}\n" for line in lines)


def from_json(text: str | bytes) -> list[Step]:
    if not isinstance(text, str | bytes):
        raise ScheduleError(f"expected the JSON text of a schedule, not {describe(text)}")
    try:
        source = text.removeprefix("\ufeff") if isinstance(text, str) else text
        document = json.loads(source, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise ScheduleError(f"the schedule is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ScheduleError(f'this JSON is not a schedule: it lacks "format": "{FORMAT}"')
    if type(document.get("version")) is not int:
        raise ScheduleError(f'the schedule\'s "version" must be an integer, such as {VERSION}')
    if document["version"] != VERSION:
        raise ScheduleError(
            f"the schedule has format version {describe(document.get('version'))}, and this "
            f"tvmfront reads version {VERSION}; a newer one needs a newer tvmfront"
        )
    if not isinstance(document.get("steps"), list):
        raise ScheduleError('the schedule has no list of "steps"')
    return [_step(row, number) for number, row in enumerate(document["steps"], 1)]


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f'"{key}" appears twice in one object')
        result[key] = value
    return result


def _step(row: Any, number: int) -> Step:
    shape = {"on": str, "do": str, "args": list}
    if not isinstance(row, dict) or {key: type(value) for key, value in row.items()} != shape:
        raise ScheduleError(
            f'step {number} must look like {{"on": "C", "do": "split", "args": ["i", 8]}}'
        )
    known = _OF_STAGE | _OF_SCHEDULE
    if row["do"] not in known:
        raise ScheduleError(
            f"step {number}: {describe(row['do'])} is not a directive; use {listing(known)}"
        )
    wanted, args = known[row["do"]], row["args"]
    if ... in wanted:
        wanted = wanted[:1] * len(args)
    if row["do"] in ("cache_read", "use_instruction") and len(args) > len(wanted):
        wanted = (*wanted, str)  # along
    if tuple(map(type, args)) != wanted:
        kinds = listing({str: "a name", int: "an integer", list: "a list"}[t] for t in wanted)
        raise ScheduleError(f"step {number}: {row['do']} takes ({kinds}), not {describe(args)}")
    return Step(row["do"], row["on"], tuple(args))
