"""One case: a program, a schedule and a few sizes, all from one seed."""

import dataclasses
import json
import random
from collections import Counter

from support import assert_gives, device_named

import tvmfront as tv
from tvmfront.ast.signature import Signature

from .directives import random_choices, random_schedule
from .programs import random_arguments, random_program

CALLS = 3


class Case:
    def __init__(self, seed: int, device: str = "cpu", mode: str = "directives", program=None):
        rng = random.Random(seed)
        self.seed, self.tried, self.accepted = seed, Counter(), Counter()
        stages = (1, 1, 1, 1, 1, 2, 2, 2, 2, 3) if mode == "directives" else (1, 2, 3, 3, 4, 5, 6)
        self.program = program or random_program(rng, rng.choice(stages))
        self.target = device_named(device).target
        if rng.random() < 0.2:
            # The baseline CPU has no masks and narrower vectors. A tiny grid must be folded.
            less = {"features": frozenset()} if device == "cpu" else {"max_grid": (2, 2, 2)}
            self.target = dataclasses.replace(self.target, **less)
        elif seed % 5 == 0:
            narrower = {name for name in self.target.features if "avx512" not in name}
            self.target = dataclasses.replace(self.target, features=narrower)
        outputs = self.program.outputs
        self.has_typical_sizes = mode == "automatic" and seed % 4 == 0
        if rng.random() < 0.08 or mode == "automatic":
            choices = random_choices(outputs, self.target, rng) if seed % 2 else {}
            self.schedule = tv.schedules.default(outputs, self.target, choices)
        else:
            self.schedule = random_schedule(
                outputs, self.target, rng, rng.randint(2, 8), self.tried, self.accepted
            )

    def check(self, schedule=None):
        """Raises AssertionError on a wrong answer."""
        program, rng = self.program, random.Random(self.seed)
        reference = tv.evaluate(program.outputs, program.inputs)
        used = {size.name for size in Signature(program.outputs, program.inputs).sizes}
        kernel = None
        for _ in range(CALLS):
            arrays, sizes = random_arguments(program, rng)
            sizes = {name: value for name, value in sizes.items() if name in used}
            if kernel is None and self.has_typical_sizes:
                kernel = tv.build(program.outputs, program.inputs, self.target, sizes=sizes)
            kernel = kernel or tv.build(schedule or self.schedule, program.inputs, self.target)
            assert_gives(kernel, arrays, reference(*arrays, **sizes), rng.random() < 0.7, **sizes)

    def shrunk(self):
        """The schedule, less every directive that it still fails without."""
        document = json.loads(self.schedule.to_json())
        for n in reversed(range(len(document["steps"]))):
            fewer = document | {"steps": document["steps"][:n] + document["steps"][n + 1 :]}
            try:
                self.check(tv.Schedule.from_json(self.program.outputs, json.dumps(fewer)))
            except tv.ScheduleError:
                continue
            except (AssertionError, tv.Error):
                document = fewer
        return tv.Schedule.from_json(self.program.outputs, json.dumps(document))
