"""Calls of users' C functions, each through a wrapper that gives its arguments their types."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.algebra import cast, greatest
from ...analysis.definition import Definition
from ...analysis.term import ZERO, Term
from ...ast.procedures import CFunction, CustomStage
from ...base import dtypes
from ..ir import Allocate, Block, Buffer, Call, Wrapper, scoped
from .memory import Buffers


def custom_call(definition: Definition, procedure: CustomStage, memory: Buffers) -> Block:
    values, arguments, scratch = definition.values[len(procedure.arrays) :], [], []
    for role, n, dtype in procedure.parameters:
        if role == "value":
            arguments.append(("value", values[n]))
        elif role == "array":
            arguments.append(("read", memory.buffer(definition.values[n].attr).at(ZERO)))
        elif role == "result":
            arguments.append(("write", memory.buffer(definition.fields[n]).at(ZERO)))
        else:
            scratch.append(Allocate(Buffer("scratch", dtype), (greatest(values[n], 0),)))
            arguments.append(("write", scratch[-1].buffer.at(ZERO)))
    return scoped(scratch, [c_call(procedure.code, arguments)])


def c_call(source: CFunction, arguments: Sequence[tuple[str, Term]]) -> Call:
    """Each argument is a "value", or a place to "read" or to "write"."""
    places: list[Term] = []
    values: list[Term] = []
    passed, declared = [], []
    for use, term in arguments:
        kind = dtypes.IN_C[term.dtype]
        if use != "value":
            passed.append(f"({'const ' * (use == 'read')}{kind} *)tvf_array{len(places)}")
            places.append(term)
            continue
        is_float, name = dtypes.is_float(term.dtype), f"tvf_value{len(values)}"
        passed.append(f"({'float' if term.dtype in dtypes.HALVES else kind}){name}")
        declared.append(f"{'double' if is_float else 'int64_t'} {name}")
        values.append(cast(term, "float64" if is_float else "int64"))
    declared[:0] = [f"void *tvf_array{n}" for n in range(len(places))]
    wrapper = Wrapper(source, ", ".join(declared), ", ".join(passed))
    return Call(wrapper, tuple(places), tuple(values))
