"""Passes the C++ handlers that `jax.ffi` registers on to the library, which calls them."""

import ctypes
from collections.abc import Mapping
from typing import Any

_STAGES = ("instantiate", "prepare", "initialize", "execute")
# The `api_version` of XLA's foreign function interface. Version 0 is the convention before it.
_TYPED = 1


class _Bundle(ctypes.Structure):
    """`Bundle` in ffi/registry.rs."""

    _fields_ = tuple((stage, ctypes.c_void_p) for stage in _STAGES)


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _address(capsule: Any) -> ctypes.c_void_p:
    if capsule is None:
        return ctypes.c_void_p()
    return ctypes.c_void_p(_capsule_pointer(capsule, _capsule_name(capsule)))


def register_target(library: ctypes.CDLL, name: str | bytes, handler: Any, version: int) -> None:
    """`handler` is the capsule of the last stage, or a dictionary with one for each stage."""
    if version != _TYPED:
        return
    capsules = handler if isinstance(handler, Mapping) else {"execute": handler}
    bundle = _Bundle(*(_address(capsules.get(stage)) for stage in _STAGES))
    target = name.encode() if isinstance(name, str) else name
    library.hlojit_register_ffi_target(target, ctypes.byref(bundle))


def register_type(library: ctypes.CDLL, capsules: Mapping[str, Any]) -> None:
    """XLA must have registered the type first, which gives it its id."""
    type_id, type_info = _address(capsules["type_id"]), _address(capsules.get("type_info"))
    library.hlojit_register_ffi_type(type_id, type_info)
