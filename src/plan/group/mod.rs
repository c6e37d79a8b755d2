//! Forms groups: steps that share their outer loop, so that what they hand on stays close.
//!
//! A layer with a softmax is three steps, each a pass over a whole array. As groups it is:
//!
//! ```text
//! for band in 0..4096 by 32 {              // Level::Bands: `s` is in the thread's block
//!     s[band] = dot(x[band], w)
//!     for tile in band by 4 {              // Level::Tiles: `m` is on the stack
//!         m[tile] = max(s[tile])
//!         y[tile] = exp(s[tile] - m[tile])
//!     }
//! }
//! ```
//!
//! With a few rows only, the loop goes away and the rows stay in registers: `Level::Unrolled`.
//!
//! One algorithm forms all three, the innermost first. It starts a group at a step and looks at those
//! that follow. Each joins, moves up before the group, or stays after it. A [`Rule`] for each level
//! says what can join, and whether the group pays.

mod bands;
mod tiles;
mod unrolled;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::kernel::Drafts;
use super::steps::{Group, Step};
use super::values::{ValueId, Values};
use super::{ReadCounts, placement, read_counts};
use crate::context::Thresholds;

/// How many steps after its first a group may reach, and how many of those it may leave after it.
/// These keep the search linear.
const REACH: usize = 64;
const MOST_DEFERRED: usize = 16;

/// Gives each kernel its loops, and groups the steps. `repeats` says whether they run many times.
pub(super) fn form(
    steps: &mut Vec<Step>,
    values: &mut Values,
    drafts: &Drafts<'_>,
    thresholds: &Thresholds,
    repeats: bool,
) {
    let reads = read_counts(steps, values);
    Former { values, reads, thresholds }.block(steps, drafts, repeats, &[]);
}

/// What every rule looks at.
struct Former<'a> {
    values: &'a mut Values,
    reads: ReadCounts,
    thresholds: &'a Thresholds,
}

/// Where a step goes, relative to a group that starts before it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Before,
    Member,
    After,
}

/// A group that is being formed.
#[derive(Default)]
struct Candidate {
    /// For each step that has been looked at.
    roles: Vec<Role>,
    /// The role of the step that wrote each storage.
    writers: FxHashMap<ValueId, Role>,
}

impl Candidate {
    fn writer_of(&self, id: ValueId, values: &Values) -> Option<Role> {
        self.writers.get(&values.storage_of(id)).copied()
    }

    fn reads_from(&self, step: &Step, role: Role, values: &Values) -> bool {
        let mut found = false;
        step.for_each_read(values, |id| found |= self.writer_of(id, values) == Some(role));
        found
    }

    /// The rows of a view are not those of its base, so it can be read only once all of that exists.
    fn reads_view_of_member(&self, step: &Step, values: &Values) -> bool {
        let mut found = false;
        step.for_each_input(|id| {
            found |=
                values[id].view().is_some() && self.writer_of(id, values) == Some(Role::Member);
        });
        found
    }
}

