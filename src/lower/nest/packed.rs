//! Fills whole vectors with elements of 8 or 16 bits, in a nest that has no wider ones.
//!
//! Elsewhere such an element takes a lane of 32 bits. Here a lane holds four or two, and a `pred` is
//! 0 or 1 in the same width. So `max(a, b) > c` on bytes, with AVX2, is these for 32 elements:
//!
//! ```text
//! m = max(a, b);  t = max(m, c) ^ c;  result = min(t, 1)
//! ```
//!
//! What does not fill a vector at the end of a loop is emitted in the usual way.

use super::point::Point;
use super::{NestEmitter, Operand};
use crate::hlo::{BinaryOp, Direction, Op, UnaryOp};
use crate::lower::element;
use crate::native::{Access, Emitter, Lane, PackedOp, Storage, Value};
use crate::plan::kernel::{Index, Nest, NodeId, Operation, PerNode, Source, Variables};
use crate::shape::ElementType;

/// The bytes of an element, if the nest can be packed along its innermost loop.
pub(super) fn element_bytes(nest: &Nest, dependence: &PerNode<Variables>) -> Option<usize> {
    let (&variable, &[value]) = (nest.loops.last()?, &nest.values[..]) else { return None };
    let check = Check { nest, dependence, variable, bytes: nest[value].ty.byte_size() };
    let is_plain =
        check.bytes <= 2 && nest.combiner.is_none() && nest.guards.is_empty() && !nest.reduces();
    (is_plain && check.is_run(&nest.offset, 1) && check.packs(value)).then_some(check.bytes)
}

struct Check<'n> {
    nest: &'n Nest,
    dependence: &'n PerNode<Variables>,
    variable: NodeId,
    bytes: usize,
}

impl Check<'_> {
    fn varies(&self, id: NodeId) -> bool {
        self.dependence[id] & self.dependence[self.variable] != 0
    }

    fn is_run(&self, offset: &Index, step: i64) -> bool {
        offset.coefficient(self.variable) == step
            && offset.nodes().all(|id| id == self.variable || !self.varies(id))
    }

    fn packs(&self, value: NodeId) -> bool {
        let nest = self.nest;
        let mut is_needed = nest.per_node(false);
        is_needed[value] = true;
        for (id, node) in nest.iter().rev() {
            if !is_needed[id] {
                continue;
            }
            let has_width = node.ty.bits() as usize == 8 * self.bytes;
            let is_supported = match &node.operation {
                _ if !has_width && node.ty != ElementType::Pred => false,
                _ if !self.varies(id) => true,
                Operation::Load { .. } if node.ty.byte_size() != self.bytes => false,
                Operation::Load { offset, .. } => match table_index(nest, offset) {
                    Some((index, _)) if self.bytes == 1 => {
                        is_needed[index] = true;
                        true
                    }
                    _ => self.is_run(offset, 1) || self.is_run(offset, -1),
                },
                Operation::Elementwise { op, operands } => {
                    operands.iter().for_each(|&operand| is_needed[operand] = true);
                    self.has_packed_form(op, node.ty, operands)
                }
                _ => false,
            };
            if !is_supported {
                return false;
            }
        }
        true
    }

    fn has_packed_form(&self, op: &Op, ty: ElementType, operands: &[NodeId]) -> bool {
        use BinaryOp::*;
        let is_whole = |ty: ElementType| ty.is_integer() || ty == ElementType::Pred;
        let from = self.nest[operands[0]].ty;
        match op {
            Op::Select | Op::Copy => true,
            Op::BitcastConvert => ty != ElementType::Pred && from != ElementType::Pred,
            _ if !is_whole(ty) || !is_whole(from) => false,
            Op::Binary(ShiftLeft | ShiftRightLogical | ShiftRightArithmetic) => {
                shift_amount(self.nest, operands[1]).is_some()
            }
            Op::Binary(op) => {
                matches!(op, Add | Subtract | Multiply | And | Or | Xor | Maximum | Minimum)
            }
            Op::Unary(op) => matches!(op, UnaryOp::Not | UnaryOp::Negate | UnaryOp::Abs),
            Op::Compare { .. } | Op::Clamp | Op::Convert => true,
            _ => false,
        }
    }
}

/// If the offset only picks from a table by a `u8`: that node, and the table's length.
fn table_index(nest: &Nest, offset: &Index) -> Option<(NodeId, usize)> {
    let &[(clamped, 1)] = &offset.terms[..] else { return None };
    let Operation::ClampedElement(mut index) = nest[clamped].operation else { return None };
    while let Operation::Elementwise { op: Op::Convert, operands } = &nest[index].operation
        && nest[index].ty.is_integer()
        && nest[index].ty.bits() > 8
    {
        index = operands[0];
    }
    let bounds = nest[clamped].bounds;
    (nest[index].ty == ElementType::U8 && bounds.low == 0)
        .then(|| (index, bounds.high.min(255) as usize + 1))
}

