"""A library's C functions: what the header declares, and what the generated source defines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ast.tensor import Tensor
from ..base import dtypes
from .contents import Contents, Member
from .names import Names

# Every name is set aside in every form of library, so that a kernel's is the same in all.
LIBRARY_SUFFIXES = (
    *("_set_threads", "_allocate", "_free", "_addresses", "_array", "_device_select"),
    *(f"_device_{verb}" for verb in ("name", "allocate", "free", "write", "read", "wait")),
)
KERNEL_SUFFIXES = ("", "_dl", "_on_device", "_last_error", "_target", "_WORKSPACE_BYTES")


class Entry(NamedTuple):
    result: str
    name: str
    parameters: Sequence[str]
    # What it returns.
    value: str
    about: str
    needs_dlpack: bool = False

    @property
    def prototype(self) -> str:
        return f"{self.result}{self.name}({', '.join(self.parameters) or 'void'})"


def entry_name(number: int) -> str:
    return f"tvf_entry_{number}"


def workspace_bytes(member: Member) -> int:
    """With room to align it."""
    from ..lower.passes.freestanding import ALIGNMENT

    most = max(build.code.workspace_bytes for build in member.builds)
    return most and most + ALIGNMENT - 1


def kernel_functions(contents: Contents, number: int) -> Iterator[Entry]:
    member, entry = contents.members[number], f"&{entry_name(number)}"
    symbol, signature = member.symbol, member.signature
    names = Names([f"{each.symbol}_WORKSPACE_BYTES" for each in contents.members])
    arguments = [names.parameter(each.name) for each in signature.parameters]
    sizes = [names.parameter(each.name) for each in signature.sizes]
    settled = {source.size for source in signature.sources}
    unsettled = [name for n, name in enumerate(sizes) if n not in settled]
    pointers = ", ".join(
        name if isinstance(each, Tensor) else f"&{name}"
        for each, name in zip(signature.parameters, arguments, strict=True)
    )

    def declared(array_type: str | None) -> Iterator[str]:
        for n, (each, name) in enumerate(zip(signature.parameters, arguments, strict=True)):
            const = "const " * (n < len(signature.inputs))
            if isinstance(each, Tensor):
                yield f"{const}{array_type or dtypes.IN_C[each.dtype]} *{name}"
            else:
                yield f"{dtypes.IN_C[each.dtype]} {name}"

    def call(suffix: str, array_type: str | None, by: str, given: list[str], about: str) -> Entry:
        parameters = [*declared(array_type), *(f"int64_t {name}" for name in given)]
        values = f"(int64_t[]){{{', '.join(given) or 0}}}"
        value = f"tvf_call_{by}({entry}, (const void *[]){{{pointers}}}, {values})"
        return Entry("int ", symbol + suffix, parameters, value, about, by == "tensors")

    if contents.form == "freestanding":
        room, size = names.parameter("workspace"), names.parameter("workspace_bytes")
        yield Entry(
            "int ",
            symbol,
            [*declared(None), f"void *{room}", f"size_t {size}"],
            f"tvf_call_freestanding({entry}, (const void *[]){{{pointers}}}, {room}, {size})",
            f"The workspace needs {symbol}_WORKSPACE_BYTES, with any alignment and contents. No "
            "output may overlap another array.",
        )
    else:
        on_gpu = member.kind != "cpu"
        about = "Copies the host's arrays to the device and back, and waits." if on_gpu else ""
        yield call("", None, "dense", sizes, about)
        if on_gpu:
            about = (
                "The same on arrays that stay on the device. It returns once the work is queued."
            )
            yield call("_on_device", f"struct {contents.prefix}_array", "resident", sizes, about)
        about = "The same on DLPack tensors with any strides. Their shapes give the sizes."
        yield call("_dl", "DLTensor", "tensors", unsettled, about)
    about = "The target whose code runs here, or NULL and an error if none can."
    yield Entry("const char *", f"{symbol}_target", [], f"tvf_chosen_target({entry})", about)
    yield _last_error(contents, symbol)


def library_functions(contents: Contents) -> Iterator[Entry]:
    prefix = contents.prefix
    if all(prefix != each.symbol for each in contents.members):
        yield _last_error(contents, prefix)
    if contents.has_threads:
        about = (
            "Sets the threads for parallel loops, the caller included, from 1 to 1024. With 0, as "
            "at the start, it is TVMFRONT_NUM_THREADS, OMP_NUM_THREADS or else the usable cores. "
            "It waits for calls that are in progress."
        )
        yield Entry("int ", f"{prefix}_set_threads", ["int n"], "tvf_set_threads(n)", about)
    if contents.form == "wasm":
        about = "Room for arrays in the module's memory, or NULL."
        yield Entry("void *", f"{prefix}_allocate", ["size_t n"], "__builtin_malloc(n)", about)
        yield Entry("void ", f"{prefix}_free", ["void *memory"], "__builtin_free(memory)", "")
    if contents.gpu:
        yield from _device_functions(f"{prefix}_device", f"struct {prefix}_array *")


def _last_error(contents: Contents, prefix: str) -> Entry:
    whose = "this thread's" if contents.has_threads else "the"
    about = f'Why {whose} last call of any function in the library failed, or "".'
    return Entry("const char *", f"{prefix}_last_error", [], "tvf_last_error()", about)


def _device_functions(prefix: str, array: str) -> Iterator[Entry]:
    about = "Moves to another device; 0, the most capable, is the default. Free all arrays first."
    yield Entry("int ", f"{prefix}_select", ["int index"], "tvf_select_device(index)", about)
    about = "The device's name, or NULL and an error."
    yield Entry("const char *", f"{prefix}_name", [], "tvf_device_name()", about)
    about = (
        "Makes an array on the device, with unspecified contents, for any kernel in this library."
    )
    value = "tvf_new_resident((tvf_resident **)array, bytes)"
    yield Entry("int ", f"{prefix}_allocate", [f"{array}*array", "size_t bytes"], value, about)
    about = "Queued work may still be using the array."
    value = "tvf_free_resident((tvf_resident *)array)"
    yield Entry("int ", f"{prefix}_free", [f"{array}array"], value, about)
    for verb, parameters, to_device in (
        ("write", [f"{array}array", "const void *host"], "true"),
        ("read", ["void *host", f"const {array}array"], "false"),
    ):
        about = f"{verb.title()}s the start of an array, after all queued work, and waits."
        value = f"tvf_copy_resident((const tvf_resident *)array, (void *)host, bytes, {to_device})"
        yield Entry("int ", f"{prefix}_{verb}", [*parameters, "size_t bytes"], value, about)
    about = "Waits for all queued work."
    yield Entry("int ", f"{prefix}_wait", [], "tvf_wait_for_device()", about)
