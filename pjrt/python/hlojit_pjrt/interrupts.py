"""Has Ctrl-C stop a running call, whenever it would raise `KeyboardInterrupt`.

The library puts a handler in front of Python's: see interrupt.rs. Setting another handler removes
it, so a program that handles the signal itself never loses a call.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import signal
import sys
import threading
from typing import Any

# This takes the interpreter's lock, but runs no bytecode, at which Python would raise.
_take_pending = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.pythonapi.PyOS_InterruptOccurred)


@functools.cache
def watch(library: ctypes.CDLL) -> None:
    if sys.platform == "win32":
        return

    def watch_default_handler() -> None:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            main_thread = ctypes.c_size_t(threading.main_thread().ident or 0)
            library.hlojit_watch_interrupts(main_thread, _take_pending)

    # Jupyter sets the default handler anew for each cell, and asyncio after each of its runs.
    set_handler = _signal.signal

    @functools.wraps(set_handler)
    def set_handler_and_watch(number: int, handler: Any) -> Any:
        previous = set_handler(number, handler)
        if number == signal.SIGINT:
            watch_default_handler()
        return previous

    _signal.signal = set_handler_and_watch
    watch_default_handler()
