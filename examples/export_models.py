"""Export the models of the examples from JAX, into examples/models.

Needs only JAX: `pip install jax`, then `python examples/export_models.py`.
"""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Params = dict[str, dict[str, Array]]

MODELS = Path(__file__).parent / "models"
ARMS = 3
LAYER_SIZES = {"hidden1": (2, 32), "hidden2": (32, 32), "output": (32, ARMS)}
LEARNING_RATE = 0.2


def spirals(points_per_arm: int) -> tuple[Array, Array]:
    """Points on interleaved spirals, and the arm that each lies on."""
    arm = np.repeat(np.arange(ARMS), points_per_arm)
    radius = np.tile(np.linspace(0.2, 1.0, points_per_arm), ARMS)
    angle = 5 * radius + 2 * np.pi * arm / ARMS
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return jnp.asarray(points, jnp.float32), jnp.asarray(arm, jnp.int32)


def initial_params(key: Array) -> Params:
    keys = jax.random.split(key, len(LAYER_SIZES))
    return {
        name: {
            "kernel": jax.random.normal(key, size) / size[0] ** 0.5,
            "bias": jnp.zeros(size[1]),
        }
        for key, (name, size) in zip(keys, LAYER_SIZES.items(), strict=True)
    }


def logits(params: Params, points: Array) -> Array:
    def dense(name: str, inputs: Array) -> Array:
        return inputs @ params[name]["kernel"] + params[name]["bias"]

    return dense("output", jnp.tanh(dense("hidden2", jnp.tanh(dense("hidden1", points)))))


def classify(params: Params, points: Array) -> Array:
    """The probability of each arm, for each point."""
    return jax.nn.softmax(logits(params, points))


def train_step(params: Params, points: Array, arms: Array) -> tuple[Params, Array]:
    """One step of gradient descent: the new weights, and the loss before it."""

    def loss(params: Params) -> Array:
        log_probabilities = jax.nn.log_softmax(logits(params, points))
        return -(log_probabilities * jax.nn.one_hot(arms, ARMS)).sum(axis=1).mean()

    value, gradients = jax.value_and_grad(loss)(params)
    return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, params, gradients), value


def steer(state: Array, target: Array) -> Array:
    """The torque that brings a pendulum to rest at an angle, by optimizing a short plan."""

    def cost(torques: Array) -> Array:
        def advance(state: Array, torque: Array) -> tuple[Array, Array]:
            speed = state[1] + 0.05 * (torque - 9.81 * jnp.sin(state[0]))
            angle = state[0] + 0.05 * speed
            return jnp.stack([angle, speed]), 10 * (angle - target) ** 2 + 0.3 * speed**2

        return jax.lax.scan(advance, state, torques)[1].sum()

    holding = jnp.full(10, 9.81 * jnp.sin(target))
    plan = jax.lax.fori_loop(0, 20, lambda _, plan: plan - 0.3 * jax.grad(cost)(plan), holding)
    return jnp.asarray(plan[0])


def export(function: Callable[..., Any], *arguments: Any, donate: tuple[int, ...] = ()) -> None:
    """Write the HLO text of a function, for arguments of these shapes."""
    lowered = jax.jit(function, keep_unused=True, donate_argnums=donate).lower(*arguments)
    (MODELS / f"{function.__name__}.hlo").write_text(lowered.as_text("hlo").rstrip() + "\n")


def save_checkpoint(path: Path, params: Params) -> None:
    """Write a .safetensors file, with names such as `hidden1/kernel`."""
    header, data = {}, b""
    for layer, arrays in params.items():
        for name, array in arrays.items():
            offsets = [len(data), len(data) + array.nbytes]
            header[f"{layer}/{name}"] = {
                "dtype": "F32",
                "shape": array.shape,
                "data_offsets": offsets,
            }
            data += np.asarray(array).tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def main() -> None:
    MODELS.mkdir(exist_ok=True)
    params, (points, arms) = initial_params(jax.random.key(0)), spirals(64)
    export(train_step, params, points, arms, donate=(0,))
    step = jax.jit(train_step)
    for _ in range(2000):
        params, _ = step(params, points, arms)
    save_checkpoint(MODELS / "classify.safetensors", params)

    samples, _ = spirals(2)
    np.save(MODELS / "points.npy", samples)
    export(classify, params, samples)
    print(classify(params, samples))

    export(steer, jnp.zeros(2), jnp.float32(0))


if __name__ == "__main__":
    main()
