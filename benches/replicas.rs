//! The cost of an all-reduce by size, and how a training step scales from one replica to two.
//!
//! Each device has one thread.

mod support;

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hlojit::{Backend, CompileOptions, HloModule, Literal, ScopedShapedBuffer};

use support::{is_selected, median, random_arguments};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const REPEATS: usize = 9;
const ROUNDS: usize = 15;
/// Makes this program a [`Loner`].
const LONER_FLAG: &str = "--loner";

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
    let step = include_str!("../examples/data_parallel.hlo")
        .replace("ROWS", "2048")
        .replace("WIDTH", "512");
    if std::env::args().any(|word| word == LONER_FLAG) {
        return Loner::serve(&step);
    }
    if is_selected("all_reduce") {
        all_reduce()?;
    }
    if is_selected("data_parallel") {
        scaling(&step)?;
    }
    Ok(())
}

fn all_reduce() -> Result<()> {
    println!("all-reduce on 2 devices");
    for (size, steps) in
        [(1, 10_000), (1 << 10, 10_000), (1 << 14, 2000), (1 << 18, 100), (1 << 22, 20)]
    {
        let text =
            ALL_REDUCE.replace("SIZE", &size.to_string()).replace("STEPS", &steps.to_string());
        println!("{:>10} bytes  {:>10.2?}", 4 * size, timer(&text, 2)?()? / steps);
    }
    Ok(())
}

/// Two processes that share nothing but the machine are the limit for two replicas. All three
/// arrangements take turns, since a shared machine's speed drifts.
fn scaling(step: &str) -> Result<()> {
    let (one, two) = (timer(step, 1)?, timer(step, 2)?);
    let mut loners = [Loner::start()?, Loner::start()?];
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        loners.iter_mut().try_for_each(Loner::ask)?;
        let apart = loners[0].answer()?.max(loners[1].answer()?);
        rounds.push([one()?, two()?, apart]);
    }
    let column = |index: usize| median(rounds.iter().map(|round| round[index]).collect());
    println!("a training step takes {:.2?} on 1 replica", column(0));
    for (index, name) in [(1, "2 replicas"), (2, "2 independent processes, the machine's limit")] {
        let work = rounds.iter().map(|round| 2.0 * round[0].div_duration_f64(round[index]));
        println!(
            "{:>10.2?}, or {:.2} times the work, on {name}",
            column(index),
            median(work.collect())
        );
    }
    Ok(())
}

/// A process that times the step on one device for each line of its input.
struct Loner(Child);

impl Loner {
    fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(LONER_FLAG).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map(Self)
    }

    fn serve(step: &str) -> Result<()> {
        let time = timer(step, 1)?;
        for _ in io::stdin().lines().map_while(io::Result::ok) {
            println!("{}", time()?.as_secs_f64());
        }
        Ok(())
    }

    fn ask(&mut self) -> io::Result<()> {
        writeln!(self.0.stdin.as_mut().expect("it is piped"))
    }

    fn answer(&mut self) -> Result<Duration> {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        Ok(Duration::from_secs_f64(line.trim().parse()?))
    }
}

/// Compiles the module, and gives a function that measures the median time of an execution.
fn timer(text: &str, replicas: usize) -> Result<impl Fn() -> Result<Duration> + use<>> {
    let mut module = HloModule::parse(text)?;
    module.set_device_counts(replicas, 1)?;
    let backend =
        Backend::new(CompileOptions::new().with_threads(replicas)).with_device_count(replicas);
    let executable = backend.compile(module)?;
    let (mut options, mut buffers) = (Vec::new(), Vec::new());
    for device in 0..replicas {
        let arguments = random_arguments(executable.signature())?.into_iter();
        let shapes = executable.signature().parameter_shapes();
        let to_buffer =
            |(array, shape)| backend.literal_to_buffer(&Literal::Array(array), shape, device);
        buffers.push(arguments.zip(shapes).map(to_buffer).collect::<hlojit::Result<Vec<_>>>()?);
        options.push(backend.run_options(device)?);
    }
    Ok(move || {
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
        Ok(median(times))
    })
}
