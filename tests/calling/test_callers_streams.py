"""A call with PyTorch's or CuPy's CUDA arrays is one more kernel on that library's stream."""

import gc

import fake_cuda
import numpy as np
import pytest
from fake_cuda import libraries
from fake_cuda.libraries import driver_calls, gpu, on_device
from support import M, N, device_named, vector

import tvmfront as tv
from tvmfront import threads
from tvmfront.runtime.owners import Stream

pytestmark = pytest.mark.skipif(fake_cuda.HAS_REAL_GPU, reason="its libraries are imitations")


@pytest.fixture(params=["pytorch", "cupy"])
def array(request, monkeypatch):
    device_named("cuda")
    return getattr(libraries, request.param)(monkeypatch)


@pytest.fixture
def tensor(monkeypatch):
    device_named("cuda")
    return libraries.pytorch(monkeypatch)


@pytest.fixture(scope="module")
def flipped():
    """`2 * X[::-1]`, in two launches with an intermediate."""
    X = tv.placeholder((M, N), name="X")
    twice = tv.compute((M, N), lambda i, j: X[i, j] * 2)
    out = tv.compute((M, N), lambda i, j: twice[M - 1 - i, j], name="flipped")
    return tv.build(tv.Schedule(out), [X], device_named("cuda"))


@pytest.fixture(scope="module")
def pick():
    X, at = vector(name="X"), tv.placeholder((M,), "int32", name="at")
    return tv.build(
        tv.compute((M,), lambda i: X[at[i]], name="pick"), [X, at], device_named("cuda")
    )


def test_a_steady_call_only_launches(array, flipped, pick):
    x, out = array([[1, 2], [3, 4]]), array([[0, 0], [0, 0]])
    table, at = array([5, 6]), array(np.int32([1]))
    jitted = tv.jit(lambda x: x + 1)
    jitted(x)
    gc.collect()
    with on_device(0), driver_calls() as calls:
        flipped(x, out=out)
        results = flipped(x), jitted(x), pick(table, at)
        del x
    # The first only reads a variable of the thread's.
    assert calls == ["cuCtxGetCurrent", "cuLaunchKernel"] * 6
    assert gpu(0).read(out) == results[0].numpy().tolist() == [[6, 8], [2, 4]]
    assert [each.numpy().tolist() for each in results[1:]] == [[[2, 3], [4, 5]], [6]]


def test_a_call_can_be_captured_in_a_graph(array, flipped):
    with gpu(0).on_new_stream():
        x = array([[1, 3], [2, 4]])
        gc.collect()
        result, replay = gpu(0).captured(lambda: flipped(flipped(x.T)))
        flipped(array([[1], [1]]), out=x[:, :1])
        replay()
        flipped(device_named("cuda").array(np.ones((2, 2), "f")))  # It has no memory in the pool.
        replay()
    assert result.numpy().tolist() == [[8, 8], [12, 16]]


def test_the_driver_would_refuse_a_wait_during_capture(array, flipped):
    with gpu(0).on_new_stream(), pytest.raises(AssertionError, match="cuStreamEndCapture gave 901"):
        gpu(0).captured(lambda: flipped(array([[1]]), out=np.empty((1, 1), "f")))


def test_any_strides(array, flipped):
    a = np.arange(12, dtype="f").reshape(3, 4)
    for view in lambda x: x.T, lambda x: x[::2, 1:], lambda x: x[:0]:
        assert flipped(view(array(a))).numpy().tolist() == (2 * view(a)[::-1]).tolist()
    wide = array(np.zeros((3, 8), "f"))
    flipped(array(a), out=wide[:, ::2])
    assert np.array(gpu(0).read(wide))[:, :2].tolist() == [[16, 0], [8, 0], [0, 0]]
    with pytest.raises(tv.CallError, match="not dense and row-major"):
        tv.device("cuda").from_dlpack(wide.T)


def test_writes_in_place_reach_a_strided_array(array):
    @tv.jit(inplace=True)
    def bump(x):
        x += 1

    @threads.kernel
    def double(x):
        x[threads.thread_idx.x] *= 2

    x = array([1, 2, 3, 4])
    bump(x[::2])
    double[1, 2](x[1::2])
    assert gpu(0).read(x) == [2, 4, 4, 8]