/// What differs between the levels.
trait Rule {
    /// Forgets the last group, and says whether `step` can be the first of the next.
    fn starts(&mut self, step: &mut Step, former: &Former<'_>) -> bool;

    /// Takes `step` as the next member, if it can be one. All of its inputs will exist by then.
    fn admits(&mut self, step: &mut Step, group: &Candidate, former: &Former<'_>) -> bool;

    /// Whether `step`, which needs nothing of the group, may run before it.
    fn may_move_up(&self, step: &Step, former: &Former<'_>) -> bool;

    /// For each of two or more members, whether it stays. None that stays needs one that goes.
    fn settle(&mut self, members: &[&Step], former: &Former<'_>) -> Vec<bool>;

    /// Makes a group of the members that stayed.
    fn close(&mut self, members: Vec<Step>, former: &mut Former<'_>) -> Group;

    /// Sees each step that ends up before the next group.
    fn pass(&mut self, _step: &mut Step, _values: &Values) {}
}

impl Former<'_> {
    /// `carried` are the registers that the enclosing loop sets.
    fn block(
        &mut self,
        steps: &mut Vec<Step>,
        drafts: &Drafts<'_>,
        repeats: bool,
        carried: &[ValueId],
    ) {
        for step in steps.iter_mut() {
            let is_loop = matches!(step, Step::Loop(_));
            let mut carried = Vec::new();
            if is_loop {
                step.for_each_output(|id| carried.push(id));
            }
            for block in step.blocks_mut() {
                self.block(block, drafts, repeats || is_loop, &carried);
            }
        }
        self.sweep(steps, &mut tiles::Tiles::new(drafts));
        // Straight code takes long to compile, which only many runs repay.
        if repeats {
            self.sweep(steps, &mut unrolled::Unrolled::new(carried));
        }
        if steps.iter().any(|step| matches!(step, Step::Routine(call) if call.rows.is_some())) {
            self.sweep(steps, &mut bands::Banded::default());
        }
    }

    fn sweep(&mut self, steps: &mut Vec<Step>, rule: &mut impl Rule) {
        let mut pending = VecDeque::from(std::mem::take(steps));
        steps.reserve(pending.len());
        while !pending.is_empty() {
            let roles = self.roles(&mut pending, rule).unwrap_or_else(|| vec![Role::Before]);
            let (mut members, mut later) = (Vec::new(), Vec::new());
            for (role, mut step) in roles.iter().zip(pending.drain(..roles.len())) {
                match role {
                    Role::Before => {
                        rule.pass(&mut step, self.values);
                        steps.push(step);
                    }
                    Role::Member => members.push(step),
                    Role::After => later.push(step),
                }
            }
            later.into_iter().rev().for_each(|step| pending.push_front(step));
            if !members.is_empty() {
                let group = rule.close(members, self);
                placement::keep_inside(&group, self.values, &self.reads, self.thresholds);
                steps.push(Step::Group(group));
            }
        }
    }

    /// The roles of some first steps, up to the last member, if they hold a group that pays.
    fn roles(&self, steps: &mut VecDeque<Step>, rule: &mut impl Rule) -> Option<Vec<Role>> {
        if !rule.starts(&mut steps[0], self) {
            return None;
        }
        let values = &*self.values;
        let (mut group, mut deferred) = (Candidate::default(), 0);
        for step in steps.iter_mut().take(REACH) {
            if matches!(step, Step::Loop(_) | Step::Conditional(_)) || deferred == MOST_DEFERRED {
                break;
            }
            let role = if group.roles.is_empty() {
                Role::Member
            } else if group.reads_from(step, Role::After, values) {
                Role::After
            } else if !group.reads_view_of_member(step, values) && rule.admits(step, &group, self) {
                Role::Member
            } else if rule.may_move_up(step, self) && !group.reads_from(step, Role::Member, values)
            {
                Role::Before
            } else {
                Role::After
            };
            deferred += usize::from(role == Role::After && !matches!(step, Step::Scalar(_)));
            step.for_each_output(|id| group.writers.extend([(values.storage_of(id), role)]));
            group.roles.push(role);
        }

        let mut roles = group.roles;
        let positions: Vec<_> = (0..roles.len()).filter(|&at| roles[at] == Role::Member).collect();
        if positions.len() < 2 {
            return None;
        }
        let members: Vec<_> = positions.iter().map(|&at| &steps[at]).collect();
        for (at, stays) in positions.into_iter().zip(rule.settle(&members, self)) {
            roles[at] = if stays { Role::Member } else { Role::After };
        }
        roles.truncate(roles.iter().rposition(|&role| role == Role::Member)? + 1);
        Some(roles)
    }
}

/// Whether a step is scalar code that overwrites no memory, and so may run sooner.
fn only_defines_scalars(step: &Step, values: &Values) -> bool {
    match step {
        Step::Scalar(stage) if stage.updates_in_place => {
            stage.outputs.iter().all(|&id| values[id].is_in_registers())
        }
        Step::Copy { to, .. } => values[*to].is_in_registers(),
        Step::Scalar(_) => true,
        _ => false,
    }
}
