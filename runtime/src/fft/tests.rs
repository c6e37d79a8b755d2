//! Transforms against the sums that define them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::f64::consts::TAU;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::testing::Random;
use crate::{Cancellation, ThreadPool};

fn transform<I, R: Pod>(kind: FftKind, lengths: &[usize], input: &[I], results: usize) -> Vec<R> {
    let fft = Fft::new(InstructionSet::best(), kind, true, 2, lengths);
    let mut result = vec![R::zeroed(); results];
    let mut workspace = vec![0u128; fft.workspace_bytes() / 16];
    let (pool, cancellation) = (ThreadPool::new(2), Cancellation::new());
    let workers = Workers::new(&pool, &cancellation);
    // SAFETY: the tests pass arrays of the planned sizes.
    unsafe {
        fft.run(
            input.as_ptr().cast(),
            result.as_mut_ptr().cast(),
            workspace.as_mut_ptr().cast(),
            &workers,
        )
    }
    .unwrap();
    result
}

fn by_definition(lengths: &[usize], signal: &[Complex<f64>]) -> Vec<Complex<f64>> {
    let points: usize = lengths.iter().product();
    let phase = |mut frequency: usize, mut point: usize| {
        let mut turns = 0.0;
        for &length in lengths.iter().rev() {
            turns += (frequency % length * (point % length)) as f64 / length as f64;
            (frequency, point) = (frequency / length, point / length);
        }
        Complex::cis(-TAU * turns)
    };
    let sum = |index: usize| {
        (0..points).map(|point| signal[index / points * points + point] * phase(index, point)).sum()
    };
    (0..signal.len()).map(sum).collect()
}

fn assert_close<T: Copy + Into<Complex<f64>>>(actual: &[T], expected: &[T]) {
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().zip(expected).all(|(&x, &y)| (x.into() - y.into()).norm() < 1e-9));
}

#[test]
fn every_kind_and_rank() {
    let mut random = Random::new(9);
    for lengths in [
        &[1][..],
        &[2],
        &[7],
        &[64],
        &[59],
        &[5, 1],
        &[1, 6],
        &[6, 19],
        &[3, 4, 18],
        &[3, 130],
        &[9, 15],
        &[77, 13],
        &[20, 2],
        &[11, 3],
        &[146, 9],
        &[5, 600],
    ] {
        let count = 2 * lengths.iter().product::<usize>();
        let signal: Vec<_> = (0..count)
            .map(|_| Complex::new(random.below(9) as f64, random.below(9) as f64))
            .collect();
        let spectrum = by_definition(lengths, &signal);
        assert_close(&transform(FftKind::Forward, lengths, &signal, count), &spectrum);
        assert_close(&transform(FftKind::Inverse, lengths, &spectrum, count), &signal);

        let real: Vec<f64> = signal.iter().map(|value| value.re).collect();
        let whole = by_definition(lengths, &real.iter().map(Complex::from).collect::<Vec<_>>());
        let last = lengths[lengths.len() - 1];
        let mut half: Vec<_> =
            whole.chunks(last).flat_map(|row| row[..last / 2 + 1].to_vec()).collect();
        assert_close(&transform(FftKind::RealForward, lengths, &real, half.len()), &half);
        half[0].im = 5.0;
        assert_close(&transform(FftKind::RealInverse, lengths, &half, count), &real);
    }
}

#[test]
fn long_rows_use_the_workspace() {
    let length = 1 << 17;
    assert!(
        Fft::new(InstructionSet::best(), FftKind::RealForward, true, 2, &[length])
            .workspace_bytes()
            > 0
    );
    let mut impulses = vec![0.0; 2 * length];
    (impulses[0], impulses[length]) = (1.0, 1.0);
    let flat = vec![Complex::from(1.0); length + 2];
    assert_close(&transform(FftKind::RealForward, &[length], &impulses, flat.len()), &flat);
}

#[test]
fn a_workspace_for_any_processor_holds_the_scratch_of_another_planner() {
    for length in [1 << 18, 3 << 16, 65_537, 70_001, 100_003, 2 * 50_021, 257 * 263] {
        let mut fft = Fft::new(InstructionSet::best(), FftKind::Forward, true, 1, &[length]);
        fft.reserve_for_any_processor();
        let other = rustfft::FftPlannerScalar::<f64>::new().plan_fft_forward(length);
        let scratch = other.get_immutable_scratch_len().max(other.get_inplace_scratch_len());
        assert!(fft.workspace_bytes() >= scratch * size_of::<Complex<f64>>(), "{length}");
    }
}

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct MeasuredHeap;

