//! Puts sorts in the form that their routine takes: along the last dimension, and by unsigned keys
//! where the comparator allows it.
//!
//! A comparator of the form `f(left) < f(right)`, or a lexicographic chain of those, becomes `f`
//! over whole arrays and stable sorts that compare one unsigned key. Operands whose sorted form
//! nobody reads are then left out.

use rustc_hash::FxHashMap;

use super::PassOptions;
use super::rewriter::{Rewriter, rewrite_computation};
use crate::error::Result;
use crate::hlo::{
    BinaryOp, Computation, ComputationId, Direction, HloModule, Instruction, InstructionId as Id,
    Op, Operands,
};
use crate::shape::{Dims, ElementType, Shape};

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let mut changed = false;
    for id in module.post_order() {
        let mut results_read = results_read(&module[id]).into_iter();
        if results_read.len() == 0 {
            continue;
        }
        changed |= rewrite_computation(module, id, |r, instruction| {
            let Op::Sort { dimension, comparator, .. } = instruction.op else { return Ok(None) };
            let is_read = results_read.next().unwrap_or_default();
            Ok(canonicalize(r, instruction, dimension, comparator, &is_read))
        })?;
    }
    Ok(changed)
}

/// For each sort, in order, which of its results are read.
fn results_read(computation: &Computation) -> Vec<Vec<bool>> {
    let mut sorts = std::collections::BTreeMap::<Id, Vec<bool>>::new();
    for (id, instruction) in computation.iter() {
        if let Op::Sort { .. } = instruction.op {
            sorts.insert(id, vec![id == computation.root; instruction.operands.len()]);
        }
        for operand in &instruction.operands {
            match (sorts.get_mut(operand), &instruction.op) {
                (Some(is_read), &Op::GetTupleElement(index)) => is_read[index] = true,
                (Some(is_read), _) => is_read.fill(true),
                (None, _) => {}
            }
        }
    }
    sorts.into_values().collect()
}

fn canonicalize(
    r: &mut Rewriter<'_>,
    sort: &Instruction,
    dimension: usize,
    comparator: ComputationId,
    is_read: &[bool],
) -> Option<Id> {
    let last = r[sort.operands[0]].array().rank() - 1;
    let keys = Comparator::new(&r.module[comparator]).keys();
    if keys.is_none() && dimension == last {
        return None;
    }
    let mut swap: Dims = (0..=last).collect();
    swap.swap(dimension, last);
    let operands: Operands =
        sort.operands.iter().map(|&operand| r.transpose(operand, &swap)).collect();

    let sorted = match keys {
        None => add_sort(r, &operands, comparator),
        Some(keys) => {
            let mut keys = packed_keys(r, comparator, &keys, &operands);
            let read = || (0..operands.len()).filter(|&index| is_read[index]);
            // Stable sorts by each key in turn, the least significant first, carry the rest along.
            let mut carried: Vec<Id> = read().map(|index| operands[index]).collect();
            let results = carried.len();
            carried.append(&mut keys);
            while carried.len() > results {
                carried.rotate_right(1);
                let parameters =
                    carried.iter().flat_map(|&array| [r.element_type(array); 2]).map(Shape::scalar);
                let parameters: Vec<_> = parameters.collect();
                let less = r.computation("less", &parameters, |r, pair| {
                    r.compare(Direction::Lt, pair[0], pair[1])
                });
                carried = add_sort(r, &carried, less)[1..].to_vec();
            }
            let mut sorted = operands.clone();
            read().zip(carried).for_each(|(index, array)| sorted[index] = array);
            sorted
        }
    };
    let results: Operands = sorted.iter().map(|&array| r.transpose(array, &swap)).collect();
    Some(if sort.shape.as_array().is_some() { results[0] } else { r.tuple(&results) })
}

/// Sorts along the last dimension, and returns the sorted arrays.
fn add_sort(r: &mut Rewriter<'_>, operands: &[Id], comparator: ComputationId) -> Operands {
    let dims = r.dims(operands[0]);
    let op = Op::Sort { dimension: dims.len() - 1, is_stable: true, comparator };
    if operands.len() == 1 {
        return Operands::from_slice(&[r.add_with_dims(op, operands, &dims)]);
    }
    let shape =
        Shape::tuple(operands.iter().map(|&operand| Shape::array(r.element_type(operand), &dims)));
    let sort = r.add(op, operands, shape);
    (0..operands.len()).map(|index| r.element(sort, index)).collect()
}

