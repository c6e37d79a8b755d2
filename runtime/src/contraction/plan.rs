//! Choosing which axes become the rows and the columns of tiles, and how operands are read.

use std::cmp::Reverse;

use super::cascade::CASCADE_BYTES;
use super::kernels::{Kernels, Multiply, Pack};
use super::microkernel::{LANEWISE, PARTIAL, TILE_ROWS, WHOLE};
use super::pack::Packing;
use super::prepack;
use super::space::{A, B, C, Loop, Space};
use super::{Axis, Scalar};
use crate::cache::CACHE_LINE;

/// The rows that are multiplied by one panel after another.
pub(super) const GROUP_ROWS: usize = 48;
pub(super) const MAX_BLOCK_TERMS: usize = 512;
/// With more terms than this, a sum of floats cannot afford the rounding errors of the longest blocks.
const LONG_SUM: usize = 1 << 14;
pub(super) const MAX_BLOCK_COLUMNS: usize = 1024;
/// A block of `B`. It stays in the second-level cache beside the next one.
pub(super) const BLOCK_BYTES: usize = 256 << 10;

/// A panel of this size fits the first-level cache.
const NEAR_PANEL_BYTES: usize = 32 << 10;
/// More rows lose more by the extra passes over `C` than they gain from such a panel.
const FEW_ROWS: usize = 256;

/// How an operand reaches the microkernel.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub element_bytes: usize,
    pub pack: Pack,
    /// `None` if it is read in place.
    pub packing: Option<Packing>,
}

/// A contraction as a batch of matrix products `C[row, column] = sum A[row, term] * B[term, column]`.
pub(super) struct Plan {
    pub kernels: &'static Kernels,
    /// Whether `A` is the right operand.
    pub swapped: bool,
    /// Whether `A` varies along the columns too.
    pub lanewise: bool,
    /// Whether terms and columns alternate between real and imaginary parts.
    pub complex: bool,
    /// Whether the sums are of floats.
    pub rounds: bool,
    pub a: Operand,
    pub b: Operand,
    /// Whether packing `B` is a plain copy, which the microkernel can make as it reads.
    pub tiles_can_pack: bool,
    /// Whether all of `B` is packed before a run.
    pub is_prepacked: bool,
    pub batches: Space,
    pub rows: Space,
    pub columns: Space,
    pub terms: Space,
    /// The columns of a packed panel.
    pub panel_width: usize,
    pub block_terms: usize,
    pub block_panels: usize,
    /// The room for the buffers of a long sum. Tests lower it.
    pub cascade_bytes: usize,
    /// A rough count of processor cycles.
    pub cost: f64,
}

/// What [`Plan::best`] plans.
pub(super) struct Problem<'a> {
    pub kernels: &'static Kernels,
    pub operands: [Scalar; 2],
    pub result: Scalar,
    pub outputs: &'a [Axis],
    pub sums: &'a [Axis],
    /// For each operand, the bytes into which it may be packed in advance.
    pub room: [usize; 2],
}

impl Plan {
    /// The cheapest plan, if the kernels suit the problem.
    pub fn best(problem: &Problem) -> Option<Self> {
        let mut best: Option<Self> = None;
        for swapped in [false, true] {
            let (outputs, sums) = problem.ordered_loops(swapped);
            let mut consider = |lanewise, is_column: &dyn Fn(usize) -> bool| {
                let plan = Self::new(problem, swapped, lanewise, &outputs, &sums, is_column);
                best = best.take().into_iter().chain(plan).min_by(|x, y| x.cost.total_cmp(&y.cost));
            };

            let only_in_b = |index: usize| outputs[index].strides[A] == 0;
            consider(false, &only_in_b);
            // One axis alone may be read in place where several have gaps between them.
            let mut candidates = (0..outputs.len()).filter(|&index| only_in_b(index));
            if let (Some(innermost), Some(_)) = (candidates.next_back(), candidates.next()) {
                consider(false, &|index| index == innermost);
            }
            let lane_bytes = problem.kernels.lane_bytes as isize;
            if let Some(adjacent) =
                outputs.iter().rposition(|output| output.strides[A] == lane_bytes)
            {
                consider(true, &|index| index == adjacent);
            }
        }
        best
    }

