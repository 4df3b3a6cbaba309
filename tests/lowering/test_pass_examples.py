"""Each pass's file opens with some loop IR before and after it, and that is what the pass does."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import textwrap

import pytest
from ir_text import parsed
from support import AVX2

import tvmfront as tv
from tvmfront.analysis.term import ZERO, Var
from tvmfront.lower import gpu, ir, passes, pipeline
from tvmfront.lower.printer import printed

CUDA, POCL = tv.Target(arch="sm_80"), tv.Target(arch="opencl", features={"pocl"})
CPU = dataclasses.replace(AVX2, features=AVX2.features | {"amx-tile", "amx-int8"})
EXAMPLE = re.compile(r"\nBefore:\n((?:    .*\n)+)After:\n((?:    .*\n)+)")
# Those of the functions that pipeline.py imports, in the order of their files.
PASSES = {
    module: found
    for package in (passes, gpu)
    for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    for module in [importlib.import_module(each.name)]
    if (
        found := [
            x
            for name, x in vars(module).items()
            if inspect.getmodule(x) is module and vars(pipeline).get(name) is x
        ]
    )
}


def applied(module, text):
    on_gpu = module.__package__ == gpu.__name__
    given = {"target": CUDA if on_gpu else CPU, "first_number": ZERO, "address": Var("workspace")}
    if module.__name__.endswith("nibbles"):
        given["target"] = dataclasses.replace(CPU, features=CPU.features | {"avx512f"})
    code = ir.Code.of(parsed(text, "global" if on_gpu else ""))
    before = printed(code)
    for function in PASSES[module]:
        first, *others = inspect.signature(function).parameters
        args = [given[name] for name in others if name in given]
        code = function(code, *args) if first == "code" else ir.Code.of(function(code.entry, *args))
    return before, printed(code)


@pytest.mark.parametrize("module", PASSES, ids=lambda module: module.__name__.split(".")[-1])
def test_the_example_is_real(module):
    before, after = (textwrap.dedent(x).rstrip() for x in EXAMPLE.search(module.__doc__).groups())
    assert before != after
    assert applied(module, before) == (before, after)


def test_every_pass_has_an_example():
    linkage = pipeline.Linkage(ir.Buffer("frame", "int64"), ZERO, ZERO, ZERO)
    run = *pipeline._for_a_cpu(AVX2), *pipeline._for_a_gpu(POCL)
    run += (*pipeline._to_functions(POCL, linkage),)
    shown = {function.__name__ for found in PASSES.values() for function in found}
    assert {each.name.split()[0] for each in run} == shown
