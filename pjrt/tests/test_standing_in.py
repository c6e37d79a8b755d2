"""hlojit under the name `cpu`, in place of JAX's own back end."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import xla
from processes import python


def test_the_platform_is_the_cpu_and_the_kind_is_hlojit() -> None:
    device = jax.devices()[0]
    assert jax.devices("cpu") == jax.devices("hlojit") == jax.devices()
    assert (device.platform, device.device_kind) == ("cpu", "hlojit")
    assert "hlojit" in device.client.platform_version
    assert jax.jit(lambda x: jax.lax.platform_dependent(x, cpu=jnp.negative, cuda=abs))(3) == -3


def test_the_cpu_back_end_agrees_on_names_and_reads_our_exports(tmp_path: Path) -> None:
    exported = jax.export.export(jax.jit(jnp.linalg.inv))(np.eye(1, dtype=np.float32))
    (tmp_path / "export").write_bytes(exported.serialize())
    done = python(
        f"""
        exported = jax.export.deserialize(bytearray(open(r"{tmp_path}/export", "rb").read()))
        result = exported.call(np.float32([[4]]))
        print(result.device, repr(result.device), result.device.device_kind, result)
        """,
        JAX_PLATFORMS="cpu",
    )
    device = jax.devices()[0]
    assert (done.stdout, done.stderr) == (f"{device} {device!r} cpu [[0.25]]\n", "")


@pytest.mark.parametrize(("variable", "setting"), [("hlojit", "cpu"), ("hlojit,cpu", "hlojit,cpu")])
def test_no_way_of_asking_for_the_cpu_reaches_xla(
    variable: str, setting: str, tmp_path: Path
) -> None:
    done = python(
        f"""
        jax.config.update("jax_platforms", {setting!r})
        jax.config.update("jax_compilation_cache_dir", r"{tmp_path}")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        default = jnp.linalg.inv(jnp.eye(1))
        with jax.default_device("cpu"):
            devices = {{default.device, jnp.ones(1).device, *jax.devices("cpu")}}
        print([device.device_kind for device in devices], "scipy.linalg" in sys.modules)
        """,
        JAX_PLATFORMS=variable,
    )
    assert (done.stdout, done.stderr) == ("['hlojit'] False\n", "")


def test_an_export_that_was_made_for_the_platform_hlojit_runs(tmp_path: Path) -> None:
    python(f"""
        export = jax.export.export(jax.jit(jnp.linalg.inv), platforms=["hlojit"])
        open(r"{tmp_path}/export", "wb").write(export(np.eye(1, dtype=np.float32)).serialize())
    """)
    exported = jax.export.deserialize(bytearray((tmp_path / "export").read_bytes()))
    assert exported.platforms == ("hlojit",)
    assert exported.call(np.full((1, 1), 4, np.float32)).tolist() == [[0.25]]


def test_an_array_of_strings_is_held() -> None:
    words = np.array(["alpha", "βήτα"], np.dtypes.StringDType())
    held = jax.device_put(words, jax.devices()[0])
    assert jax.device_get(held).tolist() == words.tolist()


def test_a_sparse_system_is_solved() -> None:
    pytest.importorskip("scipy", reason="JAX solves it with SciPy")
    from jax.experimental import sparse
    from jax.experimental.sparse.linalg import spsolve

    dense = np.array([[4.0, 0, 1], [0, 2, 0], [1, 0, 3]])
    matrix = sparse.CSR.fromdense(jnp.asarray(dense))
    solution = spsolve(matrix.data, matrix.indices, matrix.indptr, jnp.arange(3.0))
    np.testing.assert_allclose(solution, np.linalg.solve(dense, np.arange(3.0)))


@pytest.mark.parametrize("platforms", [None, "cpu"])
def test_a_registered_transformation_runs_once_until_it_is_cleared(platforms: str | None) -> None:
    x, seen = np.float32(3), []
    hlo = jax.jit(lambda x: x * x).lower(x).compiler_ir("hlo")
    assert hlo is not None

    def to_square(module: bytes) -> bytes:
        seen.append(module)
        return hlo.as_serialized_hlo_module_proto()

    xla.register_hlo_module_transformation(to_square, name="square", platforms=platforms)
    try:
        assert float(jax.jit(lambda x: -x)(x)) == 9
    finally:
        assert xla.clear_hlo_module_transformation("square", platforms=platforms)
    assert float(jax.jit(lambda x: -x)(x)) == -3
    assert len(seen) == 1 and b"negate" in seen[0]
