//! A module that calls a Rust function.

use hlojit::{ArrayView, CompileOptions, CustomCalls, HloModule};

const MODULE: &str = r#"ENTRY smooth {
  samples = f32[4] parameter(0)
  ROOT smoothed = f32[4] custom-call(samples), custom_call_target="moving_average",
    api_version=API_VERSION_TYPED_FFI, backend_config={weight = 0.5 : f32}
}"#;

fn main() -> hlojit::Result<()> {
    let mut calls = CustomCalls::new();
    calls.register("moving_average", |frame| {
        let weight = frame.attributes.float("weight")? as f32;
        let samples = frame.operands[0].as_slice::<f32>()?;
        let mut average = 0.0;
        for (output, sample) in frame.results[0].as_mut_slice()?.iter_mut().zip(samples) {
            average += weight * (sample - average);
            *output = average;
        }
        Ok(())
    });

    let options = CompileOptions::new().with_custom_calls(calls);
    let executable = hlojit::compile(HloModule::parse(MODULE)?, &options)?;
    let result = executable.call(&[ArrayView::vector(&[8.0f32, 8.0, 0.0, 0.0])])?;
    println!("{:?}", result.as_slice::<f32>(&[])?);
    assert_eq!(result.as_slice::<f32>(&[])?, [4.0, 6.0, 3.0, 1.5]);
    Ok(())
}
