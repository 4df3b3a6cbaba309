"""CUDA's tensor-core and asynchronous-copy instructions, as PTX: their headers need an SDK."""

from __future__ import annotations

import itertools

_LAYOUTS = ("row", "col")
_SHAPE = "m16n16k16"


def _registers(first: int) -> str:
    return "{" + ",".join(f"%{first + n}" for n in range(8)) + "}"


def _operands(constraint: str, array: str) -> str:
    return ", ".join(f'"{constraint}"({array}[{n}])' for n in range(8))


def _function(name: str, parameters: str, arguments: str, body: str) -> str:
    """A macro that takes places, and calls a function that takes their addresses."""
    return f"""
#define {name}({arguments.replace("&", "")}) {name}_at({arguments})
#ifdef __CUDACC__
__device__ __forceinline__ void {name}_at({parameters}) {{
  {body};
}}
#endif"""


def _load(operand: str, layout: str) -> str:
    return _function(
        f"tvf_wmma_load_{operand}_{layout}",
        "uint *to, const ushort *from, int stride",
        "&to, &from, stride",
        f'asm volatile("wmma.load.{operand}.sync.aligned.{layout}.{_SHAPE}.shared.f16 '
        f'{_registers(0)}, [%8], %9;"\n    : {_operands("=r", "to")}\n'
        '    : "r"(tvf_shared_address(from)), "r"(stride) : "memory")',
    )


def _multiply(left: str, right: str) -> str:
    registers = ", ".join(map(_registers, (0, 8, 16, 0)))
    return _function(
        f"tvf_wmma_multiply_{left}_{right}",
        "float *total, const uint *a, const uint *b",
        "&total, &a, &b",
        f'asm volatile("wmma.mma.sync.aligned.{left}.{right}.{_SHAPE}.f32.f32 {registers};"\n'
        f"    : {_operands('+f', 'total')}\n    : {_operands('r', 'a')}, {_operands('r', 'b')})",
    )


HELPERS = {
    "tvf_shared_address": "#define tvf_shared_address(x) ((uint)__cvta_generic_to_shared(x))",
    "tvf_warp_barrier": "#define tvf_warp_barrier() __syncwarp()",
    **{f"tvf_wmma_load_{x}_{y}": _load(x, y) for x, y in itertools.product("ab", _LAYOUTS)},
    **{f"tvf_wmma_multiply_{x}_{y}": _multiply(x, y) for x in _LAYOUTS for y in _LAYOUTS},
    "tvf_wmma_store": _function(
        "tvf_wmma_store",
        "float *to, const float *total",
        "&to, &total",
        f'asm volatile("wmma.store.d.sync.aligned.row.{_SHAPE}.shared.f32 '
        f'[%8], {_registers(0)}, 16;"'
        f'\n    :: {_operands("f", "total")}, "r"(tvf_shared_address(to)) : "memory")',
    ),
    "tvf_commit_copies": """
#ifdef __CUDACC__
#define tvf_commit_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#endif""",
    "tvf_wait_for_copies": """
#ifdef __CUDACC__
#define tvf_wait_for_copies(n) asm volatile("cp.async.wait_group %0;" :: "n"((int)n) : "memory")
#endif""",
    # A copy must be aligned, which depends on the sizes. Only the widest can bypass L1.
    "tvf_start_copy": """
#ifdef __CUDACC__
template <int bytes> __device__ __forceinline__ void tvf_copy_aligned(void *to, const void *from) {
  if constexpr (bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
      :: "r"(tvf_shared_address(to)), "l"(__cvta_generic_to_global(from)) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
      :: "r"(tvf_shared_address(to)), "l"(__cvta_generic_to_global(from)), "n"(bytes) : "memory");
}
#endif
template <int bytes, class T> __device__ inline void tvf_start_copy(T *to, const T *from) {
  if (((uint64_t)to | (uint64_t)from) % bytes == 0) tvf_copy_aligned<bytes>(to, from);
  else for (int i = 0; i < bytes / sizeof(T); i++) to[i] = from[i];
}""",
    **{
        f"tvf_start_copy{n}": f"#define tvf_start_copy{n}(to, from) tvf_start_copy<{n}>(&to, &from)"
        for n in (4, 8, 16)
    },
}
