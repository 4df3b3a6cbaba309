"""`tv.watch`."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..analysis.term import ZERO
from ..ast.expr import Variable
from ..ast.signature import Signature
from ..ast.tensor import Tensor
from ..base.errors import BuildError, describe, listing
from ..planning.plan import Plan
from ..runtime.devices import TargetLike, resolve
from ..schedules import default
from ..scheduling.schedule import Schedule
from .emit.frame import Frame
from .emit.programs import write_loops
from .ir import Block, Code
from .pipeline import Linkage, finished, optimized
from .printer import printed
from .runner import Pass, Runner
from .verifier import Verifier

OwnPasses = Mapping[str, Callable[[Block], Block]]


class PassResult(NamedTuple):
    """The loop IR after a pass, and how long the pass took."""

    text: str
    seconds: float

    def __str__(self) -> str:
        return self.text


def watch(
    what: Schedule | Tensor | Sequence[Tensor],
    inputs: Sequence[Tensor | Variable],
    target: TargetLike = "cpu",
    *,
    after: OwnPasses | None = None,
) -> dict[str, PassResult]:
    """Lowers what `tv.build` would, and returns what each pass left, by the pass's name.

    The first is "write_loops", and a pass that runs again is numbered: "simplify#2". `after` maps
    some of those names to passes of your own. Every result is verified. Nothing is compiled.
    """
    own = {} if after is None else after
    if not isinstance(own, Mapping) or not all(map(callable, own.values())):
        raise BuildError(f"after= maps names of passes to functions, not {describe(after)}")
    machine = resolve(target)
    schedule = what if isinstance(what, Schedule) else default(what, machine)
    signature, plan = Signature(schedule.outputs, inputs), Plan(schedule, machine)
    frame, watcher, start = Frame(plan, signature), _Watcher(own), time.perf_counter()
    block = write_loops(plan, frame)
    code = watcher.noted(Code.of(block, frame.buffer), "write_loops", time.perf_counter() - start)
    block = optimized(code.entry, machine, watcher)
    finished(block, machine, Linkage(frame.buffer, ZERO, ZERO), watcher)
    if unknown := [name for name in own if name not in watcher.results]:
        raise BuildError(
            f"no pass is named {describe(unknown[0])}; the passes for this target are "
            + listing(watcher.results, most=64)
        )
    return watcher.results


class _Watcher(Runner):
    def __init__(self, own: OwnPasses) -> None:
        super().__init__()
        self.verifier, self._own = Verifier(), dict(own)
        self.results: dict[str, PassResult] = {}

    def apply(self, code: Code, step: Pass) -> Code:
        count = sum(name.partition("#")[0] == step.name for name in self.results)
        name = f"{step.name}#{count + 1}" if count else step.name
        code = super().apply(code, step._replace(name=name))
        return self.noted(code, name, self.seconds[name])

    def noted(self, code: Code, name: str, seconds: float) -> Code:
        """Keeps the result, and goes on to the user's pass if one comes next."""
        self.results[name] = PassResult(printed(code), seconds)
        if (rewrite := self._own.pop(name, None)) is None:
            return code

        def everywhere(code: Code) -> Code:
            bodies = [x._replace(body=rewrite(x.body)) for x in code.device_functions]
            functions = [x._replace(body=rewrite(x.body)) for x in code.functions]
            return code._replace(functions=functions, device_functions=bodies)

        return self.apply(code, Pass(getattr(rewrite, "__name__", "your pass"), everywhere))
