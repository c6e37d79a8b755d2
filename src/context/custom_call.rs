//! The functions that `custom-call` instructions may name.

/// A registry of custom calls.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct CustomCalls {}
