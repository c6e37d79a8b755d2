//! A control loop that allocates nothing: arguments and results are the caller's own variables.

use std::time::{Duration, Instant};

use hlojit::{ArrayView, ArrayViewMut, BoundExecutable, CompileOptions, HloModule};

const TICK_SECONDS: f32 = 0.01;

fn main() -> hlojit::Result<()> {
    // With one thread, no call waits for another thread to wake.
    let options = CompileOptions::new().with_threads(1);
    let module = HloModule::parse(include_str!("models/steer.hlo"))?;
    let mut controller = BoundExecutable::new(hlojit::compile(module, &options)?);
    let target = 1.0f32;
    controller.bind("target", ArrayView::scalar(&target))?;

    let (mut angle, mut speed, mut torque) = (0.0f32, 0.0f32, 0.0f32);
    let mut slowest = Duration::ZERO;
    for _ in 0..500 {
        let start = Instant::now();
        let state = [angle, speed];
        controller
            .call_into(&[ArrayView::vector(&state)], &mut [ArrayViewMut::scalar(&mut torque)])?;
        slowest = slowest.max(start.elapsed());

        speed += TICK_SECONDS * (torque - 9.81 * angle.sin());
        angle += TICK_SECONDS * speed;
    }
    println!("the pendulum rests at {angle:.3} radians; the slowest call took {slowest:.1?}");
    assert!((angle - target).abs() < 0.01);
    Ok(())
}
