"""Scripts in the style of TVM's old tutorials, with only their imports changed."""

import re

import numpy as np
import pytest
from support import device_named, uses_vectors, whole_numbers

import tvmfront as tv
import tvmfront.classic as tvm
from tvmfront.classic import te
from tvmfront.classic.contrib import cc, utils


def check(s, args, inputs, expected, target="llvm"):
    """`args` lists inputs, then outputs."""
    device_named("cpu" if target == "llvm" else target)
    func, dev = tvm.build(s, args, target), tvm.device(target, 0)
    outputs = [
        tvm.nd.array(np.full(x.shape, 99, tensor.dtype), dev)
        for x, tensor in zip(expected, args[len(inputs) :], strict=True)
    ]
    assert func(*(tvm.nd.array(x, dev) for x in inputs), *outputs) is None
    for got, wanted in zip(outputs, expected, strict=True):
        tvm.testing.assert_allclose(got.numpy(), wanted, rtol=1e-5)
    return func


def gemm(rows, columns, depth, panel=None):
    X, W = te.placeholder((rows, depth), name="X"), te.placeholder((depth, columns), name="W")
    r = te.reduce_axis((0, depth), "r")
    if panel is None:
        return X, W, te.compute((rows, columns), lambda y, x: te.sum(X[y, r] * W[r, x], r), "Y")
    P = te.compute((columns / panel, depth, panel), lambda p, d, x: W[d][p * panel + x], name="P")

    def element(y, x):
        return te.sum(X[y, r] * P[tvm.tir.indexdiv(x, panel), r, x % panel], axis=r)

    return X, W, te.compute((rows, columns), element, name="Y")


def test_gemm_progression():
    x, w = whole_numbers((40, 22)), whole_numbers((22, 48), seed=1)
    X, W, Y = gemm(40, 48, 22)
    s = te.create_schedule(Y.op)
    check(s, [X, W, Y], [x, w], [x @ w])

    yo, xo, yi, xi = s[Y].tile(Y.op.axis[0], Y.op.axis[1], x_factor=16, y_factor=16)
    ro, ri = s[Y].split(s[Y].op.reduce_axis[0], factor=4)
    s[Y].reorder(yo, xo, ro, ri, yi, xi)
    check(s, [X, W, Y], [x, w], [x @ w])

    s[Y].vectorize(xi)  # A schedule can go on after a build.
    s[Y].reorder(yi, ri)
    loops = [line.split()[1] for line in tvm.lower(s, [X, W, Y]).splitlines() if "for " in line]
    assert loops == ["y.outer", "x.outer", "r.outer", "y.inner", "r.inner", "x.inner"]
    assert uses_vectors(check(s, [X, W, Y], [x, w], [x @ w])._get_kernel(), "fma")

    X, W, Y = gemm(40, 48, 22, panel=16)
    P = Y.op.input_tensors[1]
    s = te.create_schedule(Y.op)
    tile = s.cache_write(Y, "global")
    yo, xo, yi, xi = s[Y].tile(*Y.op.axis, 16, 16)
    s[Y].parallel(yo)
    s[tile].compute_at(s[Y], xo)
    ro, ri = s[tile].split(s[tile].op.reduce_axis[0], factor=4)
    s[tile].reorder(ro, tile.op.axis[0], ri, tile.op.axis[1])
    s[tile].unroll(ri)
    s[tile].vectorize(tile.op.axis[1])
    s[P].parallel(s[P].op.axis[0])
    s[P].vectorize(s[P].op.axis[2])
    text = str(tvm.lower(s, [X, W, Y], simple_mode=True))
    for part in "P: float32[3, 22, 16]", "Y.global: float32[16, 16]", "parallel(3)", "unrolled(":
        assert part in text
    check(s, [X, W, Y], [x, w], [x @ w])


def row_sums():
    rows, columns = te.var("rows"), te.var("columns")
    X = te.placeholder((rows, columns), name="X")
    r = te.reduce_axis((0, columns), "r")
    return X, te.compute((rows,), lambda y: te.sum(X[y, r], axis=r), name="total")


