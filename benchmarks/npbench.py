"""Runs NPBench's NumPy kernels, unchanged, through `tv.jit(inplace=True)`.

    git clone https://github.com/spcl/npbench /tmp/npbench
    python benchmarks/npbench.py /tmp/npbench --preset M --ports

Returned values and changed arguments are both compared with NumPy's, by NPBench's own rule. Each
kernel runs in a process of its own, with an empty cache. With `--ports`, NPBench's Numba and JAX
versions are timed too, if those are installed.
"""

import argparse
import copy
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SECONDS_OF_TIMING, MOST_RUNS = 1.0, 20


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

    def arguments(self):
        data = dict(self.info["parameters"][self.preset])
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


def once(function, arguments, prepare=copy.copy):
    """The seconds that a call takes, what it returns, and its arrays afterwards."""
    given = [prepare(x) if isinstance(x, np.ndarray) else x for x in arguments]
    start = time.perf_counter()
    result = function(*given)
    seconds = time.perf_counter() - start
    results = [] if result is None else result if isinstance(result, tuple | list) else [result]
    return seconds, list(results), [x for x in given if isinstance(x, np.ndarray)]


def best(function, arguments, prepare=copy.copy):
    times, start = [], time.perf_counter()
    while len(times) < 2 or (
        time.perf_counter() - start < SECONDS_OF_TIMING and len(times) < MOST_RUNS
    ):
        times.append(once(function, arguments, prepare)[0])
    return min(times)


def agrees(wanted, got):
    wanted, got = np.asarray(wanted), np.asarray(got)
    if wanted.shape != got.shape or wanted.dtype != got.dtype:
        return False
    if np.array_equal(wanted, got) or np.allclose(wanted, got, 1e-5, 1e-8, equal_nan=True):
        return True
    return bool(np.linalg.norm(wanted - got) <= 1e-5 * np.linalg.norm(wanted))


def measure_ours(kernel):
    import tvmfront as tv

    arguments, original = kernel.arguments(), kernel.function("numpy")
    jitted = tv.jit(original, inplace=True)
    try:
        first, *got = once(jitted, arguments)
    except tv.Error as error:
        return {"verdict": "refused", "why": str(error)}
    _, *wanted = once(original, arguments)
    pairs = zip(wanted, got, strict=True)
    if not all(len(a) == len(b) and all(map(agrees, a, b)) for a, b in pairs):
        return {"verdict": "WRONG"}
    del got, wanted
    times = {"ours": best(jitted, arguments), "numpy": best(original, arguments)}
    return {"verdict": "right", "first": first} | times


def measure_port(kernel, version):
    arguments, prepare = kernel.arguments(), copy.copy
    if version.startswith("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
        port = kernel.function(version)

        def function(*given):
            return jax.block_until_ready(port(*given))

        def prepare(array):
            return jax.block_until_ready(jax.numpy.array(array))
    else:
        function = kernel.function(version)
    once(function, arguments, prepare)
    return {"seconds": best(function, arguments, prepare)}


def in_a_process(options, name, version):
    command = [sys.executable, __file__, options.checkout, name, "--preset", options.preset]
    with tempfile.TemporaryDirectory() as cache:
        try:
            done = subprocess.run(
                [*command, "--child", version],
                capture_output=True,
                text=True,
                timeout=options.timeout,
                env=os.environ | {"TVMFRONT_CACHE_DIR": cache},
                check=False,
            )
        except subprocess.TimeoutExpired:
            return {"verdict": "FAILED", "why": f"no answer in {options.timeout} s"}
    if done.returncode:
        return {"verdict": "FAILED", "why": (done.stderr.strip().splitlines() or ["a crash"])[-1]}
    return json.loads(done.stdout.splitlines()[-1])


def line(name, row):
    if row["verdict"] != "right":
        return f"{name:26}{row['verdict']:9}{row.get('why', '')[:150]}"
    text = f"{name:26}right    {row['first']:6.1f} s{row['ours'] * 1e3:11.3f} ms"
    text += f"{row['numpy'] / row['ours']:10.2f}"
    return text + (
        f"{row['port'][0] / row['ours']:9.2f}  {row['port'][1]}" if "port" in row else ""
    )


def summary(rows):
    right = {name: row for name, row in rows.items() if row["verdict"] == "right"}
    verdicts = [row["verdict"] for row in rows.values()]
    yield ", ".join(
        f"{verdicts.count(x)} {x.lower()}" for x in ("right", "refused", "WRONG", "FAILED")
    )
    if not right:
        return
    gains = {name: row["numpy"] / row["ours"] for name, row in right.items()}
    slow = ", ".join(f"{name} {x:.2f}" for name, x in gains.items() if x < 0.8) or "none"
    yield f"Beside NumPy: {statistics.geometric_mean(gains.values()):.2f} times; under 0.8: {slow}"
    if ports := [row["port"][0] / row["ours"] for row in right.values() if "port" in row]:
        mean = statistics.geometric_mean(ports)
        yield f"Beside the fastest port: {mean:.2f} times, over {len(ports)} kernels"
    firsts = [row["first"] for row in right.values()]
    yield f"First call: median {statistics.median(firsts):.1f} s, longest {max(firsts):.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout")
    parser.add_argument("kernels", nargs="*", help="all of them by default")
    parser.add_argument("--preset", default="M", choices=["S", "M", "L", "paper"])
    parser.add_argument("--ports", action="store_true", help="time Numba and JAX too")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each process")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    checkout = Path(options.checkout)
    names = options.kernels or sorted(x.stem for x in (checkout / "bench_info").glob("*.json"))
    if not names:
        parser.error(f"{checkout} is not a checkout of NPBench")
    if options.child:
        kernel = Kernel(checkout, names[0], options.preset)
        is_ours = options.child == "ours"
        print(json.dumps(measure_ours(kernel) if is_ours else measure_port(kernel, options.child)))
        return
    print(f"{'':35}{'first':>8}{'ours':>14}{'NumPy':>10}{'port':>9}  (their time over ours)")
    rows = {}
    for name in names:
        row = rows[name] = in_a_process(options, name, "ours")
        if options.ports and row["verdict"] == "right":
            versions = Kernel(checkout, name, options.preset).ports()
            timed = [(in_a_process(options, name, x).get("seconds"), x) for x in versions]
            row |= {"port": min(found)} if (found := [x for x in timed if x[0]]) else {}
        print(line(name, row), flush=True)
    print(*summary(rows), sep="\n")


if __name__ == "__main__":
    main()
