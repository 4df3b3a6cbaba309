"""What a small kernel costs inside `jax.jit`, beside the same work in XLA's own operations."""

import statistics

import jax
import jax.numpy as jnp
from harness import interleaved

import tvmfront as tv
from tvmfront.base.units import duration

STEPS = 1000


def step(x):
    return x * 0.5 + 1


WORKS = {
    "One call, and the wait for it": (lambda f: f, (64,), 1),
    "Under `jax.vmap`, 16 items": (jax.vmap, (16, 64), 1),
    "Each step of a `fori_loop`": (
        lambda f: lambda x: jax.lax.fori_loop(0, STEPS, lambda _, y: f(y), x),
        (64,),
        STEPS,
    ),
}


def waiting(function, x):
    return lambda: function(x).block_until_ready()


def main() -> None:
    print("| `x * 0.5 + 1` on 64 floats | Ours | XLA's own | Difference |")
    print("|---" * 4 + "|")
    for name, (around, shape, steps) in WORKS.items():
        x = jnp.ones(shape)
        calls = [waiting(jax.jit(around(f)), x) for f in (tv.jax_function(step), step)]
        assert (calls[0]() == calls[1]()).all()
        ours, theirs = (statistics.median(each) / steps for each in interleaved(calls, 5, 20))
        print(
            f"| {name} | {duration(ours)} | {duration(theirs)} | {(ours - theirs) * 1e6:.2f} µs |"
        )


if __name__ == "__main__":
    main()
