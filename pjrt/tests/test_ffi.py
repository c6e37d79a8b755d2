"""C++ handlers that are registered through `jax.ffi`, and `buffer_callback`."""

import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback
from numpy.testing import assert_array_equal
from processes import python

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def numbers(*shape):
    return jax.ShapeDtypeStruct(shape, np.float64)


@pytest.fixture(scope="module")
def library_path(tmp_path_factory):
    if sys.platform == "win32":
        pytest.skip("the handlers are built with the flags of a Unix compiler")
    path = tmp_path_factory.mktemp("handlers") / "handlers.so"
    source = Path(__file__).with_name("handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, source, "-o", path], check=True)
    return path


@pytest.fixture(scope="module")
def library(library_path):
    # These come after the back end has started.
    jax.devices()
    library = ctypes.CDLL(library_path)
    capsule = jax.ffi.pycapsule
    for name in "scale", "echo", "describe", "bump_first", "roots", "surroundings":
        jax.ffi.register_ffi_target(name, capsule(library[name]))
    type_capsules = {}
    for part in "type_id", "type_info":
        address = library[f"counter_{part}"]
        address.restype = ctypes.c_void_p
        type_capsules[part] = capsule(address())
    jax.ffi.register_ffi_type("counter", type_capsules)
    stages = {"instantiate": capsule(library.new_counter), "execute": capsule(library.count)}
    jax.ffi.register_ffi_target("count", stages)
    return library


def test_a_handler_runs_inside_a_program(library):
    scale = jax.ffi.ffi_call("scale", X, vmap_method="broadcast_all")
    doubled = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: scale(x, factor=two), x))
    two = np.float32(2)
    assert_array_equal(doubled(X), X * 2**20)
    assert_array_equal(jax.vmap(doubled)(np.stack([X, -X]))[1], -X * 2**20)


def test_a_handler_sees_the_layouts_that_it_asks_for(library):
    by_columns = jax.ffi.ffi_call("scale", X, input_layouts=[(1, 0)])
    assert_array_equal(by_columns(X, factor=np.float32(1)), X.T.reshape(X.shape))


def test_errors_reach_python(library):
    scale = jax.ffi.ffi_call("scale", X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT.*the factor is zero"):
        scale(X, factor=np.float32(0))
    with pytest.raises(jax.errors.JaxRuntimeError, match="Wrong scalar data type"):
        scale(X, factor=np.float64(1))
    with pytest.raises(jax.errors.JaxRuntimeError, match="nowhere.*no handler is registered"):
        jax.ffi.ffi_call("nowhere", X)(X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot take arrays of s4"):
        jax.ffi.ffi_call("describe", numbers(3))(jnp.zeros(4, jnp.int4))


def test_attributes_keep_their_types(library):
    echoed = jax.ffi.ffi_call("echo", numbers(8))(
        byte=np.uint8(200),
        half=np.int16(-300),
        flag=True,
        word='a "word"\n',
        steps=np.arange(2000, dtype=np.int32),
        weights=np.array([1.0, 0.1]),
        range={"low": -(2**40), "high": np.inf},
    )
    assert_array_equal(echoed, [200, -300, 1, 1, 1999000, 0.1, -(2**40), np.inf])


def test_buffers_have_their_types_and_dimensions(library):
    operands = (
        np.ones((2, 3), bool),
        jnp.bfloat16(1),
        np.ones((0, 4), np.uint16),
        np.ones(2, complex),
    )
    described = jax.ffi.ffi_call("describe", numbers(4, 3))(*operands)
    assert_array_equal(described, [[1, 2, 6], [16, 0, 2], [7, 2, 0], [18, 1, 32]])


def test_an_aliased_operand_is_its_result(library):
    x = jnp.asarray(X)
    bumped = jax.ffi.ffi_call("bump_first", X, input_output_aliases={0: 0})(x)
    assert_array_equal(bumped, X + (X == 0))
    assert_array_equal(x, X)


def test_state_lives_as_long_as_its_executable(library):
    count = jax.ffi.ffi_call("count", numbers(), has_side_effect=True)
    two_counters = jax.jit(lambda: (count(start=10.0), count(start=10.0))).lower().compile()
    assert library.live_counters() == 2
    assert [two_counters(), two_counters()] == [(10, 10), (11, 11)]
    del two_counters
    jax.clear_caches()
    gc.collect()
    assert library.live_counters() == 0
    with pytest.raises(jax.errors.JaxRuntimeError, match="the start is negative"):
        jax.jit(lambda: count(start=-1.0)).lower().compile()


def test_a_handler_may_finish_on_other_threads(library):
    roots = jax.ffi.ffi_call("roots", X)
    assert_array_equal(roots(X * X), X)
    with pytest.raises(Exception, match="a negative number"):
        roots(X - 1)


def test_the_calls_of_one_run_share_its_id(library):
    ask = jax.ffi.ffi_call("surroundings", numbers(2), has_side_effect=True)
    ask_twice = jax.jit(lambda: jnp.stack([ask(), ask()]))
    first, second = np.asarray(ask_twice()), np.asarray(ask_twice())
    assert first[0, 0] == first[1, 0] != second[0, 0] == second[1, 0]
    assert first[0, 1] >= 1


@pytest.mark.parametrize("platforms", ["hlojit", "cpu,hlojit"])
def test_a_handler_may_be_registered_before_any_back_end_starts(library_path, platforms):
    code = f"""
        import ctypes
        jax.ffi.register_ffi_target("scale", jax.ffi.pycapsule(ctypes.CDLL({str(library_path)!r}).scale))
        for platform in "cpu", "hlojit":
            x = jax.device_put(np.float32(2), jax.devices(platform)[0])
            print(jax.ffi.ffi_call("scale", x)(x, factor=np.float32(3)))
    """
    assert python(code, JAX_PLATFORMS=platforms).stdout.split() == ["6.0", "6.0"]


def test_a_buffer_callback_works_in_the_programs_memory():
    def add(context, out, x, *, step):
        assert context.stage == ExecutionStage.EXECUTE
        assert (x.shape, x.dtype, x.writeable, out.writeable) == (X.shape, X.dtype, False, True)
        np.add(np.from_dlpack(x), step, out=np.asarray(out))

    assert_array_equal(jax.jit(buffer_callback(add, X))(X, step=np.float32(5)), X + 5)

    def bump_first(context, out, x):
        assert np.shares_memory(out, x)
        np.asarray(out)[0, 0] += 1

    in_place = buffer_callback(bump_first, X, input_output_aliases={0: 0})
    assert_array_equal(in_place(X), X + (X == 0))
    with pytest.raises(jax.errors.JaxRuntimeError, match="GPU context is not available"):
        buffer_callback(lambda context, out: context.stream, X)()
