//! AVX2 and AVX-512 vectors, and the kernels made of them. Integers travel in float registers.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::num::Wrapping;

use half::{bf16, f16};

use super::Scalar;
use super::kernels::{Kernels, entry_points, kernels, single_precision_kernels};
use super::vector::{
    Arithmetic, MAX_LANE_TERMS, Packed, Source, Unchanged, Vector, least_exponent_of,
};
use crate::features::HAS_QUANTIZED;
use crate::intrinsics::methods;
use crate::{InstructionSet, Processor};

impl Vector for __m512 {
    type Mask = __mmask16;
    const LANES: usize = 16;
    methods! {
        fn zero() -> Self = _mm512_setzero_ps();
        fn splat(from: *const u8) -> Self = _mm512_set1_ps(from.cast::<f32>().read_unaligned());
        fn load(from: *const u8) -> Self = _mm512_loadu_ps(from.cast());
        fn store(self, to: *mut u8) = _mm512_storeu_ps(to.cast(), self);
        fn mask(lanes: usize) -> u16 = _bzhi_u32(!0, lanes as u32) as u16;
        fn load_masked(from: *const u8, mask: u16) -> Self = _mm512_maskz_loadu_ps(mask, from.cast());
        fn store_masked(self, to: *mut u8, mask: u16) = _mm512_mask_storeu_ps(to.cast(), mask, self);
        fn interleave(self, other: Self) -> [Self; 2] = {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_ps(self, low, other), _mm512_permutex2var_ps(self, high, other)]
        };
    }
}

impl Vector for __m512d {
    type Mask = __mmask8;
    const LANES: usize = 8;
    methods! {
        fn zero() -> Self = _mm512_setzero_pd();
        fn splat(from: *const u8) -> Self = _mm512_set1_pd(from.cast::<f64>().read_unaligned());
        fn load(from: *const u8) -> Self = _mm512_loadu_pd(from.cast());
        fn store(self, to: *mut u8) = _mm512_storeu_pd(to.cast(), self);
        fn mask(lanes: usize) -> u8 = _bzhi_u32(!0, lanes as u32) as u8;
        fn load_masked(from: *const u8, mask: u8) -> Self = _mm512_maskz_loadu_pd(mask, from.cast());
        fn store_masked(self, to: *mut u8, mask: u8) = _mm512_mask_storeu_pd(to.cast(), mask, self);
        fn interleave(self, other: Self) -> [Self; 2] = {
            let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
            let high = _mm512_add_epi64(low, _mm512_set1_epi64(4));
            [_mm512_permutex2var_pd(self, low, other), _mm512_permutex2var_pd(self, high, other)]
        };
    }
}

impl Vector for __m256 {
    type Mask = __m256i;
    const LANES: usize = 8;
    methods! {
        fn zero() -> Self = _mm256_setzero_ps();
        fn splat(from: *const u8) -> Self = _mm256_set1_ps(from.cast::<f32>().read_unaligned());
        fn load(from: *const u8) -> Self = _mm256_loadu_ps(from.cast());
        fn store(self, to: *mut u8) = _mm256_storeu_ps(to.cast(), self);
        fn mask(lanes: usize) -> __m256i =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        fn load_masked(from: *const u8, mask: __m256i) -> Self = _mm256_maskload_ps(from.cast(), mask);
        fn store_masked(self, to: *mut u8, mask: __m256i) = _mm256_maskstore_ps(to.cast(), mask, self);
        fn interleave(self, other: Self) -> [Self; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(self, other), _mm256_unpackhi_ps(self, other));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        };
    }
}

