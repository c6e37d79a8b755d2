//! How much memory the values of a run take at once.

use super::fft;
use super::liveness::{self, Access};
use crate::hlo::{Computation, HloModule, Op};
use crate::shape::Shape;

/// A bound on the bytes of the values that are alive together, arguments included. It counts shared
/// arrays once for each name, and leaves out what one operation needs while it works.
pub(super) fn peak_bytes(module: &HloModule, side_effects: &[bool]) -> usize {
    let mut peaks = vec![0; module.computations.len()];
    for id in module.post_order() {
        peaks[id.index()] = computation_peak(&module[id], side_effects, &peaks);
    }
    peaks[module.entry.index()].try_into().unwrap_or(usize::MAX)
}

/// The most that one FFT needs while it works.
pub(super) fn fft_bytes(module: &HloModule) -> usize {
    let mut most = 0;
    for computation in module.post_order().into_iter().map(|id| &module[id]) {
        for instruction in &computation.instructions {
            if let Op::Fft { lengths, .. } = &instruction.op {
                let arrays = [computation[instruction.operands[0]].array(), instruction.array()];
                most = most.max(fft::working_bytes(arrays, lengths));
            }
        }
    }
    most
}

/// The limits on shapes keep every sum far inside `u128`.
fn computation_peak(computation: &Computation, side_effects: &[bool], peaks: &[u128]) -> u128 {
    let bytes = |shape: &Shape| shape.leaves().map(|array| array.byte_size() as u128).sum::<u128>();
    let has_effect =
        |op: &Op| op.has_side_effect() || op.callees().any(|callee| side_effects[callee.index()]);
    let parameters = computation.instructions.iter().filter(|i| matches!(i.op, Op::Parameter(_)));
    let mut alive: u128 = parameters.map(|parameter| bytes(&parameter.shape)).sum();
    let (mut peak, mut held) = (alive, vec![0; computation.len()]);
    let liveness = liveness::analyze(computation, has_effect);
    for ((id, instruction), accesses) in computation.iter().zip(&liveness) {
        let Some(accesses) = accesses else { continue };
        let own = bytes(&instruction.shape);
        let mut freed = 0;
        for (operand, access) in instruction.operands.iter().zip(accesses) {
            let held = &mut held[operand.index()];
            let part = match access {
                Access::Clone => 0,
                Access::MoveElement => own.min(*held),
                Access::Move => *held,
            };
            *held -= part;
            freed += part;
        }
        held[id.index()] = own;
        let inside =
            instruction.op.callees().map(|callee| peaks[callee.index()]).max().unwrap_or(0);
        let during = match instruction.op {
            Op::Parameter(_) => continue,
            Op::Tuple
            | Op::GetTupleElement(_)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Call { .. }
            | Op::Fusion { .. } => alive - freed + own.max(inside),
            _ => alive + own + inside,
        };
        peak = peak.max(during);
        alive = alive - freed + own;
    }
    peak
}
