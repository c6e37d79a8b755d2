"""Time the benchmark programs on XLA:CPU and on hlojit, and check that their results agree.

    pip install jax
    cargo build --release
    python benches/compare.py --chart docs/speed.svg

Prints a Markdown table, with times in milliseconds. Exits with 1 if any results differ.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax_programs import PROGRAMS, Program

jax.config.update("jax_cpu_enable_async_dispatch", False)

SECONDS_PER_ROUND = 0.15
INTERPRETER_SECONDS = 60
# Relative to the largest magnitude in an array.
TOLERANCES = {"float32": 1e-4, "float64": 1e-8}


@dataclass
class Times:
    run: float = math.inf
    compile: float = math.inf

    def keep_best(self, runs: list[float], compilations: list[float]) -> None:
        self.run = min(self.run, statistics.median(runs))
        self.compile = min(self.compile, *compilations)


@dataclass
class Row:
    name: str
    xla: Times
    hlojit: Times
    interpreter: float | None

    @property
    def speed_up(self) -> float:
        return self.xla.run / self.hlojit.run


def seconds(action: Callable[[], object], repeats: int = 1) -> list[float]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return times


def random_arguments(program: Program) -> Any:
    generator = np.random.default_rng(0)

    def draw(parameter: jax.ShapeDtypeStruct) -> np.ndarray:
        low, high = (0, 10) if parameter.dtype.kind == "i" else (-1, 1)
        return generator.uniform(low, high, parameter.shape).astype(parameter.dtype)

    return jax.tree.map(draw, program.parameters)


def check(name: str, path: Path, expected: Any) -> None:
    with np.load(path) as result:
        for got, wanted in zip(result.values(), jax.tree.leaves(expected), strict=True):
            allowed = TOLERANCES.get(got.dtype.name, 0) * np.abs(wanted).max()
            if got.shape != wanted.shape or not np.abs(got - np.asarray(wanted)).max() <= allowed:
                sys.exit(f"{name}: the results differ")


def measure(program: Program, name: str, folder: Path, options: argparse.Namespace) -> Row:
    inputs, output = folder / "arguments.npz", folder / "result.npz"

    def hlojit(subcommand: str, *flags: str) -> str:
        command = [options.hlojit, subcommand, program.module, inputs, *flags]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def timer(compiled: jax.stages.Compiled) -> Callable[[], object]:
        return lambda: jax.block_until_ready(compiled(*arguments))

    arguments = random_arguments(program)
    np.savez(inputs, *jax.tree.leaves(arguments))
    arguments = jax.device_put(arguments)
    run = timer(program.lower().compile())
    hlojit("run", f"--out={output}")
    check(name, output, run())

    # What a call from Python costs is not XLA's.
    idle = timer(jax.jit(lambda *_: 0.0, keep_unused=True).lower(*arguments).compile())
    call_cost = statistics.median(seconds(idle, 100))
    repeats = max(5, round(SECONDS_PER_ROUND / seconds(run)[0]))
    row = Row(name, Times(), Times(), None)
    for _ in range(options.rounds):
        jax.clear_caches()
        runs = [each - call_cost for each in seconds(run, repeats)]
        row.xla.keep_best(runs, seconds(program.lower().compile))
        times = json.loads(hlojit("bench", "--json", f"--repeats={repeats}"))
        row.hlojit.keep_best(times["run_seconds"], times["compile_seconds"])

    # The timeout covers a run to warm up, too.
    flags = ["--backend=interpreter", f"--timeout={2 * INTERPRETER_SECONDS}", "--repeats=1"]
    try:
        (row.interpreter,) = json.loads(hlojit("bench", "--json", *flags))["run_seconds"]
    except subprocess.CalledProcessError as error:
        if "deadline" not in error.stderr:
            raise
    return row


def milliseconds(time: float) -> str:
    return f"{time * 1e3:,.0f}" if time >= 0.1 else f"{time * 1e3:#.3g}"


def print_row(row: Row) -> None:
    slow = milliseconds(row.interpreter) if row.interpreter else f"over {INTERPRETER_SECONDS} s"
    runs = [milliseconds(row.xla.run), milliseconds(row.hlojit.run), f"{row.speed_up:.2f}", slow]
    compilations = [milliseconds(row.xla.compile), milliseconds(row.hlojit.compile)]
    print(f"| {' | '.join([row.name, *runs, *compilations])} |", flush=True)


def chart(rows: list[Row]) -> str:
    """A bar for each speed-up, on a logarithmic scale. A loss points left."""
    powers = [math.log2(row.speed_up) for row in rows]
    least, most = math.floor(min(*powers, 0) - 0.5), math.ceil(max(*powers, 0) + 0.5)
    width, left, top, pitch = 720, 210, 56, 20
    bottom = top + pitch * len(rows)

    def place(power: float) -> float:
        return round(left + (width - left - 20) * (power - least) / (most - least), 1)

    def text(x: float, y: float, anchor: str, words: str) -> str:
        font = 'font-family="sans-serif" font-size="12"'
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {font}>{words}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 20, "middle", "Speed of hlojit, as a multiple of XLA:CPU's"),
    ]
    for tick in range(least, most + 1):
        colour = "#ddd" if tick else "#333"
        parts.append(f'<path d="M{place(tick)} {top - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(place(tick), top - 12, "middle", f"{2.0**tick:g}"))
    for number, (row, power) in enumerate(zip(rows, powers, strict=True)):
        y, end = top + pitch * number + pitch // 2, place(power)
        colour, anchor, gap = ("#2a6fb0", "start", 4) if power >= 0 else ("#c4502e", "end", -4)
        parts.append(f'<path d="M{place(0)} {y}H{end}" stroke="{colour}" stroke-width="13"/>')
        parts.append(text(left - 10, y + 4, "end", row.name))
        parts.append(text(round(end + gap, 1), y + 4, anchor, f"{row.speed_up:.2f}"))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="?", default="", help="a regular expression on GROUP/NAME")
    parser.add_argument("--hlojit", default="target/release/hlojit", help="the built command")
    parser.add_argument("--rounds", type=int, default=3, help="how many turns each side takes")
    parser.add_argument("--chart", type=Path, help="write the speed-ups here, as SVG")
    options = parser.parse_args()
    named = {f"{program.group}/{program.module.stem}": program for program in PROGRAMS}
    names = [name for name in named if re.search(options.only, name)]
    if not names:
        parser.error(f"no program matches; there are {', '.join(named)}")

    print("| Program | XLA | hlojit | Speed-up | Interpreter | Compile, XLA | Compile, hlojit |")
    print("| --- " * 7 + "|")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            rows.append(measure(named[name], name, Path(folder), options))
            print_row(rows[-1])
    run = statistics.geometric_mean(row.speed_up for row in rows)
    compilation = statistics.geometric_mean(row.xla.compile / row.hlojit.compile for row in rows)
    print(f"\nGeometric means: runs {run:.1f} times as fast, compilations {compilation:.0f} times.")
    if options.chart:
        options.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
