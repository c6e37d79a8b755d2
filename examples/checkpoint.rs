//! Runs a model that was exported from JAX, with the weights of its checkpoint bound by name.

use std::path::Path;

use hlojit::{ArrayView, BoundExecutable, CompileOptions, HloModule, arrays};

fn main() -> hlojit::Result<()> {
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/models");
    let module = HloModule::from_file(models.join("classify.hlo"))?;
    // SAFETY: nothing changes the file while this runs. `arrays::read` is safe, and copies.
    let checkpoint = unsafe { arrays::map(models.join("classify.safetensors")) }?;
    let mut model = BoundExecutable::new(hlojit::compile(module, &CompileOptions::new())?);
    model.bind_arrays(&checkpoint)?;

    // Two points on each of the three spiral arms that the model tells apart.
    let point = |arm: usize, radius: f32| {
        let angle = 5.0 * radius + std::f32::consts::TAU * arm as f32 / 3.0;
        [radius * angle.cos(), radius * angle.sin()]
    };
    let points: Vec<_> = (0..3).flat_map(|arm| [point(arm, 0.4), point(arm, 0.8)]).collect();
    let result = model.call(&[ArrayView::new(&[6, 2], points.as_flattened())?])?;
    for (row, probabilities) in result.as_slice::<f32>(&[])?.chunks(3).enumerate() {
        println!("{:5.2?}: {probabilities:.3?}", points[row]);
        assert!(probabilities[row / 2] > 0.9);
    }
    Ok(())
}
