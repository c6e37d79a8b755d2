//! `cholesky`, `triangular-solve`, and a `dot` of a matrix with itself.

use hlojit_runtime::linalg::{Operation, Plan, Precision};
use serde::{Deserialize, Serialize};

use super::{Invocation, Routine};
use crate::error::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) operation: Operation,
    pub(crate) precision: Precision,
    pub(crate) batch: usize,
}

impl Description {
    pub(super) fn prepare(&self) -> Result<Plan> {
        Plan::new(self.operation, self.precision, self.batch)
            .ok_or_else(|| Error::resource_exhausted("a matrix has a dimension over 2^31"))
    }
}

impl Routine for Plan {
    fn workspace_bytes(&self) -> usize {
        Plan::workspace_bytes(self)
    }

    fn overwritable_operand(&self) -> Option<usize> {
        Plan::overwritable_operand(self)
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        // SAFETY: the verifier has matched the operands with the result, from which the plan's
        // sizes come.
        Ok(unsafe { Plan::run(self, buffers, workspace, &context.workers) }?)
    }
}
