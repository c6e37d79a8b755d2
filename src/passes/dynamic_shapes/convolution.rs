//! Keeps infinite and NaN weights off the zeros that stand past the live end of a convolution's input.
//!
//! Those zeros are padding, and such a weight must not make a NaN of them. A rare branch convolves
//! with finite stand-ins for these weights, and counts apart how they meet live elements.

use super::bounded::Bounded;
use crate::hlo::BinaryOp::{Add, And, Complex, Subtract};
use crate::hlo::{Convolution, Direction, Instruction, InstructionId as Id, Op, UnaryOp};
use crate::passes::canonical_dot::sum_type;
use crate::passes::rewriter::Rewriter;
use crate::shape::ElementType::{Pred, S32};
use crate::shape::{ArrayShape, Dims, Shape};

/// The static result, unless no window can reach past the live end of the input.
///
/// `input` has its live sizes, and `operands` have been extended with zeros.
pub(super) fn past_live_end(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    convolution: &Convolution,
    input: &Bounded,
    operands: [Id; 2],
) -> Option<Id> {
    let (result, spatial) =
        (instruction.array().to_static(), &convolution.dimensions.input_spatial);
    let mut axes = convolution.window.iter().zip(spatial);
    let reaches = axes.any(|(along, &at)| along.padding_high > 0 && input.sizes[at].is_some());
    let types = [r.element_type(operands[0]), r.element_type(operands[1]), result.element_type()];
    if !reaches || !types[1..].iter().all(|ty| ty.real_type().is_float()) {
        return None;
    }
    let sum = sum_type(types);
    let ones = Bounded { data: r.full(S32, &r.dims(input.data), 1.0), sizes: input.sizes.clone() };
    let live = ones.extend(r, |at| spatial.contains(&at)).data;
    let arguments = r.tuple(&[operands[0], operands[1], live]);
    let parameter = [r[arguments].shape.clone()];

    let plain = r.computation("finite_weights", &parameter, |r, parameters| {
        let operands = r.elements(parameters[0]);
        r.add(instruction.op.clone(), &operands[..2], result.clone())
    });
    let careful = r.computation("other_weights", &parameter, |r, parameters| {
        let arguments = r.elements(parameters[0]);
        let [x, w] = [0, 1].map(|at| r.convert(arguments[at], sum));
        let careful = Careful { op: &instruction.op, result: &result, live: arguments[2] };
        let sums = if sum.is_complex() { careful.complex(r, x, w) } else { careful.real(r, x, w) };
        r.convert(sums, result.element_type())
    });

    // Only a finite number less itself is zero, complex ones included.
    let weights = r.convert(operands[1], sum);
    let difference = r.binary(Subtract, weights, weights);
    let (is_finite, yes) = (r.compare_with(Direction::Eq, difference, 0.0), r.scalar(Pred, 1.0));
    let all: Dims = (0..result.rank()).collect();
    let are_finite = r.reduce(And, is_finite, yes, &all);
    let branches = vec![plain, careful];
    Some(r.add(Op::Conditional { branches }, &[are_finite, arguments, arguments], result))
}

struct Careful<'a> {
    op: &'a Op,
    result: &'a ArrayShape,
    /// An `s32` 1 for each live element of the input, and 0 for the others.
    live: Id,
}

impl Careful<'_> {
    fn convolve(&self, r: &mut Rewriter<'_>, x: Id, w: Id) -> Id {
        r.add(self.op.clone(), &[x, w], Shape::array(r.element_type(x), self.result.dims()))
    }

    fn real(&self, r: &mut Rewriter<'_>, x: Id, w: Id) -> Id {
        // A NaN has the sign 0 here.
        let [x_sign, w_sign] = [x, w].map(|array| {
            let sign = r.unary(UnaryOp::Sign, array);
            r.convert(sign, S32)
        });
        let (ty, is_finite) = (r.element_type(x), r.unary(UnaryOp::IsFinite, w));
        let stand_in = r.convert(w_sign, ty);
        let finite_weights = r.select(is_finite, w, stand_in);
        let sums = self.convolve(r, x, finite_weights);

        // The terms that these weights make are all one infinity if their signs add up to their number.
        let [zero, one] = [0.0, 1.0].map(|value| r.scalar(S32, value));
        let (marks, signs) = (r.select(is_finite, zero, one), r.select(is_finite, zero, w_sign));
        let (meetings, balance) =
            (self.convolve(r, self.live, marks), self.convolve(r, x_sign, signs));
        let opposite = r.unary(UnaryOp::Negate, meetings);
        let mut special = r.scalar(ty, f64::NAN);
        for (count, infinity) in [(meetings, f64::INFINITY), (opposite, f64::NEG_INFINITY)] {
            let (is_it, infinity) =
                (r.compare(Direction::Eq, balance, count), r.scalar(ty, infinity));
            special = r.select(is_it, infinity, special);
        }
        let (none_meet, spoiled) =
            (r.compare(Direction::Eq, meetings, zero), r.binary(Add, sums, special));
        r.select(none_meet, sums, spoiled)
    }

    fn complex(&self, r: &mut Rewriter<'_>, x: Id, w: Id) -> Id {
        let [[a, b], [c, d]] =
            [x, w].map(|array| [UnaryOp::Real, UnaryOp::Imag].map(|part| r.unary(part, array)));
        let [ac, bd, ad, bc] = [(a, c), (b, d), (a, d), (b, c)].map(|(x, w)| self.real(r, x, w));
        let (real, imaginary) = (r.binary(Subtract, ac, bd), r.binary(Add, ad, bc));
        r.binary(Complex, real, imaginary)
    }
}
