//! Adds instructions to a program.

use hlojit::ElementType;

use super::Step;
use super::choices::Choices;
use super::program::{Computation, Form, Instruction, Program, is_collective};
use super::value::{Trust, TypeFacts, Value, braces, list, shape_text};

/// The computation that is being built.
#[derive(Default)]
pub struct Scope {
    /// The values that later steps may use.
    pub pool: Vec<Value>,
    /// The value that the next step must work on.
    pub next_pick: Option<Value>,
    /// How many computations it is inside.
    pub depth: usize,
    /// The counter, if it is a loop's body.
    pub counter: Option<Value>,
    /// Whether devices may differ in how often they get here, so that they must not meet.
    pub may_diverge: bool,
    /// The token of the latest feed.
    pub token: Option<usize>,
    /// The instructions that run though nothing uses them.
    pub effects: Vec<usize>,
    parameters: Vec<usize>,
}

pub struct Builder<'a> {
    pub choose: Choices<'a>,
    pub program: Program,
    pub scope: Scope,
    /// The size that new arrays come near.
    pub elements: usize,
    /// The type that most new arrays have, so that operands meet without conversions.
    pub main_type: ElementType,
    /// The steps that this program may take, with their weights.
    pub steps: Vec<(usize, Step)>,
}

impl Builder<'_> {
    pub fn push(&mut self, shape: String, form: Form) -> usize {
        self.program.instructions.push(Instruction { shape, form, value: None });
        self.program.instructions.len() - 1
    }

    /// An operation of any shape. `$0`, `$1` and so on in `attributes` stand for `callees`.
    pub fn raw(
        &mut self,
        shape: String,
        opcode: &str,
        operands: &[usize],
        attributes: &str,
        callees: &[usize],
    ) -> usize {
        let name = |text: String, (n, callee): (usize, &usize)| {
            text.replace(&format!("${n}"), &format!("f{callee}"))
        };
        let attributes = callees.iter().enumerate().fold(attributes.to_owned(), name);
        let (opcode, operands, callees) = (opcode.to_owned(), operands.to_vec(), callees.to_vec());
        let has_effect = matches!(&opcode[..], "rng" | "infeed" | "outfeed")
            || is_collective(&opcode) && !opcode.ends_with("-start")
            || attributes.contains("has_side_effect")
            || callees.iter().any(|&callee| !self.program.computations[callee].effects.is_empty());
        let id = self.push(shape, Form::Operation { opcode, operands, attributes, callees });
        self.scope.effects.extend(has_effect.then_some(id));
        id
    }

    /// Records what is known of an instruction's array.
    pub fn describe(&mut self, id: usize, ty: ElementType, dims: &[usize], trust: Trust) -> Value {
        let trust = if ty.is_whole() { Trust::BITS } else { trust };
        let value = Value { id, ty, dims: dims.to_vec(), trust };
        self.program.instructions[id].value = Some(value.clone());
        value
    }

    /// Keeps the shrinker from putting an argument in place of a value that is more than it says.
    pub fn pin(&mut self, value: &Value) {
        let instruction = &mut self.program.instructions[value.id];
        if !matches!(instruction.form, Form::Argument(_)) {
            instruction.value = None;
        }
    }

    pub fn op(
        &mut self,
        (ty, dims, trust): (ElementType, &[usize], Trust),
        opcode: &str,
        operands: &[&Value],
        attributes: &str,
    ) -> Value {
        let operands: Vec<usize> = operands.iter().map(|operand| operand.id).collect();
        let id = self.raw(shape_text(ty, dims), opcode, &operands, attributes, &[]);
        self.describe(id, ty, dims, trust)
    }

    /// An operation that only moves the elements of its first operand.
    pub fn moved(
        &mut self,
        dims: &[usize],
        opcode: &str,
        operands: &[&Value],
        attributes: &str,
    ) -> Value {
        self.op((operands[0].ty, dims, operands[0].trust), opcode, operands, attributes)
    }

    /// An elementwise operation that gives the type of its last operand.
    pub fn each(&mut self, opcode: &str, operands: &[&Value], trust: Trust) -> Value {
        let last = operands[operands.len() - 1];
        self.op((last.ty, &last.dims, trust), opcode, operands, "")
    }

    pub fn compare(&mut self, a: &Value, direction: &str, b: &Value) -> Value {
        let result = (ElementType::Pred, &a.dims[..], Trust::BITS);
        self.op(result, "compare", &[a, b], &format!("direction={direction}"))
    }

    /// A variadic operation with a result like each of `results`: a tuple unless there is one.
    pub fn variadic(
        &mut self,
        results: &[Value],
        opcode: &str,
        operands: &[Value],
        attributes: &str,
        callees: &[usize],
    ) -> Vec<Value> {
        let operands: Vec<usize> = operands.iter().map(|operand| operand.id).collect();
        if let [only] = results {
            let id =
                self.raw(shape_text(only.ty, &only.dims), opcode, &operands, attributes, callees);
            return vec![self.describe(id, only.ty, &only.dims, only.trust)];
        }
        let tuple = self.raw(tuple_text(results), opcode, &operands, attributes, callees);
        self.unpack(tuple, results)
    }

    pub fn pack(&mut self, values: &[Value]) -> usize {
        let ids: Vec<usize> = values.iter().map(|value| value.id).collect();
        self.raw(tuple_text(values), "tuple", &ids, "", &[])
    }

    /// The elements of a tuple, which are like `values`.
    pub fn unpack(&mut self, tuple: usize, values: &[Value]) -> Vec<Value> {
        let element = |(index, like): (usize, &Value)| {
            let shape = shape_text(like.ty, &like.dims);
            let id = self.raw(shape, "get-tuple-element", &[tuple], &format!("index={index}"), &[]);
            self.describe(id, like.ty, &like.dims, like.trust)
        };
        values.iter().enumerate().map(element).collect()
    }

    /// A scalar constant that is written as `text`.
    pub fn literal(&mut self, ty: ElementType, text: &str, trust: Trust) -> Value {
        let text = if ty.is_complex_float() { format!("({text}, 0)") } else { text.to_owned() };
        let id = self.push(shape_text(ty, &[]), Form::Leaf(format!("constant({text})")));
        self.describe(id, ty, &[], trust)
    }

    /// The value of the type that is nearest to `number`, at each index.
    pub fn splat(&mut self, ty: ElementType, dims: &[usize], number: i64) -> Value {
        let limit = ty.exact_limit() as i64;
        let number = number.clamp(if ty.is_signed() { -limit } else { 0 }, limit);
        let text =
            if ty == ElementType::Pred { (number != 0).to_string() } else { number.to_string() };
        let scalar = self.literal(ty, &text, Trust::whole(number.abs() as f64));
        self.broadcast(&scalar, dims, &[])
    }

    pub fn broadcast(&mut self, value: &Value, dims: &[usize], dimensions: &[usize]) -> Value {
        if dims.is_empty() {
            return value.clone();
        }
        self.moved(dims, "broadcast", &[value], &format!("dimensions={}", braces(dimensions)))
    }

    pub fn reshape(&mut self, value: &Value, dims: &[usize]) -> Value {
        if value.dims == dims { value.clone() } else { self.moved(dims, "reshape", &[value], "") }
    }

    pub fn iota(&mut self, ty: ElementType, dims: &[usize], dimension: usize) -> Value {
        let trust = Trust::whole(dims[dimension] as f64);
        self.op((ty, dims, trust), "iota", &[], &format!("iota_dimension={dimension}"))
    }

    /// Gives an instruction a layout, which only a `bitcast` and the entry's buffers can tell.
    pub fn set_layout(&mut self, value: &Value, minor_to_major: &[usize]) {
        self.program.instructions[value.id].shape =
            shape_text(value.ty, &value.dims) + &braces(minor_to_major);
    }

    pub fn parameter(&mut self, shape: String) -> usize {
        let id =
            self.push(shape, Form::Leaf(format!("parameter({})", self.scope.parameters.len())));
        self.scope.parameters.push(id);
        id
    }

    pub fn array_parameter(&mut self, ty: ElementType, dims: &[usize], trust: Trust) -> Value {
        let id = self.parameter(shape_text(ty, dims));
        self.describe(id, ty, dims, trust)
    }

    /// Adds a computation, whose root `build` returns, and gives its number.
    pub fn computation(&mut self, build: impl FnOnce(&mut Self) -> usize) -> usize {
        let (depth, may_diverge) = (self.scope.depth + 1, self.scope.may_diverge);
        let inner = Scope { depth, may_diverge, ..Scope::default() };
        let outer = std::mem::replace(&mut self.scope, inner);
        let root = build(self);
        let Scope { parameters, effects, .. } = std::mem::replace(&mut self.scope, outer);
        self.program.computations.push(Computation { parameters, effects, root });
        self.program.computations.len() - 1
    }

    /// A computation on a scalar of each of `types`.
    pub fn scalar_function(
        &mut self,
        types: &[ElementType],
        build: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> usize {
        self.computation(|this| {
            let parameters: Vec<_> =
                types.iter().map(|&ty| this.array_parameter(ty, &[], Trust::BITS)).collect();
            match &build(this, &parameters)[..] {
                [only] => only.id,
                several => this.pack(several),
            }
        })
    }

    /// Makes a value a result, and nothing else. Only the entry has such results.
    pub fn output(&mut self, value: Value) -> Option<Value> {
        if self.scope.depth == 0 {
            self.program.outputs.push(value);
        }
        None
    }
}

pub fn tuple_text(values: &[Value]) -> String {
    format!("({})", list(values.iter().map(|value| shape_text(value.ty, &value.dims)), ", "))
}

/// Describes a value that is yet to be made.
pub fn like(ty: ElementType, dims: &[usize], trust: Trust) -> Value {
    Value { id: usize::MAX, ty, dims: dims.to_vec(), trust }
}
