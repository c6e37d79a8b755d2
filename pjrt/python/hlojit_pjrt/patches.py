"""Every use of JAX's internals. Each patch leaves programs for other back ends as they are.

hlojit either stands in for the CPU back end, under the name `cpu`, and so gets all of JAX's rules
for it, or stands beside it under its own name, and borrows the rules that it needs.
"""

import contextlib
import contextvars
import ctypes
import dataclasses
import functools
import os
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax._src import (
    api,
    buffer_callback,
    callback,
    checkify,
    compilation_cache,
    compiler,
    core,
    debugging,
    mesh,
    sharding_impls,
    xla_bridge,
    xla_transform,
)
from jax._src.export import _export
from jax._src.interpreters import mlir, pxla
from jax._src.lax import convolution, linalg
from jax._src.lib import _jax, _profiler, lapack, xla_client
from jax._src.lib.mlir import dialects, ir
from jax._src.random import threefry2x32

from . import PLATFORM, callbacks, ffi, interrupts

Rule = Callable[..., Any]

# A capsule keeps a pointer to its name.
_CAPSULE_NAME = b"pjrt_c_api"


def install(library_path: str, stands_in: bool) -> None:
    # JAX creates every registered back end, and would warn about this one in programs that never
    # use it. The priority is below that of its CPU back end, which stays the default.
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    platform = "cpu" if stands_in else PLATFORM
    library = ctypes.CDLL(library_path)
    c_api = _api_capsule(library)
    xla_bridge.register_plugin(
        PLATFORM,
        priority=-100,
        c_api=c_api,
        options=lambda: {"platform": platform, "devices": _device_count()},
    )
    _profiler.register_plugin_profiler(c_api)
    if stands_in:
        _replace_cpu_back_end()
        _accept_exports_for_hlojit()
        _redirect_transformations()
        _copy_dlpack_tensors()
        _accept_string_arrays()
        # That would import SciPy, whose LAPACK hlojit does not call.
        lapack.prepare_lapack_call = lapack.build_lapack_fn_target
    else:
        _join_cpu_back_end()
        _borrow_rules()
        _allow_persistent_cache()
    _prepare_compilations(library)
    _share_ffi_registrations(library, stands_in)
    _estimate_lowered_costs()
    _load_fewer_dialects(platform)


def _api_capsule(library: ctypes.CDLL) -> Any:
    """The library's table of functions. On Windows, jaxlib cannot load a plugin from its path."""
    library.GetPjrtApi.restype = ctypes.c_void_p
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    new_capsule = prototype(("PyCapsule_New", ctypes.pythonapi))
    return new_capsule(library.GetPjrtApi(), _CAPSULE_NAME, None)


def _device_count() -> int:
    """As many as the CPU back end would have."""
    if (asked := jax.config.values["jax_num_cpu_devices"]) >= 0:
        return asked
    flags = os.environ.get("XLA_FLAGS", "")
    counts = re.findall(r"--xla_force_host_platform_device_count=[\"']?(\d+)", flags)
    return max(int(counts[-1]), 1) if counts else 1


def _is_ours(backend: Any) -> bool:
    return PLATFORM in backend.platform_version


