"""In a jitted function, `+=` and its kin mean what they do in NumPy."""

import numpy as np
import pytest
from support import whole_numbers

import tvmfront as tv
from tvmfront import tile
from tvmfront.ast.signature import Signature
from tvmfront.records import keys

pytestmark = pytest.mark.filterwarnings("error")


def bump(y):
    y += 1


def second_name(x):
    y = x * 2
    z = y
    z += 1
    bump(y)
    return y, z[1, 2], y.sum()


def earlier_values_stay(x):
    y = x * 2
    kept = y + 0, y.copy(), y.T.copy(), y.flatten(), y[[0, 1]], np.take(y, 0, 0), np.pad(y, 0)
    total = y.sum()
    again = total
    again += 0.5
    y *= 3
    bump(kept[1])
    return *kept, total, again, y


def views_follow_their_base(x):
    y = x * 2
    views = (
        y.T,
        y[1],
        np.flip(y),
        y[None],
        y.reshape(2, 2, y.shape[1]),
        np.broadcast_to(y, (2, *y.shape)),
    )
    same = y.astype("float32", copy=False), y.transpose(0, 1)
    y -= 5
    return *views, *same


def the_base_follows_its_views(x):
    y = x * 2
    for n, view in enumerate(
        [
            y[1:, ::2],
            y.T[::-2, -1],
            y[None, 2],
            y[..., 1, 1],
            y.reshape(2, 2, y.shape[1])[1],
            y[3:1],
        ]
    ):
        view += 10**n
    bump(y[x[:, 0].argmax()])
    return y


def rows(x):
    y = x * 2
    for row in y:
        row -= row.max()
    return y


def overlapping(x):
    y = x * 2
    later, earlier = y[1:], y[:-1]
    later += earlier
    earlier *= later
    return y, later


def only_the_reshaped_side(x):
    flat = (x * 2).reshape(-1)
    flat += 1
    flat **= 2
    return flat


def keeps_its_type(x):
    y, u = x * 2, x.astype("uint8")
    y += x.astype("float64") / 3
    y @= x.T @ x
    u += x.astype("uint16") * 100
    u >>= 1
    return y, u


@pytest.mark.parametrize(
    "function",
    [
        second_name,
        earlier_values_stay,
        views_follow_their_base,
        the_base_follows_its_views,
        rows,
        overlapping,
        only_the_reshaped_side,
        keeps_its_type,
    ],
)
def test_the_result_is_numpys(function):
    x = whole_numbers((4, 6))
    got, wanted = tv.jit(function)(x), function(x)
    for a, b in zip(*(v if isinstance(v, tuple) else [v] for v in (got, wanted)), strict=True):
        np.testing.assert_allclose(a, b, 1e-6, strict=True)


def test_definitions_read_the_latest_value():
    def f(x):
        y = x * 2
        before = tv.compute(y.shape, lambda i: y[i])
        bump(y)
        return before, tv.compute(y.shape, lambda i: y[i] + tv.extend(y, "edge")[i + 1])

    assert [x.tolist() for x in tv.jit(f)(np.int32([1, 2]))] == [[2, 4], [8, 10]]


@pytest.mark.parametrize(
    "other, message",
    [
        (lambda x: x * 0.5, "result is float64"),
        (lambda x: x.astype("uint64"), "result is float64"),
        (lambda x: x[:, None], r"result has shape \(3, 3\)"),
    ],
)
def test_what_numpy_refuses_is_refused(other, message):
    def f(x):
        y = x * 2
        y += other(x)
        return y

    with pytest.raises(tv.DefinitionError, match=message):
        tv.jit(f)(np.arange(3))


@pytest.mark.parametrize(
    "view",
    [np.ravel, np.ascontiguousarray, lambda y: y.reshape(-1), lambda y: np.einsum("ii->i", y)],
)
@pytest.mark.parametrize("written", [0, 1])
def test_a_view_that_may_be_a_copy_is_refused(view, written):
    def f(x):
        pair = (y := x * 2), view(y)
        bump(pair[written])
        return pair[1 - written]

    with pytest.raises(tv.DefinitionError, match=f"writes.py:{bump.__code__.co_firstlineno + 1} "):
        tv.jit(f)(whole_numbers((3, 3)))


def test_an_argument_is_copied_with_one_warning():
    @tv.jit
    def twice(x):
        bump(x)
        bump(x[1:])
        return x

    x = np.float32([1, 2])
    for f, wanted in (twice, [2, 4]), (tv.jit(lambda a: twice(y := a * 1) * 10 + y), [21, 42]):
        with pytest.warns(UserWarning, match="copy of the argument x") as caught:
            assert f(x).tolist() == f(x).tolist() == wanted
        assert [each.filename for each in caught] == [__file__] and x.tolist() == [1, 2]


def test_gradients_go_through_writes():
    def f(x):
        y = x * x
        tail = y[1:]
        tail *= x[:-1]
        return y.sum()

    def written_before_the_pullback(x):
        y, pullback = tv.vjp(lambda a: tv.exp(a).T, x * 0)
        y += 5
        return pullback(y)[0]

    assert tv.grad(f)(np.float32([1, 2, 3])).tolist() == [6, 13, 12]
    assert tv.jit(written_before_the_pullback)(np.ones((2, 2))).tolist() == [[6, 6]] * 2


def test_writes_do_not_reach_tile_arrays():
    def bumped(shard):
        bump(shard)
        return shard

    def twice(x):
        placed = tile.map(abs, tile.put_sharded(x, [0, 1]))
        return tile.map(bumped, placed).array, tile.map(bumped, placed).array

    def written_later(x):
        placed = tile.put_sharded(y := x * 2, [0, 1])
        bump(y)
        return placed.array

    with pytest.warns(UserWarning, match="copy of the argument"):
        assert [x.tolist() for x in tv.jit(twice)(np.ones((2, 1)))] == [[[2], [2]]] * 2
    with pytest.raises(tv.DefinitionError, match="is on tiles"):
        tv.jit(written_later)(np.ones((2, 1)))


def test_outside_jit_a_name_is_rebound():
    A, B = tv.placeholder((2,), name="A"), tv.placeholder((2,), "float64", name="B")
    total = A
    total += B
    assert total is not A and total.dtype == "float64"
    assert tv.evaluate(total * A, [A, B])([1, 2], [3, 4]).tolist() == [4, 12]
    X, x = tv.placeholder((4, 6)), whole_numbers((4, 6))
    np.testing.assert_array_equal(tv.evaluate(tv.jit(rows)(X), [X])(x), rows(x))


def test_a_copy_leaves_the_key_of_tuning_records_as_it_was():
    function = tv.jit(lambda a: a[:, 1:].copy().T)
    outputs, inputs, *_ = function._program([np.ones((4, 5), np.float32)])
    assert keys.program_key(Signature(outputs, inputs)) == "fefbf963e57b8219"
