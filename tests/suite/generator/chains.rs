//! Deep chains of one family of operations, as a loop in Python unrolls into.
//!
//! A fault that builds up with each step, such as an index that outgrows its bounds, needs more
//! steps than random programs put in a row.

use hlojit::ElementType::S32;

use super::builder::Builder;
use super::choices::Random;
use super::data::Data;
use super::value::{Trust, Value, braces, list};

/// An operation that keeps the number of elements. A step's bytes would not last for a whole chain,
/// so it draws from a stream.
type Link = fn(&mut Builder, &Value, &mut Random) -> Value;

const LINKS: [(usize, Link); 7] = [
    (6, |b, x, random| b.shuffled(x, random)),
    (1, |b, x, random| b.flipped(x, random)),
    (1, |b, x, random| b.rolled(x, random)),
    (1, |b, x, random| b.spread_and_picked(x, random)),
    (1, |b, x, random| b.repeated_and_picked(x, random)),
    (1, |b, x, random| b.shifted_at_run_time(x, random)),
    (1, |b, x, _| b.each("add", &[x, x], Trust::BITS)),
];

/// From one that is unrolled to one that threads share. Each has many ways to be regrouped.
const SIZES: [(usize, usize); 6] = [(2, 12), (4, 52), (4, 90), (4, 360), (2, 2310), (1, 38_400)];

impl Random {
    fn below(&mut self, count: usize) -> usize {
        self.bits() as usize % count
    }

    /// Two to four dimensions that hold `elements`.
    fn grouping(&mut self, elements: usize) -> Vec<usize> {
        let mut dims = vec![elements];
        for _ in 0..=self.below(3) {
            let at = self.below(dims.len());
            let divisors: Vec<usize> = (2..dims[at]).filter(|d| dims[at] % d == 0).collect();
            if !divisors.is_empty() {
                let divisor = divisors[self.below(divisors.len())];
                dims[at] /= divisor;
                dims.insert(at, divisor);
            }
        }
        dims
    }
}

impl Builder<'_> {
    /// Rounds that each regroup the elements and then apply one or two kinds of link.
    pub fn deep_chain(&mut self) -> Option<Value> {
        let elements = self.choose.weighted(&SIZES);
        let mut links = vec![self.choose.weighted(&LINKS)];
        if self.choose.one_in(2) {
            links.push(self.choose.weighted(&LINKS));
        }
        let (rounds, are_alike) = (self.choose.between(5, 24), self.choose.one_in(2));
        let seed = self.choose.below(1 << 16) as u64;

        let mut x = self.input(S32, &[elements], Data::Between(-99_999, 99_999));
        let mut random = Random(seed);
        for _ in 0..rounds {
            if are_alike {
                random = Random(seed);
            }
            x = self.reshape(&x, &random.grouping(elements));
            for link in &links {
                x = link(self, &x, &mut random);
            }
        }
        self.output(x)
    }

    fn shuffled(&mut self, x: &Value, random: &mut Random) -> Value {
        let mut order = Vec::from_iter(0..x.rank());
        order.rotate_left(1);
        order.swap(0, random.below(x.rank() - 1));
        self.transposed(x, &order)
    }

    fn flipped(&mut self, x: &Value, random: &mut Random) -> Value {
        let dimensions = braces(&[random.below(x.rank())]);
        self.moved(&x.dims, "reverse", &[x], &format!("dimensions={dimensions}"))
    }

    fn rolled(&mut self, x: &Value, random: &mut Random) -> Value {
        let along = random.below(x.rank());
        let (size, cut) = (x.dims[along], 1 + random.below(x.dims[along] - 1));
        let back = self.sliced_along(x, along, cut, size - cut, 1);
        let front = self.sliced_along(x, along, 0, cut, 1);
        self.moved(&x.dims, "concatenate", &[&back, &front], &format!("dimensions={{{along}}}"))
    }

    /// Pads between the elements and at one edge, and takes every other one.
    fn spread_and_picked(&mut self, x: &Value, random: &mut Random) -> Value {
        let along = random.below(x.rank());
        let padded = self.padded_along(x, along, 2 * random.below(2), 1);
        self.sliced_along(&padded, along, 0, x.dims[along], 2)
    }

    /// Tiles a dimension three times, and takes every other element.
    fn repeated_and_picked(&mut self, x: &Value, random: &mut Random) -> Value {
        let along = random.below(x.rank());
        let mut dims = x.dims.clone();
        dims.insert(along, 3);
        let kept = Vec::from_iter((0..dims.len()).filter(|&dimension| dimension != along));
        let copies = self.broadcast(x, &dims, &kept);
        dims[along] *= dims.remove(along + 1);
        let tiled = self.reshape(&copies, &dims);
        self.sliced_along(&tiled, along, random.below(2), x.dims[along], 2)
    }

    fn shifted_at_run_time(&mut self, x: &Value, random: &mut Random) -> Value {
        let padded = self.padded_along(x, random.below(x.rank()), 1, 0);
        let start = self.input(S32, &[], Data::Between(-1, 3));
        let mut operands = vec![&start; 1 + x.rank()];
        operands[0] = &padded;
        let sizes = format!("dynamic_slice_sizes={}", braces(&x.dims));
        self.moved(&x.dims, "dynamic-slice", &operands, &sizes)
    }

    fn padded_along(&mut self, x: &Value, along: usize, low: usize, interior: usize) -> Value {
        let (mut dims, mut edges) = (x.dims.clone(), vec!["0_0_0".to_owned(); x.rank()]);
        dims[along] += low + (x.dims[along] - 1) * interior;
        edges[along] = format!("{low}_0_{interior}");
        let filler = self.splat(x.ty, &[], 7);
        self.moved(&dims, "pad", &[x, &filler], &format!("padding={}", list(edges, "x")))
    }

    fn sliced_along(
        &mut self,
        x: &Value,
        along: usize,
        start: usize,
        count: usize,
        stride: usize,
    ) -> Value {
        let mut dims = x.dims.clone();
        let mut ranges: Vec<_> = dims.iter().map(|size| format!("[0:{size}]")).collect();
        dims[along] = count;
        ranges[along] = format!("[{start}:{}:{stride}]", start + (count - 1) * stride + 1);
        self.moved(&dims, "slice", &[x], &format!("slice={{{}}}", list(ranges, ", ")))
    }
}
