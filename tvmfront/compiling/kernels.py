"""A kernel that knows its program, and how one is found in the cache or else compiled."""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Sequence
from typing import NamedTuple

from .._native import thread_count
from ..ast.fingerprint import fingerprint
from ..base.errors import BuildError, listing
from ..base.notebook import Section
from ..base.target import Target
from ..runtime import cache, devices, toolchain
from ..runtime.kernel import Kernel, Loadable
from ..runtime.preparing import Preparation
from ..schedules.sizes import scheduled
from ..scheduling.variants import Recipe
from .accounts import Account, GroupRow


class Built(NamedTuple):
    """What the cache keeps of a kernel. It holds no constant's values."""

    library: Loadable
    preparation: Preparation
    groups: Sequence[GroupRow]


class CompiledKernel(Kernel):
    def __init__(
        self,
        recipe: Recipe,
        place: Target | devices.Device,
        built: Built | None = None,
        account: Account | None = None,
    ) -> None:
        self._recipe, self._place, self._account = recipe, place, account or Account()
        built = built or _cached_or_compiled(recipe, place, self._account)
        self._account.groups = built.groups
        with self._account.timing("preparing constants"):
            constants = built.preparation.constants(recipe.signature.snapshots())
        with self._account.timing("loading"):
            super().__init__(built.library, str(recipe.signature), place, constants)

    def source(self) -> str:
        if (embedded := self._device_source()) is not None:
            return embedded
        from .compiler import assembly

        return assembly(self._recipe, self._target)

    def explain(self) -> str:
        from .reasons import notes_on

        return self._account.text(self._name, notes_on(self._recipe, self._target))

    def _location(self, site: int) -> str:
        return self._locations[site]

    @functools.cached_property
    def _locations(self) -> list[str]:
        variants = scheduled(self._recipe, self._target).variants
        return [site.location for each in variants for site in each.schedule._program.sites]

    def _sections(self) -> list[Section]:
        variants = scheduled(self._recipe, self._target).variants
        return [
            Section(
                f"Loops, {n} of {len(variants)}" if len(variants) > 1 else "Loops",
                functools.partial(variant.schedule.to_text, self._target),
                is_open=n == 1,
            )
            for n, variant in enumerate(variants, 1)
        ]


def _cached_or_compiled(recipe: Recipe, place: Target | devices.Device, account: Account) -> Built:
    with account.timing("looking in the cache"):
        machine = devices.resolve(place)
        if machine.kind == "cpu":
            check_can_run(machine)
        # A plug-in compiles the source itself.
        binaries = not isinstance(place, devices.Device) or place.kind in devices.BUILT_IN
        given = [
            (x.steps, x.samples, [k._identity for k in x.micro_kernels]) for x in recipe.variants
        ]
        schedules = repr(given or (machine._schedules_depend_on(), recipe.sizes))
        parts = (
            fingerprint(recipe.signature),
            schedules,
            recipe.name,
            recipe.profiled,
            str(binaries),
            toolchain.cuda_compiler(machine._compute_capability) if machine.kind == "cuda" else "",
        )
        key = cache.key("kernel", *parts, *machine._code_depends_on(), Target.host().arch)
        if (entry := cache.fetch(key)) is not None:
            built: Built = pickle.loads(entry)
            return built
    with account.timing("importing the compiler"):
        from .compiler import compile_library

    built = compile_library(recipe, machine, binaries, account)
    cache.store(key, pickle.dumps(built))
    return built


def check_can_run(target: Target) -> None:
    if missing := Target.host()._lacks(target):
        raise BuildError(f"this CPU cannot run code for that target: it lacks {listing(missing)}")
    if not thread_count():
        setting = os.environ.get("TVMFRONT_NUM_THREADS")
        raise BuildError(f"TVMFRONT_NUM_THREADS must be from 1 to 1024, not {setting!r}")
