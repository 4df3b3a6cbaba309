"""What the old API had and this one does not, each with its replacement."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from ..base.errors import Error

Owner = TypeVar("Owner")

_TUNE = "tv.tune on a function from knobs to a tv.Schedule"
_WHOLE = "tv.jit and tvmfront's whole-tensor operations, such as tv.matmul and tv.conv2d"
_CUSTOM = "te.compute, or tv.custom for a function in C"
_BY_THREAD = "te.compute and te.scan, tv.scatter, or tv.threads.kernel"
_MICRO_KERNELS = "vectorize and unroll, or tv.micro_kernel and the tensorize of tv.Schedule"
_SHIP = "export_library, and load the library on the other machine"
ONE_LIBRARY = "export_library, which puts the device's code in the same library"

_REPLACEMENTS = {
    "autotvm": _TUNE,
    "auto_scheduler": "tv.tune",
    "meta_schedule": "tv.tune",
    "topi": _WHOLE,
    "relay": _WHOLE,
    "relax": _WHOLE,
    "graph_executor": _WHOLE,
    "script": "tv.compute and tv.Schedule",
    "hybrid": _BY_THREAD,
    "ir_builder": _BY_THREAD,
    "ir": "the math functions of te, and te.create_schedule",
    "AutoInlineElemWise": "te.schedule.AutoInlineInjective",
    "InferBound": "print(tvm.lower(s, args))",
    "tag_scope": "the tag= of te.compute",
    "error": "tvm.TVMError",
    "create_prim_func": "te.create_schedule",
    "IRModule": "te.create_schedule",
    "gradient": "tv.grad or tv.vjp",
    "rpc": _SHIP,
    "ndk": 'export_library, with the target "llvm -mtriple=aarch64-linux-gnu"',
    "nvcc": 'tvm.build(..., target="cuda"), which runs the compiler itself',
    "import_module": ONE_LIBRARY,
    "cblas": "tv.matmul",
    "cublas": "tv.matmul",
    "cudnn": "tv.conv2d",
    "tedd": "print(tvm.lower(s, args))",
    "extern": _CUSTOM,
    "register_func": _CUSTOM,
    "call_extern": _CUSTOM,
    "call_pure_extern": "the math functions of te, such as te.exp",
    "call_packed": _CUSTOM,
    "call_intrin": "the math functions of te, such as te.exp",
    "call_llvm_pure_intrin": _CUSTOM,
    "decl_buffer": "the tensors themselves as arguments",
    "decl_tensor_intrin": _MICRO_KERNELS,
    "tensorize": _MICRO_KERNELS,
    "create_group": "compute_at on each stage",
    "env_threads": "bind on the scan's update, which makes a launch for each step",
    "rolling_buffer": "store_at, in tv.Schedule",
    "transform_layout": "layout, in tv.Schedule",
}


class Unsupported(Error):
    """An old feature that is not offered. It is no AttributeError, which `from` would hide."""


class Unknown(Unsupported, AttributeError):
    """Any other attribute."""


class MissingModule(Unsupported, ImportError):
    """An old module that is not offered."""


def _message(path: str) -> str:
    cure = _REPLACEMENTS.get(path.rpartition(".")[2])
    if cure is None:
        return (
            f"tvmfront.classic has no {path}; docs/classic.md lists what it has, and what replaces "
            "the rest in tvmfront's own API"
        )
    aside = " (with `import tvmfront as tv`)" * ("tv." in cure)
    return f"tvmfront.classic has no {path}; use {cure}{aside}"


def refuse(owner: str, name: str) -> NoReturn:
    raise (Unsupported if name in _REPLACEMENTS else Unknown)(_message(f"{owner}.{name}"))


def explaining_missing(old_name: str) -> Callable[[Owner], Owner]:
    """Has a class or a module refuse each attribute that it lacks, unseen by type checkers."""

    def decorate(owner: Any) -> Any:
        # A method gets `self` before the name, and a module's function does not.
        owner.__getattr__ = lambda *args: refuse(old_name, args[-1])
        return owner

    return decorate


class _LastFinder:
    """Is asked for a module only when no other finder has it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith(f"{__package__}."):
            raise MissingModule(_message("tvm" + name.removeprefix(str(__package__))))


sys.meta_path.append(_LastFinder())
