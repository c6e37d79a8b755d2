"""Times ordinary JAX code on hlojit and on JAX's CPU back end, and checks that they agree.

Each back end gets a new process for each round, so that a first call finds nothing compiled.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

ROUNDS = 3
SECONDS_OF_LATER_CALLS = 0.2


def explore(data: jax.Array) -> jax.Array:
    """What one types into a notebook. JAX compiles each of these operations on its own."""
    x = (data - data.mean(axis=0)) / data.std(axis=0)
    covariance = x.T @ x / len(x)
    target = jnp.sin(x[:, 0]) + 0.5 * jnp.tanh(x[:, 1]) ** 2
    weights = jnp.linalg.solve(covariance + 0.1 * jnp.eye(x.shape[1]), x.T @ target / len(x))
    residual = jnp.abs(target - x @ weights)
    worst = jnp.argsort(residual)[-10:]
    smooth = jnp.convolve(jnp.cumsum(residual), jnp.ones(5) / 5, mode="same")
    counts, _ = jnp.histogram(residual, bins=8)
    scores = jnp.exp(x - x.max(axis=1, keepdims=True))
    classes = jnp.argmax(scores / scores.sum(axis=1, keepdims=True), axis=1)
    clipped = jnp.where(x > 0, jnp.sqrt(jnp.abs(x)), jnp.clip(x, -1, 1)).at[worst].set(0)
    parts = [
        weights,
        jnp.median(smooth)[None],
        counts,
        jnp.bincount(classes, length=8),
        jnp.linalg.norm(clipped, axis=0),
        jnp.log1p(jnp.abs(jnp.fft.rfft(target)))[:8],
    ]
    return jnp.concatenate(parts)


@jax.jit
def add_one(data: jax.Array) -> jax.Array:
    return data[0] + 1


@jax.jit
def pendulums(data: jax.Array) -> jax.Array:
    def step(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        angle, speed = state
        speed -= 1e-3 * (jnp.sin(angle) + 0.1 * speed)
        return angle + 1e-3 * speed, speed

    return jax.lax.fori_loop(0, 10_000, step, (data[0], data[1]))[0]


PROGRAMS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "un-jitted script": explore,
    "tiny jitted function": add_one,
    "jitted loop": pendulums,
}


def measure(program: Callable[[jax.Array], jax.Array]) -> dict[str, Any]:
    """The seconds of the first call, the median of later ones, and the result."""
    data = jax.device_put(np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32))
    times: list[float] = []
    spent = 0.0
    while spent < SECONDS_OF_LATER_CALLS:
        start = time.perf_counter()
        result = program(data).block_until_ready()
        times.append(time.perf_counter() - start)
        spent += times[-1] if len(times) > 1 else 0
    return {"first": times[0], "later": statistics.median(times[1:]), "result": result.tolist()}


def measure_on(platform: str) -> dict[str, dict[str, Any]]:
    environment = os.environ | {"JAX_PLATFORMS": platform}
    command = [sys.executable, __file__, "--measure"]
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    rounds = [(measure_on("cpu"), measure_on("hlojit")) for _ in range(ROUNDS)]
    print(f"{'milliseconds':22}{'first call':^30}{'later calls':^30}")
    print(f"{'':22}" + f"{'cpu':>10}{'hlojit':>10}{'ratio':>10}" * 2)
    for name in PROGRAMS:
        expected, actual = (side[name]["result"] for side in rounds[0])
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
        row = f"{name:22}"
        for column in ("first", "later"):
            cpu, ours = (min(pair[side][name][column] for pair in rounds) for side in (0, 1))
            row += f"{cpu * 1e3:10.4g}{ours * 1e3:10.4g}{cpu / ours:10.1f}"
        print(row)


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps({name: measure(program) for name, program in PROGRAMS.items()}))
    else:
        main()
