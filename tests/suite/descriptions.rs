//! What a framework's plugin asks of a module and its executable.

use hlojit::{
    ArrayView, BackendKind, CompileOptions, ExecutionProfile, HloModule, RunOptions, Signature,
};

fn negation(layout: &str) -> hlojit::Result<HloModule> {
    let text = format!(
        r#"func.func @main(%x: tensor<2x3xf32> {{mhlo.layout_mode = "{layout}"}})
               -> (tensor<2x3xf32> {{mhlo.layout_mode = "{{0,1}}", mhlo.memory_kind = "pinned_host"}},
                   tensor<2x3xf32> {{mhlo.layout_mode = "default"}}) {{
             %y = stablehlo.negate %x : tensor<2x3xf32>
             return %y, %y : tensor<2x3xf32>, tensor<2x3xf32>
           }}"#
    );
    HloModule::from_bytes(text.as_bytes(), "negation")
}

#[test]
fn stablehlos_layouts_order_the_buffers_on_both_back_ends() {
    let x = ArrayView::new(&[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    for backend in [BackendKind::Jit, BackendKind::Interpreter] {
        let options = CompileOptions::new().with_backend(backend);
        let executable = hlojit::compile(negation("{0,1:T(8,128)}").unwrap(), &options).unwrap();
        assert_eq!(executable.signature().inputs()[0].shape().minor_to_major(), [0, 1]);
        let result = executable.call(std::slice::from_ref(&x)).unwrap();
        let memory =
            |index| -> &[f32] { bytemuck::cast_slice(result.array(&[index]).unwrap().bytes()) };
        assert_eq!(memory(0), [-1.0, -4.0, -2.0, -5.0, -3.0, -6.0]);
        assert_eq!(memory(1), [-1.0, -2.0, -3.0, -4.0, -5.0, -6.0]);
        assert_eq!(executable.code_bytes() > 0, backend == BackendKind::Jit);
    }
}

#[test]
fn a_kind_of_memory_is_a_label_and_a_wrong_layout_is_named() {
    let signature = Signature::of(&negation("auto").unwrap());
    let kinds = Vec::from_iter(signature.outputs().iter().map(|output| output.memory_kind()));
    assert_eq!(kinds, [Some("pinned_host"), None]);
    assert!(negation("{x}").unwrap_err().message().contains("`{x}` is not a layout"));
    assert!(negation("{1,1}").unwrap_err().message().contains("not an order"));
}

const CHAIN: &str = r#"ENTRY e {
    x = f32[4096] parameter(0)
    y = tanh(x), metadata={op_name="layer/tanh"}
    ROOT z = add(y, y)
}"#;

#[test]
fn optimizing_keeps_the_arithmetic_and_saves_traffic() {
    let module = HloModule::parse(CHAIN).unwrap();
    let (written, optimized) = (module.cost(), hlojit::optimize(module, &CompileOptions::new()));
    let optimized = optimized.unwrap().cost();
    assert_eq!((optimized.flops, optimized.transcendentals), (4096.0, 4096.0));
    assert_eq!((written.bytes_accessed, optimized.bytes_accessed), (5.0 * 16384.0, 2.0 * 16384.0));
}

#[test]
fn a_timeline_places_each_kernel_within_the_run() {
    let options = CompileOptions::new().with_hlo_profiling(true);
    let executable = hlojit::compile(HloModule::parse(CHAIN).unwrap(), &options).unwrap();
    let times = ExecutionProfile::new();
    let options = RunOptions::new().with_profile(times.clone());
    executable.call_with(&options, &[ArrayView::vector(&[0f32; 4096])]).unwrap();
    let profile = times.hlo_execution_profile().unwrap();
    let [(kernels, intervals)] = &profile.timeline()[..] else { panic!("there is one kernel") };
    assert_eq!(kernels[0].operation_names(), ["layer/tanh"]);
    assert!(intervals.len() == 1 && intervals[0].end <= profile.run_time());
}
