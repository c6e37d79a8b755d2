//! NEON vectors, and the kernels made of them. Integers travel in float registers.
//!
//! A tile has 6 rows of 4 vectors: 24 sums keep four pipelines busy, and leave 8 registers for operands.
//! An element of `A` multiplies from the first lane of its register. Left to itself, the Rust compiler would
//! copy it to all lanes, which on a Neoverse takes a turn in those pipelines. So the products are assembly.

use std::arch::aarch64::*;
use std::arch::asm;
use std::num::Wrapping;

use half::{bf16, f16};

use super::Scalar;
use super::kernels::{Kernels, entry_points, kernels, single_precision_kernels};
use super::vector::{
    Arithmetic, MAX_LANE_TERMS, Packed, Source, Unchanged, Vector, least_exponent_of,
};
use crate::Extensions;
use crate::features::HAS_QUANTIZED;
use crate::intrinsics::methods;

impl Vector for float32x4_t {
    type Mask = usize;
    const LANES: usize = 4;
    methods! {
        fn zero() -> Self = vdupq_n_f32(0.0);
        fn splat(from: *const u8) -> Self = vdupq_n_f32(read(from));
        fn load(from: *const u8) -> Self = read(from);
        fn store(self, to: *mut u8) = write(to, self);
        fn mask(lanes: usize) -> usize = lanes;
        fn load_masked(from: *const u8, lanes: usize) -> Self = match lanes {
            1 => vsetq_lane_f32::<0>(read(from), Self::zero()),
            2 => vcombine_f32(read(from), vdup_n_f32(0.0)),
            3 => vsetq_lane_f32::<2>(read(from.add(8)), vcombine_f32(read(from), vdup_n_f32(0.0))),
            _ => read(from),
        };
        fn store_masked(self, to: *mut u8, lanes: usize) = match lanes {
            1 => write(to, vgetq_lane_f32::<0>(self)),
            2 => write(to, vget_low_f32(self)),
            3 => {
                write(to, vget_low_f32(self));
                write(to.add(8), vgetq_lane_f32::<2>(self));
            }
            _ => write(to, self),
        };
        fn interleave(self, other: Self) -> [Self; 2] = [vzip1q_f32(self, other), vzip2q_f32(self, other)];
    }
}

impl Vector for float64x2_t {
    type Mask = usize;
    const LANES: usize = 2;
    methods! {
        fn zero() -> Self = vdupq_n_f64(0.0);
        fn splat(from: *const u8) -> Self = vdupq_n_f64(read(from));
        fn load(from: *const u8) -> Self = read(from);
        fn store(self, to: *mut u8) = write(to, self);
        fn mask(lanes: usize) -> usize = lanes;
        fn load_masked(from: *const u8, lanes: usize) -> Self =
            if lanes == 1 { vsetq_lane_f64::<0>(read(from), Self::zero()) } else { read(from) };
        fn store_masked(self, to: *mut u8, lanes: usize) =
            if lanes == 1 { write(to, vgetq_lane_f64::<0>(self)) } else { write(to, self) };
        fn interleave(self, other: Self) -> [Self; 2] = [vzip1q_f64(self, other), vzip2q_f64(self, other)];
    }
}

#[inline(always)]
pub(super) unsafe fn read<T>(from: *const u8) -> T {
    // SAFETY: the caller vouches for the pointer.
    unsafe { from.cast::<T>().read_unaligned() }
}

#[inline(always)]
unsafe fn write<T>(to: *mut u8, value: T) {
    // SAFETY: the caller vouches for the pointer.
    unsafe { to.cast::<T>().write_unaligned(value) }
}

methods! {
    fn bits(x: float32x4_t) -> uint32x4_t = vreinterpretq_u32_f32(x);
    fn floats(x: uint32x4_t) -> float32x4_t = vreinterpretq_f32_u32(x);
    fn add_integers(a: float32x4_t, b: float32x4_t) -> float32x4_t = floats(vaddq_u32(bits(a), bits(b)));
}

/// Widens four `f16`.
#[inline(always)]
pub(super) fn from_halves(halves: uint16x4_t) -> float32x4_t {
    let singles;
    // SAFETY: every aarch64 processor has the instruction, which touches only its two registers.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) singles, in(vreg) halves, options(pure, nomem, nostack));
    }
    singles
}

/// Wrapping 32-bit integers.
struct Integers;
/// Products of bytes, four to a lane, summed in 32 bits.
struct ByteQuads<const SIGNED: bool>;
/// Products of bf16 numbers, two to a lane, summed in f32. The instruction flushes denormals.
struct Bf16Pairs;

