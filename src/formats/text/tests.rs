//! Tests of parsing, verifying and printing HLO text.

use crate::error::ErrorKind;
use crate::hlo::HloModule;

const ADD: &str = "add { a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }";

fn with_parameters(body: &str) -> String {
    format!(
        "{ADD} e {{ x = f32[2,3] parameter(0) i = s32[] parameter(1) z = f32[] constant(0)\n{body} }}"
    )
}

/// The module's text, after checking that both the text and the proto read back as it.
fn printed(text: &str) -> String {
    let module = HloModule::parse(text).unwrap();
    let printed = module.to_string();
    assert_eq!(HloModule::parse(&printed).unwrap().to_string(), printed);
    for proto in [module.to_proto(), module.to_hlo_proto()] {
        assert_eq!(HloModule::from_bytes(&proto, "proto").unwrap().to_string(), printed);
    }
    printed
}

#[test]
fn constants_keep_their_bits() {
    for (shape, value) in [
        ("f32[6]{0}", "{-0, inf, -nan, nan(0x1), 1e-45, 0.1}"),
        ("(bf16[], f8e8m0fnu[], f8e4m3fnuz[], f64[])", "(1.5, 0.25, nan, 0.30000000000000004)"),
        (
            "(u64[], s64[], s4[2]{0}, pred[])",
            "(18446744073709551615, -9223372036854775808, {-8, 7}, true)",
        ),
        ("c64[1]{0}", "{(1, -2.5)}"),
        ("s32[2,3]{0,1}", "{{1, 2, 3}, {4, 5, -6}}"),
        ("f32[2,0]{1,0}", "{{}, {}}"),
    ] {
        let constant = format!("{shape} constant({value})");
        let text = printed(&format!("e {{ c = {constant} }}"));
        assert!(text.contains(&constant), "{text}");
    }
}

