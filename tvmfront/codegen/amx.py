"""A product on AMX's eight matrix registers, in LLVM's IR.

Registers 0 to 3 hold two by two squares of totals, 4 and 5 the rows' words, and 6 and 7 the
columns'. In a tile that is cut short, the second square overlaps the first, and both find the same
totals there. So nothing past an edge is touched, and few edges need other shapes of register.
"""

from __future__ import annotations

from ..base.instructions import MATRIX_SIDE

_SQUARES = [(2 * i + j, i, j) for i in (0, 1) for j in (0, 1)]


def product(mnemonic: str) -> str:
    """Its parameters are those that the pass `use_matrix_tiles` gives. Distances count words."""
    totals = "\n  ".join(
        f"%t{n}.row = getelementptr i32, ptr %t, i64 {'%t.down' if i else 0}\n  "
        f"%t{n} = getelementptr i32, ptr %t{n}.row, i64 {'%right' if j else 0}\n  "
        f"call void @llvm.x86.tileloadd64(i8 {n}, ptr %t{n}, i64 %t.bytes)"
        for n, i, j in _SQUARES
    )
    step = [
        f"call void @llvm.x86.{mnemonic}(i8 {n}, i8 {4 + i}, i8 {6 + j})" for n, i, j in _SQUARES
    ]
    stores = "\n  ".join(
        f"call void @llvm.x86.tilestored64(i8 {n}, ptr %t{n}, i64 %t.bytes)" for n in range(4)
    )
    # The columns' words are read once, so their hint keeps the rows' words in L1.
    return f"""
define i32 @tvf_{mnemonic}(ptr %t, ptr %a, ptr %b, i64 %rows, i64 %columns, i64 %depth, i64 %steps,
    i64 %t.words, i64 %a.words, i64 %b.words) {{
  %height = call i64 @llvm.smin.i64(i64 %rows, i64 {MATRIX_SIDE})
  %width = call i64 @llvm.smin.i64(i64 %columns, i64 {MATRIX_SIDE})
  {_CONFIGURE}
  %down = sub i64 %rows, %height
  %right = sub i64 %columns, %width
  %t.down = mul i64 %down, %t.words
  %a.down = mul i64 %down, %a.words
  %b.step = mul i64 %depth, %b.words
  %t.bytes = shl i64 %t.words, 2
  %a.bytes = shl i64 %a.words, 2
  %b.bytes = shl i64 %b.words, 2
  {totals}
  br label %step
step:
  %n = phi i64 [0, %configured], [%n.next, %step]
  %a0 = phi ptr [%a, %configured], [%a.next, %step]
  %b0 = phi ptr [%b, %configured], [%b.next, %step]
  %a1 = getelementptr i32, ptr %a0, i64 %a.down
  %b1 = getelementptr i32, ptr %b0, i64 %right
  call void @llvm.x86.tileloadd64(i8 4, ptr %a0, i64 %a.bytes)
  call void @llvm.x86.tileloaddt164(i8 6, ptr %b0, i64 %b.bytes)
  {step[0]}
  call void @llvm.x86.tileloaddt164(i8 7, ptr %b1, i64 %b.bytes)
  {step[1]}
  call void @llvm.x86.tileloadd64(i8 5, ptr %a1, i64 %a.bytes)
  {step[2]}
  {step[3]}
  %a.next = getelementptr i32, ptr %a0, i64 %depth
  %b.next = getelementptr i32, ptr %b0, i64 %b.step
  %n.next = add i64 %n, 1
  %more = icmp slt i64 %n.next, %steps
  br i1 %more, label %step, label %done
done:
  {stores}
  ret i32 0
}}"""


def _each(registers: tuple[int, ...], bits: int, value: int = 1) -> int:
    """A word with `value` in those of its fields of `bits` bits."""
    return sum(value << bits * n for n in registers)


# The configuration is eight words: the palette, 0, two with each register's bytes in a row, two of
# 0, one with each register's rows, and 0. Loading it takes ten times as long as reading it, and
# other libraries in the thread load their own, so it is compared before each tile.
_CONFIGURE = f"""%place = alloca <8 x i64>, align 64
  %totals.bytes = mul i64 %width, {_each((0, 1, 2, 3), 16, 4)}
  %rows.bytes = mul i64 %depth, {_each((0, 1), 16, 4)}
  %columns.bytes = mul i64 %width, {_each((2, 3), 16, 4)}
  %words.bytes = or i64 %rows.bytes, %columns.bytes
  %by.height = mul i64 %height, {_each((0, 1, 2, 3, 4, 5), 8)}
  %by.depth = mul i64 %depth, {_each((6, 7), 8)}
  %heights = or i64 %by.height, %by.depth
  %one = insertelement <8 x i64> <i64 1{", i64 0" * 7}>, i64 %totals.bytes, i32 2
  %two = insertelement <8 x i64> %one, i64 %words.bytes, i32 3
  %wanted = insertelement <8 x i64> %two, i64 %heights, i32 6
  call void @llvm.x86.sttilecfg(ptr %place)
  %present = load <8 x i64>, ptr %place
  %unlike = icmp ne <8 x i64> %present, %wanted
  %differs = call i1 @llvm.vector.reduce.or.v8i1(<8 x i1> %unlike)
  br i1 %differs, label %configure, label %configured
configure:
  store <8 x i64> %wanted, ptr %place
  call void @llvm.x86.ldtilecfg(ptr %place)
  br label %configured
configured:"""
