"""On a tuning worker's path, it makes the compiler go wrong for certain split factors."""

import os
import subprocess
import sys
import tempfile
import time

WRONG, UNWRITTEN, CRASHES, HANGS, COMPILER_CRASHES, COMPILER_HANGS, HUNGRY = range(101, 108)


def library_that(statement):
    code = f"__attribute__((constructor)) static void loaded(void) {{ {statement} }}"
    with tempfile.NamedTemporaryFile() as file:
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", file.name]
        subprocess.run(command, input=code, text=True, check=True)
        with open(file.name, "rb") as linked:
            return linked.read()


def sabotaged(recipe, *args, **options):
    steps, (output,) = recipe.variants[0].steps, recipe.signature.outputs
    fault = next((n for n in range(WRONG, HUNGRY + 1) if f", {n}]" in steps), None)
    if fault in (CRASHES, HANGS):
        library = library_that("*(volatile int *)0 = 0;" if fault == CRASHES else "for (;;) {}")
        return Built(Loadable(library, "", {"name": ""}, {}), Preparation(None, (), ()), ())
    if fault == COMPILER_CRASHES:
        os.abort()
    if fault == COMPILER_HANGS:
        time.sleep(3600)
    if fault == HUNGRY:
        bytearray(8 << 30)
    if fault == WRONG:
        (n,) = output.shape
        other = tv.compute((n,), lambda i: output[i] + (i == n - 1))
        signature = type(recipe.signature)([other], recipe.signature.inputs)
        recipe = Recipe("other", signature, [Variant(tv.Schedule(other))])
    lowering.in_sequence = (lambda *_: ()) if fault == UNWRITTEN else in_sequence
    return compile_library(recipe, *args, **options)


if "tvmfront.tuning.processes" in "".join(sys.orig_argv):
    import tvmfront as tv
    from tvmfront.compiling import compiler
    from tvmfront.compiling.compiler import compile_library
    from tvmfront.compiling.kernels import Built
    from tvmfront.lower import lowering
    from tvmfront.lower.lowering import in_sequence
    from tvmfront.runtime.kernel import Loadable
    from tvmfront.runtime.preparing import Preparation
    from tvmfront.scheduling.variants import Recipe, Variant

    compiler.compile_library = sabotaged
