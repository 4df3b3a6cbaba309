"""Any array gives the result of a clean copy, or a `CallError` that says what to do."""

import array
import sys

import numpy as np
import pytest
from guarded import guarded
from support import M, N, paranoid, vector, whole_numbers

import tvmfront as tv
from tvmfront.base import arrays


def unaligned(a):
    memory = np.empty(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    memory[...] = a
    return memory


def field_of_records(a):
    records = np.zeros(a.shape, [("flag", "u1"), ("value", a.dtype)])
    records["value"] = a
    return records["value"]


def read_only(a):
    a.flags.writeable = False
    return a


WRITABLE = {
    "transposed": lambda a: a.T,
    "stepped rows": lambda a: a[::2],
    "stepped columns": lambda a: a[:, ::3],
    "reversed": lambda a: a[::-1, ::-1],
    "reversed rows": lambda a: a[::-1],
    "inset": lambda a: a[1:, 1:-2],
    "one column": lambda a: a[:, 5:6],
    "empty": lambda a: a[:0],
    "unaligned": unaligned,
    "record field": field_of_records,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder()),
    "big-endian transposed": lambda a: a.astype(a.dtype.newbyteorder()).T,
    "subclass": lambda a: a.view(type("Mine", (np.ndarray,), {})),
}
READABLE = WRITABLE | {
    "broadcast rows": lambda a: np.broadcast_to(a[0], a.shape),
    "broadcast columns": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "sliding windows": lambda a: np.lib.stride_tricks.sliding_window_view(a[0], 9),
    "read-only": read_only,
    "list": lambda a: a.tolist(),
}


def numbering(dtype="float32"):
    A = tv.placeholder((M, N), dtype, name="A")
    return [tv.compute((M, N), lambda i, j: A[i, j] + (i * 3 + j) % 50, name="out"), [A]]


def numbered(a, dtype="float32"):
    a = np.asarray(a, dtype)
    i, j = np.indices(a.shape)
    return a + ((i * 3 + j) % 50).astype(dtype)


@pytest.fixture(scope="module", params=["float32", "uint8", "int16", "float64"])
def typed_kernel(request):
    return tv.build(*numbering(request.param)), request.param


@pytest.fixture(scope="module", params=[tv.build, tv.evaluate])
def kernel(request):
    return request.param(*numbering())


@pytest.mark.parametrize("view", READABLE)
def test_any_input(typed_kernel, view):
    kernel, dtype = typed_kernel
    given = READABLE[view](guarded(whole_numbers((70, 45), dtype)))
    with paranoid():
        np.testing.assert_array_equal(kernel(given), numbered(given, dtype), strict=True)


@pytest.mark.parametrize("view", WRITABLE)
def test_any_output(typed_kernel, view):
    kernel, dtype = typed_kernel
    whole = guarded(np.full((70, 45), 99, dtype))
    out = WRITABLE[view](whole)
    a = whole_numbers(out.shape, dtype)
    with paranoid():
        assert kernel(a, out=out) is out
    np.testing.assert_array_equal(out, numbered(a, dtype))
    assert np.count_nonzero(whole != 99) in (0, out.size)


def test_every_order_of_four_dimensions():
    import itertools

    A = tv.placeholder(tv.sizes("a b c d"), "int32")
    kernel = tv.build(tv.compute(A.shape, lambda *i: A[i] + 1), [A])
    data = np.arange(3 * 35 * 2 * 37, dtype=np.int32).reshape(3, 35, 2, 37)
    for order in itertools.permutations(range(4)):
        out = np.empty_like(data).transpose(order)
        np.testing.assert_array_equal(
            kernel(data.transpose(order), out=out), data.transpose(order) + 1
        )


def test_memory_mapped_files_and_buffers(kernel, tmp_path):
    a = whole_numbers((9, 5))
    a.tofile(tmp_path / "in")
    given = np.memmap(tmp_path / "in", np.float32, "r", shape=a.shape)
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=a.shape)
    kernel(given, out=out)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out", np.float32), numbered(a).ravel())
    buffer = memoryview(array.array("f", a.ravel())).cast("B").cast("f", a.shape)
    np.testing.assert_array_equal(kernel(buffer), numbered(a))


def test_more_than_2_to_the_31_elements():
    A, k = tv.placeholder((M, N), "uint8"), tv.reduce_axis(N)
    big = np.zeros((46341, 46341), np.uint8)  # Pages that are never written take no memory.
    big[-1, -1] = 7
    assert tv.build(tv.compute((), lambda: A[M - 1, N - 1]), [A])(big) == 7
    flat = vector("uint8")
    assert tv.build(tv.compute((), lambda: tv.max(flat[k], axis=k)), [flat])(big.ravel()) == 7


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_and_jax_are_read_in_place(dtype):
    import jax.numpy as jnp
    import torch

    kernel, a = tv.build(*numbering(dtype)), whole_numbers((6, 7))
    in_torch, in_jax = torch.tensor(a).to(getattr(torch, dtype)), jnp.array(a, dtype)
    for tensor, address in (
        (in_torch, in_torch.data_ptr()),
        (in_jax, in_jax.unsafe_buffer_pointer()),
    ):
        assert arrays.as_input(tensor, "A", dtype).ctypes.data == address
        np.testing.assert_array_equal(kernel(tensor).astype("float32"), numbered(a))
    out = torch.empty_like(in_torch).T
    assert kernel(in_torch.T, out=out) is out
    np.testing.assert_array_equal(out.float(), numbered(a.T))
    with pytest.raises(tv.CallError, match="read-only"):
        kernel(in_jax, out=in_jax)
    with pytest.raises(tv.CallError, match="detach"):
        kernel(in_torch.clone().requires_grad_())


