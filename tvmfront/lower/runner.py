"""Applies passes. It times each, and can verify or print what each one leaves."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..base.errors import BuildError
from .ir import Block, Code, with_blocks
from .printer import printed
from .verifier import BrokenRule, Verifier


class Pass(NamedTuple):
    name: str
    rewrite: Callable[[Code], Code]
    # What no code may hold from then on, in the terms of `Verifier.removed`.
    removes: tuple[type | str, ...] = ()


def on_host(
    rewrite: Callable[..., Block], *args: object, removes: Iterable[type | str] = ()
) -> Pass:
    """The pass that applies `rewrite(block, *args)` to each of the host's functions."""

    def run(code: Code) -> Code:
        functions = [x._replace(body=rewrite(x.body, *args)) for x in code.functions]
        return code._replace(functions=functions)

    return Pass(rewrite.__name__, run, tuple(removes))


def on_device(rewrite: Callable[..., Block], *args: object) -> Pass:
    """The same for each device function."""

    def run(code: Code) -> Code:
        functions = [x._replace(body=rewrite(x.body, *args)) for x in code.device_functions]
        return code._replace(device_functions=functions)

    return Pass(f"{rewrite.__name__} on the device", run)


class Runner:
    """Takes one piece of code through its passes. `TVMFRONT_VERIFY=1` has it verify each step."""

    def __init__(self) -> None:
        self.verifier = Verifier() if os.environ.get("TVMFRONT_VERIFY") == "1" else None
        # By the name of the pass.
        self.seconds: dict[str, float] = {}

    def run(self, code: Code, passes: Iterable[Pass], whole: bool = True) -> Code:
        """Code that is not `whole` may use what code around it will bind."""
        self._verify(code, "before the passes", trusting=not whole)
        for each in passes:
            code = self.apply(code, each)
        return code

    def apply(self, code: Code, step: Pass) -> Code:
        start = time.perf_counter()
        result = step.rewrite(code)
        self.seconds[step.name] = self.seconds.get(step.name, 0) + time.perf_counter() - start
        if self.verifier and (step.removes or result != code):
            self.verifier.removed.update(step.removes)
            self._verify(result, f"after {step.name}")
        return result

    def _verify(self, code: Code, when: str, trusting: bool = False) -> None:
        try:
            if self.verifier:
                self.verifier.verify(code, trusting)
        except BrokenRule as broken:
            raise BuildError(f"the loop IR is broken {when}{_where(broken)}: {broken}") from None


def _where(broken: BrokenRule) -> str:
    if broken.statement is None:
        return ""
    try:
        lines = printed((with_blocks(broken.statement, lambda _: ()),)).splitlines()
    except (AttributeError, LookupError, TypeError, ValueError):  # It is too broken to print.
        return f", in a {type(broken.statement).__name__}"
    return f", at `{'; '.join(line.removesuffix(':') for line in lines if line[0] != ' ')}`"
