//! The values of modules read from StableHLO, and of protos. tests/formats/export.py writes the files.

use hlojit::{
    ArrayLiteral, CompileOptions, ElementType, HloModule, HloRunner, Literal, Signature, Snapshot,
};

const RUNNING_SUMS: [&[u8]; 3] = [
    include_bytes!("../formats/running_sums.mlir"),
    include_bytes!("../formats/running_sums.mlirbc"),
    include_bytes!("../formats/running_sums.export"),
];

fn run(module: HloModule, arguments: &[Literal]) -> Literal {
    HloRunner::new(CompileOptions::default()).execute(module, arguments).unwrap()
}

fn floats(dims: &[usize], elements: &[f32]) -> Literal {
    ArrayLiteral::from_slice(dims, elements).unwrap().into()
}

fn with_three_rows(bytes: &[u8]) -> hlojit::Result<HloModule> {
    HloModule::from_bytes_specialized(bytes, "module", |_| Ok(vec![vec![3, 2], vec![]]))
}

#[test]
fn every_form_of_a_symbolic_export_runs() {
    let arguments = [floats(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), floats(&[], &[2.0])];
    let sums = floats(&[3, 2], &[2.0, 4.0, 8.0, 12.0, 18.0, 24.0]);
    let expected = Literal::Tuple(vec![sums, floats(&[2], &[6.0, 8.0])]);
    for bytes in RUNNING_SUMS {
        assert_eq!(run(with_three_rows(bytes).unwrap(), &arguments), expected);
        let no_rows =
            HloModule::from_bytes_specialized(bytes, "", |_| Ok(vec![vec![0, 2], vec![]]));
        assert!(no_rows.unwrap_err().message().contains("Expected value >= 1"));
    }
}

#[test]
fn an_export_takes_dropped_arguments_and_runs_its_cpu_branch() {
    let module =
        HloModule::from_bytes(include_bytes!("../formats/two_platforms.export"), "").unwrap();
    assert_eq!(run(module, &[floats(&[], &[9.0]), floats(&[], &[1.0])]), floats(&[], &[2.0]));
    let error =
        HloModule::from_bytes(include_bytes!("../formats/tpu_only.export"), "").unwrap_err();
    assert!(error.message().contains("platforms=['cpu']"));
}

#[test]
fn a_newer_operation_is_refused_by_name() {
    let mut bytes = RUNNING_SUMS[1].to_vec();
    let name = bytes.windows(8).position(|name| name == b"while_v1").unwrap();
    bytes[name + 7] = b'9';
    assert!(with_three_rows(&bytes).unwrap_err().message().contains("vhlo.while_v9"));
    bytes[name..name + 8].copy_from_slice(b"until_v1");
    assert!(with_three_rows(&bytes).unwrap_err().message().contains("vhlo.until_v1"));
}

#[test]
fn damaged_files_are_read_or_refused_briefly() {
    let proto = with_three_rows(RUNNING_SUMS[0]).unwrap().to_proto();
    for file in RUNNING_SUMS.into_iter().chain([&proto[..]]) {
        for position in (0..file.len()).step_by(5) {
            let mut damaged = file.to_vec();
            damaged[position] ^= 1 << (position % 8);
            for error in [&damaged, &file[..position]]
                .into_iter()
                .filter_map(|bytes| with_three_rows(bytes).err())
            {
                assert!(
                    error.message().starts_with("module:") && error.message().len() < 2000,
                    "{error}"
                );
            }
        }
    }
}

#[test]
fn a_complex_arctangent_keeps_both_parts() {
    let text = "func.func @main(%z: tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>> {
        %y = chlo.atan %z : tensor<2xcomplex<f32>> -> tensor<2xcomplex<f32>>
        return %y : tensor<2xcomplex<f32>> }";
    let z = [(1e20, 1.0), (1e-10, 1e-10)].map(|(re, im)| num_complex::Complex32::new(re, im));
    let argument = ArrayLiteral::from_slice(&[2], &z).unwrap().into();
    let result = run(HloModule::parse(text).unwrap(), &[argument]);
    let parts: &[f32] = bytemuck::cast_slice(result.leaves()[0].bytes());
    for (part, expected) in parts.iter().zip([std::f32::consts::FRAC_PI_2, 1e-40, 1e-10, 1e-10]) {
        assert!((part - expected).abs() <= 1e-6 * expected + 3e-45, "{parts:?}");
    }
}

