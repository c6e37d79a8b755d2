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
    pub root: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub instructions: Vec<Instruction>,
    /// Each after those that it calls. The entry is not among them.
    pub computations: Vec<Computation>,
    pub outputs: Vec<Value>,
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
        self.reached(self.outputs.iter().map(|output| output.id))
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

    pub fn arguments(&self) -> Vec<Literal> {
        let make = |(value, data): (&Value, Data)| {
            data::array(value.ty, &value.dims, data, self.seed << 16 | value.id as u64).into()
        };
        self.parameters().into_iter().map(make).collect()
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
            let Computation { parameters, root } = &self.computations[number];
            let ids = self.reached(parameters.iter().copied().chain([*root]));
            sections.push(format!("f{number} {{\n{}}}\n", self.body(&ids, Some(*root), &mut used)));
        }
        sections.push(format!("HloModule generated{}\n", self.aliases()));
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
