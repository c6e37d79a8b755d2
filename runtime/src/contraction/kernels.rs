//! Tables of the compiled inner loops, one for each instruction set and arithmetic.

use std::num::Wrapping;

use super::inner_products::InnerKernels;
use super::microkernel::{Lookahead, Panel, TILE_ROWS};
use super::pack::Block;
use super::vector::{Number, Portable, Unchanged};
use super::{Scalar, foreign};
use crate::Processor;
use crate::features::HAS_QUANTIZED;

pub(super) type Multiply = unsafe fn(&Panel, &mut Lookahead);
pub(super) type StoreTransposed = unsafe fn(&[u8], *mut u8, &[isize], bool);
pub(super) type Pack = unsafe fn(&Block) -> u8;

/// The inner loops that a plan calls.
pub(super) struct Kernels {
    pub lanes: usize,
    pub lane_bytes: usize,
    /// The terms of the sum that a packed lane holds.
    pub terms_per_lane: usize,
    /// Indexed by a panel's vectors less one, then by the microkernel's mode.
    pub multiply: &'static [[Multiply; 3]],
    pub packers: &'static [(Scalar, Pack)],
    /// Packs `A`, if that is in a form of its own.
    pub pack_rows: Option<Pack>,
    pub scatter: unsafe fn(*const u8, usize, *mut u8, &[isize], bool),
    pub store_transposed: Option<StoreTransposed>,
    pub accumulate: unsafe fn(*const u8, *mut u8, usize),
    /// For kernels that take one term at a time.
    pub inner_products: Option<InnerKernels>,
    pub matrix_unit: Option<MatrixUnit>,
}

/// What differs for kernels whose registers hold matrices rather than vectors.
#[derive(Clone, Copy)]
pub(super) struct MatrixUnit {
    /// The rows of a tile, which is all that a panel may have.
    pub rows: usize,
    /// The steps of the sum that it takes at once.
    pub steps: usize,
    /// The kernels may be called only by the work that is given to this.
    pub configured: unsafe fn(&mut dyn FnMut()),
}

impl Kernels {
    /// The kernels that sum in the real type `sum`, one term at a time.
    pub fn plain(processor: &Processor, sum: Scalar) -> &'static Self {
        let kernels = match processor.extensions.neon {
            #[cfg(target_arch = "x86_64")]
            false => super::x86::plain_kernels(processor.instruction_set, sum),
            #[cfg(target_arch = "aarch64")]
            true => super::arm::plain_kernels(sum),
            _ => foreign::plain_kernels(processor, sum),
        };
        kernels.unwrap_or_else(|| Self::portable(sum))
    }

    /// [`Self::plain`] for any processor.
    pub fn portable(sum: Scalar) -> &'static Self {
        use Scalar::*;
        type Int = Wrapping<i32>;
        type Long = Wrapping<i64>;
        match sum {
            F64 => kernels!(portable, Portable<f64, 2>, f64, [1 2], F64: Unchanged<f64>),
            S64 if HAS_QUANTIZED => {
                kernels!(portable, Portable<Long, 1>, Long, [1 2], S64: Unchanged<i64>)
            }
            S32 if HAS_QUANTIZED => {
                kernels!(portable, Portable<Int, 4>, Int, [1 2], S32: Unchanged<i32>, S8: i8, U8: u8)
            }
            _ => {
                single_precision_kernels!(portable, Portable<f32, 4>, [1 2])
            }
        }
    }

    /// The kernels, if any, that give one or two rows enough sums to hide a multiplication's latency.
    pub fn wide(processor: &Processor, sum: Scalar) -> Option<&'static Self> {
        match processor.extensions.neon {
            #[cfg(target_arch = "x86_64")]
            false => super::x86::wide_kernels(processor.instruction_set, sum),
            _ => foreign::wide_kernels(processor, sum),
        }
    }

    /// The kernels, if any, that take several terms at a time from operands of these types.
    pub fn narrow(processor: &Processor, operands: [Scalar; 2]) -> Option<&'static Self> {
        match processor.extensions.neon {
            _ if !HAS_QUANTIZED => None,
            #[cfg(target_arch = "x86_64")]
            false => super::x86::narrow_kernels(processor, operands),
            #[cfg(target_arch = "aarch64")]
            true => super::arm::narrow_kernels(processor.extensions, operands),
            _ => foreign::narrow_kernels(processor, operands),
        }
    }

    /// The kernels, if any, of a matrix unit that takes operands of these types.
    pub fn of_matrices(processor: &Processor, operands: [Scalar; 2]) -> Option<&'static Self> {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if HAS_QUANTIZED && processor.extensions.matrix_unit {
            return super::amx::kernels(operands);
        }
        let _ = (processor, operands);
        None
    }

    /// The steps of the microkernel for so many terms.
    pub fn steps(&self, terms: usize) -> usize {
        terms.div_ceil(self.terms_per_lane)
    }

    pub fn packer(&self, source: Scalar) -> Option<Pack> {
        self.packers.iter().find(|(scalar, _)| *scalar == source).map(|&(_, pack)| pack)
    }

    /// The rows of a whole tile.
    pub fn tile_rows(&self) -> usize {
        self.matrix_unit.map_or(TILE_ROWS, |unit| unit.rows)
    }

    /// The columns of a whole panel.
    pub fn panel_width(&self) -> usize {
        self.lanes * self.multiply.len()
    }
}