    fn new(
        problem: &Problem,
        swapped: bool,
        lanewise: bool,
        outputs: &[Loop],
        sums: &[Loop],
        is_column: &dyn Fn(usize) -> bool,
    ) -> Option<Self> {
        let kernels = problem.kernels;
        let complex = problem.result != problem.result.real();
        let operand = |index: usize| {
            let scalar = problem.operands[index ^ usize::from(swapped)].real();
            Some(Operand {
                element_bytes: scalar.bytes(),
                pack: kernels.packer(scalar)?,
                packing: None,
            })
        };
        let (mut a, b) = (operand(A)?, operand(B)?);
        a.pack = kernels.pack_rows.unwrap_or(a.pack);
        if lanewise && (complex || a.element_bytes != kernels.lane_bytes) {
            return None;
        }

        let part = kernels.lane_bytes as isize;
        let parts = |strides| complex.then_some(Loop { size: 2, strides });
        let select = |column: bool, in_b: Option<bool>| {
            let wanted = move |(index, output): &(usize, &Loop)| {
                is_column(*index) == column
                    && in_b.is_none_or(|in_b| in_b == (output.strides[B] != 0))
            };
            outputs.iter().enumerate().filter(wanted).map(|(_, output)| *output)
        };
        let terms = Space::new(sums.iter().copied().chain(parts([part, 0, 0])));
        // Packing completes the last lane with zeros, but no lane in the middle of the terms.
        let is_padded = terms.size == terms.inner.size;
        if !is_padded && !terms.inner.size.is_multiple_of(kernels.terms_per_lane) {
            return None;
        }
        let mut plan = Self {
            kernels,
            swapped,
            lanewise,
            complex,
            rounds: problem.result.rounds(),
            a,
            b,
            tiles_can_pack: false,
            is_prepacked: false,
            batches: Space::new(select(false, Some(true))),
            rows: Space::new(select(false, Some(false))),
            columns: Space::new(select(true, None).chain(parts([0, part, part]))),
            terms,
            panel_width: 0,
            block_terms: 0,
            block_panels: 0,
            cascade_bytes: CASCADE_BYTES,
            cost: 0.0,
        };
        plan.choose_blocks(problem.room[usize::from(!swapped)]);
        Some(plan)
    }

    /// The microkernel for a panel of this many columns, and the lanes used of its last vector.
    pub fn microkernel(&self, columns: usize) -> (Multiply, usize) {
        let Kernels { lanes, multiply, .. } = *self.kernels;
        let (last_vector, last_lanes) =
            ((columns - 1) >> lanes.ilog2(), ((columns - 1) & (lanes - 1)) + 1);
        let mode = match last_lanes == lanes {
            _ if self.lanewise => LANEWISE,
            true => WHOLE,
            false => PARTIAL,
        };
        (multiply[last_vector][mode], last_lanes)
    }

    /// The rows of each packed panel of `A`, and the distance between those panels.
    ///
    /// Tiles of half-line vectors are too quick to wait for a new line of `A` at every step.
    pub fn panels_of_a(&self) -> (usize, usize) {
        let Kernels { lanes, lane_bytes, .. } = *self.kernels;
        let width = if lanes * lane_bytes == CACHE_LINE / 2 { lanes } else { GROUP_ROWS };
        (width, self.kernels.steps(self.block_terms) * width * lane_bytes + CACHE_LINE)
    }

    /// Whether the rows are few enough for [`Kernels::wide`].
    pub fn has_few_rows(&self) -> bool {
        self.rows.size <= 2 && !self.lanewise
    }

    /// Whether each product of the batch is a single call of the microkernel on the arrays themselves.
    pub fn is_one_panel(&self) -> bool {
        self.a.packing.is_none()
            && self.b.packing.is_none()
            && self.rows.size <= GROUP_ROWS
            && self.terms.size <= self.block_terms
            && self.columns.size <= self.panel_width
            && self.columns.run(C, self.kernels.lane_bytes) == self.columns.size
    }

