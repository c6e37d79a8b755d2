//! What JAX 0.12 added, in every form of file. tests/formats/export_newest.py writes the files.

use std::path::Path;

use hlojit::{ArrayLiteral, HloModule, HloRunner, Literal, ReplicatedOptions};

use crate::support::{Slack, assert_round_trips, difference, interpreter, jits, run_guarded};

const FORMS: [&str; 4] = ["hlo", "pb", "mlir", "mlirbc"];

fn read(name: &str, form: &str) -> HloModule {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/newest");
    HloModule::from_file(folder.join(name).with_extension(form)).unwrap()
}

fn floats(dims: &[usize], elements: &[f32]) -> ArrayLiteral {
    ArrayLiteral::from_slice(dims, elements).unwrap()
}

fn powers_of_two() -> Literal {
    floats(&[4], &[1.0, 2.0, 4.0, 8.0]).into()
}

#[track_caller]
fn check(name: &str, forms: &[&str], arguments: &[Literal], expected: &[ArrayLiteral]) {
    let slack = Slack::Error { relative: 1e-7, absolute: 0.0 };
    for form in forms {
        let module = read(name, form);
        assert_round_trips(&module);
        for options in [interpreter()].into_iter().chain(jits().take(1).map(|jit| jit.1)) {
            let result = run_guarded(&module, arguments, options).unwrap();
            assert_eq!(result.leaves().len(), expected.len());
            for (index, (expected, actual)) in expected.iter().zip(result.leaves()).enumerate() {
                assert_eq!(difference(expected, actual, slack), None, "result {index} of {form}");
            }
        }
    }
}

/// The function also closes over a table that JAX would pass as a parameter by default.
#[test]
fn arithmetic_runs_in_every_form() {
    let expected = [
        [0.0, 2.0, 12.0, 56.0],
        [2.0, 4.0, 16.0, 256.0],
        [0.0, 1.0, 2.0, 3.0],
        [0.0, 0.0, 1.791_759_5, 8.525_162],
        [-0.577_215_7, 0.422_784_33, 1.256_117_7, 2.015_641_5],
        [-8.0, -4.0, -1.0, f32::NAN],
        [2.0, 3.0, 5.0, 9.0],
        [30.0, 60.0, 120.0, 240.0],
    ];
    let forms = [&FORMS[..], &["export"]].concat();
    check("arithmetic", &forms, &[powers_of_two()], &expected.map(|row| floats(&[4], &row)));
}

#[test]
fn a_scaled_and_sparse_factor_is_restored() {
    // The scaled elements are 1, 2, 6, 14, 1, 2, 6, 14, and their places choose the powers of ten.
    let sum = 1.0 + 2e3 + 6e2 + 14e1 + 1.0 + 2e1 + 6e2 + 14e3;
    check("scaled", &FORMS, &[powers_of_two()], &[floats(&[1, 1], &[sum])]);
}

