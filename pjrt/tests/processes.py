"""Runs a few lines of JAX in a new process, which has only the given settings."""

import os
import subprocess
import sys
import textwrap

IMPORTS = "import sys, jax, jax.numpy as jnp, numpy as np\n"


def python(code: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if "JAX" not in name and name != "XLA_FLAGS"
    }
    command = [sys.executable, "-c", IMPORTS + textwrap.dedent(code)]
    done = subprocess.run(
        command, env=environment | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done
