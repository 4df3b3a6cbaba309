"""Links a kernel's object code into a shared library. Only custom C needs a compiler for that."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence

from .. import system
from .c_compilers import for_this_cpu
from .custom_code import Unit, compile_units, libraries
from .description import CSource, Description, braced, build_facts, kernel_facts
from .kernel import Loadable
from .tools import write_files

_TABLE = "tvf_addresses"


def link(objects: Sequence[bytes], description: Description, units: Sequence[Unit]) -> Loadable:
    source, entries = CSource(), list[str]()
    build = build_facts(description, source.embed_data(description), entries)
    if units:
        source.lines += [f"void {name}(void);" for name in description.functions]
        source.lines.append(f"const void *const {_TABLE}[] = {braced(entries)};")
        library = _with_custom_code(objects, source, units, description.name)
    else:
        library = system.link(objects, source.files, _TABLE, entries)
    return Loadable(library, _TABLE, kernel_facts(description), build)


def _with_custom_code(
    objects: Sequence[bytes], source: CSource, units: Sequence[Unit], name: str
) -> bytes:
    compiler = for_this_cpu()
    code = {f"code{n}.o": each for n, each in enumerate(objects)}
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        write_files(folder, source.files | code | {"table.c": str(source).encode()})
        custom = compile_units(units, compiler, folder)
        # Apart, since in one step Zig would cache it, without regard to the files it embeds.
        compiler.run(["-c", "table.c"], folder, f"link {name}")
        compiler.link_shared(["table.o", *code, *custom, *libraries(units), "-lm"], folder, name)
        return compiler.output(folder, "result")
