//! Runs a band: for each range of rows, its products and pipelines in turn on one thread.

use hlojit_runtime::{Interrupted, Workers, with_band_block};
use smallvec::SmallVec;

use super::calls::{LinkedRoutine, RowFunction};
use crate::plan::BAND_ARRAYS;

/// A band, as a call from generated code needs it. That passes a table of addresses.
pub(super) struct BandSchedule {
    pub(super) units: usize,
    pub(super) band_units: usize,
    pub(super) parts: Vec<Part>,
}

pub(super) struct Part {
    pub(super) code: Code,
    pub(super) unit_rows: usize,
    pub(super) arrays: Vec<Array>,
}

pub(super) enum Code {
    /// A pipeline's function is at this slot of the table.
    Kernel(usize),
    Routine(usize),
}

pub(super) enum Array {
    /// At this slot of the table.
    Whole(usize),
    /// Only the band's rows exist, in the thread's block.
    Rows { offset: usize, unit_bytes: usize },
}

impl BandSchedule {
    /// # Safety
    ///
    /// `table` must hold the addresses that the schedule names, of buffers as the plan has them.
    pub(super) unsafe fn run(
        &self,
        table: &[usize],
        routines: &[LinkedRoutine],
        workers: &Workers<'_>,
    ) -> Result<(), Interrupted> {
        let run_band = |band: usize, block: &mut [u8]| {
            let units = band * self.band_units..self.units.min((band + 1) * self.band_units);
            let block = block.as_mut_ptr();
            // Steps index whole arrays, so the pointer to some rows is where their array would start.
            let pointer = |array: &Array| match *array {
                Array::Whole(slot) => table[slot] as *mut u8,
                Array::Rows { offset, unit_bytes } => {
                    block.wrapping_add(offset).wrapping_sub(units.start * unit_bytes)
                }
            };
            for part in self.parts.iter().take_while(|_| workers.check().is_ok()) {
                let buffers: SmallVec<[_; BAND_ARRAYS]> = part.arrays.iter().map(pointer).collect();
                let rows = units.start * part.unit_rows..units.end * part.unit_rows;
                // SAFETY: the plan lets a part touch only these rows of what the band writes, and
                // the block holds them for each array that is in it.
                unsafe {
                    match part.code {
                        Code::Kernel(slot) => std::mem::transmute::<usize, RowFunction>(
                            table[slot],
                        )(
                            buffers.as_ptr() as usize, rows.start, rows.end
                        ),
                        Code::Routine(index) => {
                            routines[index].routine.run_rows(&buffers, rows, workers.cancellation())
                        }
                    }
                }
            }
        };
        let bands = self.units.div_ceil(self.band_units);
        workers.run(bands, &|band| with_band_block(|block| run_band(band, block)))?;
        workers.check()
    }
}
