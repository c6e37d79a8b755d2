"""Fits the polynomials of src/lower/math and prints them, with its other constants, as Rust.

    python tools/fit_polynomials.py > src/lower/math/coefficients.rs && cargo fmt

Needs mpmath. Each fit minimizes the greatest weighted error (Remez's exchange on a grid). The
coefficients are rounded one at a time, and those that remain are fitted again to absorb the rounding.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.prec = 400
Function = Callable[[mp.mpf], mp.mpf]
SINGLE, DOUBLE = 24, 53
GRID = 300


@dataclass(frozen=True)
class Fit:
    """A polynomial for `target` on an interval. `weight` turns its error into the result's relative error."""

    name: str
    summary: str
    target: Function
    weight: Function
    single: tuple[float, float, int] | None  # the interval's ends, and the number of coefficients
    double: tuple[float, float, int] | None


def rounded(value: mp.mpf, bits: int) -> mp.mpf:
    with mp.workprec(bits):
        return +value


def alternating_peaks(errors: list[mp.mpf], count: int) -> list[int]:
    """The positions of at most `count` large errors whose signs alternate."""
    peaks: list[int] = []
    for i, error in enumerate(errors):
        if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(rows: list[list[mp.mpf]], values: list[mp.mpf]) -> list[mp.mpf]:
    """The combination of the columns of `rows` whose greatest distance from `values` is least."""
    count = len(rows[0])
    peaks = [(2 * i + 1) * len(rows) // (2 * count + 3) for i in range(count + 1)]
    best, least = [mp.mpf(0)] * count, max(map(abs, values))
    for _ in range(30):
        system = mp.matrix([[*rows[p], (-1) ** i] for i, p in enumerate(peaks)])
        *solution, level = mp.lu_solve(system, [values[p] for p in peaks])
        errors = [mp.fdot(row, solution) - value for row, value in zip(rows, values)]
        worst = max(map(abs, errors))
        if worst < least:
            best, least = solution, worst
        peaks = alternating_peaks(errors, count + 1)
        if len(peaks) <= count or worst < 1.02 * abs(level):
            break
    return best


def polynomial(
    fit: Fit, low: float, high: float, count: int, bits: int
) -> tuple[list[mp.mpf], mp.mpf]:
    """Coefficients of `bits` bits from the constant term up, and their error in units of 2^-bits."""
    points = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID)) ** 2 for i in range(GRID)]
    weights = [abs(fit.weight(x)) for x in points]
    values = [w * fit.target(x) for x, w in zip(points, weights)]
    rows = [[w * x**j for j in range(count)] for x, w in zip(points, weights)]
    coefficients = [mp.mpf(0)] * count

    def residuals() -> list[mp.mpf]:
        return [value - mp.fdot(row, coefficients) for row, value in zip(rows, values)]

    for k in range(count):
        # Dividing by the sign of x^k keeps the errors alternating on an interval around zero.
        signs = [mp.sign(x) ** k for x in points]
        free = [[s * term for term in row[k:]] for row, s in zip(rows, signs)]
        for j, change in enumerate(remez(free, [s * r for s, r in zip(signs, residuals())])):
            coefficients[k + j] += change
        coefficients[k] = rounded(coefficients[k], bits)
    return coefficients, max(map(abs, residuals())) * 2**bits


def pieces(value: mp.mpf, widths: list[int]) -> list[mp.mpf]:
    """Positive numbers with the given counts of significant bits that add up to nearly `value`."""
    result: list[mp.mpf] = []
    for width in widths:
        result.append(mp.fsub(value, mp.fsum(result), prec=width, rounding="d"))
    return result


def single_literal(value: mp.mpf) -> str:
    texts = (f"{float(value):.{digits}e}" for digits in range(9))
    return repr(
        float(
            next(t for t in texts if struct.pack("f", float(t)) == struct.pack("f", float(value)))
        )
    )


def print_table(name: str, summary: str, single: list[mp.mpf], double: list[mp.mpf]) -> None:
    print(f"\n/// {summary}\npub(super) const {name}: Table = Table {{")
    print(f"    single: &[{', '.join(map(single_literal, single))}],")
    print(f"    double: &[{', '.join(repr(float(c)) for c in double)}],\n}};")


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_tail(name: str, text: str, function: Function, end: float, counts: tuple[int, int]) -> Fit:
    target = of_square(lambda x: (function(x) - x) / x**3)
    weight = of_square(lambda x: x**3 / function(x))
    return Fit(
        name,
        f"`{text}(x) = x + x^3 P(x^2)`",
        target,
        weight,
        (0, end**2, counts[0]),
        (0, end**2, counts[1]),
    )


