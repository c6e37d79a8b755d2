"""Calls from a program back into Python."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback


@pytest.mark.parametrize("ordered", [False, True])
def test_debug_print_prints_in_a_loop(ordered: bool, capsys: pytest.CaptureFixture[str]) -> None:
    def body(i: jax.Array, total: jax.Array) -> jax.Array:
        jax.debug.print("{} {}", i, total, ordered=ordered)
        return total + i

    assert jax.jit(lambda: jax.lax.fori_loop(0, 3, body, 10))() == 13
    jax.effects_barrier()
    assert capsys.readouterr().out == "0 10\n1 10\n2 11\n"


def test_each_pure_callback_reaches_its_own_function() -> None:
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    transposed = jax.jit(lambda x: jax.pure_callback(np.transpose, x.T, x + 1))
    split = jax.jit(lambda x: jax.pure_callback(lambda a: (a > 2, a[:0]), (x > 2, x[:0]), x))
    for _ in range(2):
        np.testing.assert_array_equal(transposed(x), x.T + 1)
        mask, empty = split(x)
        assert (mask.tolist(), empty.shape) == ((x > 2).tolist(), (0, 3))


def test_ordered_callbacks_keep_their_order_and_may_keep_their_arguments() -> None:
    seen: list[jax.Array] = []

    def record(value: jax.Array) -> np.int32:
        seen.append(value)
        return np.int32(len(seen))

    @jax.jit
    def program(x: jax.Array) -> list[jax.Array]:
        return [io_callback(record, np.int32(0), x * k, ordered=True) for k in (1, 2)]

    counts = program(jnp.ones(64)) + program(jnp.full(64, 5.0))
    assert [int(count) for count in counts] == [1, 2, 3, 4]
    assert [float(value[0]) for value in seen] == [1, 2, 5, 10]


def test_an_exception_in_a_callback_ends_the_run_with_its_message() -> None:
    def refuse(_: np.ndarray) -> np.ndarray:
        raise KeyError("not today")

    with pytest.raises(jax.errors.JaxRuntimeError, match="KeyError: 'not today'"):
        jax.jit(lambda x: jax.pure_callback(refuse, x, x))(1.0)


def test_a_callback_lives_as_long_as_its_executable() -> None:
    def double(x: np.ndarray) -> np.ndarray:
        return 2 * x

    alive = weakref.ref(double)
    compiled = jax.jit(lambda x, f=double: jax.pure_callback(f, x, x)).lower(1.0).compile()
    del double
    jax.clear_caches()
    gc.collect()
    assert compiled(4.0) == 8
    del compiled
    jax.clear_caches()
    gc.collect()
    assert alive() is None


def test_a_callback_may_compute_with_arrays_on_the_default_device() -> None:
    table = jax.device_put(np.ones((600, 600), np.float32), jax.devices()[0])

    def body(_: jax.Array, x: jax.Array) -> jax.Array:
        return jax.pure_callback(lambda v: jnp.add(v, table), x, x + table)

    assert jax.jit(lambda x: jax.lax.fori_loop(0, 2, body, x).mean())(table) == 5


@pytest.mark.parametrize("name", ["bool", "int4", "uint16", "float8_e5m2", "bfloat16", "complex64"])
def test_a_callback_gets_and_gives_each_type(name: str) -> None:
    def reverse(value: np.ndarray) -> np.ndarray:
        assert value.dtype == x.dtype
        return np.asarray(value)[::-1]

    x = np.array([1, 0, 3]).astype(getattr(jnp, name))
    assert np.asarray(jax.pure_callback(reverse, x, x)).tobytes() == x[::-1].tobytes()


def test_a_failed_check_names_its_message() -> None:
    def checked(x: jax.Array) -> jax.Array:
        checkify.check(x > 0, "not positive: {}", x)
        return x

    error, _ = jax.jit(checkify.checkify(checked))(-2.0)
    assert "not positive: -2.0" in str(error.get())
