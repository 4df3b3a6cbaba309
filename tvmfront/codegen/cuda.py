"""CUDA C, printed by TVM and compiled by NVRTC or nvcc, with fast math off."""

from __future__ import annotations

import ctypes
import math
import pathlib
import re
import tempfile
from collections.abc import Sequence

from ..base.errors import BuildError, DeviceError
from ..base.target import Target
from ..lower.gpu.support import dynamic_shared_memory, shared_arrays
from ..lower.ir import DeviceFunction
from ..runtime import toolchain
from ..runtime.tools import run_in
from . import cuda_instructions, hopper_instructions
from .device_statements import UNNUMBERED, helpers_for, printed_by_tvm

# In place of TVM's own, which needs headers that NVRTC does not have.
_PRELUDE = """\
// CUDA C from tvmfront
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
#define int64_t long long
#define uint64_t unsigned long long
"""
_BY_VALUE = "const __grid_constant__ tvf_tensor_map"
_HELPERS = {
    "tvf_select": "#define tvf_select(c, a, b) ((c) ? (a) : (b))",
    "tvf_negative": "#define tvf_negative(x) (-(x))",
    "tvf_always": "#define tvf_always() 1",
    "tvf_float32": "#define tvf_float32(bits) __uint_as_float(bits)",
    "tvf_float64": "#define tvf_float64(bits) __longlong_as_double((int64_t)(bits))",
    "tvf_bits_of_float32": "#define tvf_bits_of_float32(x) __float_as_uint(x)",
    "tvf_bits_of_float64": "#define tvf_bits_of_float64(x) ((uint64_t)__double_as_longlong(x))",
    "tvf_from_half": """
#ifdef __CUDACC__
__device__ inline float tvf_from_half(int bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((ushort)bits));
  return x;
}
#endif""",
    "tvf_to_half": """
#ifdef __CUDACC__
__device__ inline int tvf_to_half(float x) {
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif""",
    "tvf_shared_barrier": "#define tvf_shared_barrier() __syncthreads()",
    "tvf_global_barrier": "#define tvf_global_barrier() __syncthreads()",
    "tvf_exchange": """
#define tvf_exchange(to, from, distance) (to = __shfl_xor_sync(0xFFFFFFFFu, from, distance))""",
    "tvf_clock": "#define tvf_clock(place) (place = clock64())",
    # A wide access must be aligned, which depends on the sizes.
    "tvf_wide": """
template <int n, class T> struct alignas(n * sizeof(T)) tvf_wide { T lanes[n]; };""",
    "tvf_load": """
template <int n, class T> __device__ inline void tvf_load(T *to, const T *from) {
  tvf_wide<n, T> wide;
  if ((uint64_t)from % sizeof wide == 0) wide = *(const tvf_wide<n, T> *)from;
  else for (int i = 0; i < n; i++) wide.lanes[i] = from[i];
  for (int i = 0; i < n; i++) to[i] = wide.lanes[i];
}""",
    "tvf_store": """
template <int n, class T> __device__ inline void tvf_store(T *to, const T *from) {
  tvf_wide<n, T> wide;
  for (int i = 0; i < n; i++) wide.lanes[i] = from[i];
  if ((uint64_t)to % sizeof wide == 0) *(tvf_wide<n, T> *)to = wide;
  else for (int i = 0; i < n; i++) to[i] = wide.lanes[i];
}""",
}
for _name in "tvf_load", "tvf_store":
    for _n in 2, 4, 8, 16:
        _HELPERS[f"{_name}{_n}"] = f"#define {_name}{_n}(to, from) {_name}<{_n}>(&to, &from)"
_ATOMIC_TYPES = {"int32": "int", "uint32": "uint", "int64": "uint64_t", "uint64": "uint64_t"}
for _dtype, _type in (_ATOMIC_TYPES | {"float32": "float", "float64": "double"}).items():
    for _op, _name in ("sum", "Add"), ("min", "Min"), ("max", "Max"):
        _macro = f"tvf_atomic_{_op}_{_dtype}"
        _HELPERS[_macro] = (
            f"#define {_macro}(place, x) atomic{_name}(({_type} *)&place, ({_type})x)"
        )
    _macro = f"tvf_swap_{_dtype}"
    _HELPERS[_macro] = f"#define {_macro}(place, old, x) atomicCAS(({_type} *)&place, old, x)"


def source(definitions: Sequence[str]) -> str:
    code = "".join(definitions)
    helpers = _HELPERS | cuda_instructions.HELPERS | hopper_instructions.HELPERS
    return _PRELUDE + helpers_for(code, helpers) + code


