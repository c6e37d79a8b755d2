"""Run the GPT-2 example and the same model in JAX, check their tokens, and print both speeds.

    pip install jax safetensors
    python examples/gpt2/beside_jax.py "a prompt"

Exits with 1 if the greedy tokens differ.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from safetensors.numpy import load_file  # type: ignore[import-not-found]

Weights = dict[str, Array]
Cache = list[tuple[Array, Array]]
Step = Callable[[Weights, Cache, np.ndarray, int], tuple[Cache, Array]]


@dataclass
class Run:
    tokens: list[int]
    first_token_seconds: float
    tokens_per_second: float


def forward(
    config: dict[str, Any], weights: Weights, cache: Cache, tokens: Array, position: Array
) -> tuple[Cache, Array]:
    """Reads more tokens, and gives the updated cache and the logits of the next."""
    rows, heads = len(tokens), config["n_head"]

    def linear(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def layer_norm(name: str, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True)
        normal = centred * lax.rsqrt(variance + config["layer_norm_epsilon"])
        return normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    places = position + jnp.arange(rows)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][places]
    updated = []
    for layer, (keys, values) in enumerate(cache):
        projected = linear(f"h.{layer}.attn.c_attn", layer_norm(f"h.{layer}.ln_1", x))
        q, k, v = projected.reshape(rows, 3, heads, -1).transpose(1, 2, 0, 3)
        keys = lax.dynamic_update_slice_in_dim(keys, k, position, axis=1)
        values = lax.dynamic_update_slice_in_dim(values, v, position, axis=1)
        updated.append((keys, values))
        scores = jnp.einsum("hqd,hkd->hqk", q, keys) * q.shape[-1] ** -0.5
        is_visible = jnp.arange(keys.shape[1]) <= places[:, None]
        shares = jax.nn.softmax(jnp.where(is_visible, scores, -jnp.inf))
        attended = jnp.einsum("hqk,hkd->qhd", shares, values).reshape(rows, -1)
        x += linear(f"h.{layer}.attn.c_proj", attended)
        hidden = linear(f"h.{layer}.mlp.c_fc", layer_norm(f"h.{layer}.ln_2", x))
        x += linear(f"h.{layer}.mlp.c_proj", jax.nn.gelu(hidden))
    return updated, weights["wte.weight"] @ layer_norm("ln_f", x[-1])


def generate(
    step: Step, config: dict[str, Any], weights: Weights, prompt: list[int], limit: int
) -> Run:
    dims = config["n_head"], len(prompt) + limit - 1, config["n_embd"] // config["n_head"]
    cache = [(jnp.zeros(dims), jnp.zeros(dims)) for _ in range(config["n_layer"])]
    jax.block_until_ready((cache, weights))
    tokens: list[int] = []
    position, times = 0, [time.perf_counter()]
    while len(tokens) < limit and tokens[-1:] != [config["eos_token_id"]]:
        news = np.array(tokens[-1:] or prompt, np.int32)
        cache, logits = step(weights, cache, news, position)
        tokens.append(int(np.asarray(logits).argmax()))
        position += len(news)
        times.append(time.perf_counter())
    rate = (len(tokens) - 1) / (times[-1] - times[1]) if len(tokens) > 1 else 0.0
    return Run(tokens, times[1] - times[0], rate)


def report(name: str, runs: list[Run]) -> None:
    cold, *warm = runs
    first = statistics.median(run.first_token_seconds for run in warm)
    rate = statistics.median(run.tokens_per_second for run in warm)
    print(
        f"{name:8}first token after {cold.first_token_seconds * 1e3:.0f} ms with compilation "
        f"and {first * 1e3:.0f} ms without, then {rate:.1f} tokens a second"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt")
    parser.add_argument("--model", help="a folder with config.json and model.safetensors")
    parser.add_argument("--tokens", type=int, default=64, help="the most tokens to add")
    parser.add_argument("--runs", type=int, default=3, help="how many runs follow the first")
    parser.add_argument("--example", help="the built example [default: cargo run --release]")
    options = parser.parse_args()

    cargo = ["cargo", "run", "--release", "--example", "gpt2", "--"]
    command = [options.example] if options.example else cargo
    command += ["--json", f"--tokens={options.tokens}", f"--runs={options.runs + 1}"]
    command += [f"--model={options.model}"] if options.model else []
    output = subprocess.check_output([*command, "--", options.prompt], text=True)
    records = [json.loads(line) for line in output.splitlines()]
    ours = [Run(r["tokens"], r["first_token_seconds"], r["tokens_per_second"]) for r in records]

    folder, prompt = Path(records[0]["model"]), records[0]["prompt"]
    config = json.loads((folder / "config.json").read_text())
    arrays = load_file(folder / "model.safetensors")
    weights = {name.removeprefix("transformer."): jnp.asarray(a) for name, a in arrays.items()}
    step = jax.jit(partial(forward, config), donate_argnums=1)
    theirs = [generate(step, config, weights, prompt, options.tokens) for _ in ours]

    print(f"a prompt of {len(prompt)} tokens, and {len(ours[0].tokens)} more")
    report("hlojit", ours)
    report("JAX", theirs)
    if any(run.tokens != theirs[0].tokens for run in ours):
        print(f"the tokens differ:\nhlojit {ours[0].tokens}\nJAX    {theirs[0].tokens}")
        return 1
    print("the tokens are equal")
    return 0


if __name__ == "__main__":
    sys.exit(main())