def test_backward_takes_the_broadcast_gradient_of_a_sum(tensor):
    square = tv.torch_function(lambda x: x * x)
    x = tensor([[1, 2], [3, 4]]).requires_grad_()
    y = square.apply(x)
    assert gpu(0).read(y) == [[1, 4], [9, 16]]
    (gradient,) = y.grad_fn.apply(tensor([[1]]).expand(2, 2))
    assert gpu(0).read(gradient) == [[2, 4], [6, 8]]


def test_tensors_that_cannot_be_used(tensor, flipped):
    x = tensor([[1, 2]])
    with pytest.raises(tv.CallError, match=r"for X, .*requires a gradient; pass \.detach"):
        flipped(tensor([[1]]).requires_grad_())
    with pytest.raises(tv.CallError, match="out= for flipped is read-only"):
        flipped(x, out=tensor([[1]]).expand(1, 2))
    with pytest.raises(tv.CallError, match="its dtype is none of"):
        flipped(tensor(np.zeros((1, 1), "complex64")))
    large = tensor(np.zeros((1, 1 << 21), "f"))
    for out in None, large:
        with pytest.raises(tv.DeviceError, match="cannot allocate"):
            flipped(large, out=out)


def test_a_call_runs_on_the_device_of_its_arrays(array, flipped):
    with on_device(0):
        results = flipped(array([[1], [2]], 1)), tv.jit(lambda x: -x)(array([1], 1))
        with pytest.raises(tv.CallError, match="flipped is on cuda:0, and .* runs on cuda:1"):
            flipped(array([[1]], 1), out=array([[1]], 0))
    assert {str(each.device) for each in results} == {"cuda:1"}
    assert [each.numpy().tolist() for each in results] == [[[4], [2]], [-1]]


def test_a_view_stays_in_order_with_its_library(array, flipped):
    cuda, theirs = tv.device("cuda"), array([[0], [0]])
    view, ours = cuda.from_dlpack(theirs), flipped(cuda.array(np.float32([[1], [2]])))
    flipped(cuda.array(np.float32([[3], [5]])), out=view)
    assert gpu(0).read(theirs) == [[10], [6]]
    flipped(ours, out=view)
    ours.copy_from([[9], [9]])
    cuda.event().wait()
    assert gpu(0).read(theirs) == [[4], [8]]
    view.copy_from(ours)
    assert gpu(0).read(theirs) == [[9], [9]]


def test_an_array_that_was_lent_stays_in_order_with_its_consumer(array, flipped):
    cuda = tv.device("cuda")
    ours, given = cuda.array(np.float32([[0]])), cuda.array(np.float32([[3]]))
    ours.__dlpack__(stream=1)
    flipped(given, out=ours)
    seen = libraries._bare(ours._address, np.dtype("f"), (1,), (4,))
    assert gpu(0).read(seen) == [6]


def test_an_adapter_launches_on_the_stream_that_it_is_given(tensor, flipped):
    with gpu(0).on_new_stream():
        x, out = tensor([[1], [2]]), tensor([[0], [0]])
        stream = Stream(tv.device("cuda"), gpu(0).stream)
        source, result = (stream.view(each.data_ptr(), (2, 1), "float32") for each in (x, out))
        flipped(source, out=result)
        gc.collect()
        with driver_calls() as calls:
            flipped(result, out=source)
        assert not [name for name in calls if "Synchronize" in name or "Mem" in name]
        assert gpu(0).read(x) == [[4], [8]]


def test_a_bad_index_is_reported_by_the_next_call_that_can_see_it(tensor, pick):
    x, good, bad = tensor([5, 6]), tensor(np.int32([1])), tensor(np.int32([2]))
    pick(x, bad)
    gpu(0).read(x)  # PyTorch waits, and tvmfront does not.
    with pytest.raises(tv.BoundsError, match=r"pick: X\[at\[i\]\].*the index is 2.*only queued"):
        pick(x, good)
    assert pick(x, good).numpy().tolist() == [6]
