//! Emits the polls by which loops notice a cancellation or a deadline.
//!
//! The flag is 0 in most runs, which then pay a load and a branch. With a deadline it is not, and
//! each poll takes its loop's work from a count. The clock is read only when that runs out:
//!
//! ```text
//! if flag != 0:
//!     work_left -= work of one trip
//!     if work_left < 0: poll()      // may set the flag
//!     stop if flag & SET
//! ```

use hlojit_runtime::Cancellation;

use super::function::Function;
use super::table::{POINTER_BYTES, load_pointer};
use crate::artifact::imports::{POLL, WORK_BETWEEN_POLLS, WORK_LEFT_SLOT};
use crate::native::{Access, Emitter, IntCondition, Lane, Storage, Value};
use crate::plan::{Loop, Step};

/// The work of a routine or a callee is not known here. One that takes long polls by itself.
pub(super) const CALL_WORK: usize = WORK_BETWEEN_POLLS / 8;

/// What any other step takes at least.
const STEP_WORK: usize = 16;

/// The work of a trip, unless the whole loop is so short that the code around it polls often enough.
pub(super) fn polled_work(repeated: &Loop) -> Option<usize> {
    short_loop_work(repeated)
        .is_none()
        .then(|| work_of(&repeated.condition) + work_of(&repeated.body))
}

/// The work of all trips, if it is known to be little. Only an innermost loop is looked into.
fn short_loop_work(repeated: &Loop) -> Option<usize> {
    let trips = repeated.counter.as_ref()?.trips;
    let is_straight = repeated.body.iter().all(|step| step.blocks().is_empty());
    is_straight
        .then(|| trips.saturating_mul(work_of(&repeated.body)))
        .filter(|&work| work < WORK_BETWEEN_POLLS)
}

/// The work of one pass through some steps, without that of the loops that poll.
fn work_of(steps: &[Step]) -> usize {
    let mut work = STEP_WORK;
    for step in steps {
        work = work.saturating_add(match step {
            Step::Routine(_) | Step::Call(_) => CALL_WORK,
            Step::Loop(repeated) => short_loop_work(repeated).unwrap_or(STEP_WORK),
            Step::Conditional(_) | Step::Outlined(_) => {
                step.blocks().into_iter().map(work_of).sum()
            }
            _ => {
                step.kernels().map(|stage| stage.kernel.work).fold(STEP_WORK, usize::saturating_add)
            }
        });
    }
    work.min(WORK_BETWEEN_POLLS)
}

/// An `I32` that is not zero if the flag at this address is set.
pub(super) fn set_bit(e: &mut Emitter, flag: Value) -> Value {
    let bits = e.load(Storage::U8, flag, &[Some(0)], Access::Ordered);
    let set = e.int(Lane::I32, 1, Cancellation::SET.into());
    e.and(bits, set)
}

impl Function<'_, '_> {
    pub(super) fn cancellation_flag(&mut self) -> Value {
        load_pointer(&mut self.e, 1, 0)
    }

    /// `work` is what has been done since the last poll.
    pub(super) fn return_if_cancelled(&mut self, work: usize) {
        if !self.e.is_for_object_file() {
            let is_set = self.begin_poll(work);
            self.e.return_if_nonzero(is_set);
            self.e.begin_else(&[]);
            self.e.end_if(&[]);
        }
    }

    /// `goes_on`, or false once the run is cancelled.
    pub(super) fn unless_cancelled(&mut self, goes_on: Value, work: usize) -> Value {
        if self.e.is_for_object_file() {
            return goes_on;
        }
        let (is_set, zero) = (self.begin_poll(work), self.e.int(Lane::I32, 1, 0));
        let is_wanted = self.e.compare_int(IntCondition::Eq, is_set, zero);
        let still_goes_on = self.e.and(goes_on, is_wanted);
        self.e.begin_else(&[still_goes_on]);
        self.e.end_if(&[goes_on])[0]
    }

    /// Opens the branch for a flag that is not 0, and gives its [`set_bit`] there.
    fn begin_poll(&mut self, work: usize) -> Value {
        let (flag, work) = (self.cancellation_flag(), self.number(work));
        let (state, e) = (self.e.parameter(1), &mut self.e);
        let (bits, zero) =
            (e.load(Storage::U8, flag, &[Some(0)], Access::Ordered), e.int(Lane::I32, 1, 0));
        let needs_look = e.compare_int(IntCondition::Ne, bits, zero);
        e.begin_rare_if(needs_look);

        let offset = [Some((WORK_LEFT_SLOT * POINTER_BYTES) as i64)];
        let before = e.load(Storage::I64, state, &offset, Access::Ordered);
        let (left, zero) = (e.sub(before, work), e.int(Lane::I64, 1, 0));
        e.store(Storage::I64, state, &offset, left);
        let is_due = e.compare_int(IntCondition::Lt, left, zero);
        e.begin_if(is_due);
        e.call_rarely(POLL, &[state]);
        e.begin_else(&[]);
        e.end_if(&[]);
        set_bit(e, flag)
    }
}
