"""Programs that need JAX's rules for the CPU, errors, and threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import linalg as jax_linalg

MATRIX = np.random.default_rng(0).normal(size=(5, 5))
POSITIVE = MATRIX @ MATRIX.T + np.eye(5)

# Each takes a NumPy-like module. Signs and orders are left out.
FACTORIZATIONS: dict[str, Callable[[Any], Any]] = {
    "solve": lambda xp: xp.linalg.solve(MATRIX, POSITIVE),
    "cholesky": lambda xp: xp.linalg.cholesky(POSITIVE),
    "qr": lambda xp: xp.linalg.qr(MATRIX)[1],
    "eigh": lambda xp: abs(xp.linalg.eigh(POSITIVE)[1]),
    "svd": lambda xp: xp.linalg.pinv(MATRIX[:3]),
    "eig": lambda xp: xp.sort(abs(xp.linalg.eigvals(MATRIX))),
}


@pytest.mark.parametrize("name", FACTORIZATIONS)
def test_linear_algebra_agrees_with_numpy(name: str) -> None:
    result = jax.jit(lambda: FACTORIZATIONS[name](jnp))()
    np.testing.assert_allclose(result, FACTORIZATIONS[name](np), atol=1e-10)


def test_the_schur_and_hessenberg_forms_are_similar_to_their_matrix() -> None:
    for factors in jax_linalg.schur(MATRIX), jax_linalg.hessenberg(MATRIX, calc_q=True):
        form, basis = map(np.asarray, factors)
        assert not np.tril(form, -2).any()
        np.testing.assert_allclose(basis @ form @ basis.T, MATRIX, atol=1e-10)


def test_a_gradient_through_a_loop_with_a_committed_argument() -> None:
    def power(x: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda product, _: (product * x, None), x, length=4)[0]

    assert jax.jit(jax.grad(power))(jax.device_put(2.0, jax.devices()[0])) == 80


def test_a_program_may_have_no_arguments_or_no_results() -> None:
    assert jax.jit(lambda: 7)() == 7
    assert jax.jit(lambda x: (), keep_unused=True)(1) == ()


def test_memory_analysis_counts_the_arguments_and_results() -> None:
    x = np.zeros(100, np.float32)
    lowered = jax.jit(lambda a, b: (a + b, b.sum()), donate_argnums=0).lower(x, x)
    use = lowered.compile().memory_analysis()
    assert use is not None
    sizes = use.argument_size_in_bytes, use.output_size_in_bytes, use.alias_size_in_bytes
    assert sizes == (800, 404, 400)


def test_errors_reach_python_with_their_code_and_message() -> None:
    missing = jax.ffi.ffi_call("no_such_function", jax.ShapeDtypeStruct((), np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="NOT_FOUND.*no_such_function"):
        missing(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED.*cannot allocate"):
        jnp.zeros(1 << 47, np.uint8)
    assert jnp.add(1, 2) == 3


def test_threads_compile_run_and_donate_at_once() -> None:
    shared = jnp.ones(1 << 16)
    step = jax.jit(lambda total, x: total + x, donate_argnums=0)

    def work(number: int) -> float:
        total = jax.jit(lambda x: x * number)(shared)
        for _ in range(100):
            total = step(total, shared)
        return float(np.asarray(total).mean())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [100 + number for number in range(16)]


def test_a_complex_convolution_runs() -> None:
    x, taps = np.array([1 + 2j, 3 - 1j, 2j]), np.array([1j, 2])
    np.testing.assert_allclose(jnp.convolve(x, taps), np.convolve(x, taps))


@pytest.mark.parametrize("platforms", [["cpu"], ["hlojit"], ["cpu", "hlojit"], ["tpu", "cpu"]])
def test_an_export_is_called_at_any_size(platforms: list[str]) -> None:
    @jax.jit
    def solve(rows: jax.Array) -> jax.Array:
        return jax.scipy.special.erf(jnp.linalg.solve(POSITIVE, rows.T))

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 5"), MATRIX.dtype)
    exported = jax.export.export(solve, platforms=platforms)(rows)
    np.testing.assert_allclose(exported.call(MATRIX[:3]), solve(MATRIX[:3]), atol=1e-12)
