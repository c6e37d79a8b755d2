"""Writes the polynomials of the special functions that the StableHLO importer expands.

Run `python tools/special_functions.py > src/formats/stablehlo/import/polynomials.rs`, then
`cargo fmt`. It needs mpmath.
"""

from collections.abc import Callable
from itertools import pairwise

import mpmath as mp

mp.mp.dps = 50
Function = Callable[[mp.mpf], mp.mpf]


def erf_inv_ratio(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = 4 / t - 4
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


def i1e(x: mp.mpf) -> mp.mpf:
    return mp.besseli(1, x) * mp.exp(-x)


# A name, what is fitted, the function, and its intervals in f32 and in f64.
TABLES: list[tuple[str, str, Function, list[float], list[float]]] = [
    (
        "ERF_INV_CENTRE",
        "`erf_inv(x) / x` in `w = -log(1 - x^2)`",
        erf_inv_ratio,
        [0, 5],
        [0, 5],
    ),
    (
        "ERF_INV_TAIL",
        "`erf_inv(x) / x` in `sqrt(w)`",
        lambda s: erf_inv_ratio(s * s),
        [2.2, 4.0],
        [2.2, 3.4, 6.1],
    ),
    (
        "SCALED_ERFC",
        "`erfc(x) exp(x^2) (1 + 2x)` in `4 / (x + 4)`",
        scaled_erfc,
        [0.25, 0.9],
        [0.125, 0.9],
    ),
    (
        "I1E_NEAR",
        "`i1e(x) / x` in `x`",
        lambda x: i1e(x) / x,
        [0, 1, 3, 8],
        [0, 1, 3, 8],
    ),
    (
        "I1E_FAR",
        "`i1e(x) sqrt(x)` in `1 / x`",
        lambda r: i1e(1 / r) / mp.sqrt(r),
        [0, 0.125],
        [0, 0.125],
    ),
]


def fit(function: Function, low: float, high: float, tolerance: float) -> list[mp.mpf]:
    """The shortest truncated Chebyshev series within the relative tolerance, as powers."""
    count = 48
    angles = [mp.pi * (k + 0.5) / count for k in range(count)]
    values = [function((mp.mpf(high) + low + (mp.mpf(high) - low) * mp.cos(a)) / 2) for a in angles]
    series = [2 * mp.fdot(values, [mp.cos(n * a) for a in angles]) / count for n in range(count)]
    series[0] /= 2
    dropped = mp.mpf(0)
    while dropped + abs(series[-1]) < tolerance * min(values):
        dropped += abs(series.pop())
    powers = [mp.mpf(0)] * len(series)
    previous, current = [0, 1], [1]
    for coefficient in series:
        for power, weight in enumerate(current):
            powers[power] += coefficient * weight
        doubled = [0] + [2 * weight for weight in current]
        previous, current = current, [a - b for a, b in zip(doubled, previous + [0, 0])]
    return powers


def pieces(function: Function, ends: list[float], tolerance: float, digits: int) -> str:
    texts = []
    for low, high in pairwise(ends):
        powers = ", ".join(
            repr(float(mp.nstr(c, digits))) for c in fit(function, low, high, tolerance)
        )
        texts.append(f"Piece {{ low: {float(low)}, high: {float(high)}, powers: &[{powers}] }}")
    return f"&[{', '.join(texts)}]"


print("//! Polynomials of special functions, written by tools/special_functions.py.\n")
print("use super::special::{Piece, Table};")
for name, description, function, single, double in TABLES:
    print(f"\n/// {description}.\npub(super) const {name}: Table = Table {{")
    print(f"single: {pieces(function, single, 6e-8, 9)},")
    print(f"double: {pieces(function, double, 1e-16, 20)},\n}};")
