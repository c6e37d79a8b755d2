//! Joins matrix products with the kernels and products around them, into bands of rows.
//!
//! One thread takes a band through all of its steps, so a bias, an activation, a softmax or the next
//! layer finds the product's rows in cache. What stays inside a band never reaches the arena.

use hlojit_runtime::THREAD_BLOCK_BYTES;
use smallvec::SmallVec;

use super::arena::Arena;
use super::kernel::{Reading, gcd};
use super::steps::{Band, Place, Step, ValueId, Values, read_counts};

/// The most arrays that one step of a band touches.
pub(crate) const BAND_ARRAYS: usize = 24;

/// How many steps after its first a band may reach.
const REACH: usize = 24;

/// Less than this is in cache anyway.
const LEAST_HANDED_BYTES: usize = 1 << 20;

/// With more cycles of products for each byte that is handed on, the traffic is a few percent of
/// the time, and products do better to share themselves among threads.
const CYCLES_PER_BYTE: f64 = 5.0;

/// What a band's step should touch, to stay in a second-level cache.
const CACHED_BYTES: usize = 256 << 10;

/// The fewest bands that keep threads evenly busy, and a number that does so well.
const BANDS: (usize, usize) = (16, 64);

/// A kernel with more work in a row is shared among threads by itself.
const ROW_WORK: usize = 1 << 20;

/// How a step touches an array: only the rows at hand, or else anywhere.
#[derive(Clone, Copy)]
struct Touch {
    value: ValueId,
    by_rows: bool,
}

/// A step that could be part of a band.
struct Part {
    position: usize,
    rows: usize,
    least_rows: usize,
    product_cycles: f64,
    reads: SmallVec<[Touch; 4]>,
    writes: SmallVec<[Touch; 2]>,
}

impl Part {
    fn of(position: usize, step: &Step, values: &Values) -> Option<Self> {
        let mut part = Self {
            position,
            rows: step.rows()?,
            least_rows: 1,
            product_cycles: 0.0,
            reads: SmallVec::new(),
            writes: SmallVec::new(),
        };
        match step {
            Step::Routine(call) => {
                let rows = call.rows?;
                (part.least_rows, part.product_cycles) = (rows.least, rows.cycles);
                part.reads.extend(call.reads().map(|(value, by_rows)| Touch { value, by_rows }));
                part.writes.push(Touch { value: call.outputs[0], by_rows: rows.writes_own });
            }
            Step::Pipeline(pipeline) => {
                for stage in &pipeline.stages {
                    if stage.updates_in_place
                        || !stage.kernel.has_whole_rows
                        || stage.kernel.work / part.rows > ROW_WORK
                    {
                        return None;
                    }
                    let inputs = stage.inputs.iter().zip(&stage.kernel.readings);
                    part.reads.extend(inputs.filter_map(|(input, &reading)| {
                        Some(Touch { value: (*input)?, by_rows: reading != Reading::Anywhere })
                    }));
                    let outputs = stage.outputs.iter();
                    part.writes.extend(outputs.map(|&value| Touch { value, by_rows: true }));
                }
                part.reads.retain(|touch| values[touch.value].place != Place::Tile);
                part.writes.retain(|touch| values[touch.value].place != Place::Tile);
            }
            _ => return None,
        }
        (part.reads.len() + part.writes.len() <= BAND_ARRAYS).then_some(part)
    }

    fn reads_of(&self, value: ValueId) -> impl Iterator<Item = &Touch> {
        self.reads.iter().filter(move |touch| touch.value == value)
    }

    /// The size of the arrays that it touches by rows.
    fn streamed_bytes(&self, values: &Values) -> usize {
        let by_rows = self.reads.iter().chain(&self.writes).filter(|touch| touch.by_rows);
        let mut ids: SmallVec<[_; 8]> = by_rows.map(|touch| touch.value).collect();
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().map(|id| values[id].bytes()).sum()
    }
}

/// How a band is divided, and the place of each array that stays inside it.
struct Division {
    units: usize,
    band_units: usize,
    inside: Vec<(ValueId, Place)>,
}

pub(super) fn form_bands(steps: &mut Vec<Step>, values: &mut Values) {
    let reads = read_counts(steps, values);
    form_in_block(steps, values, &reads);
}