@pytest.mark.parametrize("how, factor_axis", [("factor", 0), ("nparts", 1)])
def test_rfactor(how, factor_axis):
    X, total = row_sums()
    s = te.create_schedule(total.op)
    outer, inner = s[total].split(total.op.reduce_axis[0], **{how: 4})
    partial = s.rfactor(total, inner if how == "factor" else outer, factor_axis)
    assert partial.shape[factor_axis] == 4 and "total.rf" in str(s[total].op.body)
    s[partial].parallel(s[partial].op.axis[factor_axis])
    first = tvm.lower(s, [X, total]).splitlines()[1 + factor_axis]
    assert first.endswith("in parallel(4):")
    x = whole_numbers((5, 37))
    check(s, [X, total], [x], [x.sum(1)])


@pytest.mark.parametrize("target", ["cuda", "opencl", "vulkan"])
def test_reduction_across_threads(target):
    X, total = row_sums()
    s = te.create_schedule(total.op)
    partial = s.rfactor(total, s[total].split(total.op.reduce_axis[0], factor=8)[1])
    block, row = s[total].split(s[total].op.axis[0], factor=4)
    lane = te.thread_axis("threadIdx.x")
    s[total].bind(block, te.thread_axis("blockIdx.x"))
    s[total].bind(row, te.thread_axis("threadIdx.y"))
    s[total].bind(s[total].op.reduce_axis[0], lane)
    s[partial].compute_at(s[total], s[total].op.reduce_axis[0])
    s[total].set_store_predicate(lane.var.equal(0))
    x = whole_numbers((11, 37))
    func = check(s, [X, total], [x], [x.sum(1)], target)
    assert re.search("barrier|exchange", func.imported_modules[0].get_source())


def test_tuple_argmax():
    def larger(a, b):
        keep = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
        return tvm.tir.Select(keep, a[0], b[0]), tvm.tir.Select(keep, a[1], b[1])

    argmax = te.comm_reducer(larger, lambda i, v: (te.const(-1, i), te.min_value(v)), "argmax")
    rows, columns = te.var(), te.var()  # Two sizes, though they have one name.
    X = te.placeholder((rows, columns))
    r = te.reduce_axis((0, columns))
    where, best = te.compute((rows,), lambda y: argmax((r.var, X[y, r]), axis=r))
    assert (where.dtype, best.dtype) == ("int32", "float32")
    x = whole_numbers((5, 19))
    s = te.create_schedule(where.op)
    check(s, [X, best, where], [x], [x.max(1), x.argmax(1)])
    indices, _ = s.rfactor(where, s[where].split(r, factor=4)[1])
    s[indices].compute_at(s[where], s[where].op.axis[0])
    check(s, [X, where], [x], [x.argmax(1)])


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_scan(target):
    steps, width = te.var("steps"), te.var("width")
    X, state = te.placeholder((steps, width), name="X"), te.placeholder((steps, width))
    first = te.compute((1, width), lambda _, x: X[0, x])
    doubled = te.compute((steps, width), lambda t, x: 2 * state[t - 1, x], name="doubled")
    update = te.compute((steps, width), lambda t, x: doubled[t, x] - X[t, x], name="update")
    result = te.scan(first, update, state, inputs=[X])
    s = te.create_schedule(result.op)
    for stage in s[first], s[update]:
        block, thread = stage.split(stage.op.axis[1], factor=8)
        stage.bind(block, te.thread_axis("blockIdx.x"))
        stage.bind(thread, te.thread_axis("threadIdx.x"))
    s[doubled].compute_at(s[update], thread)
    x = whole_numbers((6, 19))
    expected = x.copy()
    for t in range(1, 6):
        expected[t] = 2 * expected[t - 1] - x[t]
    check(s, [X, result], [x], [expected], target)