def test_dense_and_row_strided_arrays_are_not_copied():
    A = tv.placeholder((M, N))
    kernel = tv.build(tv.compute((), lambda: A[M - 1, N - 1]), [A])
    # A copy of this would need four terabytes.
    assert kernel(np.broadcast_to(np.arange(2**20, dtype=np.float32), (2**20, 2**20))) == 2**20 - 1


@pytest.mark.parametrize("make", [tv.build, tv.evaluate])
def test_an_output_may_overlap_an_input(make):
    A = vector()
    reverse = make(tv.compute((N,), lambda i: A[N - 1 - i]), [A])
    a = np.arange(16, dtype=np.float32)
    assert reverse(a, out=a).tolist() == list(range(15, -1, -1))
    for source, target in (
        (np.s_[:-1], np.s_[1:]),
        (np.s_[::2], np.s_[1::2]),
        (np.s_[::2], np.s_[:50]),
    ):
        a = np.arange(100, dtype=np.float32)
        expected = a[source][::-1].copy()
        np.testing.assert_array_equal(reverse(a[source], out=a[target]), expected)


def test_outputs_may_interleave_but_not_overlap():
    A = vector()
    kernel = tv.build(tv.compute((N,), lambda i: (A[i], -A[i]), name="pair"), [A])
    both = np.zeros((3, 2), np.float32)
    kernel([1, 2, 3], out=(both[:, 0], both[:, 1]))
    assert both.tolist() == [[1, -1], [2, -2], [3, -3]]
    assert kernel([1, 2, 3], out=(both[:, 0], None))[1].tolist() == [-1, -2, -3]
    with pytest.raises(tv.CallError, match="pair.0 and pair.1 overlap"):
        kernel([1, 2, 3], out=(both[:, 0], both.ravel()[:3]))
    with pytest.raises(tv.CallError, match="share memory"):
        kernel([1, 2, 3], out=(np.lib.stride_tricks.as_strided(both, (3,), (0,)), None))


GOOD = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    "args, keywords, message",
    [
        ([np.ma.masked_equal(GOOD, 0)], {}, r"A is a masked array.*\.filled"),
        ([GOOD.astype(float)], {}, r'A must be float32, but it is float64.*astype\("float32"\)'),
        ([GOOD], {"out": read_only(GOOD.copy())}, "out= for out is read-only; pass a writable"),
        ([GOOD], {"out": GOOD.astype(int)}, "out= for out must be float32"),
        ([GOOD], {"out": GOOD.tolist()}, "out= must be an array"),
        ([GOOD], {"out": GOOD.T}, r"out .*\(M, N\)"),
        ([GOOD[0]], {}, r"A .*\(M, N\)"),
        ([GOOD], {"M": 5}, r"A .*\(M, N\)"),
        ([GOOD], {"M": -1}, "size M must be an integer"),
        ([GOOD], {"M": 2.0}, "size M must be an integer"),
        ([GOOD], {"Q": 2}, "Q is not a size; the sizes are M, N"),
        ([], {}, r"expected 1 inputs \(A\), not 0"),
        ([None], {}, "A must be an array of numbers"),
        (["text"], {}, "A must be an array of numbers"),
        ([[[1], [2, 3]]], {}, "A must be float32"),
        ([[[1j]]], {}, "A must be float32"),
        ([[[None]]], {}, "A must be float32"),
        ([[[1e300]]], {}, "A must be float32"),
    ],
)
def test_refusals_name_the_argument(kernel, args, keywords, message):
    with pytest.raises(tv.CallError, match=message):
        kernel(*args, **keywords)


def test_integers_are_never_rounded_or_wrapped_on_the_way_in():
    A, n = vector("uint8"), tv.scalar("n", "int8")
    kernel = tv.build(tv.compute((N,), lambda i: A[i] + n), [A, n])
    assert kernel([1, 255], np.int64(-3)).tolist() == [-2, 252]
    for a, scalar in ([1.5], 0), ([256], 0), ([-1], 0), ([1], 128), ([1], 1.5), ([1], [1]):
        with pytest.raises(tv.CallError, match="must be"):
            kernel(a, scalar)


def test_failed_allocation_is_a_memory_error():
    kernel = tv.build(tv.compute((M, N), lambda i, j: i + j, name="table"), [])
    for size in 2**24, 2**48:
        with pytest.raises(MemoryError, match="table") as caught:
            kernel(M=size, N=size)
        assert isinstance(caught.value, tv.Error)
    assert kernel(M=1, N=2).tolist() == [[0, 1]]


def test_calls_leak_no_references():
    kernel, a = tv.build(*numbering()), GOOD.copy()
    before = sys.getrefcount(a), sys.getrefcount(a.dtype)
    for _ in range(100):
        kernel(a), kernel(a, out=a), kernel.__call__(a.T, N=2)
    assert (sys.getrefcount(a), sys.getrefcount(a.dtype)) == before
