"""What records are looked up by. Stored records depend on all of it, so none of it may change."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from .. import system
from .._native import thread_count
from ..ast.fingerprint import fingerprint
from ..ast.signature import Signature
from ..base.target import Target
from ..runtime import devices

_DIGITS = 16
# Those that the first release knew. A CPU's name settles any others, and no schedule needs them.
_CPU_FEATURES = """ssse3 sse4.1 sse4.2 popcnt avx f16c fma avx2 bmi bmi2 avx512f avx512cd avx512dq
avx512bw avx512vl avx512vbmi avx512vnni neon dotprod"""


def program_key(signature: Signature) -> str:
    return fingerprint(signature, with_memory=False)[:_DIGITS]


def schedule_key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


def device_key(place: Target | devices.Device) -> dict[str, Any]:
    """A GPU's bare `Target` has no name, and stands for any device of its kind."""
    target = devices.resolve(place)
    key: dict[str, Any] = {"arch": target.arch, "features": sorted(target.features)}
    if target.kind == "cpu":
        key["features"] = sorted(target.features.intersection(_CPU_FEATURES.split()))
        return {"name": system.cpu_name(), **key, "threads": thread_count()}
    return (
        {"name": place.name, **key} if isinstance(place, devices.Device) else {"arch": key["arch"]}
    )


def is_on(device: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(device.get(name) == value for name, value in wanted.items())


def device_text(device: Mapping[str, Any]) -> str:
    threads = f", {device['threads']} threads" if "threads" in device else ""
    return f"{device.get('name', 'any device')} ({device.get('arch')}{threads})"


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "fixed sizes"
