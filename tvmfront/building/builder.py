"""`tv.build`."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from .._native import thread_count
from ..ast.expr import Variable, checked_name
from ..ast.fingerprint import fingerprint
from ..ast.signature import Signature, checked_outputs
from ..ast.tensor import Tensor
from ..base.errors import BuildError, listing
from ..base.target import Target
from ..profiling.results import Profile
from ..records.winners import best_variants
from ..runtime import cache, devices
from ..runtime.kernel import Kernel
from ..schedules import default
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant


def build(
    what: Schedule | Tensor | Sequence[Tensor],
    inputs: Sequence[Tensor | Variable],
    target: devices.TargetLike = "cpu",
    name: str | None = None,
    *,
    records: str | os.PathLike[str] | None = None,
) -> Kernel:
    """Compiles a schedule, or bare tensors under the default schedule, into a callable.

    `inputs` lists the placeholders and scalars in the order that calls will pass them. For bare
    tensors, `records` is a file from `tv.tune`, whose best schedules are used if it has any.
    """
    place = devices.place(target)
    if isinstance(what, Schedule) and records is not None:
        raise BuildError("records= would replace the schedule; pass its outputs, or no records")
    outputs = what.outputs if isinstance(what, Schedule) else checked_outputs(what)
    signature = Signature(outputs, inputs)
    given = [Variant(what)] if isinstance(what, Schedule) else []
    variants = given or variants_for(signature, place, records)
    title = outputs[0].name if name is None else checked_name(name)
    return build_recipe(Recipe(title, signature, variants), place)


def variants_for(
    signature: Signature, place: Target | devices.Device, records: str | os.PathLike[str] | None
) -> list[Variant]:
    tuned = [] if records is None else best_variants(records, signature, place)
    return tuned or [Variant(default(signature.outputs, place))]


def build_recipe(recipe: Recipe, place: Target | devices.Device) -> Kernel:
    machine = devices.resolve(place)
    if machine.kind == "cpu":
        check_can_run(machine)
    # A plug-in compiles the source itself.
    binaries = not isinstance(place, devices.Device) or place.kind in devices.BUILT_IN
    variants = repr(
        [(x.steps, x.samples, [k._identity for k in x.micro_kernels]) for x in recipe.variants]
    )
    parts = fingerprint(recipe.signature), variants, recipe.name, recipe.profiled, str(binaries)
    key = cache.key(*parts, *machine._code_depends_on())
    library = cache.fetch(key)
    if library is None:
        from ..compiling.compiler import compile_library

        library = compile_library(recipe, machine, binaries)
        cache.store(key, library)
    locations = tuple(site.location for site in recipe.variants[0].schedule._program.sites)
    source = functools.partial(_assembly, recipe, machine)
    signature = str(recipe.signature)
    kernel = Kernel(library, recipe.name, signature, locations, source, place, recipe, _export)
    kernel._profile = functools.partial(_profile, recipe, place)
    return kernel


def _export(*args: Any, **options: Any) -> str:
    from ..exporting.library import export

    return export(*args, **options)


def _profile(recipe: Recipe, place: Target | devices.Device, *args: Any) -> Profile:
    from ..profiling.measuring import profile

    return profile(recipe, devices.resolve(place), lambda x: build_recipe(x, place), *args)


def _assembly(recipe: Recipe, target: Target) -> str:
    from ..compiling.compiler import assembly

    return assembly(recipe, target)


def check_can_run(target: Target) -> None:
    if missing := Target.host()._lacks(target):
        raise BuildError(f"this CPU cannot run code for that target: it lacks {listing(missing)}")
    if not thread_count():
        setting = os.environ.get("TVMFRONT_NUM_THREADS")
        raise BuildError(f"TVMFRONT_NUM_THREADS must be from 1 to 1024, not {setting!r}")
