//! Operations across devices.
//!
//! The number of devices is known only at run time, so the executable must check the groups
//! against it, and their sizes against the shapes.

use rustc_hash::FxHashSet;

use super::{Site, has_dimension, one_or_tuple, resized, same_shape};
use crate::error::{Result, bail, ensure};
use crate::hlo::limits::MAX_DEVICES;
use crate::hlo::{Collective, CollectiveKind};
use crate::shape::{ArrayShape, ElementType, Shape};

fn distinct_devices(what: &str, devices: impl Iterator<Item = usize>) -> Result<()> {
    let mut seen = FxHashSet::default();
    for device in devices {
        ensure!(device < MAX_DEVICES, "there is no device {device}; the limit is {MAX_DEVICES}");
        ensure!(seen.insert(device), "device {device} is twice among the {what}");
    }
    Ok(())
}

/// The number of devices in every group, if the groups alone decide it.
fn group_size(collective: &Collective) -> Result<Option<usize>> {
    let groups = &collective.replica_groups;
    let Some(first) = groups.first() else { return Ok(None) };
    ensure!(groups.iter().all(|group| group.len() == first.len()), "the groups differ in size");
    let spans_partitions = collective.channel_id.is_some()
        && !collective.use_global_device_ids
        && !matches!(collective.kind, CollectiveKind::AllToAll { .. });
    Ok((!spans_partitions).then_some(first.len()))
}

impl Site<'_> {
    pub(super) fn collective(&self, collective: &Collective) -> Result<Shape> {
        let has_dynamic_root = collective.kind.has_dynamic_root();
        let mut arrays = self.at_least(1 + usize::from(has_dynamic_root))?;
        if has_dynamic_root && let Some(roots) = arrays.pop() {
            let expected = Shape::array(ElementType::S32, &[arrays.len()]);
            same_shape("the roots", &roots.clone().into(), &expected)?;
        }
        let groups = &collective.replica_groups;
        ensure!(!groups.iter().any(Vec::is_empty), "a replica group is empty");
        distinct_devices("replica groups", groups.iter().flatten().copied())?;
        ensure!(
            !collective.use_global_device_ids
                || collective.channel_id.is_some() && !groups.is_empty(),
            "`use_global_device_ids` needs a `channel_id` and `replica_groups`"
        );
        if let CollectiveKind::AllReduce { reducer }
        | CollectiveKind::Reduce { reducer, .. }
        | CollectiveKind::ReduceScatter { reducer, .. } = collective.kind
        {
            arrays.iter().try_for_each(|array| self.check_reducer(reducer, &[array]))?;
        }
        match collective.kind {
            CollectiveKind::AllReduce { .. }
            | CollectiveKind::Reduce { .. }
            | CollectiveKind::Broadcast
            | CollectiveKind::DynamicBroadcast => {}
            CollectiveKind::AllGather { dimension } => {
                return self.rescaled(&arrays, dimension, group_size(collective)?, true);
            }
            CollectiveKind::ReduceScatter { dimension, .. } => {
                return self.rescaled(&arrays, dimension, group_size(collective)?, false);
            }
            CollectiveKind::AllToAll { split_dimension: Some(dimension) } => {
                let ([array], parts) = (self.arrays()?, group_size(collective)?.unwrap_or(1));
                has_dimension(array, dimension)?;
                let splits = array.dims()[dimension].is_multiple_of(parts);
                ensure!(splits, "dimension {dimension} of {array} does not split in {parts}");
            }
            CollectiveKind::AllToAll { split_dimension: None } => {
                ensure!(
                    group_size(collective)?.is_none_or(|size| size == arrays.len())
                        && arrays.iter().all(|array| array.is_compatible(arrays[0])),
                    "expected an operand of one shape for each device of a group"
                );
                return Ok(Shape::tuple(self.operands.iter().copied().cloned()));
            }
            CollectiveKind::Permute { source_target_pairs: ref pairs } => {
                distinct_devices("sources", pairs.iter().map(|pair| pair.0))?;
                distinct_devices("targets", pairs.iter().map(|pair| pair.1))?;
            }
        }
        one_or_tuple(arrays.into_iter().cloned())
    }

    /// Multiplies or divides a dimension by the size of a group.
    fn rescaled(
        &self,
        arrays: &[&ArrayShape],
        dimension: usize,
        group_size: Option<usize>,
        multiplies: bool,
    ) -> Result<Shape> {
        arrays.iter().try_for_each(|array| has_dimension(array, dimension))?;
        let factor = match group_size {
            Some(size) => size,
            None => {
                let mut ratios =
                    self.declared()?.leaves().zip(arrays).filter_map(|(result, array)| {
                        let (after, before) =
                            (*result.dims().get(dimension)?, array.dims()[dimension]);
                        if multiplies {
                            after.checked_div(before)
                        } else {
                            before.checked_div(after)
                        }
                    });
                ratios.next().unwrap_or(1).max(1)
            }
        };
        let results = arrays.iter().map(|array| match array.dims()[dimension] {
            size if multiplies => resized(array, dimension, size.saturating_mul(factor)),
            size if size.is_multiple_of(factor) => resized(array, dimension, size / factor),
            _ => bail!("dimension {dimension} of {array} does not split in {factor}"),
        });
        one_or_tuple(results.collect::<Result<Vec<_>>>()?)
    }
}