def _patch(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function with the decorated one, which gets the original as its first argument."""

    def replace(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*arguments: Any, **keywords: Any) -> Any:
            return replacement(original, *arguments, **keywords)

        setattr(owner, name, patched)

    return replace


# Under either name.


def _prepare_compilations(library: ctypes.CDLL) -> None:
    """Tells the library each program's Python functions, which jaxlib keeps from a plugin."""
    callbacks.set_handler(library)

    @_patch(compiler, "backend_compile_and_load")
    def compile_and_load(
        original: Callable[..., Any],
        backend: Any,
        module: Any,
        executable_devices: Any,
        options: Any,
        host_callbacks: Sequence[Any],
    ) -> Any:
        if _is_ours(backend):
            interrupts.watch(library)
            host_callbacks = _announce_callbacks(options, host_callbacks)
        return original(backend, module, executable_devices, options, host_callbacks)

    @_patch(compilation_cache, "get_executable_and_time")
    def read_cache(
        original: Callable[..., Any],
        key: str,
        options: Any,
        backend: Any,
        executable_devices: Any,
        *host_callbacks: Sequence[Any],
    ) -> Any:
        if _is_ours(backend):
            interrupts.watch(library)
            # Older versions of JAX cache no program that has callbacks, and pass none.
            host_callbacks = tuple(_announce_callbacks(options, each) for each in host_callbacks)
        return original(key, options, backend, executable_devices, *host_callbacks)


def _announce_callbacks(options: Any, host_callbacks: Sequence[Any]) -> Sequence[Any]:
    """Names the functions in `options`, and returns what the executable must own."""
    if not host_callbacks:
        return host_callbacks
    functions = callbacks.CallbackList(host_callbacks, _outside_meshes)
    others = [option for option in options.env_option_overrides if option[0] != "hlojit_callbacks"]
    options.env_option_overrides = [*others, ("hlojit_callbacks", functions.key)]
    # The executable owns its callbacks, so the list lives as long as it does.
    return [*host_callbacks, functions]


@contextlib.contextmanager
def _outside_meshes() -> Iterator[None]:
    """A callback's arguments are on one device, but it may run on a thread that has set a mesh."""
    with (
        mesh.use_abstract_mesh(mesh.empty_abstract_mesh),
        sharding_impls._internal_use_concrete_mesh(mesh.empty_concrete_mesh),
    ):
        yield


def _share_ffi_registrations(library: ctypes.CDLL, stands_in: bool) -> None:
    """Passes what `jax.ffi` registers for the CPU to both XLA and the library.

    jaxlib holds registrations back until a platform has a receiver, and keeps the first receiver
    that it is given. So these two see every registration, however early it was made.
    """

    def register_target(
        name: str, handler: Any, platform: str, api_version: int = 0, traits: Any = 0
    ) -> None:
        # XLA checks the handler, and refuses a second one for a target.
        if platform != PLATFORM:
            _jax.register_custom_call_target(name, handler, platform, api_version, traits)
        ffi.register_target(library, name, handler, api_version)

    def register_type(name: str, capsules: Any) -> None:
        _jax.register_custom_type(name, capsules)
        ffi.register_type(library, capsules)

    def receive() -> None:
        for platform in "cpu", PLATFORM:
            xla_client.register_custom_call_handler(platform, register_target)
            xla_client.register_custom_type_handler(platform, register_type)

    if stands_in:
        receive()
        return

    # A faulty registration must fail where it does without hlojit: as the CPU back end starts.
    @_patch(xla_client, "make_cpu_client")
    def make_cpu_client(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        receive()
        return original(*arguments, **keywords)


def _estimate_lowered_costs() -> None:
    """JAX asks a plugin only for the cost of a compiled program, but Flax asks before compiling."""

    @_patch(pxla.MeshComputation, "cost_analysis")
    def cost_analysis(original: Callable[..., Any], lowered: Any) -> Any:
        if _is_ours(lowered.compile_args["backend"]):
            return lowered.compile().cost_analysis()
        return original(lowered)


def _load_fewer_dialects(platform: str) -> None:
    """Lowering takes longer than hlojit's compilation, and so decides how soon a script starts."""
    # Later versions of JAX reuse their contexts, which saves more.
    if hasattr(mlir, "_thread_local_context"):
        return

    @_patch(mlir.ModuleContext, "__init__")
    def initialize(
        original: Callable[..., None],
        self: mlir.ModuleContext,
        *,
        platforms: Sequence[str],
        context: ir.Context | None = None,
        **others: Any,
    ) -> None:
        if context is None and tuple(platforms) == (platform,):
            context = mlir.JaxIrContext()
            context.append_dialect_registry(mlir.upstream_dialects)
            context.get_dialect_descriptor("func")
            context.set_thread_pool(mlir.global_thread_pool)
            dialects.sdy.register_dialect(context)
            dialects.chlo.register_dialect(context)
            dialects.hlo.register_dialect(context)
        original(self, platforms=platforms, context=context, **others)


# In place of the CPU back end.


def _replace_cpu_back_end() -> None:
    registration = xla_bridge._backend_factories.pop(PLATFORM)
    create = registration.factory
    # With `hlojit,cpu`, JAX asks twice.
    registration.factory = lambda: xla_bridge._backends.get("cpu") or create()
    registration.priority = xla_bridge._backend_factories["cpu"].priority
    xla_bridge._backend_factories["cpu"] = registration
    # As `gpu` means `cuda`.
    xla_bridge._alias_to_platforms[PLATFORM] = ["cpu"]


def _accept_exports_for_hlojit() -> None:
    entry = mlir._lowerings[_export.call_exported_p]

    def lower(context: mlir.LoweringRuleContext, *operands: Any, exported: Any, **rest: Any) -> Any:
        if PLATFORM in exported.platforms and "cpu" not in exported.platforms:
            platforms = tuple("cpu" if name == PLATFORM else name for name in exported.platforms)
            exported = dataclasses.replace(exported, platforms=platforms)
        return entry.rule(context, *operands, exported=exported, **rest)

    mlir._lowerings[_export.call_exported_p] = dataclasses.replace(entry, rule=lower)


def _redirect_transformations() -> None:
    """JAX gives the passes for `cpu` straight to XLA, where they would never run."""
    xla = xla_transform._xla
    # JAX 0.10 names a plugin by its client, and later versions by its function table.
    takes_client = hasattr(xla_bridge, "register_backend_initialization_hook")

    def plugin() -> Any:
        return xla_bridge.get_backend("cpu") if takes_client else _jax.get_pjrt_plugin(PLATFORM)

    registered: set[tuple[Any, ...]] = set()

    def register_on(target: Any, name: str, stage: int, function: Any, **keywords: Any) -> None:
        # JAX 0.10 offers a pass to XLA and then to every client, and both now lead to hlojit.
        if takes_client and _is_ours(target):
            if (name, stage, function) in registered:
                return
            registered.add((name, stage, function))
        xla.register_xla_transform_c_api(target, name, stage, function, **keywords)

    def clear(name: str, stage: int) -> bool:
        registered.difference_update([key for key in registered if key[:2] == (name, stage)])
        return xla.clear_xla_transform_c_api(plugin(), name, stage)

    redirected = types.SimpleNamespace(**vars(xla))
    redirected.register_xla_transform = lambda *a, **k: register_on(plugin(), *a, **k)
    redirected.register_xla_transform_c_api = register_on
    redirected.clear_xla_transform = clear
    xla_transform._xla = redirected


# What transfer.rs takes in place of a stream, by the argument `copy` of `from_dlpack`.
_DLPACK_COPY_REQUESTS = {False: None, None: -100, True: -101}


def _copy_dlpack_tensors() -> None:
    """jaxlib can ask a plugin for a view of a tensor, but fails where it needs a copy."""

    @_patch(_jax, "dlpack_managed_tensor_to_buffer")
    def to_buffer(
        original: Callable[..., Any],
        tensor: Any,
        device: Any,
        stream: int | None,
        copy: bool | None = None,
        *others: Any,
    ) -> Any:
        if not _is_ours(device.client):
            return original(tensor, device, stream, copy, *others)
        # After the type of device may come a layout, which JAX also applies afterwards.
        others = (*others[:1], *[None] * len(others[1:]))
        return original(tensor, device, _DLPACK_COPY_REQUESTS[copy], False, *others)


def _accept_string_arrays() -> None:
    """jaxlib holds these itself, but JAX lets it only for a device whose kind is `cpu`."""

    @_patch(api, "_check_string_compatible_sharding")
    def check(original: Callable[[Any], None], place: Any) -> None:
        devices = getattr(place, "device_set", [place])
        if any(getattr(device, "device_kind", None) != PLATFORM for device in devices):
            original(place)


# Beside the CPU back end.


def _join_cpu_back_end() -> None:
    # A failure to start must not stop other programs. JAX still raises where hlojit is chosen.
    xla_bridge._backend_factories[PLATFORM].fail_quietly = True
    # JAX hands a callback its arguments as arrays of its CPU back end.
    platforms = (jax.config.values["jax_platforms"] or "").split(",")
    if PLATFORM in platforms and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))