def test_scan_with_two_states_two_first_rows_and_a_reduction():
    steps = te.var("steps")
    W = te.placeholder((3, 3), "int32")
    vector, count = te.placeholder((steps, 3), "int32"), te.placeholder((steps,), "int32")
    r = te.reduce_axis((0, 3))
    moved = te.compute((steps, 3), lambda t, x: te.sum(W[x, r] * vector[t - 1, r], axis=r))
    counted = te.compute((steps,), lambda t: count[t - 1] + count[t - 2] + vector[t - 1, 0])
    firsts = [te.compute((1, 3), lambda _, x: x), te.compute((2,), lambda t: t + 1)]
    results = te.scan(firsts, [moved, counted], [vector, count])
    s = te.create_schedule(results[0].op)
    s[s.rfactor(moved, r)].compute_at(s[moved], moved.op.axis[1])
    w = whole_numbers((3, 3), "int32")
    vectors, counts = np.array([np.linalg.matrix_power(w, t) @ [0, 1, 2] for t in range(6)]), [1, 2]
    for t in range(2, 6):
        counts.append(counts[-1] + counts[-2] + vectors[t - 1, 0])
    check(s, [W, *results], [w], [vectors, np.array(counts)])


@pytest.mark.parametrize("target", ["cuda", "opencl", "llvm"])
def test_convolution_in_shared_memory(target):
    side, channels, filters = 11, 6, 20
    X = te.placeholder((channels, side, side), name="X")
    W = te.placeholder((filters, channels, 3, 3), name="W")

    def bordered(c, y, x):
        inside = tvm.tir.all(y > 0, y <= side, x > 0, x <= side)
        return te.if_then_else(inside, X[c, y - 1, x - 1], 0)

    P = te.compute((channels, side + 2, side + 2), bordered, name="P")
    c, dy, dx = (te.reduce_axis((0, n)) for n in (channels, 3, 3))
    Y = te.compute(
        (filters, side, side),
        lambda f, y, x: te.sum(P[c, y + dy, x + dx] * W[f, c, dy, dx], axis=[c, dy, dx]),
        name="Y",
    )
    s = te.create_schedule(Y.op)
    s[P].compute_inline()
    tiles = [s.cache_read(operand, "shared", [Y]) for operand in (P, W)]
    registers = s.cache_read(tiles[1], "local", [Y])
    total = s.cache_write(Y, "local")

    f, y, x = Y.op.axis
    bf, f = s[Y].split(f, factor=8)
    vf, f = s[Y].split(f, nparts=2)
    tf, f = s[Y].split(f, nparts=2)
    bx, x = s[Y].split(x, factor=8)
    tx, x = s[Y].split(x, nparts=4)
    s[Y].reorder(bf, y, bx, vf, tf, tx, f, x)
    threads = [te.thread_axis((0, 2), "threadIdx.y"), te.thread_axis((0, 4), "threadIdx.x")]
    others = [*(f"blockIdx.{dim}" for dim in "zyx"), "vthread"]
    for loop, axis in zip(
        s[Y].leaf_iter_vars, [*map(te.thread_axis, others), *threads], strict=False
    ):
        s[Y].bind(loop, axis)
    s[Y].pragma(bf, "auto_unroll_max_step", 64)

    s[total].compute_at(s[Y], tx)
    co, ci = s[total].split(c, factor=4)
    s[total].reorder(co, ci, dy, dx, *total.op.axis)
    s[registers].compute_at(s[total], dx)
    for tile in tiles:  # All the threads fetch it.
        s[tile].compute_at(s[total], co)
        s[tile].double_buffer()
        rest = s[tile].fuse(*s[tile].op.axis)
        for thread in threads:
            part, rest = s[tile].split(rest, nparts=thread.dom.extent)
            s[tile].bind(part, thread)

    assert "allocate P.shared: float32[4, 3, 10] for the block" in tvm.lower(s, [X, W, Y])
    x, w = whole_numbers((channels, side, side)), whole_numbers((filters, channels, 3, 3), seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    check(s, [X, W, Y], [x, w], [np.einsum("cyxij,fcij->fyx", windows, w)], target)


def pipeline():
    n = te.var("n")
    X = te.placeholder((n,), name="X")
    Y = te.compute(X.shape, lambda i: X[i] + 1, name="Y")
    Z = te.compute(X.shape, lambda i: Y[i] * Y[n - 1 - i], name="Z")
    x = whole_numbers(21)
    return te.create_schedule(Z.op), X, Y, Z, x, x + 1, (x + 1) * (x[::-1] + 1)


def test_a_placed_intermediate_among_the_arguments_is_filled():
    s, X, Y, Z, x, y, z = pipeline()
    s[Y].compute_inline()
    check(s, [X, Y, Z], [x], [y, z])
    s[Y].compute_at(s[Z], Z.op.axis[0])
    check(s, [X, Y], [x], [y])
    s[Y].compute_root()
    assert "allocate" not in tvm.lower(s, [X, Y, Z]) and "allocate Y" in tvm.lower(s, [])


def test_automatic_inlining_leaves_what_is_scheduled():
    s, X, Y, Z, x, _, z = pipeline()
    te.schedule.AutoInlineInjective(s)
    assert "allocate" not in tvm.lower(s, [X, Z])
    check(s, [X, Z], [x], [z])
    s = te.create_schedule(Z.op)
    parts = s[Y].split(Y.op.axis[0], factor=4)
    te.schedule.AutoInlineInjective(s)
    assert "allocate Y" in tvm.lower(s, [X, Z])
    assert s.stage_map[Y.op].all_iter_vars == [*Y.op.axis, *parts]


def test_set_scope_and_a_producer_that_repeats_its_readers_bindings():
    s, X, Y, Z, x, _, z = pipeline()
    block, thread = s[Z].split(Z.op.axis[0], nparts=2)
    s[Z].bind(block, te.thread_axis("blockIdx.x"))
    s[Z].bind(s[Z].split(thread, factor=4)[1], te.thread_axis("threadIdx.x"))
    s[Y].compute_at(s[Z], block)
    s[Y].set_scope("local")
    outer, inner = s[Y].split(Y.op.axis[0], factor=4)
    s[Y].bind(outer, te.thread_axis("blockIdx.x"))
    s[Y].bind(inner, te.thread_axis("threadIdx.x"))
    check(s, [X, Z], [x], [z], "cuda")

    X, W, Y = gemm(8, 16, 4, panel=4)
    s = te.create_schedule(Y.op)
    s[Y].bind(Y.op.axis[0], te.thread_axis("blockIdx.x"))
    s[Y.op.input_tensors[1]].set_scope("shared")
    s[Y.op.input_tensors[1]].compute_at(s[Y], Y.op.axis[0])
    assert "allocate P.shared: float32[4, 4, 4] for the block" in tvm.lower(s, [X, W, Y])


def test_threads_on_a_loop_of_run_time_extent():
    X, total = row_sums()
    s = te.create_schedule(total.op)
    s[total].bind(total.op.axis[0], te.thread_axis("threadIdx.y"))
    s[total].bind(total.op.reduce_axis[0], te.thread_axis("threadIdx.x"))
    x = whole_numbers((9, 70))
    check(s, [X, total], [x], [x.sum(1)], "cuda")


def test_directives_in_orders_that_only_the_old_api_took():
    X, W, Y = gemm(9, 10, 11)
    s = te.create_schedule([Y.op])
    (y, x), (r,) = Y.op.axis, Y.op.reduce_axis
    s[Y].unroll(x)  # Lost with the loop.
    _, xi = s[Y].split(x, factor=4)
    s[Y].reorder(s[Y].split(r, 3)[0], y)
    cache = s.cache_write(Y, "local")  # It takes the loops, and Y starts again.
    assert len(cache.op.axis) == 3 and s[Y].leaf_iter_vars == [y, x]
    s[Y].unroll(s[Y].split(x, 2)[1])
    s[cache].unroll(xi)
    s[cache].vectorize(xi)  # The last one counts.
    s[Y].prefetch(cache, y, 1)
    s[Y].parallel(s[Y].split(s[Y].fuse(), factor=2)[0])
    a, b = whole_numbers((9, 11)), whole_numbers((11, 10), seed=1)
    assert "vectorized" in tvm.lower(s, [X, W, Y]) and "prefetch Y.local" in tvm.lower(s, [X, W, Y])
    check(s, [X, W, Y], [a, b], [a @ b])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["llvm -mcpu=skylake-avx512", "opencl"])