#[test]
fn a_snapshot_keeps_every_type() {
    let arrays =
        [ElementType::Pred, ElementType::S4, ElementType::S32, ElementType::U64, ElementType::C128]
            .map(|ty| {
                ArrayLiteral::from_bytes(ty, &[3], &vec![0xfb; 3 * ty.byte_size()]).unwrap().into()
            });
    let value = Literal::Tuple(vec![Literal::Token, Literal::Tuple(arrays.into())]);
    let module = HloModule::parse(&format!("e {{ x = {} parameter(0) }}", value.shape())).unwrap();
    let bytes = Snapshot::new(module, vec![value.clone()], Some(value.clone())).to_proto();
    let Snapshot { arguments, result, .. } = Snapshot::from_proto(&bytes).unwrap();
    assert_eq!((&arguments[0], result.as_ref()), (&value, Some(&value)));
}

/// Applies an operation of CHLO to scalars of a type.
fn chlo(name: &str, ty: &str, arguments: &[f64]) -> f64 {
    let mut text = String::from("func.func @main() {\n");
    for (number, value) in arguments.iter().enumerate() {
        text += &format!("%{number} = stablehlo.constant dense<{value:?}> : tensor<{ty}>\n");
    }
    let operands = &"%0, %1"[..4 * arguments.len() - 2];
    text += &format!(
        "%y = chlo.{name} {operands} : tensor<{ty}>
        %wide = stablehlo.convert %y : (tensor<{ty}>) -> tensor<f64>
        return %wide : tensor<f64> }}"
    );
    run(HloModule::parse(&text).unwrap(), &[]).as_array().unwrap().as_slice().unwrap()[0]
}

/// The expected values are from mpmath.
#[test]
fn special_functions_are_accurate() {
    let unary: [(&str, &[(f64, f64)]); 5] = [
        (
            "erfc",
            &[
                (-2.0, 1.9953222650189528),
                (0.25, 0.7236736098317631),
                (0.4921875, 0.48639235887972904),
                (5.123456954956055, 4.3033107781483394e-13),
                (0.75, 0.28884436634648486),
                (3.0, 2.209049699858544e-05),
                (9.0, 4.13703174651381e-37),
            ],
        ),
        (
            "erf_inv",
            &[
                (-0.5, -0.4769362762044699),
                (0.0009765625, 0.0008654561979671376),
                (0.9990234375, 2.331467773621948),
                (0.9999998807907104, 3.7439211627767994),
            ],
        ),
        (
            "lgamma",
            &[
                (-2.25, 0.5555015450206475),
                (0.125, 2.0194183575537963),
                (4.5, 2.4537365708424423),
                (1000.0, 5905.220423209181),
            ],
        ),
        (
            "digamma",
            &[
                (-2.25, 4.158583564657972),
                (0.125, -8.388492663295855),
                (4.5, 1.388870926359529),
                (1000.0, 6.907255195648812),
            ],
        ),
        (
            "bessel_i1e",
            &[
                (-0.5, -0.1564208031848717),
                (2.0, 0.21526928924893765),
                (7.5, 0.1380412115485542),
                (100.0, 0.03974415302513025),
            ],
        ),
    ];
    for (ty, tolerance) in [("f32", 3e-6), ("f64", 1e-14)] {
        let check = |name, arguments: &[f64], expected: f64| {
            let actual = chlo(name, ty, arguments);
            assert!(
                (actual / expected - 1.0).abs() < tolerance,
                "{name}{arguments:?} in {ty}: {actual}"
            );
        };
        for (name, points) in unary {
            points.iter().for_each(|&(x, expected)| check(name, &[x], expected));
        }
        check("zeta", &[3.0, 1.5], 0.41439832211716);
        check("polygamma", &[2.0, 4.5], -0.061556821321027695);
        assert_eq!(chlo("erf_inv", ty, &[-1.0]), f64::NEG_INFINITY);
        assert_eq!(chlo("lgamma", ty, &[-3.0]), f64::INFINITY);
        assert!(chlo("digamma", ty, &[0.0]).is_nan());
    }
    assert_eq!(chlo("next_after", "f64", &[1.0, -5.0]), 1f64.next_down());
    assert_eq!(chlo("next_after", "f32", &[0.0, -5.0]), f64::from(0f32.next_down()));
}

