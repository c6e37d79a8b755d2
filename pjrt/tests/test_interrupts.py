"""Ctrl-C during a call."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C waits for the call")

ENDLESS, DONE = np.ones(9, np.float32), np.full(9, 5, np.float32)


@jax.jit
def spin(x: jax.Array) -> jax.Array:
    return jax.lax.while_loop(lambda x: x[0] < 2, jnp.cos, x)


def press_ctrl_c() -> None:
    os.kill(os.getpid(), signal.SIGINT)


def interrupt(call: Callable[[], Any]) -> None:
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, press_ctrl_c).start()
        call()


def test_an_endless_loop_stops_each_time_and_the_process_goes_on() -> None:
    spin(DONE)
    for _ in range(2):
        interrupt(lambda: spin(ENDLESS))
        assert spin(DONE)[0] == 5


def test_a_signal_between_calls_stops_no_later_one() -> None:
    spin(DONE)
    interrupt(threading.Event().wait)
    assert spin(DONE)[0] == 5


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_loop_stops_in_or_between_its_ordered_callbacks() -> None:
    @jax.jit
    def program(x: jax.Array) -> jax.Array:
        return jax.lax.while_loop(
            lambda x: x[0] < 2, lambda x: io_callback(jnp.cos, x, x, ordered=True), x
        )

    program(DONE)
    interrupt(lambda: program(ENDLESS))
    assert program(DONE)[0] == 5
    jax.effects_barrier()


def after_ctrl_c(_: Any = None) -> float:
    """A program with much left to do when the signal comes."""

    @jax.jit
    def program(steps: int) -> jax.Array:
        io_callback(press_ctrl_c, None, ordered=True)
        start = io_callback(lambda: np.int32(0), np.int32(0), ordered=True)
        return jax.lax.fori_loop(0, steps, lambda i, x: x ^ i.astype(x.dtype), start)

    return int(program(1_000_001))


def test_a_program_that_handles_the_signal_itself_keeps_its_call() -> None:
    caught = []
    signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    assert (after_ctrl_c(), caught) == (1_000_000, [signal.SIGINT])


def test_a_call_on_another_thread_goes_on() -> None:
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(lambda: after_ctrl_c(go.wait()))
        with pytest.raises(KeyboardInterrupt):
            go.set()
            threading.Event().wait()
        assert result.result() == 1_000_000
