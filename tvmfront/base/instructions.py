"""The table of dot-product instructions.

Each takes two 32-bit *words* in every lane, multiplies the terms that they hold, pair by pair, and
adds the products to a total. The first term of a word is in its lowest bits. Some also have a
*matrix form*, which does that for a square of totals and a run of words at once.
"""

from __future__ import annotations

from typing import NamedTuple

from . import dtypes
from .target import Target


class Form(NamedTuple):
    """An instruction at one width."""

    arch: str
    # Separated by spaces.
    features: str
    lanes: int
    # LLVM's name for it.
    intrinsic: str = ""


class MatrixForm(NamedTuple):
    """AMX's counterpart. One factor has a run of words for each row, the other for each column."""

    feature: str
    # If the first word is that of the row, and if the second one is.
    mnemonics: tuple[str, str]


# The rows, columns and words that a matrix register holds.
MATRIX_SIDE = 16
# The side of a tile of totals that takes four of them, which leaves two for each factor.
MATRIX_TILE = 2 * MATRIX_SIDE


class Instruction(NamedTuple):
    name: str
    # The types of the terms in its first word and in its second, and that of its total.
    left: str
    right: str
    total: str
    # Narrowest first.
    forms: tuple[Form, ...]
    # Whether the intrinsic takes the total, as its first argument. If not, an addition follows it.
    accumulates: bool = True
    matrix: MatrixForm | None = None

    @property
    def terms(self) -> int:
        """How many a word holds."""
        return 4 // dtypes.itemsize(self.left)

    def forms_on(self, target: Target) -> list[Form]:
        own = (form for form in self.forms if form.arch == target.arch)
        return [form for form in own if target.features.issuperset(form.features.split())]

    def matrix_on(self, target: Target) -> MatrixForm | None:
        has = self.matrix and target.features.issuperset(("amx-tile", self.matrix.feature))
        return self.matrix if has else None


def _x86(features: str, intrinsic: str, widest: int = 16) -> tuple[Form, ...]:
    """With AVX-512, the narrower forms need another feature."""
    narrow = f"{features} avx512vl" if "avx512" in features else features
    needs = {4: narrow, 8: narrow, 16: features}
    widths = (lanes for lanes in needs if lanes <= widest)
    return tuple(Form("x86_64", needs[n], n, f"llvm.x86.{intrinsic}.{32 * n}") for n in widths)


def _vnni(name: str) -> tuple[Form, ...]:
    return *_x86("avxvnni", f"avx512.{name}", 8), *_x86("avx512vnni", f"avx512.{name}")


def _arm(name: str) -> tuple[Form, ...]:
    return (Form("aarch64", "dotprod", 4, f"llvm.aarch64.neon.{name}.v4i32.v16i8"),)


_PAIRS = (
    Form("x86_64", "", 4, "llvm.x86.sse2.pmadd.wd"),
    Form("x86_64", "avx2", 8, "llvm.x86.avx2.pmadd.wd"),
    Form("x86_64", "avx512bw", 16, "llvm.x86.avx512.pmaddw.d.512"),
)
_BFLOAT16 = _x86("avx512bf16", "avx512bf16.dpbf16ps")
_AMX_INT8 = MatrixForm("amx-int8", ("tdpbusd", "tdpbsud"))
_AMX_BF16 = MatrixForm("amx-bf16", ("tdpbf16ps", "tdpbf16ps"))
_WASM = (Form("wasm32", "simd128", 4, "llvm.wasm.dot"),)
# A microcontroller has no room for widened copies.
_PLAIN = tuple(Form(arch, "", 1) for arch in ("x86_64", "aarch64", "wasm32"))

# Fastest first. The last two are the ordinary multiply and add, on terms that are widened once.
_ROWS = (
    Instruction("vpdpbusd", "uint8", "int8", "int32", _vnni("vpdpbusd"), matrix=_AMX_INT8),
    Instruction("sdot", "int8", "int8", "int32", _arm("sdot")),
    Instruction("udot", "uint8", "uint8", "int32", _arm("udot")),
    Instruction("vpdpwssd", "int16", "int16", "int32", _vnni("vpdpwssd")),
    Instruction("pmaddwd", "int16", "int16", "int32", _PAIRS, accumulates=False),
    Instruction("dot_i16x8_s", "int16", "int16", "int32", _WASM, accumulates=False),
    Instruction("vdpbf16ps", "bfloat16", "bfloat16", "float32", _BFLOAT16, matrix=_AMX_BF16),
    Instruction("int32", "int32", "int32", "int32", _PLAIN),
    Instruction("float32", "float32", "float32", "float32", _PLAIN),
)
INSTRUCTIONS = {row.name: row for row in _ROWS}
MATRIX_MNEMONICS = frozenset(x for row in _ROWS if row.matrix for x in row.matrix.mnemonics)
