//! A training loop that donates its weights, so that each step updates them in place.

use hlojit::{
    ArrayLiteral, ArrayView, Backend, ExecutionInput, HloModule, InputInfo, Result, RunOptions,
    ScopedShapedBuffer, ShapedBuffer,
};

const ARMS: usize = 3;
const POINTS_PER_ARM: usize = 64;

fn main() -> Result<()> {
    let backend = Backend::default();
    let step = backend.compile(HloModule::parse(include_str!("models/train_step.hlo"))?)?;
    let (points, arms) = spirals();
    let data = [ArrayView::new(&[arms.len(), 2], &points)?, ArrayView::vector(&arms)];
    let data = data.map(|view| ShapedBuffer::from_view(&view, 0));

    // The weights are the inputs that the module aliases to its outputs.
    let initial = |(input, seed): (&InputInfo, u64)| {
        let shape = input.shape();
        let values = ArrayLiteral::random(shape.element_type(), shape.dims(), seed)?;
        backend.literal_to_buffer(&values.into(), &shape.clone().into(), 0)
    };
    let aliased = step.signature().inputs().iter().filter(|input| input.aliased_output().is_some());
    let mut weights = aliased.zip(0..).map(initial).collect::<Result<Vec<_>>>()?;
    let first_addresses = addresses(&weights);

    let mut loss = f32::NAN;
    for iteration in 0..=500 {
        let donated = weights.into_iter().map(ExecutionInput::donated);
        let mut inputs: Vec<_> = donated.chain(data.iter().map(ExecutionInput::borrowed)).collect();
        let result = step.execute_with_donation(&RunOptions::new(), &mut inputs)?.into_result();
        weights = result.into_elements()?;
        loss = weights.pop().expect("the loss comes last").as_slice(&[])?[0];
        if iteration % 100 == 0 {
            println!("step {iteration:3}: loss {loss:.4}");
        }
    }
    assert!(loss < 0.1);
    assert_eq!(addresses(&weights), first_addresses);
    Ok(())
}

/// Points on interleaved spirals, and the arm that each lies on.
fn spirals() -> (Vec<f32>, Vec<i32>) {
    let (mut points, mut arms) = (Vec::new(), Vec::new());
    for arm in 0..ARMS {
        for point in 0..POINTS_PER_ARM {
            let radius = 0.2 + 0.8 * point as f32 / POINTS_PER_ARM as f32;
            let angle = 5.0 * radius + std::f32::consts::TAU * arm as f32 / ARMS as f32;
            points.extend([radius * angle.cos(), radius * angle.sin()]);
            arms.push(arm as i32);
        }
    }
    (points, arms)
}

fn addresses(buffers: &[ScopedShapedBuffer]) -> Vec<*const u8> {
    buffers.iter().map(|buffer| buffer.as_shaped_buffer().root_buffer().as_ptr()).collect()
}
