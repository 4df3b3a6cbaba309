"""From what a user asks to export, to a recipe for each kernel and target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import schedules
from ..ast.expr import checked_name
from ..ast.signature import Signature, checked_outputs
from ..ast.tensor import Tensor
from ..base.errors import BuildError, describe
from ..base.target import Target
from ..compiling.kernels import CompiledKernel
from ..runtime.kernel import Kernel
from ..scheduling.schedule import Schedule
from ..scheduling.variants import Recipe, Variant
from . import targets

# Choices that spend memory to suit a cache, which a microcontroller can neither spare nor use.
_NO_COPIES = {"pack": "not at all", "copy_rows": False}


class Request(NamedTuple):
    recipe: Recipe
    # The best first.
    targets: Sequence[Target]
    # Whether each target should get its own automatic schedule in place of the recipe's.
    automatic: bool

    def recipe_for(self, target: Target) -> Recipe:
        if not self.automatic:
            return self.recipe
        if not target.arch.startswith("cortex-m"):
            return self.recipe._replace(variants=())
        outputs, choices = self.recipe.signature.outputs, {}
        for name, options in schedules.space(outputs, target).items():
            for what, value in _NO_COPIES.items():
                if f".{what}" in name and value in options:
                    choices[name] = value
        return self.recipe._replace(variants=[Variant(schedules.default(outputs, target, choices))])


def is_pair(what: Any) -> bool:
    """Whether it is `(schedule or outputs, inputs)`."""
    if not isinstance(what, tuple | list) or len(what) != 2:
        return False
    first = what[0]
    if isinstance(first, tuple | list):
        return all(isinstance(each, Tensor) for each in first)
    return isinstance(first, Schedule | Tensor)


def requests(what: Any, target: object) -> list[Request]:
    machines = None if target is None else targets.resolved(target)
    if isinstance(what, Mapping):
        found = [_request(item, checked_name(name), machines) for name, item in what.items()]
    else:
        items = what if isinstance(what, tuple | list) and not is_pair(what) else [what]
        found = [_request(item, None, machines) for item in items]
    if not found:
        raise BuildError("there is nothing to export")
    names = [each.recipe.name for each in found]
    for name in names:
        if names.count(name) > 1:
            raise BuildError(
                f"two kernels are named {name}; pass name= to tv.build, or export a dict of names "
                "and kernels"
            )
    return found


def _request(item: Any, name: str | None, machines: Sequence[Target] | None) -> Request:
    if isinstance(item, Kernel):
        recipe = _recipe_of(item)
        automatic = machines is not None and _is_automatic(recipe, item.target)
        named = recipe._replace(name=name or recipe.name)
        return Request(named, machines or [item.target], automatic)
    if isinstance(item, Recipe):
        return Request(item, machines or [Target.host()], True)
    if not is_pair(item):
        raise BuildError(
            f"cannot export {describe(item)}; pass a kernel from tv.build, a pair of a schedule or "
            "outputs and their inputs, or a list or dict of those"
        )
    what, inputs = item
    scheduled = isinstance(what, Schedule)
    outputs = what.outputs if scheduled else checked_outputs(what)
    variants = [Variant(what)] if scheduled else []
    recipe = Recipe(name or outputs[0].name, Signature(outputs, inputs), variants)
    return Request(recipe, machines or [Target.host()], not scheduled)


def _recipe_of(kernel: Kernel) -> Recipe:
    if not isinstance(kernel, CompiledKernel):
        raise kernel._has_no_program()
    recipe = kernel._recipe
    if recipe.signature.lives_in:
        raise BuildError(
            f"tv.jit made this {kernel.name} to overwrite an input; export one that was called "
            "without out= and without inplace=True"
        )
    return recipe


def _is_automatic(recipe: Recipe, target: Target) -> bool:
    steps = [each.steps for each in recipe.variants]
    return not steps or steps == [schedules.default(recipe.signature.outputs, target).to_json()]
