//! A plan as text, for dumps.

use std::fmt::{self, Write};

use super::Plan;
use super::steps::{Place, Stage, Step, ValueId};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "arena: {} bytes", self.arena_bytes)?;
        self.write_steps(f, &self.steps, 0)
    }
}

impl Plan {
    fn write_steps(&self, f: &mut fmt::Formatter<'_>, steps: &[Step], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for step in steps {
            match step {
                Step::Scalar(stage) => writeln!(f, "{indent}scalar {}", self.stage(stage))?,
                Step::Pipeline(pipeline) => {
                    let rows =
                        pipeline.rows.map_or(String::new(), |rows| format!(" by {rows} rows"));
                    for (position, stage) in pipeline.stages.iter().enumerate() {
                        let head =
                            if position == 0 { format!("kernel{rows}") } else { "  then".into() };
                        let (nests, work) = (stage.kernel.nests.len(), stage.kernel.work);
                        writeln!(
                            f,
                            "{indent}{head} {}; {nests} nests, work {work}",
                            self.stage(stage)
                        )?;
                    }
                }
                Step::Routine(call) => {
                    let (outputs, inputs) = (self.list(&call.outputs), self.list(&call.inputs));
                    let workspace = self.values[call.workspace].bytes();
                    writeln!(
                        f,
                        "{indent}routine {outputs} <- {inputs}; {workspace} bytes of workspace"
                    )?;
                }
                Step::Copy { from, to } if self.shares_memory(*from, *to) => {}
                Step::Copy { from, to } => {
                    writeln!(f, "{indent}copy {} <- {}", self.list([to]), self.list([from]))?;
                }
                Step::Loop(repeated) => {
                    let carries = repeated.carries.iter().map(|carry| &carry.value);
                    writeln!(
                        f,
                        "{indent}while {}",
                        self.list(carries.chain(&repeated.carried_buffers))
                    )?;
                }
                Step::Conditional(choice) => {
                    writeln!(f, "{indent}conditional on {}", self.list([&choice.selector]))?
                }
                Step::Outlined(_) => writeln!(f, "{indent}function")?,
            }
            for (position, block) in step.blocks().into_iter().enumerate() {
                if position > 0 {
                    writeln!(
                        f,
                        "{indent}{}",
                        if matches!(step, Step::Loop(_)) { "do" } else { "or" }
                    )?;
                }
                self.write_steps(f, block, depth + 1)?;
            }
        }
        Ok(())
    }

    fn stage<K>(&self, stage: &Stage<K>) -> String {
        let arrow = if stage.updates_in_place { "updated from" } else { "<-" };
        format!(
            "{} {arrow} {}",
            self.list(&stage.outputs),
            self.list(stage.inputs.iter().flatten())
        )
    }

    fn list<'a>(&self, ids: impl IntoIterator<Item = &'a ValueId>) -> String {
        let describe = |&id: &ValueId| {
            let value = &self.values[id];
            let mut text = format!("v{}: {}[{}]", id.index(), value.ty, value.elements);
            // Writing to a string cannot fail.
            let _ = match value.place {
                Place::Registers { .. } | Place::Unassigned => Ok(()),
                Place::Constant(_) => write!(text, " constant"),
                Place::Argument(slot) => write!(text, " in argument buffer {slot}"),
                Place::Result(slot) => write!(text, " in result buffer {slot}"),
                Place::Arena(offset) => write!(text, " at {offset}"),
                Place::Tile => write!(text, " by tiles"),
            };
            text
        };
        ids.into_iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}