#[test]
fn broadcasting_operations_stretch_their_operands() {
    let text = "func.func @main(%x: tensor<2x1xf32>, %y: tensor<3xf32>, %z: tensor<2xf32>) {
        %sum = chlo.broadcast_add %x, %y : (tensor<2x1xf32>, tensor<3xf32>) -> tensor<2x3xf32>
        %less = chlo.broadcast_compare %sum, %z {broadcast_dimensions = array<i64: 0>,
            comparison_direction = #chlo<comparison_direction LT>}
            : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2x3xi1>
        %chosen = chlo.broadcast_select %less, %sum, %y
            : (tensor<2x3xi1>, tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
        return %chosen : tensor<2x3xf32>
    }";
    let arguments = [
        floats(&[2, 1], &[10.0, 20.0]),
        floats(&[3], &[1.0, 2.0, 3.0]),
        floats(&[2], &[13.0, 22.0]),
    ];
    let expected = floats(&[2, 3], &[11.0, 12.0, 3.0, 21.0, 2.0, 3.0]);
    assert_eq!(run(HloModule::parse(text).unwrap(), &arguments), expected);
}

#[test]
fn a_symbolic_export_keeps_the_names_of_its_arguments() {
    for bytes in RUNNING_SUMS {
        let signature = Signature::of(&with_three_rows(bytes).unwrap());
        assert_eq!(Vec::from_iter(signature.inputs().iter().map(|i| i.name())), ["x", "scale"]);
    }
}

/// The export of `running_sums`, with another value in the low byte of some of its fields.
fn export_with(changes: &[(usize, u8)]) -> hlojit::Result<HloModule> {
    let file = RUNNING_SUMS[2];
    // The root table starts with the distance back to its list of fields.
    let word = |at: usize| i32::from_le_bytes(file[at..at + 4].try_into().unwrap());
    let fields = (word(0) - word(word(0) as usize)) as usize;
    let mut bytes = file.to_vec();
    for &(slot, value) in changes {
        bytes[word(0) as usize + (word(fields + 4 + 2 * slot) & 0xffff) as usize] = value;
    }
    with_three_rows(&bytes)
}

#[test]
fn a_later_export_is_read_if_its_known_fields_suffice() {
    const VERSION: usize = 0;
    const CONVENTION: usize = 14;
    let current = export_with(&[]).unwrap();
    assert_eq!(export_with(&[(VERSION, 99)]).unwrap().to_string(), current.to_string());
    let error = export_with(&[(VERSION, 99), (CONVENTION, 11)]).unwrap_err();
    assert!(error.message().contains("version 99"), "{error}");
    assert!(error.message().contains("version 11 of jax.export's calling convention"), "{error}");
    assert!(export_with(&[(VERSION, 1)]).unwrap_err().message().contains("version 1 "));
}

#[test]
fn a_composite_runs_as_its_decomposition() {
    let text = r#"func.func @main(%x: tensor<f32>) -> tensor<f32> {
        %y = stablehlo.composite "my.double" %x {decomposition = @twice} : (tensor<f32>) -> tensor<f32>
        return %y : tensor<f32>
    }
    func.func private @twice(%x: tensor<f32>) -> tensor<f32> {
        %y = stablehlo.add %x, %x : tensor<f32>
        return %y : tensor<f32>
    }"#;
    assert_eq!(run(HloModule::parse(text).unwrap(), &[floats(&[], &[4.0])]), floats(&[], &[8.0]));
}

#[test]
fn a_number_is_no_value_of_a_complex_type() {
    for ty in ["complex<f32>", "complex<f64>"] {
        let text =
            format!("module attributes {{a = -1 : {ty}}} {{ func.func @main() {{ return }} }}");
        let error = HloModule::from_bytes(text.as_bytes(), "input").unwrap_err();
        assert!(error.to_string().contains("expected a value of type c"), "{error}");
    }
}
