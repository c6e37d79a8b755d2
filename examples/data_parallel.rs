//! Trains a small network on one device, and again on four that each hold a quarter of the batch.
//! Both reach the same weights.

use hlojit::{ArrayLiteral, Backend, HloModule, HloRunner, Literal, ReplicatedOptions, Result};

const BATCH: usize = 256;
const WIDTH: usize = 16;
const STEPS: usize = 200;
const RATE: f32 = 0.2 / BATCH as f32;

fn main() -> Result<()> {
    let (alone, together) = (train(1)?, train(4)?);
    let gaps = alone.iter().zip(&together).map(|(a, b)| (a - b).abs());
    let largest = gaps.max_by(f32::total_cmp).unwrap_or(0.0);
    println!("the weights differ by at most {largest:.1e}");
    // The sum over the batch is grouped differently, and nothing else differs.
    assert!(largest < 1e-4);
    Ok(())
}

/// Returns the final weights.
fn train(replicas: usize) -> Result<Vec<f32>> {
    let rows = BATCH / replicas;
    let text = include_str!("data_parallel.hlo");
    let text = text.replace("ROWS", &rows.to_string()).replace("WIDTH", &WIDTH.to_string());
    let mut module = HloModule::parse(&text)?;
    module.set_device_counts(replicas, 1)?;
    let runner = HloRunner::with_backend(Backend::default().with_device_count(replicas));
    let step = runner.backend().compile(module)?;

    let x = noise(BATCH * WIDTH, 1.0);
    let y: Vec<_> = x.chunks(WIDTH).map(|sample| (sample[0] - sample[1]).sin()).collect();
    let mut arguments = Vec::new();
    for (x, y) in x.chunks(rows * WIDTH).zip(y.chunks(rows)) {
        arguments.push([
            array(&[WIDTH, WIDTH], &noise(WIDTH * WIDTH, 0.3))?,
            array(&[WIDTH], &noise(WIDTH, 0.3))?,
            array(&[rows, WIDTH], x)?,
            array(&[rows], y)?,
            array(&[], &[RATE])?,
        ]);
    }

    let mut losses = Vec::new();
    for _ in 0..STEPS {
        let lists: Vec<&[Literal]> = arguments.iter().map(|list| &list[..]).collect();
        let outputs =
            runner.execute_replicated_with_executable(&*step, &lists, &ReplicatedOptions::new())?;
        // A reduction gives every replica the same bits, so their weights never drift apart.
        assert!(outputs.iter().all(|output| output.result == outputs[0].result));
        let results = outputs[0].result.leaves();
        losses.push(results[2].as_slice::<f32>()?[0] / BATCH as f32);
        for list in &mut arguments {
            (list[0], list[1]) = (results[0].clone().into(), results[1].clone().into());
        }
    }
    println!(
        "{replicas} device(s): the loss falls from {:.4} to {:.4}",
        losses[0],
        losses[STEPS - 1]
    );
    assert!(losses[STEPS - 1] < losses[0] / 10.0);
    let weights = arguments[0][..2].iter().flat_map(Literal::leaves);
    Ok(weights.map(ArrayLiteral::as_slice::<f32>).collect::<Result<Vec<_>>>()?.concat())
}

fn array(dims: &[usize], elements: &[f32]) -> Result<Literal> {
    ArrayLiteral::from_slice(dims, elements).map(Literal::from)
}

/// Numbers within `size` of zero, the same for each `count`.
fn noise(count: usize, size: f32) -> Vec<f32> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    let states = std::iter::successors(Some(count as u32), next).skip(1).take(count);
    states.map(|state| size * state as i32 as f32 / i32::MAX as f32).collect()
}
