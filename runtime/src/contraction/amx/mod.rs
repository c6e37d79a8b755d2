//! Products of bf16 or of bytes on Intel's matrix unit, AMX, whose registers hold 16 rows of 16 lanes.
//!
//! It flushes denormals, so its packers watch for them.

mod pack;

use std::arch::asm;
use std::arch::x86_64::*;
use std::num::Wrapping;
use std::sync::LazyLock;

use half::bf16;

use self::pack::{SLAB_BYTES, pack_columns, pack_rows};
use super::Scalar;
use super::kernels::{self, Kernels, MatrixUnit};
use super::microkernel::{Lookahead, Panel};
use super::vector::{Number, Packed, Source, Vector};
use super::x86::{Bf16Pairs, ByteQuads};

/// The rows of a register, and the lanes of each row.
const SIDE: usize = 16;
const LANE_BYTES: usize = 4;
const VECTOR_BYTES: usize = SIDE * LANE_BYTES;
/// Two registers by two hold the sums. The other four hold the operands.
const ROWS: usize = 2 * SIDE;

/// A type of both operands.
trait Operand {
    const SCALAR: Scalar;
    /// The type as it is packed, where a sign means nothing.
    type Bits: Source<__m512>;
    type Packed: Packed<Vector = __m512>;
    type Sum: Number;
}

macro_rules! operands {
    ($($operand:ty: $scalar:ident, $bits:ty, $packed:ty, $sum:ty;)*) => {$(
        impl Operand for $operand {
            const SCALAR: Scalar = Scalar::$scalar;
            type Bits = $bits;
            type Packed = $packed;
            type Sum = $sum;
        }
    )*};
}
operands! {
    bf16: BF16, bf16, Bf16Pairs, f32;
    i8: S8, u8, ByteQuads, Wrapping<i32>;
    u8: U8, u8, ByteQuads, Wrapping<i32>;
}

/// The kernels for operands of these types, if the unit takes them.
pub(super) fn kernels(operands: [Scalar; 2]) -> Option<&'static Kernels> {
    Some(match operands {
        [Scalar::BF16, Scalar::BF16] => kernels_of::<bf16>(),
        [Scalar::S8, Scalar::S8] => kernels_of::<i8>(),
        [Scalar::U8, Scalar::U8] => kernels_of::<u8>(),
        _ => return None,
    })
}

fn kernels_of<T: Operand>() -> &'static Kernels {
    &const {
        Kernels {
            lanes: SIDE,
            lane_bytes: LANE_BYTES,
            terms_per_lane: T::Packed::TERMS,
            multiply: &[[multiply::<T, 1>; 3], [multiply::<T, 2>; 3]],
            packers: &[(T::SCALAR, pack_columns::<T::Packed, T::Bits>)],
            pack_rows: Some(pack_rows::<T::Packed, T::Bits>),
            scatter: kernels::scatter::<T::Sum>,
            store_transposed: None,
            accumulate: kernels::accumulate::<T::Sum>,
            inner_products: None,
            matrix_unit: Some(MatrixUnit { rows: ROWS, steps: SIDE, configured }),
        }
    }
}

/// Whether the processor has the unit, and Linux lets this process use it.
pub(crate) fn is_usable() -> bool {
    static IS_USABLE: LazyLock<bool> = LazyLock::new(|| {
        const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        const ARCH_REQ_XCOMP_PERM: usize = 0x1023;
        const XFEATURE_XTILEDATA: usize = 18;
        __cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8
            // SAFETY: the call takes no pointer.
            && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
    });
    *IS_USABLE
}

/// Does `work` with every register at its full size, and then spares the system from saving them.
unsafe fn configured(work: &mut dyn FnMut()) {
    // Byte 0 chooses the palette. Bytes a row follow from 16, as 16-bit numbers, and rows from 48.
    let mut configuration = [0u8; 64];
    configuration[0] = 1;
    for register in 0..8 {
        configuration[16 + 2 * register] = VECTOR_BYTES as u8;
        configuration[48 + register] = SIDE as u8;
    }
    // SAFETY: the caller vouches for the unit. The compiler keeps nothing in its registers.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) configuration.as_ptr(), options(nostack, readonly));
        work();
        asm!("tilerelease", options(nostack, nomem));
    }
}

/// Evenly spaced rows of vectors.
#[derive(Clone, Copy)]
struct Strided {
    start: *mut u8,
    stride: isize,
}

impl Strided {
    fn of<const N: usize>(rows: &mut [[__m512; 2]; N]) -> Self {
        Self { start: rows.as_mut_ptr().cast(), stride: 2 * VECTOR_BYTES as isize }
    }

    fn at(self, row: usize, vector: usize) -> *mut u8 {
        self.start.wrapping_offset(row as isize * self.stride).wrapping_add(vector * VECTOR_BYTES)
    }
}

/// An instruction on a register and on 16 rows of memory, from the given row and vector on.
macro_rules! with_memory {
    ($instruction:literal, $memory:expr, $row:expr, $vector:expr) => {
        asm!($instruction, in(reg) $memory.at($row, $vector), in(reg) $memory.stride, options(nostack))
    };
}

/// Adds to the first of three registers the product of the others.
macro_rules! add_product {
    ($operand:ty, $registers:literal) => {
        match <$operand>::SCALAR {
            Scalar::BF16 => asm!(concat!("tdpbf16ps ", $registers), options(nostack)),
            Scalar::S8 => asm!(concat!("tdpbssd ", $registers), options(nostack)),
            _ => asm!(concat!("tdpbuud ", $registers), options(nostack)),
        }
    };
}

