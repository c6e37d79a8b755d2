//! Windows' calling convention, which any x86-64 system can run.

use super::*;

/// The kept vectors, and the integer registers that a function can spare.
const FLOATS: usize = 10;
const INTEGERS: usize = 7;

pub(super) extern "win64" fn note(place: &mut i64) {
    *place += 1;
}

/// Takes `(input, output, notes, a, b, c)`. It fills every vector register, and writes `100 a + 10 b + c` to `notes[1]`.
fn define_kernel(program: &mut Program, machine: &Machine) -> FunctionId {
    let id = program.declare("kernel", 6, false);
    let mut e = program.emitter(id, FunctionKind::Wide);
    let [input, output, notes, a, b, c] = [0, 1, 2, 3, 4, 5].map(|index| e.parameter(index));
    let lanes = machine.vector_bits / 64;
    let mut doubles = Vec::new();
    for vector in 0..machine.vector_registers {
        let loaded = load(&mut e, Lane::F64, input, vector, lanes);
        let double = e.add(loaded, loaded);
        doubles.push(e.opaque(double));
    }
    e.call_rarely("note_on_windows", &[notes]);
    for (vector, double) in doubles.into_iter().enumerate() {
        store(&mut e, output, vector * lanes, double);
    }
    let (ten, mut digits) = (e.int(Lane::I64, 1, 10), a);
    for digit in [b, c] {
        let shifted = e.mul(digits, ten);
        digits = e.add(shifted, digit);
    }
    store(&mut e, notes, 1, digits);
    e.finish(None);
    program.define(e);
    id
}

/// Cranelift's caller holds values across the call, in the registers that it expects to be kept.
#[test]
fn a_wide_function_takes_six_parameters_and_keeps_the_callers_registers() {
    for set in InstructionSet::supported().filter(|&set| set != InstructionSet::Portable) {
        let machine = Machine::generic("x86_64-pc-windows-msvc", set).unwrap();
        assert!(machine.vector_bits > 128);
        let mut program = Program::new(Target::new(&machine).unwrap(), 1);
        let (kernel, caller) =
            (define_kernel(&mut program, &machine), program.declare("caller", 4, false));
        let mut e = program.emitter(caller, FunctionKind::Narrow);
        let [input, output, notes, held] = [0, 1, 2, 3].map(|index| e.parameter(index));
        let mut values = Vec::new();
        for (index, lane) in [[Lane::F64; FLOATS].as_slice(), &[Lane::I64; INTEGERS]]
            .concat()
            .into_iter()
            .enumerate()
        {
            values.push(e.load(storage_of(lane), input, &run_of(lane, index, 1), Access::Ordered));
        }
        let digits = [3, 4, 5].map(|digit| e.int(Lane::I64, 1, digit));
        e.call(kernel, &[[input, output, notes], digits].concat());
        values.into_iter().enumerate().for_each(|(index, value)| store(&mut e, held, index, value));
        e.finish(None);
        program.define(e);

        let code = load_program(program);
        type Caller = extern "win64" fn(*const f64, *mut f64, *mut i64, *mut f64);
        // SAFETY: that is the function's signature, and both stay in these buffers.
        let caller = unsafe { std::mem::transmute::<*const u8, Caller>(code.address(caller)) };
        let input: Vec<_> = (1..=64).map(f64::from).collect();
        let (mut output, mut notes, mut held) = ([0.0; 256], [0; 2], [0.0; FLOATS + INTEGERS]);
        caller(input.as_ptr(), output.as_mut_ptr(), notes.as_mut_ptr(), held.as_mut_ptr());
        assert_eq!((notes, &held[..]), ([1, 345], &input[..held.len()]), "{set}");
        let lanes = machine.vector_bits / 64;
        for at in 0..machine.vector_registers * lanes {
            assert_eq!(output[at], 2.0 * input[at / lanes + at % lanes], "{set}");
        }
    }
}
