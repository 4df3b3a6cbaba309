"""The machine's limits, measured by plain C on the same number of threads."""

import ctypes
import functools
import subprocess
import tempfile

from harness import interleaved

import tvmfront as tv
from tvmfront import _native

from .workload import aligned

SOURCE = """
typedef float vector __attribute__((vector_size(BYTES)));
enum { CHAINS = REGISTERS - 4 };

float multiply_add(int threads, long steps, float factor) {
    float result = 0;
#pragma omp parallel num_threads(threads) reduction(+ : result)
    {
        vector x[CHAINS], a = (vector){0} + factor;
        for (int n = 0; n < CHAINS; n++) x[n] = a * (float)n;
        for (long step = 0; step < steps; step++)
#pragma GCC unroll 32
            for (int n = 0; n < CHAINS; n++) x[n] = x[n] * a + a;
        for (int n = 0; n < CHAINS; n++) result += x[n][0];
    }
    return result;
}

/* Each thread reads four streams, which is what gets the most from the prefetchers. */
float stream(int threads, const vector *from, vector *to, long quarter) {
    float result = 0;
#pragma omp parallel num_threads(threads) reduction(+ : result)
    {
        vector sum = {0};
#pragma omp for
        for (long n = 0; n < quarter; n++) {
            vector a = from[n], b = from[n + quarter], c = from[n + 2 * quarter];
            vector d = from[n + 3 * quarter];
            if (!to) sum += (a + b) + (c + d);
            else to[n] = a, to[n + quarter] = b, to[n + 2 * quarter] = c, to[n + 3 * quarter] = d;
        }
        result += sum[0];
    }
    return result;
}
"""
HOST = tv.Target.host()


@functools.cache
def _library() -> ctypes.CDLL:
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    flags += [f"-DBYTES={HOST.vector_bytes}", f"-DREGISTERS={HOST.vector_registers}"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", *flags, "-x", "c", "-", "-o", f"{folder}/limits.so"]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        return ctypes.CDLL(f"{folder}/limits.so")


def peak_flops() -> float:
    threads, steps = _native.thread_count(), 1_000_000
    args = threads, ctypes.c_long(steps), ctypes.c_float(0.5)
    (times,) = interleaved([lambda: _library().multiply_add(*args)], 3)
    return 2 * HOST.lanes("float32") * (HOST.vector_registers - 4) * steps * threads / min(times)


def bandwidth(size: int, writes: bool) -> float:
    """In bytes a second, over `size` bytes in all, so that caches count as for a workload."""
    quarter = max(size // (8 if writes else 4) // HOST.vector_bytes, 1) | 1
    arrays = [aligned((4 * quarter * HOST.vector_bytes,), "uint8") for _ in range(1 + writes)]
    for array in arrays:
        array[:] = 1
    source, *rest = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
    args = _native.thread_count(), source, rest[0] if writes else None, ctypes.c_long(quarter)
    (times,) = interleaved([lambda: _library().stream(*args)], 3)
    return sum(array.nbytes for array in arrays) / min(times)
