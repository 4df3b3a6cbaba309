"""Operations on whole tensors, and their derivatives, written as `tv.compute` and its kin."""

from . import numpy_names

numpy_names.install()
