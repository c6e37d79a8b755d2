"""The wheel, the client's options, and the C example."""

import importlib.metadata
import subprocess
import sys
import sysconfig
from pathlib import Path

import hlojit_pjrt
import pytest
from processes import python

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_wheel_is_for_one_platform() -> None:
    description = importlib.metadata.distribution("hlojit-pjrt").read_text("WHEEL") or ""
    assert "-abi3-" in description and "-any" not in description


def test_the_wheel_brings_the_command(tmp_path: Path) -> None:
    module = tmp_path / "sum.hlo"
    module.write_text("ENTRY main { x = s32[] constant(21)  ROOT y = add(x, x) }", encoding="utf-8")
    command = Path(sysconfig.get_path("scripts")) / "hlojit"
    assert "42" in subprocess.check_output([command, "run", module], text=True)


def test_environment_variables_choose_it_and_give_it_options(tmp_path: Path) -> None:
    # Fusing the product into the sum would keep the 2^-26 that rounding it loses.
    fused = "jax.jit(lambda x: x * x - (1 + 2**-12))(1 + 2**-13)"
    done = python(
        f"print(jax.devices()[0].device_kind, {fused})",
        JAX_PLATFORMS="hlojit",
        JAX_PJRT_CLIENT_CREATE_OPTIONS=f"threads:1;strict:true;dump_to:{tmp_path};other:1",
    )
    assert done.stdout == "hlojit 0.0\n"
    assert list(tmp_path.glob("*.before_optimizations.txt"))


@pytest.mark.skipif(sys.platform == "win32", reason="the example uses dlopen")
def test_the_c_example_runs_a_module_and_shows_errors(tmp_path: Path) -> None:
    program = tmp_path / "run_module"
    source = EXAMPLES / "run_module.c"
    subprocess.run(["cc", "-Wall", "-Werror", source, "-ldl", "-o", program], check=True)
    command = [str(program), hlojit_pjrt.library_path()]
    assert subprocess.check_output(command, text=True) == "1 4 9\n"
    failed = subprocess.run([*command, "ENTRY {"], capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and "expected" in failed.stderr
