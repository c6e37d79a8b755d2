//! Computes cumulative reductions, which JAX writes as windows as long as the array, in linear time.
//!
//! Those that the runtime has a routine for stay as they are, and the others become loops.

use super::PassOptions;
use super::rewriter::{Rewriter, rewrite};
use super::scalar_computation::{as_binary, vectorize};
use crate::error::Result;
use crate::hlo::{
    BinaryOp, ComputationId, HloModule, Instruction, InstructionId as Id, Op, WindowDimension,
};
use crate::shape::ElementType;
use hlojit_runtime::{ScanElement, ScanOperation};

/// Up to this length the quadratic form costs less, since it is vectorized and fused.
const MAX_DIRECT_LENGTH: usize = 16;

/// A reduction of everything up to each position along one dimension.
struct Scan {
    dimension: usize,
    length: usize,
    from_end: bool,
}

impl Scan {
    fn recognize(instruction: &Instruction) -> Option<Self> {
        let Op::ReduceWindow { window, .. } = &instruction.op else { return None };
        let mut moving =
            window.iter().enumerate().filter(|(_, w)| **w != WindowDimension::of_size(1));
        let (dimension, along) = moving.next().filter(|_| moving.next().is_none())?;
        let length = instruction.shape.leaves().next()?.dims()[dimension];
        let (whole, padding) = (WindowDimension::of_size(length), length as i64 - 1);
        let from_end = *along == WindowDimension { padding_high: padding, ..whole };
        let from_start = *along == WindowDimension { padding_low: padding, ..whole };
        (length > MAX_DIRECT_LENGTH && (from_start || from_end)).then_some(Self {
            dimension,
            length,
            from_end,
        })
    }

    /// A loop that carries the totals so far, and writes them out one position at a time.
    fn emit(&self, r: &mut Rewriter<'_>, reducer: ComputationId, operands: &[Id]) -> Vec<Id> {
        let (arrays, initial) = operands.split_at(operands.len() / 2);
        let dims = r.dims(arrays[0]);
        let mut sizes = dims.clone();
        sizes[self.dimension] = 1;
        let mut carried: Vec<Id> =
            initial.iter().map(|&value| r.broadcast(value, &sizes, &[])).collect();
        carried.extend(arrays);
        let mut last = r.counted_loop(self.length, &carried, &[], |r, counter, carried, _| {
            let (totals, arrays) = carried.split_at(arrays.len());
            let mut starts = vec![r.scalar(ElementType::S64, 0.0); dims.len()];
            starts[self.dimension] = counter;
            if self.from_end {
                let end = r.scalar(ElementType::S64, (self.length - 1) as f64);
                starts[self.dimension] = r.binary(BinaryOp::Subtract, end, counter);
            }
            let next: Vec<Id> =
                arrays.iter().map(|&array| r.dynamic_slice(array, &starts, &sizes)).collect();
            let in_order = if self.from_end { [&next[..], totals] } else { [totals, &next[..]] };
            let totals = vectorize(r, reducer, &in_order.concat());
            let mut state = r.results(totals);
            for (at, &array) in arrays.iter().enumerate() {
                let written = r.dynamic_update_slice(array, state[at], &starts);
                state.push(written);
            }
            state
        });
        last.split_off(arrays.len())
    }
}

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    rewrite(
        module,
        |instruction| Scan::recognize(instruction).is_some(),
        |r, instruction| {
            let Op::ReduceWindow { reducer, .. } = instruction.op else { return Ok(None) };
            let is_left = library_scan(r.module, instruction).is_some();
            Ok(Scan::recognize(instruction).filter(|_| !is_left).map(|scan| {
                let results = scan.emit(r, reducer, &instruction.operands);
                r.pack(&results, &instruction.shape)
            }))
        },
    )
}

/// After this pass, such an instruction has a [`library_scan`].
pub(super) fn is_cumulative(instruction: &Instruction) -> bool {
    Scan::recognize(instruction).is_some()
}

/// The runtime's plan for a cumulative reduction, if it has the type and the operation.
pub(crate) fn library_scan(
    module: &HloModule,
    instruction: &Instruction,
) -> Option<hlojit_runtime::Scan> {
    let Op::ReduceWindow { reducer, .. } = instruction.op else { return None };
    let (Scan { dimension, length, from_end }, shape) =
        (Scan::recognize(instruction)?, instruction.shape.as_array()?);
    let (operation, ignores_sign) = match as_binary(&module[reducer])? {
        BinaryOp::Add => (ScanOperation::Add, true),
        BinaryOp::Multiply => (ScanOperation::Multiply, true),
        BinaryOp::Maximum => (ScanOperation::Maximum, false),
        BinaryOp::Minimum => (ScanOperation::Minimum, false),
        _ => return None,
    };
    let element = match shape.element_type() {
        ElementType::F32 => ScanElement::F32,
        ElementType::F64 => ScanElement::F64,
        ElementType::S32 => ScanElement::S32,
        ElementType::S64 => ScanElement::S64,
        ElementType::U32 if ignores_sign => ScanElement::S32,
        ElementType::U64 if ignores_sign => ScanElement::S64,
        _ => return None,
    };
    let (outer, inner) = (&shape.dims()[..dimension], &shape.dims()[dimension + 1..]);
    let dims = [outer.iter().product(), length, inner.iter().product()];
    Some(hlojit_runtime::Scan { element, operation, dims, from_end })
}
