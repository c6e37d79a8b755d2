//! Decides which instructions are computed inside the kernels that use them.
//!
//! One walk forwards finds what each value would cost to recompute. One walk backwards collects the
//! ways in which kernels ask for each value, and fuses it unless that would repeat costly work.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::is_kernel_operation;
use super::overwrites::Overwrites;
use crate::context::Thresholds;
use crate::hlo::{Computation, Instruction, InstructionId, Op};
use crate::passes::canonical_dot::{is_large, suits_kernel_by_rows};
use crate::passes::cost::{SHORT_REDUCTION, element_cost, reduction_length};

/// The most ways in which a fused value may be asked for.
const MAX_USES: usize = 6;

/// Bounds the recursion of what walks a fusion.
const MAX_DEPTH: usize = 192;

/// What each part of a concatenation adds to a fusion's size, after the first two. A part is a nest with
/// pointers of its own, and JAX joins thousands of arrays in a tree of concatenations.
const PART_SIZE: usize = 8;

/// The most times that a kernel takes an offset apart again after elements have moved. Each time may
/// cost divisions in every lane, and a few of those cost as much as storing the array.
const MAX_REGROUPINGS: usize = 4;

/// The longest chain of data movements that is repeated in each of its users.
const MAX_FREE_CHAIN: usize = 8;

/// The most copies of an instruction that unrolling short reductions may make.
const MAX_UNROLLING: usize = 32;

/// What an instruction is, as far as fusion cares.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Not part of any kernel.
    Opaque,
    /// Only changes where elements are found, or needs no operand.
    Free,
    Computed,
    /// Regrouped freely, so it has one value only if it is computed once.
    LongReduction,
    /// Can only be a kernel's root.
    Root,
}

/// One way in which a kernel asks for an instruction's elements.
#[derive(Clone, Copy)]
struct Use {
    root: InstructionId,
    /// Identifies the data movements between the root and the instruction. Zero if there are none.
    path: u64,
    /// Whether an element is asked for more than once.
    is_repeated: bool,
    /// The part of the elements that is asked for, as far as slices on the way show.
    share: f32,
    in_long_reduction: bool,
    /// Whether a large part is asked for, from a start along the rows that only the run knows.
    is_shifted: bool,
    unrolling: usize,
    depth: usize,
    /// The reshapes on the way that follow another data movement, and the path at the last of them.
    regroupings: usize,
    regrouped_path: u64,
}

pub(super) struct Decisions {
    /// Whether an instruction goes into the kernels of its users, where [`Self::fuses`] allows.
    is_fused: Vec<bool>,
    /// Whether an instruction's value must exist outside those kernels.
    pub(super) is_kept: Vec<bool>,
    /// Whether an instruction is unrolled into scalar code, in which nothing needs fusing.
    is_scalar: Vec<bool>,
    kinds: Vec<Kind>,
}

impl Decisions {
    /// Whether operand `position` of `user` is computed inside the kernel of `root`.
    pub(super) fn fuses(
        &self,
        computation: &Computation,
        root: InstructionId,
        user: InstructionId,
        position: usize,
    ) -> bool {
        let operand = computation[user].operands[position];
        self.is_fused[operand.index()] && self.admits(computation, root, user, position)
    }

    fn admits(
        &self,
        computation: &Computation,
        root: InstructionId,
        user: InstructionId,
        position: usize,
    ) -> bool {
        let instruction = &computation[user];
        let operand = instruction.operands[position].index();
        let is_updated = match instruction.op {
            Op::DynamicUpdateSlice => position == 0,
            Op::Scatter { .. } => position < instruction.operands.len() / 2,
            _ => false,
        };
        let stays_scalar = self.is_scalar[root.index()]
            && (self.is_scalar[operand] || self.kinds[operand] == Kind::LongReduction);
        // A reshape that stands alone is another name for its operand's buffer.
        let is_alias = root == user && instruction.op == Op::Reshape;
        self.kinds[user.index()] != Kind::Opaque && !is_updated && !stays_scalar && !is_alias
    }

