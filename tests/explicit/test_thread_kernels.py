"""`@threads.kernel`: Python's control flow, memory, barriers and atomics, on every GPU."""

import itertools
import math
import re
import types

import numpy as np
import pytest
from support import GPUS, N, assert_gives, device_named, vector, whole_numbers

import tvmfront as tv
from tvmfront import threads
from tvmfront.ast.signature import Signature
from tvmfront.records import keys
from tvmfront.threads import barrier, block_dim, block_idx, grid_dim, thread_idx


def assert_gpus_give(outputs, inputs, arrays, expected):
    assert_gives(tv.evaluate(outputs, inputs), arrays, expected)
    for name in GPUS:
        print("on", name)
        assert_gives(tv.build(outputs, inputs, device_named(name)), arrays, expected)


def position():
    return block_idx.x * block_dim.x + thread_idx.x


@threads.kernel
def saxpy(a, x, y):
    i = position()
    if i >= len(y):
        return
    y[i] += a * x[i]


def test_a_launch_changes_arrays_in_place_and_serves_every_size(gpu):
    built = len(saxpy.kernels)
    for n in 100, 7, 0:
        x, y = whole_numbers(n), whole_numbers(2 * n, seed=1)[::2]
        expected = y + 2 * x
        assert saxpy[(n + 31) // 32, 32, gpu](2.0, x, y=y) is None
        assert np.array_equal(y, expected)
    assert len(saxpy.kernels) == built + 1
    resident = gpu.array(x := whole_numbers(50))
    saxpy[1, 32](3, resident, resident)
    assert np.array_equal(resident.numpy(), np.r_[4 * x[:32], x[32:]])
    # It is one launch, with no copy and no check.
    assert len(set(re.findall(r"tvf_device_\d", saxpy.kernels[-1].source()))) == 1
    assert "status" not in saxpy.kernels[-1].source()


def test_the_key_of_a_kernel_with_loops_is_that_of_the_first_release():
    @threads.kernel
    def halving(a, out):
        n = thread_idx.x
        for _ in range(a.shape[0]):
            while n > 3:
                n = n // 2
        barrier()
        out[thread_idx.x] = n

    result = halving[1, 8](A := vector(), threads.output(8))
    assert keys.program_key(Signature([result], [A])) == "40846bfb75c493a2"


def test_a_kernel_converts_the_scalars_of_a_jitted_function():
    @threads.kernel
    def fill(n, s, out):
        out[thread_idx.x] = int(s) + float(n) + out.shape[0]

    f = tv.jit(lambda x, n, s: fill[1, 2](n, s, threads.output(x.shape)), target="opencl")
    assert [f(np.ones(2), n, s).tolist() for n, s in ((1, 2.5), (3, 4.5))] == [[5, 5], [9, 9]]
    assert len(f.kernels) == 1


def test_a_launch_on_tensors_is_a_stage(gpu, tmp_path):
    def layer(x, y, a):
        return saxpy[(x.shape[0] + 63) // 64, 64](a, x * x, y).sum() + y.sum()

    jitted = tv.jit(layer, target=gpu)
    for n in 70, 200:
        x, y = whole_numbers(n), whole_numbers(n, seed=1)
        assert jitted(x, y, 2.0) == (2 * x * x + 2 * y).sum()
    (kernel,) = jitted.kernels
    kernel.export(tmp_path / "liblayer.so")
    assert tv.load(tmp_path / "liblayer.so")(x, y, 1.0) == (x * x + 2 * y).sum()


def collatz(x, out):
    i = thread_idx.x
    n, steps = x[i] + 1, 0
    while True:
        if n == 1:
            break
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    out[i] = steps


def exits(x, out):
    i, total = thread_idx.x, 0
    out[i] = -1
    for a in range(6):
        if a == x[i]:
            continue
        for b in range(a, -1, -2):
            if b == 3:
                break
            elif a + b == 8 and i % 3 == 0:
                return
            total += a * b + 1
        if total > 20 + i:
            break
        total *= 2
    out[i] = total


def conditions(x, out):
    i = thread_idx.x
    if (i > 0 and x[i - 1] > x[i]) or not (2 < i <= 9 != x[i]):
        value, other = 1, x[i] or 50
    elif i == 4:
        value, other = 2.5, 0
    else:
        value, other = x[-1], min(i, x[i], 5)
    out[i] = int(value * 2) + other + (x[i + 1] if i + 1 < len(x) else 100)


def widening(x, out):
    i, mean, previous, current = thread_idx.x, 0, 0, 1
    for k in range(i, len(x), x[i] + 1):
        for weight in (0.5, 0.25):
            mean = mean + x[k] * weight
        previous, current = current, previous + current
    for k in range(3, x[i], -1 - i % 2):
        current += k
    out[i] = math.floor(mean * 4) + current + round(math.sqrt(i)) + sum(x[k] for k in range(3))


def backwards(x, out):
    i, total = thread_idx.x, 0
    for k in reversed(range(i)):
        total = total * 3 % 1000 + x[k]
    for k in reversed(range(2, i, 3)):
        total = total * 2 + k
    for k in reversed(range(i, 4, -2)):
        total = total * 2 + k
    out[i] = total


def mixed_widths(x, out):
    i, small = thread_idx.x, np.uint8(x[thread_idx.x])
    a, b, c = i * 200, -1, i * 300
    if i == 3:
        a, b = small, -2
    if i == 0:
        b = small
    for _ in range(i % 2):
        c = small
    d = int(math.pow(small, 3) + math.fabs(small) * 100 + 0.5) + int(max(i * 100, small))
    out[i] = int(a) + int(b) + int(c) + d + int(small if i > 12 else i * 500)


@pytest.mark.parametrize(
    "function", [collatz, exits, conditions, widening, backwards, mixed_widths]
)
def test_control_flow_means_what_it_does_in_python(function):
    x, expected = whole_numbers(16, "int32"), np.zeros(16, "int32")
    for i in range(16):
        names = function.__globals__ | {"thread_idx": types.SimpleNamespace(x=i)}
        types.FunctionType(function.__code__, names)(x, expected)
    X = tv.placeholder((16,), "int32")
    result = threads.kernel(function)[1, 16](X, threads.output(16, "int32"))
    assert_gpus_give(result, [X], [x], expected)


@threads.kernel
def prefix_sums(x, out):
    """Barriers in a while, in both branches of an if, and after a return of whole blocks."""
    own, t = threads.shared(32, x.dtype), thread_idx.x
    first = x[position()] if position() < len(x) else 0
    if block_idx.x * 32 >= len(x):
        return
    if block_idx.x % 2 == 0:
        own[t] = first
        barrier()
    else:
        own[31 - t] = first
        barrier()
    step = 1
    while step < 32:
        other = own[t - step] if t >= step else 0
        barrier()
        own[t] += other
        barrier()
        step *= 2
    if position() < len(out):
        out[position()] = own[t] - first


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_barriers_order_shared_memory(dtype):
    X, x = vector(dtype), whole_numbers(90, dtype)
    rows = np.pad(x, (0, 6)).reshape(3, 32)
    rows[1] = rows[1, ::-1].copy()
    expected = rows.cumsum(1, dtype).ravel()[:90] - x
    assert_gpus_give(prefix_sums[N // 32 + 3, 32](X, threads.output(N, dtype)), [X], [x], expected)


@threads.kernel
def statistics(x, extremes, bins, count, kept):
    own = threads.shared(8, x.dtype)
    if thread_idx.x < 8:
        own[thread_idx.x] = 0
    barrier()
    for i in range(position(), len(x), grid_dim.x * block_dim.x):
        threads.atomic_add(own, int(x[i]), 1)
        threads.atomic_min(extremes, 0, x[i])
        threads.atomic_max(extremes, 1, x[i])
        if x[i] == 7:
            kept[int(threads.atomic_add(count, (), 1))] = x[i]
    barrier()
    if thread_idx.x < 8:
        threads.atomic_add(bins, thread_idx.x, own[thread_idx.x])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_atomics_combine_and_return_the_old_value(dtype):
    X, x = vector(dtype), whole_numbers(500, dtype)
    starts = (tv.full(shape, value, dtype) for shape, value in ((2, 3), (8, 0), ((), 0), (N, 0)))
    sevens = (x == 7).sum()
    expected = [0, 7], np.bincount(x.astype(int)), sevens, 7 * (np.arange(500) < sevens)
    results = statistics[3, 16](X, *starts)
    assert_gpus_give(results, [X], [x], tuple(np.array(each, dtype) for each in expected))


def test_three_dimensions_local_arrays_and_tensors_from_outside():
    table = tv.constant(np.int32([10, 20, 30]))

    @threads.kernel
    def places(out):
        own = threads.local(3, "int32")
        for n, axis in enumerate("xyz"):
            own[n] = getattr(block_idx, axis) * getattr(block_dim, axis) + getattr(thread_idx, axis)
        out[own[2], own[1], own[0]] = own[block_idx.x] + table[thread_idx.y]

    expected = np.zeros((4, 6, 8), "int32")
    for z, y, x in itertools.product(*map(range, expected.shape)):
        expected[z, y, x] = (x, y)[x // 4] + 10 * (y % 3 + 1)
    assert_gpus_give(
        places[(2, 2, 2), (4, 3, 2)](threads.output((4, 6, 8), "int32")), [], [], expected
    )


def test_an_index_out_of_bounds_is_an_error_that_names_its_line(gpu):
    @threads.kernel
    def search(x, out):
        i = 0
        while x[i] != 9:
            i += 1
        out[0] = i

    x, out = np.float32([1, 2, 9]), np.zeros(1, "int32")
    search[1, 1, gpu](x, out)
    assert out == 2
    with pytest.raises(tv.BoundsError, match=r"(?s)x in search is out of bounds.*test_thread_k"):
        search[1, 1, gpu](x[:2], out)


def divergent_barrier(x):
    if x[thread_idx.x] > 0:
        barrier()


def barrier_after_a_return(x):
    if thread_idx.x >= len(x):
        return
    barrier()


def barrier_after_a_later_break(x):
    for k in range(4):
        barrier()
        if k == thread_idx.x:
            break


def barrier_in_an_uneven_loop(x):
    n = 0
    if thread_idx.x > 1:
        n = 2
    for _ in range(n):
        barrier()


def half_defined(x):
    if thread_idx.x > 0:
        y = 1
    x[0] = y


def swapped_arrays(x):
    y = threads.shared(4)
    for _ in range(len(x)):
        x, y = y, x


def list_of_totals(x):
    totals = [0]
    for k in range(len(x)):
        totals[0] += x[k]


def escaping_value(x):
    seen = []
    for k in range(len(x)):
        seen.append(x[k])
    x[0] = seen[0]


def list_in_a_branch(x):
    items = [[1]]
    if thread_idx.x > 1:
        items[0].append(5)


def sum_over_a_range(x):
    x[0] = sum(x[k] for k in range(thread_idx.x))


def two_logarithms(x):
    x[0] = math.log(x[0], 2)


def returns_a_value(x):
    return x[0]


def has_a_try(x):
    try:
        x[0] = 1
    finally:
        pass


def slices(x):
    x[:2] = 1


def whole_arithmetic(x):
    x[0] = x + 1


def writes_nothing(x):
    pass


def shared_of_a_size(x):
    threads.shared(len(x))


def too_much_shared(x):
    x[0] = threads.shared(1 << 20)[0]


def narrow_atomic(x):
    threads.atomic_add(threads.shared(1, "int8"), 0, 1)


def endless_unrolling(x):
    for k in itertools.count():
        x[0] = k


@pytest.mark.parametrize(
    "function, message",
    [
        (divergent_barrier, r"test_thread_kernels.py:\d+: some of a block's threads may not"),
        (barrier_after_a_return, "may not reach"),
        (barrier_after_a_later_break, "may not reach"),
        (barrier_in_an_uneven_loop, "may not reach"),
        (half_defined, "y is not a number after both"),
        (swapped_arrays, "is assigned in the loop"),
        (list_of_totals, "threads.local"),
        (escaping_value, "changes seen, a Python object"),
        (list_in_a_branch, "changes items"),
        (sum_over_a_range, "what a for statement loops over"),
        (two_logarithms, "log cannot take 2"),
        (returns_a_value, "return with a value"),
        (has_a_try, "cannot have `try:`"),
        (slices, "each one integer"),
        (whole_arithmetic, "one element at a time"),
        (writes_nothing, "none of its arguments"),
        (shared_of_a_size, "no value until|must be an integer"),
        (too_much_shared, "4194304 bytes of shared memory"),
        (narrow_atomic, "32 or 64 bits"),
        (endless_unrolling, "limited to"),
        (lambda x: None, "def"),
        (print, "decorates a function"),
    ],
)
def test_a_bad_kernel_is_explained(function, message):
    with pytest.raises(tv.Error, match=message):
        threads.kernel(function)[1, 4, tv.Target(arch="sm_80")](np.zeros(4, "f"))


X, ARRAY = vector(), np.zeros(4, "f")


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda: saxpy(1, ARRAY, ARRAY), r"saxpy\[grid, block\]"),
        (lambda: saxpy[4], r"saxpy\[grid, block\]"),
        (lambda: saxpy[-1, 4], "at least 0"),
        (lambda: saxpy[1, (1, 1, 1, 1)], "one to three"),
        (lambda: saxpy[1, 2.5], "integer"),
        (lambda: saxpy[1, 4](ARRAY), "missing"),
        (lambda: saxpy[1, 4, "cpu"](1, ARRAY, ARRAY), "needs a GPU"),
        (lambda: saxpy[1, 2**14, "opencl"](1, ARRAY, ARRAY), "the device allows"),
        (lambda: saxpy[1, 4, "opencl"](1, ARRAY, np.broadcast_to(ARRAY, 4)), "read-only"),
        (
            lambda: tv.tile.map(lambda x: saxpy[1, 4](1, x, x), tv.tile.put_replicated(X, [0])),
            "one tile",
        ),
        (lambda: saxpy[1, 4, "opencl"](1, ARRAY, [0.0] * 4), "list|array"),
        (lambda: tv.jit(lambda x: (saxpy[1, 4](1, x, x), x)[1])(ARRAY), "nothing uses what saxpy"),
        (barrier, "inside a function"),
        (lambda: thread_idx.x, "inside a function"),
    ],
)
def test_a_bad_launch_is_explained(misuse, message):
    with pytest.raises(tv.Error, match=message):
        misuse()
