//! Tests of what the StableHLO readers make of a module. Its values are tested in tests/suite.

use crate::error::ErrorKind;
use crate::hlo::HloModule;

fn refusal(text: &str) -> String {
    HloModule::parse(text).unwrap_err().to_string()
}

fn function(argument: &str, body: &str) -> String {
    format!("func.func @main(%x: {argument}) {{\n{body}\nreturn\n}}")
}

#[test]
fn the_pretty_and_the_generic_form_agree() {
    let pretty = r#"module @m { func.func @main(%x: tensor<2x3xf32>) -> tensor<2xf32> {
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1] : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
        %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
        return %1 : tensor<2xf32>
    } }"#;
    let generic = r#"!scalar = tensor<f32>
    #numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>
    "builtin.module"() <{sym_name = "m"}> ({
      "func.func"() <{function_type = (tensor<2x3xf32>) -> tensor<2xf32>, sym_name = "main"}> ({
      ^bb0(%x: tensor<2x3xf32>):
        %zero = "stablehlo.constant"() {value = dense_resource<zero> : !scalar} : () -> !scalar
        %0 = "stablehlo.dot_general"(%x, %x) <{dot_dimension_numbers = #numbers}> : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
        %1 = "stablehlo.reduce"(%0, %zero) <{dimensions = array<i64: 1>}> ({
        ^bb0(%a: !scalar, %b: !scalar):
          %2 = "stablehlo.add"(%a, %b) : (!scalar, !scalar) -> !scalar
          "stablehlo.return"(%2) : (!scalar) -> ()
        }) : (tensor<2x2xf32>, !scalar) -> tensor<2xf32>
        "func.return"(%1) : (tensor<2xf32>) -> ()
      }) : () -> ()
    }) : () -> ()
    {-# dialect_resources: { builtin: { zero: "0x0400000000000000" } } #-}"#;
    let [pretty, generic] =
        [pretty, generic].map(|text| HloModule::parse(text).unwrap().to_string());
    assert_eq!(pretty, generic);
}

#[test]
fn names_donations_bounds_and_lines_are_kept() {
    let module = HloModule::parse(
        r#"func.func @main(%w: tensor<2xf32> {tf.aliasing_output = 0 : i32} loc("w['a']"),
            %x: tensor<?xf32, #stablehlo.bounds<8>> {jax.buffer_donor = true})
            -> (tensor<2xf32> {jax.result_info = "out"}) {
          %0 = stablehlo.negate %w : tensor<2xf32> loc(#loc2)
          return %0 : tensor<2xf32>
        }
        #loc1 = loc("model.py":7:3 to :9)
        #loc2 = loc("jit(f)/neg"(callsite(#loc1 at unknown)))"#,
    )
    .unwrap();
    assert_eq!(module.result_names, ["out"]);
    let text = module.to_string();
    for expected in [
        "{}: (0, {}, may-alias)",
        "buffer_donor={ (1, {}) }",
        "f32[<=8]",
        r#"op_name="w['a']""#,
        r#"op_name="jit(f)/neg" source_file="model.py" source_line=7"#,
    ] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
}

#[test]
fn open_sizes_are_specialized_and_asserted() {
    let text = r#"func.func @main(%x: tensor<?x3xf32> loc("x")) -> tensor<?xf32> {
        %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
        %three = stablehlo.constant dense<3> : tensor<i32>
        %ok = stablehlo.compare GE, %n, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.custom_call @shape_assertion(%ok, %n) {error_message = "{0} rows"} : (tensor<i1>, tensor<i32>) -> ()
        %all = stablehlo.multiply %n, %three : tensor<i32>
        %sizes = stablehlo.reshape %all : (tensor<i32>) -> tensor<1xi32>
        %y = stablehlo.dynamic_reshape %x, %sizes : (tensor<?x3xf32>, tensor<1xi32>) -> tensor<?xf32>
        return %y : tensor<?xf32>
    }"#;
    let with = |dims: &[usize]| {
        HloModule::from_bytes_specialized(text.as_bytes(), "m", |_| Ok(vec![dims.into()]))
    };
    assert_eq!(with(&[5, 3]).unwrap().entry().result_shape().to_string(), "f32[15]");
    assert!(with(&[2, 3]).unwrap_err().message().starts_with("m:5:9: `custom_call`: 2 rows"));
    assert_eq!(with(&[5, 4]).unwrap_err().message(), "m: `x` must be f32[?,3], but is f32[5,4]");
    assert!(refusal(text).contains("from_bytes_specialized"));
}

#[test]
fn approximate_top_k_takes_its_results_sizes_as_operands() {
    let text = r#"func.func @main(%x: tensor<?x6xf32>, %least: tensor<f32>) -> tensor<?x?xf32> {
        %sizes = stablehlo.constant dense<[5, 2]> : tensor<2xi32>
        %y = stablehlo.custom_call @ApproxTopK(%x, %least, %sizes) {called_computations = [@greater],
            indices_of_shape_operands = dense<2> : tensor<1xi64>, mhlo.backend_config = {reduction_dim = 1}}
            : (tensor<?x6xf32>, tensor<f32>, tensor<2xi32>) -> tensor<?x?xf32>
        return %y : tensor<?x?xf32>
    }
    func.func @greater(%a: tensor<f32>, %b: tensor<f32>) -> tensor<i1> {
        %0 = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
        return %0 : tensor<i1>
    }"#;
    let module =
        HloModule::from_bytes_specialized(text.as_bytes(), "", |_| Ok(vec![vec![5, 6], vec![]]));
    assert_eq!(module.unwrap().entry().result_shape().to_string(), "f32[5,2]");
}

