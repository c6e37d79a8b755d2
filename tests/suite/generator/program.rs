//! A generated program, and its HLO text.

use std::collections::BTreeSet;
use std::fmt::Write;

use hlojit::Literal;

use super::data::{self, Data};
use super::value::{TypeFacts, Value, list};

#[derive(Clone, Debug)]
pub struct Instruction {
    pub shape: String,
    pub form: Form,
    /// Set where any other value of this description would leave the program as trustworthy.
    pub value: Option<Value>,
}

#[derive(Clone, Debug)]
pub enum Form {
    /// A parameter of the entry, numbered when the program is printed.
    Argument(Data),
    /// The text of an instruction that has no operands.
    Leaf(String),
    Operation {
        opcode: String,
        operands: Vec<usize>,
        attributes: String,
        callees: Vec<usize>,
    },
}

/// Instructions are numbered across computations, each after its operands.
#[derive(Clone, Debug)]
pub struct Computation {
    pub parameters: Vec<usize>,
    /// The instructions that run though nothing uses them.
    pub effects: Vec<usize>,
    pub root: usize,
}

/// What each device is fed: `count` times these arrays, or a tuple of them if there are several.
#[derive(Clone, Debug, Default)]
pub struct Infeed {
    pub arrays: Vec<Value>,
    pub count: usize,
}

/// Whether an operation depends on there being several devices.
pub fn is_collective(opcode: &str) -> bool {
    opcode.starts_with("all-")
        || opcode.starts_with("collective-")
        || matches!(opcode, "reduce-scatter" | "replica-id" | "partition-id")
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub instructions: Vec<Instruction>,
    /// Each after those that it calls. The entry is not among them.
    pub computations: Vec<Computation>,
    pub outputs: Vec<Value>,
    /// The entry's instructions that run though nothing uses them.
    pub effects: Vec<usize>,
    pub infeed: Infeed,
    /// The numbers of replicas and of partitions.
    pub devices: [usize; 2],
    /// Whether the JIT must round every operation, as `--strict` asks.
    pub strict: bool,
    /// Whether results live in the buffers of arguments of their shape.
    pub aliased: bool,
    pub seed: u64,
}

impl Program {
    /// The instructions that `roots` depend on, themselves included.
    pub fn reached(&self, roots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let (mut reached, mut pending) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(id) = pending.pop() {
            if reached.insert(id)
                && let Form::Operation { operands, .. } = &self.instructions[id].form
            {
                pending.extend(operands);
            }
        }
        reached
    }

    pub fn entry(&self) -> BTreeSet<usize> {
        self.reached(
            self.outputs.iter().map(|output| output.id).chain(self.effects.iter().copied()),
        )
    }

    /// The instructions that the results depend on.
    pub fn needed(&self) -> BTreeSet<usize> {
        self.reached(self.outputs.iter().map(|output| output.id))
    }

    pub fn device_count(&self) -> usize {
        self.devices.iter().product()
    }

    pub fn is_replicated(&self) -> bool {
        self.device_count() > 1
    }

    fn parameters(&self) -> Vec<(&Value, Data)> {
        let argument = |id: usize| match &self.instructions[id] {
            Instruction { form: Form::Argument(data), value: Some(value), .. } => {
                Some((value, *data))
            }
            _ => None,
        };
        self.entry().into_iter().filter_map(argument).collect()
    }

    fn array(&self, like: &Value, data: Data, device: usize, number: usize) -> Literal {
        let seed = (device as u64) << 40 | self.seed << 16 | number as u64;
        data::array(like.ty, &like.dims, data, seed).into()
    }

    pub fn arguments(&self, device: usize) -> Vec<Literal> {
        let make = |(value, data): (&Value, Data)| self.array(value, data, device, value.id);
        self.parameters().into_iter().map(make).collect()
    }

    /// The values in a device's infeed, in order.
    pub fn fed_values(&self, device: usize) -> impl Iterator<Item = Literal> {
        (0..self.infeed.count).map(move |number| {
            let array = |like: &Value| {
                self.array(like, Data::Between(0, like.trust.bound as i64), device, number)
            };
            match &self.infeed.arrays[..] {
                [only] => array(only),
                several => Literal::Tuple(several.iter().map(array).collect()),
            }
        })
    }

    /// Puts an argument in place of one of the entry's instructions, if that is sound.
    pub fn replace_by_argument(&mut self, id: usize) -> bool {
        let instruction = &mut self.instructions[id];
        let (Some(value), Form::Operation { .. }) = (&instruction.value, &instruction.form) else {
            return false;
        };
        let bound = value.trust.bound.min(value.ty.exact_limit()).min(9.0) as i64;
        let least = if value.ty.is_signed() { -bound } else { 0 };
        instruction.form = Form::Argument(Data::Between(least, bound));
        true
    }

    pub fn text(&self) -> String {
        let mut used = BTreeSet::new();
        let mut entry = self.body(&self.entry(), None, &mut used);
        let shapes = self.outputs.iter().map(|output| &self.instructions[output.id].shape);
        let names = self.outputs.iter().map(|output| format!("v{}", output.id));
        let _ = writeln!(
            entry,
            "  ROOT result = ({}) tuple({})",
            list(shapes, ", "),
            list(names, ", ")
        );

        let mut sections = vec![format!("ENTRY main {{\n{entry}}}\n")];
        while let Some(number) = used.pop_last() {
            let Computation { parameters, effects, root } = &self.computations[number];
            let ids = self.reached(parameters.iter().chain(effects).chain([root]).copied());
            sections.push(format!("f{number} {{\n{}}}\n", self.body(&ids, Some(*root), &mut used)));
        }
        let devices = match self.devices {
            [1, 1] => String::new(),
            [replicas, partitions] => {
                format!(", replica_count={replicas}, num_partitions={partitions}")
            }
        };
        sections.push(format!("HloModule generated{devices}{}\n", self.aliases()));
        list(sections.iter().rev(), "\n")
    }

    fn body(
        &self,
        ids: &BTreeSet<usize>,
        root: Option<usize>,
        used: &mut BTreeSet<usize>,
    ) -> String {
        let (mut text, mut arguments) = (String::new(), 0..);
        for &id in ids {
            let Instruction { shape, form, .. } = &self.instructions[id];
            let keyword = if root == Some(id) { "ROOT " } else { "" };
            let definition = match form {
                Form::Argument(_) => format!("parameter({})", arguments.next().unwrap_or_default()),
                Form::Leaf(text) => text.clone(),
                Form::Operation { opcode, operands, attributes, callees } => {
                    used.extend(callees);
                    let operands = list(operands.iter().map(|id| format!("v{id}")), ", ");
                    let comma = if attributes.is_empty() { "" } else { ", " };
                    format!("{opcode}({operands}){comma}{attributes}")
                }
            };
            let _ = writeln!(text, "  {keyword}v{id} = {shape} {definition}");
        }
        text
    }

    fn aliases(&self) -> String {
        let shape = |value: &Value| &self.instructions[value.id].shape;
        let mut free: Vec<_> = self.parameters().into_iter().enumerate().collect();
        let mut aliases = Vec::new();
        for (index, output) in self.outputs.iter().enumerate().filter(|_| self.aliased) {
            if let Some(found) =
                free.iter().position(|(_, (value, _))| shape(value) == shape(output))
            {
                aliases.push(format!("{{{index}}}: ({}, {{}}, may-alias)", free.remove(found).0));
            }
        }
        if aliases.is_empty() {
            String::new()
        } else {
            format!(", input_output_alias={{ {} }}", list(aliases, ", "))
        }
    }
}
