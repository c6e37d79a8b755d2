//! The microkernel alone, for the factorizations, whose products change shape from call to call and
//! so cannot be planned.

use super::Scalar;
use super::kernels::Kernels;
use super::microkernel::{Lookahead, PARTIAL, Panel, WHOLE};
use crate::{InstructionSet, Processor};

/// The microkernel of one real type.
#[derive(Clone, Copy)]
pub(crate) struct Microkernel(&'static Kernels);

/// `result[line][lane] = sum over steps of scalars[line][step] * vectors[step][lane]`, where lanes
/// are adjacent, and the tables hold the offsets of lines and steps in bytes.
pub(crate) struct Tile<'a> {
    pub scalars: *const u8,
    pub scalar_lines: &'a [isize],
    pub scalar_steps: &'a [isize],
    pub vectors: *const u8,
    pub vector_steps: &'a [isize],
    pub result: *mut u8,
    pub result_lines: &'a [isize],
    /// From 1 to [`Microkernel::width`].
    pub lanes: usize,
    /// Whether to add to the result rather than overwrite it.
    pub accumulate: bool,
}

impl Microkernel {
    pub fn new(isa: InstructionSet, real: Scalar) -> Self {
        let is_arm = cfg!(target_arch = "aarch64");
        let processor = if is_arm { Processor::generic_arm() } else { Processor::generic(isa) };
        Self(Kernels::plain(&processor, real))
    }

    /// The most lanes of a tile.
    pub fn width(self) -> usize {
        self.0.panel_width()
    }

    /// Each sum starts from zero and takes its terms in order, whatever the shape of the tile.
    ///
    /// # Safety
    /// The processor has the instruction set, the two tables of steps are equally long, as are those
    /// of lines, and every element that the tile describes is in bounds.
    #[inline]
    pub unsafe fn multiply(self, tile: &Tile) {
        let whole_vectors = (tile.lanes - 1) >> self.0.lanes.trailing_zeros();
        let last_lanes = tile.lanes - whole_vectors * self.0.lanes;
        let panel = Panel {
            a: tile.scalars,
            a_rows: tile.scalar_lines,
            a_steps: tile.scalar_steps,
            b: tile.vectors,
            b_steps: tile.vector_steps,
            unpacked_b: None,
            c: tile.result,
            c_rows: tile.result_lines,
            last_lanes,
            accumulate: tile.accumulate,
        };
        let mode = if last_lanes == self.0.lanes { WHOLE } else { PARTIAL };
        // SAFETY: the caller's promise.
        unsafe { self.0.multiply[whole_vectors][mode](&panel, &mut Lookahead::default()) }
    }
}
