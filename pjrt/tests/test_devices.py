"""Several devices: arrays among them, `jit` over a mesh, `shard_map` and `pmap`."""

import signal
import sys
import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.backend import get_backend, get_compile_options
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal
from processes import python

X = np.arange(48.0).reshape(8, 6)
W = np.arange(24.0).reshape(6, 4)


@pytest.fixture
def mesh():
    return Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))


def placed(array, mesh, *axes):
    return jax.device_put(array, NamedSharding(mesh, P(*axes)))


def addresses(array):
    return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]


def assert_shards_hold(array, expected):
    for shard in array.addressable_shards:
        assert_array_equal(shard.data, expected[shard.index])


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 1),
        ({"JAX_NUM_CPU_DEVICES": "3"}, 3),
        (
            {
                "XLA_FLAGS": "--xla_cpu_enable_fast_math=false --xla_force_host_platform_device_count=5"
            },
            5,
        ),
    ],
)
def test_there_are_as_many_devices_as_jax_asks_for(variables, count):
    printed = python("print(*jax.devices())", JAX_PLATFORMS="hlojit", **variables).stdout
    assert printed.split() == [f"cpu:{number}" for number in range(count)]


def test_arrays_move_and_programs_run_on_any_devices():
    devices = jax.devices()
    third = jax.device_put(X, devices[2]) + 1
    assert third.device == devices[2]
    assert jax.device_put(third, devices[1]).device == devices[1]
    subset = Mesh(np.array([devices[3], devices[1]]), ("data",))
    doubled = placed(third, subset, "data") * 2
    assert [shard.device for shard in doubled.addressable_shards] == [devices[3], devices[1]]
    assert_shards_hold(doubled, 2 * (X + 1))


@pytest.mark.parametrize(
    "spec", [P(), P("data"), P(None, "model"), P(("model", "data")), P("model", "data")]
)
def test_jit_gives_each_device_its_shard(mesh, spec):
    product = jax.jit(jnp.matmul, out_shardings=NamedSharding(mesh, spec))
    result = product(placed(X, mesh, "model", "data"), placed(W, mesh, None, "model"))
    assert_shards_hold(result, X @ W)


def test_an_open_result_is_sharded_as_what_it_depends_on(mesh):
    by_columns = NamedSharding(mesh, P(None, "model"))

    @jax.jit
    def program(x, other):
        return jnp.sin(x) + other, lax.with_sharding_constraint(x, by_columns), x.sum(1), other * 2

    x = placed(X, mesh, "data")
    like_x, constrained, sums, unrelated = program(x, placed(X, mesh))
    assert like_x.sharding.is_equivalent_to(x.sharding, 2)
    assert constrained.sharding.is_equivalent_to(by_columns, 2)
    assert sums.is_fully_replicated and unrelated.is_fully_replicated
    assert len(set(addresses(sums))) == 1


def test_explicit_axes_and_unreduced_results():
    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Explicit,) * 2)
    with jax.set_mesh(mesh):
        x, w = placed(X, mesh, "data", "model"), placed(W, mesh, "model")
        terms = jnp.matmul(x, w, out_sharding=P("data", None, unreduced={"model"}))
        assert_array_equal(jax.sharding.reshard(terms, P("data")), X @ W)


def test_regions_keep_the_terms_of_an_unreduced_array():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Explicit,))
    unreduced = P(unreduced={"data"})
    as_terms = jax.shard_map(
        partial(lax.pcast, axis_name="data", to="unreduced"), out_specs=unreduced
    )
    with jax.set_mesh(mesh):
        terms = jax.jit(as_terms)(placed(X, mesh, "data"))
        assert_array_equal([shard.data for shard in terms.addressable_shards], np.split(X, 4))
        total = jax.shard_map(lambda x: lax.psum(x, "data"), in_specs=unreduced, out_specs=P())
        assert_array_equal(jax.jit(total)(terms), sum(np.split(X, 4)))


@pytest.mark.parametrize("spec", [P(), P("data"), P(None, "model")])
def test_donated_state_is_updated_in_place(mesh, spec):
    step = jax.jit(lambda state: state + 1, donate_argnums=0)
    first = step(placed(X, mesh, *spec))
    before = addresses(first)
    second = step(first)
    assert first.is_deleted() and addresses(second) == before
    assert_shards_hold(second, X + 2)