/// Stores, or adds, elements that are `stride` bytes apart at the given byte offsets from `to`.
///
/// # Safety
/// All of those elements are in bounds and aligned.
pub(super) unsafe fn scatter<T: Number>(
    from: *const u8,
    stride: usize,
    to: *mut u8,
    offsets: &[isize],
    add: bool,
) {
    for (index, &offset) in offsets.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe {
            let (value, to) =
                (*from.add(index * stride).cast::<T>(), to.wrapping_offset(offset).cast::<T>());
            *to = if add { *to + value } else { value };
        }
    }
}

/// Adds `count` consecutive elements to as many others.
///
/// # Safety
/// All of those elements are in bounds and aligned.
pub(super) unsafe fn accumulate<T: Number>(from: *const u8, to: *mut u8, count: usize) {
    let (from, to) = (from.cast::<T>(), to.cast::<T>());
    for index in 0..count {
        // SAFETY: the caller's promise.
        unsafe { *to.add(index) = *to.add(index) + *from.add(index) };
    }
}

/// Defines a module in which the generic loops are compiled with the given target features.
macro_rules! entry_points {
    ($module:ident $(, $features:literal)?) => {
        mod $module {
            use $crate::contraction::microkernel::{self, Lookahead, Panel};
            use $crate::contraction::output;
            use $crate::contraction::pack::{self, Block};
            use $crate::contraction::inner_products::{self, Tile};
            use $crate::contraction::vector::{Arithmetic, Number, Packed, Source};

            $(#[target_feature(enable = $features)])?
            pub unsafe fn multiply<A: Arithmetic, const VECTORS: usize, const MODE: usize>(
                panel: &Panel,
                lookahead: &mut Lookahead,
            ) {
                // SAFETY: the caller's promise.
                unsafe { microkernel::multiply::<A, VECTORS, MODE>(panel, lookahead) }
            }

            $(#[target_feature(enable = $features)])?
            pub unsafe fn inner_products<A: Arithmetic, T: Number, const ROWS: usize, const COLUMNS: usize>(
                tile: &Tile,
            ) {
                // SAFETY: the caller's promise.
                unsafe { inner_products::multiply::<A, T, ROWS, COLUMNS>(tile) }
            }

            $(#[target_feature(enable = $features)])?
            pub unsafe fn store_transposed<A: Arithmetic>(
                staged: &[u8],
                to: *mut u8,
                columns: &[isize],
                accumulate: bool,
            ) {
                // SAFETY: the caller's promise.
                unsafe { output::store_transposed::<A>(staged, to, columns, accumulate) }
            }

            $(#[target_feature(enable = $features)])?
            pub unsafe fn pack<A: Packed, S: Source<A::Vector>>(block: &Block) -> u8 {
                // SAFETY: the caller's promise.
                unsafe { pack::pack::<A, S>(block) }
            }
        }
    };
}

/// A [`Kernels`] from a module of entry points, an arithmetic, the type of its sums, the widths of
/// its panels in vectors, and the operand types that it packs.
macro_rules! kernels {
    ($module:ident, $arithmetic:ty, $sum:ty, [$($vectors:literal)*], $($scalar:ident: $source:ty),*) => {{
        use $crate::contraction::microkernel::{LANEWISE, PARTIAL, WHOLE};
        use $crate::contraction::vector::{Packed, Vector};
        use $crate::contraction::inner_products::{InnerKernels, tile_columns};
        const COLUMNS: usize = tile_columns::<<$arithmetic as Packed>::Vector>();
        &const {
            Kernels {
                lanes: <$arithmetic as Packed>::Vector::LANES,
                lane_bytes: size_of::<$sum>(),
                terms_per_lane: <$arithmetic>::TERMS,
                multiply: &[$([
                    $module::multiply::<$arithmetic, $vectors, WHOLE>,
                    $module::multiply::<$arithmetic, $vectors, PARTIAL>,
                    $module::multiply::<$arithmetic, $vectors, LANEWISE>,
                ]),*],
                packers: &[$((Scalar::$scalar, $module::pack::<$arithmetic, $source>)),*],
                pack_rows: None,
                scatter: $crate::contraction::kernels::scatter::<$sum>,
                store_transposed: Some($module::store_transposed::<$arithmetic>),
                accumulate: $crate::contraction::kernels::accumulate::<$sum>,
                inner_products: match <$arithmetic>::TERMS {
                    1 => Some(InnerKernels {
                        columns: COLUMNS,
                        multiply: [
                            $module::inner_products::<$arithmetic, $sum, 1, COLUMNS>,
                            $module::inner_products::<$arithmetic, $sum, 2, COLUMNS>,
                            $module::inner_products::<$arithmetic, $sum, 3, COLUMNS>,
                            $module::inner_products::<$arithmetic, $sum, 4, COLUMNS>,
                        ],
                    }),
                    _ => None,
                },
                matrix_unit: None,
            }
        }
    }};
}

/// [`kernels`] that sum in `f32`, with every type that widens to it.
macro_rules! single_precision_kernels {
    ($module:ident, $arithmetic:ty, $vectors:tt) => {{
        use $crate::contraction::quantized::{Float8, Integer};
        if $crate::features::HAS_QUANTIZED {
            kernels!(
                $module, $arithmetic, f32, $vectors, F32: Unchanged<f32>, BF16: half::bf16, F16: half::f16,
                S4: Integer<4, true>, U4: Integer<4, false>, S8: Integer<8, true>, U8: Integer<8, false>,
                F8E4M3Fn: Float8<false>, F8E5M2: Float8<true>
            )
        } else {
            kernels!($module, $arithmetic, f32, $vectors, F32: Unchanged<f32>)
        }
    }};
}

pub(super) use {entry_points, kernels, single_precision_kernels};

entry_points!(portable);
