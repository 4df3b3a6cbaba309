"""Whether an output can be written over an input while the kernel is still reading it."""

from __future__ import annotations

from ..ast.tensor import Tensor
from ..base.target import Target
from ..planning.groups import groups_of
from ..planning.homes import Homes
from .schedule import Schedule


def can_overwrite(schedule: Schedule, source: Tensor, output: Tensor, target: Target) -> bool:
    field, result = schedule._by_tensor.get(source), schedule._program.field(output)
    if field is None or (field.dtype, field.domain) != (result.dtype, result.domain):
        return False
    spec = schedule._frozen()
    return Homes(spec, groups_of(spec, target), {field: result}).of(result) is field