/// Computes a panel of at most [`ROWS`] rows, inside [`configured`].
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2")]
unsafe fn multiply<T: Operand, const VECTORS: usize>(panel: &Panel, lookahead: &mut Lookahead) {
    let rows = panel.c_rows;
    let is_whole = VECTORS == 2 && panel.last_lanes == SIDE && rows.len() == ROWS;
    let stride = rows.get(1).map_or(0, |second| second - rows[0]);
    // SAFETY: the caller's promise. Only whole registers go straight to the result.
    unsafe {
        if is_whole && rows.windows(2).fold(true, |even, pair| even & (pair[1] - pair[0] == stride))
        {
            let sums = Strided { start: panel.c.wrapping_offset(rows[0]), stride };
            return add_terms::<T, VECTORS>(panel, sums, lookahead);
        }
        // Earlier sums are loaded first here too, so that an element's bits are the same either way.
        let mut staged = [[__m512::zero(); 2]; ROWS];
        let place =
            |row: usize, vector| panel.c.wrapping_offset(rows[row]).add(vector * VECTOR_BYTES);
        let mask =
            |vector| __m512::mask(if vector + 1 < VECTORS { SIDE } else { panel.last_lanes });
        if panel.accumulate {
            for (row, staged) in staged.iter_mut().enumerate().take(rows.len()) {
                for (vector, staged) in staged[..VECTORS].iter_mut().enumerate() {
                    *staged = __m512::load_masked(place(row, vector), mask(vector));
                }
            }
        }
        add_terms::<T, VECTORS>(panel, Strided::of(&mut staged), lookahead);
        for (row, staged) in staged.iter().enumerate().take(rows.len()) {
            for (vector, staged) in staged[..VECTORS].iter().enumerate() {
                staged.store_masked(place(row, vector), mask(vector));
            }
        }
    }
}

/// Rows and lanes past the panel's end take whatever the buffers hold, and reach no other sum.
#[inline(always)]
unsafe fn add_terms<T: Operand, const VECTORS: usize>(
    panel: &Panel,
    sums: Strided,
    lookahead: &mut Lookahead,
) {
    let (steps, is_tall) = (panel.b_steps.len(), panel.c_rows.len() > SIDE);
    let slab = |index: usize| Strided {
        start: panel.a.wrapping_add(index * SLAB_BYTES).cast_mut(),
        stride: VECTOR_BYTES as isize,
    };
    let b = Strided { start: panel.b.cast_mut(), stride: *panel.b_steps.get(1).unwrap_or(&0) };
    // SAFETY: `sums` and the packed `A` have `ROWS` whole rows, and no step of `B` past its end is read.
    unsafe {
        if panel.accumulate {
            with_memory!("tileloadd tmm0, [{} + {}]", sums, 0, 0);
            with_memory!("tileloadd tmm1, [{} + {}]", sums, 0, 1);
            with_memory!("tileloadd tmm2, [{} + {}]", sums, SIDE, 0);
            with_memory!("tileloadd tmm3, [{} + {}]", sums, SIDE, 1);
        } else {
            asm!(
                "tilezero tmm0",
                "tilezero tmm1",
                "tilezero tmm2",
                "tilezero tmm3",
                options(nostack)
            );
        }
        for index in 0..steps / SIDE {
            lookahead.advance();
            add_register::<T, VECTORS>(slab(index), b, index * SIDE, is_tall);
        }
        if !steps.is_multiple_of(SIDE) {
            let mut last = [[__m512::zero(); 2]; SIDE];
            for (padded, step) in last.iter_mut().zip(steps / SIDE * SIDE..steps) {
                for (vector, padded) in padded.iter_mut().enumerate().take(VECTORS) {
                    *padded = __m512::load(b.at(step, vector));
                }
            }
            add_register::<T, VECTORS>(slab(steps / SIDE), Strided::of(&mut last), 0, is_tall);
        }
        with_memory!("tilestored [{} + {}], tmm0", sums, 0, 0);
        with_memory!("tilestored [{} + {}], tmm1", sums, 0, 1);
        with_memory!("tilestored [{} + {}], tmm2", sums, SIDE, 0);
        with_memory!("tilestored [{} + {}], tmm3", sums, SIDE, 1);
    }
}

/// Adds the terms of a slab of `A`, which meet 16 rows of `b`.
#[inline(always)]
unsafe fn add_register<T: Operand, const VECTORS: usize>(
    a: Strided,
    b: Strided,
    b_row: usize,
    is_tall: bool,
) {
    // SAFETY: the caller's promise.
    unsafe {
        // The hint keeps `B`, which streams by, from evicting `A` from the first-level cache.
        with_memory!("tileloaddt1 tmm6, [{} + {}]", b, b_row, 0);
        with_memory!("tileloadd tmm4, [{} + {}]", a, 0, 0);
        add_product!(T, "tmm0, tmm4, tmm6");
        if VECTORS == 2 {
            with_memory!("tileloaddt1 tmm7, [{} + {}]", b, b_row, 1);
            add_product!(T, "tmm1, tmm4, tmm7");
        }
        if is_tall {
            with_memory!("tileloadd tmm5, [{} + {}]", a, SIDE, 0);
            add_product!(T, "tmm2, tmm5, tmm6");
            if VECTORS == 2 {
                add_product!(T, "tmm3, tmm5, tmm7");
            }
        }
    }
}
