//! Faults are planted in a stand-in for the JIT, and must be found.

use super::*;
use crate::context::{CancellationToken, CompileOptions};
use crate::literal::ArrayLiteral;

const MODULE: &str = "
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
ENTRY main {
  x = f32[4] parameter(0)
  grown = f32[4] exponential(x)
  flipped = f32[4] reverse(grown), dimensions={0}
  scaled = f32[4] multiply(flipped, x)
  zero = f32[] constant(0)
  ROOT total = f32[] reduce(scaled, zero), dimensions={0}, to_apply=add
}";

/// Changes the text of a module.
type Edit = fn(String) -> String;

/// Interprets a module after one pass and one code generator, each an edit.
struct Planted {
    pass: Edit,
    code: Edit,
}

fn edited(module: &HloModule, edit: Edit) -> Result<HloModule> {
    HloModule::parse(&edit(module.to_string()))
}

impl Subject for Planted {
    fn run(&self, module: &HloModule, arguments: &[Literal]) -> Result<Literal> {
        let oracle = Oracle { options: &CompileOptions::new(), token: CancellationToken::new() };
        oracle.run(&edited(&edited(module, self.pass)?, self.code)?, arguments, None)
    }

    fn stages(&self, module: &HloModule) -> Vec<(String, Result<HloModule>)> {
        vec![
            ("harmless".to_owned(), Ok(module.clone())),
            ("bold".to_owned(), edited(module, self.pass)),
        ]
    }
}

fn verdict(pass: Edit, code: Edit) -> String {
    let oracle = Oracle { options: &CompileOptions::new(), token: CancellationToken::new() };
    let argument = ArrayLiteral::from_slice(&[4], &[0.5f32, -1.0, 2.0, 0.25]).unwrap();
    let checker = Checker { oracle, subject: &Planted { pass, code } };
    checker.check(&HloModule::parse(MODULE).unwrap(), &[argument.into()]).unwrap().to_string()
}

const RIGHT: Edit = |text| text;
const WRONG_ALONE: Edit = |text| text.replace(" exponential(", " cosh(");
const WRONG_IN_COMPANY: Edit =
    |text| if text.contains(" reverse(") { text.replace(" multiply(", " divide(") } else { text };

#[test]
fn a_right_compiler_passes() {
    assert_eq!(verdict(RIGHT, RIGHT), Verdict::Identical.to_string());
    let one_ulp_off: Edit = |text| text.replace("constant(0)", "constant(3e-7)");
    assert_eq!(verdict(RIGHT, one_ulp_off), Verdict::WithinRounding.to_string());
}

#[test]
fn a_fault_in_one_instruction_names_it() {
    let by_kernel = verdict(RIGHT, WRONG_ALONE);
    assert!(
        by_kernel.starts_with("the kernel for grown (f32[4] exponential) is at fault"),
        "{by_kernel}"
    );
    assert!(by_kernel.contains("element 0 of f32[4] should be 1.648"), "{by_kernel}");
    assert!(verdict(WRONG_ALONE, RIGHT).starts_with("the pass bold, on grown "));
}

#[test]
fn a_fault_that_needs_several_instructions_is_found() {
    assert!(verdict(WRONG_IN_COMPANY, RIGHT).starts_with("the pass bold is at fault"));
    assert!(verdict(RIGHT, WRONG_IN_COMPANY).starts_with("the kernel for scaled "));
}

#[test]
fn a_small_error_is_not_taken_for_rounding() {
    assert!(
        verdict(|text| text.replace("constant(0)", "constant(1e-3)"), RIGHT).contains("at fault")
    );
}

#[test]
fn a_long_sum_may_drift_as_far_as_its_blocks_allow() {
    let text = MODULE.split("ENTRY").next().unwrap().to_owned()
        + "ENTRY main { x = f32[2000] parameter(0) zero = f32[] constant(0)
             ROOT total = f32[] reduce(x, zero), dimensions={0}, to_apply=add }";
    let verdict = |code: Edit| {
        let oracle = Oracle { options: &CompileOptions::new(), token: CancellationToken::new() };
        let argument = ArrayLiteral::from_slice(&[2000], &[0.5f32; 2000]).unwrap();
        let checker = Checker { oracle, subject: &Planted { pass: RIGHT, code } };
        checker.check(&HloModule::parse(&text).unwrap(), &[argument.into()]).unwrap().to_string()
    };
    // A result may be four times as far off as the 102 ulps, which are 0.012 here.
    let (near, far): (Edit, Edit) = (
        |text| text.replace("constant(0)", "constant(0.04)"),
        |text| text.replace("constant(0)", "constant(0.06)"),
    );
    assert_eq!(verdict(near), Verdict::WithinRounding.to_string());
    assert!(verdict(far).contains("at fault"));
}