impl Vector for __m256d {
    type Mask = __m256i;
    const LANES: usize = 4;
    methods! {
        fn zero() -> Self = _mm256_setzero_pd();
        fn splat(from: *const u8) -> Self = _mm256_set1_pd(from.cast::<f64>().read_unaligned());
        fn load(from: *const u8) -> Self = _mm256_loadu_pd(from.cast());
        fn store(self, to: *mut u8) = _mm256_storeu_pd(to.cast(), self);
        fn mask(lanes: usize) -> __m256i = __m256::mask(2 * lanes);
        fn load_masked(from: *const u8, mask: __m256i) -> Self = _mm256_maskload_pd(from.cast(), mask);
        fn store_masked(self, to: *mut u8, mask: __m256i) = _mm256_maskstore_pd(to.cast(), mask, self);
        fn interleave(self, other: Self) -> [Self; 2] = {
            let (low, high) = (_mm256_unpacklo_pd(self, other), _mm256_unpackhi_pd(self, other));
            [_mm256_permute2f128_pd::<0x20>(low, high), _mm256_permute2f128_pd::<0x31>(low, high)]
        };
    }
}

macro_rules! float_arithmetic {
    ($($vector:ty: $add:ident, $mul_add:ident;)*) => {$(
        impl Packed for $vector {
            type Vector = Self;
        }

        impl Arithmetic for $vector {
            methods! {
                fn add(a: Self, b: Self) -> Self = $add(a, b);
                fn mul_add(a: Self, b: Self, sum: Self) -> Self = $mul_add(a, b, sum);
            }
        }
    )*};
}
float_arithmetic! {
    __m512: _mm512_add_ps, _mm512_fmadd_ps;
    __m512d: _mm512_add_pd, _mm512_fmadd_pd;
    __m256: _mm256_add_ps, _mm256_fmadd_ps;
    __m256d: _mm256_add_pd, _mm256_fmadd_pd;
}

/// Wrapping 32-bit integers.
struct Integers<V>(V);
/// Products of 16-bit integers, two to a lane, summed in 32 bits.
struct ShortPairs<V>(V);

macro_rules! integer_arithmetic {
    ($($vector:ty: $bits:ident, $float:ident, $add:ident, $multiply:ident, $multiply_pairs:ident,
       $shift:ident, $blend:expr;)*) => {$(
        impl Packed for Integers<$vector> {
            type Vector = $vector;
        }

        impl Arithmetic for Integers<$vector> {
            methods! {
                fn add(a: $vector, b: $vector) -> $vector = $float($add($bits(a), $bits(b)));
                fn mul_add(a: $vector, b: $vector, sum: $vector) -> $vector =
                    Self::add($float($multiply($bits(a), $bits(b))), sum);
            }
        }

        impl Packed for ShortPairs<$vector> {
            type Vector = $vector;
            const TERMS: usize = 2;
            methods! {
                fn join(terms: [$vector; MAX_LANE_TERMS]) -> $vector =
                    $float($blend($bits(terms[0]), $shift::<16>($bits(terms[1]))));
            }
        }

        impl Arithmetic for ShortPairs<$vector> {
            methods! {
                fn add(a: $vector, b: $vector) -> $vector = Integers::<$vector>::add(a, b);
                fn mul_add(a: $vector, b: $vector, sum: $vector) -> $vector =
                    Self::add($float($multiply_pairs($bits(a), $bits(b))), sum);
            }
        }
    )*};
}
integer_arithmetic! {
    __m512: _mm512_castps_si512, _mm512_castsi512_ps, _mm512_add_epi32, _mm512_mullo_epi32,
        _mm512_madd_epi16, _mm512_slli_epi32, join_halves;
    __m256: _mm256_castps_si256, _mm256_castsi256_ps, _mm256_add_epi32, _mm256_mullo_epi32,
        _mm256_madd_epi16, _mm256_slli_epi32, _mm256_blend_epi16::<0xaa>;
}

methods! {
    fn join_halves(low: __m512i, high: __m512i) -> __m512i = _mm512_mask_blend_epi16(0xaaaa_aaaa, low, high);
}

/// Bytes, four to a lane.
pub(super) struct ByteQuads;

impl Packed for ByteQuads {
    type Vector = __m512;
    const TERMS: usize = 4;
    methods! {
        fn join(terms: [__m512; MAX_LANE_TERMS]) -> __m512 = {
            let [a, b, c, d] = transmute::<[__m512; 4], [__m512i; 4]>(terms);
            let low = _mm512_or_si512(a, _mm512_slli_epi32::<8>(b));
            let high = _mm512_or_si512(_mm512_slli_epi32::<16>(c), _mm512_slli_epi32::<24>(d));
            _mm512_castsi512_ps(_mm512_or_si512(low, high))
        };
    }
}

