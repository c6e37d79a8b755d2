"""What the function of a `buffer_callback` is given. Python cannot make jaxlib's classes for these."""

from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import ExecutionStage


class ExecutionContext:
    stage = ExecutionStage.EXECUTE
    device_ordinal = 0

    @property
    def stream(self) -> int:
        raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available on the CPU")


class Buffer:
    """An operand or a result, in the program's own memory. It is valid until the function returns."""

    def __init__(self, elements: np.ndarray, writeable: bool) -> None:
        elements.flags.writeable = writeable
        self._elements = elements
        self.writeable = writeable
        self.dtype, self.ndim, self.shape = elements.dtype, elements.ndim, elements.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._elements, dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._elements.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._elements.__dlpack_device__()