    /// Whether it is the rows that are adjacent in `C`, as the pixels of an image with its channels first are.
    pub fn stores_transposed(&self) -> bool {
        let Kernels { lanes, lane_bytes, store_transposed, .. } = *self.kernels;
        store_transposed.is_some() && self.rows.run(C, lane_bytes) >= (lanes / 2).max(2)
    }

    /// Whether the columns are so far apart in `C` that tiles cannot be stored as they are.
    fn scatters(&self) -> bool {
        let run = self.columns.run(C, self.kernels.lane_bytes);
        run < self.columns.size && !run.is_multiple_of(self.kernels.panel_width())
    }

    /// Decides what is packed and in which blocks, and estimates the cost.
    fn choose_blocks(&mut self, room_for_b: usize) {
        let Kernels { lanes, lane_bytes, terms_per_lane, .. } = *self.kernels;
        let (rows, columns, terms) = (self.rows.size, self.columns.size, self.terms.size);
        let term_stride = |array: usize| self.terms.inner.strides[array].unsigned_abs();

        // Packing pays for rows that would compete for the same sets of the cache, if they are reused.
        let b_is_usable = !self.complex
            && self.b.element_bytes == lane_bytes
            && self.columns.run(B, lane_bytes) == columns;
        let b_is_compact = term_stride(B) <= 512;
        self.panel_width = self.kernels.panel_width().min(columns.next_multiple_of(lanes));
        // Widening or padding a large operand would cost more in traffic than packing it each time.
        let b_bytes = self.batches.size * terms * columns * self.b.element_bytes;
        self.is_prepacked = !self.lanewise
            && terms > 0
            && !(b_is_usable && columns <= self.panel_width)
            && prepack::bytes(self) <= room_for_b.min(BLOCK_BYTES.max(b_bytes + b_bytes / 4));
        let b_in_place = b_is_usable
            && !self.is_prepacked
            && rows <= if b_is_compact { 4 * GROUP_ROWS } else { 2 * TILE_ROWS };
        let a_is_scattered =
            !self.lanewise && term_stride(A) >= 1024 && self.rows.run(A, lane_bytes) >= lanes;
        let a_in_place = self.a.element_bytes == lane_bytes && !a_is_scattered;

        self.tiles_can_pack = b_is_usable && !b_in_place && !self.lanewise && !self.is_prepacked;

        let (a_packing, a_cost) = self.cheapest_packing(&self.rows, A, self.a.element_bytes);
        let (b_packing, b_cost) = self.cheapest_packing(&self.columns, B, self.b.element_bytes);
        self.a.packing = (!a_in_place).then_some(a_packing);
        self.b.packing = (!b_in_place).then_some(b_packing);

        // With few rows, packing takes much of the time, and least if the panel stays in the first-level cache.
        let near_terms = NEAR_PANEL_BYTES / (self.panel_width * lane_bytes) / 16 * 16;
        let has_near_panels = rows <= FEW_ROWS && near_terms < 256 && !self.scatters();
        let transposes_by_panel = has_near_panels
            && self.b.packing == Some(Packing::Transpose)
            && terms > near_terms
            && a_in_place
            && !self.is_prepacked;
        let most_terms = match () {
            // Few rows at a time, each read for long, suit the processor's prefetcher.
            () if b_in_place && !b_is_compact => 32,
            () if self.lanewise => 64,
            // Each block of terms passes over the result.
            () if self.scatters() && !(self.rounds && terms > LONG_SUM) => MAX_BLOCK_TERMS,
            () if has_near_panels && self.tiles_can_pack || transposes_by_panel => near_terms,
            () => MAX_BLOCK_TERMS.min(256 * terms_per_lane),
        };
        let term_blocks = terms.div_ceil(most_terms).max(1);
        let unit = self.kernels.matrix_unit.map_or(16, |unit| unit.steps * terms_per_lane);
        self.block_terms =
            terms.div_ceil(term_blocks).max(1).next_multiple_of(unit).min(most_terms);
        let column_bytes = self.block_terms / terms_per_lane * lane_bytes;
        self.block_panels = match transposes_by_panel {
            true => 1,
            false => {
                (BLOCK_BYTES / column_bytes).min(MAX_BLOCK_COLUMNS) / self.kernels.panel_width()
            }
        };

        let vectors = columns.div_ceil(lanes) as f64;
        let panels = columns.div_ceil(self.kernels.panel_width());
        let tiles = rows.div_ceil(self.kernels.tile_rows()) as f64 * panels as f64;
        // A step of a tile takes at least the latency of a multiplication.
        let step = (rows as f64 * vectors * if self.lanewise { 1.5 } else { 1.0 }).max(5.0 * tiles);
        // A window's vectors, read in place, straddle cache lines, and then cost three loads each.
        let straddles =
            b_in_place && term_stride(B) < lanes * lane_bytes && lanes * lane_bytes == CACHE_LINE;
        let loads = (TILE_ROWS + 2) as f64 * tiles + 3.0 * vectors * tiles / panels as f64;
        let step = if straddles && columns > lanes { step.max(loads) } else { step };
        let steps = self.kernels.steps(terms);
        let (multiplications, a_cost) = match self.kernels.matrix_unit {
            None => (step * steps as f64, a_cost),
            // Filling and emptying the registers takes as long as three rounds of steps. Adjacent
            // terms of `A` are just copied, while others are packed and then transposed.
            Some(unit) => (
                150.0 * tiles * (steps.div_ceil(unit.steps) + 3 * term_blocks) as f64,
                a_cost * if a_packing == Packing::Transpose { 0.25 } else { 2.0 },
            ),
        };
        let stores_of_a_row = match self.scatters() {
            false => 2.0 * vectors,
            true if self.stores_transposed() => f64::from(2 + 3 * lanes.ilog2()) * vectors,
            true => 3.0 * columns as f64,
        };
        let stores = rows as f64 * stores_of_a_row;
        let product = multiplications
            + (stores + 20.0 * tiles + 150.0) * term_blocks as f64
            + if a_in_place { 0.0 } else { a_cost * panels.div_ceil(self.block_panels) as f64 }
            + if b_in_place || self.is_prepacked { 0.0 } else { b_cost };
        self.cost = product * self.batches.size as f64;
    }