HALF_LN2 = 0.3467
QUARTER_PI = 0.8  # with room for a quadrant that was rounded the wrong way
ATANH_END = 0.1716**2
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)

FITS = [
    Fit(
        "EXP",
        "`exp(x) = 1 + x + x^2 P(x)`",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.exp(x),
        (-HALF_LN2, HALF_LN2, 5),
        (-HALF_LN2, HALF_LN2, 10),
    ),
    Fit(
        "EXPM1",
        "`expm1(x) = x + x^2 P(x)`",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        (-HALF_LN2, HALF_LN2, 6),
        (-HALF_LN2, HALF_LN2, 11),
    ),
    Fit(
        "COTH",
        "`x coth(x) = 1 + x^2 P(x^2)`",
        of_square(lambda x: (x * mp.coth(x) - 1) / x**2),
        lambda z: z,
        (0, HALF_LN2**2 / 4, 2),
        (0, HALF_LN2**2 / 4, 5),
    ),
    odd_tail("SINH", "sinh", mp.sinh, 1, (3, 7)),
    Fit(
        "LOG",
        "`log(1 + x) = x + x^2 P(x)`",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        (-0.293, 0.4143, 8),
        None,
    ),
    Fit(
        "LOG_RATIO",
        "`log((1 + x) / (1 - x)) = 2 x + x^3 P(x^2)`",
        of_square(lambda x: 2 * (mp.atanh(x) - x) / x**3),
        lambda z: z / 2,
        None,
        (0, ATANH_END, 7),
    ),
    Fit(
        "LOG_RATIO_TAIL",
        "`log((1 + x) / (1 - x)) = 2 x + 2/3 x^3 + x^5 P(x^2)`",
        of_square(lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5),
        lambda z: z * z / 2,
        (0, ATANH_END, 3),
        (0, ATANH_END, 7),
    ),
    Fit(
        "CBRT",
        "`cbrt(x) = P(x)`, a first guess",
        mp.cbrt,
        lambda x: 1 / mp.cbrt(x),
        (0.707, 1.415, 5),
        (0.707, 1.415, 5),
    ),
    odd_tail("SIN", "sin", mp.sin, QUARTER_PI, (3, 6)),
    Fit(
        "COS",
        "`cos(x) = 1 + x^2 P(x^2)`",
        of_square(lambda x: (mp.cos(x) - 1) / x**2),
        of_square(lambda x: x**2 / mp.cos(x)),
        (0, QUARTER_PI**2, 4),
        (0, QUARTER_PI**2, 7),
    ),
    odd_tail("ASIN", "asin", mp.asin, 0.5, (5, 12)),
    odd_tail("ATAN", "atan", mp.atan, 1, (9, 20)),
    Fit(
        "ERF",
        "`erf(x) = x + x P(x^2)`",
        of_square(lambda x: mp.erf(x) / x - 1),
        of_square(lambda x: x / mp.erf(x)),
        (0, 1, 7),
        (0, 1, 12),
    ),
    Fit(
        "LOG_ERFC",
        "`erf(1 + x) = 1 - exp(P(x))`",
        lambda x: mp.log(mp.erfc(1 + x)),
        lambda x: mp.erfc(1 + x),
        None,
        (0, 5, 17),
    ),
    Fit(
        "ERFC_ROOT",
        "`erf(1 + x) = 1 - P(x)^8`",
        lambda x: mp.root(mp.erfc(1 + x), 8),
        lambda x: 8 * mp.root(mp.erfc(1 + x), 8) ** 7,
        (0, 3, 7),
        None,
    ),
    Fit(
        "EXP2",
        "`exp2(x) = 1 + x P(x)`",
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
        (-0.5, 0.5, 6),
        (-0.5, 0.5, 11),
    ),
    Fit(
        "SINC",
        "`sin(pi x) / pi = x + x^3 P(x^2)`",
        of_square(lambda x: (mp.sinpi(x) / mp.pi - x) / x**3),
        of_square(lambda x: mp.pi * x**3 / mp.sinpi(x)),
        None,
        (0, 0.25, 8),
    ),
    Fit(
        "LGAMMA",
        "`lgamma(2 + x) = (1 + x) x P(x)`",
        lambda x: mp.loggamma(2 + x) / (x * (1 + x)),
        lambda x: x * (1 + x) / mp.loggamma(2 + x),
        None,
        (-1, 1, 28),
    ),
    Fit(
        "LGAMMA_FAR",
        "`lgamma(1 / x) = (1/2 - 1 / x) log(x) - 1 / x + log(2 pi) / 2 + x P(x^2)`",
        of_square(
            lambda x: (
                (mp.loggamma(1 / x) - (0.5 - 1 / x) * mp.log(x) + 1 / x - mp.log(2 * mp.pi) / 2) / x
            )
        ),
        of_square(lambda x: x / mp.loggamma(1 / x)),
        None,
        (0, 1 / 64, 5),
    ),
    Fit(
        "DIGAMMA",
        "`digamma(2 + x) = (2 + x - root) P(x)`",
        lambda x: mp.digamma(2 + x) / (2 + x - DIGAMMA_ROOT),
        lambda x: (2 + x - DIGAMMA_ROOT) / mp.digamma(2 + x),
        None,
        (-1, 1, 30),
    ),
    Fit(
        "DIGAMMA_FAR",
        "`digamma(1 / x) = -log(x) - x / 2 + x^2 P(x^2)`",
        of_square(lambda x: (mp.digamma(1 / x) + mp.log(x) + x / 2) / x**2),
        of_square(lambda x: x**2 / mp.digamma(1 / x)),
        None,
        (0, 1 / 64, 6),
    ),
]

