"""Runs many cases in worker processes, so that a crash is counted and the run goes on."""

import argparse
import gc
import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter
from multiprocessing.connection import wait

os.environ.setdefault("TVMFRONT_NUM_THREADS", "3")
os.environ.setdefault("TVMFRONT_VERIFY", "1")
os.environ.setdefault("TVMFRONT_CACHE_DIR", os.devnull)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import tvmfront as tv
import tvmfront.codegen.cpu

from .cases import Case
from .imperative import ImperativeCase
from .large import CASES_PER_PROGRAM, LargeCase
from .launches import LaunchCase
from .pixels import PixelCase
from .shrinking import shrunk_script
from .whole import WholeCase

SECONDS_PER_CASE = 900
PAST_A_LIMIT = "refused for lavapipe's limit on loops"
TALLIES = ("tried", "accepted", "counts")


def case_for(seed, device, mode):
    if mode == "large":
        return LargeCase(seed, device)
    if mode == "imperative":
        return ImperativeCase(seed, device)
    if mode == "launches":
        return LaunchCase(seed, device)
    if mode == "pixels":
        return PixelCase(seed, device)
    return WholeCase(seed, device) if mode == "jit" else Case(seed, device, mode)


def work(seeds, device, mode, pipe):
    gc.freeze()  # Or every full collection walks all that TVM imported.
    for seed in seeds:
        signal.alarm(SECONDS_PER_CASE)
        case, verdict, detail = None, "right", ""
        try:
            case = case_for(seed, device, mode)
            case.check()
        except Exception as error:
            verdict = "wrong" if isinstance(error, AssertionError) else "internal error"
            if isinstance(error, tv.DeviceError) and "65,535 iterations" in str(error):
                verdict = PAST_A_LIMIT
            if isinstance(error, tv.DeviceError) and "CUDA error 719" in str(error):
                verdict = "crash"  # The launch failed.
            detail = "".join(traceback.format_exception(error.__context__ or error)[-3:])
        pipe.send((verdict, detail, *(getattr(case, name, {}) for name in TALLIES)))


def run(seeds, jobs, device="cpu", mode="directives"):
    """The verdicts on the seeds, and then each of `TALLIES`."""
    verdicts, tallies = Counter(), [Counter() for _ in TALLIES]
    workers = {}

    def start(remaining):
        if remaining:
            ours, theirs = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(
                target=work, args=(remaining, device, mode, theirs)
            )
            process.start()
            theirs.close()
            workers[ours] = process, remaining

    for job in range(jobs):
        start(seeds[job::jobs])
    while workers:
        for pipe in wait(list(workers)):
            process, remaining = workers.pop(pipe)
            try:
                verdict, detail, *counts = pipe.recv()
                for tally, count in zip(tallies, counts, strict=True):
                    tally.update(count)
                if remaining[1:]:
                    workers[pipe] = process, remaining[1:]
            except EOFError:
                process.join()
                verdict, detail = "crash", f"exit code {process.exitcode}"
                start(remaining[1:])
            verdicts[verdict] += 1
            if verdict != "right":
                print(f"seed {remaining[0]}: {verdict}\n{detail}", flush=True)
            if verdicts.total() % (10 if mode == "large" else 250) == 0 and workers:
                first = min(left[0] for _, left in workers.values())
                print(summary(verdicts, tallies[-1]), f"(resume with --first {first})", flush=True)
    return verdicts, *tallies


def summary(verdicts, counts):
    if not counts:
        return str(dict(verdicts))
    kinds = ", ".join(f"{counts[x]} {x}" for x in counts if x.startswith("cases "))
    tight = counts["tight results"] / max(counts["results"], 1)
    return (
        f"{verdicts.total()} programs {dict(verdicts)} in {counts['cases']} cases ({kinds}); "
        f"{tight:.0%} of the average result was held to 1% or better"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--cases",
        type=int,
        default=1000,
        help=f"in the large mode, a seed is a program, and a case is that program on one of up to "
        f"{CASES_PER_PROGRAM} sets of inputs",
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--device", default="cpu")
    modes = ["directives", "automatic", "jit", "large", "imperative", "pixels", "launches"]
    parser.add_argument("--mode", choices=modes, default="directives")
    parser.add_argument("--shrink", type=int, metavar="SEED", help="show one failure, made small")
    options = parser.parse_args()
    if options.shrink is not None and options.mode == "large":
        script = shrunk_script(LargeCase(options.shrink, options.device))
        print(script or f"seed {options.shrink} is right")
        return script is not None
    if options.shrink is not None:
        case = Case(options.shrink, options.device, options.mode)
        case = PixelCase(options.shrink, options.device) if options.mode == "pixels" else case
        schedule = case.shrunk()
        print(case.program.inputs, case.program.outputs, schedule.to_python(), sep="\n")
        print(schedule.to_text(case.target))
        return case.check(schedule)
    started = time.time()
    count = math.ceil(options.cases / (CASES_PER_PROGRAM if options.mode == "large" else 1))
    seeds = range(options.first, options.first + count)
    verdicts, tried, accepted, counts = run(seeds, options.jobs, options.device, options.mode)
    for directive in sorted(tried):
        share = accepted[directive] / tried[directive]
        print(
            f"{directive:15} {accepted[directive]:6} of {tried[directive]:6} accepted ({share:.0%})"
        )
    print(summary(verdicts, counts), f"({time.time() - started:.0f} s)")
    return verdicts["right"] + verdicts[PAST_A_LIMIT] != len(seeds)


if __name__ == "__main__":
    sys.exit(main())
