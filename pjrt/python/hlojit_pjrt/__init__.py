"""Registers hlojit with JAX, which finds this module through its `jax_plugins` entry point."""

import importlib.util
import warnings

PLATFORM = "hlojit"
TESTED_JAX_VERSION = "0.10.2"


def library_path() -> str:
    """The path of the shared library that exports `GetPjrtApi`."""
    library = importlib.util.find_spec(f"{__name__}._plugin")
    if library is None or library.origin is None:
        raise ImportError("hlojit's plugin library is not built; install the package with pip")
    return library.origin


def initialize() -> None:
    """Called by JAX, before it creates its back ends."""
    import jax

    if jax.__version__ != TESTED_JAX_VERSION:
        warnings.warn(
            f"hlojit was tested with JAX {TESTED_JAX_VERSION}, not with {jax.__version__}. It "
            f"relies on JAX's internals; if it fails, install jax=={TESTED_JAX_VERSION}.",
            stacklevel=2,
        )

    from jax._src import xla_bridge

    from . import callbacks, lowering, shortcuts

    # JAX creates every registered back end, and would warn about this one in programs that never
    # use it. The priority is below that of its CPU back end, which stays the default.
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, priority=-100, library_path=library_path())
    # Nor may its failure to start stop them. JAX still raises where `JAX_PLATFORMS` names it.
    xla_bridge._backend_factories[PLATFORM].fail_quietly = True
    lowering.register_rules(PLATFORM)
    shortcuts.install(PLATFORM)
    callbacks.set_handler(library_path())

    # JAX hands a callback its arguments as arrays of its CPU back end.
    platforms = (jax.config.values["jax_platforms"] or "").split(",")
    if PLATFORM in platforms and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
