"""tv.jax_function: kernels under jax.jit, jax.grad and jax.vmap."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tvmfront as tv
from tvmfront import tile

rng = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(rng.normal(size=shape), "float32")


def assert_close(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert_allclose(x, y, rtol=1e-4, atol=1e-5)


def assert_transforms_alike(ours, theirs, *args):
    """The last argument is the one that is not mapped."""

    def transformed(f):
        gradient = jax.grad(lambda *x: jnp.sin(f(*x)).sum(), range(len(args)))
        batch, axes = [jnp.stack([x, x * 2, -x], -1) for x in args[:-1]], [-1] * len(args[:-1])
        mapped = (jax.vmap(each, (*axes, None))(*batch, args[-1]) for each in (f, gradient))
        return f(*args), gradient(*args), *mapped

    assert_close(jax.jit(lambda: transformed(ours))(), jax.jit(lambda: transformed(theirs))())


def scaled_product():
    M, N = tv.sizes("M N")
    A, x, a = tv.placeholder((M, N), name="A"), tv.placeholder((N,), name="x"), tv.scalar("a")
    return tv.build(tv.tanh(A @ x) * a, [x, a, A], name="scaled")


def test_a_kernel_with_a_scalar():
    ours = tv.jax_function(scaled_product())
    assert_transforms_alike(
        ours, lambda x, a, A: jnp.tanh(A @ x) * a, normal(5), normal(), normal(3, 5)
    )
    assert_close(ours([0.0, 1.0], 2, np.eye(2, dtype="f")), jnp.tanh(jnp.arange(2.0)) * 2)


def test_a_function_of_containers_numbers_and_other_values():
    def layer(numpy, weights, x, gain, axis=0, how="sum"):
        y = x @ weights["w"] * gain
        return {
            "y": getattr(y, how)(axis),
            "best": y.argmax(axis),
            "half": x.astype("float16") * gain,
        }

    ours, args = tv.jax_function(layer), ({"w": normal(4, 3)}, normal(2, 4), 0.5)
    assert_close(ours(np, *args, axis=1, how="max"), layer(jnp, *args, 1, "max"))

    def gradient(f):
        return jax.jit(jax.grad(lambda *x: f(None, *x)["y"].sum(), (0, 2)))(*args)

    assert_close(gradient(ours), gradient(layer))


def test_second_derivatives_and_nested_maps():
    ours, x, y = tv.jax_function(lambda x, y: (x**3 * y).sum()), normal(2, 3, 4), normal(5, 4)

    def results(f):
        table = jax.vmap(jax.vmap(jax.vmap(f, (0, None)), (None, 0)), (1, None))
        second = jax.grad(lambda z: jax.grad(f)(z, y[0]).sum())
        return table(x, y), table(x[:, :0], y), second(y[1])

    assert_close(results(ours), results(lambda x, y: (x**3 * y).sum()))


def test_a_tile_program():
    def layer(x, w):
        product = tile.map(np.matmul, tile.put_sharded(x, [0, 1]), tile.put_replicated(w, [0, 1]))
        return tile.gather(tile.map(np.tanh, product), [1, 0], [0, 1])

    ours = tv.jax_function(layer)
    assert_transforms_alike(ours, lambda x, w: jnp.tanh(x @ w)[::-1], normal(2, 3, 4), normal(4, 2))


def test_a_custom_stage():
    @tv.custom("""
    void running(const float *x, const float *w, float *out, int64_t n, int64_t m) {
        for (int64_t i = 0; i < n; i++) out[i] = x[i] * w[i] + (i ? out[i - 1] : 0);
    }""")
    def running(x, w):
        return np.cumsum(x * w)

    ours = tv.jax_function(running)
    assert_transforms_alike(ours, lambda x, w: jnp.cumsum(x * w), normal(6), normal(6))


def test_a_gradient_through_a_sort_in_a_compiled_loop():
    def step(numpy, x):
        return numpy.sort(x * x - 1) * numpy.arange(4, dtype="float32")

    ours = tv.jax_function(lambda x, n: tv.fori_loop(0, n, lambda _, y: step(np, y), x).sum())
    x = jnp.array([0.3, 1.2, -0.7, 0.9])
    wanted = jax.grad(lambda x: step(jnp, step(jnp, x)).sum())(x)
    assert_close(jax.jit(jax.grad(ours), static_argnums=1)(x, 2), wanted)


def test_a_call_runs_no_python_and_xla_copies_nothing():
    @tv.jax_function
    def halved(x, steps):
        for _ in range(steps):
            x = x / 2
        return x

    x = jnp.full(4, 2.0**-120)
    compiled = jax.jit(halved).lower(x, 10).compile()
    text = compiled.as_text()
    assert 'custom_call_target="tvmfront"' in text and "copy(" not in text
    compiled(x, 10)
    files = []
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    try:
        result = compiled(x, 10).block_until_ready()
    finally:
        sys.setprofile(None)
    assert not [name for name in files if name.startswith(tv.__path__[0])]
    # XLA's own operations would flush this to zero.
    assert_array_equal(np.asarray(result), np.full(4, 2.0**-130, "f"))


def test_a_loaded_kernel_with_a_size_of_its_own(tmp_path):
    N, M = tv.sizes("N M")
    X = tv.placeholder((N,), name="X")
    kernel = tv.build(tv.compute((M,), lambda i: X[i * N // M]), [X], name="stretch")
    kernel.export(tmp_path / "stretch.so")
    loaded, x = tv.jax_function(tv.load(tmp_path / "stretch.so")), jnp.array([1.0, 2.0])
    assert jax.jit(lambda x: loaded(x, M=4))(x).tolist() == [1, 1, 2, 2]
    assert jax.grad(lambda x: tv.jax_function(kernel)(x, M=3).sum())(x).tolist() == [2, 1]
    with pytest.raises(tv.DefinitionError, match="only machine code"):
        jax.grad(lambda x: loaded(x, M=4).sum())(x)


def test_64_bits_follow_the_setting():
    X = tv.placeholder((3,), "float64", "X")
    kernel, function = tv.jax_function(tv.build(X + 1, [X])), tv.jax_function(lambda n: n / 3)
    with pytest.raises(tv.CallError, match="X is float64, .* jax_enable_x64"):
        kernel(np.ones(3))
    assert function(jnp.arange(3)).dtype == "float32"
    with jax.enable_x64(True):
        assert kernel(np.full(3, 1e-12))[0] == 1 + 1e-12
        assert function(jnp.arange(3, dtype="int32"))[1] == 1 / 3


def test_bad_calls_are_refused():
    ours, x, A = tv.jax_function(scaled_product()), normal(5), normal(3, 5)
    for args, message in [
        ((x, 1.0), "takes 3 inputs"),
        ((x[:4], 1.0, A), r"A has shape \(3, 5\), but it must be"),
        ((x, x, A), "a has shape"),
        ((x.astype("int32"), 1.0, A), "x must be float32"),
    ]:
        with pytest.raises(tv.CallError, match=message):
            jax.jit(ours)(*args)
    with pytest.raises(tv.CallError, match="complex64"):
        tv.jax_function(lambda x: x)(x * 1j)
    with pytest.raises(tv.DefinitionError, match="a kernel or a function"):
        tv.jax_function(3)
    with pytest.raises(tv.DefinitionError, match="never change"):
        tv.jax_function(tv.jit(lambda x: x, inplace=True))
    with pytest.raises(Exception, match="the index is 7, and there are 5 elements"):
        tv.jax_function(lambda x, i: x[i])(x, jnp.array([7])).block_until_ready()
    with pytest.raises(Exception, match="does not have the kernel"):
        jax.ffi.ffi_call("tvmfront", jax.typeof(x))(x, call=np.int64([1])).block_until_ready()
