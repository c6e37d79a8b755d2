"""DLPack, the buffer protocol, layouts and kinds of memory."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout, with_layout_constraint

HOST = np.arange(24.0).reshape(2, 3, 4)


def in_order(*major_to_minor: int) -> Format:
    return Format(Layout(major_to_minor), jax.device_put(0).sharding)


def test_dlpack_and_the_buffer_protocol_export_the_memory_and_keep_it() -> None:
    x = jnp.asarray(HOST)
    views = [np.from_dlpack(x), np.asarray(memoryview(x))]  # type: ignore[arg-type]
    assert {view.ctypes.data for view in views} == {x.unsafe_buffer_pointer()}
    jax.jit(jnp.negative, donate_argnums=0)(x)
    for view in views:
        np.testing.assert_array_equal(view, HOST)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_dlpack_imports_a_view_that_keeps_its_owner_and_is_never_written(axes: list[int]) -> None:
    host = HOST.copy().transpose(axes)
    x, owner = jnp.from_dlpack(host), weakref.ref(host)
    assert x.unsafe_buffer_pointer() == host.ctypes.data
    memory = host.base
    del host
    gc.collect()
    assert owner() is not None
    np.testing.assert_array_equal(jax.jit(jnp.negative, donate_argnums=0)(x), -HOST.transpose(axes))
    np.testing.assert_array_equal(memory, HOST)
    del x
    gc.collect()
    assert owner() is None


def test_dlpack_copies_on_request_or_where_it_must() -> None:
    host = HOST.copy().T
    copy = jnp.from_dlpack(host, copy=True)
    host[...] = 0
    np.testing.assert_array_equal(copy, HOST.T)

    odd = np.arange(9, dtype=np.uint8)[1:]
    assert jnp.from_dlpack(odd).tolist() == odd.tolist()
    with pytest.raises(ValueError, match="requires a copy"):
        jnp.from_dlpack(odd, copy=False)
    stray = np.array([0, 2, 0xFF], np.uint8).view(np.bool_)
    assert jnp.from_dlpack(stray).astype(jnp.int32).tolist() == [0, 1, 1]
    assert jnp.from_dlpack(np.zeros((0, 3))).shape == (0, 3)


def test_a_requested_layout_orders_the_memory() -> None:
    x = jax.device_put(HOST, in_order(2, 0, 1))
    assert x.format.layout.major_to_minor == (2, 0, 1)
    assert np.from_dlpack(x).transpose(2, 0, 1).flags.c_contiguous
    for same in np.from_dlpack(x), np.asarray(x), x + 0, jax.device_put(x, may_alias=False):
        np.testing.assert_array_equal(same, HOST)


@pytest.mark.parametrize("donated", [(), (0,)])
def test_a_program_takes_and_gives_any_layouts(donated: tuple[int, ...]) -> None:
    given, wanted = in_order(1, 2, 0), (in_order(2, 1, 0), in_order(0, 2, 1))
    program = jax.jit(
        lambda x: (x + 1, x), in_shardings=given, out_shardings=wanted, donate_argnums=donated
    )
    compiled = program.lower(HOST).compile()
    assert compiled.input_formats[0][0].layout.major_to_minor == (1, 2, 0)
    more, same = compiled(jax.device_put(HOST, given))
    assert [y.format.layout.major_to_minor for y in (more, same)] == [(2, 1, 0), (0, 2, 1)]
    np.testing.assert_array_equal(more, HOST + 1)
    np.testing.assert_array_equal(same, HOST)


def test_an_uncommitted_array_in_another_layout_is_read_in_order() -> None:
    x = jax.jit(lambda x: with_layout_constraint(x * 2, Layout((2, 0, 1))))(HOST)
    np.testing.assert_array_equal(x + 0, HOST * 2)
    np.testing.assert_array_equal(jax.jit(jnp.negative, donate_argnums=0)(x), HOST * -2)


@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
def test_arrays_are_put_in_host_memory_and_come_back(kind: str) -> None:
    on_device = jax.device_put(0).sharding
    on_host = on_device.with_memory_kind(kind)
    moved = jax.device_put(jnp.asarray(HOST), on_host)
    computed = jax.jit(lambda x: x + 0, out_shardings=on_host)(HOST)
    for x in jax.device_put(HOST, on_host), moved, computed:
        assert x.sharding.memory_kind == kind
        doubled = jax.jit(lambda x: 2 * jax.device_put(x, on_device), out_shardings=on_device)(x)
        assert doubled.sharding.memory_kind == "device"
        np.testing.assert_array_equal(doubled, 2 * HOST)
