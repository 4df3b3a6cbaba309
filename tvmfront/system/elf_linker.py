"""Joins LLVM's objects into a shared library, which the system's `dlopen` then loads.

It takes only what kernels are: position-independent code and its constants, with calls to each
other and to the C library. Anything else is refused. docs/architecture.md says why it is ours.

    read and run:    headers, the objects' sections, a stub for each import, data
    read and write:  addresses that the loader fills in, and the tables that tell it how
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

from . import elf
from .elf import ObjectFile
from .relocations import MACHINES

_NEEDED = "libm.so.6", "libc.so.6", "libgcc_s.so.1"
# An import names no version, so it gets the oldest. That of memcpy is stuck with SSE2.
_RENAMED = {"memcpy": "memmove"}
_ONLY_MENTIONED = "_GLOBAL_OFFSET_TABLE_"
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_LOAD, _DYNAMIC, _STACK, _SEGMENTS = 1, 2, 0x6474E551, 4
_READ_AND_RUN, _READ_AND_WRITE = 5, 6
_GLOBAL_DATA, _GLOBAL_FUNCTION, _SHARED_LIBRARY = 0x11, 0x12, 3
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB = 1, 4, 5, 6
_DT_RELA, _DT_RELASZ, _DT_RELAENT, _DT_STRSZ, _DT_SYMENT = 7, 8, 9, 10, 11
# The largest page. The second part is this much further on in memory than in the file.
_GAP = 1 << 16


def shared_library(
    objects: Sequence[bytes], data: Mapping[str, bytes], table: str, entries: Sequence[str]
) -> bytes:
    return _Linker(list(map(ObjectFile, objects))).link(data, table, entries)


class _Linker:
    def __init__(self, files: Sequence[ObjectFile]) -> None:
        self._files, self._machine = files, MACHINES[files[0].machine]
        self._image = bytearray(_HEADER.size + _SEGMENTS * _SEGMENT.size)
        self._addresses: dict[str, int] = {}
        # What the loader puts in each word of the second part: an address here, or an import's.
        self._slots: list[int | str] = []
        self._slots_at = 0

    def link(self, data: Mapping[str, bytes], table: str, entries: Sequence[str]) -> bytes:
        starts = list(map(self._place, self._files))
        wanted = (f.name(x) for f in self._files for x in f.symbols[1:] if not x.section)
        known = {*self._addresses, _ONLY_MENTIONED}
        imports = [name for name in dict.fromkeys(wanted) if name not in known]
        stubs = {name: self._append(self._machine.stub, 16) for name in imports}
        for name, item in data.items():
            self._addresses[name] = self._append(item + bytes(8), 64)
        self._slots_at = self._append(b"", 64) + _GAP
        self._slots += [self._addresses[name] for name in entries]
        for name, stub in stubs.items():
            for offset, kind, addend in self._machine.stub_relocations:
                self._machine.patch(self._image, kind, stub + offset, self._slot(name) + addend)
        self._addresses |= stubs
        for file, own in zip(self._files, starts, strict=True):
            self._relocate(file, own, stubs)
        self._append(bytes(8 * len(self._slots)), 8)
        self._write_headers(self._dynamic_section(table, imports))
        return bytes(self._image)

    def _append(self, contents: bytes, alignment: int) -> int:
        self._image += bytes(-len(self._image) % alignment) + contents
        return len(self._image) - len(contents)

    def _place(self, file: ObjectFile) -> dict[int, int]:
        """Copies its sections, and returns their addresses by their numbers."""
        starts = {}
        for n, section in enumerate(file.sections):
            # Nothing unwinds through a kernel. Unless it optimizes, TVM leaves in variables for its
            # own runtime and a constructor that does nothing, which are the writable sections.
            is_constant = section.flags & (elf.IS_LOADED | elf.IS_WRITABLE) == elf.IS_LOADED
            if is_constant and file.name(section) != ".eh_frame":
                starts[n] = self._append(file.contents(section), section.alignment or 1)
        for symbol in file.symbols:
            if symbol.section in starts and not symbol.is_local:
                self._addresses[file.name(symbol)] = starts[symbol.section] + symbol.value
        return starts

    def _slot(self, content: int | str) -> int:
        if content not in self._slots:
            self._slots.append(content)
        return self._slots_at + 8 * self._slots.index(content)

    def _relocate(self, file: ObjectFile, starts: dict[int, int], stubs: dict[str, int]) -> None:
        for table in (each for each in file.relocation_tables() if each.info in starts):
            for offset, kind, number, addend in file.relocations(table):
                # An object uses its own copy of a name that several define.
                symbol = file.symbols[number]
                if symbol.section and symbol.section not in starts:
                    raise ValueError("cannot link code that uses a writable variable")
                name = "" if symbol.section else file.name(symbol)
                target = self._addresses[name] if name else starts[symbol.section] + symbol.value
                if kind in self._machine.by_slot:
                    target = self._slot(name if name in stubs else target)
                self._machine.patch(self._image, kind, starts[table.info] + offset, target + addend)

    def _dynamic_section(self, table: str, imports: Sequence[str]) -> int:
        """Appends the loader's tables, then their index. Returns where that is in the file."""
        texts, names = bytearray(1), {}
        for name in (table, *imports, *_NEEDED):
            names[name] = len(texts)
            texts += _RENAMED.get(name, name).encode() + b"\0"
        symbols = bytes(elf.SYMBOL.size)
        symbols += elf.SYMBOL.pack(names[table], _GLOBAL_DATA, 0, 1, self._slots_at, 0)
        symbols += b"".join(
            elf.SYMBOL.pack(names[x], _GLOBAL_FUNCTION, 0, 0, 0, 0) for x in imports
        )
        relocations = b"".join(
            elf.RELOCATION.pack(self._slots_at + 8 * n, self._machine.relative, 0, x)
            if isinstance(x, int)
            else elf.RELOCATION.pack(
                self._slots_at + 8 * n, self._machine.imported, 2 + imports.index(x), 0
            )
            for n, x in enumerate(self._slots)
        )
        # One bucket, which leads to the table's symbol and no further.
        hashes = struct.pack("<III", 1, 2 + len(imports), 1) + bytes(4 * (2 + len(imports)))
        tables = {_DT_HASH: hashes, _DT_STRTAB: texts, _DT_SYMTAB: symbols, _DT_RELA: relocations}
        index = [(_DT_NEEDED, names[name]) for name in _NEEDED]
        index += [(tag, self._append(bytes(each), 8) + _GAP) for tag, each in tables.items()]
        index += [(_DT_STRSZ, len(texts)), (_DT_SYMENT, elf.SYMBOL.size)]
        index += [(_DT_RELASZ, len(relocations)), (_DT_RELAENT, elf.RELOCATION.size), (0, 0)]
        return self._append(b"".join(struct.pack("<qQ", *each) for each in index), 8)

    def _write_headers(self, dynamic: int) -> None:
        def segment(kind: int, flags: int, start: int, end: int, gap: int, alignment: int) -> bytes:
            address, size = start + gap, end - start
            return _SEGMENT.pack(kind, flags, start, address, address, size, size, alignment)

        middle, end = self._slots_at - _GAP, len(self._image)
        identity = b"\x7fELF\2\1\1", _SHARED_LIBRARY, self._files[0].machine, 1
        layout = 0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, _SEGMENTS, 0, 0, 0
        headers = _HEADER.pack(*identity, *layout)
        headers += segment(_LOAD, _READ_AND_RUN, 0, middle, 0, _GAP)
        headers += segment(_LOAD, _READ_AND_WRITE, middle, end, _GAP, _GAP)
        headers += segment(_DYNAMIC, _READ_AND_WRITE, dynamic, end, _GAP, 8)
        headers += segment(_STACK, _READ_AND_WRITE, 0, 0, 0, 16)  # Or it would be made executable.
        self._image[: len(headers)] = headers
