"""`tvm.runtime`."""

from typing import TYPE_CHECKING, Any

from .expressions import as_expr, const
from .missing import refuse
from .modules import Module, load_module
from .nd import KINDS, Device, NDArray, device

__all__ = ["Device", "Module", "NDArray", "const", "convert", "device", "enabled", "load_module"]


def convert(value: Any) -> Any:
    """A number as an expression, or a list of numbers as a list of them."""
    return list(map(convert, value)) if isinstance(value, list | tuple) else as_expr(value)


def enabled(target: object) -> bool:
    """Whether this machine has a device for the target."""
    return str(target).partition(" ")[0] in KINDS and device(target).exist


if not TYPE_CHECKING:

    def __getattr__(name):
        refuse("tvm.runtime", name)
