"""Writes the programs over a mesh that the tests of manual regions read.

Run it from its own folder, with flatbuffers installed: once under the newest JAX, and once under one
that can still write GSPMD's annotations, such as 0.10.2, with JAX_USE_SHARDY_PARTITIONER=0.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
mesh = jax.make_mesh((2, 2), ("rows", "columns"), (AxisType.Auto,) * 2)


@jax.shard_map(mesh=mesh, in_specs=(P("rows", "columns"), P("columns")), out_specs=P("rows"))
def product(x: jax.Array, w: jax.Array) -> jax.Array:
    return lax.psum(x @ w, "columns")


@jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=P("rows"), axis_names={"rows"})
def swap_columns(x: jax.Array) -> jax.Array:
    """A region inside one whose other axis is not manual."""
    swap = jax.shard_map(
        lambda tile: lax.ppermute(tile, "columns", [(0, 1), (1, 0)]),
        in_specs=P(None, "columns"),
        out_specs=P(None, "columns"),
        axis_names={"columns"},
    )
    return swap(x) + 100 * lax.axis_index("rows")


def program(x: jax.Array, w: jax.Array) -> tuple[jax.Array, ...]:
    return product(x, w), swap_columns(x), 2 * x, w.sum(0)


by_columns = NamedSharding(mesh, P(None, "columns"))
x = jax.ShapeDtypeStruct((4, 4), jnp.int32, sharding=NamedSharding(mesh, P(("columns", "rows"))))
w = jax.ShapeDtypeStruct((4, 2), jnp.int32)
exported = jax.export.export(jax.jit(program, out_shardings=(by_columns, None, None, None)))(x, w)
name = "mesh_shardy" if jax.config.jax_use_shardy_partitioner else "mesh_gspmd"
Path(f"{name}.mlir").write_text(exported.mlir_module())
Path(f"{name}.export").write_bytes(exported.serialize())
