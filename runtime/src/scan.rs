//! Cumulative sums, products and extremes along one dimension. Floats accumulate in `f64`.

use num_traits::AsPrimitive;

use crate::rows::{Rows, Shared};
use crate::{Interrupted, Workers};

/// The most neighbouring lines that advance together.
const TILE: usize = 512;
/// The positions between two looks at the cancellation flag.
const STRETCH: usize = 1 << 12;
/// The elements of a lone line that are combined with each other first, so that only one operation
/// in this many waits for the one before.
const GROUP: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanElement {
    F32,
    F64,
    S32,
    S64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanOperation {
    Add,
    Multiply,
    Maximum,
    Minimum,
}

/// A plan for a row-major array of `[outer, length, inner]`, in which each element becomes the
/// combination of an initial value and all elements up to it along `length`.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub element: ScanElement,
    pub operation: ScanOperation,
    pub dims: [usize; 3],
    pub from_end: bool,
}

trait Total: Copy + Sync + 'static {
    fn add(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;
    fn maximum(self, other: Self) -> Self;
    fn minimum(self, other: Self) -> Self;
}

impl Total for i64 {
    fn add(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn multiply(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn maximum(self, other: Self) -> Self {
        self.max(other)
    }

    fn minimum(self, other: Self) -> Self {
        self.min(other)
    }
}

impl Total for f64 {
    fn add(self, other: Self) -> Self {
        self + other
    }

    fn multiply(self, other: Self) -> Self {
        self * other
    }

    /// A NaN wins, and 0 is above -0.
    fn maximum(self, other: Self) -> Self {
        let pick = |a: f64, b: f64| if a > b { a } else { b }.to_bits();
        let greater = f64::from_bits(pick(self, other) & pick(other, self));
        if self.is_nan() || other.is_nan() { self + other } else { greater }
    }

    fn minimum(self, other: Self) -> Self {
        -Total::maximum(-self, -other)
    }
}

impl Scan {
    /// # Safety
    /// `input` and `output` are aligned arrays of the plan's dimensions, and `initial` is one
    /// element. The output overlaps nothing else.
    pub unsafe fn run(
        &self,
        input: *const u8,
        initial: *const u8,
        output: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        let run = match self.element {
            ScanElement::F32 => Self::run_as::<f32, f64>,
            ScanElement::F64 => Self::run_as::<f64, f64>,
            ScanElement::S32 => Self::run_as::<i32, i64>,
            ScanElement::S64 => Self::run_as::<i64, i64>,
        };
        // SAFETY: the contract is that of this function, and the types are the plan's.
        unsafe { run(self, input, initial, output, workers) }
    }

    unsafe fn run_as<T: AsPrimitive<A>, A: Total + AsPrimitive<T>>(
        &self,
        input: *const u8,
        initial: *const u8,
        output: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        let arrays = Shared::new((input.cast::<T>(), output.cast::<T>()));
        // SAFETY: the contract is that of `run`.
        unsafe {
            let initial = initial.cast::<T>().read().as_();
            match self.operation {
                ScanOperation::Add => self.scan(arrays, initial, A::add, workers),
                ScanOperation::Multiply => self.scan(arrays, initial, A::multiply, workers),
                ScanOperation::Maximum => self.scan(arrays, initial, A::maximum, workers),
                ScanOperation::Minimum => self.scan(arrays, initial, A::minimum, workers),
            }
        }
    }

    unsafe fn scan<T: AsPrimitive<A>, A: Total + AsPrimitive<T>>(
        &self,
        arrays: Shared<(*const T, *mut T)>,
        initial: A,
        combine: impl Fn(A, A) -> A + Copy + Sync,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        let [outer, length, inner] = self.dims;
        let tiles = inner.div_ceil(TILE);
        let (first, step) = match self.from_end {
            true => (length.saturating_sub(1) * inner, -(inner as isize)),
            false => (0, inner as isize),
        };
        let task = |unit: usize, _: &mut [u8]| {
            let column = unit % tiles * TILE;
            let start = unit / tiles * length * inner + first + column;
            let (input, output) = arrays.get();
            let mut lines = Lines {
                input: input.wrapping_add(start),
                output: output.wrapping_add(start),
                step,
            };
            let stretches = (0..length).step_by(STRETCH).take_while(|_| workers.check().is_ok());
            let counts = stretches.map(|done| STRETCH.min(length - done));
            if inner == 1 {
                // SAFETY: the counts add up to the line's length, and no other unit has this line.
                counts.fold(initial, |total, count| unsafe {
                    match self.from_end {
                        false => lines.advance_one::<true, A>(count, total, combine),
                        true => lines.advance_one::<false, A>(count, total, combine),
                    }
                });
            } else {
                let totals = &mut [initial; TILE][..TILE.min(inner - column)];
                // SAFETY: the same, for each line of the tile.
                counts.for_each(|count| unsafe { lines.advance(count, totals, combine) });
            }
        };
        let rows = Rows::new(outer * tiles, length * inner.min(TILE), 0);
        // SAFETY: with no scratch, the workspace is not used.
        unsafe { rows.run(std::ptr::null_mut(), workers, task) }
    }
}

/// The next position of some neighbouring lines. Advancing needs `count` more positions to exist.
struct Lines<T> {
    input: *const T,
    output: *mut T,
    step: isize,
}

impl<T> Lines<T> {
    fn skip(&mut self, count: usize) {
        self.input = self.input.wrapping_offset(count as isize * self.step);
        self.output = self.output.wrapping_offset(count as isize * self.step);
    }

    #[inline(always)]
    unsafe fn advance<A: Total + AsPrimitive<T>>(
        &mut self,
        count: usize,
        totals: &mut [A],
        combine: impl Fn(A, A) -> A,
    ) where
        T: AsPrimitive<A>,
    {
        for _ in 0..count {
            for (line, total) in totals.iter_mut().enumerate() {
                // SAFETY: the position exists in each line.
                unsafe {
                    *total = combine(*total, self.input.add(line).read().as_());
                    self.output.add(line).write(total.as_());
                }
            }
            self.skip(1);
        }
    }

    #[inline(always)]
    unsafe fn advance_one<const FORWARD: bool, A: Total + AsPrimitive<T>>(
        &mut self,
        count: usize,
        total: A,
        combine: impl Fn(A, A) -> A,
    ) -> A
    where
        T: AsPrimitive<A>,
    {
        let mut total = [total];
        let place = |step: usize| if FORWARD { step } else { GROUP - 1 - step };
        // A group is read and written whole, so that its conversions are vector instructions.
        let lowest = if FORWARD { 0 } else { 1 - GROUP as isize };
        for _ in 0..count / GROUP {
            // SAFETY: the group's positions exist, and in a lone line they are neighbours.
            let group = unsafe { self.input.offset(lowest).cast::<[T; GROUP]>().read() };
            let mut partials = group.map(T::as_);
            for step in 1..GROUP {
                partials[place(step)] = combine(partials[place(step - 1)], partials[place(step)]);
            }
            let totals = partials.map(|partial| combine(total[0], partial));
            total[0] = totals[place(GROUP - 1)];
            // SAFETY: as for the input.
            unsafe { self.output.offset(lowest).cast::<[T; GROUP]>().write(totals.map(A::as_)) };
            self.skip(GROUP);
        }
        // SAFETY: these are the rest of the `count` positions.
        unsafe { self.advance(count % GROUP, &mut total, combine) };
        total[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cancellation;

    fn run<T: Copy>(scan: Scan, input: &[T], initial: T) -> Vec<T> {
        assert_eq!(input.len(), scan.dims.iter().product());
        let (mut output, never) = (input.to_vec(), Cancellation::new());
        let (initial, workers) = (&raw const initial, Workers::serial(&never));
        // SAFETY: the arrays have the plan's size, and each test gives the plan's type.
        unsafe {
            scan.run(input.as_ptr().cast(), initial.cast(), output.as_mut_ptr().cast(), &workers)
        }
        .unwrap();
        output
    }

    fn line(element: ScanElement, operation: ScanOperation, length: usize) -> Scan {
        Scan { element, operation, dims: [1, length, 1], from_end: false }
    }

    #[test]
    fn every_line_is_scanned_in_either_direction() {
        for dims @ [outer, length, inner] in [[1, 4103, 1], [3, 7, 1], [2, 5, 3], [2, 3, 515]] {
            let input: Vec<i32> =
                (0..outer * length * inner).map(|at| (at * 37 % 23) as i32 - 11).collect();
            for from_end in [false, true] {
                let scan = Scan { dims, from_end, ..line(ScanElement::S32, ScanOperation::Add, 0) };
                for (at, total) in run(scan, &input, 5).into_iter().enumerate().step_by(7) {
                    let position = at / inner % length;
                    let terms = if from_end { position..length } else { 0..position + 1 };
                    let sum: i32 =
                        terms.map(|term| input[at - position * inner + term * inner]).sum();
                    assert_eq!(total, 5 + sum);
                }
            }
        }
    }

    #[test]
    fn small_terms_are_not_lost_in_a_large_total() {
        let totals =
            run(line(ScanElement::F32, ScanOperation::Add, 100), &[1f32; 100], 16_777_216.0);
        assert_eq!(totals[99], 16_777_316.0);
    }

    #[test]
    fn extremes_order_zeros_and_keep_nan() {
        let input = [-0.0, 0.0, -0.0, -1.0, 2.0, f64::NAN, 3.0];
        let scanned = |operation, initial| {
            format!("{:?}", run(line(ScanElement::F64, operation, 7), &input, initial))
        };
        assert_eq!(scanned(ScanOperation::Maximum, -9.0), "[-0.0, 0.0, 0.0, 0.0, 2.0, NaN, NaN]");
        assert_eq!(
            scanned(ScanOperation::Minimum, 0.0),
            "[-0.0, -0.0, -0.0, -1.0, -1.0, NaN, NaN]"
        );
    }
}
