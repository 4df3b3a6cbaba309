"""Quantities as people read them."""


def duration(seconds: float) -> str:
    for unit, scale in ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= scale * 0.9995:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def amount(size: float) -> str:
    """Of memory, in bytes."""
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if size >= scale * 0.9995:
            return f"{size / scale:.3g} {unit}"
    return f"{size:.0f} B"