impl MeasuredHeap {
    fn add(bytes: isize) {
        let (held, most) = HELD.get();
        HELD.set((held + bytes, most.max(held + bytes)));
    }

    fn peak_of<T>(work: impl FnOnce() -> T) -> usize {
        HELD.set((0, 0));
        work();
        HELD.get().1 as usize
    }
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for MeasuredHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::add(layout.size() as isize);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        Self::add(-(layout.size() as isize));
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        Self::add(size as isize - layout.size() as isize);
        // SAFETY: the contract is the same.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[global_allocator]
static HEAP: MeasuredHeap = MeasuredHeap;

/// The bound rests on how `rustfft` plans, which a new version may change.
#[test]
fn planning_stays_within_its_stated_bytes() {
    /// What does not grow with the length.
    const FIXED_BYTES: usize = 16 << 10;
    // Powers, smooth lengths, primes of Rader's and of Bluestein's kind, and products of primes.
    for length in [16384, 19683, 25000, 14641, 12289, 8209, 16411, 12301, 2 * 8209, 101 * 103] {
        for (kind, is_double) in [(FftKind::Forward, false), (FftKind::RealInverse, true)] {
            let peak = MeasuredHeap::peak_of(|| {
                Fft::new(InstructionSet::best(), kind, is_double, 1, &[length])
            });
            let stated = Fft::table_bytes(kind, is_double, &[length]);
            assert!(peak <= stated + FIXED_BYTES, "{kind:?} of {length}: {peak}, not {stated}");
        }
        #[cfg(target_arch = "x86_64")]
        {
            let plan = || rustfft::FftPlannerSse::<f32>::new().unwrap().plan_fft_forward(length);
            let (peak, stated) = (MeasuredHeap::peak_of(plan), 8 * table_length(length));
            assert!(peak <= SPARE_WITHOUT_AVX * stated + FIXED_BYTES, "{length}: {peak}");
        }
    }
}

/// Stands for a long transform, during which the run is cancelled.
struct Cancelling {
    cancellation: Arc<Cancellation>,
    calls: AtomicUsize,
}

impl rustfft::Length for Cancelling {
    fn len(&self) -> usize {
        8
    }
}

impl rustfft::Direction for Cancelling {
    fn fft_direction(&self) -> FftDirection {
        FftDirection::Forward
    }
}

type Points = [Complex<f64>];

impl rustfft::Fft<f64> for Cancelling {
    fn process_with_scratch(&self, _: &mut Points, _: &mut Points) {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.cancellation.cancel();
    }

    fn process_immutable_with_scratch(
        &self,
        _: &Points,
        result: &mut Points,
        scratch: &mut Points,
    ) {
        self.process_with_scratch(result, scratch);
    }

    fn process_outofplace_with_scratch(
        &self,
        _: &mut Points,
        result: &mut Points,
        scratch: &mut Points,
    ) {
        self.process_with_scratch(result, scratch);
    }

    fn get_inplace_scratch_len(&self) -> usize {
        0
    }

    fn get_immutable_scratch_len(&self) -> usize {
        0
    }

    fn get_outofplace_scratch_len(&self) -> usize {
        0
    }
}

#[test]
fn no_row_or_column_is_begun_after_a_cancellation() {
    for during_rows in [true, false] {
        let cancellation = Arc::new(Cancellation::new());
        let transform =
            Arc::new(Cancelling { cancellation: cancellation.clone(), calls: 0.into() });
        let mut plan =
            Plan::<f64>::new(InstructionSet::Portable, FftKind::Forward, 1, &[8, GROUP_POINTS]);
        if during_rows {
            plan.row_transform =
                RowTransform::Complex(ComplexTransform::OneByOne(transform.clone()), None);
        } else {
            plan.column_passes[0].transform = ComplexTransform::OneByOne(transform.clone());
        }
        let input = vec![Complex::from(1f64); 8 * GROUP_POINTS];
        let (mut result, mut workspace) = (input.clone(), vec![0u128; plan.workspace_bytes() / 16]);
        let (result, workspace) = (result.as_mut_ptr().cast(), workspace.as_mut_ptr().cast());
        // SAFETY: the arrays have the planned sizes.
        let outcome = unsafe {
            plan.run(input.as_ptr().cast(), result, workspace, &Workers::serial(&cancellation))
        };
        assert!(matches!(outcome, Err(Interrupted::Cancelled)));
        assert_eq!(transform.calls.load(Ordering::Relaxed), 1);
    }
}