/// Each has its sum, and its instruction with the arrangements of the sums, of `B` and of a lane of `A`.
macro_rules! arithmetic {
    ($($name:ty: $vector:ty, $add:ident, $instruction:literal $sums:literal $terms:literal $lane:literal;)*) => {$(
        impl Arithmetic for $name {
            methods! {
                fn add(a: $vector, b: $vector) -> $vector = $add(a, b);
                fn mul_add(a: $vector, b: $vector, sum: $vector) -> $vector =
                    arithmetic!(@ sum, b, a, $instruction $sums $terms $terms);
                fn factor(from: *const u8) -> $vector = <$vector>::load_masked(from, 1);
                fn mul_add_factor(a: $vector, b: $vector, sum: $vector) -> $vector =
                    arithmetic!(@ sum, b, a, $instruction $sums $terms $lane);
            }
        }
    )*};
    (@ $sum:ident, $b:ident, $a:ident, $instruction:literal $sums:literal $terms:literal $factor:literal) => {{
        let mut sum = $sum;
        asm!(
            concat!($instruction, " {:v}.", $sums, ", {:v}.", $terms, ", {:v}.", $factor),
            inout(vreg) sum,
            in(vreg) $b,
            in(vreg) $a,
            options(pure, nomem, nostack, preserves_flags),
        );
        sum
    }};
}
arithmetic! {
    float32x4_t: float32x4_t, vaddq_f32, "fmla" "4s" "4s" "s[0]";
    float64x2_t: float64x2_t, vaddq_f64, "fmla" "2d" "2d" "d[0]";
    Integers: float32x4_t, add_integers, "mla" "4s" "4s" "s[0]";
    ByteQuads<true>: float32x4_t, add_integers, "sdot" "4s" "16b" "4b[0]";
    ByteQuads<false>: float32x4_t, add_integers, "udot" "4s" "16b" "4b[0]";
    Bf16Pairs: float32x4_t, vaddq_f32, "bfdot" "4s" "8h" "2h[0]";
}

impl Packed for float32x4_t {
    type Vector = Self;
}

impl Packed for float64x2_t {
    type Vector = Self;
}

impl Packed for Integers {
    type Vector = float32x4_t;
}

impl<const SIGNED: bool> Packed for ByteQuads<SIGNED> {
    type Vector = float32x4_t;
    const TERMS: usize = 4;
    methods! {
        fn join(terms: [float32x4_t; MAX_LANE_TERMS]) -> float32x4_t = {
            let low = vsliq_n_u32::<8>(bits(terms[0]), bits(terms[1]));
            floats(vsliq_n_u32::<16>(low, vsliq_n_u32::<8>(bits(terms[2]), bits(terms[3]))))
        };
    }
}

impl Packed for Bf16Pairs {
    type Vector = float32x4_t;
    const TERMS: usize = 2;
    methods! {
        fn join(terms: [float32x4_t; MAX_LANE_TERMS]) -> float32x4_t =
            floats(vsriq_n_u32::<16>(bits(terms[1]), bits(terms[0])));
        fn watch(seen: float32x4_t, packed: float32x4_t) -> float32x4_t = {
            let negated = vsubq_u16(vdupq_n_u16(0), vshlq_n_u16::<1>(vreinterpretq_u16_f32(packed)));
            vreinterpretq_f32_u16(vmaxq_u16(vreinterpretq_u16_f32(seen), negated))
        };
        fn least_exponent(seen: float32x4_t) -> u8 = least_exponent_of(vmaxvq_u16(vreinterpretq_u16_f32(seen)));
    }
}

macro_rules! sources {
    ($($narrow:ty: |$from:ident| $load:expr;)*) => {$(
        impl Source<float32x4_t> for $narrow {
            methods! { fn load($from: *const u8) -> float32x4_t = $load; }
        }
    )*};
}
sources! {
    bf16: |from| floats(vshll_n_u16::<16>(read(from)));
    f16: |from| from_halves(read(from));
    i8: |from| vreinterpretq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(read::<u32>(from).into())))));
    u8: |from| floats(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(read::<u32>(from).into())))));
}

entry_points!(neon);
entry_points!(neon_dotprod, "dotprod");
entry_points!(neon_bf16, "bf16");

/// The kernels that sum in `sum`, which is real.
pub(super) fn plain_kernels(sum: Scalar) -> Option<&'static Kernels> {
    Some(match sum {
        Scalar::F32 => single_precision_kernels!(neon, float32x4_t, [1 2 3 4]),
        Scalar::F64 => kernels!(neon, float64x2_t, f64, [1 2 3 4], F64: Unchanged<f64>),
        Scalar::S32 if HAS_QUANTIZED => {
            kernels!(neon, Integers, Wrapping<i32>, [1 2 3 4], S32: Unchanged<i32>, S8: i8, U8: u8)
        }
        _ => return None,
    })
}

/// The kernels that take several terms at a time from operands of these types.
pub(super) fn narrow_kernels(
    extensions: Extensions,
    operands: [Scalar; 2],
) -> Option<&'static Kernels> {
    use Scalar::*;
    Some(match operands {
        [BF16, BF16] if extensions.bf16_products => {
            kernels!(neon_bf16, Bf16Pairs, f32, [1 2 3 4], BF16: bf16)
        }
        [S8, S8] if extensions.integer_products => {
            kernels!(neon_dotprod, ByteQuads<true>, Wrapping<i32>, [1 2 3 4], S8: u8)
        }
        [U8, U8] if extensions.integer_products => {
            kernels!(neon_dotprod, ByteQuads<false>, Wrapping<i32>, [1 2 3 4], U8: u8)
        }
        _ => return None,
    })
}
