"""What TVM's IR cannot say, in LLVM's, such as atomics and calls through the runtime's table.

TVM links these in and inlines them.
"""

from __future__ import annotations

from collections.abc import Iterable

from ..base import dtypes
from ..base.instructions import Form, Instruction

_KINDS = {"int8": "i8", "uint8": "i8", "int16": "i16", "int32": "i32"}
_KINDS |= {"bfloat16": "bfloat", "float32": "float"}
# The members of `tvf_api` in include/tvmfront.h, after its version: result and parameter types.
_TABLE = {
    "parallel_for": ("i32", ["i64", "i64", "i64", "ptr"]),
    "allocate": ("ptr", ["i64"]),
    "release": ("i32", ["ptr"]),
    "fail": ("i32", ["i64", "i64", "i64"]),
    "device_allocate": ("ptr", ["i64"]),
    "device_release": ("i32", ["ptr"]),
    "dispatch": ("i32", ["i64", "ptr"]),
    "note": ("i32", ["i64", "i64", "i64"]),
    "on_tiles": ("i32", ["i64", "i64", "ptr", "ptr"]),
    "clock": ("i32", ["ptr"]),
    "poll": ("i32", []),
    "fetch": ("i32", ["ptr", "i64", "i64"]),
}
# A zero that the optimizer cannot see.
_HIDDEN_ZERO = """
define i32 @tvf_hidden_zero() {
  %zero = call i32 asm "", "=r,0"(i32 0) nounwind willreturn readnone
  ret i32 %zero
}"""
# Does nothing, but cannot be merged with another like it.
_STAY_APART = """
define i32 @tvf_stay_apart() {
  call void asm sideeffect "", ""() nounwind willreturn memory(inaccessiblemem: readwrite)
  ret i32 0
}"""


def atomic_name(op: str, dtype: str) -> str:
    return f"tvf_atomic_{op}_{dtype}"


def dot_name(instruction: Instruction, form: Form) -> str:
    return f"tvf_{instruction.name}_{form.lanes}"


def dot_product(instruction: Instruction, form: Form) -> str:
    """A function of two vectors of words, and of the totals."""
    words, totals = (f"<{form.lanes} x {_KINDS[x]}>" for x in ("int32", instruction.total))
    terms = f"<{form.lanes * instruction.terms} x {_KINDS[instruction.left]}>"
    call = f"call {totals} @{form.intrinsic}"
    work = f"%new = {call}({totals} %old, {terms} %a, {terms} %b)"
    if not instruction.accumulates:
        work = f"%sum = {call}({terms} %a, {terms} %b)\n  %new = add {totals} %old, %sum"
    return f"""
define {totals} @{dot_name(instruction, form)}({words} %left, {words} %right, {totals} %old) {{
  %a = bitcast {words} %left to {terms}
  %b = bitcast {words} %right to {terms}
  {work}
  ret {totals} %new
}}"""


def source(atomics: Iterable[tuple[str, str]], has_threads: bool) -> str:
    calls = (_call(name, slot) for slot, name in enumerate(_TABLE))
    updates = (_atomic(*each, has_threads) for each in sorted(atomics))
    return "".join((*calls, _HIDDEN_ZERO, _STAY_APART, *updates))


def _call(name: str, slot: int) -> str:
    result, types = _TABLE[name]
    args = "".join(f", {kind} %a{n}" for n, kind in enumerate(types))
    return f"""
define {result} @tvf_{name}(ptr %api, ptr %call{args}) {{
  %member = getelementptr {{i64, [0 x ptr]}}, ptr %api, i32 0, i32 1, i32 {slot}
  %function = load ptr, ptr %member
  %result = call {result} %function(ptr %call{args})
  ret {result} %result
}}"""


def _atomic(op: str, dtype: str, has_threads: bool) -> str:
    if dtypes.is_float(dtype):
        kind = "float" if dtype == "float32" else "double"
        operation = {"sum": "fadd", "max": "fmaximum", "min": "fminimum"}[op]
    else:
        kind = f"i{dtypes.bits(dtype)}"
        operation = "add" if op == "sum" else op if dtypes.is_signed(dtype) else f"u{op}"
    update = f"atomicrmw {operation} ptr %place, {kind} %value monotonic"
    if not has_threads:  # A microcontroller may have no atomic instructions.
        update = f"""%old = load {kind}, ptr %place
  {_combination(operation, kind)}
  store {kind} %new, ptr %place"""
    return f"""
define i32 @{atomic_name(op, dtype)}(ptr %place, {kind} %value) {{
  {update}
  ret i32 0
}}"""


def _combination(operation: str, kind: str) -> str:
    """Makes %new from %old and %value. LLVM's own float maximum can need a very recent libm."""
    if operation in ("add", "fadd"):
        return f"%new = {operation} {kind} %old, %value"
    order = "gt" if "max" in operation else "lt"
    wins = f"%wins = icmp {'u' if operation[0] == 'u' else 's'}{order} {kind} %value, %old"
    if operation[0] == "f":
        wins = f"""%beyond = fcmp o{order} {kind} %value, %old
  %nan = fcmp uno {kind} %value, %value
  %wins = or i1 %beyond, %nan"""
    return f"{wins}\n  %new = select i1 %wins, {kind} %value, {kind} %old"
