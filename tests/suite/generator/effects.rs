//! Steps that reach outside the program: random numbers, feeds and custom calls.

use std::sync::atomic::{AtomicI32, Ordering};

use hlojit::CustomCalls;
use hlojit::ElementType::*;

use super::builder::{Builder, like, tuple_text};
use super::value::{Trust, TypeFacts, Value, braces, list, shape_text};

/// The targets that programs call, with the state of one run.
pub fn custom_calls() -> CustomCalls {
    fn reverse(bytes: &mut [u8], element_size: usize) {
        bytes.reverse();
        bytes.chunks_mut(element_size).for_each(<[u8]>::reverse);
    }
    let mut calls = CustomCalls::new();
    // Reverses each array's memory, which shows whether it has the layouts that were asked for.
    calls.register("mirror", |frame| {
        let is_aliased = frame.attributes.bool("aliased")?;
        for (operand, result) in frame.operands.iter().zip(frame.results) {
            if !is_aliased {
                result.bytes_mut().copy_from_slice(operand.bytes());
            }
            reverse(result.bytes_mut(), operand.shape().element_type().byte_size());
        }
        Ok(())
    });
    // Gives a hash of all its operands so far, which shows a call that is lost, repeated or moved.
    let history = AtomicI32::new(1);
    calls.register("history", move |frame| {
        let mix = |hash: i32, number: &i32| hash.wrapping_mul(31).wrapping_add(*number);
        let start = mix(history.load(Ordering::Relaxed), &1);
        let hash = frame.operands[0].as_slice()?.iter().fold(start, mix);
        history.store(hash, Ordering::Relaxed);
        frame.results[0].as_mut_slice()?[0] = hash;
        Ok(())
    });
    calls
}

