"""The cost model orders plainly different schedules rightly, and the search follows it."""

import dataclasses

import numpy as np
import pytest
from support import AVX2, M, N, assert_gives, blur, matmul, whole_numbers

import tvmfront as tv
from tvmfront.costs.model import Model

IMAGE = {"M": 2000, "N": 3000}


def estimates(schedule, target=AVX2):
    return Model(schedule, target).of_each_group().values()


def cycles(schedule, target=AVX2):
    return sum(each.cycles for each in estimates(schedule, target))


def with_cores(count):
    return dataclasses.replace(AVX2, cores=count)


def smoothed(x):
    tall = tv.compute((M - 2, N), lambda i, j: tv.exp(x[i, j] + x[i + 1, j] + x[i + 2, j]), "tall")
    return tv.compute((M - 4, N), lambda i, j: tall[i, j] + tall[i + 1, j] + tall[i + 2, j], "out")


def test_vectors_threads_and_the_order_of_loops_each_count():
    doubled, found = tv.placeholder((M, N)) * 2, []
    for steps in "reorder", "", "vectorize", "vectorize parallel":
        s = tv.Schedule(doubled, sizes=IMAGE)
        i, j = s[doubled].axes
        for step in steps.split():
            getattr(s[doubled], step)(*{"reorder": (j, i), "vectorize": [j], "parallel": [i]}[step])
        found.append(cycles(s, with_cores(4)))
    assert found == sorted(set(found), reverse=True)


def test_a_sliding_window_beats_both_storing_and_repeating():
    out, found = smoothed(tv.placeholder((M, N))), {}
    for way in "stored", "repeated", "sliding":
        s = tv.Schedule(out, sizes=IMAGE)
        band, row = s["out"].split("i", 64)
        s["out"].vectorize("j")
        s["tall"].vectorize("j")
        if way != "stored":
            s["tall"].compute_at(out, row)
        if way == "sliding":
            s["tall"].store_at(out, band)
        found[way] = cycles(s)
    assert min(found, key=found.get) == "sliding"


def test_directives_that_were_only_tried_leave_nothing_behind():
    A, _, C = matmul()
    s, untouched = tv.Schedule(C), tv.Schedule(C)
    with Model(s, AVX2).trying():
        outer, _ = s[C].split(s[C].reduce_axes[0], 8)
        s[s.cache_read(A, "local", [C])].compute_at(C, outer)
        s[C].parallel(s[C].axes[0])
    for each in s, untouched:
        tv.schedules.matmul(each, C, AVX2)
    assert s.to_json() == untouched.to_json() and s.to_text(AVX2) == untouched.to_text(AVX2)


