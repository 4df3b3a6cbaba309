"""Gathers, in LLVM's IR. Each is a function of an address and of a vector of unsigned offsets.

The machine's own gather instructions are not used: on many CPUs they are slower than single loads.
"""

from __future__ import annotations

from ..analysis.term import Term
from ..base import dtypes
from ..base.target import Target


def function(gather: Term, target: Target) -> tuple[str, str]:
    """Its name and its text."""
    address, _, offsets = gather.args
    lanes, width = offsets.lanes, target.vector_bytes // 4
    shape = dtypes.bits(address.attr.dtype), dtypes.bits(gather.dtype), gather.attr
    name = "tvf_gather_" + "_".join(map(str, (lanes, *shape)))
    if "avx2" in target.features and shape == (32, 32, 1) and lanes % width == 0:
        return name, _in_parts(name, lanes, width) + _near(f"{name}.part", width)
    head = f"define <{gather.lanes} x i{shape[1]}> @{name}(ptr %base, <{lanes} x i32> %offsets)"
    return name, f"\n{head} {{\n  {_one_by_one(lanes, *shape)}\n}}"


def _one_by_one(lanes: int, item: int, word: int, words: int) -> str:
    """Each lane loads `words` of `word` bits, at an offset in elements of `item` bits."""
    bits, result = word * words, f"<{lanes * words} x i{word}>"
    piece, whole = f"i{bits}", f"<{lanes} x i{bits}>"
    if bits > 64:
        piece, whole = f"<{words} x i{word}>", result
    lines, found = [], "poison"
    for n in range(lanes):
        put = f"insertelement {whole} {found}, {piece} %value{n}, i32 {n}"
        put = _put(whole, found, piece, f"%value{n}", n * words) if bits > 64 else put
        lines += [
            f"%offset{n} = extractelement <{lanes} x i32> %offsets, i32 {n}",
            f"%wide{n} = zext i32 %offset{n} to i64",
            f"%place{n} = getelementptr i{item}, ptr %base, i64 %wide{n}",
            f"%value{n} = load {piece}, ptr %place{n}, align 1",
            f"%upto{n} = {put}",
        ]
        found = f"%upto{n}"
    lines += f"%all = bitcast {whole} {found} to {result}", f"ret {result} %all"
    return "\n  ".join(lines)


def _put(whole: str, old: str, part: str, value: str, start: int) -> str:
    return f"call {whole} @llvm.vector.insert({whole} {old}, {part} {value}, i64 {start})"


def _in_parts(name: str, lanes: int, width: int) -> str:
    whole, part, body, found = f"<{lanes} x i32>", f"<{width} x i32>", "", "poison"
    for n in range(0, lanes, width):
        body += f"""
  %offsets{n} = call {part} @llvm.vector.extract({whole} %offsets, i64 {n})
  %part{n} = call {part} @{name}.part(ptr %base, {part} %offsets{n})
  %upto{n} = {_put(whole, found, part, f"%part{n}", n)}"""
        found = f"%upto{n}"
    return f"""
define {whole} @{name}(ptr %base, {whole} %offsets) {{{body}
  ret {whole} {found}
}}"""


def _near(name: str, width: int) -> str:
    """Takes 32-bit elements from two whole vectors where they lie that close, as in a resize.

    The first and last lanes are in bounds, so all that lies between them can be read.
    """
    vector, mask = f"<{width} x i32>", f"<{width} x i1>"

    def spread(scalar: str) -> str:
        return f"""%{scalar}.one = insertelement {vector} poison, i32 %{scalar}, i32 0
  %{scalar}.all = shufflevector {vector} %{scalar}.one, {vector} poison, {vector} zeroinitializer"""

    def load(half: str, start: int) -> str:
        numbers = ", ".join(f"i32 {n}" for n in range(start, start + width))
        return f"""%{half}.on = icmp sle {vector} <{numbers}>, %reach.all
  %{half}.place = getelementptr i32, ptr %window, i64 {start}
  %{half} = call {vector} @llvm.masked.load.v{width}i32.p0(ptr %{half}.place, i32 4,
      {mask} %{half}.on, {vector} zeroinitializer)"""

    choose = f"""%from.low = call {vector} @llvm.x86.avx2.permd({vector} %low, {vector} %within)
  %from.high = call {vector} @llvm.x86.avx2.permd({vector} %high, {vector} %within)
  %is.high = icmp sgt {vector} %within, splat (i32 7)
  %chosen = select {mask} %is.high, {vector} %from.high, {vector} %from.low"""
    if width == 16:
        permute = f"call {vector} @llvm.x86.avx512.vpermi2var.d.512"
        choose = f"%chosen = {permute}({vector} %low, {vector} %within, {vector} %high)"
    return f"""
define internal {vector} @{name}(ptr %base, {vector} %offsets) alwaysinline {{
  %first = extractelement {vector} %offsets, i32 0
  %last = extractelement {vector} %offsets, i32 {width - 1}
  %span = sub i32 %last, %first
  %reach = call i32 @llvm.umin.i32(i32 %span, i32 {2 * width - 1})
  {spread("first")}
  {spread("reach")}
  %within = sub {vector} %offsets, %first.all
  %beyond = icmp ugt {vector} %within, %reach.all
  %strays = call i1 @llvm.vector.reduce.or.v{width}i1({mask} %beyond)
  br i1 %strays, label %apart, label %near
near:
  %start = zext i32 %first to i64
  %window = getelementptr i32, ptr %base, i64 %start
  {load("low", 0)}
  {load("high", width)}
  {choose}
  ret {vector} %chosen
apart:
  {_one_by_one(width, 32, 32, 1)}
}}"""
