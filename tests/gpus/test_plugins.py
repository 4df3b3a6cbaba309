"""Another package adds a device through an entry point."""

import numpy as np
import pytest
from support import ROOT, N, vector

import tvmfront as tv


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/toy_plugin")
    return tv.device("toy")


def test_kernels_run_in_its_memory_and_by_its_launches(toy):
    from toy_device import Toy

    X, at = vector(), vector("int32")
    squares = tv.compute((N,), lambda i: X[i] * X[i] * tv.constant(np.float32([2]))[0])
    kernel = tv.build(tv.Schedule(tv.compute((N,), lambda i: squares[at[i]])), [X, at], "toy")
    a, order = np.arange(250, dtype=np.float32), np.arange(250, dtype=np.int32)[::-1]
    before, start, x = Toy.launches, toy.event(), toy.array(a)
    assert kernel(x, order, out=x).device is toy in tv.devices()
    np.testing.assert_array_equal(x.numpy(), 2 * a[::-1] ** 2)
    assert Toy.launches - before == 6  # Two stages, each folded onto grids of 100.
    assert toy.event().seconds_since(start) > 0
    with pytest.raises(tv.BoundsError):
        kernel(a, order + 1)
    with pytest.raises(tv.DeviceError, match="on a toy: out of memory"):
        toy.empty(1 << 20)


def test_its_faults_are_device_errors(toy, monkeypatch):
    with pytest.raises(tv.DeviceError, match="its plug-in raised OSError: no such bus"):
        tv.device("broken")
    kernel = tv.build(tv.compute((2,), lambda i: i), [], toy)
    with monkeypatch.context() as patch:
        patch.setattr("toy_device.Toy.launch", lambda *_: 1 / 0)
        with pytest.raises(tv.DeviceError, match="its driver's launch raised ZeroDivisionError"):
            kernel()
    assert kernel().tolist() == [0, 1]
