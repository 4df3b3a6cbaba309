"""What the runtime must know about a compiled kernel, as metadata for Python and as C."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..base import dtypes


class Parameter(NamedTuple):
    name: str
    shape: str
    role: str
    dtype: str
    rank: int
    pitched: int


class Launchable(NamedTuple):
    threads: tuple[int, ...]
    buffer_count: int
    word_count: int
    checked: bool
    dynamic_shared_bytes: int
    tensor_maps: int


class DeviceCode(NamedTuple):
    kind: str
    source: str
    images: Sequence[bytes]
    functions: Sequence[Launchable]


class Description(NamedTuple):
    """The contents of a `tvf_kernel`."""

    name: str
    functions: Sequence[str]
    parameters: Sequence[Parameter] = ()
    sizes: Sequence[str] = ()
    sources: Sequence[tuple[int, int, int, int, int]] = ()
    sites: Sequence[str] = ()
    index_site_count: int = 0
    # Only an exported library holds them.
    constants: Sequence[bytes] = ()
    device_code: DeviceCode | None = None


class Symbols(NamedTuple):
    """Where a kernel's data went."""

    constants: list[str]
    images: list[str]
    source: str | None


class CSource:
    """A C file in the making, and the files of data that it includes."""

    def __init__(self, for_wasm: bool = False) -> None:
        self.lines: list[str] = []
        self.files: dict[str, bytes] = {}
        self._for_wasm = for_wasm
        self._constants: dict[bytes, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.lines) + "\n"

    def embed(self, data: bytes) -> str:
        """The name of a copy that is 64-byte aligned and followed by zeros."""
        self.files[name := f"tvf_data{len(self.files)}"] = data
        body = f'.balign 64\n{name}:\n.incbin "{name}"\n.zero 8\n.size {name}, .-{name}'
        if self._for_wasm:
            directives = f'.section .rodata.{name},"",@\n{body}'
        else:
            directives = f'.pushsection .rodata.{name},"a"\n{body}\n.popsection'
        hidden = '__attribute__((visibility("hidden")))'
        self.lines += [f"__asm__({string(directives)});", f"extern const char {name}[] {hidden};"]
        return name

    def embed_data(self, kernel: Description) -> Symbols:
        images, source = [], None
        if code := kernel.device_code:
            images, source = list(map(self.embed, code.images)), self.embed(code.source.encode())
        for data in kernel.constants:  # The builds for several targets share them.
            if data not in self._constants:
                self._constants[data] = self.embed(data)
        return Symbols([self._constants[data] for data in kernel.constants], images, source)

    def define_kernel(self, declaration: str, kernel: Description) -> Symbols:
        for name in kernel.functions:
            self.lines.append(
                f"int32_t {name}(const tvf_api *, tvf_call *, int64_t, int64_t, int64_t *);"
            )
        constants, images, source = symbols = self.embed_data(kernel)
        device_code = "0"
        if (code := kernel.device_code) and source:
            functions = (braced([braced(f.threads), *map(int, f[1:])]) for f in code.functions)
            parts = [string(code.kind), _blobs(images, code.images), source]
            parts += [str(len(code.images)), str(len(code.functions))]
            parts.append(array("tvf_device_function", functions))
            device_code = array("tvf_device_code", [braced(parts)])
        parameters = (
            f"{{{string(p.name)}, {string(p.shape)}, TVF_{p.role.upper()}, "
            f"{dtypes.NAMES.index(p.dtype)}, {dtypes.itemsize(p.dtype)}, {p.rank}, {p.pitched}}}"
            for p in kernel.parameters
        )
        counted = kernel.parameters, kernel.sizes, kernel.sources, kernel.constants
        members = [
            "TVF_ABI_VERSION",
            string(kernel.name),
            *(str(len(items)) for items in counted),
            str(kernel.index_site_count),
            array("tvf_parameter", parameters),
            array("const char *", map(string, kernel.sizes)),
            array("tvf_size_source", map(braced, kernel.sources)),
            _blobs(constants, kernel.constants),
            array("const char *", map(string, kernel.sites)),
            array("tvf_function", kernel.functions),
            device_code,
        ]
        self.lines += [f"{declaration} = {{", ",\n".join(members), "};"]
        return symbols


def kernel_facts(kernel: Description) -> dict[str, Any]:
    """What its builds for all targets have in common."""
    return {
        "name": kernel.name,
        "parameters": [
            {"name": p.name, "shape": p.shape, "role": p.role, "dtype": p.dtype, "rank": p.rank}
            for p in kernel.parameters
        ],
        "sizes": list(kernel.sizes),
        "sources": list(kernel.sources),
    }


def build_facts(kernel: Description, symbols: Symbols, addresses: list[str]) -> dict[str, Any]:
    """The rest. It points into the library's table of `addresses`, to which it adds symbols."""

    def address(symbol: str) -> int:
        addresses.append(symbol)
        return len(addresses) - 1

    def blobs(names: Sequence[str], items: Sequence[bytes]) -> list[dict[str, int]]:
        return [{"address": address(x), "bytes": len(y)} for x, y in zip(names, items, strict=True)]

    def device_code() -> dict[str, Any] | None:
        if kernel.device_code is None or symbols.source is None:
            return None
        return {
            "kind": kernel.device_code.kind,
            "source": address(symbols.source),
            "images": blobs(symbols.images, kernel.device_code.images),
            "functions": [
                {"threads": threads, "buffers": buffers, "words": words, "checked": checked}
                | ({"dynamic_shared_bytes": shared, "tensor_maps": maps} if shared else {})
                for threads, buffers, words, checked, shared, maps in kernel.device_code.functions
            ],
        }

    return {
        "pitched": [each.pitched for each in kernel.parameters],
        "sites": list(kernel.sites),
        "index_sites": kernel.index_site_count,
        "functions": list(map(address, kernel.functions)),
        "constants": blobs(symbols.constants, kernel.constants),
        "device_code": device_code(),
    }


def string(text: str) -> str:
    """A C string. Everything but letters and digits is escaped, so names stay text."""
    data = text.encode(errors="backslashreplace")
    escaped = "".join(chr(b) if b < 128 and chr(b).isalnum() else f"\\{b:03o}" for b in data)
    return f'"{escaped}"'


def braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def array(kind: str, items: Iterable[str]) -> str:
    body = ", ".join(items)
    return f"({kind} const[]){{{body}}}" if body else "0"


def _blobs(names: Sequence[str], items: Sequence[bytes]) -> str:
    return array("tvf_blob", map(braced, zip(names, map(len, items), strict=True)))
