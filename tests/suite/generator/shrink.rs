//! Makes a failing program small.

use super::choices::STEP_BYTES;
use super::{Program, generate};

/// Bounds the time that one failure takes.
const MAX_ATTEMPTS: usize = 400;

/// A small program that `fails`, as the one made from `bytes` does.
pub fn shrink(bytes: &[u8], fails: &mut dyn FnMut(&Program) -> bool) -> Program {
    let mut attempts = 0..MAX_ATTEMPTS;
    let bytes = simplify_bytes(bytes.to_vec(), &mut |bytes| {
        attempts.next().is_some() && fails(&generate(bytes))
    });
    let mut attempts = 0..MAX_ATTEMPTS;
    simplify_entry(generate(&bytes), &mut |program| attempts.next().is_some() && fails(program))
}

fn simplify_bytes(mut bytes: Vec<u8>, fails: &mut dyn FnMut(&[u8]) -> bool) -> Vec<u8> {
    let mut attempt = |bytes: &mut Vec<u8>, change: &dyn Fn(&mut Vec<u8>)| {
        let mut changed = bytes.clone();
        change(&mut changed);
        let is_better = changed != *bytes && fails(&changed);
        if is_better {
            *bytes = changed;
        }
        is_better
    };
    for _ in 0..2 {
        for start in (STEP_BYTES..bytes.len()).step_by(STEP_BYTES).rev() {
            attempt(&mut bytes, &|bytes| {
                drop(bytes.drain(start..bytes.len().min(start + STEP_BYTES)))
            });
        }
        // The first bytes choose the size of arrays, their type, and options.
        for position in 0..bytes.len().min(4) {
            for smaller in [0, 7, 17, 33, 47] {
                if attempt(&mut bytes, &|bytes| bytes[position] = smaller) || position > 0 {
                    break;
                }
            }
        }
    }
    for start in (STEP_BYTES..bytes.len()).step_by(STEP_BYTES) {
        let end = bytes.len().min(start + STEP_BYTES);
        for kept in [1, 4, 8, 16, 32] {
            if attempt(&mut bytes, &|bytes| bytes[end.min(start + kept)..end].fill(0)) {
                break;
            }
        }
    }
    bytes
}

/// Drops results and effects, takes earlier values for results, and puts arguments in place of instructions.
fn simplify_entry(mut program: Program, fails: &mut dyn FnMut(&Program) -> bool) -> Program {
    for index in (0..program.outputs.len()).rev() {
        let mut fewer = program.clone();
        fewer.outputs.remove(index);
        if fails(&fewer) {
            program = fewer;
        }
    }
    for index in (0..program.effects.len()).rev() {
        let mut fewer = program.clone();
        fewer.effects.remove(index);
        if fails(&fewer) {
            program = fewer;
        }
    }
    let alone = Program { devices: [1, 1], ..program.clone() };
    if program.is_replicated() && fails(&alone) {
        program = alone;
    }
    let mut earlier = program.entry().into_iter().filter_map(|id| {
        let outputs = vec![program.instructions[id].value.clone()?];
        Some(Program { outputs, ..program.clone() })
    });
    if let Some(shorter) = earlier.find(|candidate| fails(candidate)) {
        program = shorter;
    }
    for id in program.entry().into_iter().rev() {
        let mut cut = program.clone();
        if program.entry().contains(&id) && cut.replace_by_argument(id) && fails(&cut) {
            program = cut;
        }
    }
    program
}