/// A value of the comparator by which it orders elements.
#[derive(Clone, Copy)]
struct Key {
    /// The value for the left element.
    value: Id,
    total_order: bool,
    descending: bool,
}

/// What a value of a comparator depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Neither,
    Left,
    Right,
    /// Both elements, or it is not an elementwise function of scalars.
    Other,
}

struct Comparator<'a> {
    computation: &'a Computation,
    sides: Vec<Side>,
    /// Equal for values that are the same function of their side's elements.
    functions: Vec<usize>,
}

impl<'a> Comparator<'a> {
    fn new(computation: &'a Computation) -> Self {
        let (mut sides, mut functions) = (Vec::<Side>::new(), Vec::<usize>::new());
        let mut numbers = FxHashMap::default();
        for instruction in &computation.instructions {
            let operands = || instruction.operands.iter().map(|operand| operand.index());
            let is_scalar = instruction.shape.as_array().is_some_and(|array| array.rank() == 0);
            let (side, op) = match &instruction.op {
                Op::Parameter(number) => {
                    ([Side::Left, Side::Right][number % 2], Op::Parameter(number / 2))
                }
                op if is_scalar && (op.is_elementwise() || matches!(op, Op::Constant(_))) => {
                    let join = |side, operand: usize| match (side, sides[operand]) {
                        (Side::Neither, side) | (side, Side::Neither) => side,
                        (side, other) if side == other => side,
                        _ => Side::Other,
                    };
                    (operands().fold(Side::Neither, join), op.clone())
                }
                _ => (Side::Other, Op::Tuple),
            };
            let arguments: Dims = operands().map(|operand| functions[operand]).collect();
            let ty = instruction.shape.as_array().map(|array| array.element_type());
            let next = numbers.len();
            functions.push(*numbers.entry((op, arguments, ty)).or_insert(next));
            sides.push(side);
        }
        Self { computation, sides, functions }
    }

    /// The keys of a lexicographic order, the most significant first.
    fn keys(&self) -> Option<Vec<Key>> {
        let (mut keys, mut rest) = (Vec::new(), self.computation.root);
        while let Some((key, tie_break)) = self.first_of_chain(rest) {
            keys.push(key);
            rest = tie_break;
        }
        keys.push(self.order(rest)?);
        Some(keys)
    }

    /// Reads `less || (equal && rest)`, or the same as a `select`.
    fn first_of_chain(&self, id: Id) -> Option<(Key, Id)> {
        let link = |order: Id, tie: Id, direction: Direction, rest: Id| {
            let (key, (tied, tie_direction)) = (self.order(order)?, self.comparison(tie)?);
            let is_same = self.functions[key.value.index()] == self.functions[tied.value.index()];
            (is_same && key.total_order == tied.total_order && tie_direction == direction)
                .then_some((key, rest))
        };
        let either_way = |id: Id, op: BinaryOp| {
            let Instruction { op: actual, operands, .. } = &self.computation[id];
            (*actual == Op::Binary(op))
                .then(|| [(operands[0], operands[1]), (operands[1], operands[0])])
        };
        if let (Op::Select, &[test, on_true, on_false]) =
            (&self.computation[id].op, &self.computation[id].operands[..])
        {
            return link(on_false, test, Direction::Eq, on_true)
                .or_else(|| link(on_true, test, Direction::Ne, on_false));
        }
        either_way(id, BinaryOp::Or)?.into_iter().find_map(|(order, both)| {
            either_way(both, BinaryOp::And)?
                .into_iter()
                .find_map(|(tie, rest)| link(order, tie, Direction::Eq, rest))
        })
    }

    /// Reads a strict order of one key.
    fn order(&self, id: Id) -> Option<Key> {
        let (key, direction) = self.comparison(id)?;
        matches!(direction, Direction::Lt | Direction::Gt).then_some(key)
    }

