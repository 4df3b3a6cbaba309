"""`tvm.contrib`."""

from . import cc, utils

__all__ = ["cc", "utils"]
