"""Compile options, what a compiled program tells, and the profiler."""

import gzip
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import python

X = np.ones((30, 40), np.float32)


def layer(x: jax.Array) -> jax.Array:
    with jax.named_scope("scores"):
        return jnp.tanh(x @ x.T).sum()


def residue(x: Any) -> Any:
    """Fusing the product into the sum keeps the 2^-26 that rounding it loses."""
    return x * x - (1 + 2**-12)


@pytest.mark.parametrize(
    "options",
    [
        {"xla_allow_excess_precision": False},
        {"xla_cpu_max_isa": "SSE4_2"},
        {"xla_cpu_enable_platform_dependent_math": "false"},
    ],
)
def test_an_option_that_forbids_fusing_is_honoured(options: dict[str, Any]) -> None:
    assert jax.jit(residue, compiler_options=options)(np.float32(1 + 2**-13)) == 0


def test_xla_flags_are_honoured_too() -> None:
    program = "print(jax.jit(lambda x: x * x - (1 + 2**-12))(1 + 2**-13))"
    flags = "--xla_cpu_max_isa=AVX --xla_cpu_multi_thread_eigen=false"
    assert python(program, JAX_PLATFORMS="hlojit", XLA_FLAGS=flags).stdout == "0.0\n"


@pytest.mark.parametrize(
    "options",
    [
        {"xla_cpu_ftz": True},
        {"xla_cpu_strict_dot_conv_math": True},
        {"xla_allow_exces_precision": False},
        {"xla_allow_excess_precision": "perhaps"},
        {"xla_cpu_max_isa": "MMX"},
    ],
)
def test_an_option_that_cannot_be_honoured_is_named(options: dict[str, Any]) -> None:
    with pytest.raises(jax.errors.JaxRuntimeError, match=next(iter(options))):
        jax.jit(residue, compiler_options=options)(1.0)


def test_options_that_only_tune_xla_are_accepted() -> None:
    options = {"xla_gpu_autotune_level": 0, "xla_cpu_use_onednn": True, "xla_cpu_ftz": False}
    assert jax.jit(jnp.negative, compiler_options=options)(1) == -1


def test_the_text_is_that_of_the_optimized_module() -> None:
    def program(x: jax.Array) -> jax.Array:
        x = jax.lax.fori_loop(0, x[0, 0].astype(int), lambda _, x: jnp.sort(jnp.sin(x) + 1), x)
        return layer(x) + jnp.linalg.det(x[:, :30])

    text = jax.jit(program).lower(X).compile().as_text() or ""
    assert text.startswith("HloModule jit_program")
    assert all(word in text for word in (" fusion(", " while(", "lapack_sgetrf", "scores/tanh"))


def test_the_cost_is_known_before_and_after_compiling() -> None:
    lowered = jax.jit(layer).lower(X)
    for cost in lowered.cost_analysis(), lowered.compile().cost_analysis():
        assert cost is not None
        assert (cost["flops"], cost["transcendentals"]) == (2 * 30 * 30 * 40 + 899, 900)
        assert cost["bytes accessed"] >= X.nbytes


def test_the_size_of_the_code_grows_with_the_program() -> None:
    def size(function: Any) -> int:
        use: Any = jax.jit(function).lower(X).compile().memory_analysis()
        return use.generated_code_size_in_bytes

    assert 0 < size(jnp.negative) < size(lambda x: jnp.sin(jnp.exp(x)))


def test_a_trace_has_the_kernels_of_programs_that_were_compiled_before_it(tmp_path: Path) -> None:
    program, x = jax.jit(layer), np.ones((200, 200), np.float32)
    expected = program(x)
    tracing = jax.profiler.trace(tmp_path, create_perfetto_trace=True)
    with tracing, jax.profiler.TraceAnnotation("step"):
        results = [program(x), program(x)]
    assert results == [expected, expected]

    trace = gzip.decompress(next(tmp_path.rglob("perfetto_trace.json.gz")).read_bytes())
    events = json.loads(trace)["traceEvents"]
    (step,) = [event for event in events if event.get("name") == "step"]
    products = [event for event in events if "dot" in event.get("args", {}).get("hlo_op", "")]
    assert len(products) >= 2
    for event in products:
        assert event["args"]["hlo_module"] == "jit_layer"
        assert "scores/dot_general" in event["args"]["tf_op"]
        assert f"test_compilation.py:{layer.__code__.co_firstlineno + 2}" in event["args"]["source"]
        assert step["ts"] <= event["ts"] <= event["ts"] + event["dur"] <= step["ts"] + step["dur"]
