//! The vector operations that kernels and packers are written in, and their portable form.

use std::array;
use std::num::Wrapping;

use half::{bf16, f16};
use num_traits::Zero;

/// The most lanes that a [`Vector`] has.
pub(super) const MAX_LANES: usize = 16;

/// A register's worth of elements. Pointers need no alignment.
///
/// Every method of the traits in this file requires that the processor has the vector's
/// instructions, and that the elements it is asked to read or write are in bounds.
pub(super) trait Vector: Copy {
    /// Selects the first lanes.
    type Mask: Copy;
    const LANES: usize;
    const BYTES: usize = size_of::<Self>();
    /// How many such vectors the processor holds.
    const REGISTERS: usize =
        if Self::BYTES == 64 || cfg!(target_arch = "aarch64") { 32 } else { 16 };

    unsafe fn zero() -> Self;
    unsafe fn splat(from: *const u8) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut u8);
    unsafe fn mask(lanes: usize) -> Self::Mask;
    /// Lanes outside the mask are zero.
    unsafe fn load_masked(from: *const u8, mask: Self::Mask) -> Self;
    unsafe fn store_masked(self, to: *mut u8, mask: Self::Mask);
    /// The lanes of `self` and `other` in turn.
    unsafe fn interleave(self, other: Self) -> [Self; 2];
}

/// Transposes the first `LANES` vectors.
///
/// # Safety
/// The processor has the vector's instructions.
#[inline(always)]
pub(super) unsafe fn transpose_square<V: Vector>(square: &mut [V; MAX_LANES]) {
    for _ in 0..V::LANES.ilog2() {
        let before = *square;
        for row in 0..V::LANES / 2 {
            // SAFETY: the caller's promise.
            [square[2 * row], square[2 * row + 1]] =
                unsafe { before[row].interleave(before[row + V::LANES / 2]) };
        }
    }
}

/// The most terms that a packed lane holds.
pub(super) const MAX_LANE_TERMS: usize = 4;

/// What the lanes of a vector mean.
pub(super) trait Arithmetic: Packed {
    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn mul_add(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// One lane of `A`, which is to multiply every lane of `B`.
    #[inline(always)]
    unsafe fn factor(from: *const u8) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { Self::Vector::splat(from) }
    }

    /// [`Self::mul_add`] for a [`Self::factor`].
    #[inline(always)]
    unsafe fn mul_add_factor(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { Self::mul_add(a, b, sum) }
    }

    /// If `A` is [biased](Packed::biased), takes what a term of `B` owes to that from `sum`.
    #[inline(always)]
    unsafe fn remove_bias(sum: Self::Vector, _b: Self::Vector) -> Self::Vector {
        sum
    }
}

/// What the lanes of a packed operand hold.
pub(super) trait Packed {
    type Vector: Vector;
    /// How many consecutive terms of the sum share a lane.
    const TERMS: usize = 1;

    /// Joins the first `TERMS` of these widened vectors.
    #[inline(always)]
    unsafe fn join(terms: [Self::Vector; MAX_LANE_TERMS]) -> Self::Vector {
        terms[0]
    }

    /// Joined terms as they are stored, which for some instructions is with a bias.
    #[inline(always)]
    unsafe fn biased(joined: Self::Vector) -> Self::Vector {
        joined
    }

    /// Notes the smallest magnitude in `packed`, if products flush denormals. `seen` starts as zero.
    ///
    /// It keeps the greatest of `-2 x`, for the 16 bits `x` of each number. Doubling drops the sign, and
    /// negating makes the least magnitude that is not zero the greatest.
    #[inline(always)]
    unsafe fn watch(seen: Self::Vector, _packed: Self::Vector) -> Self::Vector {
        seen
    }

    /// The least biased exponent of the non-zero values that `watch` has seen.
    #[inline(always)]
    unsafe fn least_exponent(_seen: Self::Vector) -> u8 {
        u8::MAX
    }
}

