//! `ragged-dot`.

use super::{Site, array_of, distinct_dimensions, extents, extents_except};
use super::{has_dimension, static_sizes};
use crate::error::{Result, bail, ensure};
use crate::hlo::{RaggedDot, RaggedMode};
use crate::shape::{ArrayShape, Dims};

impl Site<'_> {
    pub(super) fn ragged_dot(&self, ragged: &RaggedDot) -> Result<ArrayShape> {
        let [lhs, rhs, sizes] = self.arrays()?;
        static_sizes([lhs, rhs, sizes])?;
        has_dimension(lhs, ragged.lhs_ragged)?;
        let (mut dimensions, group) = (ragged.dimensions.clone(), ragged.rhs_group.as_slice());
        let right: [&[usize]; 3] = [&dimensions.rhs_batch, &dimensions.rhs_contracting, group];
        distinct_dimensions("the right operand", &right, rhs.rank())?;

        // The plain product with the right factor of one group.
        let factor = array_of(rhs.element_type(), extents_except(rhs, [group, &[]]))?.into();
        for dimension in dimensions.rhs_batch.iter_mut().chain(&mut dimensions.rhs_contracting) {
            *dimension -= usize::from(ragged.rhs_group.is_some_and(|group| group < *dimension));
        }
        let operands = [self.operands[0], &factor];
        let product = Site { operands: &operands, ..*self }.dot(&dimensions)?;

        let prefix: Dims = ragged.lhs_prefix(lhs.rank()).iter().map(|&d| lhs.dims()[d]).collect();
        let group_count = match sizes.dims().split_last() {
            Some((&count, outer)) if outer.is_empty() || outer == &prefix[..] => count,
            _ => {
                bail!("the sizes must be a vector, or one for each of {prefix:?}, but are {sizes}")
            }
        };
        ensure!(sizes.element_type().is_integer(), "the sizes must be integers, but are {sizes}");
        match (ragged.mode(), ragged.rhs_group) {
            (RaggedMode::Rows, Some(group)) => {
                let given = rhs.dims()[group];
                ensure!(given == group_count, "{rhs} has {given} groups, not {group_count}");
                Ok(product)
            }
            (RaggedMode::Rows, None) => bail!("ragged rows need a dimension of groups in {rhs}"),
            (_, Some(_)) => bail!("only ragged rows have a dimension of groups"),
            (RaggedMode::Batch, None) => Ok(product),
            (RaggedMode::Terms, None) => {
                let stacked = [(group_count, false)].into_iter().chain(extents(&product));
                array_of(product.element_type(), stacked)
            }
        }
    }
}
