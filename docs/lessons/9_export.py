"""Lesson 9: export a library, and call it from C with no Python and no TVM.

An exported library holds the same machine code as the kernel that you tested in Python. This lesson
needs a C compiler. If you have none, `pip install 'ziglang>=0.17,<0.18'` brings Zig's.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tvmfront as tv

N = tv.size("N")
alpha = tv.scalar("alpha", "float32")
X, Y = tv.placeholder((N,), name="X"), tv.placeholder((N,), name="Y")
Z = tv.compute((N,), lambda i: alpha * X[i] + Y[i], name="Z")

s = tv.Schedule(Z)
outer, inner = s[Z].split("i", 16)
s[Z].parallel(outer)
s[Z].vectorize(inner)
print(s)
# | for i.outer in parallel((N + 15) // 16):
# |   for i.inner in vectorized(min(16, N - i.outer * 16), lanes=16):
# |     Z[i.outer * 16 + i.inner] = f(X, Y)

saxpy = tv.build(s, [alpha, X, Y], name="saxpy")

# In C, a kernel takes its inputs, then its outputs, then its sizes, and returns 0 on success.
PROGRAM = r"""
#include <stdio.h>
#include "saxpy.h"

int main(void) {
    float x[] = {1, 2, 3}, y[] = {10, 20, 30}, z[3];
    if (saxpy(2, x, y, z, 3) == 0) printf("%g %g %g\n", z[0], z[1], z[2]);
    if (saxpy(2, x, NULL, z, 3) != 0) puts(saxpy_last_error());
}
"""

with tempfile.TemporaryDirectory() as folder:
    # This writes the header saxpy.h too. The library is for this CPU. If it must run on others,
    # pass target="x86-64", which holds code for four generations of CPU, or target="aarch64".
    library = f"{folder}/libsaxpy.so"
    saxpy.export(library)

    Path(folder, "main.c").write_text(PROGRAM)
    compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
    command = [*compiler, "main.c", "-L.", "-lsaxpy", f"-Wl,-rpath,{folder}", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    print(subprocess.check_output(f"{folder}/main", text=True), end="")
    # | 12 24 36
    # | saxpy: ...

    # Python can load the library too. tv.load returns a kernel, and needs no compiler.
    assert tv.load(library)(2, [1, 2, 3], [10, 20, 30]).tolist() == [12, 24, 36]
