//! The limits on a module, which keep every walk over it short and its recursion bounded.

use crate::error::{Error, Result};
use crate::shape::{ArrayShape, Shape};

/// The depth of tuples in a shape, and of operands, computations and attributes nested in text.
pub(crate) const MAX_NESTING: usize = 64;

/// The most calls and fusions on any path from the entry.
pub(crate) const MAX_CALL_DEPTH: usize = 256;

/// The most loops, branches, reducers and other applied computations on any path from the entry.
/// They count apart from calls, since JAX wraps the body of each `scan` in one.
pub(crate) const MAX_REGION_DEPTH: usize = 256;

/// The arrays, tokens and tuples in all of a module's shapes together. Tuples share their elements,
/// so a few lines of text can describe an exponentially large one.
pub(crate) const MAX_SHAPE_NODES: usize = 1 << 25;

/// Replicas times partitions. The shared-memory transport has a slot for each pair.
pub(crate) const MAX_DEVICES: usize = 2048;

pub(crate) fn check_device_counts(replicas: usize, partitions: usize) -> Result<()> {
    let message = || format!("a module needs between 1 and {MAX_DEVICES} devices");
    match replicas.saturating_mul(partitions) {
        0 => Err(Error::invalid_argument(message())),
        1..=MAX_DEVICES => Ok(()),
        _ => Err(Error::resource_exhausted(message())),
    }
}

#[cold]
pub(crate) fn too_deep(what: &str, limit: usize) -> Error {
    Error::resource_exhausted(format!("{what} are nested too deeply; the limit is {limit}"))
}

/// How many calls, and how many other regions, lie around a computation or below it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Depth {
    pub(crate) calls: usize,
    pub(crate) regions: usize,
}

impl Depth {
    pub(crate) const CALL: Self = Self { calls: 1, regions: 0 };
    pub(crate) const REGION: Self = Self { calls: 0, regions: 1 };

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, regions: self.regions + other.regions }
    }

    pub(crate) fn max(self, other: Self) -> Self {
        Self { calls: self.calls.max(other.calls), regions: self.regions.max(other.regions) }
    }

    pub(crate) fn levels(self) -> usize {
        self.calls + self.regions
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.calls > MAX_CALL_DEPTH {
            return Err(too_deep("calls, which may not be recursive,", MAX_CALL_DEPTH));
        }
        check_region_depth(self.regions)
    }
}

pub(crate) fn check_region_depth(regions: usize) -> Result<()> {
    if regions > MAX_REGION_DEPTH {
        return Err(too_deep("regions (loops, conditionals and reducers)", MAX_REGION_DEPTH));
    }
    Ok(())
}

/// Checks the shapes of one module against the limits.
#[derive(Default)]
pub(crate) struct ShapeBudget {
    nodes: usize,
}

impl ShapeBudget {
    pub(crate) fn admit(&mut self, shape: &Shape) -> Result<()> {
        self.admit_at(shape, 0)
    }

    fn admit_at(&mut self, shape: &Shape, depth: usize) -> Result<()> {
        self.nodes += 1;
        match shape {
            _ if self.nodes > MAX_SHAPE_NODES => Err(Error::resource_exhausted(format!(
                "the module's shapes hold too many elements; the limit is {MAX_SHAPE_NODES}"
            ))),
            Shape::Array(array) => array.check_limits().and_then(|()| check_bounds(array)),
            Shape::Token => Ok(()),
            Shape::Tuple(_) if depth == MAX_NESTING => Err(too_deep("tuples", MAX_NESTING)),
            Shape::Tuple(elements) => elements.iter().try_for_each(|e| self.admit_at(e, depth + 1)),
        }
    }
}

/// A dynamic size is held in an `s32`.
fn check_bounds(array: &ArrayShape) -> Result<()> {
    let is_too_large =
        |(d, &size): (usize, &usize)| array.is_dynamic_dimension(d) && size > i32::MAX as usize;
    if !array.is_static() && array.dims().iter().enumerate().any(is_too_large) {
        return Err(Error::resource_exhausted(format!("a bound of {array} does not fit an s32")));
    }
    Ok(())
}
