"""Programs to export, and ways to compile and run C against them."""

import importlib.util
import subprocess
from pathlib import Path

import numpy as np
from support import K, M, N, matmul, vector

import tvmfront as tv

SOURCES = Path(__file__).parent / "export"
FFI_HEADERS = Path(importlib.util.find_spec("tvm_ffi").origin).parent / "include"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def ops():
    """What the C programs call: matmul, pick and differences."""
    A, B, C = matmul()
    X, rows = vector(name="X"), tv.placeholder((M,), "int32", name="rows")
    scale = tv.scalar("scale", "float32")
    picked = tv.compute((M,), lambda i: X[rows[i]] * scale, name="picked")
    weights = tv.constant(np.float32([10, 20]))
    steps = tv.compute((N - 1,), lambda i: (X[i + 1] - X[i]) * weights[i % 2] + K, name="steps")
    return {"matmul": (C, [A, B]), "pick": (picked, [X, rows, scale]), "differences": (steps, [X])}


def plus(amount, name="plus"):
    X = vector(name="X")
    return tv.build(tv.compute((N,), lambda i: X[i] + amount), [X], name=name)


def run(*command, status=0, text=True, **environment):
    """Returns what it printed. With settings, they are all of its environment."""
    environment = {name: str(value) for name, value in environment.items()} or None
    done = subprocess.run(command, env=environment, capture_output=True, timeout=300)
    assert done.returncode == status, (done.stdout[-2000:], done.stderr.decode())
    return done.stdout.decode() if text else done.stdout


def run_bare(*command, **options):
    """With no Python, nor anything else, on its paths."""
    return run(*command, PATH="/nonexistent", **options)


def compile_c(source, folder, *libraries, compiler="cc", flags=()):
    """`source` is a file in export/, or the text of one. The result is in `folder`."""
    path = SOURCES / source if source.endswith(".c") else folder / "program.c"
    if not source.endswith(".c"):
        path.write_text(source)
    found = [f"-I{each}" for each in (SOURCES, *(x.parent for x in libraries))]
    found += [f"-Wl,-rpath,{each.parent}" for each in libraries if each.suffix == ".so"]
    standard = "-std=gnu11" if "unloading" in source else "-std=c99"
    options = [standard, *STRICT, *found, "-isystem", FFI_HEADERS]
    run(compiler, *options, path, *libraries, "-o", folder / "program", *flags)
    return folder / "program"


def symbols(library, *options, nm="nm"):
    lines = run(nm, "--format=just-symbols", *options, library).split()
    return {name.partition("@")[0] for name in lines if not name.endswith(":")}


def needed_libraries(library):
    lines = run("readelf", "--dynamic", library).splitlines()
    names = (line.partition("[")[2].partition(".")[0] for line in lines if "(NEEDED)" in line)
    return {name for name in names if not name.startswith("ld-linux")}
