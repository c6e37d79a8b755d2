//! `custom-call`: a built-in target or an embedder's function.

use serde::{Deserialize, Serialize};

use super::{Invocation, Routine};
use crate::context::{CustomCalls, ResolvedCall};
use crate::error::Result;
use crate::hlo::CustomCall;
use crate::shape::{Shape, ShapeIndex};
use crate::stored::StoredShape;

/// Its target is looked up when it is prepared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    target: String,
    backend_config: Vec<u8>,
    operand_layouts: Option<Vec<StoredShape>>,
    aliases: Vec<(ShapeIndex, usize, ShapeIndex)>,
    operands: Vec<StoredShape>,
    result: StoredShape,
}

impl Description {
    pub(crate) fn new(call: &CustomCall, operands: Vec<Shape>, result: Shape) -> Self {
        let stored = |shapes: Vec<Shape>| shapes.into_iter().map(StoredShape).collect();
        Self {
            target: call.target.clone(),
            backend_config: call.backend_config.clone(),
            operand_layouts: call.operand_layouts.clone().map(stored),
            aliases: call.output_to_operand_aliasing.clone(),
            operands: stored(operands),
            result: StoredShape(result),
        }
    }

    pub(super) fn prepare(&self, custom_calls: &CustomCalls) -> Result<ResolvedCall> {
        let layouts = self.operand_layouts.clone();
        let call = CustomCall {
            target: self.target.clone(),
            backend_config: self.backend_config.clone(),
            operand_layouts: layouts.map(|all| all.into_iter().map(|shape| shape.0).collect()),
            output_to_operand_aliasing: self.aliases.clone(),
            ..CustomCall::default()
        };
        let operands: Vec<_> = self.operands.iter().map(|shape| &shape.0).collect();
        custom_calls.resolve(&call, &operands, &self.result.0)
    }
}

impl Routine for ResolvedCall {
    fn workspace_bytes(&self) -> usize {
        ResolvedCall::workspace_bytes(self)
    }

    fn overwritable_operand(&self) -> Option<usize> {
        ResolvedCall::overwritable_operand(self)
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        // SAFETY: the passes give a custom call's operands its layouts, and the rest of the
        // contract is the caller's.
        unsafe { ResolvedCall::run(self, buffers, workspace, &context.workers) }
    }
}
