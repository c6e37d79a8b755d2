//! Rewrites from HLO to HLO, which leave a small core of operations for the lowering.

mod accumulation;
mod argmax;
mod attention;
mod barriers;
mod batch_layout;
mod bitcasts;
mod builtin_calls;
mod canonical_convolution;
mod canonical_dot;
mod canonical_sort;
mod channel_layout;
mod constructors;
mod contraction;
mod core_form;
pub(crate) mod cost;
mod counting;
mod cumulative;
mod dead_code;
mod dead_state;
mod dynamic_shapes;
mod expand_batch_norm;
mod expand_collectives;
mod expand_fma;
mod expand_linalg;
mod expand_ragged_dot;
mod expand_random;
mod expand_scan;
mod expand_select_and_scatter;
mod expand_stochastic_convert;
mod expand_to_loops;
mod flat_state;
mod fusion;
mod inline;
mod layouts;
#[cfg(feature = "linalg")]
mod linalg_layouts;
mod pad_weights;
mod pairwise;
mod positive_zeros;
mod reducers;
mod rewriter;
mod scalar_computation;
mod short_arrays;
mod simplify;
mod small_powers;
mod softmax_tails;
mod sparse_sums;
mod split_concatenates;
mod split_reductions;
mod split_scatters;
mod stacked_updates;
mod stencil_updates;
#[cfg(test)]
mod tests;
#[cfg(feature = "linalg")]
mod tiny_linalg;
mod transpose_weights;
mod weight_scales;
mod windows;

pub(crate) use canonical_dot::routine_scalar;
pub(crate) use counting::{Counting, Limit, counter_limits};
pub(crate) use cumulative::library_scan;
pub(crate) use fusion::is_kernel_operation;
pub(crate) use reducers::{commutative_operation, identity_of};

use crate::context::{CustomCalls, Machine};
use crate::error::{Error, ErrorKind, Result};
use crate::hlo::{ComputationId, HloModule, verify_rewritten};

/// Sees the module after each pass that changed it, with the name of the pass.
pub(crate) type Observer<'a> = &'a dyn Fn(&str, &HloModule);

#[derive(Clone, Copy)]
pub(crate) struct PassOptions<'a> {
    /// Forbids fusing a multiply with an add.
    pub(crate) strict: bool,
    pub(crate) machine: &'a Machine,
    /// What custom calls mean. Without it, none is looked into.
    #[cfg_attr(not(feature = "linalg"), expect(dead_code))]
    pub(crate) custom_calls: Option<&'a CustomCalls>,
    /// Runs the verifier after each pass.
    pub(crate) verify: bool,
    pub(crate) observer: Option<Observer<'a>>,
}

impl<'a> PassOptions<'a> {
    pub(crate) fn new(machine: &'a Machine) -> Self {
        Self {
            strict: false,
            machine,
            custom_calls: None,
            verify: cfg!(debug_assertions),
            observer: None,
        }
    }
}

