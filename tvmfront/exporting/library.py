"""`tv.export`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from ..base.errors import BuildError, describe, listing
from ..base.files import write_together
from ..base.target import Target
from ..compiling.accounts import Account
from ..runtime import c_compilers, metadata
from . import interface, targets
from .contents import Build, Contents, Member
from .glue import glue
from .header import MARK, header
from .names import Names, function_name, identifier
from .packaging import package
from .requests import Request, requests

_FILE_NAME = re.compile(r"(?:lib(?=[^.]))?(.+?)\.(so(?:\.[0-9]+)*|a|wasm)", re.DOTALL)


def export(
    what: Any,
    path: str | os.PathLike[str],
    target: object = None,
    *,
    freestanding: bool = False,
    compiler: str | None = None,
) -> str:
    """Writes a library that needs neither Python nor TVM, and returns the path of its C header.

    `what` is a kernel, a pair of a schedule or outputs and their inputs, or a list or dict of
    those. `path` ends in .so, .a or .wasm. `target` may be a list, to choose from at run time; by
    default each kernel keeps its own.
    """
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(path, str) or "\0" in path:
        raise BuildError(f"expected a path to export to, not {describe(path)}")
    if not isinstance(compiler, str | None):
        raise BuildError(f"compiler= must be a command, not {describe(compiler)}")
    folder, file_name = os.path.split(path)
    if not (parts := _FILE_NAME.fullmatch(file_name)):
        raise BuildError(
            f"{path} must end in .so for a shared library, .a for a static one, or .wasm"
        )
    header_path = os.path.join(folder, f"{parts[1]}.h")
    _check_replaceable(path, header_path)
    wanted = requests(what, target)
    machine = _machine(wanted)
    form = _form(parts[2], machine, bool(freestanding))
    if form == "freestanding":
        wanted = list(map(_freestanding, wanted))
    tools = c_compilers.for_machine(machine, compiler)
    contents = _compile(wanted, identifier(parts[1], "library"), form, machine)
    declarations = header(contents)
    generated, visible = glue(contents, declarations)
    try:
        linked = package(contents, tools, generated, visible, file_name)
        os.makedirs(folder or ".", exist_ok=True)
        library = metadata.sealed(linked), 0o777 if form == "shared" else 0o666
        write_together({header_path: (declarations.encode(), 0o666), path: library})
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None
    return header_path


def _check_replaceable(path: str, header_path: str) -> None:
    for each in path, header_path:
        if os.path.exists(each) and not os.path.isfile(each):
            raise BuildError(f"cannot write {each}: it exists, and is not a file")
    try:
        with open(header_path, "rb") as file:
            start = file.read(len(MARK))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise BuildError(f"cannot write {header_path}: {error.strerror}") from None
    if start not in (b"", MARK.encode()):
        raise BuildError(
            f"the header would replace {header_path}, which tvmfront did not write; move it, or "
            "export under another name"
        )


def _machine(wanted: Sequence[Request]) -> Target:
    """The CPU that the library is for. A GPU's is this one."""
    first = [each.targets[0] for each in wanted]
    if len(gpus := {each.kind for each in first} - {"cpu"}) > 1:
        raise BuildError(
            f"a library drives one kind of GPU, not {listing(sorted(gpus))}; export one for each"
        )
    machines = [each if each.kind == "cpu" else Target.host() for each in first]
    if len(kinds := {each.arch for each in machines}) > 1:
        raise BuildError(f"a library is for one kind of CPU, not {listing(sorted(kinds))}")
    if not machines[0]._runs_linux and any(len(each.targets) > 1 for each in wanted):
        raise BuildError(f"{machines[0].arch} cannot choose among targets at run time; name one")
    return machines[0]


def _form(suffix: str, machine: Target, freestanding: bool) -> str:
    if (suffix == "wasm") != (machine.arch == "wasm32"):
        raise BuildError('target="wasm32" and a path that ends in .wasm go together')
    if freestanding or machine.arch.startswith("cortex-m"):
        if suffix != "a":
            raise BuildError("a freestanding library is a static one; end its path in .a")
        return "freestanding"
    return {"a": "static", "wasm": "wasm"}.get(suffix, "shared")


def _freestanding(request: Request) -> Request:
    name, sizes = request.recipe.name, request.recipe.signature.sizes
    if request.targets[0].kind != "cpu":
        raise BuildError(f"{name} needs a GPU's driver, so it cannot be freestanding")
    if sizes:
        raise BuildError(
            f"a freestanding kernel needs fixed shapes, and {name} has the sizes "
            f"{listing(size.name for size in sizes)}; define it with integers in their place"
        )
    return request._replace(targets=targets.without_system(request.targets))


def _compile(wanted: Sequence[Request], prefix: str, form: str, machine: Target) -> Contents:
    from ..compiling.compiler import compile_objects

    preferred = [function_name(each.recipe.name) for each in wanted]
    # A kernel with the library's name shares this one function with it.
    reserved = [*interface.LIBRARY_SUFFIXES, *["_last_error"] * (prefix not in preferred)]
    names, members = Names([prefix + suffix for suffix in reserved]), []
    freestanding = form == "freestanding"
    for n, request in enumerate(wanted):
        builds = []
        for m, target in enumerate(request.targets):
            recipe, functions = request.recipe_for(target), f"tvf_function_{n}_{m}"
            code = compile_objects(recipe, target, functions, Account(), True, freestanding)
            constants = code.preparation.constants(recipe.signature.snapshots())
            held = code.description._replace(constants=[each.tobytes() for each in constants])
            code = code._replace(description=held)
            builds.append(Build(targets.label(target), code))
        symbol = names.unused(preferred[n], interface.KERNEL_SUFFIXES)
        members.append(Member(recipe.name, symbol, recipe.signature, builds))
    return Contents(prefix, form, machine, members)
