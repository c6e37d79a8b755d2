//! The iterative routines compute in double precision, on a matrix scaled to a size near 1.
//!
//! That halves the code that `faer` instantiates, and keeps every intermediate in range.

use num_complex::{Complex32, Complex64};

use super::schur;
use super::vector::{largest_part, scaled};
use crate::linalg::scalar::Scalar;

/// A type and its counterpart in double precision.
pub(in crate::linalg) trait Widen: Scalar {
    type Wide: Wide;

    fn widen(self) -> Self::Wide;
    fn narrow_part(part: f64) -> Self::Part;

    fn narrow(wide: Self::Wide) -> Self {
        Self::from_parts(Self::narrow_part(wide.re()), Self::narrow_part(wide.im()))
    }
}

macro_rules! widen {
    ($($narrow:ty => $wide:ty),*) => {$(
        impl Widen for $narrow {
            type Wide = $wide;

            fn widen(self) -> $wide {
                <$wide>::from_parts(Scalar::re(self).into(), Scalar::im(self).into())
            }
            fn narrow_part(part: f64) -> Self::Part {
                part as _
            }
        }
    )*};
}
widen!(f32 => f64, f64 => f64, Complex32 => Complex64, Complex64 => Complex64);

/// A type in double precision.
pub(in crate::linalg) trait Wide: Scalar<Part = f64> {
    /// The step of the QR iteration for this type.
    const SWEEP: schur::Sweep<Self>;
}

impl Wide for f64 {
    const SWEEP: schur::Sweep<Self> = schur::real_step;
}

impl Wide for Complex64 {
    const SWEEP: schur::Sweep<Self> = schur::complex_step;
}

/// Divides `a` by a power of two near its largest element, and returns that power. Returns `None`
/// if an element is not finite.
pub(super) fn normalize<W: Wide>(a: &mut [W]) -> Option<f64> {
    if !a.iter().all(|x| x.re().is_finite() && x.im().is_finite()) {
        return None;
    }
    const EXPONENT: u64 = 0x7ff << 52;
    let power = f64::from_bits(largest_part(a).to_bits() & EXPONENT);
    let power = power.clamp(f64::MIN_POSITIVE, 1.0 / f64::MIN_POSITIVE);
    let reciprocal = 1.0 / power;
    a.iter_mut().for_each(|x| *x = scaled(*x, reciprocal));
    Some(power)
}

pub(super) fn widen_into<T: Widen>(wide: &mut [T::Wide], narrow: &[T]) {
    wide.iter_mut().zip(narrow).for_each(|(wide, narrow)| *wide = narrow.widen());
}

/// Rounds `factor * wide` into `narrow`.
pub(super) fn narrow_into<T: Widen>(narrow: &mut [T], wide: &[T::Wide], factor: f64) {
    for (narrow, &wide) in narrow.iter_mut().zip(wide) {
        *narrow = T::narrow(scaled(wide, factor));
    }
}

/// Fills the result of a routine that failed.
pub(super) fn poison<T: Scalar>(result: &mut [T]) {
    result.fill(T::from_parts(num_traits::Float::nan(), num_traits::Float::nan()));
}

/// LAPACK's `info` for an illegal fourth argument, which is how jaxlib reports a matrix that is
/// not finite.
pub(super) const NOT_FINITE: i32 = -4;
/// LAPACK's `info` for an iteration that did not converge.
pub(super) const NO_CONVERGENCE: i32 = 1;