    pub(super) fn new(computation: &Computation, thresholds: &Thresholds) -> Self {
        let count = computation.len();
        let use_counts = computation.use_counts();
        let is_scalar = scalar_instructions(computation, thresholds);
        let (kinds, costs) = kinds_and_costs(computation, &is_scalar, &use_counts, thresholds);
        let mut decisions =
            Self { is_fused: vec![false; count], is_kept: vec![false; count], is_scalar, kinds };
        let mut uses = vec![SmallVec::<[Use; 2]>::new(); count];
        let mut sizes = vec![0; count];
        decisions.is_kept[computation.root.index()] = true;
        keep_overlapping_updates(computation, &use_counts, &mut decisions);

        let overwrites = Overwrites::new(computation);

        for (id, instruction) in computation.iter().rev() {
            let index = id.index();
            let mut own_uses = std::mem::take(&mut uses[index]);
            let has_room = |used: &Use| {
                used.depth < MAX_DEPTH
                    && used.regroupings <= MAX_REGROUPINGS
                    && sizes[used.root.index()] < thresholds.fusion_size
            };
            let is_fused = !own_uses.is_empty()
                && !own_uses.iter().any(|used| overwrites.would_pin(computation, id, used.root))
                && decisions.should_fuse(computation, id, &own_uses, costs[index], thresholds)
                && (own_uses.iter().all(has_room) || instruction.operands.is_empty());
            if is_fused {
                own_uses.iter().for_each(|used| sizes[used.root.index()] += size(instruction));
            } else {
                decisions.is_kept[index] = true;
                own_uses.clear();
            }
            decisions.is_fused[index] = is_fused;
            // Not all of the uses are known, so fusion goes no further.
            if own_uses.len() > MAX_USES {
                instruction
                    .operands
                    .iter()
                    .for_each(|&operand| decisions.keep_apart(computation, operand));
            }
            if decisions.is_kept[index] {
                let as_root = Use {
                    root: id,
                    path: 0,
                    is_repeated: false,
                    share: 1.0,
                    in_long_reduction: false,
                    is_shifted: false,
                    unrolling: 1,
                    depth: 0,
                    regroupings: 0,
                    regrouped_path: 0,
                };
                own_uses.push(as_root);
            }
            for (position, &operand) in instruction.operands.iter().enumerate() {
                for &used in &own_uses {
                    if decisions.admits(computation, used.root, id, position) {
                        let mut passed = passed_on(computation, id, position, used, thresholds);
                        passed.is_repeated &=
                            !is_cheap_update(computation, id, position, &costs, thresholds);
                        add_use(&mut uses[operand.index()], passed);
                    } else {
                        decisions.is_kept[operand.index()] = true;
                    }
                }
            }
        }
        decisions
    }

    /// Makes an instruction's users load it, unless it costs nothing at all.
    fn keep_apart(&mut self, computation: &Computation, id: InstructionId) {
        self.is_kept[id.index()] = true;
        if self.kinds[id.index()] != Kind::Opaque && !computation[id].operands.is_empty() {
            self.kinds[id.index()] = Kind::Root;
        }
    }

    fn should_fuse(
        &self,
        computation: &Computation,
        id: InstructionId,
        uses: &[Use],
        cost: usize,
        thresholds: &Thresholds,
    ) -> bool {
        let instruction = &computation[id];
        let is_kept = self.is_kept[id.index()];
        let is_asked_once = !is_kept && matches!(uses, [only] if !only.is_repeated);
        match self.kinds[id.index()] {
            Kind::Opaque | Kind::Root => false,
            Kind::Free if instruction.operands.is_empty() => true,
            // Reading a strided array many times costs more than rearranging it once.
            Kind::Free if is_kept && matches!(instruction.op, Op::Transpose { .. }) => false,
            Kind::Free if makes_long_rows(instruction, thresholds) => {
                !uses.iter().any(|used| used.is_repeated && used.in_long_reduction)
            }
            // A kernel that has its own copy of a pivot row can overwrite the matrix.
            Kind::Free if is_thin_slice(computation, instruction, thresholds) => {
                !uses.iter().any(|used| {
                    used.is_repeated
                        && !used.in_long_reduction
                        && same_size(computation, used.root, instruction.operands[0])
                })
            }
            Kind::Free => true,
            _ if self.is_scalar[id.index()] => false,
            // A product of matrices needs all the registers for its sums.
            Kind::LongReduction if is_large_product(computation, instruction, thresholds) => false,
            // So does a vector times a wide matrix, whose rows are best read whole.
            Kind::LongReduction if has_many_columns(computation, instruction, thresholds) => false,
            Kind::LongReduction => {
                is_asked_once
                    && uses[0].path == 0
                    && computation[uses[0].root].shape.as_array().is_some()
                    && self.kinds[uses[0].root.index()] != Kind::Root
            }
            Kind::Computed => {
                let unrolling = reduction_length(computation, instruction);
                let tests_indices = matches!(instruction.op, Op::Pad(_) | Op::Concatenate { .. });
                let joins_vectors = joins_few_vectors(computation, instruction, thresholds);
                let suits = |used: &Use| {
                    used.unrolling * unrolling <= MAX_UNROLLING
                        && !(tests_indices
                            && (used.in_long_reduction && !joins_vectors
                                || used.is_repeated
                                || used.is_shifted))
                        && (!used.is_repeated || instruction.op == Op::Convert && cost == 1)
                };
                let is_divisible = match instruction.op {
                    Op::Gather(_) => elements(instruction) <= thresholds.picked_elements,
                    _ => {
                        instruction.op.is_elementwise()
                            && elements(instruction) >= thresholds.divided_elements
                    }
                };
                let is_asked_in_parts =
                    is_divisible && uses.iter().map(|used| used.share).sum::<f32>() <= 1.001;
                let is_cheap = !is_kept
                    && (cost <= thresholds.repeated_work || is_asked_in_parts)
                    && uses.len() <= MAX_USES;
                uses.iter().all(suits) && (is_asked_once || is_cheap)
            }
        }
    }
}

