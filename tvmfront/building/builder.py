"""`tv.build`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..ast.expr import Variable, checked_name
from ..ast.signature import Signature, checked_outputs, checked_sizes
from ..ast.tensor import Tensor
from ..base.errors import BuildError, CallError
from ..compiling.kernels import CompiledKernel
from ..profiling.results import Profile
from ..records.winners import best_variants
from ..runtime import devices
from ..runtime.kernel import Kernel
from ..schedules.sizes import typical
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant


def build(
    what: Schedule | Tensor | Sequence[Tensor],
    inputs: Sequence[Tensor | Variable],
    target: devices.TargetLike = "cpu",
    name: str | None = None,
    *,
    records: str | os.PathLike[str] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Kernel:
    """Compiles a schedule, or bare tensors under the default schedule, into a callable.

    `inputs` lists the placeholders and scalars in the order that calls will pass them. For bare
    tensors, `records` is a file from `tv.tune`, whose best schedules are used if it has any.
    `sizes` are typical ones, which steer the schedule, and bind nothing.
    """
    place = devices.place(target)
    if isinstance(what, Schedule) and records is not None:
        raise BuildError("records= would replace the schedule; pass its outputs, or no records")
    outputs = what.outputs if isinstance(what, Schedule) else checked_outputs(what)
    signature = Signature(outputs, inputs)
    given = [Variant(what)] if isinstance(what, Schedule) else []
    try:
        known = checked_sizes(signature.sizes, {} if sizes is None else sizes)
    except CallError as error:
        raise BuildError(f"cannot build {signature}: {error}") from None
    # With none, the automatic schedule is made, and only if the cache lacks the kernel.
    variants = given if records is None else best_variants(records, signature, place, known)
    title = outputs[0].name if name is None else checked_name(name)
    return BuiltKernel(Recipe(title, signature, variants, sizes=typical(known)), place)


class BuiltKernel(CompiledKernel):
    """What `tv.build` returns. Exporting and profiling are imported on first use."""

    def profile(self, /, *inputs: Any, out: Any = None, **sizes: int) -> Profile:
        from ..profiling.measuring import profile

        return profile(self._recipe, self._place, inputs, out, sizes)

    def export(
        self,
        path: str | os.PathLike[str],
        target: object = None,
        *,
        freestanding: bool = False,
        compiler: str | None = None,
    ) -> str:
        from ..exporting.library import export

        return export(self, path, target, freestanding=freestanding, compiler=compiler)
