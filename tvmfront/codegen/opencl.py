"""OpenCL C, printed by TVM. The device's driver compiles it when the kernel is loaded."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.target import Target
from ..lower.ir import DeviceFunction
from .device_statements import UNNUMBERED, helpers_for, printed_by_tvm

_HELPERS = {
    "tvf_select": "#define tvf_select(c, a, b) ((c) ? (a) : (b))",
    "tvf_negative": "#define tvf_negative(x) (-(x))",
    "tvf_always": "#define tvf_always() 1",
    "tvf_float32": "#define tvf_float32(bits) as_float(bits)",
    "tvf_float64": "#define tvf_float64(bits) as_double(bits)",
    "tvf_bits_of_float32": "#define tvf_bits_of_float32(x) as_uint(x)",
    "tvf_bits_of_float64": "#define tvf_bits_of_float64(x) as_ulong(x)",
    "tvf_from_half": """
float tvf_from_half(int bits) { ushort h = bits; return vload_half(0, (const half *)&h); }""",
    "tvf_to_half": """
int tvf_to_half(float x) { ushort h; vstore_half_rte(x, 0, (half *)&h); return h; }""",
    "tvf_shared_barrier": "#define tvf_shared_barrier() barrier(CLK_LOCAL_MEM_FENCE)",
    "tvf_global_barrier": """
#define tvf_global_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)""",
    "tvf_any_thread": """
#define tvf_any_thread() (get_local_id(0) + get_local_id(1) + get_local_id(2) < 1 << 20)""",
}
for _n in 2, 4, 8, 16:
    for _name in f"tvf_load{_n}", f"tvf_store{_n}":
        _HELPERS[_name] = f"#define {_name}(to, from) vstore{_n}(vload{_n}(0, &from), 0, &to)"
for _dtype in "int32", "uint32", "int64", "uint64":
    _prefix = "atomic" if "32" in _dtype else "atom"
    for _op, _name in ("sum", "add"), ("min", "min"), ("max", "max"):
        _macro = f"tvf_atomic_{_op}_{_dtype}"
        _HELPERS[_macro] = f"#define {_macro}(place, x) {_prefix}_{_name}(&place, x)"
    _macro = f"tvf_swap_{_dtype}"
    _HELPERS[_macro] = f"#define {_macro}(place, old, x) {_prefix}_cmpxchg(&place, old, x)"
_EXTENSIONS = {"double": "cl_khr_fp64", "atom_": "cl_khr_int64_base_atomics"}


def source(definitions: Sequence[str]) -> str:
    code = "".join(definitions)
    code = helpers_for(code, _HELPERS) + code
    needed = [name for use, name in _EXTENSIONS.items() if use in code]
    # The source says which multiply-adds are fused.
    pragmas = ["FP_CONTRACT OFF", *(f"EXTENSION {name} : enable" for name in needed)]
    return "".join(f"#pragma OPENCL {pragma}\n" for pragma in pragmas) + code


def images(code: str, target: Target) -> list[bytes]:
    return []


def definition(function: DeviceFunction, target: Target) -> str:
    text = printed_by_tvm(function, {"kind": "opencl"})
    body = text[text.rindex(f"void {UNNUMBERED}(") :].rstrip()
    return f"\n__kernel __attribute__((reqd_work_group_size{function.block_shape}))\n{body}\n"
