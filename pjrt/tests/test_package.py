"""What installing the package does to a new process, and the C example."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import hlojit_pjrt
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def python(code: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if "JAX" not in name}
    command = [sys.executable, "-c", f"import jax; {code}"]
    return subprocess.run(
        command, env=environment | variables, capture_output=True, text=True, check=True
    )


def test_the_wheel_is_for_one_platform() -> None:
    description = importlib.metadata.distribution("hlojit-pjrt").read_text("WHEEL") or ""
    assert "-abi3-" in description and "-any" not in description


def test_installing_changes_nothing_until_it_is_chosen() -> None:
    done = python("print(jax.default_backend(), jax.devices('hlojit'))")
    assert done.stdout == "cpu [HlojitDevice(id=0)]\n"
    assert "hlojit" not in done.stderr


def test_environment_variables_choose_it_and_give_it_options(tmp_path: Path) -> None:
    # Fusing the product into the sum would keep the 2^-26 that rounding it loses.
    fused = "jax.jit(lambda x: x * x - (1 + 2**-12))(1 + 2**-13)"
    done = python(
        f"print(jax.default_backend(), {fused})",
        JAX_PLATFORMS="hlojit",
        JAX_PJRT_CLIENT_CREATE_OPTIONS=f"threads:1;strict:true;dump_to:{tmp_path};other:1",
    )
    assert done.stdout == "hlojit 0.0\n"
    assert list(tmp_path.glob("*.before_optimizations.txt"))


def test_a_wrong_option_stops_only_programs_that_ask_for_hlojit() -> None:
    options = {"JAX_PJRT_CLIENT_CREATE_OPTIONS": "strict:perhaps"}
    assert python("print(jax.numpy.ones(1))", **options).stdout == "[1.]\n"
    with pytest.raises(subprocess.CalledProcessError) as failure:
        python("jax.numpy.ones(1)", JAX_PLATFORMS="hlojit", **options)
    assert "the option `strict`" in failure.value.stderr


def test_only_the_cpu_back_end_loads_scipys_lapack() -> None:
    solve = "print(jax.numpy.linalg.inv(2 * jax.numpy.eye(1)), 'scipy.linalg' in sys.modules)"
    on_cpu = f"jax.config.update('jax_default_device', 'cpu'); {solve}"
    done = python(f"import sys; {solve}; {on_cpu}", JAX_PLATFORMS="hlojit")
    assert done.stdout == "[[0.5]] False\n[[0.5]] True\n"


def test_an_untested_version_of_jax_is_named() -> None:
    done = python("jax.__version__ = '0.99.0'; jax.devices('hlojit')")
    assert "hlojit was tested with JAX 0.10.2, not with 0.99.0" in done.stderr


def test_the_c_example_runs_a_module_and_shows_errors(tmp_path: Path) -> None:
    program = tmp_path / "run_module"
    source = EXAMPLES / "run_module.c"
    subprocess.run(["cc", "-Wall", "-Werror", source, "-ldl", "-o", program], check=True)
    command = [str(program), hlojit_pjrt.library_path()]
    assert subprocess.check_output(command, text=True) == "1 4 9\n"
    failed = subprocess.run([*command, "ENTRY {"], capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and "expected" in failed.stderr
