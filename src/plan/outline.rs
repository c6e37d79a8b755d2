//! Splits long code into functions, since Cranelift's time grows faster than a function's length.
//! A loop of small kernels becomes a function as well: a wide one, which holds them all.

use cranelift_entity::PrimaryMap;

use super::kernel::Operation;
use super::steps::{Group, Level, Step, for_each_step};
use super::values::Values;
use super::{CalleeId, FunctionPlan, placement};
use crate::context::Thresholds;

/// Instructions that a call of an outlined function takes.
const CALL_SIZE: usize = 3;

pub(super) fn outline(steps: &mut Vec<Step>, values: &mut Values, thresholds: &Thresholds) {
    let mut outliner = Outliner { values, thresholds, has_split: false };
    outliner.shorten(steps);
    if outliner.has_split {
        placement::spill_across_functions(steps, values);
    }
}

/// The most functions that call one another in `steps`.
pub(super) fn depth(steps: &[Step], callees: &PrimaryMap<CalleeId, FunctionPlan>) -> usize {
    let of_step = |step: &Step| match step {
        Step::Call(call) => callees[call.callee].depth + 1,
        Step::Outlined(steps) => depth(steps, callees) + 1,
        _ => step.blocks().into_iter().map(|block| depth(block, callees)).max().unwrap_or(0),
    };
    steps.iter().map(of_step).max().unwrap_or(0)
}

struct Outliner<'v> {
    values: &'v Values,
    thresholds: &'v Thresholds,
    has_split: bool,
}

impl Outliner<'_> {
    /// Returns the size of what stays in the function of `steps`.
    fn shorten(&mut self, steps: &mut Vec<Step>) -> usize {
        let mut sizes = Vec::with_capacity(steps.len());
        for step in steps.iter_mut() {
            if self.suits_wide_code(step)
                && let Step::Loop(repeated) = step
            {
                repeated.is_wide = true;
                let repeated = std::mem::replace(step, Step::Outlined(Vec::new()));
                *step = Step::Outlined(vec![repeated]);
                self.has_split = true;
                sizes.push(CALL_SIZE);
                continue;
            }
            let mut inner: usize = step.blocks_mut().into_iter().map(|b| self.shorten(b)).sum();
            if inner > 2 * self.thresholds.function_size {
                // Only a conditional has so many blocks. Each branch becomes a function.
                let branches = step.blocks_mut();
                inner = CALL_SIZE * branches.len();
                for branch in branches {
                    *branch = vec![Step::Outlined(std::mem::take(branch))];
                }
                self.has_split = true;
            }
            sizes.push(self.own_size(step) + inner);
        }
        let total: usize = sizes.iter().sum();
        if total <= self.thresholds.function_size {
            return total;
        }
        self.has_split = true;
        let even_size = total.div_ceil(total.div_ceil(self.thresholds.function_size));
        let (mut function, mut function_size) = (Vec::new(), 0);
        for (step, size) in std::mem::take(steps).into_iter().zip(sizes) {
            if function_size >= even_size {
                steps.push(Step::Outlined(std::mem::take(&mut function)));
                function_size = 0;
            }
            function.push(step);
            function_size += size;
        }
        steps.push(Step::Outlined(function));
        CALL_SIZE * steps.len()
    }

    /// Whether it is a loop that has kernels, and nothing that takes a call or a thread.
    fn suits_wide_code(&self, step: &Step) -> bool {
        if !matches!(step, Step::Loop(_)) {
            return false;
        }
        let (mut is_leaf, mut scalar_size, mut kernel_size) = (true, 0, 0);
        let mut has_scalar_loop = false;
        for_each_step(std::slice::from_ref(step), &mut |step| match step {
            Step::Kernel(_) | Step::Group(Group { level: Level::Unrolled, .. }) => {
                for stage in step.kernels() {
                    is_leaf &= stage.kernel.rows.is_none()
                        && stage.kernel.work <= self.thresholds.tiled_work;
                    kernel_size += stage
                        .kernel
                        .nests
                        .iter()
                        .flat_map(|nest| nest.nodes.values())
                        .map(|node| node.cost())
                        .sum::<usize>();
                }
            }
            Step::Scalar(_) => scalar_size += self.own_size(step),
            // The time would go to that loop, whose code Cranelift selects better.
            Step::Loop(_) => has_scalar_loop |= !has_kernels(step),
            Step::Copy { .. } | Step::Conditional(_) => {}
            _ => is_leaf = false,
        });
        is_leaf
            && !has_scalar_loop
            && (1..=self.thresholds.wide_loop_size).contains(&kernel_size)
            && scalar_size <= self.thresholds.wide_loop_size / 4
    }

    /// Roughly the instructions of a step, without those of the blocks inside it.
    fn own_size(&self, step: &Step) -> usize {
        if let Step::Scalar(stage) = step {
            let nest = &stage.kernel;
            let (arithmetic, accesses) = nest.cost();
            // An access at a fixed place is free. One at a computed place is clamped and made.
            let is_indexed =
                nest.iter().any(|(_, node)| matches!(node.operation, Operation::ClampedElement(_)));
            let indexing = if is_indexed { 3 * accesses } else { 0 };
            return arithmetic + indexing + nest.points(&nest.loops);
        }
        let mut size = 0;
        let mut count = |id| {
            let value = &self.values[id];
            size += if value.is_in_registers() { value.elements } else { 2 };
        };
        step.for_each_input(&mut count);
        step.for_each_output(&mut count);
        size
    }
}

fn has_kernels(step: &Step) -> bool {
    let mut found = false;
    for_each_step(std::slice::from_ref(step), &mut |step| {
        found |= matches!(step, Step::Kernel(_) | Step::Group(_));
    });
    found
}
