"""Writes the modules that the tests of the formats read.

Run it from its own folder, with jax and flatbuffers installed.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
from jaxlib.mlir.dialects import stablehlo

jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")


def running_sums(x: jax.Array, scale: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A loop and a branch that use values from around them."""
    total, sums = jax.lax.scan(lambda total, row: (total + row * scale,) * 2, jnp.zeros(2), x)
    return sums, jax.lax.cond(scale > 0, lambda: total / x.shape[0], lambda: -total)


def by_platform(unused: jax.Array, x: jax.Array) -> jax.Array:
    return jax.lax.platform_dependent(x, cpu=lambda x: x + 1, default=lambda x: x - 1)


scalar = jax.ShapeDtypeStruct((), jnp.float32)
rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), jnp.float32)
exported = jax.export.export(jax.jit(running_sums))(rows, scalar)
Path("running_sums.mlir").write_text(exported.mlir_module())
Path("running_sums.mlirbc").write_bytes(exported.mlir_module_serialized)
Path("running_sums.export").write_bytes(exported.serialize())
for name, platforms in [("two_platforms", ["tpu", "cpu"]), ("tpu_only", ["tpu"])]:
    exported = jax.export.export(jax.jit(by_platform), platforms=platforms)(scalar, scalar)
    Path(f"{name}.export").write_bytes(exported.serialize())

# This text is written by hand. Its collectives changed their encoding after the oldest version.
text = Path("collectives.mlir").read_text()
for name, version in [("oldest", "1.0.0"), ("newest", stablehlo.get_current_version())]:
    artifact = stablehlo.serialize_portable_artifact_str(text, version)
    Path(f"collectives_{name}.mlirbc").write_bytes(artifact)


def deep_branches(depth: int) -> str:
    """Branches inside one another, whose locations are call sites that nest four times as deeply."""
    lines = ['#site0 = loc("deep.py":7:1)']
    lines += [f"#site{n + 1} = loc(callsite(#site{n} at #site0))" for n in range(4 * depth)]
    lines += ["func.func @main(%x: tensor<i32>) -> tensor<i32> {"]
    lines += [f'%y{n} = "stablehlo.case"(%x) ({{' for n in range(depth)]
    lines += [f"%y{depth} = stablehlo.add %x, %x : tensor<i32> loc(#site{4 * depth})"]
    for n in reversed(range(depth)):
        lines += [f"stablehlo.return %y{n + 1} : tensor<i32> }}) : (tensor<i32>) -> tensor<i32>"]
    return "\n".join([*lines, "return %y0 : tensor<i32> }"])


for depth in [256, 257]:
    artifact = stablehlo.serialize_portable_artifact_str(deep_branches(depth), "1.0.0")
    Path(f"branches_{depth}.mlirbc").write_bytes(artifact)
