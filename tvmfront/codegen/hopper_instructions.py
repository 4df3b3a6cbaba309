"""Hopper's instructions, as PTX. Each helper is a macro that takes places, and then numbers."""

from __future__ import annotations

_SHARED = '"r"(tvf_shared_address({}))'


def _on_gpus(text: str) -> str:
    return f"\n#ifdef __CUDACC__\n{text.strip()}\n#endif"


def _macro(name: str, parameters: str, ptx: str, *operands: str) -> tuple[str, str]:
    body = f'asm volatile("{ptx}" \\\n  :: {", ".join(operands)} : "memory")'
    return name, _on_gpus(f"#define {name}({parameters}) {body}")


def _with_number(name: str, ptx: str) -> tuple[str, str]:
    return _macro(name, "number", f"{ptx} %0;", '"n"((int)(number))')


def _on_mbarrier(name: str, ptx: str, number: bool = True) -> tuple[str, str]:
    operands = [_SHARED.format("&mbarrier"), *['"r"((uint)(number))'] * number]
    return _macro(f"tvf_mbarrier_{name}", "mbarrier" + ", number" * number, ptx, *operands)


def _tma(rank: int, loads: bool) -> tuple[str, str]:
    places, names = ["tile", "map", *["mbarrier"] * loads], [f"x{n}" for n in range(rank)]
    operands = ['"l"(&map)' if x == "map" else _SHARED.format(f"&{x}") for x in places]
    operands += [f'"r"((int)({x}))' for x in names]
    in_array = "[%1, {" + ", ".join(f"%{len(places) + n}" for n in range(rank)) + "}]"
    load = f"shared::cluster.global.mbarrier::complete_tx::bytes [%0], {in_array}, [%2];"
    store = f"global.shared::cta.bulk_group {in_array}, [%0];"
    name = f"tvf_tma_{'load' if loads else 'store'}_{rank}d"
    ptx = f"cp.async.bulk.tensor.{rank}d.{load if loads else store}"
    return _macro(name, ", ".join(places + names), ptx, *operands)


def _wgmma(dtype: str, columns: int) -> tuple[str, str]:
    name, count = f"tvf_wgmma_{dtype}_{columns}", columns // 2
    kind, template = (
        ("bf16", f"<true, {columns}>") if dtype[0] == "b" else ("f16", f"<false, {columns}>")
    )
    registers = ", ".join(f"%{n}" for n in range(count))
    totals = ", ".join(f'"+f"(total[{n}])' for n in range(count))
    return (
        name,
        f"""
#define {name}(total, a, b, a_turned, a_apart, a_swizzle, b_turned, b_apart, b_swizzle) \\
  tvf_product{template}::start<a_turned, b_turned>(&total, \\
    tvf_descriptor(&a, a_apart, a_swizzle), tvf_descriptor(&b, b_apart, b_swizzle))
#ifdef __CUDACC__
template <> struct tvf_product{template} {{
  template <int a_turned, int b_turned>
  static __device__ __forceinline__ void start(float *total, uint64_t a, uint64_t b) {{
    asm volatile("{{ .reg .pred adds; setp.eq.b32 adds, 0, 0; "
      "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{kind}.{kind} {{{registers}}}, "
      "%{count}, %{count + 1}, adds, 1, 1, %{count + 2}, %{count + 3}; }}"
      : {totals}
      : "l"(a), "l"(b), "n"(a_turned), "n"(b_turned));
  }}
}};
#endif""",
    )


_WAIT = (
    "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; "
    "@!ended bra again; }"
)
HELPERS = {
    # With no other shared memory, this starts at a multiple of 1,024 bytes.
    "tvf_dynamic_array": _on_gpus("""
extern __shared__ __align__(1024) char tvf_dynamic_shared[];
#define tvf_dynamic_array(type, name, length, offset, alignment) \\
  type *const name = (type *)(tvf_dynamic_shared + offset)"""),
    "tvf_tensor_map": _on_gpus("struct alignas(64) tvf_tensor_map { char encoded[128]; };"),
    "tvf_product": _on_gpus("template <bool is_bfloat16, int columns> struct tvf_product;"),
    # In units of 16 bytes: the start, the step between panels, and that between groups of 8 rows.
    "tvf_descriptor": """
__device__ inline uint64_t tvf_descriptor(const void *start, int apart, int swizzle) {
  uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
  uint low = (tvf_shared_address(start) & 0x3FFFF) >> 4 | apart >> 4 << 16;
  return low | (uint64_t)(8 * swizzle >> 4) << 32 | mode << 62;
}""",
    # Beside these instructions, NVRTC 13 forgets that a wide store is aligned, and splits it.
    "tvf_store_piece": """
#define tvf_store_piece(to, from) tvf_store_piece_at(&to, &from)
template <class T> __device__ inline void tvf_store_piece_at(T *to, const T *from) {
#ifdef __CUDACC__
  uint words[4];
  memcpy(words, from, 16);
  if ((uint64_t)to % 16 == 0)
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" :: "l"(__cvta_generic_to_global(to)),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
  else
#endif
  tvf_store<16 / sizeof(T)>(to, from);
}""",
    "tvf_hold_registers": _on_gpus("""
template <int count> __device__ __forceinline__ void tvf_hold(float *total) {
  _Pragma("unroll") for (int n = 0; n < count; n++) asm volatile("" : "+f"(total[n]) :: "memory");
}
#define tvf_hold_registers(total, count) tvf_hold<count>(&total)"""),
}
HELPERS |= [
    _on_mbarrier("start", "mbarrier.init.shared::cta.b64 [%0], %1;"),
    _on_mbarrier("arrive", "mbarrier.arrive.shared::cta.b64 _, [%0];", number=False),
    _on_mbarrier("expect", "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"),
    _on_mbarrier("wait", _WAIT),
    _macro("tvf_async_fence", "", "fence.proxy.async.shared::cta;"),
    *(_tma(rank, loads) for rank in range(1, 6) for loads in (True, False)),
    _macro("tvf_tma_commit", "", "cp.async.bulk.commit_group;"),
    _with_number("tvf_tma_wait", "cp.async.bulk.wait_group"),
    _macro("tvf_wgmma_fence", "", "wgmma.fence.sync.aligned;"),
    _macro("tvf_wgmma_commit", "", "wgmma.commit_group.sync.aligned;"),
    _with_number("tvf_wgmma_wait", "wgmma.wait_group.sync.aligned"),
    _with_number("tvf_claim_registers", "setmaxnreg.inc.sync.aligned.u32"),
    _with_number("tvf_release_registers", "setmaxnreg.dec.sync.aligned.u32"),
    *(_wgmma(dtype, n) for dtype in ("float16", "bfloat16") for n in range(8, 257, 8)),
]
