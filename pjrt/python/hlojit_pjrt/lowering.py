"""Gives hlojit those of JAX's lowering rules for the CPU that it needs."""

from jax._src import callback, checkify, core, debugging
from jax._src.interpreters import mlir
from jax._src.lax import convolution, linalg
from jax._src.random import threefry2x32

from . import callbacks, shortcuts


def register_rules(platform: str) -> None:
    on_cpu = mlir._platform_specific_lowerings["cpu"]
    rules = mlir._platform_specific_lowerings[platform]

    # Linear algebra becomes LAPACK calls, which hlojit implements.
    for primitive in vars(linalg).values():
        if isinstance(primitive, core.Primitive) and primitive in on_cpu:
            entry = on_cpu[primitive]
            rule = shortcuts.without_scipy(entry.rule)
            mlir.register_lowering(primitive, rule, platform, entry.inline)

    # A complex convolution becomes real ones. Threefry becomes a loop, which JAX lowers faster than
    # its unrolled form.
    for primitive in (convolution.conv_general_dilated_p, threefry2x32.threefry2x32_p):
        rules[primitive] = on_cpu[primitive]

    for primitive in (
        callback.pure_callback_p,
        callback.io_callback_p,
        debugging.debug_callback_p,
        debugging.debug_print_p,
        checkify.check_p,
    ):
        entry = on_cpu.get(primitive) or mlir._lowerings[primitive]
        mlir.register_lowering(primitive, callbacks.adapt(entry.rule), platform, entry.inline)

    mlir._platforms_with_donation.append(platform)
