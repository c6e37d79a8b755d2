"""Families of operations for `cliffs.py`, each as series of cases that differ in one size or type.

A case's elements are its operations: the terms of a product, and otherwise its input's elements.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

ELEMENTS = 1 << 19
LENGTHS = [2, 3, 5, 8, 16, 31, 64, 200, 1024, 16384]
TYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"]
TYPES += ["float64"]


@dataclass(frozen=True)
class Array:
    """A random argument. Integers are below `bound`."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    bound: int = 100


@dataclass(frozen=True)
class Case:
    series: str
    label: object
    function: Callable[..., Any]
    arguments: tuple[Array, ...]
    elements: int = ELEMENTS


def matrix(length: int, axis: int, dtype: str = "float32") -> Array:
    """`ELEMENTS` elements, with `length` of them along `axis`."""
    shape = (length, ELEMENTS // length)
    return Array(shape if axis == 0 else shape[::-1], dtype)


def along_axes(functions: dict[str, Callable[..., Any]]) -> Iterator[Case]:
    for name, function in functions.items():
        for axis in 0, 1:
            for length in LENGTHS:
                on_axis = jax.tree_util.Partial(function, axis=axis)
                yield Case(f"{name}, axis {axis}", length, on_axis, (matrix(length, axis),))


def elementwise() -> Iterator[Case]:
    functions: dict[str, Callable[..., Any]] = {
        "add": jnp.add,
        "multiply": jnp.multiply,
        "distance": lambda x, y: (
            jnp.maximum(x, y) ^ jnp.minimum(x, y)
            if x.dtype == bool
            else jnp.maximum(x, y) - jnp.minimum(x, y)
        ),
        "compare": jnp.less,
        "where": lambda x, y: jnp.where(x == y, x[::-1], y),
        "to float32": lambda x, _: x.astype("float32"),
    }
    for name, function in functions.items():
        for dtype in TYPES:
            yield Case(name, dtype, function, (Array((ELEMENTS,), dtype),) * 2)
    for name in ["exp", "log", "tanh", "sin", "sqrt"]:
        for dtype in "bfloat16", "float32", "float64", "complex64":
            yield Case(
                name,
                dtype,
                lambda x, name=name: getattr(jnp, name)(x * x),
                (Array((ELEMENTS,), dtype),),
            )


def reductions() -> Iterator[Case]:
    yield from along_axes({"sum": jnp.sum, "max": jnp.max, "argmax": jnp.argmax})
    yield from along_axes({"softmax": jax.nn.softmax, "cumsum": jnp.cumsum})
    for name in "sum", "max", "argmax", "cumsum":
        for dtype in TYPES:
            function = jax.tree_util.Partial(getattr(jnp, name), axis=1)
            yield Case(f"{name} of types", dtype, function, (matrix(1024, 1, dtype),))


def windows() -> Iterator[Case]:
    def moving(x: jax.Array, *, name: str, window: tuple[int, ...]) -> jax.Array:
        initial, operation = {"sum": (0.0, lax.add), "max": (-jnp.inf, lax.max)}[name]
        return lax.reduce_window(x, initial, operation, window, (1, 1), "VALID")

    for name in "sum", "max":
        for series, shape, along in [
            ("one row", (1, ELEMENTS), (0, 1)),
            ("rows", (128, 4096), (0, 1)),
            ("columns", (4096, 128), (1, 0)),
            ("squares", (512, 1024), (1, 1)),
        ]:
            for size in [2, 5, 9, 16, 32, 100, 500][: 5 if all(along) else None]:
                window = tuple(size if moves else 1 for moves in along)
                function = lambda x, name=name, window=window: moving(x, name=name, window=window)
                yield Case(f"moving {name}, {series}", size, function, (Array(shape),))


def ordering() -> Iterator[Case]:
    yield from along_axes({"sort": jnp.sort, "argsort": jnp.argsort, "median": jnp.median})
    for k in 1, 2, 8:
        for length in LENGTHS:
            if length >= k:
                yield Case(f"top {k}", length, lambda x, k=k: lax.top_k(x, k), (matrix(length, 1),))


def movement() -> Iterator[Case]:
    def join(x: jax.Array, axis: int) -> jax.Array:
        return jnp.concatenate([x, x + 1], axis)

    yield from along_axes(
        {"flip": jnp.flip, "join": join, "roll": lambda x, axis: jnp.roll(x, 1, axis)}
    )
    yield from along_axes({"transpose": lambda x, axis: x.T.ravel()})
    for n in 512, 701, 1024, 1301, 2048:
        yield Case("transpose of squares", n, lambda x: x.T.ravel(), (Array((n, n)),), n * n)
    for dtype in TYPES:
        yield Case("transpose of types", dtype, lambda x: x.T.ravel(), (matrix(1024, 1, dtype),))


def indexing() -> Iterator[Case]:
    def add_rows(rows: jax.Array, ids: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(rows, ids, 1000)

    for width in [1, *LENGTHS[:-1]]:
        ids = Array((ELEMENTS // width,), "int32", 1000)
        yield Case("take rows", width, lambda x, i: x[i], (Array((1000, width)), ids))
        yield Case("take columns", width, lambda x, i: x[:, i], (Array((width, 1000)), ids))
        yield Case("segment sum", width, add_rows, (matrix(width, 1), ids))
    for dtype in "uint8", "float32":
        for size in 4, 8, 16, 32, 256:
            arguments = Array((size,), dtype), Array((ELEMENTS,), "uint8", size)
            yield Case(f"table of {dtype}", size, lambda x, i: x[i], arguments)


def products() -> Iterator[Case]:
    def scaled(x: jax.Array, w: jax.Array, scales: jax.Array) -> jax.Array:
        return x @ (w.astype("float32") * scales)

    def scaled_rows(x: jax.Array, w: jax.Array, scales: jax.Array) -> jax.Array:
        return x @ (w.astype("float32") * scales[:, None]).T

    size = 1024
    for rows in 1, 2, 4, 8, 12, 32, 128:
        x, terms = Array((rows, size)), rows * size * size
        yield Case("x @ w", rows, jnp.matmul, (x, Array((size, size))), terms)
        yield Case("x @ w.T", rows, lambda x, w: x @ w.T, (x, Array((size, size))), terms)
        for dtype in "int8", "bfloat16", "float8_e4m3fn":
            arguments = x, Array((size, size), dtype), Array((size,))
            yield Case(f"x @ scaled {dtype}", rows, scaled, arguments, terms)
            yield Case(f"x @ scaled {dtype}.T", rows, scaled_rows, arguments, terms)
    for dtype in "float32", "complex64":
        for order in 2, 3, 4, 6, 8, 16, 32:
            batch = Array((ELEMENTS // order**2, order, order), dtype)
            yield Case(f"batch of {dtype}", order, jnp.matmul, (batch, batch), ELEMENTS * order)
            gate, state = Array((order, order), dtype), matrix(order, 0, dtype)
            yield Case(f"small @ long {dtype}", order, jnp.matmul, (gate, state), ELEMENTS * order)
            pair = matrix(order, 1, dtype), gate
            yield Case(f"long @ small {dtype}", order, jnp.matmul, pair, ELEMENTS * order)


def convolutions() -> Iterator[Case]:
    for layout in ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW"):
        for name in "dense", "depthwise":
            for channels in 1, 3, 8, 32, 128:
                groups = channels if name == "depthwise" else 1
                sizes = {"N": 1, "C": channels, "O": channels, "I": channels // groups}
                image = Array(tuple(sizes.get(axis, 64) for axis in layout[0]))
                kernel = Array(tuple(sizes.get(axis, 3) for axis in layout[1]))

                def convolve(
                    x: jax.Array, w: jax.Array, layout: Any = layout, groups: int = groups
                ) -> jax.Array:
                    return lax.conv_general_dilated(
                        x, w, (1, 1), "SAME", None, None, layout, groups
                    )

                terms = 64 * 64 * 9 * channels * channels // groups
                yield Case(f"{name} {layout[0]}", channels, convolve, (image, kernel), terms)


def transforms() -> Iterator[Case]:
    for length in 8, 15, 64, 97, 255, 256, 511, 1000, 1009, 4096, 4097:
        rows = ELEMENTS // 2 // length
        yield Case("fft", length, jnp.fft.fft, (Array((rows, length), "complex64"),), rows * length)
        yield Case("rfft", length, jnp.fft.rfft, (Array((rows, length)),), rows * length)


def loops() -> Iterator[Case]:
    steps = 1000

    def relax(x: jax.Array) -> jax.Array:
        return lax.fori_loop(0, steps, lambda _, x: 0.9 * x + 0.1 * jnp.roll(x, 1) / (1 + x @ x), x)

    def recur(x: jax.Array, w: jax.Array) -> jax.Array:
        return lax.fori_loop(0, steps, lambda _, x: jnp.tanh(x @ w / len(x) + 0.5), x)

    def decode(scores: jax.Array, moves: jax.Array) -> Any:
        def step(x: jax.Array, _: None) -> Any:
            return (x[:, None] + moves).max(0), (x[:, None] + moves).argmax(0)

        return lax.scan(step, scores, length=steps)

    for size in 2, 4, 6, 10, 16, 17, 24, 40, 100, 200:
        state, square = Array((size,)), Array((size, size))
        yield Case("vector state", size, relax, (state,), steps * size)
        yield Case("recurrence", size, recur, (state, square), steps * size * size)
        yield Case("best path", size, decode, (state, square), steps * size * size)


FAMILIES = [elementwise, reductions, windows, ordering, movement, indexing, products]
FAMILIES += [convolutions, transforms, loops]
