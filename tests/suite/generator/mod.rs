//! Makes valid HLO programs from bytes, and compares the JIT with the interpreter on them.
//!
//! The seeded tests and the fuzz targets share this folder, which uses only the public API. Each
//! float carries what two right answers may differ in, and steps keep that to nothing where they
//! can, mostly by computing on small whole numbers.

mod accumulations;
mod builder;
mod chains;
mod choices;
mod collectives;
mod control;
mod data;
mod differential;
mod effects;
mod elementwise;
pub mod factorizations;
mod filters;
mod idioms;
mod indexing;
mod kinds;
mod large;
pub mod matrices;
mod motifs;
mod movement;
mod networks;
mod operands;
mod products;
mod program;
mod reductions;
mod regions;
mod shrink;
mod value;
mod views;

pub use self::accumulations::check_accumulation;
use self::builder::{Builder, Scope};
pub use self::choices::Random;
use self::choices::{Choices, STEP_BYTES};
pub use self::differential::{Finding, compare};
pub use self::program::Program;
pub use self::shrink::shrink;
use self::value::{TYPES, Value};

const MAX_STEPS: usize = 40;

/// Sizes that the JIT treats differently: scalars in registers, unrolled vectors, loops with tails,
/// and work for several threads.
const SIZES: [(usize, usize); 7] =
    [(7, 6), (10, 16), (16, 90), (14, 400), (12, 5000), (3, 40_000), (2, 260_000)];

/// Numbers of replicas and of partitions.
const DEVICES: [(usize, [usize; 2]); 5] =
    [(56, [1, 1]), (2, [2, 1]), (1, [3, 1]), (2, [4, 1]), (2, [2, 2])];

/// Adds instructions, and returns a value for later steps unless it found no way to.
type Step = fn(&mut Builder) -> Option<Value>;

const STEPS: [(usize, Step); 47] = [
    (28, |b| b.binary()),
    (8, |b| b.unary()),
    (6, |b| b.with_constants()),
    (4, |b| b.comparison()),
    (8, |b| b.select()),
    (5, |b| if b.choose.one_in(2) { b.clamp() } else { b.fma() }),
    (9, |b| b.conversion()),
    (3, |b| b.bitcast_convert()),
    (2, |b| if b.choose.one_in(2) { b.reduce_precision() } else { b.stochastic_convert() }),
    (4, |b| b.function()),
    (1, |b| b.map()),
    (9, |b| b.any_broadcast()),
    (12, |b| b.any_reshape()),
    (11, |b| b.any_transpose()),
    (2, |b| b.bitcast()),
    (5, |b| b.reverse()),
    (11, |b| b.slice()),
    (9, |b| b.pad()),
    (8, |b| b.concatenate()),
    (4, |b| b.split_and_join()),
    (3, |b| b.any_iota()),
    (6, |b| b.dynamic_slice()),
    (8, |b| b.dynamic_update_slice()),
    (7, |b| b.gather()),
    (7, |b| b.scatter()),
    (14, |b| b.reduce()),
    (8, |b| b.normalize()),
    (6, |b| b.reduce_window()),
    (2, |b| b.select_and_scatter()),
    (4, |b| if b.choose.one_in(3) { b.top_k() } else { b.sort() }),
    (13, |b| if b.choose.one_in(12) { b.ragged_dot() } else { b.dot() }),
    (4, |b| b.convolution()),
    (3, |b| [Builder::fft, Builder::linear_algebra, Builder::batch_norm][b.choose.below(3)](b)),
    (6, |b| b.layers()),
    (3, |b| b.recurrence()),
    (1, |b| b.random_bits()),
    (2, |b| b.random_numbers()),
    (2, |b| b.infeed()),
    (2, |b| b.outfeed()),
    (4, |b| b.custom_call()),
    (11, |b| b.while_loop()),
    (5, |b| b.conditional()),
    (3, |b| b.call()),
    (4, |b| b.manual_region()),
    (2, |b| b.barrier()),
    (6, |b| if b.choose.one_in(3) { b.softmax() } else { b.one_value() }),
    (3, |b| b.dynamic_size()),
];

