//! Writes a module as a Graphviz graph, with each computation and each fusion as a cluster.

use std::fmt::{self, Display, Formatter};

use crate::hlo::{ComputationId, HloModule, InstructionId};

/// The longest shape in a label, in characters. A loop's state can have thousands.
const SHAPE_LENGTH: usize = 60;

pub(crate) struct Graph<'m>(pub(crate) &'m HloModule);

impl Display for Graph<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph {} {{\n  node [shape=box];", Quoted(&self.0.name))?;
        let mut drawn = vec![false; self.0.computations.len()];
        self.cluster(f, self.0.entry, &self.0.entry().name, &mut drawn)?;
        writeln!(f, "}}")
    }
}

impl Graph<'_> {
    /// Draws a computation, with its fusions, loops and branches inside it.
    fn cluster(
        &self,
        f: &mut Formatter<'_>,
        id: ComputationId,
        label: &str,
        drawn: &mut [bool],
    ) -> fmt::Result {
        if std::mem::replace(&mut drawn[id.index()], true) {
            return Ok(());
        }
        writeln!(f, "  subgraph cluster_{} {{\n  label={};", id.index(), Quoted(label))?;
        for (own, instruction) in self.0[id].iter() {
            let shape: String = instruction.shape.to_string().chars().take(SHAPE_LENGTH).collect();
            let label = format!("{}\n{} {shape}", instruction.name(), instruction.op.opcode());
            writeln!(f, "  {} [label={}];", node(id, own), Quoted(&label))?;
            for &operand in &instruction.operands {
                writeln!(f, "  {} -> {};", node(id, operand), node(id, own))?;
            }
            let op = &instruction.op;
            if op.delegates() {
                for callee in op.callees() {
                    let label = format!("{} of {}", self.0[callee].name, instruction.name());
                    self.cluster(f, callee, &label, drawn)?;
                    let root = node(callee, self.0[callee].root);
                    writeln!(f, "  {root} -> {} [style=dashed];", node(id, own))?;
                }
            }
        }
        writeln!(f, "  }}")
    }
}

fn node(computation: ComputationId, instruction: InstructionId) -> String {
    format!("n{}_{}", computation.index(), instruction.index())
}

/// Keeps any text a plain string. Graphviz also reads entities and backslash escapes in labels.
struct Quoted<'t>(&'t str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = self.0.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        write!(f, "\"{}\"", text.replace('\n', "\\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::Quoted;

    #[test]
    fn text_cannot_leave_its_quotes() {
        assert_eq!(Quoted("a\"]; \\N &lt;\\").to_string(), r#""a\"]; \\N &amp;lt;\\""#);
    }
}
