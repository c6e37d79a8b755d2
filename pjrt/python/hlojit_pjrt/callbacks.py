"""Runs the Python functions that a program calls, as `jax.debug.print` and `pure_callback` do.

JAX emits such calls only for its own platforms. So they are lowered as if for the CPU, each with an
index that is unique in the process, and the library passes that index to `_handle`.
"""

import ctypes
import itertools
import traceback
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax._src import core, dtypes
from jax._src.interpreters import mlir


class _Bytes(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("length", ctypes.c_size_t))


class _HostCall(ctypes.Structure):
    """`HostCall` in callback.rs."""

    _fields_ = (
        ("index", ctypes.c_uint64),
        ("operands", ctypes.POINTER(_Bytes)),
        ("operand_count", ctypes.c_size_t),
        ("results", ctypes.POINTER(_Bytes)),
        ("result_count", ctypes.c_size_t),
        ("finish", ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(_Bytes))),
        ("outcome", ctypes.c_void_p),
    )


def _view(memory: _Bytes, aval: core.AbstractValue) -> np.ndarray:
    aval = core.physical_aval(aval)
    assert isinstance(aval, core.ShapedArray)
    dtype = np.bool_ if aval.dtype == dtypes.float0 else aval.dtype
    data = (ctypes.c_char * memory.length).from_address(memory.start)
    return np.frombuffer(memoryview(data), dtype).reshape(aval.shape)


@dataclass(eq=False)
class _Callback:
    function: Callable[..., Sequence[Any]]
    operands: Sequence[core.AbstractValue]
    results: Sequence[core.AbstractValue]
    takes_token: bool = False

    def __call__(self, call: _HostCall) -> None:
        operands = zip(call.operands[: call.operand_count], self.operands, strict=True)
        results = zip(call.results[: call.result_count], self.results, strict=True)
        # The function may keep its arguments, while the program reuses their memory.
        arguments = [_view(*operand).copy() for operand in operands]
        tokens = [None] * self.takes_token
        values = self.function(*tokens, *arguments)[len(tokens) :]
        for result, value in zip(results, values, strict=True):
            if value.dtype != dtypes.float0:
                _view(*result)[...] = value


# The executables own the callbacks, so each lives as long as something can call it.
_callbacks: weakref.WeakValueDictionary[int, _Callback] = weakref.WeakValueDictionary()
_indices = itertools.count()


@ctypes.CFUNCTYPE(None, ctypes.POINTER(_HostCall))
def _handle(pointer: Any) -> None:
    call = pointer.contents
    message = b""
    try:
        _callbacks[call.index](call)
    except BaseException:  # noqa: BLE001 (ctypes would drop it, and its message with it)
        message = traceback.format_exc().encode(errors="replace")
    start = ctypes.cast(ctypes.c_char_p(message), ctypes.c_void_p)
    call.finish(call.outcome, _Bytes(start, len(message)))


def set_handler(library_path: str) -> None:
    ctypes.CDLL(library_path).hlojit_set_python_handler(_handle)


class _CallbackList:
    """Stands in for a module's list of callbacks, to which a rule appends at most one.

    The rule then takes the list's length, less one, as the index.
    """

    def __init__(self) -> None:
        self.index = next(_indices)
        self.function: Callable[..., Sequence[Any]] | None = None

    def append(self, function: Callable[..., Sequence[Any]]) -> None:
        self.function = function

    def __len__(self) -> int:
        return self.index + 1


def adapt(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a rule for hlojit of one that emits a callback for the CPU."""

    def lower(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        emitted = _CallbackList()
        module = context.module_context.replace(
            platforms=("cpu",),
            backend=types.SimpleNamespace(platform="cpu"),
            host_callbacks=emitted,
        )
        on_cpu = context.replace(module_context=module, platforms=None)
        results = rule(on_cpu, *operands, **parameters)
        is_ordered = on_cpu.tokens_out is not None
        if is_ordered:
            context.set_tokens_out(on_cpu.tokens_out)
        if emitted.function is not None:
            callback = _Callback(emitted.function, context.avals_in, context.avals_out, is_ordered)
            _callbacks[emitted.index] = callback
            context.module_context.add_host_callback(callback)
        return results

    return lower
