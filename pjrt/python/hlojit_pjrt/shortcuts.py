"""Leaves out work that JAX does while it lowers a program, and that only other back ends need.

Lowering takes longer than hlojit's compilation, so it decides how soon un-jitted code starts. A
program for any other platform is lowered as ever.
"""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any

from jax._src.interpreters import mlir
from jax._src.lib import lapack
from jax._src.lib.mlir import dialects, ir

_is_lapack_ours = contextvars.ContextVar("is_lapack_ours", default=False)


def _small_context() -> ir.Context:
    """JAX's `make_ir_context`, which runs for each module, with only the dialects we read."""
    context = mlir.JaxIrContext()
    context.append_dialect_registry(mlir.upstream_dialects)
    context.get_dialect_descriptor("func")
    context.set_thread_pool(mlir.global_thread_pool)
    dialects.sdy.register_dialect(context)
    dialects.chlo.register_dialect(context)
    dialects.hlo.register_dialect(context)
    return context


def install(platform: str) -> None:
    initialize = mlir.ModuleContext.__init__
    prepare = lapack.prepare_lapack_call

    @functools.wraps(initialize)
    def initialize_module(
        self: mlir.ModuleContext,
        *,
        platforms: Sequence[str],
        context: ir.Context | None = None,
        **others: Any,
    ) -> None:
        if context is None and tuple(platforms) == (platform,):
            context = _small_context()
        initialize(self, platforms=platforms, context=context, **others)

    def prepare_call(fn_base: str, dtype: Any) -> str:
        return (lapack.build_lapack_fn_target if _is_lapack_ours.get() else prepare)(fn_base, dtype)

    mlir.ModuleContext.__init__ = initialize_module  # type: ignore[method-assign]
    lapack.prepare_lapack_call = prepare_call


def without_scipy(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps a rule for the CPU from importing SciPy, whose LAPACK hlojit does not call."""

    def lower(*arguments: Any, **parameters: Any) -> Any:
        token = _is_lapack_ours.set(True)
        try:
            return rule(*arguments, **parameters)
        finally:
            _is_lapack_ours.reset(token)

    return lower
