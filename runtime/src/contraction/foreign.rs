//! Stand-ins for the kernels of an architecture that this build is not for.
//!
//! A program's buffers are sized by the plans of its products, which are made again where it runs. So a
//! cross-compilation must plan with kernels of the same shape as those, though it never calls them.

use super::Scalar::{self, *};
use super::inner_products::InnerKernels;
use super::kernels::{Kernels, Multiply, Pack};
use crate::InstructionSet::{Avx2, Avx512, Portable};
use crate::Processor;

static MULTIPLY: [[Multiply; 3]; 4] = [[|_, _| never(); 3]; 4];

static PACKERS: [(Scalar, Pack); 11] = {
    const PACK: Pack = |_| never();
    [
        (S4, PACK),
        (U4, PACK),
        (S8, PACK),
        (U8, PACK),
        (F8E4M3Fn, PACK),
        (F8E5M2, PACK),
        (S32, PACK),
        (BF16, PACK),
        (F16, PACK),
        (F32, PACK),
        (F64, PACK),
    ]
};

fn never() -> ! {
    unreachable!("a product runs only on the processor that it was planned for")
}

/// Kernels with panels of up to `vectors` vectors.
const fn shaped(lanes: usize, lane_bytes: usize, vectors: usize, terms_per_lane: usize) -> Kernels {
    Kernels {
        lanes,
        lane_bytes,
        terms_per_lane,
        multiply: MULTIPLY.split_at(vectors).0,
        packers: &PACKERS,
        pack_rows: None,
        scatter: |_, _, _, _, _| never(),
        store_transposed: Some(|_, _, _, _| never()),
        accumulate: |_, _, _| never(),
        inner_products: Some(InnerKernels { columns: 1, multiply: [|_| never(); _] }),
        matrix_unit: None,
    }
}

/// For [`Kernels::plain`]. `None` stands for the portable kernels, which every build has.
pub(super) fn plain_kernels(processor: &Processor, sum: Scalar) -> Option<&'static Kernels> {
    Some(match (processor.instruction_set, sum) {
        (Avx512, F32 | S32) => &const { shaped(16, 4, 4, 1) },
        (Avx512, F64) => &const { shaped(8, 8, 4, 1) },
        (Avx2, F32 | S32) => &const { shaped(8, 4, 2, 1) },
        (Avx2, F64) => &const { shaped(4, 8, 2, 1) },
        (Portable, F32 | S32) if processor.extensions.neon => &const { shaped(4, 4, 4, 1) },
        (Portable, F64) if processor.extensions.neon => &const { shaped(2, 8, 4, 1) },
        _ => return None,
    })
}

/// For [`Kernels::wide`].
pub(super) fn wide_kernels(processor: &Processor, sum: Scalar) -> Option<&'static Kernels> {
    Some(match (processor.instruction_set, sum) {
        (Avx2, F32) => &const { shaped(8, 4, 4, 1) },
        (Avx2, F64) => &const { shaped(4, 8, 4, 1) },
        _ => return None,
    })
}

/// For [`Kernels::narrow`]. A cross-compilation's processor has no extension that would add to these.
pub(super) fn narrow_kernels(
    processor: &Processor,
    operands: [Scalar; 2],
) -> Option<&'static Kernels> {
    Some(match (processor.instruction_set, operands) {
        (Avx512, [S8 | U8, S8 | U8]) => &const { shaped(16, 4, 4, 2) },
        (Avx2, [S8 | U8, S8 | U8]) => &const { shaped(8, 4, 2, 2) },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::InstructionSet;

    #[test]
    fn stand_ins_have_the_shapes_of_this_architectures_kernels() {
        let shape = |k: &Kernels| (k.lanes, k.lane_bytes, k.multiply.len(), k.terms_per_lane);
        let processors = match cfg!(target_arch = "aarch64") {
            true => vec![Processor::generic_arm()],
            false => Vec::from_iter(InstructionSet::ALL.iter().copied().map(Processor::generic)),
        };
        for processor in &processors {
            for sum in [F32, F64, S32, S64] {
                let plain = plain_kernels(processor, sum).unwrap_or(Kernels::portable(sum));
                assert_eq!(shape(plain), shape(Kernels::plain(processor, sum)));
                let wide = wide_kernels(processor, sum);
                assert_eq!(wide.map(shape), Kernels::wide(processor, sum).map(shape));
            }
            for operands in [[S8, S8], [U8, U8], [U8, S8], [BF16, BF16], [F16, F16]] {
                let narrow = narrow_kernels(processor, operands);
                assert_eq!(narrow.map(shape), Kernels::narrow(processor, operands).map(shape));
            }
        }
    }
}