#[test]
fn other_spellings_become_plain_operations() {
    for (body, expected) in [
        ("y = f32[2] reduce(negate(x), f32[] constant(1)), dimensions={1}, to_apply=add", "f32[2,3]{1,0} negate(%x)"),
        ("y = map(x), dimensions={0,1}, to_apply={ p = f32[] parameter(0) q = abs(p) }", "to_apply=%nested"),
        ("y = f32[2,3]{1,0:T(8,128)S(1)} copy(f32[2,3] %x), sharding={replicated}", "f32[2,3]{1,0} copy(%x)\n"),
        ("s = (f32[2,3], f32[2,3], u32[]) copy-start(x) y = f32[2,3] copy-done(s)", "ROOT %s = f32[2,3]{1,0} copy(%x)"),
        (
            "s = (f32[2,3], f32[4,3]) all-gather-start(x), dimensions={0}, replica_groups=[2,2]<=[2,2]T(1,0)
             y = f32[4,3] all-gather-done(s)",
            "all-gather(%x), dimensions={0}, replica_groups={{0,2}, {1,3}}",
        ),
        ("y = all-reduce(x), replica_groups=mesh['a'=2,'b'=2] {'b'}, to_apply=add", "{{0,1}, {2,3}}"),
        ("y = f32[] custom-call(z, z, z), custom_call_target=\"hlojit$multiply_add\"", "hlojit$multiply_add"),
        (r#"y = () custom-call(), custom_call_target="f", backend_config={a = "}"}"#, r#"backend_config="{a = \"}\"}""#),
    ] {
        let text = printed(&with_parameters(body));
        assert!(text.contains(expected), "{expected} in {text}");
    }
}

#[test]
fn stack_frames_become_lines() {
    let text = printed(
        r#"HloModule m FileNames 1 "f.py" FunctionNames 1 "g"
        FileLocations 1 {file_name_id=1 function_name_id=1 line=9} StackFrames 1 {file_location_id=1}
        e { x = f32[] parameter(0), metadata={op_name="x[\'a\']" stack_frame_id=1} }"#,
    );
    assert!(text.contains(r#"{op_name="x['a']" source_file="f.py" source_line=9}"#), "{text}");
}

#[test]
fn entry_layouts_do_not_change_a_bitcast() {
    let text = printed(
        "HloModule m, entry_computation_layout={(f32[2,3]{0,1})->f32[3,2]{0,1}}
        e { x = f32[2,3]{1,0} parameter(0) y = f32[3,2]{1,0} bitcast(x) }",
    );
    let lines = Vec::from_iter(
        text.lines().filter_map(|line| Some(line.split_once(" = ")?.1.split_once('(')?.0)),
    );
    assert_eq!(
        lines,
        [
            "f32[2,3]{0,1} parameter",
            "f32[2,3]{1,0} copy",
            "f32[3,2]{1,0} bitcast",
            "f32[3,2]{0,1} copy"
        ]
    );
}

#[test]
fn every_encoding_is_recognized() {
    let text = "\ne { x = f32[] parameter(0) }";
    let utf16 = Vec::from_iter(
        "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes),
    );
    for bytes in [text.as_bytes(), format!("\u{feff}{text}").as_bytes(), &utf16] {
        assert_eq!(HloModule::from_bytes(bytes, "m").unwrap().name(), "module_e");
    }
}

#[test]
fn faults_are_named_and_located() {
    for (body, cause) in [
        ("y = f32[] negate(y)", "no instruction named `y`"),
        ("y = f32[] call(z), to_apply=e", "no computation named `e`"),
        ("x = f32[] negate(z)", "already an instruction"),
        ("y = f32[] negat(z)", "unknown opcode `negat`"),
        ("y = f32[3,2] transpose(x), dimension={1,0}", "unknown attribute `dimension`"),
        ("y = f32[] negate(z), index=1", "has no attribute `index`"),
        ("y = f32[] parameter(3)", "no gap"),
        ("y = f32[3] constant({1, 2})", "has 3 entries, not 2"),
        ("y = f32[1000000000000] constant({1})", "too few elements"),
        ("y = f32[99] constant({...})", "--xla_dump_large_constants"),
        ("y = s8[] constant(128)", "a value of type s8"),
        ("y = f32[2,3]{0,0} copy(x)", "not an order"),
        ("y = f32[3,2] negate(x)", "must be f32[2,3]"),
        ("y = f32[] and(z, z)", "not defined on f32"),
        ("y = f32[7] bitcast(x)", "differ in size"),
        ("y = f32[3,3] broadcast(x), dimensions={0,1}", "does not fit"),
        ("y = slice(x), slice={[0:2], [1:4]}", "does not fit"),
        ("y = pad(x, z), padding=0_0x0_0_9223372036854775807", "too large"),
        ("y = pad(x, z), padding=-3_0x0_0", "removes more"),
        ("y = dynamic-slice(x, i, i), dynamic_slice_sizes={3,3}", "does not fit"),
        ("y = dynamic-update-slice(x, x, i)", "1 start indices"),
        ("y = reduce(x, z), dimensions={1,1}, to_apply=add", "named twice"),
        ("y = reduce(i, i), dimensions={}, to_apply=add", "parameter 0 of `add`"),
        ("y = reduce-window(x, z), window={size=1x1 stride=1x0}, to_apply=add", "between 1 and"),
        ("y = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={1}", "do not pair"),
        (
            "y = gather(x, i), offset_dims={0}, collapsed_slice_dims={0}, start_index_map={2}, \
             index_vector_dim=0, slice_sizes={1,3}",
            "no dimension 2",
        ),
        ("y = all-reduce(x), replica_groups={{0,1},{1}}, to_apply=add", "twice"),
        ("y = get-tuple-element(tuple(x)), index=1", "no element 1"),
    ] {
        let error = HloModule::parse(&with_parameters(body)).unwrap_err();
        assert!(
            error.message().starts_with("<text>:2:") && error.message().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn truncated_modules_are_refused() {
    let text = with_parameters("y = reduce(x, z), dimensions={1}, to_apply=add");
    assert!((ADD.len() + 2..text.len()).all(|length| HloModule::parse(&text[..length]).is_err()));
    assert!(HloModule::parse("").is_err());
}

#[test]
fn limits_hold_on_a_small_stack() {
    let chain = |line: fn(usize) -> String, count| (1..count).map(line).collect::<String>();
    let tuples = chain(|n| format!("t{n} = tuple(t{0}, t{0}, t{0})\n", n - 1), 50);
    let calls = chain(|n| format!("c{n} {{ y = () call(), to_apply=c{} }}\n", n - 1), 1000);
    let texts = [
        format!("e {{ x = {}", "(".repeat(200_000)),
        format!("e {{ x = {}", "negate(".repeat(200_000)),
        format!("e {}", "{ x = call(), to_apply=".repeat(10_000)),
        format!("e {{ x = f32[{}1] parameter(0) }}", "1,".repeat(64)),
        "e { x = f32[4294967296,4294967296] parameter(0) }".into(),
        format!("e {{ t0 = f32[] parameter(0)\n{tuples} }}"),
        format!("c0 {{ y = () tuple() }}\n{calls}"),
    ];
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(move || {
        for text in texts {
            let error = HloModule::parse(&text).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
            assert!(error.message().len() < 1000);
        }
    });
    thread.unwrap().join().unwrap();
}
