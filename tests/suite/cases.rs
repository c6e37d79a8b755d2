//! The modules in tests/cases, on the interpreter and on the JIT at each instruction set.
//!
//! A file holds computations that all its cases may call, and then the cases, each from its
//! `HloModule` line on. These comments belong to a case:
//!
//! - `// argument: f32[2,2] {1, 2}` and `// expect: ...` give one array each, as its elements in
//!   row-major order. A short list repeats.
//! - `// tolerance: RELATIVE ABSOLUTE` allows floats an error. Without it only NaNs' bits may differ.
//! - `// strict` forbids fusing a multiply with an add.
//! - `// reference: ...` says where the expected values are from, if not from XLA:CPU by way of
//!   tests/cases/update_expectations.py.

use std::fs;
use std::path::Path;

use hlojit::{ArrayLiteral, CompileOptions, ElementType, HloModule, HloRunner, Literal};

use crate::support::{Slack, difference, interpreter, jits, run_guarded};

fn parse_array(text: &str) -> ArrayLiteral {
    let (shape, elements) = text.split_once(' ').unwrap();
    let (name, dims) = shape.trim_end_matches(']').split_once('[').unwrap();
    let ty = ElementType::from_name(name).unwrap();
    let dims: Vec<usize> = dims.split_terminator(',').map(|size| size.parse().unwrap()).collect();
    let numbers = elements.trim_matches(['{', '}']).split_terminator(',').count();
    let count = if name.starts_with('c') { numbers / 2 } else { numbers };
    let module = HloModule::parse(&format!(
        "ENTRY main {{ ROOT list = {ty}[{count}] constant({elements}) }}"
    ));
    let list = HloRunner::new(interpreter()).execute(module.unwrap(), &[]).unwrap();
    let size = dims.iter().product::<usize>() * ty.byte_size();
    let bytes: Vec<u8> = list.leaves()[0].bytes().iter().copied().cycle().take(size).collect();
    ArrayLiteral::from_bytes(ty, &dims, &bytes).unwrap()
}

/// Says what is wrong with a case's results, on each of the back ends.
fn faults(text: &str, backends: &[(String, CompileOptions)]) -> Vec<String> {
    let settings = |key: &'static str| text.lines().filter_map(move |line| line.strip_prefix(key));
    let module = match HloModule::parse(text) {
        Ok(module) => module,
        Err(error) => return vec![error.to_string()],
    };
    let arguments: Vec<Literal> =
        settings("// argument: ").map(|line| parse_array(line).into()).collect();
    let expected: Vec<ArrayLiteral> = settings("// expect: ").map(parse_array).collect();
    let slack = settings("// tolerance: ").next().map_or(Slack::NanBits, |line| {
        let (relative, absolute) = line.split_once(' ').unwrap();
        Slack::Error { relative: relative.parse().unwrap(), absolute: absolute.parse().unwrap() }
    });
    let mut faults = Vec::new();
    for (backend, options) in backends {
        let options = options.clone().with_strict(settings("// strict").next().is_some());
        match run_guarded(&module, &arguments, options) {
            Err(error) => faults.push(format!("{backend}: {error}")),
            Ok(result) => {
                assert_eq!(
                    result.leaves().len(),
                    expected.len(),
                    "{} lacks expectations",
                    module.name()
                );
                for (index, (expected, actual)) in expected.iter().zip(result.leaves()).enumerate()
                {
                    let how = difference(expected, actual, slack);
                    faults.extend(how.map(|how| format!("{backend}: result {index}: {how}")));
                }
            }
        }
    }
    faults
}

fn check(file: &str) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(file).with_extension("hlo");
    let text = fs::read_to_string(path).unwrap();
    let mut parts = text.split("\nHloModule ");
    let shared = parts.next().unwrap();
    let backends: Vec<_> =
        [("interpreter".to_owned(), interpreter())].into_iter().chain(jits()).collect();
    let mut report = Vec::new();
    for case in parts {
        let (header, body) = case.split_once('\n').unwrap();
        let faults = faults(&format!("HloModule {header}\n{shared}\n{body}"), &backends);
        report.extend(faults.iter().map(|fault| format!("{header}: {fault}")));
    }
    assert!(report.is_empty(), "{}", report.join("\n"));
}

macro_rules! files {
    ($($file:ident)+) => {$(
        #[test]
        fn $file() {
            check(stringify!($file));
        }
    )+};
}

files! {
    accumulations complex complex_extremes compound control conversions dynamic floats functions
    indexing integers layouts linalg movement products random reductions regressions sorting special
}
