"""Runs NPBench's NumPy kernels, unchanged, through `tv.jit(inplace=True)`.

    git clone https://github.com/spcl/npbench ../npbench
    python benchmarks/npbench.py ../npbench --ports

Returned values and changed arguments are both compared with NumPy's, by NPBench's default rule.
Each version of a kernel runs in a process of its own, ours with an empty cache. With `--ports`,
NPBench's Numba and JAX versions are timed too. `--results` keeps the figures in a file, so that a
long run can be made in parts.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SECONDS_OF_TIMING, MOST_RUNS = 0.3, 20


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Kernel:
    def __init__(self, checkout, name, preset):
        self.info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
        self.folder = checkout / "npbench" / "benchmarks" / self.info["relative_path"]
        self.stem, self.preset = self.info["module_name"], preset

    def arguments(self, preset=None):
        data = dict(self.info["parameters"][preset or self.preset])
        if init := self.info.get("init"):
            make = getattr(load(self.folder / f"{self.stem}.py"), init["func_name"])
            made, names = make(*(data[x] for x in init["input_args"])), init["output_args"]
            data |= zip(names, made if len(names) > 1 else [made], strict=True)
        return [data[name] for name in self.info["input_args"]]

    def function(self, version):
        return getattr(load(self.folder / f"{self.stem}_{version}.py"), self.info["func_name"])

    def ports(self):
        paths = (
            x for kind in ("numba", "jax") for x in self.folder.glob(f"{self.stem}_{kind}*.py")
        )
        versions = sorted(path.stem.removeprefix(f"{self.stem}_") for path in paths)
        # Numba's object mode is the interpreter.
        return [
            x for x in versions if not x.startswith("numba_o") or f"numba_n{x[7:]}" not in versions
        ]


class Calls:
    """Each call gets fresh copies of the arrays that the kernel may change, outside its time."""

    def __init__(self, arguments, written, copied=np.copy):
        self.arguments, self.written, self.copied = arguments, written, copied

    def once(self, function):
        """The seconds that it takes, what it returns, and those arrays afterwards."""
        given = [self.copied(x) if n in self.written else x for n, x in enumerate(self.arguments)]
        start = time.perf_counter()
        result = function(*given)
        seconds = time.perf_counter() - start
        results = [] if result is None else result if isinstance(result, tuple | list) else [result]
        return seconds, [*results, *(given[n] for n in self.written)]

    def best(self, function):
        """A call that takes longer than a second is timed only once."""
        times, start = [self.once(function)[0]], time.perf_counter()
        while times[0] < 1 and time.perf_counter() - start < SECONDS_OF_TIMING:
            if len(times) == MOST_RUNS:
                break
            times.append(self.once(function)[0])
        return min(times)


def arrays_among(arguments):
    return [n for n, x in enumerate(arguments) if isinstance(x, np.ndarray)]


def agrees(wanted, got):
    wanted, got = np.asarray(wanted), np.asarray(got)
    if wanted.shape != got.shape or wanted.dtype != got.dtype:
        return False
    if np.array_equal(wanted, got) or np.allclose(wanted, got, 1e-5, 1e-8, equal_nan=True):
        return True
    return bool(np.linalg.norm(wanted - got) <= 1e-5 * np.linalg.norm(wanted))


def all_agree(wanted, got):
    return len(got) == len(wanted) and all(map(agrees, wanted, got))


def is_chaotic(original, arguments, wanted):
    """Whether NumPy disagrees with itself, once the last bit of each float is changed."""
    arrays = arrays_among(arguments)
    nudged = [
        np.nextafter(x, np.inf) if n in arrays and x.dtype.kind == "f" else x
        for n, x in enumerate(arguments)
    ]
    return not all_agree(wanted, Calls(nudged, arrays).once(original)[1])


def measure_ours(kernel, arguments, wanted, written):
    import tvmfront as tv

    jitted, why = tv.jit(original := kernel.function("numpy"), inplace=True), ""
    try:
        first, got = Calls(arguments, arrays_among(arguments)).once(jitted)
    except tv.Error as error:
        return {"verdict": "refused", "why": str(error)}
    if not all_agree(wanted, got) and is_chaotic(original, arguments, wanted):
        calls = Calls(small := kernel.arguments("S"), arrays_among(small))
        wanted, got = (calls.once(each)[1] for each in (original, jitted))
        why = "chaotic at this size, so compared at S"
    if not all_agree(wanted, got):
        return {"verdict": "WRONG"}
    del got
    seconds = Calls(arguments, written).best(jitted)
    return {"verdict": "right", "why": why, "first": first, "ours": seconds}


def measure_port(kernel, arguments, version, written):
    calls = Calls(arguments, written)
    if version.startswith("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
        port, arrays = kernel.function(version), arrays_among(arguments)

        def function(*given):
            return jax.block_until_ready(port(*given))

        given = [jax.numpy.array(x) if n in arrays else x for n, x in enumerate(arguments)]
        calls = Calls(jax.block_until_ready(given), ())
    else:
        function = kernel.function(version)
    calls.once(function)
    return {"seconds": calls.best(function)}


def in_a_process(seconds, measure, *args):
    def answer():
        os.environ["TVMFRONT_CACHE_DIR"] = cache
        try:
            theirs.send(measure(*args))
        except Exception as error:
            theirs.send({"verdict": "FAILED", "why": repr(error)})

    ours, theirs = multiprocessing.Pipe()
    with tempfile.TemporaryDirectory() as cache:
        (process := multiprocessing.get_context("fork").Process(target=answer)).start()
        theirs.close()
        try:
            is_done = ours.poll(seconds)
            return ours.recv() if is_done else {"verdict": "FAILED", "why": "out of time"}
        except EOFError:
            return {"verdict": "FAILED", "why": "a crash"}
        finally:
            process.kill()
            process.join()


def measure(kernel, options):
    arguments, original = kernel.arguments(), kernel.function("numpy")
    arrays = arrays_among(arguments)
    seconds, wanted = Calls(arguments, arrays).once(original)
    after = zip(arrays, wanted[len(wanted) - len(arrays) :], strict=True)
    written = [n for n, x in after if not np.array_equal(x, arguments[n])]
    row = {}
    if options.ports != "only":
        row["numpy"] = seconds if seconds > 1 else Calls(arguments, written).best(original)
        row |= in_a_process(300, measure_ours, kernel, arguments, wanted, written)
    if options.ports:
        row["ports"] = {
            x: in_a_process(options.cap, measure_port, kernel, arguments, x, written)
            for x in kernel.ports()
        }
    return row


def fastest_port(row):
    timed = [(x["seconds"], name) for name, x in row.get("ports", {}).items() if "seconds" in x]
    return min(timed, default=None)


def line(name, row):
    if row.get("verdict") != "right":
        return f"{name:26}{row.get('verdict', ''):9}{row.get('why', '')[:150]}"
    text = f"{name:26}right    {row['first']:6.1f} s{row['ours'] * 1e3:11.3f} ms"
    text += f"{row['numpy'] / row['ours']:10.2f}"
    text += f"{port[0] / row['ours']:9.2f}  {port[1]}" if (port := fastest_port(row)) else ""
    return text + (f"  ({row['why']})" if row["why"] else "")


def summary(rows):
    right = {name: row for name, row in rows.items() if row.get("verdict") == "right"}
    verdicts = [row.get("verdict") for row in rows.values()]
    yield ", ".join(
        f"{verdicts.count(x)} {x.lower()}" for x in ("right", "refused", "WRONG", "FAILED")
    )
    if not right:
        return
    gains = {name: row["numpy"] / row["ours"] for name, row in right.items()}
    slow = ", ".join(f"{name} {x:.2f}" for name, x in gains.items() if x < 0.8) or "none"
    yield f"Beside NumPy: {statistics.geometric_mean(gains.values()):.2f} times; under 0.8: {slow}"
    if ports := [x[0] / row["ours"] for row in right.values() if (x := fastest_port(row))]:
        mean = statistics.geometric_mean(ports)
        yield f"Beside the fastest port: {mean:.2f} times, over {len(ports)} kernels"
        ends = [x.get("why") for row in right.values() for x in row.get("ports", {}).values()]
        late, timed = ends.count("out of time"), ends.count(None)
        yield f"Ports: {timed} timed, {late} out of time, {len(ends) - timed - late} failed"
    firsts = [row["first"] for row in right.values()]
    yield f"First call: median {statistics.median(firsts):.1f} s, longest {max(firsts):.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("kernels", nargs="*", help="all of them by default")
    parser.add_argument("--preset", default="M", choices=["S", "M", "L", "paper"])
    parser.add_argument(
        "--ports", nargs="?", const="too", choices=["too", "only"], help="time Numba and JAX"
    )
    parser.add_argument("--cap", type=float, default=120, help="seconds to compile and time a port")
    parser.add_argument("--results", type=Path, help="a JSON file to add to, for this preset")
    options = parser.parse_args()
    found = sorted(x.stem for x in (options.checkout / "bench_info").glob("*.json"))
    if not found:
        parser.error(f"{options.checkout} is not a checkout of NPBench")
    if unknown := set(options.kernels).difference(found):
        parser.error(f"NPBench has no kernel {min(unknown)}")
    for package in ("numba", "jax") if options.ports else ():
        importlib.import_module(package)  # Once, for all the forks.
    rows = {}
    with contextlib.suppress(FileNotFoundError):
        rows = json.loads(options.results.read_text()) if options.results else {}
    print(f"{'':35}{'first':>8}{'ours':>14}{'NumPy':>10}{'port':>9}  (their time over ours)")
    for name in options.kernels or found:
        row = measure(Kernel(options.checkout, name, options.preset), options)
        rows[name] = rows.get(name, {}) | row
        print(line(name, rows[name]), flush=True)
        if options.results:
            options.results.write_text(json.dumps(rows, indent=1))
    print(*summary(rows), sep="\n")


if __name__ == "__main__":
    main()
