//! Groups matrix products with the kernels and products around them.
//!
//! One thread takes a band of rows through all of the steps. In attention over 8 heads of 2048
//! tokens, the product with the keys, the softmax and the product with the values each have 16,384
//! rows. A band of 128 rows holds 1 MB of scores, where the whole array would hold 128.
//!
//! Steps may have different numbers of rows. These divide into as many *units* as their greatest
//! common divisor, and a band is a number of units.

use smallvec::SmallVec;

use super::{Candidate, Former, Role, Rule};
use crate::plan::kernel::{Reading, gcd};
use crate::plan::placement;
use crate::plan::steps::{Bands, Group, Level, Step};
use crate::plan::values::{Place, ValueId, Values};

/// The most arrays that one step of a band touches. Their pointers are on the stack.
const MOST_ARRAYS: usize = 24;

/// The most steps. Each prefix of them is weighed.
const MOST_MEMBERS: usize = 24;

/// The most work of a band's kernels, since cancellation is polled only between bands.
const MOST_KERNEL_WORK: usize = 1 << 27;

/// The most memory that a band takes on each thread.
const MOST_BLOCK_BYTES: usize = 32 << 20;

/// So many times the largest input or result is worth a band, however slow the products.
const DWARFING: usize = 8;

/// How a step touches an array: only the rows at hand, or else anywhere.
#[derive(Clone, Copy)]
struct Access {
    value: ValueId,
    by_rows: bool,
}

/// What the rule knows of a step that can run band by band.
struct Member {
    rows: usize,
    /// The fewest rows that it should be given at a time.
    least_rows: usize,
    product_cycles: f64,
    reads: SmallVec<[Access; 4]>,
    writes: SmallVec<[Access; 2]>,
}

impl Member {
    fn of(step: &Step, former: &Former<'_>) -> Option<Self> {
        let (reads, writes) = Default::default();
        let mut member =
            Self { rows: step.rows()?, least_rows: 1, product_cycles: 0.0, reads, writes };
        if let Step::Routine(call) = step {
            let rows = call.rows?;
            // To pack the other operand again costs more than to fetch it again.
            let wanted = former.thresholds.band_rows * if rows.refetches_cheaply { 1 } else { 4 };
            (member.least_rows, member.product_cycles) = (wanted.min(rows.per_matrix), rows.cycles);
            member.reads.extend(call.reads().map(|(value, by_rows)| Access { value, by_rows }));
            member.writes.push(Access { value: call.outputs[0], by_rows: rows.writes_own });
        }
        for stage in step.kernels() {
            if stage.updates_in_place || !stage.kernel.has_whole_rows {
                return None;
            }
            for (input, &reading) in stage.inputs.iter().zip(&stage.kernel.readings) {
                let by_rows = reading != Reading::Anywhere;
                member.reads.extend(input.map(|value| Access { value, by_rows }));
            }
            member
                .writes
                .extend(stage.outputs.iter().map(|&value| Access { value, by_rows: true }));
        }
        member.reads.retain(|access| former.values[access.value].place != Place::Stack);
        member.writes.retain(|access| former.values[access.value].place != Place::Stack);
        (member.reads.len() + member.writes.len() <= MOST_ARRAYS).then_some(member)
    }

    fn reads(&self, value: ValueId) -> bool {
        self.reads.iter().any(|read| read.value == value)
    }

    /// The size of the arrays that it touches by rows.
    fn streamed_bytes(&self, values: &Values) -> usize {
        let by_rows = self.reads.iter().chain(&self.writes).filter(|access| access.by_rows);
        let mut ids: SmallVec<[_; 8]> = by_rows.map(|access| access.value).collect();
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().map(|id| values[id].bytes()).sum()
    }
}

#[derive(Default)]
pub(super) struct Banded {
    members: Vec<Member>,
    /// What [`Rule::settle`] chose.
    division: Option<Division>,
}

/// How the rows are divided, and the place of each array that stays inside a band.
struct Division {
    bands: Bands,
    places: Vec<(ValueId, Place)>,
}

impl Rule for Banded {
    fn starts(&mut self, step: &mut Step, former: &Former<'_>) -> bool {
        let is_large = |member: &Member| {
            member.streamed_bytes(former.values) >= former.thresholds.band_traffic_bytes / 4
        };
        self.members = Member::of(step, former).filter(is_large).into_iter().collect();
        !self.members.is_empty()
    }