fn elements(instruction: &Instruction) -> usize {
    instruction.shape.leaves().next().map_or(0, |leaf| leaf.element_count())
}

/// How much of [`Thresholds::fusion_size`] it takes.
fn size(instruction: &Instruction) -> usize {
    match instruction.op {
        Op::Concatenate { .. } => 1 + PART_SIZE * instruction.operands.len().saturating_sub(2),
        _ => 1,
    }
}

fn is_large_product(
    computation: &Computation,
    instruction: &Instruction,
    thresholds: &Thresholds,
) -> bool {
    let Op::Dot(numbers) = &instruction.op else { return false };
    let operands = [0, 1].map(|side| computation[instruction.operands[side]].array());
    is_large(numbers, operands, thresholds) && suits_kernel_by_rows(numbers, operands, thresholds)
}

/// Whether it is a product with several vectors of results, which lie side by side in its right operand.
fn has_many_columns(
    computation: &Computation,
    instruction: &Instruction,
    thresholds: &Thresholds,
) -> bool {
    let Op::Dot(numbers) = &instruction.op else { return false };
    let dims = computation[instruction.operands[1]].array().dims();
    dims.split_last().is_some_and(|(&columns, others)| {
        columns > 4 * thresholds.vector_elements
            && ![&numbers.rhs_contracting, &numbers.rhs_batch]
                .iter()
                .any(|own| own.contains(&others.len()))
    })
}

/// Whether it joins whole vectors into short rows, as when nibbles are unpacked. A reduction unrolls those.
fn joins_few_vectors(
    computation: &Computation,
    instruction: &Instruction,
    thresholds: &Thresholds,
) -> bool {
    let Op::Concatenate { dimension } = instruction.op else { return false };
    let row = |id: &InstructionId| computation[*id].array().dims()[dimension];
    dimension + 1 == instruction.array().rank()
        && instruction.array().dims()[dimension] <= thresholds.long_row / 2
        && instruction.operands.iter().all(|id| row(id).is_multiple_of(thresholds.vector_elements))
}

fn same_size(computation: &Computation, a: InstructionId, b: InstructionId) -> bool {
    elements(&computation[a]) == elements(&computation[b])
}

/// Whether it is a transpose that gathers the elements of each long row from afar.
fn makes_long_rows(instruction: &Instruction, thresholds: &Thresholds) -> bool {
    let Op::Transpose { permutation } = &instruction.op else { return false };
    permutation.last().is_some_and(|last| last + 1 < permutation.len())
        && instruction.array().dims().last() >= Some(&thresholds.long_row)
}

/// Whether it picks a small part of an array, though more than fits in registers.
fn is_thin_slice(
    computation: &Computation,
    instruction: &Instruction,
    thresholds: &Thresholds,
) -> bool {
    instruction.op == Op::DynamicSlice
        && (thresholds.register_elements + 1..=elements(&computation[instruction.operands[0]]) / 16)
            .contains(&elements(instruction))
}

/// Whether it is a dynamic slice of much of an array, which starts anywhere within long rows.
fn shifts_rows(
    computation: &Computation,
    instruction: &Instruction,
    thresholds: &Thresholds,
) -> bool {
    instruction.op == Op::DynamicSlice && {
        let (whole, part) = (computation[instruction.operands[0]].array(), instruction.array());
        (Some(&thresholds.register_elements)..whole.dims().last()).contains(&part.dims().last())
            && 4 * part.element_count() >= whole.element_count()
    }
}