/// [`Packed::least_exponent`], from the greatest of all that was seen.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) fn least_exponent_of(seen: u16) -> u8 {
    if seen == 0 { u8::MAX } else { (seen.wrapping_neg() >> 8) as u8 }
}

/// An operand's element type, which widens to the lanes of `V`.
pub(super) trait Source<V: Vector>: Copy + Default {
    unsafe fn load(from: *const u8) -> V;

    /// Loads fewer elements than a vector has lanes.
    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> V {
        let mut staged = [Self::default(); MAX_LANES];
        // SAFETY: the caller vouches for `count` elements, and `staged` holds a whole vector.
        unsafe {
            from.copy_to_nonoverlapping(staged.as_mut_ptr().cast(), count * size_of::<Self>());
            Self::load(staged.as_ptr().cast())
        }
    }
}

/// An element that is as wide as a lane already.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Unchanged<T>(T);

impl<V: Vector, T: Copy + Default> Source<V> for Unchanged<T> {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(from) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_masked(from, V::mask(count)) }
    }
}

/// A type in which sums are accumulated.
pub(super) trait Number: Copy + Default + Zero + std::ops::Mul<Output = Self> {}

impl<T: Copy + Default + Zero + std::ops::Mul<Output = T>> Number for T {}

/// A vector that the Rust compiler maps to whatever the target has.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Portable<T, const N: usize>(pub [T; N]);

impl<T: Number, const N: usize> Vector for Portable<T, N> {
    type Mask = usize;
    const LANES: usize = N;

    #[inline(always)]
    unsafe fn zero() -> Self {
        Self([T::zero(); N])
    }

    #[inline(always)]
    unsafe fn splat(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self([unsafe { from.cast::<T>().read_unaligned() }; N])
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    #[inline(always)]
    unsafe fn mask(lanes: usize) -> usize {
        lanes
    }

    #[inline(always)]
    unsafe fn load_masked(from: *const u8, lanes: usize) -> Self {
        // SAFETY: only lanes in the mask are read.
        let read = |lane| unsafe { from.cast::<T>().add(lane).read_unaligned() };
        Self(array::from_fn(|lane| if lane < lanes { read(lane) } else { T::zero() }))
    }

    #[inline(always)]
    unsafe fn store_masked(self, to: *mut u8, lanes: usize) {
        for lane in (0..N).filter(|&lane| lane < lanes) {
            // SAFETY: only lanes in the mask are written.
            unsafe { to.cast::<T>().add(lane).write_unaligned(self.0[lane]) }
        }
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        let lane = |index: usize| [self, other][index % 2].0[index / 2];
        [Self(array::from_fn(lane)), Self(array::from_fn(|index| lane(N + index)))]
    }
}

impl<T: Number, const N: usize> Packed for Portable<T, N> {
    type Vector = Self;
}

impl<T: Number, const N: usize> Arithmetic for Portable<T, N> {
    #[inline(always)]
    unsafe fn add(a: Self, b: Self) -> Self {
        Self(array::from_fn(|lane| a.0[lane] + b.0[lane]))
    }

    #[inline(always)]
    unsafe fn mul_add(a: Self, b: Self, sum: Self) -> Self {
        Self(array::from_fn(|lane| a.0[lane] * b.0[lane] + sum.0[lane]))
    }
}

macro_rules! portable_sources {
    ($($narrow:ty => $wide:ty: $widen:expr;)*) => {$(
        impl Source<Portable<$wide, 4>> for $narrow {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Portable<$wide, 4> {
                // SAFETY: the caller's promise.
                Portable(unsafe { from.cast::<[Self; 4]>().read_unaligned() }.map($widen))
            }
        }
    )*};
}
portable_sources! {
    bf16 => f32: bf16::to_f32;
    f16 => f32: f16::to_f32;
    i8 => Wrapping<i32>: |value| Wrapping(value.into());
    u8 => Wrapping<i32>: |value| Wrapping(value.into());
}
