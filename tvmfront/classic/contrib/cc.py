"""`tvm.contrib.cc`."""

import os
from collections.abc import Sequence

from ...base.errors import BuildError
from ...base.files import write_file
from ...runtime import metadata

__all__ = ["create_shared"]


def create_shared(output: str | os.PathLike[str], objects: Sequence[str] | str) -> None:
    """A library from the one file that `module.save` wrote, which is linked already."""
    paths = objects if isinstance(objects, list | tuple) else [objects]
    if len(paths) != 1:
        raise BuildError("create_shared takes one saved module; tv.export links several kernels")
    write_file(output, metadata.read(paths[0])[0])
