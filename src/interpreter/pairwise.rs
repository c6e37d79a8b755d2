//! Long accumulations as balanced trees, which keep the order of the elements and need no identity.

use super::filled;
use super::function::{Function, LANES};
use super::view::{View, copy_elements, for_each_row};
use crate::error::Result;
use crate::literal::ArrayLiteral;

/// Row-major arrays of `[outer, length, inner]`, whose layers along `length` are combined in place.
pub(super) struct Layers<'l> {
    pub(super) arrays: &'l mut [ArrayLiteral],
    pub(super) dims: [usize; 3],
}

impl Layers<'_> {
    /// Leaves the total of all layers in the first.
    pub(super) fn reduce(&mut self, reducer: &mut Function) -> Result<()> {
        let length = self.dims[1];
        for distance in powers_of_two_below(length) {
            let targets = (0..length - distance).step_by(2 * distance);
            self.combine(reducer, targets.map(|target| [target, target + distance]))?;
        }
        Ok(())
    }

    /// Leaves in each layer the total up to it, or from it on, in about two steps for each.
    ///
    /// This is Brent and Kung's scan. With eight layers, the way up adds layer 0 to 1, 2 to 3, 4 to 5
    /// and 6 to 7, then 1 to 3 and 5 to 7, then 3 to 7. The way down adds 3 to 5, and then 1 to 2,
    /// 3 to 4 and 5 to 6.
    pub(super) fn scan(&mut self, reducer: &mut Function, backward: bool) -> Result<()> {
        let length = self.dims[1];
        let layer = |step: usize| if backward { length - 1 - step } else { step };
        let up = powers_of_two_below(length).map(|distance| (distance, 2 * distance - 1));
        let down = powers_of_two_below(length).rev().map(|distance| (distance, 3 * distance - 1));
        for (distance, first) in up.chain(down) {
            let targets = (first..length).step_by(2 * distance);
            self.combine(reducer, targets.map(|step| [layer(step), layer(step - distance)]))?;
        }
        Ok(())
    }

    /// Replaces the first layer of each pair by the combination of both, the lower one on the left.
    /// No layer is in two pairs.
    fn combine(
        &mut self,
        reducer: &mut Function,
        pairs: impl Iterator<Item = [usize; 2]> + Clone,
    ) -> Result<()> {
        let [outer, length, inner] = self.dims;
        let mut waiting: [Vec<usize>; 3] = Default::default();
        for slab in 0..outer {
            for [target, other] in pairs.clone() {
                for offset in 0..inner {
                    let layers = [target.min(other), target.max(other), target];
                    for (positions, layer) in waiting.iter_mut().zip(layers) {
                        positions.push((slab * length + layer) * inner + offset);
                    }
                    if waiting[0].len() == LANES {
                        self.flush(reducer, &mut waiting)?;
                    }
                }
            }
        }
        self.flush(reducer, &mut waiting)
    }

    fn flush(&mut self, reducer: &mut Function, waiting: &mut [Vec<usize>; 3]) -> Result<()> {
        let [left, right, targets] = &*waiting;
        reducer.load_each(0, self.arrays, left);
        reducer.load_each(self.arrays.len(), self.arrays, right);
        reducer.call_into(self.arrays, targets)?;
        waiting.iter_mut().for_each(Vec::clear);
        Ok(())
    }
}

fn powers_of_two_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|power| 1 << power)
}

/// Totals of some of a window's taps, at each of its placements.
struct Subtotal {
    totals: Vec<ArrayLiteral>,
    /// False where those taps met nothing but padding.
    has_value: Vec<bool>,
}

impl Subtotal {
    /// Takes `values[from]` into `totals[to]` for each `[to, from]`. No `to` comes twice.
    fn take_in(
        &mut self,
        reducer: &mut Function,
        values: &[ArrayLiteral],
        mut pairs: impl Iterator<Item = [usize; 2]>,
    ) -> Result<()> {
        let (mut targets, mut sources) = (Vec::new(), Vec::new());
        loop {
            let next = pairs.next();
            match next {
                Some([to, from]) if self.has_value[to] => {
                    targets.push(to);
                    sources.push(from);
                }
                Some([to, from]) => {
                    self.has_value[to] = true;
                    for (total, value) in self.totals.iter_mut().zip(values) {
                        let (size, pair) = (value.element_type().byte_size(), [(to, from)]);
                        copy_elements(
                            size,
                            total.try_bytes_mut()?,
                            value.bytes(),
                            pair.into_iter(),
                        );
                    }
                }
                None => {}
            }
            if targets.len() == LANES || next.is_none() {
                reducer.load_each(0, &self.totals, &targets);
                reducer.load_each(values.len(), values, &sources);
                reducer.call_into(&mut self.totals, &targets)?;
                targets.clear();
                sources.clear();
            }
            if next.is_none() {
                return Ok(());
            }
        }
    }

    fn append(&mut self, reducer: &mut Function, later: &Self) -> Result<()> {
        let present = (0..later.has_value.len()).filter(|&position| later.has_value[position]);
        self.take_in(reducer, &later.totals, present.map(|position| [position; 2]))
    }
}

/// The reduction of a long window, tap by tap: short runs of taps are the leaves of a tree.
pub(super) struct WindowTree<'a> {
    reducer: Function<'a>,
    values: Vec<ArrayLiteral>,
    /// The initial values, then a subtotal for each set bit in the number of finished runs, and then
    /// that of the present run if it has begun.
    stack: Vec<Subtotal>,
    run_length: usize,
    taps: usize,
}

impl<'a> WindowTree<'a> {
    pub(super) fn new(
        reducer: Function<'a>,
        totals: Vec<ArrayLiteral>,
        values: Vec<ArrayLiteral>,
    ) -> Result<Self> {
        let has_value = filled(totals[0].shape().element_count(), true)?;
        let (stack, run_length) =
            (vec![Subtotal { totals, has_value }], reducer.longest_fold() / 8);
        Ok(Self { reducer, values, stack, run_length, taps: 0 })
    }

    /// Takes the next tap, which meets `values[from]` at the placement `to` for each index into `dims`.
    pub(super) fn add_tap(&mut self, dims: &[usize], to: &View, from: &View) -> Result<()> {
        let mut run = match self.taps.is_multiple_of(self.run_length) {
            true => {
                let Subtotal { totals, has_value } = &self.stack[0];
                Subtotal { totals: totals.clone(), has_value: filled(has_value.len(), false)? }
            }
            false => self.stack.pop().expect("a run has begun"),
        };
        for_each_row(dims, [to, from], &mut |row| {
            run.take_in(&mut self.reducer, &self.values, row.positions())
        })?;
        self.stack.push(run);
        self.taps += 1;
        if self.taps.is_multiple_of(self.run_length) {
            for _ in 0..(self.taps / self.run_length).trailing_zeros() {
                self.join_last_two()?;
            }
        }
        Ok(())
    }

    fn join_last_two(&mut self) -> Result<()> {
        let [.., earlier, later] = &mut self.stack[..] else { unreachable!("there are two") };
        earlier.append(&mut self.reducer, later)?;
        self.stack.pop();
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<ArrayLiteral>> {
        while self.stack.len() > 1 {
            self.join_last_two()?;
        }
        Ok(self.stack.swap_remove(0).totals)
    }
}