def test_arguments_in_any_order_survive_exporting(target):
    n, scale, shift = te.var("n"), te.var("scale", "float32"), te.var("shift")
    X = te.placeholder((n * n,), name="X")
    Y = te.compute((n * n,), lambda i: X[i] * scale + (i + shift), name="Y")
    with tvm.transform.PassContext(opt_level=3), tvm.target.Target(target):
        func = tvm.build(te.create_schedule(Y.op), [scale, Y, n, X, shift], name="affine")
    folder, dev = utils.tempdir(), tvm.device(target)
    func.export_library(folder.relpath("affine.so"))
    assert folder.listdir() == ["affine.so"]
    for each in func, tvm.runtime.load_module(folder.relpath("affine.so"))["affine"]:
        y = tvm.nd.empty((4,), device=dev)
        each(0.5, y, 2, tvm.nd.array(np.float32([2, 4, 6, 8]), dev), 10)
        assert y.numpy().tolist() == [11, 13, 15, 17]


def test_saving_timing_and_source(tmp_path):
    s, X, _, Z, x, _, z = pipeline()
    func = tvm.build(tvm.lower(s, [X, Z], name="mirror"), target=tvm.target.Target("llvm", "llvm"))
    assert func.imported_modules == [] and ".text" in func.get_source("asm")
    func.save(tmp_path / "mirror.o")
    cc.create_shared(tmp_path / "mirror.so", [tmp_path / "mirror.o"])
    loaded, out = tvm.runtime.load_module(tmp_path / "mirror.so"), tvm.nd.empty((21,))
    timer = loaded.time_evaluator("mirror", tvm.cpu(), number=2, repeat=3, min_repeat_ms=1)
    times = timer(tvm.nd.array(x), out)
    assert len(times.results) == 3 and times.min <= times.mean <= times.max
    assert np.array_equal(out.asnumpy(), z)
    assert np.array_equal(tv.load(tmp_path / "mirror.so")(x), z)


