//! What a compilation or a run is given.

mod run_context;

pub(crate) use run_context::RunContext;
