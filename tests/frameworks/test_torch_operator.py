"""tv.torch_operator: kernels and functions as PyTorch's custom operators."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tvmfront as tv


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_alike_in_one_graph(ours, theirs, shapes):
    """With gradients, at each of the shapes, and compiled only once."""
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for n, shape in enumerate(shapes):
        x = torch.randn(shape[::-1]).T.requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if n else "default"):
            results = [f(x) for f in (theirs, ours, compiled)]
        wanted, *others = [(y, torch.autograd.grad(y.sin().sum(), x)) for y in results]
        for each in others:
            assert_close(each, wanted)


def test_a_kernel():
    M, N, K = tv.sizes("M N K")
    X, a = tv.placeholder((M, N + 1), name="X"), tv.scalar("a")
    rise = tv.compute((M, N), lambda i, j: (X[i, j + 1] - X[i, j]) ** 2 * a / K)
    op = tv.torch_operator("test::rise", tv.build(rise, [X, a]))
    assert_alike_in_one_graph(
        lambda x: op(x, 0.5, x.shape[0] + 1),
        lambda x: x.diff() ** 2 * 0.5 / (x.shape[0] + 1),
        [(3, 5), (4, 9)],
    )
    assert torch.ops.test.rise(torch.eye(2), 1.0, 2).tolist() == [[0.5], [0.5]]
    with pytest.raises(tv.CallError, match="X must be float32"):
        op(torch.eye(2).double(), 1.0, 2)


def test_a_function_with_two_results():
    def largest(x, axis: int):
        y = np.tanh(x[1:] + x[:-1])
        return y.T, y.argmax(axis)

    def theirs(x):
        y = torch.tanh(x[1:] + x[:-1])
        return y.T * y.argmax(1)

    op = tv.torch_operator("test::largest", largest, outputs=2)
    assert_alike_in_one_graph(lambda x: torch.mul(*op(x, 1)), theirs, [(3, 5), (4, 9)])
    torch.library.opcheck(
        op, (torch.randn(4, 3).T, 0), test_utils=["test_schema", "test_faketensor"]
    )


def test_bad_registrations_are_refused():
    for args, message in [
        (("blur", np.sin), "mine::blur"),
        (("test::a", 3), "a kernel or a function"),
        (("test::b", lambda *x: x), "only plain parameters"),
        (("test::c", lambda x: x, 0), "positive int"),
    ]:
        with pytest.raises(tv.DefinitionError, match=message):
            tv.torch_operator(*args)
    with pytest.raises(tv.CallError, match="pass outputs=2"):
        tv.torch_operator("test::pair", lambda x: (x, x + 1))(torch.ones(2))