SPLITS = [
    (
        "LN_2",
        "log(2), with a first piece whose product with any exponent is exact.",
        mp.log(2),
        [15, 24],
        [42, 53],
    ),
    ("HALF_PI", "pi / 2.", mp.pi / 2, [24] * 3, [53] * 3),
    (
        "HALF_PI_SHORT",
        "pi / 2, in pieces whose products with an integer of 8 (f32) or 20 (f64) bits are exact.",
        mp.pi / 2,
        [16, 16, 16, 24],
        [33, 33, 33, 53],
    ),
    ("TWO_THIRDS", "2 / 3.", mp.mpf(2) / 3, [24] * 2, [53] * 2),
    ("DIGAMMA_ROOT", "The positive zero of digamma, less 1.", DIGAMMA_ROOT - 1, [], [53] * 2),
]


def main() -> None:
    print(
        "//! Constants of the math functions. Generated by `tools/fit_polynomials.py`; do not edit."
    )
    print(
        "//!\n//! An error is that of the fit alone, relative to the function, in units of 2^-24 or 2^-53."
    )
    print(
        "//! The pieces of a constant are all positive, which keeps the signs of zeros and infinities."
    )
    print(
        '#![expect(clippy::approx_constant, reason = "the pieces of a constant begin with its digits")]'
    )
    print("\nuse super::polynomial::Table;")
    for fit in FITS:
        tables, notes = [], []
        for label, bits, domain in [("f32", SINGLE, fit.single), ("f64", DOUBLE, fit.double)]:
            coefficients: list[mp.mpf] = []
            if domain:
                coefficients, error = polynomial(fit, *domain, bits)
                notes.append(
                    f"\n/// In {label}, P is off by {float(error):.2g} on [{domain[0]:.3g}, {domain[1]:.3g}]."
                )
            tables.append(coefficients)
        print_table(fit.name, f"{fit.summary}.{''.join(notes)}", *tables)
    for name, summary, value, single, double in SPLITS:
        print_table(name, summary, pieces(value, single), pieces(value, double))
    with mp.workprec(1400):
        digits = int(mp.ldexp(2 / mp.pi, 8 * 152)).to_bytes(168, "little")
    print("\n/// 2 / pi as a little-endian number with 152 bytes after the point and 16 before it.")
    print(f"pub(super) static TWO_OVER_PI: [u8; 168] = [{', '.join(f'{b:#04x}' for b in digits)}];")


if __name__ == "__main__":
    main()