    fn admits(&mut self, step: &mut Step, group: &Candidate, former: &Former<'_>) -> bool {
        let Some(member) = Member::of(step, former) else { return false };
        let is_ready = |read: &Access| {
            let mut writes = self.members.iter().flat_map(|other| &other.writes);
            writes.all(|write| write.value != read.value || write.by_rows && read.by_rows)
        };
        // Two products of the same rows, as in a gated layer, usually meet in the next kernel.
        let is_sibling = member.reads.iter().filter(|read| read.by_rows).any(|read| {
            let mut others = self.members.iter().flat_map(|other| &other.reads);
            others.any(|other| other.by_rows && other.value == read.value)
        });
        let joins = self.members.len() < MOST_MEMBERS
            && member.reads.iter().all(is_ready)
            && (is_sibling || group.reads_from(step, Role::Member, former.values));
        if joins {
            self.members.push(member);
        }
        joins
    }

    fn may_move_up(&self, step: &Step, _: &Former<'_>) -> bool {
        step.members().all(|step| match step {
            Step::Scalar(stage) => !stage.updates_in_place,
            Step::Kernel(stage) => !stage.updates_in_place,
            Step::Routine(call) => call.rows.is_some(),
            _ => false,
        })
    }

    /// Keeps the most first members that pay.
    fn settle(&mut self, steps: &[&Step], former: &Former<'_>) -> Vec<bool> {
        for count in (2..=steps.len()).rev() {
            self.division = divide(&self.members[..count], &steps[..count], former);
            if self.division.is_some() {
                return (0..steps.len()).map(|position| position < count).collect();
            }
        }
        vec![false; steps.len()]
    }

    fn close(&mut self, steps: Vec<Step>, former: &mut Former<'_>) -> Group {
        let Division { bands, places } = self.division.take().expect("the group was settled");
        for (id, place) in places {
            former.values[id].place = place;
        }
        Group { level: Level::Bands(bands), steps }
    }
}

/// Whether the members hand on an array that dwarfs what goes in and out, as attention's scores do.
fn saves_memory(members: &[Member], values: &Values) -> bool {
    let is_inside = |id: ValueId| {
        let is_written = members.iter().flat_map(|member| &member.writes).any(|w| w.value == id);
        is_written && members.iter().any(|member| member.reads(id))
    };
    let (mut inside, mut outside) = (0, 0);
    for access in members.iter().flat_map(|member| member.reads.iter().chain(&member.writes)) {
        let largest = if is_inside(access.value) { &mut inside } else { &mut outside };
        *largest = values[access.value].bytes().max(*largest);
    }
    inside / DWARFING >= outside
}

/// `None` if the members would gain nothing as a group.
fn divide(members: &[Member], steps: &[&Step], former: &Former<'_>) -> Option<Division> {
    let (values, thresholds) = (&*former.values, former.thresholds);
    let mut traffic = 0;
    for (position, member) in members.iter().enumerate() {
        for write in &member.writes {
            if members[position + 1..].iter().any(|later| later.reads(write.value)) {
                traffic += values[write.value].bytes();
            }
        }
    }
    let cycles: f64 = members.iter().map(|member| member.product_cycles).sum();
    let most_cycles = thresholds.band_cycles_per_byte as f64 * traffic as f64;
    let is_wanted = cycles <= most_cycles || saves_memory(members, values);
    if traffic < thresholds.band_traffic_bytes || cycles == 0.0 || !is_wanted {
        return None;
    }

    let units = members.iter().fold(0, |units, member| gcd(units, member.rows as u64)) as usize;
    let least_units = members.iter().map(|member| member.least_rows.div_ceil(member.rows / units));
    let unit_bytes = members.iter().map(|member| member.streamed_bytes(values) / units).max()?;
    let cached_units = thresholds.band_bytes / unit_bytes.max(1);
    let best_units = cached_units.min(units / (4 * thresholds.few_bands)).max(1);
    let mut band_units = least_units.max()?.next_power_of_two().max(1 << best_units.ilog2());

    let kernels = steps.iter().flat_map(|step| step.kernels());
    let unit_work =
        kernels.fold(0usize, |work, stage| work.saturating_add(stage.kernel.work)) / units;
    let writes = members.iter().flat_map(|member| &member.writes);
    let writes_by_rows: Vec<_> = writes.filter(|write| write.by_rows).collect();
    loop {
        let band_bytes = |id: ValueId| {
            let is_by_rows = writes_by_rows.iter().any(|write| write.value == id);
            is_by_rows.then(|| values[id].bytes() / units * band_units)
        };
        let (places, block_bytes) = placement::in_thread_block(steps, band_bytes, &former.reads);
        let is_divided = units.div_ceil(band_units) >= thresholds.few_bands;
        // A band that outgrows the cache is worth only the memory that it saves.
        let is_cached = band_units * unit_bytes <= 8 * thresholds.band_bytes;
        if block_bytes <= MOST_BLOCK_BYTES && band_units * unit_work <= MOST_KERNEL_WORK {
            let bands = Bands { units, band_units, block_bytes };
            let pays = is_divided && (is_cached || !places.is_empty());
            return pays.then_some(Division { bands, places });
        }
        if band_units == 1 {
            return None;
        }
        band_units /= 2;
    }
}