def _allow_persistent_cache() -> None:
    """JAX keeps executables only for the platforms that it knows by name."""

    @_patch(compilation_cache, "is_cache_used")
    def is_cache_used(original: Callable[[Any], bool], backend: Any) -> bool:
        if _is_ours(backend):
            backend = types.SimpleNamespace(platform="cpu", runtime_type=backend.runtime_type)
        return original(backend)


def _borrow_rules() -> None:
    on_cpu = mlir._platform_specific_lowerings["cpu"]
    rules = mlir._platform_specific_lowerings[PLATFORM]

    # Linear algebra becomes LAPACK calls, which hlojit implements.
    for primitive in vars(linalg).values():
        if isinstance(primitive, core.Primitive) and primitive in on_cpu:
            entry = on_cpu[primitive]
            mlir.register_lowering(primitive, _without_scipy(entry.rule), PLATFORM, entry.inline)

    @_patch(lapack, "prepare_lapack_call")
    def prepare_call(original: Callable[..., str], fn_base: str, dtype: Any) -> str:
        return (lapack.build_lapack_fn_target if _is_lapack_ours.get() else original)(
            fn_base, dtype
        )

    # A complex convolution becomes real ones. Threefry becomes a loop, which JAX lowers faster than
    # its unrolled form.
    for primitive in (convolution.conv_general_dilated_p, threefry2x32.threefry2x32_p):
        rules[primitive] = on_cpu[primitive]

    for primitive in (
        buffer_callback.buffer_callback_p,
        callback.pure_callback_p,
        callback.io_callback_p,
        debugging.debug_callback_p,
        debugging.debug_print_p,
        checkify.check_p,
    ):
        entry = on_cpu.get(primitive) or mlir._lowerings[primitive]
        mlir.register_lowering(primitive, _as_for_cpu(entry.rule), PLATFORM, entry.inline)

    mlir._platforms_with_donation.append(PLATFORM)


_is_lapack_ours = contextvars.ContextVar("is_lapack_ours", default=False)


def _without_scipy(rule: Rule) -> Rule:
    """Keeps a rule for the CPU from importing SciPy, whose LAPACK hlojit does not call."""

    def lower(*arguments: Any, **parameters: Any) -> Any:
        token = _is_lapack_ours.set(True)
        try:
            return rule(*arguments, **parameters)
        finally:
            _is_lapack_ours.reset(token)

    return lower


def _as_for_cpu(rule: Rule) -> Rule:
    """JAX emits a callback only for its own platforms."""

    def lower(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        backend = types.SimpleNamespace(platform="cpu")
        module = context.module_context.replace(platforms=("cpu",), backend=backend)
        on_cpu = context.replace(module_context=module, platforms=None)
        results = rule(on_cpu, *operands, **parameters)
        if on_cpu.tokens_out is not None:
            context.set_tokens_out(on_cpu.tokens_out)
        return results

    return lower
