"""Whether an output can be written over an input while the kernel is still reading it."""

from __future__ import annotations

from ..analysis.term import accesses
from ..ast.tensor import Tensor
from .schedule import Schedule


def can_overwrite(schedule: Schedule, source: Tensor, output: Tensor) -> bool:
    """So if each element is read only by earlier stages, and by the step that replaces it."""
    program, writer = schedule._program, schedule[output]._spec
    field, result = schedule._by_tensor.get(source), program.field(output)
    if field is None or (field.dtype, field.domain) != (result.dtype, result.domain):
        return False
    definitions = schedule._frozen().live
    own, order = definitions[writer], list(definitions)
    here = tuple(each.var for each in own.axes)
    if own.reducer or own.call or own.time is not None or writer.tensorize:
        return False
    for stage, definition in definitions.items():
        reads = [read for read in accesses(definition.terms()) if read.attr is field]
        finished = stage.placement == "root" and order.index(stage) < order.index(writer)
        if reads and not finished:
            if stage is not writer or any(read.args[1:] != here for read in reads):
                return False
    return True
