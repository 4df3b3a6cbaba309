"""Machine code for a CPU, from TVM's LLVM back end.

None of TVM's own passes run. Its simplifier assumes that there is no NaN and no overflow, and its
vectorizer cannot mask a tail, so the loop IR arrives already simplified and vectorized.
"""

from __future__ import annotations

from collections.abc import Sequence

import tvm

from ..lower.ir import Function
from ..target import Target
from . import helpers
from .expressions import Node, integer
from .statements import FunctionWriter

# Loops are vectorized where the schedule says so. LLVM would otherwise also vectorize the scalar
# tails, which costs much compile time and gains nothing.
_LLVM_OPTIONS = ["-vectorize-loops:bool=0", "-interleave-loops:bool=0"]


def function_name(number: int) -> str:
    return f"tvf_function_{number}"


def write_object(functions: Sequence[Function], target: Target, path: str) -> None:
    _compile(functions, target).write_to_file(path, "o")


def assembly(functions: Sequence[Function], target: Target) -> str:
    """The instructions and their constants, without debugging directives."""
    text = str(_compile(functions, target).inspect_source("s")).partition("\t.section\t.debug")[0]
    noise = ("\t.loc\t", "\t.cfi_", "\t.file\t", ".Ltmp", ".Lfunc_")
    return "".join(line for line in text.splitlines(True) if not line.startswith(noise))


def _compile(functions: Sequence[Function], target: Target) -> Node:
    machine = tvm.target.Target(
        {
            "kind": "llvm",
            "mtriple": f"{target.arch}-unknown-linux-gnu",
            # A baseline plus named features never uses what a virtual machine has hidden.
            "mcpu": "x86-64" if target.arch == "x86_64" else "generic",
            "mattr": [f"+{feature}" for feature in (*sorted(target.features), *_tuning(target))],
            # Level 3 mostly adds loop unswitching, which copies loops we have already versioned.
            "opt-level": 2,
            "cl-opt": _LLVM_OPTIONS,
        }
    )
    atomics: set[tuple[str, str]] = set()
    written = [FunctionWriter(atomics).write(function) for function in functions]
    # Once for the whole module, since each import is linked against all of it.
    imports = tvm.ir.StringImm(helpers.source(atomics))
    body = tvm.tirx.AttrStmt(integer(0), "pragma_import_llvm", imports, written[0].body)
    written[0] = written[0].with_body(body)
    module = {}
    for number, function in enumerate(written):
        name = function_name(number)
        attributes = {"global_symbol": name, "target": machine, "tirx.noalias": True}
        module[name] = function.with_attr(attributes)
    return tvm.get_global_func("target.build.llvm")(tvm.IRModule(module), machine)


def _tuning(target: Target) -> list[str]:
    """What is true of every machine with AVX2, and the baseline does not assume."""
    if "avx2" not in target.features:
        return []
    return ["fast-scalar-fsqrt", "fast-vector-fsqrt", "fast-variable-perlane-shuffle"]