def test_short_rows_are_taken_many_at_a_time():
    rows = tv.softmax(tv.placeholder((M, N)))
    long, short = (
        tv.schedules.default(rows, AVX2, sizes={"M": 3_000_000 // n, "N": n}).to_python()
        for n in (1000, 10)
    )
    assert 'compute_at("softmax", "i0")' in long and 'compute_at("softmax", "i0")' not in short


X = tv.placeholder((M, N))
FOR_MANY_CORES = {
    "elementwise": (tv.tanh(X), IMAGE),
    "one long row": (tv.tanh(X), {"M": 2, "N": 4_000_000}),
    "stencils": (smoothed(X), IMAGE),
    "a short, wide image": (smoothed(X), {"M": 100, "N": 60_000}),
    "softmax": (tv.softmax(X), IMAGE),
    "a sum of everything": (X.sum(), IMAGE),
    "column sums": (X.sum(0), IMAGE),
    "transpose": (X.T + 1, IMAGE),
    "matmul": (X @ X.T, {"M": 1024, "N": 1024}),
    "matmul with few rows": (matmul()[2], {"M": 16, "N": 4096, "K": 4096}),
}


@pytest.mark.parametrize("name", FOR_MANY_CORES)
def test_a_plan_for_64_cores_has_work_for_them(name):
    out, sizes = FOR_MANY_CORES[name]
    target = with_cores(64)
    longest = max(estimates(tv.schedules.default(out, target, sizes=sizes), target))
    # Memory cannot feed all 64 of them.
    assert longest.tasks >= (16 if longest.moving > longest.computing else 64)


def test_explain_says_what_was_chosen_and_why():
    x = tv.placeholder((M, N))
    text = tv.build(smoothed(x), [x], sizes=IMAGE).explain()
    assert "tall is computed at" in text and "tall.place is" in text and "cycles in" in text


def test_every_place_that_the_tuner_can_try_gives_the_same_answer():
    image, _, out = blur()
    space = tv.schedules.space(out)
    (place,) = (name for name in space if name.endswith(".place"))
    assert len(space[place]) >= 3
    pixels = whole_numbers((70, 50), image.dtype)
    for depth in space[place]:
        kernel = tv.build(tv.schedules.default(out, choices={place: depth}), [image])
        assert_gives(kernel, [pixels], tv.evaluate(out, [image])(pixels))


def test_a_schedule_with_fixed_sizes_is_saved_and_is_right_at_others():
    A, B, C = matmul()
    s = tv.Schedule(C, fixed={"K": 3})
    s[C].unroll(s[C].reduce_axes[0])
    again = tv.Schedule.from_json(C, s.to_json())
    assert again.fixed == {"K": 3} and str(again) == str(s)
    kernel = tv.build(again, [A, B])
    for k in 3, 5:
        a, b = whole_numbers((4, k)), whole_numbers((k, 9))
        assert_gives(kernel, [a, b], a @ b)
    with pytest.raises(tv.ScheduleError, match="P is not a size"):
        tv.Schedule(C, fixed={"P": 3})


@pytest.mark.slow
def test_tuning_starts_from_the_kernel_that_a_call_would_get(tmp_path):
    def swapped(image):
        return image[..., ::-1] * 2

    image, records = whole_numbers((200, 300, 3)), tmp_path / "records.jsonl"
    assert tv.tune(tv.jit(swapped), [image], trials=2, records=records).schedule.fixed
    tuned = tv.jit(swapped, records=records)
    for each in image, whole_numbers((200, 300, 5)):
        assert np.array_equal(tuned(each), swapped(each))


def test_a_small_deep_product_is_summed_in_parts():
    A, B = tv.placeholder((M, 16)), tv.placeholder((M, 12))
    out = A.T @ B
    assert "rfactor" in tv.schedules.default(out, AVX2, sizes={"M": 100_000}).to_python()
    kernel = tv.build(out, [A, B], sizes={"M": 100_000})
    for rows in 0, 7, 1500:
        a, b = whole_numbers((rows, 16)), whole_numbers((rows, 12))
        assert_gives(kernel, [a, b], a.T @ b)


def test_a_scale_for_each_row_does_not_turn_the_vectors_across_rows():
    weights, scales, x = tv.placeholder((M, N)), tv.placeholder((M,)), tv.placeholder((N,))
    assert 'vectorize("k' in tv.schedules.default((weights * scales[:, None]) @ x).to_python()


def test_upsampling_reads_whole_vectors():
    out = tv.compute((M, 2 * N), lambda i, j: X[i, j // 2] * 2)
    assert "unrolled(2)" in tv.schedules.default(out, AVX2).to_text(AVX2)
    x = whole_numbers((3, 37))
    assert_gives(tv.build(out, [X]), [x], x.repeat(2, 1) * 2)


def test_slices_that_are_not_empty_are_a_constant_apart():
    x = tv.placeholder((N,), name="x")
    out = x[3:] + x[:-3]
    assert "min(3" not in tv.watch(tv.schedules.default(out), [x])["outline_tasks"][0]


def test_a_sum_over_coordinates_is_inlined():
    points = tv.placeholder((M, 3))
    out = ((points[:, None] - points) ** 2).sum(-1).max(1)
    assert "allocate sum" not in tv.schedules.default(out, AVX2).to_text(AVX2)
    x = whole_numbers((37, 3))
    assert_gives(tv.build(out, [points]), [x], ((x[:, None] - x) ** 2).sum(-1).max(1))


def test_rows_of_bins_are_parallel_with_no_atomics():
    i, j, bins = tv.reduce_axis(M), tv.reduce_axis(N), tv.placeholder((M, N), "uint8")
    out = tv.scatter(((M + 3) // 4, 256), (i // 4, bins[i, j]), 1, axis=[i, j])
    text = tv.watch(tv.schedules.default(out), [bins])["write_loops"][0]
    assert "parallel" in text and "atomic" not in text
    x, wanted = whole_numbers((203, 500), "uint8"), np.zeros((51, 256), "int64")
    np.add.at(wanted, (np.arange(203)[:, None] // 4, x), 1)
    assert np.array_equal(tv.build(out, [bins])(x), wanted)


def test_a_scan_of_a_transposed_array_takes_a_few_columns_at_a_time():
    out = tv.scan((N, M), lambda j: X[j, 0], lambda S, t, j: S[t - 1, j] + X[j, t], axis=0)
    assert "min(16, M" in tv.schedules.default(out, AVX2).to_text(AVX2)
    x = whole_numbers((37, 21))
    assert_gives(tv.build(out, [X]), [x], x.T.cumsum(0))


def test_what_a_few_planes_share_is_computed_once_for_each_vector():
    x, gain = tv.placeholder((3, M, N)), tv.placeholder((M, N))
    out = x * tv.exp(gain)
    s = tv.schedules.default(out, AVX2, sizes=IMAGE)
    assert "allocate" not in s.to_text(AVX2) and "unrolled(3)" in s.to_text(AVX2)
    arrays = whole_numbers((3, 5, 37)), np.zeros((5, 37), "float32")
    assert_gives(tv.build(s, [x, gain]), arrays, arrays[0])


@pytest.mark.parametrize("channels", [3, 4])
def test_halving_and_doubling_pixels_takes_whole_vectors(channels):
    def halved(x):
        return x.reshape(3, 2, 150, 2, channels).max((1, 3))

    def doubled(x):
        return np.repeat(x, 2, axis=1)

    x = whole_numbers((6, 300, channels), "uint8")
    for function in halved, doubled:
        outputs, inputs, *_ = tv.jit(function)._program([x])
        s = tv.schedules.default(outputs, AVX2, fixed={"x.shape[2]": channels})
        text = tv.watch(s, inputs, AVX2)["shuffle_interleaved"].text
        assert "shuffle(" in text and "when(" not in text
        assert_gives(tv.build(s, inputs), [x], function(x))


def test_a_read_that_the_call_has_checked_needs_no_mask():
    x, y = tv.placeholder((M,)), tv.placeholder((N,))
    out = tv.compute((M,), lambda i: x[i] + y[i + 1])
    assert "when(" not in tv.watch(tv.Schedule(out), [x, y])["write_loops"].text
    kernel = tv.build(out, [x, y])
    assert_gives(kernel, [np.float32([1, 2]), np.float32([0, 3, 4])], np.float32([4, 6]))
    with pytest.raises(tv.Error, match="out of bounds"):
        kernel([1, 2], [3, 4])
