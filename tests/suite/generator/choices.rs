//! Decisions drawn from bytes. A zero byte always makes the simplest one.

use arbitrary::Unstructured;

/// The bytes that one step of a program draws from. Since each step has its own, removing a step
/// leaves the decisions of the others alone.
pub const STEP_BYTES: usize = 96;

pub struct Choices<'a> {
    steps: std::slice::Chunks<'a, u8>,
    current: Unstructured<'a>,
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut choices = Self { steps: bytes.chunks(STEP_BYTES), current: Unstructured::new(&[]) };
        choices.next_step();
        choices
    }

    /// Moves on to the next step's bytes, if there are any.
    pub fn next_step(&mut self) -> bool {
        self.steps.next().map(|bytes| self.current = Unstructured::new(bytes)).is_some()
    }

    /// A number from `least` to `greatest`, both included.
    pub fn between(&mut self, least: usize, greatest: usize) -> usize {
        self.current.int_in_range(least..=greatest).unwrap_or(least)
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.between(0, count.saturating_sub(1))
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn weighted<T: Clone>(&mut self, options: &[(usize, T)]) -> T {
        let mut rest = self.below(options.iter().map(|(weight, _)| weight).sum());
        for (weight, option) in options {
            match rest.checked_sub(*weight) {
                Some(beyond) => rest = beyond,
                None => return option.clone(),
            }
        }
        unreachable!("the choice is below the sum of the weights")
    }

    pub fn permutation(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..count).collect();
        (0..count).for_each(|position| order.swap(position, self.between(position, count - 1)));
        order
    }

    /// Some of the numbers below `count`, in order.
    pub fn subset(&mut self, count: usize) -> Vec<usize> {
        (0..count).filter(|_| self.one_in(2)).collect()
    }

    /// `size` of the numbers below `count`, in order.
    pub fn subset_of_size(&mut self, count: usize, size: usize) -> Vec<usize> {
        let mut chosen = self.permutation(count).split_off(count - size);
        chosen.sort_unstable();
        chosen
    }

    /// A size of at most `limit`, often next to a vector's width, a tile or a chunk.
    pub fn size(&mut self, limit: usize) -> usize {
        const EDGES: [usize; 26] = [
            2, 1, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128,
            257, 512, 1025,
        ];
        let limit = limit.max(1);
        let edges: Vec<usize> = EDGES.into_iter().filter(|&size| size <= limit).collect();
        if self.one_in(5) { self.between(1, limit.min(200)) } else { self.pick(&edges) }
    }

    /// Dimensions whose product is not far below `elements`.
    pub fn dims(&mut self, rank: usize, elements: usize) -> Vec<usize> {
        // Equal sizes let dimensions be mixed up without the verifier noticing.
        if rank > 1 && self.one_in(4) {
            let side = (elements as f64).powf(1.0 / rank as f64).round() as usize;
            return vec![side.max(1); rank];
        }
        let mut room = elements.max(1);
        let mut sizes = Vec::new();
        for remaining in (0..rank).rev() {
            let size = match remaining {
                0 if room > 64 => room - self.below(room / 2),
                _ => self.size(room),
            };
            room /= size;
            sizes.push(if self.one_in(150) { 0 } else { size });
        }
        self.permutation(rank).into_iter().map(|position| sizes[position]).collect()
    }
}

/// SplitMix64: the stream of numbers behind a seed.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
