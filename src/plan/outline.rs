//! Splits long code into functions, since Cranelift's time grows faster than a function's length.

use super::kernel::{Node, Operation};
use super::steps::{Step, Values};

/// The size of a function, in instructions as `own_size` estimates them.
const FUNCTION_SIZE: usize = 2500;

pub(super) fn outline(steps: &mut Vec<Step>, values: &mut Values) {
    let mut is_split = false;
    shorten(steps, values, &mut is_split);
    if is_split {
        let mut defined_in = vec![0; values.len()];
        give_homes(steps, 0, &mut 0, &mut defined_in, values);
    }
}

/// The most outlined functions that call one another in `steps`.
pub(crate) fn function_depth(steps: &[Step]) -> usize {
    let depth = |step: &Step| {
        let below = step.blocks().into_iter().map(function_depth).max().unwrap_or(0);
        below + usize::from(matches!(step, Step::Outlined(_)))
    };
    steps.iter().map(depth).max().unwrap_or(0)
}

/// Returns the size of what stays in the function of `steps`.
fn shorten(steps: &mut Vec<Step>, values: &Values, any: &mut bool) -> usize {
    let mut sizes = Vec::with_capacity(steps.len());
    for step in steps.iter_mut() {
        let mut inner: usize = step.blocks_mut().into_iter().map(|b| shorten(b, values, any)).sum();
        if inner > 2 * FUNCTION_SIZE {
            // Only a conditional has so many blocks. Each branch becomes a function.
            let branches = step.blocks_mut();
            inner = 3 * branches.len();
            for branch in branches {
                *branch = vec![Step::Outlined(std::mem::take(branch))];
            }
            *any = true;
        }
        sizes.push(own_size(step, values) + inner);
    }
    let total: usize = sizes.iter().sum();
    if total <= FUNCTION_SIZE {
        return total;
    }
    *any = true;
    let even_size = total.div_ceil(total.div_ceil(FUNCTION_SIZE));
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
    3 * steps.len()
}

fn own_size(step: &Step, values: &Values) -> usize {
    let mut size = 0;
    let mut count = |id| size += if values[id].is_in_registers() { values[id].elements } else { 2 };
    match step {
        Step::Scalar(stage) => {
            let (arithmetic, accesses) = stage.kernel.cost();
            // An access at a fixed place is free. One at a computed place is clamped and made.
            let is_computed =
                |(_, node): (_, &Node)| matches!(node.operation, Operation::ClampedElement(_));
            let indexing = if stage.kernel.iter().any(is_computed) { 3 * accesses } else { 0 };
            return arithmetic + indexing + stage.kernel.points(&stage.kernel.loops);
        }
        _ => {
            step.for_each_read(&mut count);
            step.for_each_write(&mut count);
        }
    }
    size
}

/// Gives a home in memory to each value in registers that another function reads.
fn give_homes(
    steps: &[Step],
    function: u32,
    last_function: &mut u32,
    defined_in: &mut [u32],
    values: &mut Values,
) {
    for step in steps {
        let check_read = |id: super::ValueId, defined_in: &[u32], values: &mut Values| {
            if values[id].is_in_registers() && defined_in[id.index()] != function {
                values.in_memory(id);
            }
        };
        let is_update = matches!(step, Step::Scalar(stage) if stage.updates_in_place);
        if is_update {
            step.for_each_read(|id| check_read(id, defined_in, values));
        }
        step.for_each_write(|id| defined_in[id.index()] = function);
        let mut inner = function;
        if let Step::Outlined(_) = step {
            *last_function += 1;
            inner = *last_function;
        }
        for block in step.blocks() {
            give_homes(block, inner, last_function, defined_in, values);
        }
        step.for_each_read(|id| check_read(id, defined_in, values));
    }
}