#[test]
fn refusals_name_their_cause() {
    let negate = "%y = stablehlo.negate %x : tensor<3xf32>";
    assert!(
        refusal(&function("tensor<2xf32>", negate))
            .starts_with("<text>:2:1: `negate`: result 0 must be f32[2]")
    );
    assert!(refusal(&function("tensor<2x!quant.uniform<i8:f32, 1.0>>", "")).contains("quantized"));
    assert!(
        refusal(&function("tensor<f32>", "%y = stablehlo.sine %y : tensor<f32>"))
            .contains("not defined")
    );
    assert!(
        refusal(&function("tensor<f32>", "%y = stablehlo.constant dense<[1, 2]> : tensor<3xi8>"))
            .contains("takes 3 bytes")
    );
    assert!(
        refusal(&function(
            "tensor<f32>",
            "%y = stablehlo.constant dense_resource<__elided__> : tensor<3xi8>"
        ))
        .contains("elided")
    );
    let lone_marker =
        "%y = stablehlo.custom_call @SPMDFullToShardShape(%x) : (tensor<f32>) -> tensor<f32>";
    assert!(refusal(&function("tensor<f32>", lone_marker)).contains("must be one call"));
    assert!(refusal("module {}").contains("no function `@main`"));
}

#[test]
fn limits_hold_on_a_small_stack() {
    let branch = r#""stablehlo.if"(%x) ({ "#;
    let calls_inside = |callee: &str| {
        format!(
            "{branch} func.call @{callee}(%x) : (tensor<i1>) -> ()\n stablehlo.return }}) : (tensor<i1>) -> ()"
        )
    };
    let doubling: String = (1..40).map(|n| format!("#a{n} = [#a{0}, #a{0}]\n", n - 1)).collect();
    let texts = [
        function("tensor<i1>", &branch.repeat(10_000)),
        function(&"tuple<".repeat(100_000), ""),
        function("tensor<i1>", "call @main(%x) : (tensor<i1>) -> ()"),
        function("tensor<i1>", &calls_inside("main")),
        "#a = [#a]".into(),
        format!("#a0 = []\n{doubling}"),
    ];
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(move || {
        for text in texts {
            let error = HloModule::parse(&text).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
        }
    });
    thread.unwrap().join().unwrap();
}

#[test]
fn a_blank_line_may_come_before_an_alias() {
    let text = format!("!a = tensor<f32>\n\n!b = !a\n  \n#c = 1\n{}", function("!b", ""));
    assert!(HloModule::parse(&text).unwrap().to_string().contains("f32[] parameter(0)"));
}
