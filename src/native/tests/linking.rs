//! Calls between functions, statuses, and the life of code memory.

use super::*;

pub(super) extern "C" fn call_back(function: extern "C" fn(i64) -> i32, argument: i64) -> i32 {
    function(argument)
}

/// A chain of functions, each of which fails with its own number if given it. Every other one
/// is reached through its address, by way of Rust.
fn chain(target: Target, length: i64, threads: usize) -> (Program, FunctionId) {
    let mut program = Program::new(target, threads);
    let ids: Vec<_> = (0..length).map(|_| program.declare("link", 1, true)).collect();
    program.declare("unused", 0, false);
    for (number, &id) in (1..).zip(&ids) {
        let mut e = program.emitter(id, FunctionKind::Narrow);
        let (argument, own) = (e.parameter(0), e.int(Lane::I64, 1, number));
        let (failure, success) = (e.int(Lane::I32, 1, number), e.int(Lane::I32, 1, 0));
        let is_own = e.compare_int(IntCondition::Eq, argument, own);
        let status = e.select(is_own, failure, success);
        e.return_if_nonzero(status);
        if let Some(&next) = ids.get(number as usize) {
            let status = if number % 2 == 0 {
                e.call(next, &[argument]).unwrap()
            } else {
                let address = e.function_address(next);
                e.call_import("call_back", &[address, argument])
            };
            e.return_if_nonzero(status);
        }
        e.finish(Some(success));
        program.define(e);
    }
    (program, ids[0])
}

fn status_of(code: &Code, id: FunctionId, argument: i64) -> i32 {
    // SAFETY: that is the signature of a function of the chain.
    let entry =
        unsafe { std::mem::transmute::<*const u8, extern "C" fn(i64) -> i32>(code.address(id)) };
    entry(argument)
}

#[test]
fn a_status_passes_up_through_calls_compiled_on_several_threads() {
    let (program, first) = chain(host(InstructionSet::best()), 300, 3);
    let code = load_program(program);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!([1, 2, 300, 301].map(|n| status_of(&code, first, n)), [1, 2, 300, 0])
        });
    });
}

#[test]
fn a_program_that_is_given_up_lets_its_threads_end() {
    let target = host(InstructionSet::best());
    drop(chain(target.clone(), 300, 3));
    assert_eq!(std::sync::Arc::strong_count(&target.isa), 1);
}

#[test]
fn a_call_to_an_undefined_function_is_an_error() {
    let mut program = Program::new(host(InstructionSet::best()), 1);
    let [caller, callee] = ["caller", "missing"].map(|name| program.declare(name, 0, false));
    let mut emitter = program.emitter(caller, FunctionKind::Narrow);
    emitter.call(callee, &[]);
    emitter.finish(None);
    program.define(emitter);
    assert!(program.compile().err().unwrap().to_string().contains("missing"));
}

#[test]
fn calls_compile_for_aarch64() {
    let target = aarch64();
    assert_eq!(target.machine.vector_bits, 128);
    let text = chain(target, 3, 1).0.assembly_text().unwrap();
    assert!(text.contains("blr ") && text.contains("x0"), "{text}");
}

#[cfg(target_os = "linux")]
#[test]
fn code_is_never_writable_and_is_unmapped_when_dropped() {
    // The range and the permissions of each executable mapping that has no file.
    let mappings = || -> Vec<(std::ops::Range<usize>, String)> {
        let parse = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (start, end) = fields[0].split_once('-')?;
            let [start, end] = [start, end].map(|bound| usize::from_str_radix(bound, 16).unwrap());
            (fields.len() == 5 && fields[1].contains('x')).then(|| (start..end, fields[1].into()))
        };
        std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter_map(parse).collect()
    };
    let link = || {
        let (program, first) = chain(host(InstructionSet::best()), 1, 1);
        (load_program(program), first)
    };
    for _ in 0..10_000 {
        link();
    }
    let (code, first) = link();
    let mappings = mappings();
    let own = mappings.iter().find(|(range, _)| range.contains(&code.address(first).addr()));
    assert_eq!(own.unwrap().1, "r-xp");
    // Other tests hold some code of their own meanwhile; a leak would be 10,000 pages.
    assert!(mappings.iter().map(|(range, _)| range.len()).sum::<usize>() < 20 << 20);
}

const COUNT: usize = 14;

pub(super) extern "C" fn overwrite_registers(output: &mut [f64; COUNT + 1], a: i64, b: i64) -> i32 {
    // Code of our own is sure to use every register, where Rust's might not.
    let kernel = Kernel::new(&host(InstructionSet::best()), |e, [input, output, _]| {
        let values: Vec<_> = (0..32).map(|i| load(e, Lane::F64, input, i, 2)).collect();
        values.into_iter().rev().for_each(|value| store(e, output, 0, value));
    });
    kernel.run(&[-1.0; 33], &mut [0.0; 2], 0);
    output[COUNT] = a.wrapping_mul(10).wrapping_add(b) as f64;
    0
}

#[test]
fn a_rare_call_keeps_every_register() {
    let target = host(InstructionSet::Portable);
    let kernel = Kernel::new(&target, |e, [input, output, number]| {
        let values: Vec<_> = (0..COUNT).map(|i| load(e, Lane::F64, input, i, 1)).collect();
        let two = e.int(Lane::I64, 1, 2);
        e.call_rarely("overwrite_registers", &[output, number, two]);
        values.into_iter().enumerate().for_each(|(i, value)| store(e, output, i, value));
    });
    let input: Vec<_> = (0..COUNT).map(|i| i as f64).collect();
    let mut output = [0.0; COUNT + 1];
    kernel.run(&input, &mut output, 4);
    assert_eq!((&output[..COUNT], output[COUNT]), (&input[..], 42.0));
}

#[test]
fn a_rare_call_keeps_every_wide_register() {
    for target in targets() {
        let (lanes, count) = (target.machine.vector_bits / 64, target.machine.vector_registers);
        let kernel = Kernel::new(&target, |e, [input, output, _]| {
            let mut doubles = Vec::new();
            for vector in 0..count {
                let loaded = e.load(
                    Storage::F64,
                    input,
                    &run_of(Lane::F64, vector * lanes, lanes),
                    Access::Ordered,
                );
                doubles.push(e.add(loaded, loaded));
            }
            let doubles: Vec<_> = doubles.into_iter().map(|value| e.opaque(value)).collect();
            e.call_rarely("overwrite_registers", &[output]);
            doubles
                .into_iter()
                .enumerate()
                .for_each(|(i, value)| store(e, output, i * lanes, value));
        });
        let input: Vec<_> = (0..count * lanes).map(|i| i as f64).collect();
        let mut output = vec![0.0; input.len()];
        kernel.run(&input, &mut output, 0);
        assert_eq!(output, Vec::from_iter(input.iter().map(|x| 2.0 * x)));
    }
}
