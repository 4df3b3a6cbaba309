"""Uses an installed tvmfront with no C compiler on the path. Arguments name GPUs to run on."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import tvmfront as tv

README = Path(__file__).parents[2] / "README.md"
# Vulkan's compiler of shaders, and what the software driver for OpenCL runs itself.
TOOLS = {"vulkan": "glslangValidator", "opencl": "ld"}


def main(folder, gpus):
    for tool in (TOOLS[gpu] for gpu in gpus if gpu in TOOLS):
        Path(folder, tool).symlink_to(shutil.which(tool))
    os.environ |= {"PATH": folder, "TVMFRONT_CACHE_DIR": f"{folder}/cache"}
    os.environ.pop("CC", None)
    sys.modules["ziglang"] = None
    os.chdir(folder)

    blocks = re.findall(r"^```python\n(.*?)^```", README.read_text(), re.DOTALL | re.MULTILINE)
    Path("readme.py").write_text("".join(blocks))
    exec(compile("".join(blocks), f"{folder}/readme.py", "exec"), {"__name__": "__main__"})

    X, x = tv.placeholder((tv.size("n"), 8), name="X"), np.ones((50, 8), np.float32)
    totals = tv.sum(X * 2, axis=1)
    tuned = tv.tune(totals, [X], sizes={"n": 50}, trials=2)
    assert tuned.kernel(x).tolist() == [16] * 50
    for gpu in gpus:
        assert tv.build(totals, [X], gpu)(x).tolist() == [16] * 50
    print(tv.__file__)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary, sys.argv[1:])