/// [`ByteQuads`] with the top bit of each flipped.
struct FlippedQuads;

impl Packed for FlippedQuads {
    type Vector = __m512;
    const TERMS: usize = 4;
    methods! {
        fn join(terms: [__m512; MAX_LANE_TERMS]) -> __m512 = ByteQuads::join(terms);
        fn biased(joined: __m512) -> __m512 = _mm512_xor_ps(joined, _mm512_castsi512_ps(_mm512_set1_epi8(i8::MIN)));
    }
}

/// Products of [`ByteQuads`] of one signedness, summed in 32 bits.
///
/// The instruction multiplies unsigned bytes by signed ones. Packing `A` as [`FlippedQuads`] gives it the
/// other signedness, and a bias of 128 or -128. That times the sum of a column of `B` is taken off beforehand.
struct BiasedQuads<const SIGNED: bool>;

impl<const SIGNED: bool> Packed for BiasedQuads<SIGNED> {
    type Vector = __m512;
    const TERMS: usize = 4;
    methods! { fn join(terms: [__m512; MAX_LANE_TERMS]) -> __m512 = ByteQuads::join(terms); }
}

impl<const SIGNED: bool> Arithmetic for BiasedQuads<SIGNED> {
    methods! {
        fn add(a: __m512, b: __m512) -> __m512 = Integers::<__m512>::add(a, b);
        fn mul_add(a: __m512, b: __m512, sum: __m512) -> __m512 = {
            let (unsigned, signed) = if SIGNED { (a, b) } else { (b, a) };
            let (unsigned, signed) = (_mm512_castps_si512(unsigned), _mm512_castps_si512(signed));
            _mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(sum), unsigned, signed))
        };
        fn remove_bias(sum: __m512, b: __m512) -> __m512 = {
            let owed = Self::mul_add(FlippedQuads::biased(__m512::zero()), b, __m512::zero());
            _mm512_castsi512_ps(_mm512_sub_epi32(_mm512_castps_si512(sum), _mm512_castps_si512(owed)))
        };
    }
}

/// Products of bf16 numbers, two to a lane, summed in f32. The instruction flushes denormals.
pub(super) struct Bf16Pairs;

impl Arithmetic for Bf16Pairs {
    methods! {
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn mul_add(a: __m512, b: __m512, sum: __m512) -> __m512 =
            _mm512_dpbf16_ps(sum, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b));
    }
}

impl Packed for Bf16Pairs {
    type Vector = __m512;
    const TERMS: usize = 2;
    methods! {
        fn join(terms: [__m512; MAX_LANE_TERMS]) -> __m512 =
            _mm512_or_ps(_mm512_castsi512_ps(_mm512_srli_epi32::<16>(_mm512_castps_si512(terms[0]))), terms[1]);
        fn watch(seen: __m512, packed: __m512) -> __m512 = {
            let doubled = _mm512_slli_epi16::<1>(_mm512_castps_si512(packed));
            let negated = _mm512_sub_epi16(_mm512_setzero_si512(), doubled);
            _mm512_castsi512_ps(_mm512_max_epu16(_mm512_castps_si512(seen), negated))
        };
        fn least_exponent(seen: __m512) -> u8 =
            least_exponent_of(transmute::<__m512, [u16; 32]>(seen).into_iter().fold(0, u16::max));
    }
}

macro_rules! sources {
    ($($narrow:ty => $vector:ty: |$from:ident| $load:expr;)*) => {$(
        impl Source<$vector> for $narrow {
            methods! { fn load($from: *const u8) -> $vector = $load; }
        }
    )*};
}
sources! {
    bf16 => __m512: |from|
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))));
    f16 => __m512: |from| _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
    i8 => __m512: |from| _mm512_castsi512_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())));
    u8 => __m512: |from| _mm512_castsi512_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())));
    bf16 => __m256: |from|
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))));
    f16 => __m256: |from| _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
    i8 => __m256: |from| _mm256_castsi256_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
    u8 => __m256: |from| _mm256_castsi256_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