/// A pass says whether it changed anything.
type Pass = fn(&mut HloModule, &PassOptions<'_>) -> Result<bool>;

const SIMPLIFY: &str = "simplify";

/// Every pass before fusion, in order.
const PIPELINE: &[(&str, Pass)] = &[
    ("bitcasts", bitcasts::run),
    ("expand-scan", expand_scan::run),
    ("inline", inline::run),
    ("builtin-calls", builtin_calls::run),
    ("expand-batch-norm", expand_batch_norm::run),
    ("expand-ragged-dot", expand_ragged_dot::run),
    ("dynamic-shapes", dynamic_shapes::run),
    // Expanders, which see logical values and may make custom calls with layouts.
    ("expand-collectives", expand_collectives::run),
    ("expand-bitcast-convert", bitcasts::expand_conversions),
    ("expand-fma", expand_fma::run),
    ("expand-stochastic-convert", expand_stochastic_convert::run),
    ("expand-random", expand_random::run),
    ("expand-select-and-scatter", expand_select_and_scatter::run),
    ("expand-linalg", expand_linalg::run),
    #[cfg(feature = "linalg")]
    ("tiny-linalg", tiny_linalg::run),
    #[cfg(feature = "linalg")]
    ("linalg-layouts", linalg_layouts::run),
    ("layouts", layouts::run),
    ("flat-state", flat_state::run),
    (SIMPLIFY, simplify::run),
    ("sparse-sums", sparse_sums::run),
    ("stacked-updates", stacked_updates::run),
    ("channel-layout", channel_layout::run),
    // Expanders that need simplified reducers.
    ("attention", attention::run),
    ("weight-scales", weight_scales::run),
    ("argmax", argmax::run),
    ("expand-to-loops", expand_to_loops::run),
    ("accumulation", accumulation::run),
    ("cumulative", cumulative::run),
    ("windows", windows::run),
    // Canonical forms for the routines, once operands are as simple as they will get.
    ("canonical-dot", canonical_dot::run),
    ("canonical-convolution", canonical_convolution::run),
    ("canonical-sort", canonical_sort::run),
    ("transpose-weights", transpose_weights::run),
    (SIMPLIFY, simplify::run),
    ("dead-state", dead_state::run),
    ("dead-code", dead_code::run),
    ("contraction", contraction::run),
    ("barriers", barriers::run),
    ("core-form", core_form::run),
    ("stencil-updates", stencil_updates::run),
    ("split-concatenates", split_concatenates::run),
    ("split-reductions", split_reductions::run),
    ("split-scatters", split_scatters::run),
    ("pad-weights", pad_weights::run),
    ("small-powers", small_powers::run),
    ("softmax-tails", softmax_tails::run),
];

/// The passes that form kernels.
const FUSION: &[(&str, Pass)] = &[("fusion", fusion::run), ("batch-layout", batch_layout::run)];

/// Turns a verified module into the core operations, as few of them as possible. Returns the machine to plan
/// it for, whose thresholds are [fitted](short_arrays) to its loops.
pub(crate) fn optimize(module: &mut HloModule, options: &PassOptions<'_>) -> Result<Machine> {
    run_passes(module, options, PIPELINE)?;
    let machine = short_arrays::fit(module, options.machine);
    run_passes(module, &PassOptions { machine: &machine, ..*options }, FUSION)?;
    Ok(machine)
}

fn run_passes(
    module: &mut HloModule,
    options: &PassOptions<'_>,
    passes: &[(&str, Pass)],
) -> Result<()> {
    let mut last_change = "";
    for &(name, pass) in passes {
        // A second sweep of the simplifier finds nothing unless another pass has been at work.
        if name == last_change || !pass(module, options)? {
            continue;
        }
        last_change = name;
        if let Some(observer) = options.observer {
            observer(name, module);
        }
        if options.verify {
            verify_rewritten(module).map_err(|error| blame(name, &error))?;
        }
    }
    Ok(())
}

/// The entry and what it runs on whole arrays: every computation but reducers and comparators.
fn kernel_computations(module: &HloModule) -> Vec<ComputationId> {
    let mut is_found = vec![false; module.computations.len()];
    let mut found = vec![module.entry];
    let mut searched = 0;
    while let Some(&id) = found.get(searched) {
        let delegating = module[id].instructions.iter().filter(|item| item.op.delegates());
        let callees = delegating.flat_map(|item| item.op.callees());
        found.extend(callees.filter(|id| !std::mem::replace(&mut is_found[id.index()], true)));
        searched += 1;
    }
    found
}

fn blame(pass: &str, error: &Error) -> Error {
    match error.kind() {
        // A pass may widen an array that was near a limit, which is no fault of its own.
        ErrorKind::ResourceExhausted => error.clone(),
        _ => Error::internal(format!("the module is wrong after the pass `{pass}`: {error}")),
    }
}