fn cost_of_element(computation: &Computation, instruction: &Instruction) -> usize {
    match instruction.shape.as_array() {
        Some(shape) if instruction.op.is_elementwise() => {
            element_cost(&instruction.op, shape.element_type())
        }
        _ => reduction_length(computation, instruction),
    }
}

/// Small instructions are scalar code, except that a kernel's result which fills vectors stays in them.
fn scalar_instructions(computation: &Computation, thresholds: &Thresholds) -> Vec<bool> {
    let (mut scalar, mut in_vectors) = (Vec::new(), Vec::<bool>::new());
    for instruction in &computation.instructions {
        let continues_kernel = (instruction.op.is_elementwise() || instruction.op == Op::Reshape)
            && instruction.operands.iter().any(|operand| in_vectors[operand.index()]);
        let is_small = is_small(computation, instruction, thresholds);
        scalar.push(is_small && !continues_kernel);
        let computes =
            instruction.op.is_elementwise() || reduction_length(computation, instruction) > 1;
        in_vectors.push(
            elements(instruction) >= thresholds.vector_elements
                && (continues_kernel || computes && !is_small),
        );
    }
    scalar
}

fn is_small(computation: &Computation, instruction: &Instruction, thresholds: &Thresholds) -> bool {
    let stored = match instruction.op {
        Op::DynamicUpdateSlice => &computation[instruction.operands[1]],
        Op::Scatter { .. } => &computation[instruction.operands[instruction.operands.len() - 1]],
        _ => instruction,
    };
    let points = elements(stored);
    points <= thresholds.register_elements
        && points.saturating_mul(cost_of_element(computation, instruction))
            <= thresholds.scalar_work
}

/// The cost of an element counts all that would be recomputed with it.
fn kinds_and_costs(
    computation: &Computation,
    is_scalar: &[bool],
    use_counts: &[u32],
    thresholds: &Thresholds,
) -> (Vec<Kind>, Vec<usize>) {
    let (mut kinds, mut costs, mut chains) = (Vec::new(), Vec::<usize>::new(), Vec::<usize>::new());
    for (id, instruction) in computation.iter() {
        let chain = instruction.operands.first().map_or(0, |operand| chains[operand.index()]) + 1;
        let kind = match &instruction.op {
            Op::Constant(_)
                if (1..=thresholds.fused_constant_elements).contains(&elements(instruction)) =>
            {
                Kind::Free
            }
            _ if !is_kernel_operation(computation, instruction, thresholds) => Kind::Opaque,
            Op::DynamicUpdateSlice | Op::Scatter { .. } => Kind::Root,
            _ if instruction.shape.as_array().is_none() => Kind::Root,
            _ if reduction_length(computation, instruction) > SHORT_REDUCTION => {
                Kind::LongReduction
            }
            Op::Iota { .. }
            | Op::Broadcast { .. }
            | Op::Reshape
            | Op::Transpose { .. }
            | Op::Reverse { .. }
            | Op::Slice(_)
            | Op::DynamicSlice
                if chain <= MAX_FREE_CHAIN =>
            {
                Kind::Free
            }
            _ => Kind::Computed,
        };
        let operand_cost = |(position, operand): (usize, &InstructionId)| {
            let cost = costs[operand.index()];
            let is_shared = use_counts[operand.index()] > 1 && cost > thresholds.repeated_work;
            if is_shared || repeats_operand(computation, instruction, position) { 0 } else { cost }
        };
        let inherited = instruction
            .operands
            .iter()
            .enumerate()
            .map(operand_cost)
            .fold(0, usize::saturating_add);
        costs.push(match kind {
            Kind::Free => inherited,
            Kind::Computed if !is_scalar[id.index()] => {
                let own = match instruction.op {
                    Op::Gather(_) => thresholds.repeated_work + 1,
                    _ => cost_of_element(computation, instruction),
                };
                inherited
                    .saturating_mul(reduction_length(computation, instruction))
                    .saturating_add(own)
            }
            _ => 0,
        });
        chains.push(if kind == Kind::Free { chain } else { 0 });
        kinds.push(kind);
    }
    (kinds, costs)
}

/// An update that may read the array it is written to is computed first, or it would cost a copy
/// of the whole array.
fn keep_overlapping_updates(
    computation: &Computation,
    use_counts: &[u32],
    decisions: &mut Decisions,
) {
    for instruction in &computation.instructions {
        let arrays = match instruction.op {
            Op::DynamicUpdateSlice => 1,
            Op::Scatter { .. } => instruction.operands.len() / 2,
            _ => continue,
        };
        let is_shared = |&array: &InstructionId| {
            let source = |&id: &InstructionId| {
                (computation[id].op == Op::Reshape).then(|| computation[id].operands[0])
            };
            std::iter::successors(Some(array), source).any(|id| use_counts[id.index()] > 1)
        };
        let (updated, others) = instruction.operands.split_at(arrays);
        if updated.iter().any(is_shared) {
            for other in others.iter().filter(|&&other| !is_uniform_constant(computation, other)) {
                decisions.keep_apart(computation, *other);
            }
        }
    }
}