def definition(function: DeviceFunction, target: Target) -> str:
    text = printed_by_tvm(function, {"kind": "cuda", "arch": target.arch})
    body = text[text.rindex(f"{UNNUMBERED}(") :].rstrip()
    # TVM has no way to say either of these.
    body = re.sub(r"int64_t\* (?:__restrict__ )?(map\d+)", _BY_VALUE + r" \1", body)
    body = re.sub(r"\b(map\d+)\[0\]", r"\1", body)
    offsets, _ = dynamic_shared_memory(function, target)
    for n, buffer in enumerate(shared_arrays(function) if offsets else ()):
        declared = rf"__shared__ alignas\(\d+\) ([\w ]+) (tile{n}_ptr)\[(\d+)\]"
        placed = rf"tvf_dynamic_array(\1, \2, \3, {offsets[buffer]}, {buffer.alignment})"
        body, count = re.subn(declared, placed, body)
        assert count == 1
    # The compiler gives warpgroups registers to trade only if it knows how many blocks must fit.
    blocks = ", 1" * ("tvf_claim_registers" in body or "tvf_release_registers" in body)
    bounds = f"__launch_bounds__({math.prod(function.block_shape)}{blocks})"
    return f'\nextern "C" __global__ void {bounds}\n{body}\n'


def images(code: str, target: Target) -> list[bytes]:
    """A cubin, and PTX for a newer device or an older driver to make its own from."""
    capability = target._compute_capability
    if nvrtc := toolchain.nvrtc(capability):
        cubin, ptx = _by_nvrtc(nvrtc, code, target)
    elif nvcc := toolchain.nvcc():
        cubin, ptx = _by_nvcc(nvcc, code, target)
    elif newest := max(toolchain.all_nvrtcs(), key=toolchain.nvrtc_version, default=None):
        least, *_, most = sorted(toolchain.architectures(newest))
        cure = toolchain.INSTALL_NVRTC_12 if capability < least else "upgrade NVRTC"
        raise DeviceError(
            f"cannot compile for {target.arch}, which NVRTC {toolchain.nvrtc_version(newest)[0]} "
            f"does not know: it goes from sm_{least} to sm_{most}; {cure}"
        )
    else:
        raise DeviceError(f"cannot compile for CUDA: {toolchain.HOW_TO_INSTALL['cuda']}")
    return [cubin, _for_old_drivers(ptx, capability)]


def _for_old_drivers(ptx: bytes, capability: int) -> bytes:
    """A driver refuses PTX that names a later version than its own, whatever is in it.

    Ours uses nothing later than CUDA 12.0's, or for the GPUs after Hopper, CUDA 13.0's.
    """
    oldest = (8, 0) if capability <= 90 else (9, 0)
    return re.sub(
        rb"\.version (\d+)\.(\d+)",
        lambda found: b".version %d.%d" % min(oldest, (int(found[1]), int(found[2]))),
        ptx,
        count=1,
    )


def _flags(target: Target) -> list[str]:
    """The source says which multiply-adds are fused."""
    return [f"-arch={target.arch}", "-w", "--fmad=false"]


def _by_nvrtc(nvrtc: ctypes.CDLL, code: str, target: Target) -> list[bytes]:
    program = ctypes.c_void_p()

    def result(name: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, data)
        return data.raw

    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"kernel.cu", 0, None, None):
        raise BuildError("NVRTC could not start")
    try:
        flags = [flag.encode() for flag in _flags(target)]
        # With its own cache it would start the driver, which a later fork cannot survive.
        flags += [b"--no-cache"] * (toolchain.nvrtc_version(nvrtc) >= (12, 9))
        options = (ctypes.c_char_p * len(flags))(*flags)
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            raise _failure("NVRTC", target, result("ProgramLog").decode(errors="replace"))
        return [result("CUBIN"), result("PTX")]
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _by_nvcc(nvcc: str, code: str, target: Target) -> list[bytes]:
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        pathlib.Path(folder, "kernel.cu").write_text(code)
        for given, made in ("cu", "ptx"), ("ptx", "cubin"):
            command = [nvcc, *_flags(target), f"--{made}", f"kernel.{given}"]
            if (done := run_in(folder, command)).returncode:
                raise _failure("nvcc", target, done.stderr)
        return [pathlib.Path(folder, f"kernel.{made}").read_bytes() for made in ("cubin", "ptx")]


def _failure(compiler: str, target: Target, log: str) -> BuildError:
    start = log.strip("\0").strip()[:600]
    return BuildError(f"{compiler} could not compile for {target.arch}: {start}")
