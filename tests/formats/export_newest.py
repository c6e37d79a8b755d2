"""Writes the modules in `newest`, which have what JAX 0.12 added.

Run it from its own folder, with that JAX and flatbuffers installed.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.lib import _jax
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
jax.config.update("jax_traceback_in_locations_limit", 0)
FOLDER = Path("newest")
TABLE = np.arange(260, dtype=np.float32)  # over the 1 KB that JAX embeds by default


def write_forms(name: str, text: str) -> None:
    """StableHLO text as bytecode, as HLO text and as a proto."""
    with mlir.make_ir_context():
        version = stablehlo.get_current_version()
        bytecode = _jax.mlir.serialize_portable_artifact(text, version, True)
        computation = _jax.mlir.mlir_module_to_xla_computation(text)
    (FOLDER / f"{name}.mlirbc").write_bytes(bytecode)
    (FOLDER / f"{name}.hlo").write_text(computation.as_hlo_text(print_large_constants=True))
    (FOLDER / f"{name}.pb").write_bytes(computation.as_serialized_hlo_module_proto())


def arithmetic(x: jax.Array) -> tuple[jax.Array, ...]:
    pinned = jax.new_ref(x, pin=True)
    pinned[...] += 1
    jax.ffi.ffi_call("control_dep", (), has_side_effect=True)(x, x)
    return (
        lax.fma(x, x, -x),
        lax.exp2(x),
        lax.log2(x),
        lax.lgamma(x),
        lax.digamma(x),
        lax.sort(jnp.where(x == 2, jnp.nan, -x)),
        pinned[...],
        jnp.asarray(TABLE)[x.astype(int) * 30],
    )


def scaled(x: jax.Array) -> jax.Array:
    return lax.dot_general_ext(
        jnp.tile(x, 2)[None],
        10.0 ** (jnp.arange(16) % 4)[:, None],
        (((1,), (0,)), ((), ())),
        lhs_block_scaling=lax.BlockScaling(
            jnp.array([[1.0, 2.0]]), jnp.array([[0.0, 1.0]]), (4,), (2,)
        ),
        lhs_sparsity=lax.StructuredSparsity(jnp.array([[0, 1, 1, 0, 0, 0, 1, 1]]), 1, 2, 2, 1),
    )


def by_platform(x: jax.Array) -> jax.Array:
    return lax.platform_dependent(x, tpu=lambda x: x - 1, default=lambda x: x + 1)


vector = jax.ShapeDtypeStruct((4,), jnp.float32)
unstable = map(jax.export.DisabledSafetyCheck.custom_call, ["control_dep", "Pin", "Unpin"])
exported = jax.export.export(jax.jit(arithmetic), disabled_checks=list(unstable))(vector)
(FOLDER / "arithmetic.export").write_bytes(exported.serialize())

jax.config.update("jax_embedded_constants_max_bytes", -1)
for function in [arithmetic, scaled]:
    text = jax.jit(function).lower(vector).as_text()
    (FOLDER / f"{function.__name__}.mlir").write_text(text)
    write_forms(function.__name__, text)

for name, platforms in [("plugin", ["hlojit"]), ("plugin_and_tpu", ["tpu", "hlojit"])]:
    exported = jax.export.export(jax.jit(by_platform), platforms=platforms)(vector)
    (FOLDER / f"{name}.export").write_bytes(exported.serialize())

# These texts are written by hand.
for name in ["chlo", "collectives"]:
    write_forms(name, (FOLDER / f"{name}.mlir").read_text())
