"""`tvm.contrib`."""

from typing import TYPE_CHECKING

from ..missing import refuse
from . import cc, utils

__all__ = ["cc", "utils"]


if not TYPE_CHECKING:

    def __getattr__(name):
        refuse("tvm.contrib", name)
