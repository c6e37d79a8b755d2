//! The attributes of `ragged-dot`: a `dot` in which one dimension of the left factor is cut into
//! consecutive groups, whose sizes are data.

use super::DotDimensions;
use crate::error::{Result, bail};
use crate::shape::Dims;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RaggedDot {
    pub(crate) dimensions: DotDimensions,
    pub(crate) lhs_ragged: usize,
    /// Only for [`RaggedMode::Rows`].
    pub(crate) rhs_group: Option<usize>,
}

/// The kind of the ragged dimension.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RaggedMode {
    /// `[m,k], [g,k,n] -> [m,n]`: each group of rows has its own right factor.
    Rows,
    /// `[m,k], [k,n] -> [g,m,n]`: each group of terms has its own result.
    Terms,
    /// The groups change nothing.
    Batch,
}

impl RaggedDot {
    /// Files hold each of the two dimensions as a list.
    pub(crate) fn new(
        dimensions: DotDimensions,
        ragged: &[usize],
        group: &[usize],
    ) -> Result<Self> {
        let (&[lhs_ragged], [] | [_]) = (ragged, group) else {
            bail!("expected one ragged dimension, and at most one dimension of groups");
        };
        Ok(Self { dimensions, lhs_ragged, rhs_group: group.first().copied() })
    }

    pub(crate) fn mode(&self) -> RaggedMode {
        if self.dimensions.lhs_batch.contains(&self.lhs_ragged) {
            RaggedMode::Batch
        } else if self.dimensions.lhs_contracting.contains(&self.lhs_ragged) {
            RaggedMode::Terms
        } else {
            RaggedMode::Rows
        }
    }

    /// The left factor's dimensions that are neither batched nor contracted.
    pub(crate) fn lhs_free(&self, rank: usize) -> Dims {
        let DotDimensions { lhs_batch, lhs_contracting, .. } = &self.dimensions;
        (0..rank).filter(|d| !lhs_batch.contains(d) && !lhs_contracting.contains(d)).collect()
    }

    /// The right factor's dimensions that are neither batched, contracted nor that of the groups.
    pub(crate) fn rhs_free(&self, rank: usize) -> Dims {
        let DotDimensions { rhs_batch, rhs_contracting, .. } = &self.dimensions;
        let taken: [&[usize]; 3] = [rhs_batch, rhs_contracting, self.rhs_group.as_slice()];
        (0..rank).filter(|d| !taken.iter().any(|list| list.contains(d))).collect()
    }

    /// The left factor's dimensions that the sizes have too, unless they are one vector: the batch,
    /// and those of the ragged dimension's kind that come before it.
    pub(crate) fn lhs_prefix(&self, rank: usize) -> Dims {
        let DotDimensions { lhs_batch, lhs_contracting, .. } = &self.dimensions;
        let rest = match self.mode() {
            RaggedMode::Terms => lhs_contracting.clone(),
            _ => self.lhs_free(rank),
        };
        lhs_batch.iter().copied().chain(rest).take_while(|&d| d != self.lhs_ragged).collect()
    }
}
