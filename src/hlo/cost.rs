//! Estimates what a module costs, without running it.

use super::{
    BinaryOp, Computation, Convolution, HloModule, Instruction, Op, UnaryOp, WindowDimension, Work,
};
use crate::shape::Shape;

/// The work of one run, by the conventions of XLA's cost analysis: a loop's body counts once, a
/// conditional counts as its costliest branch, and a custom call has no arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// Arithmetic operations of any type. A multiply-add is two.
    pub flops: f64,
    /// Evaluations of functions such as `exp` and `sqrt`, which are not among the `flops`.
    pub transcendentals: f64,
    /// The bytes that instructions read and write. Only the edge of a fusion counts.
    pub bytes_accessed: f64,
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.add_arithmetic(other, 1.0);
        self.bytes_accessed += other.bytes_accessed;
    }

    fn add_arithmetic(&mut self, other: Self, times: f64) {
        self.flops += other.flops * times;
        self.transcendentals += other.transcendentals * times;
    }
}

impl HloModule {
    /// Counts the module's work as it is written. See [`optimize`](crate::optimize) for what runs.
    pub fn cost(&self) -> Cost {
        let mut costs = vec![Cost::default(); self.computations.len()];
        for id in self.post_order() {
            let mut total = Cost::default();
            for instruction in &self[id].instructions {
                total.add(instruction_cost(self, &self[id], instruction, &costs));
            }
            costs[id.index()] = total;
        }
        costs[self.entry.index()]
    }
}

/// `costs` has those of the computations that the instruction calls.
fn instruction_cost(
    module: &HloModule,
    computation: &Computation,
    instruction: &Instruction,
    costs: &[Cost],
) -> Cost {
    let mut cost = Cost::default();
    let callees = instruction.op.callees().map(|callee| costs[callee.index()]);
    match instruction.op {
        Op::Parameter(_) | Op::Constant(_) | Op::Tuple | Op::GetTupleElement(_) | Op::Bitcast => {}
        Op::While { .. } | Op::Call { .. } => callees.for_each(|callee| cost.add(callee)),
        Op::Conditional { .. } => {
            for branch in callees {
                cost.flops = cost.flops.max(branch.flops);
                cost.transcendentals = cost.transcendentals.max(branch.transcendentals);
                cost.bytes_accessed = cost.bytes_accessed.max(branch.bytes_accessed);
            }
        }
        _ => {
            let work = Work::of(module, computation, instruction);
            cost.bytes_accessed = work.bytes_read.iter().sum::<f64>() + work.bytes_written;
            let times = applications(computation, instruction);
            callees.for_each(|callee| cost.add_arithmetic(callee, times));
            if is_transcendental(&instruction.op) {
                cost.transcendentals += elements(&instruction.shape);
            } else {
                cost.flops += own_flops(computation, instruction, &work);
            }
        }
    }
    cost
}

/// Of the first array.
fn elements(shape: &Shape) -> f64 {
    shape.leaves().next().map_or(0.0, |array| array.element_count() as f64)
}

/// How often an instruction evaluates each computation that it calls.
fn applications(computation: &Computation, instruction: &Instruction) -> f64 {
    let operand = |position: usize| elements(&computation[instruction.operands[position]].shape);
    let steps = |window: &[WindowDimension]| {
        (window.iter().map(|axis| axis.size as f64).product::<f64>() - 1.0).max(0.0)
    };
    let results = elements(&instruction.shape);
    match &instruction.op {
        Op::Fusion { .. } => 1.0,
        Op::Map { .. } => results,
        Op::Reduce { .. } => (operand(0) - results).max(0.0),
        Op::ReduceWindow { window, .. } => results * steps(window),
        Op::SelectAndScatter { window, .. } => operand(1) * steps(window),
        Op::Scatter { .. } => operand(instruction.operands.len() - 1),
        _ => 0.0,
    }
}

