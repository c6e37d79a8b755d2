//! The cost of an all-reduce by size, and how a training step scales from one replica to two.
//!
//! Each device has one thread.

use std::time::{Duration, Instant};

use hlojit::{ArrayLiteral, Backend, CompileOptions, HloModule, Result, ScopedShapedBuffer};

const REPEATS: usize = 9;

/// Reduces `SIZE` floats `STEPS` times over.
const ALL_REDUCE: &str = "HloModule all_reduce
larger { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
condition {
  state = (s32[], f32[SIZE]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  steps = s32[] constant(STEPS)
  ROOT go = pred[] compare(step, steps), direction=LT
}
body {
  state = (s32[], f32[SIZE]) parameter(0)
  step = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next = s32[] add(step, one)
  x = f32[SIZE] get-tuple-element(state), index=1
  y = f32[SIZE] all-reduce(x), replica_groups={}, to_apply=larger
  ROOT result = (s32[], f32[SIZE]) tuple(next, y)
}
ENTRY main {
  zero = s32[] constant(0)
  x = f32[SIZE] parameter(0)
  start = (s32[], f32[SIZE]) tuple(zero, x)
  end = (s32[], f32[SIZE]) while(start), condition=condition, body=body
  ROOT y = f32[SIZE] get-tuple-element(end), index=1
}";

fn main() -> Result<()> {
    println!("all-reduce on 2 devices");
    for (size, steps) in
        [(1, 10_000), (1 << 10, 10_000), (1 << 14, 2000), (1 << 18, 100), (1 << 22, 20)]
    {
        let text =
            ALL_REDUCE.replace("SIZE", &size.to_string()).replace("STEPS", &steps.to_string());
        println!("{:>10} bytes  {:>10.2?}", 4 * size, median_run(&text, 2)? / steps);
    }
    let step = include_str!("../examples/data_parallel.hlo")
        .replace("ROWS", "2048")
        .replace("WIDTH", "512");
    let (one, two) = (median_run(&step, 1)?, median_run(&step, 2)?);
    let work = 2.0 * one.div_duration_f64(two);
    println!(
        "a training step takes {one:.2?} on 1 replica and {two:.2?} on 2: {work:.2} times the work"
    );
    Ok(())
}

fn median_run(text: &str, replicas: usize) -> Result<Duration> {
    let mut module = HloModule::parse(text)?;
    module.set_device_counts(replicas, 1)?;
    let backend =
        Backend::new(CompileOptions::new().with_threads(replicas)).with_device_count(replicas);
    let executable = backend.compile(module)?;
    let (mut options, mut buffers) = (Vec::new(), Vec::new());
    for device in 0..replicas {
        let argument = |input: &hlojit::InputInfo| {
            let shape = input.shape();
            let value = ArrayLiteral::random(shape.element_type(), shape.dims(), device as u64)?;
            backend.literal_to_buffer(&value.into(), &shape.clone().into(), device)
        };
        buffers.push(
            executable.signature().inputs().iter().map(argument).collect::<Result<Vec<_>>>()?,
        );
        options.push(backend.run_options(device)?);
    }
    let borrowed: Vec<Vec<_>> = buffers
        .iter()
        .map(|all| all.iter().map(ScopedShapedBuffer::as_shaped_buffer).collect())
        .collect();
    let arguments: Vec<_> = borrowed.iter().map(Vec::as_slice).collect();
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let start = Instant::now();
        executable.execute_on_streams(&options, &arguments)?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times[REPEATS / 2])
}
