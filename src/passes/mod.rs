//! Rewrites from HLO to HLO, which leave a small core of operations for the lowering.

mod canonical_convolution;
mod canonical_dot;
mod canonical_sort;
mod constructors;
pub(crate) mod cost;
mod dead_code;
mod expand_collectives;
mod expand_linalg;
mod fusion;
mod inline;
mod reducers;
mod rewriter;
mod split_reductions;

pub(crate) use canonical_dot::{is_library_dot, routine_scalar};

pub(crate) use fusion::is_kernel_operation;
pub(crate) use reducers::{commutative_operation, identity_of};

use crate::error::Result;
use crate::hlo::HloModule;

/// Sees the module after each pass that changed it, with the name of the pass.
pub(crate) type Observer<'a> = &'a dyn Fn(&str, &HloModule);

#[derive(Clone, Copy)]
pub(crate) struct PassOptions<'a> {
    /// Forbids fusing a multiply with an add, and excess precision.
    pub(crate) strict: bool,
    /// Whether the target has an instruction for a fused multiply-add.
    pub(crate) has_fma: bool,
    /// Runs the verifier after each pass.
    pub(crate) verify: bool,
    pub(crate) observer: Option<Observer<'a>>,
}

impl Default for PassOptions<'_> {
    fn default() -> Self {
        Self { strict: false, has_fma: false, verify: cfg!(debug_assertions), observer: None }
    }
}

/// A pass says whether it changed anything.
type Pass = fn(&mut HloModule, &PassOptions<'_>) -> Result<bool>;

/// Every pass, in order.
const PIPELINE: &[(&str, Pass)] = &[
    ("inline", inline::run),
    // Expanders, which see logical values and may make custom calls with layouts.
    ("expand-collectives", expand_collectives::run),
    ("expand-linalg", expand_linalg::run),
    // Canonical forms for the routines, once operands are as simple as they will get.
    ("canonical-dot", canonical_dot::run),
    ("canonical-convolution", canonical_convolution::run),
    ("canonical-sort", canonical_sort::run),
    ("dead-code", dead_code::run),
    ("split-reductions", split_reductions::run),
    ("fusion", fusion::run),
];

/// Turns a verified module into the core operations, as few of them as possible.
pub(crate) fn optimize(module: &mut HloModule, options: &PassOptions<'_>) -> Result<()> {
    for &(name, pass) in PIPELINE {
        if !pass(module, options)? {
            continue;
        }
        if let Some(observer) = options.observer {
            observer(name, module);
        }
    }
    Ok(())
}
