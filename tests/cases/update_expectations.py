"""Rewrites the `// expect:` lines of the given case files with XLA:CPU's results.

    python tests/cases/update_expectations.py tests/cases/*.hlo

It needs jax. A case with a `// reference:` line keeps its values, which XLA:CPU cannot give.
tests/suite/cases.rs describes the files.
"""

import re
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
from jax._src.lib import _jax, xla_client
from jax.extend.backend import get_backend

FAMILIES = {"s": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex"}


def dtype_of(name: str) -> np.dtype:
    """The NumPy type for an HLO element type."""
    if name == "pred":
        return np.dtype(bool)
    family, bits, kind = re.fullmatch(r"([a-z]+)(\d+)(.*)", name).groups()
    spelled = FAMILIES[family] + bits + ("_" + kind if kind else "")
    return np.dtype(getattr(ml_dtypes, spelled, spelled))


def parse_array(text: str) -> np.ndarray:
    name, dims, body = re.fullmatch(r"(\w+)\[(.*?)\] \{(.*)\}", text).groups()
    words = re.findall(r"[-+.\w]+", body)
    if name == "pred":
        values = [word == "true" for word in words]
    elif name[0] == "c":
        values = [complex(float(a), float(b)) for a, b in zip(words[::2], words[1::2])]
    else:
        values = [int(word) if name[0] in "su" else float(word) for word in words]
    shape = [int(size) for size in dims.split(",") if size]
    return np.resize(np.array(values, dtype_of(name)), shape)


def format_number(name: str, value: np.generic) -> str:
    if name == "pred":
        return str(bool(value)).lower()
    if name[0] in "su":
        return str(int(value))
    if name[0] == "c":
        part = "f32" if name == "c64" else "f64"
        return f"({format_number(part, value.real)}, {format_number(part, value.imag)})"
    return str(value if name == "f64" else np.float32(value)).removesuffix(".0")


def format_array(name: str, array: np.ndarray) -> str:
    """Writes the shortest list that, repeated, gives a long array."""
    words = [format_number(name, value) for value in array.ravel()]
    if len(words) > 24:
        repeats = (n for n in range(1, len(words) + 1) if words[n:] == words[: len(words) - n])
        words = words[: next(repeats)]
    return f"{name}[{','.join(map(str, array.shape))}] {{{', '.join(words)}}}"


def run(text: str) -> list[str]:
    """The results of a case, each in the notation of the files."""
    module = xla_client.hlo.hlo_module_from_text(text)
    computation = xla_client.XlaComputation(module.as_serialized_hlo_module_proto())
    backend = get_backend("cpu")
    mlir = _jax.mlir.xla_computation_to_mlir_module(computation)
    executable = backend.compile_and_load(mlir, backend.devices()[:1])
    arguments = [
        parse_array(line) for line in re.findall(r"^// argument: (.*)", text, re.MULTILINE)
    ]
    results = executable.execute([jax.device_put(argument) for argument in arguments])
    names = re.findall(r"(\w+)\[", str(computation.program_shape().result_shape()))
    return [format_array(name, np.asarray(result)) for name, result in zip(names, results)]


def update(path: Path) -> None:
    shared, *cases = re.split(r"^(?=HloModule)", path.read_text(), flags=re.MULTILINE)
    for index, case in enumerate(cases):
        if "// reference:" not in case:
            kept = re.sub(r"^// expect: .*\n", "", case, flags=re.MULTILINE).rstrip()
            header, body = kept.split("\n", 1)
            lines = [f"// expect: {result}" for result in run(f"{header}\n{shared}{body}")]
            cases[index] = "\n".join([kept, *lines, "\n"])
    path.write_text("".join([shared, *cases]).rstrip() + "\n")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for argument in sys.argv[1:]:
        update(Path(argument))
