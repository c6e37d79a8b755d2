//! Counts the arithmetic and the memory traffic of an instruction, for profiles.

use super::{Computation, HloModule, Instruction, Intrinsic, Op, RaggedMode};
use crate::shape::Shape;

/// What one evaluation of an instruction must do at least. Floats, since these only become rates.
pub(crate) struct Work<'m> {
    /// The instruction, or those in its fusion, each with its arithmetic. A function such as `exp`
    /// counts as one operation, and so does an integer operation.
    pub(crate) operations: Vec<(&'m Instruction, f64)>,
    /// For each operand.
    pub(crate) bytes_read: Vec<f64>,
    pub(crate) bytes_written: f64,
}

impl<'m> Work<'m> {
    pub(crate) fn of(
        module: &'m HloModule,
        computation: &'m Computation,
        instruction: &'m Instruction,
    ) -> Self {
        if let Op::Fusion { computation, .. } = instruction.op {
            return Self::of_fusion(&module[computation]);
        }
        let computed = computed_elements(computation, instruction);
        let read = |position: usize| {
            let shape = &computation[instruction.operands[position]].shape;
            bytes_of(shape, elements_read(computation, instruction, position, computed))
        };
        Self {
            operations: vec![(instruction, arithmetic(computation, instruction, computed))],
            bytes_read: (0..instruction.operands.len()).map(read).collect(),
            bytes_written: bytes_of(&instruction.shape, computed),
        }
    }

    /// Follows the demand back from the root, so that what a slice leaves out is not counted.
    fn of_fusion(fusion: &'m Computation) -> Self {
        let root = &fusion[fusion.root];
        let written = computed_elements(fusion, root);
        let mut needed = vec![0.0; fusion.len()];
        needed[fusion.root.index()] = written;
        let mut operations = Vec::new();
        for (id, instruction) in fusion.iter().rev() {
            let computed = needed[id.index()].min(computed_elements(fusion, instruction));
            for (position, operand) in instruction.operands.iter().enumerate() {
                needed[operand.index()] += elements_read(fusion, instruction, position, computed);
            }
            if !matches!(instruction.op, Op::Parameter(_) | Op::Constant(_)) {
                operations.push((instruction, arithmetic(fusion, instruction, computed)));
            }
        }
        let parameters = fusion.parameters.iter();
        Self {
            operations,
            bytes_read: parameters
                .map(|&p| bytes_of(&fusion[p].shape, needed[p.index()]))
                .collect(),
            bytes_written: bytes_of(&root.shape, written),
        }
    }
}

/// Of the largest array.
fn elements(shape: &Shape) -> f64 {
    shape.leaves().map(|leaf| leaf.element_count()).max().unwrap_or(0) as f64
}

/// The bytes of at most `count` elements of each array.
fn bytes_of(shape: &Shape, count: f64) -> f64 {
    let sizes = shape.leaves().map(|leaf| (leaf.element_count(), leaf.element_type().byte_size()));
    sizes.fold(0.0, |bytes, (elements, size)| bytes + count.min(elements as f64) * size as f64)
}

/// An update in place computes only the elements that it replaces.
fn computed_elements(computation: &Computation, instruction: &Instruction) -> f64 {
    match (&instruction.op, &instruction.operands[..]) {
        (Op::DynamicUpdateSlice, [_, update, ..]) | (Op::Scatter { .. }, [.., update]) => {
            elements(&computation[*update].shape)
        }
        _ => elements(&instruction.shape),
    }
}

/// The elements of an operand that go into `computed` elements of the result.
fn elements_read(
    computation: &Computation,
    instruction: &Instruction,
    position: usize,
    computed: f64,
) -> f64 {
    let all = elements(&computation[instruction.operands[position]].shape);
    match (&instruction.op, position) {
        (Op::DynamicUpdateSlice, 0) => 0.0,
        (Op::Slice(_) | Op::DynamicSlice | Op::Gather(_), 0) => computed.min(all),
        (Op::Reshape | Op::Transpose { .. } | Op::Broadcast { .. }, _) => computed.min(all),
        (Op::Scatter { .. }, _) if position < instruction.operands.len() / 2 => computed.min(all),
        (op, _) if op.is_elementwise() => computed.min(all),
        _ => all,
    }
}

fn arithmetic(computation: &Computation, instruction: &Instruction, computed: f64) -> f64 {
    let dims = |position: usize| computation[instruction.operands[position]].array().dims();
    let product = |sizes: &mut dyn Iterator<Item = usize>| sizes.map(|n| n as f64).product::<f64>();
    let along = |dimensions: &[usize]| product(&mut dimensions.iter().map(|&d| dims(0)[d]));
    let order = || dims(0).last().map_or(0.0, |&order| order as f64);
    let each = match &instruction.op {
        Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } | Op::Scatter { .. } => 1.0,
        Op::Clamp | Op::Fma | Op::Intrinsic(Intrinsic::MultiplyAdd) => 2.0,
        Op::Intrinsic(_) => 1.0,
        Op::Reduce { dimensions, .. } => along(dimensions),
        // A running sum has a window as long as its row, but takes one step for each element.
        Op::ReduceWindow { window, .. } => {
            let sizes = window.iter().zip(dims(0));
            let is_running = |size, padding| size > 1 && padding == size as i64 - 1;
            product(&mut sizes.map(|(w, &length)| {
                let padding = w.padding_low.max(w.padding_high);
                if w.size == length && is_running(w.size, padding) { 1 } else { w.size }
            }))
        }
        Op::Dot(dimensions) => 2.0 * along(&dimensions.lhs_contracting),
        Op::RaggedDot(ragged) if ragged.mode() == RaggedMode::Terms => {
            2.0 * along(&ragged.dimensions.lhs_contracting)
                / dims(2)[dims(2).len() - 1].max(1) as f64
        }
        Op::RaggedDot(ragged) => 2.0 * along(&ragged.dimensions.lhs_contracting),
        Op::Convolution(convolution) => {
            let features = dims(1)[convolution.dimensions.kernel_output_feature].max(1);
            2.0 * product(&mut dims(1).iter().copied()) / features as f64
        }
        Op::Fft { lengths, .. } => 5.0 * product(&mut lengths.iter().copied()).max(1.0).log2(),
        Op::Cholesky { .. } => order() / 3.0,
        Op::TriangularSolve(_) => order(),
        _ => 0.0,
    };
    each * computed
}
