//! Steps of several instructions, whose answer is known though their parts are inexact or dynamic.

use hlojit::ElementType::*;

use super::builder::{Builder, like};
use super::elementwise::within_ulps;
use super::reductions::Reduction;
use super::value::{Trust, TypeFacts, Value, braces, list, others, picked, shape_text};

impl Builder<'_> {
    /// Finite floats whose last bits differ between back ends. Nothing may be known of them.
    fn inexact(&mut self) -> Value {
        let x = self.pick_array();
        let ty = if matches!(x.ty, F16 | Bf16 | F32 | F64) { x.ty } else { F32 };
        let x = self.converted(&x, ty);
        let mut x = self.tamed(&x, 9.0);
        for _ in 0..self.choose.between(1, 3) {
            let other = self.operand(ty, &x.dims);
            let other = self.tamed(&other, 9.0);
            let factor = self.literal(ty, "0.2900390625", Trust::BITS);
            let factor = self.broadcast(&factor, &x.dims, &[]);
            let product = self.each("multiply", &[&x, &factor], Trust::BITS);
            x = match self.choose.pick(&["add", "tanh", "sine", "logistic", "subtract"]) {
                opcode @ ("add" | "subtract") => {
                    self.each(opcode, &[&product, &other], Trust::BITS)
                }
                opcode => self.each(opcode, &[&product], Trust::BITS),
            };
            [&factor, &product, &x].into_iter().for_each(|value| self.pin(value));
        }
        x
    }

    fn reduced_by(
        &mut self,
        opcode: &str,
        initial: &str,
        x: &Value,
        dimensions: &[usize],
    ) -> Value {
        let operands = vec![x.clone(), self.literal(x.ty, initial, Trust::BITS)];
        let reduction =
            Reduction { operands, reducer: self.binary_function(x.ty, opcode), trust: Trust::BITS };
        let dims = picked(&x.dims, &others(x.rank(), dimensions));
        let result =
            self.apply(&reduction, "reduce", &dims, &format!("dimensions={}", braces(dimensions)));
        self.pin(&result);
        result
    }

    fn spread(&mut self, totals: &Value, dims: &[usize], dimensions: &[usize]) -> Value {
        let spread = self.broadcast(totals, dims, &others(dims.len(), dimensions));
        self.pin(&spread);
        spread
    }

    /// An instruction has one value, however often and at whatever width it is computed.
    pub fn one_value(&mut self) -> Option<Value> {
        let x = self.inexact();
        let dimensions = self.reduced_dimensions(x.rank());
        if self.choose.one_in(3) {
            let attributes = format!("dimensions={}", braces(&dimensions));
            let mut copy = x.clone();
            for (opcode, attributes) in
                [("reverse", &attributes[..]), ("opt-barrier", ""), ("reverse", &attributes)]
            {
                copy = self.moved(&x.dims, opcode, &[&copy], attributes);
                self.pin(&copy);
            }
            return Some(self.compare(&x, "EQ", &copy));
        }
        let greatest = self.reduced_by("maximum", "-inf", &x, &dimensions);
        let greatest = self.spread(&greatest, &x.dims, &dimensions);
        let is_greatest = self.compare(&x, "EQ", &greatest);
        self.pin(&is_greatest);
        Some(self.reduced_by("or", "false", &is_greatest, &dimensions))
    }

    /// Its terms are all positive, so its relative error is small.
    pub fn softmax(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let x = self.converted(&x, if x.ty == F64 { F64 } else { F32 });
        let (x, dimensions) = (self.tamed(&x, 9.0), self.reduced_dimensions(x.rank()));
        let greatest = self.reduced_by("maximum", "-inf", &x, &dimensions);
        let greatest = self.spread(&greatest, &x.dims, &dimensions);
        let shifted = self.each("subtract", &[&x, &greatest], Trust::BITS);
        let weights = self.each("exponential", &[&shifted], Trust::BITS);
        [&shifted, &weights].into_iter().for_each(|value| self.pin(value));
        let total = self.reduced_by("add", "0", &weights, &dimensions);
        let total = self.spread(&total, &x.dims, &dimensions);
        let terms: usize = picked(&x.dims, &dimensions).iter().product();
        let trust = within_ulps(x.ty, 8.0 + terms.min(500) as f64);
        let result = self.each("divide", &[&weights, &total], trust);
        self.output(result)
    }

    /// Gives a dimension a live size, works on that, and reduces it away or makes it a result.
    pub fn dynamic_size(&mut self) -> Option<Value> {
        let x = self.pick_array();
        let ty = if x.ty.is_whole() && x.ty.bits() >= 8 && x.ty != Pred { x.ty } else { S32 };
        let (x, mut live) = (self.converted(&x, ty), self.choose.below(x.rank()));
        let any = self.indices(S32, &[], x.dims[live]);
        let [least, greatest] = [0, x.dims[live] as i64].map(|edge| self.splat(S32, &[], edge));
        let size = self.each("clamp", &[&least, &any, &greatest], Trust::BITS);
        self.pin(&size);
        let mut x = self.moved(
            &x.dims,
            "set-dimension-size",
            &[&x, &size],
            &format!("dimensions={{{live}}}"),
        );
        self.make_dynamic(&x, live);

        for _ in 0..self.choose.below(4) {
            let (mut dims, along) = (x.dims.clone(), self.choose.below(x.rank()));
            x = match self.choose.below(8) {
                0 => self.each("multiply", &[&x, &x], Trust::BITS),
                1 => self.moved(&dims, "reverse", &[&x], &format!("dimensions={{{along}}}")),
                2 => {
                    let order = self.choose.permutation(x.rank());
                    live = order.iter().position(|&d| d == live)?;
                    self.transposed(&x, &order)
                }
                3 => {
                    dims[along] += 3;
                    let (padding, filler) = (
                        (0..x.rank()).map(|d| if d == along { "1_2" } else { "0_0" }),
                        self.splat(ty, &[], 7),
                    );
                    self.moved(
                        &dims,
                        "pad",
                        &[&x, &filler],
                        &format!("padding={}", list(padding, "x")),
                    )
                }
                4 if self.fits(&[2, x.count()]) => {
                    dims[along] *= 2;
                    self.moved(&dims, "concatenate", &[&x, &x], &format!("dimensions={{{along}}}"))
                }
                5 if x.count() < 50_000 => {
                    let less = self.scalar_function(&[ty; 2], |this, p| {
                        vec![this.compare(&p[0], "LT", &p[1])]
                    });
                    let operand = [x.clone()];
                    self.variadic(
                        &operand,
                        "sort",
                        &operand,
                        &format!("dimensions={{{along}}}, to_apply=$0"),
                        &[less],
                    )
                    .pop()?
                }
                6 if dims.iter().all(|&size| size > 1) => {
                    live = 0;
                    self.moved(&[x.count()], "reshape", &[&x], "")
                }
                7 => self.padded_and_cut(&x),
                _ => self.each("not", &[&x], Trust::BITS),
            };
            self.make_dynamic(&x, live);
        }
        match self.choose.below(4) {
            0 | 1 => Some(self.reduced_by("add", "0", &x, &[live])),
            2 => Some(self.op(
                (S32, &[], Trust::BITS),
                "get-dimension-size",
                &[&x],
                &format!("dimensions={{{live}}}"),
            )),
            _ => self.output(x),
        }
    }

    /// The same dynamic array, by way of a static one and its sizes.
    fn padded_and_cut(&mut self, x: &Value) -> Value {
        let mut parts = vec![like(x.ty, &x.dims, x.trust)];
        parts.resize(1 + x.rank(), like(S32, &[], Trust::BITS));
        let [pad, cut] = ["PadToStatic", "SliceToDynamic"]
            .map(|target| format!("custom_call_target={target:?}"));
        let parts = self.variadic(&parts, "custom-call", std::slice::from_ref(x), &pad, &[]);
        parts.iter().for_each(|part| self.pin(part));
        self.moved(&x.dims, "custom-call", &Vec::from_iter(&parts), &cut)
    }

    fn make_dynamic(&mut self, value: &Value, live: usize) {
        let sizes = value
            .dims
            .iter()
            .enumerate()
            .map(|(d, size)| format!("{}{size}", if d == live { "<=" } else { "" }));
        let scalar = shape_text(value.ty, &[]);
        self.program.instructions[value.id].shape =
            scalar.replace("[]", &format!("[{}]", list(sizes, ",")));
        self.pin(value);
    }
}
