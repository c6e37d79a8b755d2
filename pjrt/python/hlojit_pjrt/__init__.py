"""Registers hlojit with JAX, which finds this module through its `jax_plugins` entry point."""

import importlib.util
import logging
import os
import re
import warnings

PLATFORM = "hlojit"
OLDEST_JAX, NEWEST_JAX = "0.10.2", "0.12.2"


def library_path() -> str:
    """The path of the shared library that exports `GetPjrtApi`."""
    library = importlib.util.find_spec(f"{__name__}._plugin")
    if library is None or library.origin is None:
        raise ImportError("hlojit's plugin library is not built; install the package with pip")
    return library.origin


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _stands_in() -> bool:
    """Whether hlojit takes the place of the CPU back end.

    The variable decides, and not JAX's setting, which libraries overwrite to ask for the CPU.
    """
    platforms = os.environ.get("JAX_PLATFORMS", "").split(",")
    return PLATFORM in platforms and "cpu" not in platforms[: platforms.index(PLATFORM)]


def initialize() -> None:
    """Called by JAX, before it creates its back ends."""
    import jax

    stands_in = _stands_in()
    is_chosen = stands_in or PLATFORM in (jax.config.values["jax_platforms"] or "").split(",")
    if is_chosen and not _release(OLDEST_JAX) <= _release(jax.__version__) <= _release(NEWEST_JAX):
        warnings.warn(
            f"hlojit was tested with JAX {OLDEST_JAX} to {NEWEST_JAX}, not with {jax.__version__}. "
            f"It relies on JAX's internals; if it fails, install jax=={NEWEST_JAX}.",
            stacklevel=2,
        )
    try:
        from . import patches

        patches.install(library_path(), stands_in)
    except Exception:
        # A program that did not ask for hlojit must not hear of its trouble with another JAX.
        if is_chosen:
            raise
        logging.getLogger(__name__).info("hlojit is not available", exc_info=True)
