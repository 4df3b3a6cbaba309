"""A library's header, for C99 and C++."""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Iterable, Iterator

from ..base import dtypes
from . import interface
from .contents import Contents, Member
from .names import comment

# A file that starts otherwise is someone's own, and is never replaced.
MARK = "/* Exported by tvmfront"

_STATUSES = """\
#ifndef TVMFRONT_STATUSES
#define TVMFRONT_STATUSES
enum {
    TVMFRONT_OK = 0,
    TVMFRONT_BAD_CALL = 1,      /* a null pointer, or a wrong size, shape or type */
    TVMFRONT_BAD_INDEX = 2,     /* an index from the data is out of bounds */
    TVMFRONT_NO_MEMORY = 3,     /* on the host */
    TVMFRONT_DEVICE_FAILED = 4, /* a GPU is missing, out of memory, or failed */
    TVMFRONT_UNSUPPORTED = 5    /* this CPU or GPU cannot run the library's code */
};
#endif
"""
_LINKING = {
    "shared": "",
    "static": "Link it with -lm -pthread{dl}.",
    "wasm": "It declares what the WebAssembly module exports, beside its memory.",
    "freestanding": "It needs memcpy, memset, the compiler's own helpers, and libm if a kernel "
    "calls it.",
}


def header(contents: Contents) -> str:
    body = "\n".join(_declarations(contents))
    guard = f"TVMFRONT_{hashlib.sha256(body.encode()).hexdigest()[:16].upper()}_H"
    about = [
        "Arrays are dense and row-major, and an empty one may be NULL. A function that returns "
        "int gives 0 on success. After any other status its outputs are unspecified, and "
        f"{contents.prefix}_last_error() says why.",
        "Any thread may call any function." * contents.has_threads,
        _LINKING[contents.form].format(dl=" -ldl" * bool(contents.gpu)),
    ]
    return "\n".join(
        [
            f"{MARK}, with version 1 of its C interface. Do not edit. */",
            *_comment(" ".join(filter(None, about))),
            f"#ifndef {guard}\n#define {guard}\n",
            "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n",
            _STATUSES,
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            body,
            "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
        ]
    )


def _declarations(contents: Contents) -> Iterator[str]:
    if contents.gpu:
        yield f"/* Memory on the {contents.gpu} device. */\nstruct {contents.prefix}_array;\n"
    for number, member in enumerate(contents.members):
        yield from _comment(*_about(member))
        if contents.form == "freestanding":
            yield f"#define {member.symbol}_WORKSPACE_BYTES {interface.workspace_bytes(member)}"
        yield from _prototypes(interface.kernel_functions(contents, number))
    yield from _prototypes(interface.library_functions(contents))
    if contents.form != "freestanding":
        yield "/* Not for programs: how tvmfront and TVM's FFI find the kernels. */"
        for member in contents.members if contents.has_threads else ():
            yield f"int __tvm_ffi_{member.symbol}(void *, const void *, int32_t, void *);"
        yield f"extern const void *const {contents.prefix}_addresses[];\n"


def _about(member: Member) -> Iterator[str]:
    yield f"{member.name}{member.signature}"
    yield f"For {', '.join(build.label for build in member.builds)}."
    if any(each.dtype in dtypes.HALVES for each in member.signature.parameters):
        yield "float16 and bfloat16 are passed as their bits."


def _prototypes(functions: Iterable[interface.Entry]) -> Iterator[str]:
    for function in functions:
        if function.needs_dlpack:
            yield "#ifdef DLPACK_DLPACK_H_ /* Include dlpack/dlpack.h first. */"
        yield from _comment(function.about)
        yield _wrapped(f"{function.prototype};")
        if function.needs_dlpack:
            yield "#endif"
    yield ""


def _wrapped(prototype: str) -> str:
    """Broken only after commas."""
    joined = re.sub("(?<!,) ", "\0", prototype)
    lines = textwrap.fill(joined, 100, subsequent_indent="    ", break_long_words=False)
    return lines.replace("\0", " ")


def _comment(*paragraphs: str) -> Iterator[str]:
    lines = [line for text in paragraphs for line in textwrap.wrap(comment(text), 94)]
    if lines:  # A backslash at the end of a line would join it to the next.
        yield "/* " + "\n * ".join(x + "." * x.endswith("\\") for x in lines) + " */"