    /// Reads a comparison of one function of the two elements.
    fn comparison(&self, id: Id) -> Option<(Key, Direction)> {
        let Op::Compare { direction, total_order } = self.computation[id].op else { return None };
        let [first, second] = [0, 1].map(|index| self.computation[id].operands[index]);
        let (value, descending) = match [first, second].map(|operand| self.sides[operand.index()]) {
            [Side::Left, Side::Right] => (first, direction == Direction::Gt),
            [Side::Right, Side::Left] => (second, direction == Direction::Lt),
            _ => return None,
        };
        let is_real = !self.computation[value].array().element_type().is_complex();
        let is_same = self.functions[first.index()] == self.functions[second.index()];
        (is_real && is_same).then_some((Key { value, total_order, descending }, direction))
    }
}

/// Arrays of unsigned integers that ascend in the order of `keys`, as many to a word as fit.
fn packed_keys(
    r: &mut Rewriter<'_>,
    comparator: ComputationId,
    keys: &[Key],
    operands: &[Id],
) -> Vec<Id> {
    let dims = r.dims(operands[0]);
    let sides = Comparator::new(&r.module[comparator]).sides;
    let mut arrays: Vec<Id> = Vec::new();
    for (instruction, side) in r.module[comparator].instructions.clone().into_iter().zip(sides) {
        arrays.push(match (instruction.op, side) {
            // No key depends on these.
            (_, Side::Right | Side::Other) => operands[0],
            (Op::Parameter(number), _) => operands[number / 2],
            (op @ Op::Constant(_), _) => {
                let scalar = r.add(op, &[], instruction.shape);
                r.broadcast(scalar, &dims, &[])
            }
            (op, _) => {
                let arguments: Operands =
                    instruction.operands.iter().map(|id| arrays[id.index()]).collect();
                r.elementwise(op, &arguments, instruction.shape.expect_array().element_type())
            }
        });
    }

    let mut words: Vec<(Id, u32)> = Vec::new();
    for key in keys {
        let value = arrays[key.value.index()];
        let bits = r.element_type(value).bits();
        let unsigned = unsigned_key(r, value, key);
        match words.last_mut() {
            Some((word, used)) if *used + bits <= 64 => {
                *used += bits;
                let [high, low] = [*word, unsigned].map(|part| r.convert(part, word_type(*used)));
                let high = r.binary_with(BinaryOp::ShiftLeft, high, bits.into());
                *word = r.binary(BinaryOp::Or, high, low);
            }
            _ => words.push((unsigned, bits)),
        }
    }
    words.into_iter().map(|(word, _)| word).collect()
}

fn word_type(bits: u32) -> ElementType {
    if bits <= 32 { ElementType::U32 } else { ElementType::U64 }
}

/// Maps `value` to as many low bits of a word, so that its order is theirs.
fn unsigned_key(r: &mut Rewriter<'_>, mut value: Id, key: &Key) -> Id {
    let ty = r.element_type(value);
    let (word, sign) = (word_type(ty.bits()), 1u64 << (ty.bits() - 1));
    let all = sign | (sign - 1);
    let has_sign = ty.is_float() && ty != ElementType::F8E8M0Fnu;
    if let Some(unsigned) =
        ElementType::integer(ty.bits(), false).filter(|_| ty != ElementType::Pred)
    {
        value = r.bitcast_convert(value, unsigned);
    }
    value = r.convert(value, word);
    let mut flip = if has_sign || ty.is_signed_integer() { sign } else { 0 };
    if has_sign {
        let sign = r.scalar_bits(word, sign);
        // Only the total order puts -0, which is the sign bit alone, below +0.
        let is_negative =
            r.compare(if key.total_order { Direction::Ge } else { Direction::Gt }, value, sign);
        let magnitude = r.scalar_bits(word, all >> 1);
        let mut negative = value;
        if ty.has_nan_for_negative_zero() {
            // The NaN wraps around to below every number.
            let moved = r.binary_with(BinaryOp::Subtract, value, 1.0);
            negative = r.binary(BinaryOp::Or, moved, sign);
        }
        let reflected = r.binary(BinaryOp::Xor, negative, magnitude);
        let others = r.binary(BinaryOp::And, value, magnitude);
        value = r.select(is_negative, reflected, others);
    }
    flip ^= if key.descending { all } else { 0 };
    if flip == 0 {
        return value;
    }
    let flip = r.scalar_bits(word, flip);
    r.binary(BinaryOp::Xor, value, flip)
}
