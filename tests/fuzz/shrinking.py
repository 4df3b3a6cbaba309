"""Makes a failing long program small, and prints it as a script that fails in the same way."""

import json
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import tvmfront as tv

from .large import Build, LargeCase, check_case, run_text
from .long_programs import DENSE, NORMAL, Inputs, Step


class Failure(NamedTuple):
    kind: str
    message: str
    assertion: str | None
    inputs: Inputs


def shrunk_script(case: LargeCase) -> str | None:
    """None if nothing fails."""
    build = case.build
    failure = _failure(build, case.inputs)
    if failure is None:
        return None

    def accept(other, inputs):
        nonlocal build, failure
        found = _failure(other, inputs, failure.kind)
        if found:
            build, failure = other, found
        return found

    if build.how != "jit":
        accept(build._replace(how="jit"), [failure.inputs])
    tried = set()
    while untried := [x for x in _simpler(build.program, failure) if repr(x) not in tried]:
        tried.add(repr(untried[0]))
        program, values = untried[0]
        accept(build._replace(program=program), [failure.inputs._replace(values=values)])
    if build.how != "jit" and failure.kind in ("WrongAnswer", "crash"):
        outputs = run_text(build.definitions())["outputs"]
        build = build._replace(saved=build.schedule(outputs).to_json())
        for n in reversed(range(len(json.loads(build.saved)["steps"]))):
            document = json.loads(build.saved)
            del document["steps"][n]
            # Fewer directives may be a serial sum, which is allowed to round more.
            accept(build._replace(how="directives", saved=json.dumps(document)), [failure.inputs])
    while accept(build, _smaller(failure.inputs)):
        pass
    return _script(build, failure)


def _simpler(program, failure):
    """Programs with their inputs' values, the boldest first."""
    steps, values = program.steps, failure.inputs.values
    named = [x for x in program.outputs if failure.message.startswith(f"{x} ")]
    if program.outputs[1:]:
        for name in named or program.outputs:
            yield program._replace(outputs=(name,)).pruned(), values
        for name in program.outputs:
            others = tuple(x for x in program.outputs if x != name)
            yield program._replace(outputs=others).pruned(), values
    inner = [name for name in program.lines() if name not in program.outputs]
    for name in reversed(inner):
        if set(steps[name].shape) <= set("MNK1") and steps[name].shape:
            cut = program._replace(steps=steps | {name: Step(DENSE, (), steps[name].shape)})
            source = program._replace(outputs=(name,)).pruned().inputs[0]
            yield cut.pruned(), values | {name: values[source]}
    for name in inner:
        yield program._replace(outputs=(name,)).pruned(), values
    for name in reversed(inner):
        for operand in steps[name].operands:
            if steps[operand].shape == steps[name].shape:
                bypassed = {
                    k: v._replace(operands=tuple(operand if x == name else x for x in v.operands))
                    for k, v in steps.items()
                }
                yield program._replace(steps=bypassed).pruned(), values
    for name in program.inputs:
        if steps[name].text != DENSE:
            yield program._replace(steps=steps | {name: steps[name]._replace(text=DENSE)}), values


def _smaller(inputs):
    sizes = [
        inputs.sizes | {name: smaller}
        for name, size in inputs.sizes.items()
        for smaller in dict.fromkeys((2, size // 16, size // 2, size * 3 // 4))
        if 2 <= smaller < size
    ]
    plainer = [inputs.values | {k: NORMAL} for k, v in inputs.values.items() if v != NORMAL]
    return [inputs._replace(sizes=x) for x in sizes] + [inputs._replace(values=x) for x in plainer]


def _failure(build, all_inputs, kind=None):
    """The first failure of that kind, found in another process, since it may be a crash."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for inputs in all_inputs:
            try:
                found = pool.submit(_attempt, build, inputs).result()
            except BrokenProcessPool:
                found = Failure("crash", "the process dies", None, inputs)
            if found:
                return found if kind in (None, found.kind) else None
    return None


_kernel = None  # Each process builds one.


def _attempt(build, inputs):
    global _kernel
    try:
        _kernel = _kernel or build.kernel()
        check_case(build, _kernel, inputs, Counter())
    except Exception as error:
        return Failure(type(error).__name__, str(error), getattr(error, "assertion", None), inputs)
    return None


def _script(build: Build, failure: Failure):
    program, device = build.program, build.device
    if build.how == "jit":
        kernel = f"kernel = tv.jit(f, target={device!r})"
    else:
        try:
            saved = build.schedule(run_text(build.definitions())["outputs"]).to_json()
            schedule = f"tv.Schedule.from_json(outputs, {json.dumps(json.loads(saved))!r})"
        except tv.Error:
            schedule = "outputs"
        kernel = f"kernel = tv.build({schedule}, inputs, {device!r})"
    lines = [
        *(f"# {line}" for line in f"{failure.kind}: {failure.message}".splitlines()),
        "import numpy as np\nimport tvmfront as tv\n",
        build.definitions() + kernel,
        failure.inputs.source(program) + f"results = kernel({', '.join(program.inputs)})",
    ]
    if failure.assertion:
        if build.how != "jit":
            lines.append("results = results if isinstance(results, tuple) else (results,)")
        lines.append(f"assert {failure.assertion}")
    return "\n".join(lines) + "\n"
