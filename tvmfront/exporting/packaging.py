"""Compiles the runtime for a library's machine, and links everything into one file."""

from __future__ import annotations

import functools
import hashlib
import pathlib
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..base.errors import BuildError
from ..runtime import cache, custom_code
from ..runtime.c_compilers import Compiler
from ..runtime.tools import write_files
from ..system.elf import with_names_hidden
from .contents import Contents

_NATIVE = pathlib.Path(__file__).parent.parent / "native"
_INCLUDES = [_NATIVE.parent / "include", _NATIVE, _NATIVE / "export", _NATIVE / "glad/include"]
_FLAGS = ["-std=gnu11", "-g0", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"]
_FLAGS += ["-DTVF_EXPORTED", "-w", *(f"-I{folder}" for folder in _INCLUDES)]
_FREESTANDING = ["-Os", "-ffreestanding", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"]
_CALLING = ["arguments", "call", "errors", "strided", "export/entry", "export/features"]
_THREADS = ["linux", "pool", "workspace", "export/ffi", "export/lifetime"]
_WASM_STACK_BYTES = 1 << 20
# TVM gives every object these, compiled for its target. Were they shared, code for an old CPU could
# call a copy that is for a new one.
_OWN_HELPERS = "__extendhfsf2", "__truncsfhf2"


class _Link(NamedTuple):
    folder: str
    objects: Sequence[str]
    visible: Sequence[str]
    file_name: str


def package(
    contents: Contents,
    tools: Compiler,
    generated: Mapping[str, bytes],
    visible: Sequence[str],
    file_name: str,
) -> bytes:
    """`generated` has `library.c` and what it includes."""
    flags = [*_FLAGS, *(_FREESTANDING if contents.form == "freestanding" else ["-O2"])]
    builds = [build for member in contents.members for build in member.builds]
    distinct = {symbol: code for build in builds for symbol, code in build.code.objects.items()}
    objects = {f"kernel{n}.o": code for n, code in enumerate(distinct.values())}
    if contents.machine._runs_linux:
        objects = {x: with_names_hidden(y, _OWN_HELPERS.__contains__) for x, y in objects.items()}
    with tempfile.TemporaryDirectory(prefix="tvmfront-") as folder:
        runtime = _runtime(_runtime_sources(contents), tools, flags, folder)
        write_files(folder, {**generated, **objects, **runtime})
        tools.run([*flags, "-c", "library.c"], folder, f"compile {file_name}")
        link = {"shared": _shared, "wasm": _wasm}.get(contents.form, _archive)
        custom = custom_code.compile_units(contents.units, tools, folder)
        inputs = ["library.o", *objects, *custom, *runtime]
        link(contents, tools, _Link(folder, inputs, visible, file_name))
        return tools.output(folder, "result")


def _runtime_sources(contents: Contents) -> list[str]:
    if contents.form == "freestanding":
        return ["export/features", "export/freestanding"]
    if contents.form == "wasm":
        return [*_CALLING, "export/wasm"]
    on_any_gpu = ["device", "device_call", "device_checks", "host", "export/gpu"]
    on_gpu = [*on_any_gpu, contents.gpu] if contents.gpu else []
    return [*_CALLING, *_THREADS, *on_gpu]


def _runtime(
    sources: Sequence[str], tools: Compiler, flags: Sequence[str], folder: str
) -> dict[str, bytes]:
    version = tools.run(["--version"], folder, "start")
    objects = {}
    for source in sources:
        name = f"{source.rpartition('/')[2]}.o"
        key = cache.key("object", _sources_digest(), source, version, repr([tools, flags]))
        if (code := cache.fetch(key, in_memory=True)) is None:
            arguments = [*flags, "-c", str(_NATIVE / f"{source}.c"), "-o", name]
            try:
                tools.run(arguments, folder, "compile the runtime")
            except BuildError as error:
                raise BuildError(
                    f"{error}\nIf a header is missing: {tools.how_to_install}"
                ) from None
            cache.store(key, code := tools.output(folder, name), in_memory=True)
        objects[name] = code
    return objects


@functools.cache
def _sources_digest() -> str:
    paths = [path for folder in _INCLUDES for path in sorted(folder.glob("*.[ch]"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _shared(contents: Contents, tools: Compiler, link: _Link) -> None:
    folder, objects, visible, file_name = link
    script = "{ global: " + "".join(f'"{name}"; ' for name in visible) + "local: *; };"
    write_files(folder, {"symbols": script.encode()})
    flags = ["-static-libgcc", "-Xlinker", f"-soname={file_name}"]
    flags.append("-Wl,--version-script=symbols,--gc-sections,--as-needed")
    libraries = [*custom_code.libraries(contents.units), "-lm", "-pthread", "-ldl"]
    tools.link_shared([*flags, *objects, *libraries], folder, file_name)


def _wasm(contents: Contents, tools: Compiler, link: _Link) -> None:
    folder, objects, visible, file_name = link
    # With the stack first, an overflow traps rather than overwrites.
    options = ["--no-entry", "--strip-all", "--stack-first", f"-zstack-size={_WASM_STACK_BYTES}"]
    options += [f"--export={name}" for name in visible]
    flags = ["-nostartfiles", *(f"-Wl,{option}" for option in options)]
    tools.run([*flags, "-o", "result", *objects, "-lm"], folder, f"link {file_name}")


def _archive(contents: Contents, tools: Compiler, link: _Link) -> None:
    """One object whose other symbols are local, so that two archives can be in one program."""
    folder, objects, visible, _ = link
    member = f"{contents.prefix[:100]}.tvmfront.o"
    tools.run(["-r", "-nostdlib", "-Wl,-S,-z,noexecstack", "-o", member, *objects], folder, "link")
    if contents.machine._runs_linux:
        hidden = with_names_hidden(tools.output(folder, member), lambda name: name not in visible)
        write_files(folder, {member: hidden})
    else:
        write_files(folder, {"symbols": "\n".join([*visible, ""]).encode()})
        trimming = ["--keep-global-symbols=symbols", "--strip-unneeded"]
        # The first would bring in an unwinder and the heap, the second a linker's warning.
        trimming += ["--remove-section=.ARM.exidx*", "--remove-section=.note.GNU-stack"]
        tools.run_sibling("objcopy", [*trimming, member], folder)
    tools.run_sibling("ar", ["crsD", "result", member], folder)