/// A constant that is below the width of its type.
fn shift_amount(nest: &Nest, id: NodeId) -> Option<u32> {
    let Operation::Load { source: Source::Constant(array), offset } = &nest[id].operation else {
        return None;
    };
    let amount = array.integer_at(offset.constant as usize).filter(|_| offset.terms.is_empty())?;
    u32::try_from(amount).ok().filter(|&amount| amount < nest[id].ty.bits())
}

impl NestEmitter<'_> {
    /// Computes and stores a whole vector from each point, which has one lane.
    pub(super) fn store_packed(&mut self, bytes: usize, points: &mut [Point], output: &Operand) {
        let Operand::Memory { pointer, .. } = *output else { unreachable!("loops write memory") };
        let nest = self.nest;
        let vector = |point: &mut Point| {
            self.packed_node(nest.values[0], bytes, point, &mut nest.per_node(None))
        };
        let vectors: Vec<_> = points.iter_mut().map(vector).collect();
        for (point, vector) in points.iter_mut().zip(vectors) {
            let (base, offsets) = self.packed_run(pointer, &nest.offset, bytes, point);
            self.e.store(Storage::I32, base, &offsets, vector);
        }
    }

    fn runs_backward(&self, offset: &Index) -> bool {
        offset.coefficient(self.lane_variables[0]) < 0
    }

    /// A base, and the offset from it of the 4 bytes of each lane.
    fn packed_run(
        &mut self,
        pointer: Value,
        offset: &Index,
        bytes: usize,
        point: &mut Point,
    ) -> (Value, Vec<Option<i64>>) {
        let position = self.position(offset, point);
        let first = position.constants[0].wrapping_mul(bytes as i64);
        let words = 0..self.e.vector_bits() as i64 / 32;
        let is_backward = self.runs_backward(offset);
        let from_first = |word| if is_backward { bytes as i64 - 4 * (word + 1) } else { 4 * word };
        let offsets = words.map(|word| Some(first.wrapping_add(from_first(word)))).collect();
        (position.add_scalars(self.e, pointer, bytes as i64), offsets)
    }

    /// Recurses as deep as the fusion is, which fusion bounds.
    fn packed_node(
        &mut self,
        id: NodeId,
        bytes: usize,
        point: &mut Point,
        known: &mut PerNode<Option<Value>>,
    ) -> Value {
        if let Some(vector) = known[id] {
            return vector;
        }
        let (nest, ty) = (self.nest, self.nest[id].ty);
        let vector = match &nest[id].operation {
            _ if self.dependence[id] & self.dependence[self.lane_variables[0]] == 0 => {
                let scalar = self.element(id, point);
                let code = element::code(self.e, ty, scalar);
                Packed { e: self.e, bytes }.repeated(code)
            }
            Operation::Load { source, offset } => {
                let (pointer, access) = self.memory_of(source);
                let loaded = if let Some((index, count)) = table_index(nest, offset) {
                    let indices = self.packed_node(index, bytes, point, known);
                    let indices = Packed { e: self.e, bytes }.at_most(indices, count as i64 - 1);
                    let start = self.e.int(Lane::I64, 1, offset.constant);
                    let table = self.e.add(pointer, start);
                    self.e.look_up_bytes(table, count, indices, access)
                } else {
                    let (base, offsets) = self.packed_run(pointer, offset, bytes, point);
                    let run = self.e.load(Storage::I32, base, &offsets, access);
                    if self.runs_backward(offset) { self.e.reverse_packed(bytes, run) } else { run }
                };
                if ty == ElementType::Pred {
                    Packed { e: self.e, bytes }.at_most(loaded, 1)
                } else {
                    loaded
                }
            }
            Operation::Elementwise { op, operands } => {
                let values: Vec<_> =
                    operands.iter().map(|&id| self.packed_node(id, bytes, point, known)).collect();
                let amount = operands.get(1).and_then(|&id| shift_amount(nest, id)).unwrap_or(0);
                Packed { e: self.e, bytes }.apply(op, [nest[operands[0]].ty, ty], &values, amount)
            }
            other => unreachable!("{other:?} has no packed form"),
        };
        *known[id].insert(vector)
    }

    fn memory_of(&mut self, source: &Source) -> (Value, Access) {
        match source {
            Source::Constant(array) => (self.e.constant_address(array), Access::ReadOnly),
            Source::Input(input) => match &self.inputs[*input] {
                Operand::Memory { pointer, access } => (*pointer, *access),
                _ => unreachable!("loops read memory"),
            },
        }
    }
}

/// Arithmetic on whole vectors of elements of `bytes` bytes.
struct Packed<'e> {
    e: &'e mut Emitter,
    bytes: usize,
}