impl Builder<'_> {
    pub fn random_bits(&mut self) -> Option<Value> {
        let (algorithm, words) =
            self.choose.pick(&[("three_fry", 2), ("philox", 3), ("philox", 2), ("default", 2)]);
        let (ty, dims) = (self.choose.pick(&[U32, U64, U8, U16]), self.any_dims());
        let state = self.operand(U64, &[words]);
        let results = [state.clone(), like(ty, &dims, Trust::BITS)];
        let attributes = format!("algorithm=rng_{algorithm}");
        let results = self.variadic(&results, "rng-bit-generator", &[state], &attributes, &[]);
        self.offer(results.into_iter().rev().collect())
    }

    /// Both back ends draw the same bits, so only the normal distribution is inexact.
    pub fn random_numbers(&mut self) -> Option<Value> {
        let ty = self.choose.pick(&[F32, S32, F64, Bf16, F16, U8, S64, U32, S8]);
        let is_normal = ty.is_real_float() && self.choose.one_in(3);
        // A width that is a power of two scales exactly, with a fused multiply-add or without.
        let width = self.choose.pick(if ty.is_whole() { &[7, 1, 100, 64] } else { &[1, 2, 16, 4] });
        let least = if ty.is_signed() { self.choose.pick(&[0, -1, 3]) } else { 0 };
        let [a, b] = [least, if is_normal { width } else { least + width }]
            .map(|number| self.splat(ty, &[], number));
        [&a, &b].into_iter().for_each(|value| self.pin(value));
        let dims = self.any_dims();
        if !is_normal {
            return Some(self.op(
                (ty, &dims, Trust::BITS),
                "rng",
                &[&a, &b],
                "distribution=rng_uniform",
            ));
        }
        let relative = 2f64.powi(1 - ty.digits());
        let trust = Trust::within(relative, 1e-12 + relative * 1e-4);
        let numbers = self.op((ty, &dims, trust), "rng", &[&a, &b], "distribution=rng_normal");
        self.output(numbers)
    }

    /// The token of the computation's latest feed, or a new one.
    fn token(&mut self) -> usize {
        let latest = self.scope.token;
        latest.unwrap_or_else(|| self.raw("token[]".to_owned(), "after-all", &[], "", &[]))
    }

    /// Every infeed of a program reads the same shape.
    pub fn infeed(&mut self) -> Option<Value> {
        // Nested loops would need too many values.
        let reads = *[1, self.most_iterations(0) as usize + 2].get(self.scope.depth)?;
        if self.program.infeed.arrays.is_empty() {
            for _ in 0..self.choose.between(1, 2) {
                let (ty, dims) = (self.any_type(), self.any_dims());
                let trust = Trust::whole(ty.exact_limit().min(9.0));
                self.program.infeed.arrays.push(like(ty, &dims, trust));
            }
        }
        self.program.infeed.count += reads;
        let (arrays, token) = (self.program.infeed.arrays.clone(), self.token());
        let shape = data_text(&arrays);
        let pair = self.raw(format!("({shape}, token[])"), "infeed", &[token], "", &[]);
        let [data, token] = [(shape, 0), ("token[]".to_owned(), 1)].map(|(shape, index)| {
            self.raw(shape, "get-tuple-element", &[pair], &format!("index={index}"), &[])
        });
        self.scope.token = Some(token);
        let values = match &arrays[..] {
            [only] => vec![self.describe(data, only.ty, &only.dims, only.trust)],
            several => self.unpack(data, several),
        };
        self.offer(values)
    }

    pub fn outfeed(&mut self) -> Option<Value> {
        let values: Vec<_> = (0..self.choose.between(1, 2)).map(|_| self.pick()).collect();
        let data = if let [only] = &values[..] { only.id } else { self.pack(&values) };
        let (operands, attributes) =
            ([data, self.token()], format!("outfeed_shape={}", data_text(&values)));
        self.scope.token =
            Some(self.raw("token[]".to_owned(), "outfeed", &operands, &attributes, &[]));
        None
    }

    pub fn custom_call(&mut self) -> Option<Value> {
        let x = self.pick();
        match self.choose.below(5) {
            // Devices would race for the history.
            0 | 1 if !self.program.is_replicated() => {
                let x = self.converted(&x, S32);
                Some(self.history(&x))
            }
            2 => {
                let target = self.choose.pick(&["Sharding", "LayoutConstraint", "MoveToHost"]);
                let attributes = format!("custom_call_target={target:?}");
                Some(self.moved(&x.dims, "custom-call", &[&x], &attributes))
            }
            _ => self.mirrored(x),
        }
    }

    pub fn history(&mut self, x: &Value) -> Value {
        let attributes = r#"custom_call_target="history", custom_call_has_side_effect=true"#;
        self.op((S32, &[], Trust::BITS), "custom-call", &[x], attributes)
    }

    pub fn mirrored(&mut self, x: Value) -> Option<Value> {
        let mut operands = vec![x];
        if self.choose.one_in(3) {
            operands.push(self.pick());
        }
        let is_aliased = self.choose.one_in(2);
        let mut laid_out = || -> Vec<String> {
            let shape =
                |x: &Value| shape_text(x.ty, &x.dims) + &braces(&self.choose.permutation(x.rank()));
            operands.iter().map(shape).collect()
        };
        let given = laid_out();
        let made = if is_aliased { given.clone() } else { laid_out() };
        let aliases = match (is_aliased, operands.len()) {
            (false, _) => "",
            (true, 1) => "{}: (0, {})",
            (true, _) => "{0}: (0, {}), {1}: (1, {})",
        };
        let attributes = format!(
            "custom_call_target=\"mirror\", operand_layout_constraints={{{}}}, \
             output_to_operand_aliasing={{{aliases}}}, api_version=API_VERSION_TYPED_FFI, \
             backend_config={{aliased = {is_aliased}}}",
            list(given, ", ")
        );
        let ids: Vec<usize> = operands.iter().map(|operand| operand.id).collect();
        let shape =
            if let [only] = &made[..] { only.clone() } else { format!("({})", list(made, ", ")) };
        let call = self.raw(shape, "custom-call", &ids, &attributes, &[]);
        let results = match &operands[..] {
            [only] => vec![self.describe(call, only.ty, &only.dims, only.trust)],
            several => self.unpack(call, several),
        };
        self.offer(results)
    }
}

/// A lone array is fed as it is, and several as a tuple.
fn data_text(arrays: &[Value]) -> String {
    match arrays {
        [only] => shape_text(only.ty, &only.dims),
        several => tuple_text(several),
    }
}
