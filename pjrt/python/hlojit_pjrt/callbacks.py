"""Runs the Python functions that a program calls, as `jax.debug.print` and `pure_callback` do."""

import ctypes
import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from .buffers import Buffer, ExecutionContext

# In the order of `PJRT_Buffer_Type`.
_TYPE_NAMES = """invalid bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32
    float64 bfloat16 complex64 complex128 float8_e5m2 float8_e4m3fn float8_e4m3b11fnuz
    float8_e5m2fnuz float8_e4m3fnuz int4 uint4 token int2 uint2 float8_e4m3 float8_e3m4
    float8_e8m0fnu float4_e2m1fn"""
_TYPES = _TYPE_NAMES.split()


class _Bytes(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("length", ctypes.c_size_t))


class _HostArray(ctypes.Structure):
    """`HostArray` in callback.rs."""

    _fields_ = (
        ("bytes", _Bytes),
        ("dims", ctypes.POINTER(ctypes.c_size_t)),
        ("rank", ctypes.c_size_t),
        ("element_type", ctypes.c_int),
    )

    def view(self) -> np.ndarray:
        data = (ctypes.c_char * self.bytes.length).from_address(self.bytes.start)
        elements = np.frombuffer(memoryview(data), np.dtype(_TYPES[self.element_type]))
        return elements.reshape(self.dims[: self.rank])


class _HostCall(ctypes.Structure):
    """`HostCall` in callback.rs."""

    _fields_ = (
        ("list", ctypes.c_int64),
        ("index", ctypes.c_uint64),
        ("takes_buffers", ctypes.c_bool),
        ("operands", ctypes.POINTER(_HostArray)),
        ("operand_count", ctypes.c_size_t),
        ("results", ctypes.POINTER(_HostArray)),
        ("result_count", ctypes.c_size_t),
        ("finish", ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(_Bytes))),
        ("outcome", ctypes.c_void_p),
    )


class CallbackList:
    """The functions of one program, which the library knows by `key` for as long as this lives."""

    def __init__(
        self,
        functions: Sequence[Callable[..., Sequence[Any]]],
        context: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.functions = list(functions)
        self.context = context
        self.key = next(_keys)
        _lists[self.key] = self

    def __call__(self, call: _HostCall) -> None:
        function = self.functions[call.index]
        operands = [operand.view() for operand in call.operands[: call.operand_count]]
        results = [result.view() for result in call.results[: call.result_count]]
        if call.takes_buffers:
            buffers = [Buffer(operand, writeable=False) for operand in operands]
            buffers += [Buffer(result, writeable=True) for result in results]
            function(ExecutionContext(), *buffers)
            return
        # An ordered callback names a token before its `*args`, and returns it first.
        tokens = [None] * function.__code__.co_argcount
        # The function may keep its arguments, while the program reuses their memory.
        arguments = [operand.copy() for operand in operands]
        values = function(*tokens, *arguments)[len(tokens) :]
        for result, value in zip(results, values, strict=True):
            if value.dtype != jax.dtypes.float0:
                result[...] = value


_lists: weakref.WeakValueDictionary[int, CallbackList] = weakref.WeakValueDictionary()
_keys = itertools.count()


@ctypes.CFUNCTYPE(None, ctypes.POINTER(_HostCall))
def _handle(pointer: Any) -> None:
    call = pointer.contents
    message = b""
    try:
        functions = _lists[call.list]
        with functions.context():
            functions(call)
    except BaseException:  # noqa: BLE001 (ctypes would drop it, and its message with it)
        message = traceback.format_exc().encode(errors="replace")
    start = ctypes.cast(ctypes.c_char_p(message), ctypes.c_void_p)
    call.finish(call.outcome, _Bytes(start, len(message)))


def set_handler(library: ctypes.CDLL) -> None:
    library.hlojit_set_python_handler(_handle)
