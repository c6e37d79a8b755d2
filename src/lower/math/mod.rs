//! Math functions on f32 and f64 lanes, and on complex numbers made of them.
//!
//! Each is written once, for any lane count, and a lane's result never depends on the other lanes.
//! None calls a library, so all can be part of a leaf function. `docs/operations.md` has their
//! error bounds, which the tests of `element` measure.

mod coefficients;
mod complex;
mod exact;
mod exponential;
mod expr;
mod gamma;
mod logarithm;
mod polynomial;
mod power;
mod quadrant;
mod rounding;
mod slow_units;
mod trigonometric;
mod unbounded;

pub(super) use complex::Complex;
pub(super) use exact::{binade, power_of_two};
pub(super) use exponential::{cosh, erf, exp, exp_of_tail, exp2, expm1, logistic, sinh, tanh};
pub(super) use expr::{Expr, Scope};
pub(super) use gamma::{digamma, lgamma};
pub(super) use logarithm::{acosh, asinh, atanh, log, log1p, log2};
pub(super) use power::{cbrt, pow, small_power};
pub(super) use rounding::{remainder, round_half_away};
pub(super) use slow_units::{divide_tiny, sqrt_by_steps};
pub(super) use trigonometric::{acos, asin, atan2, cos, sin, tan};