impl Packed<'_> {
    fn apply(
        &mut self,
        op: &Op,
        [from, to]: [ElementType; 2],
        operands: &[Value],
        amount: u32,
    ) -> Value {
        let (a, signed) = (operands[0], from.is_signed_integer());
        match *op {
            Op::Convert if to == ElementType::Pred => self.at_most(a, 1),
            Op::Convert | Op::Copy | Op::BitcastConvert => a,
            Op::Unary(UnaryOp::Not) => {
                self.flipped(a, if to == ElementType::Pred { 1 } else { -1 })
            }
            Op::Unary(UnaryOp::Negate) => self.negated(a),
            Op::Unary(UnaryOp::Abs) if !signed => a,
            Op::Unary(UnaryOp::Abs) => {
                let negated = self.negated(a);
                self.op(PackedOp::Maximum { signed }, a, negated)
            }
            Op::Binary(op) => self.binary(op, from, [a, operands[1]], amount),
            Op::Compare { direction, .. } => self.compare(direction, signed, a, operands[1]),
            Op::Select => {
                let (mask, difference) = (self.negated(a), self.e.xor(operands[1], operands[2]));
                let change = self.e.and(mask, difference);
                self.e.xor(operands[2], change)
            }
            Op::Clamp => {
                let raised = self.op(PackedOp::Maximum { signed }, operands[1], a);
                self.op(PackedOp::Minimum { signed }, raised, operands[2])
            }
            _ => unreachable!("{} has no packed form", op.opcode()),
        }
    }

    /// `amount` is that of a shift.
    fn binary(&mut self, op: BinaryOp, ty: ElementType, [a, b]: [Value; 2], amount: u32) -> Value {
        let (signed, all) = (ty.is_signed_integer(), (1i64 << (8 * self.bytes)) - 1);
        match op {
            BinaryOp::Add if ty == ElementType::Pred => self.e.or(a, b),
            BinaryOp::Multiply if ty == ElementType::Pred => self.e.and(a, b),
            BinaryOp::Add => self.op(PackedOp::Add, a, b),
            BinaryOp::Subtract => self.op(PackedOp::Subtract, a, b),
            BinaryOp::Multiply => self.op(PackedOp::Multiply, a, b),
            BinaryOp::Minimum => self.op(PackedOp::Minimum { signed }, a, b),
            BinaryOp::Maximum => self.op(PackedOp::Maximum { signed }, a, b),
            BinaryOp::And => self.e.and(a, b),
            BinaryOp::Or => self.e.or(a, b),
            BinaryOp::Xor => self.e.xor(a, b),
            // A whole lane is shifted, and the bits that come from a neighbour are dropped.
            BinaryOp::ShiftLeft => {
                let (shifted, own) = (self.e.shl_by(a, amount), self.constant(all << amount));
                self.e.and(shifted, own)
            }
            BinaryOp::ShiftRightLogical => {
                let (shifted, own) =
                    (self.e.shr_logical_by(a, amount), self.constant(all >> amount));
                self.e.and(shifted, own)
            }
            BinaryOp::ShiftRightArithmetic => {
                let sign = (all + 1) >> (amount + 1);
                let shifted = self.binary(BinaryOp::ShiftRightLogical, ty, [a, b], amount);
                let (flipped, sign) = (self.flipped(shifted, sign), self.constant(sign));
                self.op(PackedOp::Subtract, flipped, sign)
            }
            _ => unreachable!("{} has no packed form", op.name()),
        }
    }

    fn compare(&mut self, direction: Direction, signed: bool, a: Value, b: Value) -> Value {
        let differs_from_b = match direction {
            Direction::Eq | Direction::Ne => a,
            Direction::Gt | Direction::Le => self.op(PackedOp::Maximum { signed }, a, b),
            Direction::Lt | Direction::Ge => self.op(PackedOp::Minimum { signed }, a, b),
        };
        let difference = self.e.xor(differs_from_b, b);
        let truth = self.at_most(difference, 1);
        self.flipped(
            truth,
            matches!(direction, Direction::Eq | Direction::Le | Direction::Ge).into(),
        )
    }

    fn op(&mut self, op: PackedOp, a: Value, b: Value) -> Value {
        self.e.packed(op, self.bytes, a, b)
    }

    /// Compares as unsigned.
    fn at_most(&mut self, a: Value, limit: i64) -> Value {
        let limit = self.constant(limit);
        self.op(PackedOp::Minimum { signed: false }, a, limit)
    }

    fn negated(&mut self, a: Value) -> Value {
        let zero = self.constant(0);
        self.op(PackedOp::Subtract, zero, a)
    }

    fn flipped(&mut self, a: Value, bits: i64) -> Value {
        let bits = self.constant(bits);
        self.e.xor(a, bits)
    }

    fn constant(&mut self, bits: i64) -> Value {
        let code = self.e.int(Lane::I32, 1, bits & ((1 << (8 * self.bytes)) - 1));
        self.repeated(code)
    }

    /// The element whose bits a scalar holds, zero-extended, in every place.
    fn repeated(&mut self, code: Value) -> Value {
        let ones =
            self.e.int(Lane::I32, 1, if self.bytes == 1 { 0x0101_0101 } else { 0x0001_0001 });
        let word = self.e.mul(code, ones);
        self.e.splat(word, self.e.vector_bits() / 32)
    }
}
