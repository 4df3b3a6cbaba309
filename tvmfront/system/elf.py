"""Object files in ELF's little-endian 64-bit form: reading them, and hiding their names."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")

# Sections' kinds and flags.
_UNUSED, _SYMBOLS, _RELOCATIONS, _GROUP, _ADDRESSES_TAKEN = 0, 2, 4, 17, 0x6FFF4C03
IS_WRITABLE, IS_LOADED, _IS_IN_A_GROUP = 1, 2, 0x200


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    start: int
    size: int
    link: int
    info: int
    alignment: int
    item_size: int


class Symbol(NamedTuple):
    name: int
    # Its binding, which is 0 for a local one, and then four bits of type.
    info: int
    visibility: int
    # 0 if another file must define it.
    section: int
    value: int
    size: int

    @property
    def is_local(self) -> bool:
        return not self.info >> 4


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int


class ObjectFile:
    def __init__(self, code: bytes) -> None:
        self.code = code
        self.machine, self.headers_at, count, names = struct.unpack_from("<18xH20xQ12xHH", code)
        headers = code[self.headers_at : self.headers_at + count * SECTION.size]
        self.sections = list(map(Section._make, SECTION.iter_unpack(headers)))
        table = next(each for each in self.sections if each.kind == _SYMBOLS)
        self.symbols = list(map(Symbol._make, SYMBOL.iter_unpack(self.contents(table))))
        self._names = {Section: self.sections[names].start, Symbol: self.sections[table.link].start}

    def contents(self, section: Section) -> bytes:
        return self.code[section.start : section.start + section.size]

    def name(self, item: Section | Symbol) -> str:
        start = self._names[type(item)] + item.name
        return self.code[start : self.code.index(0, start)].decode(errors="replace")

    def relocation_tables(self) -> Iterator[Section]:
        """Each one's `info` is the number of the section that it patches."""
        return (each for each in self.sections if each.kind == _RELOCATIONS)

    def relocations(self, table: Section) -> Iterator[Relocation]:
        return map(Relocation._make, RELOCATION.iter_unpack(self.contents(table)))


def with_names_hidden(code: bytes, is_hidden: Callable[[str], bool]) -> bytes:
    """What it defines under those names becomes local. `objcopy` could, but Zig's cannot."""
    file, result = ObjectFile(code), bytearray(code)
    symbols = [
        x._replace(info=x.info & 15) if x.section and is_hidden(file.name(x)) else x
        for x in file.symbols
    ]
    # The local ones must come first.
    order = sorted(range(len(symbols)), key=lambda n: not symbols[n].is_local)
    numbers = {old: new for new, old in enumerate(order)}
    for n, section in enumerate(file.sections):
        contents = b""
        if section.kind == _SYMBOLS:
            contents = b"".join(SYMBOL.pack(*symbols[old]) for old in order)
            section = section._replace(info=sum(each.is_local for each in symbols))
        elif section.kind == _RELOCATIONS:
            contents = b"".join(
                RELOCATION.pack(*x._replace(symbol=numbers[x.symbol]))
                for x in file.relocations(section)
            )
        elif section.kind in (_GROUP, _ADDRESSES_TAKEN):
            # Both refer to symbols by number. Without groups, each object keeps its own copy of
            # C++'s inline functions.
            section = Section(0, _UNUSED, *[0] * 8)
        result[section.start : section.start + len(contents)] = contents
        section = section._replace(flags=section.flags & ~_IS_IN_A_GROUP)
        SECTION.pack_into(result, file.headers_at + n * SECTION.size, *section)
    return bytes(result)