entry_points!(avx2, "avx2,fma,f16c,bmi2");
entry_points!(avx512, "avx512f,avx512bw,avx512dq,avx512vl,bmi2");
entry_points!(avx512_vnni, "avx512f,avx512bw,avx512dq,avx512vl,bmi2,avx512vnni");
entry_points!(avx512_bf16, "avx512f,avx512bw,avx512dq,avx512vl,bmi2,avx512bf16");

/// The kernels that sum in `sum`, which is real.
pub(super) fn plain_kernels(isa: InstructionSet, sum: Scalar) -> Option<&'static Kernels> {
    use {InstructionSet::*, Scalar::*};
    Some(match (isa, sum) {
        (Avx512, F32) => {
            single_precision_kernels!(avx512, __m512, [1 2 3 4])
        }
        (Avx512, F64) => kernels!(avx512, __m512d, f64, [1 2 3 4], F64: Unchanged<f64>),
        (Avx512, S32) if HAS_QUANTIZED => {
            kernels!(avx512, Integers<__m512>, Wrapping<i32>, [1 2 3 4], S32: Unchanged<i32>, S8: i8, U8: u8)
        }
        (Avx2, F32) => {
            single_precision_kernels!(avx2, __m256, [1 2])
        }
        (Avx2, F64) => kernels!(avx2, __m256d, f64, [1 2], F64: Unchanged<f64>),
        (Avx2, S32) if HAS_QUANTIZED => {
            kernels!(avx2, Integers<__m256>, Wrapping<i32>, [1 2], S32: Unchanged<i32>, S8: i8, U8: u8)
        }
        _ => return None,
    })
}

/// Plain kernels with wider panels, whose sums fit the registers only for one or two rows.
pub(super) fn wide_kernels(isa: InstructionSet, sum: Scalar) -> Option<&'static Kernels> {
    use {InstructionSet::*, Scalar::*};
    Some(match (isa, sum) {
        (Avx2, F32) => {
            single_precision_kernels!(avx2, __m256, [1 2 3 4])
        }
        (Avx2, F64) => kernels!(avx2, __m256d, f64, [1 2 3 4], F64: Unchanged<f64>),
        _ => return None,
    })
}

/// The kernels that take several terms at a time from operands of these types.
pub(super) fn narrow_kernels(
    processor: &Processor,
    operands: [Scalar; 2],
) -> Option<&'static Kernels> {
    use {InstructionSet::*, Scalar::*};
    let extensions = processor.extensions;
    Some(match (processor.instruction_set, operands) {
        // Where the matrix unit is, this instruction is slower than two plain ones.
        (Avx512, [BF16, BF16]) if extensions.matrix_unit => return None,
        (Avx512, [BF16, BF16]) if extensions.bf16_products => {
            kernels!(avx512_bf16, Bf16Pairs, f32, [1 2 3 4], BF16: bf16)
        }
        (Avx512, [S8, S8]) if extensions.integer_products => {
            &const {
                with_flipped_rows(
                    kernels!(avx512_vnni, BiasedQuads<true>, Wrapping<i32>, [1 2 3 4], S8: u8),
                )
            }
        }
        (Avx512, [U8, U8]) if extensions.integer_products => {
            &const {
                with_flipped_rows(
                    kernels!(avx512_vnni, BiasedQuads<false>, Wrapping<i32>, [1 2 3 4], U8: u8),
                )
            }
        }
        (Avx512, [S8 | U8, S8 | U8]) => {
            kernels!(avx512, ShortPairs<__m512>, Wrapping<i32>, [1 2 3 4], S8: i8, U8: u8)
        }
        (Avx2, [S8 | U8, S8 | U8]) => {
            kernels!(avx2, ShortPairs<__m256>, Wrapping<i32>, [1 2], S8: i8, U8: u8)
        }
        _ => return None,
    })
}

const fn with_flipped_rows(kernels: &Kernels) -> Kernels {
    Kernels { pack_rows: Some(avx512_vnni::pack::<FlippedQuads, u8>), ..*kernels }
}