/// Whether a scatter's scalar loop computes these updates sooner than it would fetch them from memory.
fn is_cheap_update(
    computation: &Computation,
    id: InstructionId,
    position: usize,
    costs: &[usize],
    thresholds: &Thresholds,
) -> bool {
    let instruction = &computation[id];
    let (Op::Scatter { .. }, &[_, _, updates], 2) =
        (&instruction.op, &instruction.operands[..], position)
    else {
        return false;
    };
    elements(&computation[updates]) >= thresholds.divided_elements
        && costs[updates.index()] <= 2 * (thresholds.repeated_work + 1)
}

fn is_uniform_constant(computation: &Computation, id: InstructionId) -> bool {
    match computation[id].op {
        Op::Broadcast { .. } => computation[computation[id].operands[0]].as_constant().is_some(),
        _ => computation[id].operands.is_empty(),
    }
}

/// Whether the instruction reads elements of that operand more than once, or at scattered places.
fn repeats_operand(computation: &Computation, instruction: &Instruction, position: usize) -> bool {
    let operand = elements(&computation[instruction.operands[position]]);
    let reads = || elements(instruction).saturating_mul(reduction_length(computation, instruction));
    match &instruction.op {
        Op::Broadcast { .. } | Op::Dot(_) | Op::ReduceWindow { .. } | Op::Reduce { .. } => {
            reads() > operand
        }
        Op::Gather(_) if position == 0 => reads() > operand / 4,
        Op::Gather(_) => reads() > operand,
        Op::Pad(padding) => position == 1 || padding.iter().any(|pad| pad.interior > 0),
        Op::DynamicSlice => position > 0,
        Op::DynamicUpdateSlice => position > 1,
        // A scatter's own loop is often scalar, and a kernel before it is not.
        Op::Scatter { dimensions, .. } => {
            position == instruction.operands.len() / 2 || dimensions.update_window_dims.is_empty()
        }
        _ => false,
    }
}

/// How a use of an instruction becomes a use of one of its operands.
fn passed_on(
    computation: &Computation,
    id: InstructionId,
    position: usize,
    used: Use,
    thresholds: &Thresholds,
) -> Use {
    let instruction = &computation[id];
    let depth = used.depth + 1;
    if instruction.op == Op::Reshape
        && used.path != used.regrouped_path
        && !only_changes_unit_dimensions(computation, instruction)
    {
        return Use { depth, regroupings: used.regroupings + 1, regrouped_path: used.path, ..used };
    }
    if instruction.op.is_elementwise() || instruction.op == Op::Reshape {
        return Use { depth, ..used };
    }
    let length = reduction_length(computation, instruction);
    let is_long = length > SHORT_REDUCTION;
    Use {
        path: hash((used.path, id, position)),
        is_repeated: used.is_repeated || repeats_operand(computation, instruction, position),
        share: match instruction.op {
            Op::Slice(_) => {
                used.share * elements(instruction) as f32
                    / elements(&computation[instruction.operands[0]]) as f32
            }
            _ => used.share,
        },
        in_long_reduction: used.in_long_reduction || is_long,
        is_shifted: used.is_shifted
            || position == 0 && shifts_rows(computation, instruction, thresholds),
        unrolling: if is_long { used.unrolling } else { used.unrolling.saturating_mul(length) },
        // These take more of the stack.
        depth: depth + 3,
        ..used
    }
}

fn only_changes_unit_dimensions(computation: &Computation, reshape: &Instruction) -> bool {
    let [before, after] = [&computation[reshape.operands[0]], reshape]
        .map(|side| side.array().dims().iter().filter(|&&size| size != 1));
    before.eq(after)
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value) | 1
}

/// Past the limit, further uses change no decision, and are dropped.
fn add_use(uses: &mut SmallVec<[Use; 2]>, new: Use) {
    match uses.iter().position(|used| (used.root, used.path) == (new.root, new.path)) {
        Some(same) => {
            uses[same].depth = uses[same].depth.max(new.depth);
            uses[same].regroupings = uses[same].regroupings.max(new.regroupings);
        }
        None if uses.len() <= MAX_USES => uses.push(new),
        None => {}
    }
}
