"""`tvm.contrib.utils`."""

import os
import shutil
import tempfile
import weakref

__all__ = ["tempdir"]


class TempDirectory:
    """A folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.temp_dir = tempfile.mkdtemp()
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)


tempdir = TempDirectory
