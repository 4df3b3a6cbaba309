"""CUDA's tensor-core and asynchronous-copy instructions, as PTX: their headers need an SDK."""

from __future__ import annotations

import itertools

_LAYOUTS = ("row", "col")
_SHAPE = "m16n16k16"
# By the end of a helper's name: the operands' type, their registers, and a product's types.
_TYPES = {"": ("f16", 8, "f32.f32"), "_bf16": ("bf16", 4, "f32.bf16.bf16.f32")}


def _registers(first: int, count: int = 8) -> str:
    return "{" + ",".join(f"%{first + n}" for n in range(count)) + "}"


def _operands(constraint: str, array: str, count: int = 8) -> str:
    return ", ".join(f'"{constraint}"({array}[{n}])' for n in range(count))


def _function(name: str, parameters: str, arguments: str, body: str) -> str:
    """A macro that takes places, and calls a function that takes their addresses."""
    return f"""
#define {name}({arguments.replace("&", "")}) {name}_at({arguments})
#ifdef __CUDACC__
__device__ __forceinline__ void {name}_at({parameters}) {{
  {body};
}}
#endif"""


def _load(operand: str, layout: str, suffix: str) -> tuple[str, str]:
    name, (kind, count, _) = f"tvf_wmma_load_{operand}_{layout}{suffix}", _TYPES[suffix]
    return name, _function(
        name,
        "uint *to, const ushort *from, int stride",
        "&to, &from, stride",
        f'asm volatile("wmma.load.{operand}.sync.aligned.{layout}.{_SHAPE}.shared.{kind} '
        f'{_registers(0, count)}, [%{count}], %{count + 1};"\n'
        f"    : {_operands('=r', 'to', count)}\n"
        '    : "r"(tvf_shared_address(from)), "r"(stride) : "memory")',
    )


def _multiply(left: str, right: str, suffix: str) -> tuple[str, str]:
    name, (_, count, types) = f"tvf_wmma_multiply_{left}_{right}{suffix}", _TYPES[suffix]
    registers = ", ".join(map(_registers, (0, 8, 8 + count, 0), (8, count, count, 8)))
    return name, _function(
        name,
        "float *total, const uint *a, const uint *b",
        "&total, &a, &b",
        f'asm volatile("wmma.mma.sync.aligned.{left}.{right}.{_SHAPE}.{types} {registers};"\n'
        f"    : {_operands('+f', 'total')}\n"
        f"    : {_operands('r', 'a', count)}, {_operands('r', 'b', count)})",
    )


HELPERS = {
    "tvf_shared_address": "#define tvf_shared_address(x) ((uint)__cvta_generic_to_shared(x))",
    "tvf_warp_barrier": "#define tvf_warp_barrier() __syncwarp()",
    **dict(itertools.starmap(_load, itertools.product("ab", _LAYOUTS, _TYPES))),
    **dict(itertools.starmap(_multiply, itertools.product(_LAYOUTS, _LAYOUTS, _TYPES))),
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
