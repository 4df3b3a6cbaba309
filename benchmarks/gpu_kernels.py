"""What can be known of the standard GPU kernels without a GPU. None of it is a timing.

python benchmarks/gpu_kernels.py [--only sectors|blocks|code] [NAME ...]

Each kernel has the automatic schedule for the sizes at which `tvmfront pack` times it.

sectors: On the test driver, with fewer rows, its results are checked and the 32-byte sectors of
    global memory are counted, over those that reading and writing each array once would take.
blocks: It is scheduled for, and launched at, several shapes of a million elements.
code: Its machine code is searched for spills, tensor cores and accesses of 16 bytes.
"""

import argparse
import functools
import math
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / "tests"))

import numpy as np
from fake_cuda import driver, machine_code, sectors

import tvmfront as tv
from tvmfront.base import dtypes
from tvmfront.exporting import checker, gpu_suite

COUNTED_SIZES = {"B": 1, "M": 256, "N": 4096, "K": 256, "L": 1 << 20}
SMALLER = {"matmul": {"M": 128, "N": 256}, "attention": {"M": 64, "N": 256}}
SMALLER |= {"softmax_short": {"M": 8192}, "column": {"M": 1024}, "vector": {"M": 1024}}
SHAPES = (1024, 1024), (349_526, 3), (3, 349_526), (32_768, 32), (32, 32_768)
ARCHITECTURES = "sm_80", "sm_90a"


def built(kernel, sizes, target):
    known = {size.name: sizes[size.name] for size in kernel.signature.sizes}
    return tv.build(kernel.output, kernel.inputs, target, sizes=known)


def inputs_at(kernel, sizes):
    parameters = [{"role": "input", "dtype": str(x.dtype)} for x in kernel.inputs]
    shapes = [
        [n if type(n) is int else sizes[n.name] for n in getattr(x, "shape", ())]
        for x in kernel.inputs
    ]
    stored = checker.random_inputs(parameters, shapes)
    typed = [x.view(dtypes.to_numpy(y["dtype"])) for x, y in zip(stored, parameters, strict=True)]
    return parameters, stored, typed


def count_sectors(name, kernel):
    sizes = COUNTED_SIZES | next((y for x, y in SMALLER.items() if name.startswith(x)), {})
    parameters, stored, arrays = inputs_at(kernel, sizes)
    result, launches = sectors.launches(lambda: built(kernel, kernel.timed_sizes, "cuda"), arrays)
    dtype, expected = result.dtype.name, checker.expected_of(name, parameters, stored)
    problem = checker.mismatch(result.view(checker.stored_as(dtype)), expected, dtype)
    least = sectors.least([*arrays, result])
    requested, in_blocks = (sum(x[n] for x in launches) / least for n in (2, 3))
    counts = f"{len(launches)} launches, {requested:.2f} requested, {in_blocks:.2f} in blocks"
    return f"{counts}, {f'WRONG: {problem}' if problem else 'right'}"


def count_blocks(name, kernel):
    """Of the largest launch."""
    names, found = {size.name for size in kernel.signature.sizes}, []
    if not names <= {"M", "N", "L"}:
        return None
    for rows, columns in SHAPES if names == {"M", "N"} else SHAPES[:1]:
        sizes = {"M": rows, "N": columns}
        if len(names) == 1:
            row = math.prod(max(getattr(x, "shape", ())[1:] for x in kernel.inputs))
            sizes = dict.fromkeys(names, -(-(1 << 20) // row))
        arrays = inputs_at(kernel, sizes)[2]
        launches = sectors.launches(
            functools.partial(built, kernel, sizes, "cuda"), arrays, runs=False
        )[1]
        shape = "x".join(map(str, max(map(np.shape, arrays), key=len)))
        found.append(f"{max(x.blocks for x in launches)} at {shape}")
    return ", ".join(found)


def read_code(name, kernel):
    found = []
    for arch in ARCHITECTURES:
        target = tv.Target(arch=arch)
        code = machine_code.of(built(kernel, kernel.timed_sizes, target).source(), target)
        counts = ", ".join(f"{n} {x}" for x, n in code.counts().items() if n or x == "spills")
        found.append(f"{arch}: {code.registers} registers, {counts}")
    return "; ".join(found)


def main():
    reports = {"sectors": count_sectors, "blocks": count_blocks, "code": read_code}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--only", choices=list(reports))
    options, kernels = parser.parse_args(), gpu_suite.standard_kernels()
    driver()
    for title in [options.only] if options.only else reports:
        print(title)
        for name in options.names or kernels:
            if text := reports[title](name, kernels[name]):
                print(f"  {name:19}{text}", flush=True)


if __name__ == "__main__":
    main()
