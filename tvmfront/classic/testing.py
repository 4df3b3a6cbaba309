"""`tvm.testing`."""

from typing import Any

import numpy as np

from .runtime import enabled as device_enabled

__all__ = ["assert_allclose", "device_enabled"]


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """NumPy's, with an absolute tolerance by default, and no broadcasting."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired), "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)
