"""Export the modules that `cargo bench` times from JAX, into benches/modules.

Needs only JAX. Every program is well behaved on any arguments between -1 and 1.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

jax.config.update("jax_enable_x64", True)

MODULES = Path(__file__).parent / "modules"


def f32(*dims: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(dims, jnp.float32)


def f64(*dims: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(dims, jnp.float64)


def exported(*arguments: Any) -> Callable[[Callable[..., Any]], None]:
    def export(function: Callable[..., Any]) -> None:
        text = jax.jit(function, keep_unused=True).lower(*arguments).as_text("hlo")
        (MODULES / f"{function.__name__}.hlo").write_text(text.rstrip() + "\n")

    return export


def dense(x: Array, weights: Array) -> Array:
    return x @ weights * float(weights.shape[0] ** -0.5)


def normalized(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


@exported(f32(512, 512), f32(512), f32(512))
def norm_and_gelu(x: Array, scale: Array, bias: Array) -> Array:
    return jax.nn.gelu(normalized(x) * scale + bias)


@exported(f32(64, 128), f32(128, 384), f32(128, 128), f32(128, 512), f32(512, 128))
def transformer_block(x: Array, qkv: Array, out: Array, up: Array, down: Array) -> Array:
    q, k, v = jnp.split(dense(normalized(x), qkv).reshape(64, 12, 32), 3, axis=1)
    x += dense(jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(64, 128), out)
    return x + dense(jax.nn.gelu(dense(normalized(x), up)), down)


@exported(f32(4, 28, 28, 3), f32(3, 3, 3, 16), f32(3, 3, 16, 32), f32(32, 10))
def image_classifier(images: Array, first: Array, second: Array, head: Array) -> Array:
    for kernel in first, second:
        numbers = ("NHWC", "HWIO", "NHWC")
        images = lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, numbers)
        window = (1, 2, 2, 1)
        images = lax.reduce_window(jax.nn.relu(images), -jnp.inf, lax.max, window, window, "VALID")
    return jax.nn.log_softmax(dense(images.mean((1, 2)), head))


@exported([f32(64, 256), f32(256, 128), f32(128, 8)], f32(128, 64), f32(128, 8))
def training_step(layers: list[Array], x: Array, y: Array) -> list[Array]:
    def loss(layers: list[Array]) -> Array:
        hidden = x
        for weights in layers[:-1]:
            hidden = jnp.tanh(dense(hidden, weights))
        return ((dense(hidden, layers[-1]) - y) ** 2).mean()

    return [w - 0.1 * g for w, g in zip(layers, jax.grad(loss)(layers), strict=True)]


# benches/programs/by_hand.rs has the same three programs in plain Rust.


@exported(f64(2))
def pendulum(start: Array) -> Array:
    dt = 0.002

    def slope(state: Array) -> Array:
        angle, speed = state
        return jnp.stack([speed, -9.81 * jnp.sin(angle) - 0.1 * speed])

    def runge_kutta(state: Array, _: None) -> tuple[Array, Array]:
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        k4 = slope(state + dt * k3)
        state += dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return state, state

    return lax.scan(runge_kutta, start, length=5000)[1]


@exported(f64(16, 3), f64(16, 3), f64(16))
def n_body(positions: Array, velocities: Array, masses: Array) -> Array:
    dt = 0.001

    def kick_and_drift(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        positions, velocities = state
        offsets = positions[None, :] - positions[:, None]
        softened = (offsets**2).sum(axis=2) + 0.05
        pull = jnp.abs(masses) / (softened * jnp.sqrt(softened))
        velocities += dt * (pull[:, :, None] * offsets).sum(axis=1)
        return positions + dt * velocities, velocities

    return jnp.asarray(lax.fori_loop(0, 500, kick_and_drift, (positions, velocities))[0])


@exported(f64(6, 6), f64(3, 6), f64(500, 3))
def kalman_filter(coupling: Array, sensor: Array, readings: Array) -> Array:
    motion = 0.9 * jnp.eye(6) + 0.02 * coupling

    def track(belief: tuple[Array, Array], reading: Array) -> tuple[tuple[Array, Array], Array]:
        mean = motion @ belief[0]
        covariance = motion @ belief[1] @ motion.T + 0.02 * jnp.eye(6)
        seen = sensor @ covariance
        gain = jnp.linalg.solve(seen @ sensor.T + 0.2 * jnp.eye(3), seen).T
        mean += gain @ (reading - sensor @ mean)
        return (mean, covariance - gain @ seen), mean

    return lax.scan(track, (jnp.zeros(6), jnp.eye(6)), readings)[1]
