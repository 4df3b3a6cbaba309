"""How an address goes into an instruction. The numbers are from each CPU's ELF supplement."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

_WORD, _DISTANCE = struct.Struct("<I"), struct.Struct("<i")

_PC32, _PLT32, _GOTPCRELS = 2, 4, (9, 41, 42)

_PREL32, _BRANCHES, _PAGE, _GOT_PAGE, _GOT_LOW = 261, (282, 283), 275, 311, 312
# Those that take an address's low 12 bits, in units of 2**n bytes.
_LOW_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4, _GOT_LOW: 3}


class Machine(NamedTuple):
    # Takes the image, a relocation's kind, its place and its target.
    patch: Callable[[bytearray, int, int, int], None]
    # The kinds whose target is a word that holds the symbol's address.
    by_slot: Sequence[int]
    # Code that jumps to the address in such a word, and its offsets, kinds and addends.
    stub: bytes
    stub_relocations: Sequence[tuple[int, int, int]]
    # The kinds by which the loader fills a word, with an address in the library or outside it.
    relative: int
    imported: int


def _patch_x86(image: bytearray, kind: int, place: int, target: int) -> None:
    if kind not in (_PC32, _PLT32, *_GOTPCRELS):
        raise ValueError(f"cannot link a relocation of type {kind}")
    _DISTANCE.pack_into(image, place, target - place)


def _patch_arm(image: bytearray, kind: int, place: int, target: int) -> None:
    (word,) = _WORD.unpack_from(image, place)
    if kind == _PREL32:
        word = _field(target - place, 32)
    elif kind in _BRANCHES:
        word |= _field((target - place) >> 2, 26)
    elif kind in _LOW_BITS:
        word |= (target & 0xFFF) >> _LOW_BITS[kind] << 10
    elif kind in (_PAGE, _GOT_PAGE):
        distance, in_bytes = (target >> 12) - (place >> 12), (target & ~0xFFF) - place
        # Erratum 843419: a Cortex-A53 may misread an adrp at a page's end. An adr does as well.
        if place & 0xFFF >= 0xFF8 and abs(in_bytes) < 1 << 20:
            word, distance = word & ~(1 << 31), in_bytes
        word |= (distance & 3) << 29 | _field(distance >> 2, 19) << 5
    else:
        raise ValueError(f"cannot link a relocation of type {kind}")
    _WORD.pack_into(image, place, word)


def _field(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise ValueError("the code is too large to link")
    return value & (1 << bits) - 1


_JUMP_X86 = b"\xff\x25\0\0\0\0"  # jmp *0(%rip)
_JUMP_ARM = struct.pack("<3I", 0x90000010, 0xF9400211, 0xD61F0220)  # adrp x16; ldr x17; br x17

# By the number in a file's header.
MACHINES = {
    62: Machine(_patch_x86, _GOTPCRELS, _JUMP_X86, [(2, _PC32, -4)], 8, 6),
    183: Machine(
        _patch_arm, (_GOT_PAGE, _GOT_LOW), _JUMP_ARM, [(0, _PAGE, 0), (4, _GOT_LOW, 0)], 1027, 1025
    ),
}