#[test]
fn scans_and_ragged_dots_run_in_every_form() {
    let x = floats(&[4, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    let sizes = ArrayLiteral::from_slice(&[2], &[1, 2]).unwrap();
    let expected = [
        floats(&[4, 2], &[5.0, 6.0, -2.0, -2.0, 7.0, 8.0, 0.0, 0.0]),
        floats(&[2], &[-4.0, -4.0]),
        floats(&[4, 1], &[21.0, 4300.0, 6500.0, 0.0]),
        floats(&[2, 2, 2], &[1.0, 2.0, 2.0, 4.0, 34.0, 42.0, 42.0, 52.0]),
    ];
    check("chlo", &FORMS, &[x.into(), sizes.into()], &expected);
}

#[test]
fn an_export_for_the_plugin_runs() {
    for name in ["plugin", "plugin_and_tpu"] {
        check(name, &["export"], &[powers_of_two()], &[floats(&[4], &[2.0, 3.0, 5.0, 9.0])]);
    }
}

#[test]
fn collectives_run_in_every_form() {
    let one = |x: i32| Literal::from(ArrayLiteral::from_slice(&[1], &[x]).unwrap());
    let arguments = [1, 10, 100, 1000].map(one);
    let expected = [[1, 1000, 0, 0], [100, 10, 1111, 1], [100, 10, 0, 1000], [1, 1000, 0, 0]];
    for form in FORMS {
        let mut module = read("collectives", form);
        module.set_device_counts(4, 1).unwrap();
        assert_round_trips(&module);
        for options in [interpreter(), Default::default()] {
            let arguments = Vec::from_iter(arguments.chunks(1));
            let outputs = HloRunner::new(options)
                .execute_replicated(module.clone(), &arguments, &ReplicatedOptions::new())
                .unwrap();
            let results = Vec::from_iter(outputs.into_iter().map(|output| output.result));
            assert_eq!(results, expected.map(|row| Literal::Tuple(row.map(one).into())), "{form}");
        }
    }
}

#[test]
fn an_unknown_operation_is_named_before_its_attributes() {
    let hlo = "ENTRY main {\n x = f32[] parameter(0)\n ROOT y = f32[] fold(x), creases={1} }";
    assert!(HloModule::parse(hlo).unwrap_err().message().contains("unknown opcode `fold`"));
    let stablehlo = "func.func @main(%x: tensor<f32>) -> tensor<f32> {
        %y = stablehlo.fold %x, creases = [1] : tensor<f32>
        return %y : tensor<f32> }";
    let error = HloModule::parse(stablehlo).unwrap_err();
    assert!(error.message().contains("`fold`: this operation is not supported"), "{error}");
}

#[test]
fn floats_of_six_bits_are_refused_by_name() {
    let error = HloModule::parse("func.func @main(%x: tensor<f6E2M3FN>) { return }").unwrap_err();
    assert!(error.message().contains("floats of 6 bits"), "{error}");
}

#[test]
fn malformed_operations_name_their_fault() {
    let ragged = "ragged-dot(x, x, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1}";
    let general = "dot-general(x, x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}";
    for (operation, words) in [
        (&format!("{ragged}, lhs_ragged_dims={{0}}")[..], "need a dimension of groups"),
        (&format!("{ragged}, lhs_ragged_dims={{0,1}}"), "one ragged dimension"),
        (&format!("{ragged}, lhs_ragged_dims={{0}}, rhs_group_dims={{0}}"), "4 groups, not 2"),
        (&format!("{general}, block_scaling_config={{lhs={{scale_idx=3}}}}"), "no operand 3"),
        (
            &format!("{general}, block_scaling_config={{lhs={{scale_idx=2 steps=0x2}}}}"),
            "do not fit",
        ),
        (&format!("{general}, sparsity_config={{lhs={{sparsity=2x4}}}}"), "2:4 is not supported"),
        ("scan(x), dimensions={2}, num_carries=0, to_apply=same", "no dimension 2"),
        ("scan(x), dimensions={0}, num_carries=1, to_apply=same", "at least 2 operand"),
        ("stochastic-convert(x, x)", "must be unsigned"),
        ("shuffle(x), dimensions={2}, mode=rotate, shifts={1}", "no dimension 2"),
        ("collective-broadcast(x, sizes), has_dynamic_root=true", "the roots must be s32[1]"),
    ] {
        let text = format!(
            "same {{ ROOT row = f32[3] parameter(0) }}
            ENTRY main {{ x = f32[4,3] parameter(0)  sizes = s32[2] parameter(1)
            ROOT y = f32[4,4] {operation} }}"
        );
        let error = HloModule::parse(&text).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn a_dependency_on_a_future_has_the_layout_of_a_scalar() {
    let text = r#"func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      stablehlo.custom_call @control_dep(%x, %x) {has_side_effect = true, result_layouts = [],
        operand_layouts = [dense<> : tensor<0xindex>, dense<0> : tensor<1xindex>]}
        : (tensor<4xf32>, tensor<4xf32>) -> ()
      return %x : tensor<4xf32>
    }"#;
    let module = HloModule::from_bytes(text.as_bytes(), "dependency").unwrap();
    assert!(module.to_string().contains("control_dep"));
}
