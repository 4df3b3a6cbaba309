"""The generated C of a library: its metadata, its kernels' descriptions and its functions."""

from __future__ import annotations

import itertools

from ..base.target import _GPU_LIMITS, Target
from ..runtime import metadata
from ..runtime.description import CSource, Symbols, array, braced, build_facts, kernel_facts, string
from ..runtime.metadata import Metadata
from . import interface
from .contents import Build, Contents, Member


def glue(contents: Contents, header: str) -> tuple[dict[str, bytes], list[str]]:
    """`library.c` with the files that it includes, and the symbols to leave visible."""
    source = CSource(for_wasm=contents.form == "wasm")
    source.lines.append('#include "entry.h"')
    source.lines += ["#define DLPACK_DLPACK_H_", "typedef tvf_dl_tensor DLTensor;"]
    source.lines += ["#pragma GCC visibility push(default)", '#include "library.h"']
    source.lines += ["#pragma GCC visibility pop"]
    source.lines.append(f"const char tvf_library_name[] = {string(contents.prefix)};")
    if contents.gpu:
        driver = f"tvf_{contents.gpu}_driver"
        source.lines.append(f"extern const struct tvf_driver {driver};")
        source.lines.append(f"const struct tvf_driver *const tvf_library_driver = &{driver};")
    # The metadata comes first, so that no constant can pass for it, but it describes the rest.
    addresses = [source.embed(b"")]
    kernels = [_define(source, contents, n, addresses) for n in range(len(contents.members))]
    facts = {"form": contents.form, "machine": contents.machine.arch, "kernels": kernels}
    facts["addresses"] = table = f"{contents.prefix}_addresses"
    source.files[addresses[0]] = metadata.unsealed(facts)

    numbers = range(len(contents.members))
    functions = [
        *itertools.chain(*(interface.kernel_functions(contents, n) for n in numbers)),
        *interface.library_functions(contents),
    ]
    if contents.has_threads:
        functions += [_packed(each, n) for n, each in enumerate(contents.members)]
    # Without the table, a linker drops the metadata, as it should from firmware.
    if has_table := contents.form != "freestanding":
        source.lines.append(f"const void *const {table}[] = {braced(addresses)};")
    for each in functions:
        source.lines.append(f"{each.prototype} {{ {'return' * (each.result != 'void ')}")
        source.lines.append(f"{each.value}; }}")
    files = source.files | {"library.c": str(source).encode(), "library.h": header.encode()}
    return files, [each.name for each in functions] + [table] * has_table


def _packed(member: Member, number: int) -> interface.Entry:
    parameters = ["void *module", "const void *values", "int32_t count", "void *result"]
    value = f"tvf_call_packed(&{interface.entry_name(number)}, values, count, result)"
    return interface.Entry("int ", f"__tvm_ffi_{member.symbol}", parameters, value, "")


def _define(source: CSource, contents: Contents, number: int, addresses: list[str]) -> Metadata:
    """Defines a kernel's `tvf_entry`, adds to `addresses`, and returns its metadata."""
    member, builds, initializers = contents.members[number], [], []
    for n, build in enumerate(member.builds):
        name = f"tvf_kernel_{number}_{n}"
        symbols = source.define_kernel(f"static const tvf_kernel {name}", build.code.description)
        builds.append(_build_facts(build, symbols, addresses))
        initializers.append(_build_initializer(build, name, interface.workspace_bytes(member)))
    runner = "&tvf_cpu_runner" if member.kind == "cpu" else "&tvf_gpu_runner"
    runner = "0" if contents.form == "freestanding" else runner
    entry = braced([runner, array("tvf_build", initializers), len(initializers)])
    source.lines.append(f"static tvf_entry {interface.entry_name(number)} = {entry};")
    return {
        **kernel_facts(member.builds[0].code.description),
        "symbol": member.symbol,
        "signature": str(member.signature),
        "prototype": next(interface.kernel_functions(contents, number)).prototype,
        "builds": builds,
    }


def _build_initializer(build: Build, kernel: str, workspace_bytes: int) -> str:
    needs = build.code.needs
    features = array("const char *", [*map(string, sorted(needs.features)), "0"])
    members = [string(build.label), f"&{kernel}", features, str(workspace_bytes)]
    members.append(f".cuda_version = {needs._compute_capability}")
    members.append(f".is_for_one_architecture = {int(needs._is_hopper)}")
    for name, limit in _limits(needs).items():
        members.append(f".{name} = {braced(limit) if isinstance(limit, tuple) else limit}")
    return braced(members)


def _limits(needs: Target) -> dict[str, object]:
    return {} if needs.kind == "cpu" else {name: getattr(needs, name) for name in _GPU_LIMITS}


def _build_facts(build: Build, symbols: Symbols, addresses: list[str]) -> Metadata:
    needs = build.code.needs
    return {
        "target": build.label,
        "needs": {"arch": needs.arch, "features": sorted(needs.features), **_limits(needs)},
        **build_facts(build.code.description, symbols, addresses),
    }
