"""Transfers, views, donation and the return of memory."""

import gc
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

TYPES = """bool int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64
    float4_e2m1fn float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz
    float8_e5m2 float8_e5m2fnuz float8_e8m0fnu bfloat16 float16 float32 float64 complex64
    complex128"""

VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "packed": lambda a: a,
    "transposed": lambda a: a.transpose(2, 0, 1),
    "reversed": lambda a: a[::-1, :, ::-1],
    "sliced": lambda a: a[1:, ::3, 2:-1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "empty": lambda a: a[:, :0],
    "scalar": lambda a: a[1, 2, 3, ...],
}

increment = jax.jit(lambda x: x + 1, donate_argnums=0)


def bytes_in_use() -> int:
    gc.collect()
    return jax.devices()[0].memory_stats()["bytes_in_use"]


@pytest.mark.parametrize("name", TYPES.split())
def test_every_type_goes_through_a_program_and_back(name: str) -> None:
    host = np.array([1, -1, -2, 4]).astype(getattr(jnp, name))
    flipped, widened = jax.jit(lambda x: (x[::-1], x.astype(jnp.complex128)))(host)
    assert flipped.dtype == host.dtype
    assert np.asarray(flipped).tobytes() == host[::-1].tobytes()
    np.testing.assert_array_equal(widened, host.astype(np.complex128))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64, np.complex128])
def test_any_strides_are_read(view: str, dtype: type) -> None:
    host = VIEWS[view](np.arange(5 * 37 * 41).astype(dtype).reshape(5, 37, 41))
    np.testing.assert_array_equal(jax.device_put(host), host, strict=True)


def test_unaligned_elements_and_stray_bits_are_read() -> None:
    records = np.array([(7, 1.5), (7, 2.5)], dtype=[("tag", "u1"), ("value", "f8")])
    assert jax.device_put(records["value"]).tolist() == [1.5, 2.5]
    stray = np.array([0, 2, 0xFF], np.uint8)
    assert jnp.asarray(stray.view(np.bool_)).astype(jnp.int32).tolist() == [0, 1, 1]
    assert jnp.asarray(stray.view(jnp.uint4)).astype(jnp.int32).tolist() == [0, 2, 15]


def test_an_upload_and_a_copy_have_memory_of_their_own() -> None:
    host = np.arange(64.0)
    x = jax.device_put(host)
    host[0] = 5
    copy = jax.device_put(x, may_alias=False)
    assert copy.unsafe_buffer_pointer() != x.unsafe_buffer_pointer()
    assert copy.tolist() == x.tolist() == list(range(64))


@pytest.mark.parametrize("view", ["packed", "transposed", "reversed", "broadcast"])
def test_a_copy_that_threads_share_is_whole(view: str) -> None:
    host = VIEWS[view](np.arange(3 * 131 * 101).astype(np.complex128).reshape(3, 131, 101))
    np.testing.assert_array_equal(jax.device_put(host), host)


def test_stray_bits_are_cleared_in_a_copy_that_threads_share() -> None:
    stray = np.full(600_001, 7, np.uint8).view(np.bool_)
    assert np.asarray(jax.device_put(stray)).view(np.uint8).sum() == 600_001


def test_numpy_reads_without_a_copy_and_keeps_the_memory() -> None:
    x = jnp.arange(4096.0)
    view = np.asarray(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    x.delete()
    jnp.zeros(4096)
    np.testing.assert_array_equal(view, np.arange(4096.0))


def test_a_donated_array_is_updated_in_place_and_deleted() -> None:
    x = jnp.arange(100.0)
    address = x.unsafe_buffer_pointer()
    y = increment(x)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(y, np.arange(100.0) + 1)
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        increment(x)


def test_a_donated_array_may_become_one_of_another_shape() -> None:
    x = jnp.arange(32.0)
    y = jax.jit(lambda a: a[::-1].reshape(8, 4) + 1, donate_argnums=0)(x)
    assert x.is_deleted()
    np.testing.assert_array_equal(y, np.arange(32.0)[::-1].reshape(8, 4) + 1)


def test_donation_spares_a_numpy_view() -> None:
    x = jnp.arange(3.0)
    view = np.asarray(x)
    assert increment(x).tolist() == [1, 2, 3]
    assert x.is_deleted() and view.tolist() == [0, 1, 2]


@pytest.mark.parametrize("donated", [(0,), (1,), (0, 1)])
def test_a_donated_array_cannot_be_passed_twice_and_is_kept(donated: tuple[int, ...]) -> None:
    x = jnp.arange(3.0)
    with pytest.raises((RuntimeError, ValueError), match="arguments 0 and 1 are the same buffer"):
        jax.jit(lambda a, b: (a + b, a - b), donate_argnums=donated)(x, x)
    assert (x + 1).tolist() == [1, 2, 3]


def test_waiting_on_a_deleted_or_donated_array_is_an_error() -> None:
    deleted, donated = jnp.arange(3.0), jnp.arange(3.0).block_until_ready()
    deleted.delete()
    increment(donated)
    for x in deleted, donated:
        with pytest.raises(RuntimeError, match="deleted"):
            x.block_until_ready()


def test_dropped_arrays_return_their_memory() -> None:
    before = bytes_in_use()
    x = increment(jax.device_put(np.zeros(1 << 20, np.uint8)))
    view = np.asarray(x)
    del x
    assert bytes_in_use() == before + (1 << 20)
    del view
    assert bytes_in_use() == before


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")
def test_dropped_executables_return_their_memory() -> None:
    def resident_megabytes_after(count: int) -> float:
        for _ in range(count):
            table = np.arange(1 << 21, dtype=np.int32)
            assert jax.jit(lambda i, table=table: jnp.asarray(table)[i])(5) == 5
            jax.clear_caches()
            gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6

    warm = resident_megabytes_after(4)
    # Each executable holds a table of 8 MB.
    assert resident_megabytes_after(20) - warm < 80
