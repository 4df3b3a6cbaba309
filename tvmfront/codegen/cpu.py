"""Machine code for a CPU, from TVM's LLVM back end.

None of TVM's own passes run. Its simplifier assumes that there is no NaN and no overflow, and its
vectorizer cannot mask a tail, so the loop IR arrives already simplified and vectorized.
"""

from __future__ import annotations

import pathlib
import tempfile
from collections.abc import Sequence

import tvm

from .. import system
from ..base.target import Target
from ..lower.ir import Function
from . import helpers
from .expressions import Node, integer
from .statements import FunctionWriter

# Loops are vectorized where the schedule says so. LLVM would otherwise also vectorize the scalar
# tails, which costs much compile time and gains nothing.
_LLVM_OPTIONS = ["-vectorize-loops:bool=0", "-interleave-loops:bool=0"]
# Each core's architecture, and what its FPU lacks if it is the smallest that the core comes with.
_CORTEX_M = {
    "cortex-m0": ("thumbv6m", ()),
    "cortex-m3": ("thumbv7m", ()),
    "cortex-m4": ("thumbv7em", ()),
    "cortex-m7": ("thumbv7em", ("-fp64",)),
    "cortex-m33": ("thumbv8m.main", ()),
}
# What is true of every machine with AVX2, and the baseline does not assume.
_AVX2_TUNING = ("fast-scalar-fsqrt", "fast-vector-fsqrt", "fast-variable-perlane-shuffle")
# In every engine that has SIMD, and in most older ones.
_WASM_BASELINE = ["+sign-ext", "+nontrapping-fptoint"]


def function_names(count: int, prefix: str) -> list[str]:
    return [f"{prefix}_{number}" for number in range(count)]


def object_code(
    functions: Sequence[Function], target: Target, prefix: str, optimize: bool
) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        path = pathlib.Path(folder, "code.o")
        _compile(functions, target, prefix, optimize).write_to_file(str(path), "o")
        return path.read_bytes()


def assembly(functions: Sequence[Function], target: Target, prefix: str) -> str:
    """The instructions and their constants, without debugging directives."""
    text = str(_compile(functions, target, prefix, True).inspect_source("s"))
    text = text.partition("\t.section\t.debug")[0]
    noise = ("\t.loc\t", "\t.cfi_", "\t.file\t", ".Ltmp", ".Lfunc_")
    return "".join(line for line in text.splitlines(True) if not line.startswith(noise))


def _compile(functions: Sequence[Function], target: Target, prefix: str, optimize: bool) -> Node:
    machine = tvm.target.Target(
        {
            "kind": "llvm",
            **_machine(target),
            # For a machine that it does not know, TVM would print a warning.
            **({} if target._runs_linux else {"vector-width": 8 * target.vector_bytes}),
            # Level 3 mostly adds loop unswitching, which copies loops we have already versioned.
            "opt-level": 2 if optimize else 0,
            "cl-opt": _LLVM_OPTIONS,
        }
    )
    atomics: set[tuple[str, str]] = set()
    writers = [FunctionWriter(target, atomics, prefix) for _ in functions]
    written = [writer.write(function) for writer, function in zip(writers, functions, strict=True)]
    called = {name: text for writer in writers for name, text in writer.helpers.items()}
    # Once for the whole module, since each import is linked against all of it.
    imports = tvm.ir.StringImm(
        helpers.source(atomics, target._runs_linux) + "".join(called.values())
    )
    body = tvm.tirx.AttrStmt(integer(0), "pragma_import_llvm", imports, written[0].body)
    written[0] = written[0].with_body(body)
    module = {}
    for name, function in zip(function_names(len(written), prefix), written, strict=True):
        attributes = {"global_symbol": name, "target": machine, "tirx.noalias": True}
        module[name] = function.with_attr(attributes)
    return tvm.get_global_func("target.build.llvm")(tvm.IRModule(module), machine)


def _machine(target: Target) -> dict[str, object]:
    if target.arch in _CORTEX_M:
        architecture, lacks = _CORTEX_M[target.arch]
        has_fpu = "fpu" in target.features
        return {
            # With gnu, float16 uses the helpers that libgcc has.
            "mtriple": f"{architecture}-unknown-none-gnueabi{'hf' * has_fpu}",
            "mcpu": target.arch,
            "mfloat-abi": "hard" if has_fpu else "soft",
            "mattr": list(lacks) if has_fpu else ["+soft-float", "-fpregs"],
        }
    tuning = _AVX2_TUNING if "avx2" in target.features else ()
    features = [f"+{feature}" for feature in (*sorted(target.features), *tuning)]
    if target.arch == "wasm32":
        return {"mtriple": "wasm32-unknown-wasi", "mcpu": "mvp", "mattr": features + _WASM_BASELINE}
    # A baseline plus named features never uses what a virtual machine has hidden.
    baseline = "x86-64" if target.arch == "x86_64" else "generic"
    return {"mtriple": system.triple(target.arch), "mcpu": baseline, "mattr": features}
