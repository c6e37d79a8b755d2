"""Times programs over two devices on hlojit and on JAX's CPU back end, and checks that they agree.

It needs NumPyro. Each back end gets a new process for each round.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro  # type: ignore[import-not-found]
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

DEVICES = 2
ROUNDS = 3
SECONDS_OF_CALLS = 1.0
FEWEST_CALLS = 3

Call = Callable[[], Any]
Weights = list[jax.Array]


def device_mesh() -> Mesh:
    return jax.make_mesh((DEVICES,), ("batch",), axis_types=(AxisType.Auto,))


def normal(seed: int, shape: tuple[int, ...], spec: P) -> jax.Array:
    values = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    return jax.device_put(values, NamedSharding(device_mesh(), spec))


def chains(count: int) -> Call:
    """The draws of NUTS on a logistic regression, with one chain on each device."""
    generator = np.random.default_rng(0)
    features = generator.normal(size=(2000, 16)).astype(np.float32)
    labels = features.sum(axis=1) + 4 * generator.logistic(size=2000) > 0

    def model() -> None:
        prior = numpyro.distributions.Normal(jnp.zeros(16), 1)
        logits = features @ numpyro.sample("weights", prior)
        numpyro.sample("labels", numpyro.distributions.Bernoulli(logits=logits), obs=labels)

    # `MCMC.run` traces and compiles again on every call. This is the `pmap` inside it, compiled once.
    def chain(key: jax.Array) -> jax.Array:
        nuts = numpyro.infer.NUTS(model)
        sampler = numpyro.infer.MCMC(nuts, num_warmup=500, num_samples=4000, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples()["weights"].mean()

    return partial(jax.pmap(chain), jax.random.split(jax.random.key(0), count))


def loss(weights: Weights, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    for layer in weights[:-1]:
        inputs = jax.nn.gelu(inputs @ layer)
    return jnp.mean((inputs @ weights[-1] - targets) ** 2)


def descend(weights: Weights, gradients: Weights) -> Weights:
    return [layer - 0.01 * gradient for layer, gradient in zip(weights, gradients, strict=True)]


def whole_step(weights: Weights, inputs: jax.Array, targets: jax.Array) -> Weights:
    return descend(weights, jax.grad(loss)(weights, inputs, targets))


def manual_step(weights: Weights, inputs: jax.Array, targets: jax.Array) -> Weights:
    def mean_loss(weights: Weights) -> jax.Array:
        return jax.lax.pmean(loss(weights, inputs, targets), "batch")

    return descend(weights, jax.grad(mean_loss)(weights))


def training(is_manual: bool) -> Call:
    """A step of a perceptron whose batch is sharded and whose weights are replicated."""
    widths = [256, 512, 512, 16]
    shapes = pairwise(widths)
    weights = [normal(seed, shape, P()) / shape[0] ** 0.5 for seed, shape in enumerate(shapes)]
    inputs, targets = (normal(9, (512, width), P("batch")) for width in (widths[0], widths[-1]))
    specs = (P(), P("batch"), P("batch"))
    manual = jax.shard_map(manual_step, mesh=device_mesh(), in_specs=specs, out_specs=P())
    return partial(jax.jit(manual if is_manual else whole_step), weights, inputs, targets)


def tiny_psum() -> Call:
    total = partial(jax.lax.psum, axis_name="batch")
    region = jax.shard_map(total, mesh=device_mesh(), in_specs=P("batch"), out_specs=P())
    return partial(jax.jit(region), normal(0, (DEVICES, 4), P("batch")))


PROGRAMS: dict[str, Callable[[], Call]] = {
    "one chain": partial(chains, 1),
    "two chains": partial(chains, 2),
    "training step, jit": partial(training, False),
    "training step, shard_map": partial(training, True),
    "tiny psum": tiny_psum,
}


def measure(call: Call) -> dict[str, Any]:
    """The median seconds of the calls after the first, and the start of each array of the result."""
    result = jax.block_until_ready(call())
    times: list[float] = []
    spent = 0.0
    while spent < SECONDS_OF_CALLS or len(times) < FEWEST_CALLS:
        start = time.perf_counter()
        for array in jax.tree.leaves(call()):
            array.block_until_ready()
        times.append(time.perf_counter() - start)
        spent += times[-1]
    sample = np.concatenate([np.ravel(array)[:64] for array in jax.tree.leaves(result)])
    return {"seconds": statistics.median(times), "sample": sample.tolist()}


def measure_on(platform: str) -> dict[str, dict[str, Any]]:
    environment = os.environ | {"JAX_PLATFORMS": platform, "JAX_NUM_CPU_DEVICES": str(DEVICES)}
    command = [sys.executable, __file__, "--measure"]
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    rounds = [(measure_on("cpu"), measure_on("hlojit")) for _ in range(ROUNDS)]
    print(f"{'milliseconds':26}{'cpu':>10}{'hlojit':>10}{'ratio':>10}")
    for name in PROGRAMS:
        expected, actual = (side[name]["sample"] for side in rounds[0])
        # Chains part ways at the first rounding, so only their means agree.
        tolerance = 1e-2 if "chain" in name else 1e-5
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        cpu, ours = (min(pair[side][name]["seconds"] for pair in rounds) for side in (0, 1))
        print(f"{name:26}{cpu * 1e3:10.4g}{ours * 1e3:10.4g}{cpu / ours:10.2f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps({name: measure(make()) for name, make in PROGRAMS.items()}))
    else:
        main()
