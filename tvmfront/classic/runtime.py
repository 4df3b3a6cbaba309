"""`tvm.runtime`."""

from typing import Any

from .expressions import as_expr, const
from .modules import Module, load_module
from .nd import KINDS, Device, NDArray, device

__all__ = ["Device", "Module", "NDArray", "const", "convert", "device", "enabled", "load_module"]


def convert(value: Any) -> Any:
    """A number as an expression, or a list of numbers as a list of them."""
    return list(map(convert, value)) if isinstance(value, list | tuple) else as_expr(value)


def enabled(target: object) -> bool:
    """Whether this machine has a device for the target."""
    return str(target).partition(" ")[0] in KINDS and device(target).exist
