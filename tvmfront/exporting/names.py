"""Users' names as C identifiers that collide with nothing in C, C++, libc or libm."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence

from .. import system

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    continue decltype default delete do double dynamic_cast else enum explicit export extern false
    float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires restrict return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void
    volatile while xor xor_eq"""
# Macros and types of compilers and of common headers.
_PREDEFINED = """BIG_ENDIAN BUFSIZ BYTE_ORDER CHAR_BIT DLTensor EDOM EOF ERANGE FILE HUGE_VAL I
    INFINITY LITTLE_ENDIAN NAN NDEBUG NULL complex errno i386 imaginary linux noreturn stderr stdin
    stdout unix"""
_UNUSABLE = frozenset(f"{_KEYWORDS} {_PREDEFINED}".split())
_UNUSABLE_FORMS = re.compile(
    r"[0-9].*|(tvf|TVF|TVMFRONT)(_.*)?|(DLPACK|FP|M|FLT|DBL|SEEK|EXIT)_.*"
    r"|(U?INT.*|U?L?LONG|U?SHRT|[SU]?CHAR|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC|RAND)_(M..|WIDTH|C)"
)
# Beyond what the C library says it has: its macros and static functions, and the drivers' names.
_NOT_FOR_FUNCTIONS = re.compile(
    r"main|std|assert|alloca|atexit|at_quick_exit|pthread_atfork|memory|offsetof|unreachable|pow10"
    r"|fpclassify|is(finite|normal|less|greater|unordered|zero|subnormal|canonical).*|signbit"
    r"|va_(arg|copy|end|list|start)|u(int|long|short)|(cl|cu|vk|DL|kDL|TVMFFI)[A-Z].*"
)


class Names:
    """Gives out identifiers, each once."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self.taken = list(taken)

    def parameter(self, name: str) -> str:
        return self.unused(identifier(name, "arg"), [""])

    def unused(self, wanted: str, suffixes: Sequence[str]) -> str:
        """A name that is free with each of the suffixes."""
        numbered = (f"{wanted}_{n}" if n > 1 else wanted for n in itertools.count(1))
        found = next(x for x in numbered if not any(x + end in self.taken for end in suffixes))
        self.taken += [found + suffix for suffix in suffixes]
        return found


def identifier(name: str, prefix: str) -> str:
    """`prefix` goes in front of what could not be used otherwise."""
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    plain = "_".join(re.findall("[A-Za-z0-9]+", unaccented))
    if plain.endswith("_t"):  # Types end so, whatever they start with.
        return identifier(f"{plain[:-2]}_T", prefix)
    if plain in _UNUSABLE or _UNUSABLE_FORMS.fullmatch(plain):
        return f"{prefix}_{plain}"
    return plain or prefix


def function_name(name: str) -> str:
    wanted = identifier(name, "kernel")
    return f"kernel_{wanted}" if _is_the_systems(wanted) else wanted


def comment(text: str) -> str:
    """Text that cannot end a C comment, start one, or form a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def _is_the_systems(name: str) -> bool:
    """A library that defined `exp` or `free` would replace it for the whole program."""
    return bool(_NOT_FOR_FUNCTIONS.fullmatch(name)) or any(
        hasattr(library, name) for library in _system_libraries()
    )


@functools.cache
def _system_libraries() -> list[ctypes.CDLL]:
    found = []
    for name in system.C_LIBRARIES:
        with contextlib.suppress(OSError):
            found.append(ctypes.CDLL(name))
    return found or [ctypes.CDLL(None)]