/// Every program may take these, in its entry.
const MOTIFS: [(usize, Step); 23] = [
    (40, |b| b.chain_of_moves()),
    (40, |b| b.accumulation()),
    (25, |b| b.deep_chain()),
    (25, |b| b.filter()),
    (15, |b| b.stacked_layers()),
    (15, |b| b.batched_loop()),
    (8, |b| b.restarts()),
    (8, |b| b.cached_layers()),
    (15, |b| b.image_layers()),
    (12, |b| b.narrow_arithmetic()),
    (12, |b| b.sparse_sums()),
    (6, |b| b.quantized_product()),
    (4, |b| b.large_window()),
    (4, |b| b.histogram()),
    (10, |b| b.special_constants()),
    (8, |b| b.first_extreme()),
    (4, |b| b.wide_transpose()),
    (3, |b| b.stencil()),
    (4, |b| b.thin_product()),
    (8, |b| b.stacked_columns()),
    (4, |b| b.updated_fields()),
    (3, |b| b.long_reduction()),
    (2, |b| b.tall_layers()),
];

impl Builder<'_> {
    fn take_steps(&mut self, count: usize) {
        for _ in 0..count {
            if !self.choose.next_step() {
                break;
            }
            let is_motif = self.scope.depth == 0 && self.choose.one_in(8);
            let step = self.choose.weighted(if is_motif { &MOTIFS[..] } else { &self.steps });
            let value = step(self);
            self.scope.pool.extend(value);
        }
    }
}

/// Any bytes give a valid program.
pub fn generate(bytes: &[u8]) -> Program {
    let mut choose = Choices::new(&bytes[..bytes.len().min(MAX_STEPS * STEP_BYTES)]);
    let (elements, main_type) = (choose.weighted(&SIZES), choose.weighted(&TYPES));
    let (strict, aliased, seed) =
        (choose.one_in(3), choose.one_in(3), choose.below(1 << 16) as u64);
    let extra_outputs = [choose.below(64), choose.below(64)];
    let result_layout = choose.one_in(6).then(|| choose.permutation(7));
    // A program of few kinds of step has them meet each other far more often.
    let rarity = choose.pick(&[1, 3, 8, 8]);
    let mut steps: Vec<_> = STEPS.into_iter().filter(|_| choose.below(rarity) == 0).collect();
    steps.push(choose.weighted(&STEPS.map(|step| (step.0, step))));
    let devices = choose.weighted(&DEVICES);
    if devices != [1, 1] {
        let others: usize = steps.iter().map(|(weight, _)| weight).sum();
        steps.push((others.div_ceil(2), |b| b.collective()));
    }
    let program = Program { strict, aliased, seed, devices, ..Program::default() };
    let mut builder =
        Builder { choose, program, scope: Scope::default(), elements, main_type, steps };
    builder.take_steps(MAX_STEPS);

    builder.program.effects = std::mem::take(&mut builder.scope.effects);
    // Whatever nothing uses is a result, and sometimes also what something does.
    let pool = std::mem::take(&mut builder.scope.pool);
    for value in pool.iter().rev() {
        if !builder.program.needed().contains(&value.id) {
            builder.program.outputs.push(value.clone());
        }
    }
    builder
        .program
        .outputs
        .extend(extra_outputs.iter().filter_map(|&index| pool.get(index).cloned()));
    if let (Some(mut layout), Some(last)) =
        (result_layout, pool.last().filter(|last| last.rank() > 1))
    {
        let copy = builder.moved(&last.dims, "copy", &[last], "");
        layout.retain(|&dimension| dimension < last.rank());
        builder.set_layout(&copy, &layout);
        builder.program.outputs.push(copy);
    }
    builder.program
}

/// The bytes of the program with this number in the seeded tests.
pub fn seeded_bytes(seed: u64) -> Vec<u8> {
    let mut random = Random(seed);
    let steps = 3 + random.bits() as usize % 14;
    (0..steps * STEP_BYTES / 8).flat_map(|_| random.bits().to_le_bytes()).collect()
}
