"""Runs every test with hlojit as JAX's back end. The package must be installed."""

import jax

jax.config.update("jax_platforms", "hlojit")
jax.config.update("jax_enable_x64", True)
