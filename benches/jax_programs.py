"""The benchmark programs. Run this file to export them from JAX, into benches/modules.

Every program is well behaved on any floats between -1 and 1, and any integers from 0 to 9.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

jax.config.update("jax_enable_x64", True)


@dataclass
class Program:
    group: str
    function: Callable[..., Any]
    parameters: tuple[Any, ...]

    @property
    def module(self) -> Path:
        return Path(__file__).parent / "modules" / f"{self.function.__name__}.hlo"

    def lower(self) -> jax.stages.Lowered:
        return jax.jit(self.function, keep_unused=True).lower(*self.parameters)


PROGRAMS: list[Program] = []


def program(group: str, *parameters: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda function: PROGRAMS.append(Program(group, function, parameters))


def arrays_of(dtype: Any) -> Callable[..., ShapeDtypeStruct]:
    return lambda *dims: ShapeDtypeStruct(dims, dtype)


s8, bf16, f32, f64 = map(arrays_of, (jnp.int8, jnp.bfloat16, jnp.float32, jnp.float64))


def dense(x: Array, weights: Array) -> Array:
    return x @ weights * float(weights.shape[0] ** -0.5)


def normalized(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def indices(fractions: Array, count: int) -> Array:
    return (jnp.abs(fractions) * (count - 1)).astype(jnp.int32)


# Many steps on small state. benches/programs/by_hand.rs has the first three in Rust.


@program("loops", f64(2))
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


@program("loops", f64(16, 3), f64(16, 3), f64(16))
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


@program("loops", f64(6, 6), f64(3, 6), f64(500, 3))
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


@program("loops", f64(4), f64(4, 13), f64(13))
def cart_pole(start: Array, first: Array, second: Array) -> Array:
    """A small network pushes a cart that carries a pole."""

    def step(state: Array, _: None) -> tuple[Array, Array]:
        _, speed, angle, spin = state
        force = jnp.tanh(jnp.tanh(state @ first) @ second)
        sine, cosine = jnp.sin(angle), jnp.cos(angle)
        push = (force + 0.05 * spin**2 * sine) / 1.1
        turn = (-9.8 * sine - cosine * push - spin) / (0.67 - 0.045 * cosine**2)
        state += 0.002 * jnp.stack([speed, push - 0.045 * turn * cosine - speed, spin, turn])
        return state, force

    return lax.scan(step, start, length=3000)[1]


@program("loops", f64(5), f64(5, 5))
def metropolis(start: Array, shape: Array) -> Array:
    """Samples a heavy-tailed density by a random walk."""

    def energy(x: Array) -> Array:
        return 4 * jnp.log1p(((x + 0.2 * shape @ x) ** 2).sum())

    def step(x: Array, key: Array) -> tuple[Array, Array]:
        move_key, accept_key = jax.random.split(key)
        proposal = x + jax.random.uniform(move_key, x.shape, minval=-0.5, maxval=0.5)
        is_accepted = jnp.log(jax.random.uniform(accept_key)) < energy(x) - energy(proposal)
        x = jnp.where(is_accepted, proposal, x)
        return x, x

    return lax.scan(step, start, jax.random.split(jax.random.key(1), 2000))[1]


@program("loops", s8(301), s8(203))
def edit_distance(source: Array, target: Array) -> Array:
    def next_row(above: Array, letter: Array) -> tuple[Array, None]:
        def next_cell(left: Array, best: Array) -> tuple[Array, Array]:
            return (jnp.minimum(left + 1, best),) * 2

        from_above = jnp.minimum(above[1:] + 1, above[:-1] + (target != letter))
        cells = lax.scan(next_cell, above[0] + 1, from_above)[1]
        return jnp.concatenate([above[:1] + 1, cells]), None

    return lax.scan(next_row, jnp.arange(len(target) + 1, dtype=jnp.int32), source)[0]


# Elementwise work and reductions on large arrays.


@program("fused", f32(1500, 1000), f32(1000), f32(1000))
def norm_and_gelu(x: Array, scale: Array, bias: Array) -> Array:
    return jax.nn.gelu(normalized(x) * scale + bias)


@program("fused", bf16(509, 5003), f32(509))
def cross_entropy(logits: Array, labels: Array) -> Array:
    scores = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -jnp.take_along_axis(scores, indices(labels, 5003)[:, None], axis=1)


@program("fused", f32(24, 37, 57, 57), f32(37, 1, 1))
def batch_norm(images: Array, gain: Array) -> Array:
    centred = images - images.mean((0, 2, 3), keepdims=True)
    variance = (centred * centred).mean((0, 2, 3), keepdims=True)
    return jax.nn.relu(centred * lax.rsqrt(variance + 1e-5) * gain)


@program("fused", f64(61, 63, 65))
def wave_3d(start: Array) -> Array:
    def step(_: int, fields: tuple[Array, Array]) -> tuple[Array, Array]:
        before, now = fields
        around = sum(jnp.roll(now, shift, axis) for shift in (-1, 1) for axis in range(3))
        return now, 2 * now - before + 0.1 * (around - 6 * now)

    return jnp.asarray(lax.fori_loop(0, 20, step, (start, start))[1])


# Transposing, gathering, scattering, sorting, scanning and FFTs.


@program("data", f32(1501, 1501))
def symmetric_part(x: Array) -> Array:
    return 0.5 * (x + x.T)


@program("data", f32(30011, 48), f32(4099, 21))
def embedding_bag(table: Array, picks: Array) -> Array:
    return table[indices(picks, len(table))].sum(axis=1)


@program("data", f32(1_000_003))
def histogram(samples: Array) -> Array:
    return jnp.zeros(1000, jnp.int32).at[indices(samples, 1000)].add(1)


@program("data", f64(301, 1001))
def row_medians(x: Array) -> Array:
    return jnp.sort(x)[:, 500]


@program("data", f64(5001, 129))
def drawdown(returns: Array) -> Array:
    level = jnp.cumsum(returns, axis=0)
    return (lax.cummax(level, axis=0) - level).max(axis=0)


@program("data", f32(1001, 400), f32(400))
def spectrogram(frames: Array, window: Array) -> Array:
    return jnp.abs(jnp.fft.rfft(frames * window))


# Matrix products and convolutions.


@program("dense", f32(1001, 777), f32(515, 1001))
def transposed_product(a: Array, b: Array) -> Array:
    return jnp.einsum("ki,jk->ij", a, b)


@program("dense", s8(255, 1030), s8(1030, 770))
def integer_product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.int32)


@program("dense", f64(1003, 13, 17), f64(1003, 17, 11))
def batched_products(a: Array, b: Array) -> Array:
    return a @ b


@program("dense", f32(3, 48, 75, 75), f32(48, 1, 3, 3), f32(80, 48, 1, 1))
def separable_convolution(images: Array, depthwise: Array, pointwise: Array) -> Array:
    images = lax.conv_general_dilated(images, depthwise, (1, 1), "SAME", feature_group_count=48)
    return lax.conv_general_dilated(jax.nn.relu(images), pointwise, (1, 1), "SAME")


# Whole networks, forward and training. The first two are small, as in a controller.


@program("models", f32(64, 128), f32(128, 384), f32(128, 128), f32(128, 512), f32(512, 128))
def transformer_block(x: Array, qkv: Array, out: Array, up: Array, down: Array) -> Array:
    q, k, v = jnp.split(dense(normalized(x), qkv).reshape(64, 12, 32), 3, axis=1)
    x += dense(jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(64, 128), out)
    return x + dense(jax.nn.gelu(dense(normalized(x), up)), down)


@program("models", f32(4, 28, 28, 3), f32(3, 3, 3, 16), f32(3, 3, 16, 32), f32(32, 10))
def image_classifier(images: Array, first: Array, second: Array, head: Array) -> Array:
    for kernel in first, second:
        numbers = ("NHWC", "HWIO", "NHWC")
        images = lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, numbers)
        window = (1, 2, 2, 1)
        images = lax.reduce_window(jax.nn.relu(images), -jnp.inf, lax.max, window, window, "VALID")
    return jax.nn.log_softmax(dense(images.mean((1, 2)), head))


@program("models", [f32(784, 1000), f32(1000, 300), f32(300, 10)], f32(250, 784), f32(250, 10))
def training_step(layers: list[Array], x: Array, y: Array) -> list[Array]:
    def loss(layers: list[Array]) -> Array:
        hidden = x
        for weights in layers[:-1]:
            hidden = jnp.tanh(dense(hidden, weights))
        return ((dense(hidden, layers[-1]) - y) ** 2).mean()

    return [w - 0.1 * g for w, g in zip(layers, jax.grad(loss)(layers), strict=True)]


@program("models", f32(197, 384), [f32(6, 384, n) for n in (1152, 384, 1536, 1536)])
def encoder(x: Array, layers: list[Array]) -> Array:
    """The six layers of a small vision transformer, on the patches of one image."""

    def layer(x: Array, weights: list[Array]) -> tuple[Array, None]:
        qkv, out, up, down = weights
        q, k, v = jnp.split(dense(normalized(x), qkv).reshape(len(x), 18, 64), 3, axis=1)
        x += dense(jax.nn.dot_product_attention(q, k, v).reshape(x.shape), out)
        return x + dense(jax.nn.gelu(dense(normalized(x), up)), down.T), None

    return lax.scan(layer, x, layers)[0]


@program("models", [f32(3, 3, 3, 24), f32(3, 3, 24, 40), f32(3, 3, 40, 3)], f32(8, 45, 45, 3))
def denoiser_gradient(kernels: list[Array], images: Array) -> list[Array]:
    def loss(kernels: list[Array]) -> Array:
        x, numbers = images, ("NHWC", "HWIO", "NHWC")
        for gap, kernel in enumerate(kernels, start=1):
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, (gap, gap), numbers)
            x = jax.nn.silu(x * float(9 * kernel.shape[2]) ** -0.5)
        return ((x - images) ** 2).mean()

    return list(jax.grad(loss)(kernels))


if __name__ == "__main__":
    for each in PROGRAMS:
        each.module.write_text(each.lower().as_text("hlo").rstrip() + "\n")
