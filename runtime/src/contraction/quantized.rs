//! Elements of one byte that are multiplied as `f32`, each with its widening for every vector.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::f16;

#[cfg(target_arch = "aarch64")]
use super::arm::{from_halves, read};
use super::vector::{Portable, Source};

/// An integer in the low `BITS` of a byte.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Integer<const BITS: i32, const SIGNED: bool>(u8);

/// `f8e5m2`, or else `f8e4m3fn`. Either is widened through the `f16` that has its bits.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Float8<const IS_E5M2: bool>(u8);

/// Where the sign and the other bits of an `f8e4m3fn` lie in that `f16`, whose bias is greater by 8.
const E4M3_BITS: u16 = 0xbf80;
const E4M3_NAN: u16 = 0x3f80;
const E4M3_SCALE: f32 = 256.0;

impl<const BITS: i32, const SIGNED: bool> Source<Portable<f32, 4>> for Integer<BITS, SIGNED> {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Portable<f32, 4> {
        let widen = |byte: u8| match byte << (8 - BITS) {
            high if SIGNED => f32::from(high as i8 >> (8 - BITS)),
            high => f32::from(high >> (8 - BITS)),
        };
        // SAFETY: the caller's promise.
        Portable(unsafe { from.cast::<[u8; 4]>().read() }.map(widen))
    }
}

impl<const IS_E5M2: bool> Source<Portable<f32, 4>> for Float8<IS_E5M2> {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Portable<f32, 4> {
        let widen = |byte: u8| match (i16::from(byte as i8) << 7) as u16 & E4M3_BITS {
            _ if IS_E5M2 => f16::from_bits(u16::from(byte) << 8).to_f32(),
            bits if bits & E4M3_NAN == E4M3_NAN => f32::NAN,
            bits => f16::from_bits(bits).to_f32() * E4M3_SCALE,
        };
        // SAFETY: the caller's promise.
        Portable(unsafe { from.cast::<[u8; 4]>().read() }.map(widen))
    }
}

#[cfg(target_arch = "aarch64")]
impl<const BITS: i32, const SIGNED: bool> Source<float32x4_t> for Integer<BITS, SIGNED> {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> float32x4_t {
        // SAFETY: the caller vouches for the pointer.
        unsafe {
            let words = vreinterpretq_u32_f32(<u8 as Source<float32x4_t>>::load(from));
            let (high, back) = (vshlq_u32(words, vdupq_n_s32(32 - BITS)), vdupq_n_s32(BITS - 32));
            match SIGNED {
                true => vcvtq_f32_s32(vshlq_s32(vreinterpretq_s32_u32(high), back)),
                false => vcvtq_f32_u32(vshlq_u32(high, back)),
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl<const IS_E5M2: bool> Source<float32x4_t> for Float8<IS_E5M2> {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> float32x4_t {
        // SAFETY: the caller vouches for the pointer.
        unsafe {
            let bytes = vcreate_s8(read::<u32>(from).into());
            let halves = vreinterpret_u16_s16(vget_low_s16(vmovl_s8(bytes)));
            if IS_E5M2 {
                return from_halves(vshl_n_u16::<8>(halves));
            }
            let bits = vand_u16(vshl_n_u16::<7>(halves), vdup_n_u16(E4M3_BITS));
            let is_nan = vceq_u16(vand_u16(bits, vdup_n_u16(E4M3_NAN)), vdup_n_u16(E4M3_NAN));
            vmulq_n_f32(from_halves(vorr_u16(bits, is_nan)), E4M3_SCALE)
        }
    }
}

/// Takes intrinsics for the vector of `f32`, and then for one of as many 16-bit lanes.
#[cfg(target_arch = "x86_64")]
macro_rules! sources {
    ($($vector:ty: |$from:ident| $bytes:expr,
       [$to_words:ident, $splat_word:ident, $left:ident, $right:ident, $right_signed:ident, $to_floats:ident],
       [$from_halves:ident, $multiply:ident, $splat:ident],
       [$to_halves:ident, $splat_half:ident, $shift:ident, $and:ident, $or:ident, $equal:ident];)*) => {$(
        impl<const BITS: i32, const SIGNED: bool> Source<$vector> for Integer<BITS, SIGNED> {
            #[inline(always)]
            unsafe fn load($from: *const u8) -> $vector {
                // SAFETY: the caller vouches for the processor and for the pointer.
                unsafe {
                    let spare = $splat_word(32 - BITS);
                    let high = $left($to_words($bytes), spare);
                    $to_floats(if SIGNED { $right_signed(high, spare) } else { $right(high, spare) })
                }
            }
        }

        impl<const IS_E5M2: bool> Source<$vector> for Float8<IS_E5M2> {
            #[inline(always)]
            unsafe fn load($from: *const u8) -> $vector {
                // SAFETY: the caller vouches for the processor and for the pointer.
                unsafe {
                    let halves = $to_halves($bytes);
                    if IS_E5M2 {
                        return $from_halves($shift::<8>(halves));
                    }
                    let (bits, nan) = ($and($shift::<7>(halves), $splat_half(E4M3_BITS as i16)), $splat_half(E4M3_NAN as i16));
                    $multiply($from_halves($or(bits, $equal($and(bits, nan), nan))), $splat(E4M3_SCALE))
                }
            }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
sources! {
    __m256: |from| _mm_loadu_si64(from),
        [_mm256_cvtepu8_epi32, _mm256_set1_epi32, _mm256_sllv_epi32, _mm256_srlv_epi32, _mm256_srav_epi32, _mm256_cvtepi32_ps],
        [_mm256_cvtph_ps, _mm256_mul_ps, _mm256_set1_ps],
        [_mm_cvtepi8_epi16, _mm_set1_epi16, _mm_slli_epi16, _mm_and_si128, _mm_or_si128, _mm_cmpeq_epi16];
    __m512: |from| _mm_loadu_si128(from.cast()),
        [_mm512_cvtepu8_epi32, _mm512_set1_epi32, _mm512_sllv_epi32, _mm512_srlv_epi32, _mm512_srav_epi32, _mm512_cvtepi32_ps],
        [_mm512_cvtph_ps, _mm512_mul_ps, _mm512_set1_ps],
        [_mm256_cvtepi8_epi16, _mm256_set1_epi16, _mm256_slli_epi16, _mm256_and_si256, _mm256_or_si256, _mm256_cmpeq_epi16];
}
