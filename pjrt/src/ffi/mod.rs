//! Calls C++ handlers that were written for XLA's foreign function interface (`xla/ffi/api/c_api.h`).
//!
//! A handler is one function for each stage. It takes a call frame, and reaches everything else
//! through the function table in that frame.
//!
//! | Stage | Runs | Its state lives |
//! | --- | --- | --- |
//! | instantiate | once for each call in a module, when that compiles | as long as the executable |
//! | prepare, initialize, execute | in this order, each time that the call is reached | until execute is done |

mod api;
mod attributes;
mod context;
mod data_type;
mod frame;
mod registry;

use std::ptr;

use hlojit::{CallFrame, CallSite, CustomCallResult, CustomCalls, Result};

use self::attributes::Dictionary;
pub use self::context::begin_run;
use self::context::{Context, State};
use self::frame::{Buffers, Stage};
use self::registry::Bundle;

/// Has the registered handlers serve every target that hlojit does not implement itself.
pub fn serve_unknown_targets(calls: &mut CustomCalls, threads: usize) {
    calls.register_fallback(move |site| {
        let call = Call::instantiate(site, threads)?;
        Ok(move |frame: CallFrame<'_, '_>| call.execute(frame))
    });
}

/// One call in a compiled module.
struct Call {
    bundle: Bundle,
    operands: Buffers,
    results: Buffers,
    attributes: Dictionary,
    state: Option<State>,
    threads: usize,
}

impl Call {
    /// Finds the handler of a call, and runs its first stage.
    fn instantiate(site: &CallSite<'_>, threads: usize) -> Result<Self> {
        let mut call = Self {
            bundle: registry::bundle(site.target)?,
            operands: Buffers::of(site.operands)?,
            results: Buffers::of(&[site.result])?,
            attributes: Dictionary::new(site.attributes)?,
            state: None,
            threads,
        };
        // This stage sees the shapes, but no elements.
        let [operands, results] = [&call.operands, &call.results]
            .map(|buffers| buffers.at(std::iter::repeat(ptr::null_mut())));
        let context = Context::new(None, threads);
        if let Some(handler) = call.bundle.instantiate {
            let stage = Stage::Instantiate;
            frame::invoke(handler, stage, &context, &operands, &results, &call.attributes)?;
        }
        call.state = context.into_instance_state();
        Ok(call)
    }

    fn execute(&self, mut frame: CallFrame<'_, '_>) -> CustomCallResult {
        let (operands, results) = addresses(&mut frame);
        let operands = self.operands.at(operands.into_iter());
        let results = self.results.at(results.into_iter());
        let context = Context::new(self.state.as_ref(), self.threads);
        for (stage, handler) in [
            (Stage::Prepare, self.bundle.prepare),
            (Stage::Initialize, self.bundle.initialize),
            (Stage::Execute, self.bundle.execute),
        ] {
            if let Some(handler) = handler {
                frame::invoke(handler, stage, &context, &operands, &results, &self.attributes)?;
            }
        }
        Ok(())
    }
}

/// Where the operands and the results are. Foreign code expects an aliased pair to be one buffer, so
/// such an operand is given as its result, which starts as a copy of it.
pub fn addresses(frame: &mut CallFrame<'_, '_>) -> (Vec<*mut u8>, Vec<*mut u8>) {
    let mut operands: Vec<_> =
        frame.operands.iter().map(|operand| operand.bytes().as_ptr().cast_mut()).collect();
    let mut results = Vec::with_capacity(frame.results.len());
    for result in frame.results.iter_mut() {
        let address = result.bytes_mut().as_mut_ptr();
        if let Some(operand) = result.aliased_operand() {
            operands[operand] = address;
        }
        results.push(address);
    }
    (operands, results)
}