    /// How best to pack `array` with `across` in the lanes, and the cycles that takes.
    fn cheapest_packing(
        &self,
        across: &Space,
        array: usize,
        element_bytes: usize,
    ) -> (Packing, f64) {
        let lanes = self.kernels.lanes;
        let vectors = |space: &Space| {
            let run = space.run(array, element_bytes).max(1);
            (space.size / run * run.div_ceil(lanes)) as f64
        };
        let (width, terms) = (across.size as f64, self.terms.size as f64);
        let mut best =
            (Packing::Gather, terms * (1.5 * width + 10.0 * (width / lanes as f64).ceil()));
        let has_gaps = across.run(array, element_bytes) < across.size;
        let copy = if has_gaps { 6.0 } else { 4.0 } * terms * vectors(across);
        if copy < best.1 {
            best = (Packing::Copy, copy);
        }
        let transpose = 8.0 * across.size.next_multiple_of(lanes) as f64 * vectors(&self.terms);
        if transpose < best.1 && self.terms.run(array, element_bytes) > 1 {
            best = (Packing::Transpose, transpose);
        }
        best
    }
}

impl Problem<'_> {
    /// The outputs in the order in which `C` holds them, and the sums in that of `B`.
    pub fn ordered_loops(&self, swapped: bool) -> (Vec<Loop>, Vec<Loop>) {
        let mut outputs = self.loops(self.outputs, swapped);
        outputs.sort_by_key(|output| Reverse(output.strides[C].unsigned_abs()));
        let mut sums = self.loops(self.sums, swapped);
        sums.sort_by_key(|sum| Reverse(sum.strides[B].unsigned_abs()));
        (outputs, sums)
    }

    fn loops(&self, axes: &[Axis], swapped: bool) -> Vec<Loop> {
        let in_bytes = |axis: &Axis| {
            let lhs = axis.lhs * self.operands[0].bytes() as isize;
            let rhs = axis.rhs * self.operands[1].bytes() as isize;
            let result = axis.result * self.result.bytes() as isize;
            Loop {
                size: axis.size,
                strides: if swapped { [rhs, lhs, result] } else { [lhs, rhs, result] },
            }
        };
        axes.iter().filter(|axis| axis.size != 1).map(in_bytes).collect()
    }
}
