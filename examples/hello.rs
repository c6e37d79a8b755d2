//! Compiles a module and runs it.

use hlojit::{ArrayView, CompileOptions, HloModule};

fn main() -> hlojit::Result<()> {
    let text = "ENTRY square { x = f32[3] parameter(0)  ROOT y = f32[3] multiply(x, x) }";
    let executable = hlojit::compile(HloModule::parse(text)?, &CompileOptions::new())?;
    let result = executable.call(&[ArrayView::vector(&[1.0f32, 2.0, 3.0])])?;
    assert_eq!(result.as_slice::<f32>(&[])?, [1.0, 4.0, 9.0]);
    println!("{:?}", result.as_slice::<f32>(&[])?);
    Ok(())
}