fn form_in_block(steps: &mut Vec<Step>, values: &mut Values, reads: &[usize]) {
    for block in steps.iter_mut().flat_map(Step::blocks_mut) {
        form_in_block(block, values, reads);
    }
    if !steps.iter().any(|step| matches!(step, Step::Routine(call) if call.rows.is_some())) {
        return;
    }
    let mut pending = std::collections::VecDeque::from(std::mem::take(steps));
    while !pending.is_empty() {
        let parts = gather(pending.iter().take(REACH), values);
        let longest = (2..=parts.len())
            .rev()
            .find_map(|count| Some((&parts[..count], divide(&parts[..count], values, reads)?)));
        let Some((parts, Division { units, band_units, inside })) = longest else {
            steps.extend(pending.pop_front());
            continue;
        };
        inside.into_iter().for_each(|(id, place)| values.0[id.index()].place = place);
        let mut band = Band { units, band_units, steps: Vec::new() };
        for (position, step) in pending.drain(..=parts[parts.len() - 1].position).enumerate() {
            let is_part = parts.iter().any(|part| part.position == position);
            if is_part { band.steps.push(step) } else { steps.push(step) }
        }
        steps.push(Step::Band(band));
    }
}

/// The first step and those that can follow it in a band. The ones between can go before them all.
fn gather<'s>(steps: impl Iterator<Item = &'s Step>, values: &Values) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for (position, step) in steps.enumerate() {
        let written = |value: ValueId| {
            parts.iter().flat_map(|part| &part.writes).find(|touch| touch.value == value).copied()
        };
        let mut depends = false;
        step.for_each_read(|value| depends |= written(value).is_some());
        let fits = |part: &Part| {
            let is_ready = |read: &Touch| {
                written(read.value).is_none_or(|write| write.by_rows && read.by_rows)
            };
            // Two products of the same rows, as in a gated layer, usually meet in the next kernel.
            let is_sibling = part.reads.iter().filter(|read| read.by_rows).any(|read| {
                parts.iter().flat_map(|other| other.reads_of(read.value)).any(|read| read.by_rows)
            });
            let is_large = part.streamed_bytes(values) >= LEAST_HANDED_BYTES / 4;
            part.reads.iter().all(is_ready) && (depends || is_sibling || position == 0 && is_large)
        };
        match Part::of(position, step, values).filter(fits) {
            Some(part) => parts.push(part),
            None if position > 0 && !depends && step.only_defines_values() => {}
            None => break,
        }
    }
    parts
}

/// `None` if the parts would gain nothing as a band.
fn divide(parts: &[Part], values: &Values, reads: &[usize]) -> Option<Division> {
    let last_reader =
        |value: ValueId| parts.iter().rposition(|part| part.reads_of(value).next().is_some());
    let mut handed_bytes = 0;
    for (index, part) in parts.iter().enumerate() {
        let handed = part.writes.iter().filter(|write| last_reader(write.value) > Some(index));
        handed_bytes += handed.map(|write| values[write.value].bytes()).sum::<usize>();
    }
    let cycles: f64 = parts.iter().map(|part| part.product_cycles).sum();
    let is_worthwhile = handed_bytes >= LEAST_HANDED_BYTES
        && 0.0 < cycles
        && cycles <= CYCLES_PER_BYTE * handed_bytes as f64;
    if !is_worthwhile {
        return None;
    }

    let units = parts.iter().fold(0, |units, part| gcd(units, part.rows as u64)) as usize;
    let least = parts.iter().map(|part| part.least_rows.div_ceil(part.rows / units)).max()?;
    let unit_bytes = parts.iter().map(|part| part.streamed_bytes(values) / units).max()?;
    let best = (CACHED_BYTES / unit_bytes.max(1)).min(units / BANDS.1).max(1);
    let band_units = least.next_power_of_two().max(1 << best.ilog2());
    if units.div_ceil(band_units) < BANDS.0 || band_units * unit_bytes > 2 * THREAD_BLOCK_BYTES {
        return None;
    }

    let (mut block, mut inside, mut taken) = (Arena::default(), Vec::new(), Vec::new());
    for (index, part) in parts.iter().enumerate() {
        for &Touch { value, by_rows } in &part.writes {
            let reads_inside = parts.iter().flat_map(|part| part.reads_of(value)).count();
            if by_rows && reads_inside == reads[value.index()] {
                let bytes = values[value].bytes() / units * band_units;
                let bytes = bytes.next_multiple_of(Arena::ALIGNMENT);
                let offset = block.take(bytes);
                inside.push((value, Place::Band(offset)));
                taken.push((last_reader(value).unwrap_or(index), offset, bytes));
            }
        }
        for (_, offset, bytes) in taken.extract_if(.., |(last, ..)| *last == index) {
            block.release(offset, bytes);
        }
    }
    (block.size <= THREAD_BLOCK_BYTES).then_some(Division { units, band_units, inside })
}