def test_shards_are_joined_only_once(mesh):
    weights, total = placed(X, mesh, ("data", "model")), jax.jit(jnp.sum)
    assert total(weights) == X.sum()
    joined = addresses(weights)
    assert_array_equal(np.diff(joined), X.nbytes // 4)
    assert total(weights) == X.sum() and addresses(weights) == joined
    assert_shards_hold(weights, X)


def test_a_shard_whose_address_is_known_stays_there(mesh):
    weights = placed(X, mesh, ("data", "model"))
    before = addresses(weights)
    assert jnp.sum(weights) == X.sum() and addresses(weights) == before


ROWS = X.reshape(4, 2, 6)
COLLECTIVES = {
    "psum": (lambda x: lax.psum(x, "i"), np.broadcast_to(ROWS.sum(0), ROWS.shape)),
    "pmax": (lambda x: lax.pmax(x, "i"), np.broadcast_to(ROWS.max(0), ROWS.shape)),
    "ppermute": (
        lambda x: lax.ppermute(x, "i", [(k, (k + 1) % 4) for k in range(4)]),
        np.roll(ROWS, 1, 0),
    ),
    "all_gather": (lambda x: lax.all_gather(x, "i"), np.broadcast_to(ROWS, (4, *ROWS.shape))),
    "psum_scatter": (lambda x: lax.psum_scatter(x.reshape(4, 3), "i"), ROWS.sum(0).reshape(4, 3)),
    "all_to_all": (
        lambda x: lax.all_to_all(x.reshape(4, 3), "i", 0, 0),
        X.reshape(4, 4, 3).swapaxes(0, 1),
    ),
    "axis_index": (lambda x: lax.axis_index("i"), np.arange(4)),
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_collectives(name):
    function, expected = COLLECTIVES[name]
    assert_array_equal(jax.pmap(function, "i")(ROWS), expected)


def test_a_region_inside_a_loop_and_its_gradient(mesh):
    def centre(x):
        return x - lax.pmean(x.mean(0), "data")

    def loss(x, centre):
        return lax.fori_loop(0, 20, lambda _, x: jnp.tanh(centre(x)), x)[0].sum()

    region = jax.shard_map(
        centre, mesh=mesh, in_specs=P("data", "model"), out_specs=P("data", "model")
    )
    gradient = jax.jit(jax.grad(loss), static_argnums=1)
    assert_allclose(gradient(X / 48, region), gradient(X / 48, lambda x: x - x.mean(0)), atol=1e-12)


def test_an_axis_of_one_device_needs_no_region():
    mesh = Mesh(np.array(jax.devices()).reshape(4, 1), ("data", "model"))
    specs = {"in_specs": P(None, "model"), "out_specs": P(None, "model"), "axis_names": {"model"}}
    alone = jax.shard_map(
        lambda x: lax.psum(x, "model") + lax.axis_index("model"), mesh=mesh, **specs
    )
    assert_array_equal(jax.jit(alone)(placed(X, mesh, "data")), X)


def test_each_device_calls_back():
    seen = []
    jax.pmap(lambda x: jax.debug.callback(lambda n: seen.append(int(n)), x))(np.arange(4))
    assert sorted(seen) == [0, 1, 2, 3]


def test_a_callback_does_not_see_the_callers_mesh(mesh):
    def body(x):
        return jax.pure_callback(lambda x: x + 1, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    with jax.set_mesh(mesh):
        region = jax.shard_map(body, in_specs=P("data"), out_specs=P("data"))
        assert_array_equal(region(placed(X, mesh, "data")), X + 1)
        assert jax.sharding.get_mesh() == mesh


def test_copies_that_differ_pass_from_one_region_to_the_next(mesh):
    def region(body, in_spec, out_spec):
        return jax.jit(
            jax.shard_map(body, mesh=mesh, in_specs=in_spec, out_specs=out_spec, check_vma=False)
        )

    halves = region(jnp.negative, P("data"), P())(placed(X, mesh, "data"))
    assert_array_equal(halves, -X[:4])
    assert_array_equal(region(jnp.negative, P(), P("data"))(halves), X)


def spin_unless_first(action):
    """Device 0 calls back, and the others never finish."""

    def body(x):
        lax.cond(x == 0, lambda: jax.experimental.io_callback(action, None), lambda: None)
        return lax.psum(lax.while_loop(lambda x: x != 0, jnp.negative, x), "i")

    return jax.pmap(body, "i")


def test_a_failure_on_one_device_stops_all():
    with pytest.raises(Exception, match="ZeroDivisionError"):
        spin_unless_first(lambda: 1 / 0)(np.arange(4))


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C waits for the call")
def test_ctrl_c_stops_all_devices():
    main = threading.main_thread().ident
    timer = threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        jax.block_until_ready(spin_unless_first(timer.start)(np.arange(4)))
    assert_array_equal(jax.pmap(lambda x: lax.psum(x, "i"), "i")(np.arange(4)), 6)


def test_replicas_run_on_their_own_arguments():
    text = """func.func @main(%x: tensor<ui32>) -> tensor<ui32> {
        %id = stablehlo.replica_id : tensor<ui32>
        %next = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>}
            : (tensor<ui32>) -> tensor<ui32>
        %sum = stablehlo.add %next, %id : tensor<ui32>
        return %sum : tensor<ui32>
    }"""
    devices = jax.devices()[:2]
    executable = get_backend().compile_and_load(text, devices, get_compile_options(2, 1))
    shards = [jax.device_put(np.uint32(x), device) for x, device in zip([10, 20], devices)]
    sharding = NamedSharding(Mesh(devices, ("replica",)), P())
    argument = jax.make_array_from_single_device_arrays((), sharding, shards)
    (results,) = executable.execute_sharded([argument]).disassemble_into_single_device_arrays()
    assert results == [20, 11]


def test_several_processes_are_pointed_to_mpi():
    code = """
        from jax._src.lib import xla_client
        jax.devices()
        try:
            xla_client.make_c_api_client("hlojit", {"num_nodes": 2, "node_id": 0})
        except jax.errors.JaxRuntimeError as error:
            print(error)
    """
    assert "MPI" in python(code, JAX_PLATFORMS="hlojit").stdout


def test_memory_analysis_counts_one_device_and_the_code_of_regions(mesh):
    def analysis(body):
        rows = P(("data", "model"))
        region = jax.shard_map(body, mesh=mesh, in_specs=rows, out_specs=rows)
        return jax.jit(region).lower(placed(X, mesh, *rows)).compile().memory_analysis()

    plain, long = analysis(lambda x: -x), analysis(lambda x: jnp.tan(jnp.exp(x)))
    assert plain.argument_size_in_bytes == plain.output_size_in_bytes == jnp.asarray(X).nbytes // 4
    assert long.generated_code_size_in_bytes > plain.generated_code_size_in_bytes


def test_a_program_over_a_mesh_needs_no_arguments(mesh):
    ranks = jax.shard_map(
        lambda: lax.axis_index("data")[None], mesh=mesh, in_specs=(), out_specs=P("data")
    )
    assert_shards_hold(jax.jit(ranks)(), np.arange(2))