def test_another_cpu_can_only_be_exported_for(tmp_path):
    s, X, _, Z, x, _, z = pipeline()
    other = "aarch64" if tv.Target.host().arch == "x86_64" else "x86_64"
    func = tvm.build(s, [X, Z], f"llvm -mtriple={other}-linux-gnu -mattr=+neon")
    with pytest.raises(tv.BuildError, match="this CPU cannot run"):
        func(x, z)
    func.export_library(tmp_path / "other.so")
    with pytest.raises(tv.LoadError, match=f"is for {other}"):
        tvm.runtime.load_module(tmp_path / "other.so")


def test_arrays_and_devices():
    a = tvm.nd.array(np.arange(4, dtype="int16"), ctx=tvm.cl(0))
    assert (a.shape, a.dtype, a.device) == ((4,), "int16", tvm.device("opencl -device=any"))
    b = a.copyto(tvm.cpu())
    a[:] = 7
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([7] * 4, [0, 1, 2, 3])
    assert np.array_equal(a, [7] * 4)
    host = np.zeros(4)
    tvm.nd.from_dlpack(host).copyfrom(b)
    assert host.tolist() == [0, 1, 2, 3]
    assert tvm.cpu().exist and tvm.runtime.enabled("vulkan")
    assert not tvm.device("rocm").exist and not tvm.cl(99).exist
    assert not tvm.testing.device_enabled("stackvm")
    with pytest.raises(AssertionError, match="shapes differ"):
        tvm.testing.assert_allclose(np.zeros((2, 2)), np.zeros(2))
