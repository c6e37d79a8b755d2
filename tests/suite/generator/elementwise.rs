//! Steps that add elementwise operations.

use hlojit::ElementType::{self, *};

use super::builder::{Builder, like};
use super::value::{Slack, TYPES, Trust, TypeFacts, Value, braces};

const UNBOUNDED: f64 = f64::INFINITY;

impl Builder<'_> {
    pub fn unary(&mut self) -> Option<Value> {
        let x = self.pick();
        let opcodes: &[&str] = match x.ty {
            Pred => &["not"],
            ty if ty.is_complex_float() => &["negate", "real", "imag"],
            ty if ty.is_real_float() => &[
                "negate",
                "abs",
                "floor",
                "ceil",
                "round-nearest-afz",
                "round-nearest-even",
                "sign",
                "is-finite",
                "sqrt",
                "real",
                "imag",
                "copy",
            ],
            ty if ty.is_signed() => {
                &["negate", "abs", "sign", "not", "popcnt", "count-leading-zeros"]
            }
            _ => &["negate", "not", "popcnt", "count-leading-zeros"],
        };
        let opcode = self.choose.pick(opcodes);
        let ty = if opcode == "is-finite" { Pred } else { x.ty };
        let ty = if matches!(opcode, "real" | "imag") { ty.part() } else { ty };
        if opcode == "sqrt" {
            let root = self.each(opcode, &[&x], x.trust.computed(UNBOUNDED));
            return self.rounded(root, false);
        }
        Some(self.op((ty, &x.dims, x.trust.computed(x.trust.bound)), opcode, &[&x], ""))
    }

    /// Offers an inexact result to later steps, unless the JIT may hand them a more exact one.
    fn rounded(&mut self, value: Value, is_product: bool) -> Option<Value> {
        let may_differ = is_product && !value.ty.is_narrow() && !self.program.strict;
        match value.ty {
            F4E2M1Fn => None,
            _ if may_differ => self.output(value),
            _ => Some(value),
        }
    }

    pub fn binary(&mut self) -> Option<Value> {
        let a = self.pick();
        let b = self.operand(a.ty, &a.dims);
        let (a, b) = if self.choose.one_in(3) { (b, a) } else { (a, b) };
        self.combined(&a, &b)
    }

    /// A chain of operations with constants and with the value itself, which invites simplification.
    pub fn with_constants(&mut self) -> Option<Value> {
        let mut x = self.pick();
        for _ in 0..self.choose.between(1, 3) {
            let number = self.choose.pick(&[0, 1, -1, 2, 3, 4, -8, 31, 32, i64::MAX, -i64::MAX]);
            let other = match self.choose.below(8) {
                0 => x.clone(),
                1 | 2 if matches!(x.ty, F16 | Bf16 | F32 | F64) => {
                    let text = self.choose.pick(&["-0", "0.5", "-0.25", "inf", "-inf", "nan"]);
                    let scalar = self.literal(x.ty, text, Trust::BITS);
                    self.broadcast(&scalar, &x.dims, &[])
                }
                _ => self.splat(x.ty, &x.dims, number),
            };
            let (a, b) = if self.choose.one_in(4) { (&other, &x) } else { (&x, &other) };
            x = self.combined(a, b)?;
        }
        Some(x)
    }

    /// Any binary operation that suits the operands.
    pub fn combined(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let opcodes: &[&str] = match a.ty {
            Pred => &["and", "or", "xor", "maximum", "minimum"],
            ty if ty.is_complex_float() => &["add", "subtract", "multiply"],
            ty if ty.is_real_float() => &[
                "add",
                "multiply",
                "subtract",
                "add",
                "multiply",
                "maximum",
                "minimum",
                "divide",
                "remainder",
            ],
            _ => &[
                "add",
                "multiply",
                "subtract",
                "add",
                "maximum",
                "minimum",
                "divide",
                "remainder",
                "and",
                "or",
                "xor",
                "shift-left",
                "shift-right-logical",
                "shift-right-arithmetic",
                "power",
                "mulhi",
            ],
        };
        let opcode = self.choose.pick(opcodes);
        self.combined_by(opcode, a, b)
    }

    /// This binary operation, on operands that are made small where it must be exact.
    pub fn combined_by(&mut self, opcode: &str, a: &Value, b: &Value) -> Option<Value> {
        if a.ty.is_whole() || matches!(opcode, "maximum" | "minimum") {
            let trust = a.trust.or(b.trust);
            return Some(self.each(opcode, &[a, b], trust.computed(trust.bound)));
        }
        let is_product = opcode == "multiply";
        let must_be_exact =
            a.ty.is_complex_float() || !self.program.strict && !self.choose.one_in(4);
        if matches!(opcode, "divide" | "remainder") {
            let b = self.settled(b, Slack::NanBits);
            let result = self.each(opcode, &[a, &b], a.trust.computed(UNBOUNDED));
            return self.rounded(result, false);
        }
        let parts = if a.ty.is_complex_float() { 2.0 } else { 1.0 };
        let limit = a.ty.exact_limit();
        let bound_of = |a: &Value, b: &Value| match is_product {
            true => parts * a.trust.bound.max(1.0) * b.trust.bound.max(1.0),
            false => a.trust.bound + b.trust.bound,
        };
        let (mut a, mut b) = (a.clone(), b.clone());
        if must_be_exact
            && bound_of(&a, &b) > limit
            && (is_product && !a.ty.is_narrow() || parts > 1.0)
        {
            let each = if is_product { (limit / parts).sqrt() } else { limit / 2.0 };
            (a, b) = (self.tamed(&a, each), self.tamed(&b, each));
        }
        let (trust, bound) = (a.trust.or(b.trust), bound_of(&a, &b));
        if bound > limit {
            let result = self.each(opcode, &[&a, &b], trust.computed(UNBOUNDED));
            return self.rounded(result, is_product);
        }
        let trust = if parts > 1.0 { Trust::sum(bound) } else { trust.computed(bound) };
        Some(self.each(opcode, &[&a, &b], trust))
    }

    /// A comparison of `a` with some other value.
    pub fn predicate(&mut self, a: &Value) -> Value {
        let b = self.operand(a.ty, &a.dims);
        let directions = ["EQ", "NE", "LT", "GT", "LE", "GE"];
        let direction =
            self.choose.pick(&directions[..if a.ty.is_complex_float() { 2 } else { 6 }]);
        let total = a.ty.is_real_float()
            && a.trust.or(b.trust).slack == Slack::None
            && self.choose.one_in(4);
        self.compare(a, &format!("{direction}{}", if total { ", type=TOTALORDER" } else { "" }), &b)
    }

    pub fn comparison(&mut self) -> Option<Value> {
        let a = self.pick();
        Some(self.predicate(&a))
    }

    pub fn select(&mut self) -> Option<Value> {
        let a = self.pick();
        let b = self.operand(a.ty, &a.dims);
        let flags = match self.choose.below(4) {
            0 | 1 => self.predicate(&a),
            2 if a.rank() > 0 => {
                let (first, second) = (self.choose.below(a.rank()), self.choose.below(a.rank()));
                let (rows, columns) =
                    (self.iota(S32, &a.dims, first), self.iota(S32, &a.dims, second));
                if first == second {
                    self.predicate(&rows)
                } else {
                    self.compare(&rows, "GE", &columns)
                }
            }
            _ => self.operand(Pred, &a.dims),
        };
        let mut chosen = self.each("select", &[&flags, &a, &b], a.trust.or(b.trust));
        if self.choose.one_in(4) {
            let other = self.operand(a.ty, &a.dims);
            let flags = if self.choose.one_in(3) {
                self.each("not", &[&flags], Trust::BITS)
            } else {
                flags
            };
            let (a, b) = if self.choose.one_in(2) { (&chosen, &other) } else { (&other, &chosen) };
            chosen = self.each("select", &[&flags, a, b], a.trust.or(b.trust));
        }
        Some(chosen)
    }

    pub fn clamp(&mut self) -> Option<Value> {
        let x = Some(self.pick()).filter(|x| !x.ty.is_complex_float() && x.ty != Pred)?;
        let dims = if self.choose.one_in(2) { &[][..] } else { &x.dims };
        let (least, greatest) = (self.operand(x.ty, dims), self.operand(x.ty, dims));
        let trust = x.trust.or(least.trust).or(greatest.trust);
        Some(self.op(
            (x.ty, &x.dims, trust.computed(trust.bound)),
            "clamp",
            &[&least, &x, &greatest],
            "",
        ))
    }

    pub fn fma(&mut self) -> Option<Value> {
        let a = Some(self.pick()).filter(|a| a.ty.is_real_float() && a.ty != F4E2M1Fn)?;
        let (b, c) = (self.operand(a.ty, &a.dims), self.operand(a.ty, &a.dims));
        let trust = a.trust.or(b.trust).or(c.trust).computed(UNBOUNDED);
        Some(self.each("fma", &[&a, &b, &c], trust))
    }

    pub fn stochastic_convert(&mut self) -> Option<Value> {
        let x = Some(self.pick()).filter(|x| matches!(x.ty, F16 | Bf16 | F32 | F64))?;
        let bits = [U16, U32, U64].into_iter().find(|bits| bits.bits() == x.ty.bits())?;
        let (random, ty) = (self.operand(bits, &x.dims), self.choose.pick(&[S8, S32, U8, S64]));
        Some(self.op((ty, &x.dims, Trust::BITS), "stochastic-convert", &[&x, &random], ""))
    }

    pub fn conversion(&mut self) -> Option<Value> {
        let (x, ty) = (self.pick(), self.choose.weighted(&TYPES));
        match self.choose.below(12) {
            0..=3 => Some(self.converted(&x, self.main_type)),
            4 if matches!(x.ty, F32 | F64) && x.trust.bound.is_finite() => {
                let im = self.operand(x.ty, &x.dims);
                let (im, ty) = (self.tamed(&im, 50.0), if x.ty == F32 { C64 } else { C128 });
                Some(self.op((ty, &x.dims, x.trust.or(im.trust)), "complex", &[&x, &im], ""))
            }
            5 | 6
                if (ty.is_narrow() || ty == F32) && !x.ty.is_complex_float() && ty != F4E2M1Fn =>
            {
                let ty = if ty == F32 { F8E8M0Fnu } else { ty };
                let rounded =
                    self.op((ty, &x.dims, x.trust.computed(UNBOUNDED)), "convert", &[&x], "");
                self.output(rounded)
            }
            _ => Some(self.converted(&x, ty)),
        }
    }

    pub fn bitcast_convert(&mut self) -> Option<Value> {
        let (x, ty) = (self.pick(), self.choose.weighted(&TYPES));
        if [x.ty, ty].iter().any(|&ty| ty == Pred || ty.is_complex_float()) {
            return None;
        }
        let mut x = self.settled(&x, Slack::None);
        let mut dims = x.dims.clone();
        if x.ty.bits() > ty.bits() {
            dims.push((x.ty.bits() / ty.bits()) as usize);
        } else if x.ty.bits() < ty.bits() {
            let parts = (ty.bits() / x.ty.bits()) as usize;
            dims = vec![(x.count() / parts).max(1)];
            x = self.fitted(&x, &[dims[0], parts]);
        }
        // Moving a signalling NaN through a wider type may quiet it.
        let trust = Trust::BITS.computed(UNBOUNDED);
        self.fits(&dims).then(|| self.op((ty, &dims, trust), "bitcast-convert", &[&x], ""))
    }

    pub fn reduce_precision(&mut self) -> Option<Value> {
        let x = Some(self.pick()).filter(|x| matches!(x.ty, F16 | Bf16 | F32 | F64))?;
        let (exponent, mantissa) =
            self.choose.pick(&[(8, 7), (5, 10), (4, 3), (2, 1), (8, 23), (5, 2), (11, 30)]);
        let attributes = format!("exponent_bits={exponent}, mantissa_bits={mantissa}");
        Some(self.op(
            (x.ty, &x.dims, x.trust.computed(UNBOUNDED)),
            "reduce-precision",
            &[&x],
            &attributes,
        ))
    }

    /// A function whose results are within a few units in the last place of the true ones.
    pub fn function(&mut self) -> Option<Value> {
        let x = self.pick();
        let x = if x.ty.is_whole() || x.ty.bits() <= 8 { self.converted(&x, F32) } else { x };
        let x = self.settled(&x, Slack::NanBits);
        let trust = within_ulps(x.ty, if x.ty.is_narrow() { 1.0 } else { 6.0 });
        if x.ty.is_complex_float() {
            let opcodes = [
                "exponential",
                "log",
                "sqrt",
                "sine",
                "cosine",
                "tanh",
                "abs",
                "log-plus-one",
                "sign",
            ];
            let (opcode, x) = (self.choose.pick(&opcodes), self.tamed(&x, 9.0));
            let ty = if opcode == "abs" { x.ty.part() } else { x.ty };
            let result = self.op((ty, &x.dims, within_ulps(x.ty, 32.0)), opcode, &[&x], "");
            return self.output(result);
        }
        let opcode = self.choose.pick(&[
            "exponential",
            "log",
            "tanh",
            "logistic",
            "rsqrt",
            "sine",
            "cosine",
            "tan",
            "erf",
            "cbrt",
            "exponential-minus-one",
            "log-plus-one",
            "power",
            "atan2",
            "asin",
            "acos",
            "asinh",
            "acosh",
            "atanh",
            "sinh",
            "cosh",
            "exp2",
            "log2",
        ]);
        let result = if matches!(opcode, "power" | "atan2") {
            let y = self.operand(x.ty, &x.dims);
            let y = self.settled(&y, Slack::NanBits);
            self.each(opcode, &[&x, &y], trust)
        } else {
            self.each(opcode, &[&x], trust)
        };
        self.output(result)
    }

    pub fn map(&mut self) -> Option<Value> {
        let a = self.pick();
        let (a, b) = (self.converted(&a, S32), self.operand(U8, &a.dims));
        let function = self.scalar_function(&[S32, U8], |this, p| {
            let widened = this.converted(&p[1], S32);
            vec![this.combined(&p[0], &widened).expect("integers are exact")]
        });
        let attributes =
            format!("dimensions={}, to_apply=$0", braces(&Vec::from_iter(0..a.rank())));
        self.variadic(&[like(S32, &a.dims, Trust::BITS)], "map", &[a, b], &attributes, &[function])
            .pop()
    }
}

pub fn within_ulps(ty: ElementType, ulps: f64) -> Trust {
    let least_exponent = match ty.part() {
        F64 => -1022,
        F16 => -14,
        _ => -126,
    };
    let relative = ulps * 2f64.powi(1 - ty.digits());
    Trust::within(relative, relative * 2f64.powi(least_exponent))
}
