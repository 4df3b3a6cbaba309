"""`tv.Trial`, and its line of JSON."""

from __future__ import annotations

import dataclasses
import datetime
import json
from collections.abc import Callable, Mapping
from typing import Any

from ..base.errors import ScheduleError, describe, listing
from ..base.limits import MAX_SIZE
from ..directives import steps

FORMAT = "tvmfront.trial"
VERSION = 1
# How every line starts, and so what a torn one may be the beginning of.
START = f'{{"format": "{FORMAT}"'
MEASURED = ("best", "measured", "dropped")
FAILED = ("illegal", "failed", "wrong", "crashed", "timeout")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """What became of one schedule at one set of sizes. `docs/tuning.md` explains the fields."""

    name: str
    program: str
    sizes: Mapping[str, int]
    device: Mapping[str, Any]
    at: str
    id: str
    knobs: Mapping[str, Any]
    status: str
    seconds: float | None = None
    speedup: float | None = None
    error: str | None = None
    beat: tuple[str, ...] = ()
    schedule: str | None = dataclasses.field(default=None, repr=False)


def to_line(trial: Trial) -> str:
    fields = {name: x for name, x in vars(trial).items() if x is not None and x != ()}
    if trial.schedule is not None:
        fields["schedule"] = json.loads(trial.schedule)
    return json.dumps({"format": FORMAT, "version": VERSION, **fields}) + "\n"


def from_line(line: str) -> Trial:
    """Raises a ValueError that says what is wrong with it."""
    try:
        fields = json.loads(line, object_pairs_hook=steps.without_repeats)
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        raise ValueError(
            f"it is not valid JSON: {problem} at column {error.colno}. Each line must hold one "
            "whole record, as `jq -c` prints them"
        ) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError(f'it is not a tuning record: it lacks "format": "{FORMAT}"')
    if type(version := fields.get("version")) is not int:
        raise ValueError(f'"version" must be an integer, such as {VERSION}')
    if version != VERSION:
        raise ValueError(
            f"it has format version {describe(version)}, and this tvmfront reads version "
            f"{VERSION}; a newer one needs a newer tvmfront"
        )
    needed = [x.name for x in dataclasses.fields(Trial) if x.default is dataclasses.MISSING]
    needed += ["seconds", "speedup"] * (fields.get("status") in MEASURED)
    needed += ["schedule"] * (fields.get("status") == "best")
    for name, (wanted, fits) in _FIELDS.items():
        if name not in fields and name in needed:
            raise ValueError(f'it has no "{name}"')
        if name in fields and not fits(fields[name]):
            raise ValueError(f'"{name}" must be {wanted}, not {describe(fields[name])}')
    known = {name: fields[name] for name in _FIELDS if name in fields}
    if "schedule" in known:
        try:
            known["schedule"] = steps.to_json(steps.from_json(json.dumps(known["schedule"])))
        except ScheduleError as error:
            raise ValueError(str(error)) from None
    known["beat"] = tuple(known.get("beat", ()))
    return Trial(**known)


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def moment(trial: Trial) -> float:
    return datetime.datetime.fromisoformat(trial.at).timestamp()


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_time(value: Any) -> bool:
    try:
        return datetime.datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 1e-30 < value < 1e30


def _are_sizes(value: object) -> bool:
    return isinstance(value, dict) and all(
        type(size) is int and 0 <= size <= MAX_SIZE for size in value.values()
    )


_FIELDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "name": ("text", _is_text),
    "program": ("text", _is_text),
    "sizes": ("an object of integers from 0 to 2**48", _are_sizes),
    "device": ("an object", lambda x: isinstance(x, dict)),
    "at": ("an ISO 8601 time with a zone", _is_time),
    "id": ("text", _is_text),
    "knobs": ("an object", lambda x: isinstance(x, dict)),
    "status": (f"one of {listing(MEASURED + FAILED)}", lambda x: x in MEASURED + FAILED),
    "seconds": ("a positive number", _is_positive),
    "speedup": ("a positive number", _is_positive),
    "error": ("text", _is_text),
    "beat": ("a list of ids", lambda x: isinstance(x, list) and all(map(_is_text, x))),
    "schedule": ("a saved schedule", lambda x: isinstance(x, dict)),
}