/// The arithmetic outside the computations that an instruction calls.
fn own_flops(computation: &Computation, instruction: &Instruction, work: &Work<'_>) -> f64 {
    let results = elements(&instruction.shape);
    match &instruction.op {
        Op::Convolution(convolution) => convolution_flops(computation, instruction, convolution),
        Op::Sort { .. } => results * results.max(1.0).log2().ceil(),
        Op::Copy => 0.0,
        op if op.callees().next().is_some() => 0.0,
        op if op.is_elementwise() => results,
        _ => work.operations.iter().map(|(_, flops)| flops).sum(),
    }
}

/// Products with padding, or with the holes of a dilated input, are left out.
fn convolution_flops(
    computation: &Computation,
    instruction: &Instruction,
    convolution: &Convolution,
) -> f64 {
    let operand = |position: usize| computation[instruction.operands[position]].array().dims();
    let (input, kernel, output) = (operand(0), operand(1), instruction.array().dims());
    let labels = &convolution.dimensions;
    let mut products = output[labels.output_batch] as f64
        * output[labels.output_feature] as f64
        * kernel[labels.kernel_input_feature] as f64;
    for (number, axis) in convolution.window.iter().enumerate() {
        let (inputs, outputs) = (labels.input_spatial[number], labels.output_spatial[number]);
        products *= taps_on_input(axis, input[inputs], output[outputs]);
    }
    2.0 * products
}

/// Along one axis, the pairs of an output and a tap that meet an element of the input.
fn taps_on_input(axis: &WindowDimension, inputs: usize, outputs: usize) -> f64 {
    /// A window may be far larger than any array that was ever made for it.
    const MAX_SAMPLES: usize = 1 << 12;
    let (stride, dilation) = (axis.stride as f64, axis.base_dilation as f64);
    let last_input = (inputs as f64 - 1.0) * dilation;
    let step = axis.size.div_ceil(MAX_SAMPLES).max(1);
    let mut pairs = 0.0;
    for tap in (0..axis.size).step_by(step) {
        let start = tap as f64 * axis.window_dilation as f64 - axis.padding_low as f64;
        let first = (-start / stride).ceil().max(0.0);
        let last = ((last_input - start) / stride).floor().min(outputs as f64 - 1.0);
        pairs += ((last - first + 1.0).max(0.0) / dilation).ceil();
    }
    pairs * step as f64
}

fn is_transcendental(op: &Op) -> bool {
    use UnaryOp::*;
    match op {
        Op::Unary(Abs | Ceil | CountLeadingZeros | Floor | Imag | IsFinite | Negate | Not) => false,
        Op::Unary(PopulationCount | Real | RoundNearestAfz | RoundNearestEven | Sign) => false,
        Op::Unary(_) | Op::Binary(BinaryOp::Atan2 | BinaryOp::Power) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_functions_reductions_and_loops_are_counted() {
        let module = HloModule::parse(
            "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
             more { x = f32[] parameter(0)  ROOT go = compare(x, x), direction=LT }
             step { x = f32[] parameter(0)  ROOT y = exponential(x) }
             ENTRY e {
               x = f32[3,4] parameter(0)
               p = f32[3,3] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
               t = tanh(p)
               s = f32[] reduce(t, f32[] constant(0)), dimensions={0,1}, to_apply=sum
               ROOT w = while(s), condition=more, body=step
             }",
        );
        let cost = module.unwrap().cost();
        assert_eq!((cost.flops, cost.transcendentals), (72.0 + 8.0 + 1.0, 9.0 + 1.0));
        assert_eq!(cost.bytes_accessed, 132.0 + 72.0 + 44.0 + 9.0 + 8.0);
    }

    #[test]
    fn a_convolution_has_no_products_with_padding() {
        let module = HloModule::parse(
            "ENTRY e {
               x = f32[1,5,2] parameter(0)
               k = f32[3,2,7] parameter(1)
               ROOT y = f32[1,5,7] convolution(x, k), window={size=3 pad=1_1},
                 dim_labels=b0f_0io->b0f
             }",
        );
        assert_eq!(module.unwrap().cost().flops, 2.0 * 13.0 * 2.0 * 7.0);
    }
}
