//! Expands XLA's compact forms of replica groups into lists.

use crate::error::{Result, ensure};
use crate::hlo::limits::MAX_DEVICES;
use crate::shape::{MAX_RANK, is_permutation, row_major_strides};

/// A factor of a mesh's axis: `size` positions, after factors whose product is `pre_size`.
pub(super) struct AxisPart {
    pub(super) axis: usize,
    /// `(pre_size, size)`, or `None` for the whole axis.
    pub(super) factor: Option<(usize, usize)>,
}

fn device_count(dims: &[usize]) -> Result<usize> {
    let count = dims.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    ensure!(
        dims.len() <= MAX_RANK && (1..=MAX_DEVICES).contains(&count),
        "replica groups must hold between 1 and {MAX_DEVICES} devices"
    );
    Ok(count)
}

/// The numbers from zero, reshaped to `dims`, transposed and flattened. No permutation is the identity.
pub(super) fn transposed_iota(dims: &[usize], permutation: &[usize]) -> Result<Vec<usize>> {
    let count = device_count(dims)?;
    if permutation.is_empty() {
        return Ok((0..count).collect());
    }
    ensure!(is_permutation(permutation, dims.len()), "{permutation:?} does not permute {dims:?}");
    let strides = row_major_strides(dims);
    Ok(permutation.iter().fold(vec![0], |ids, &axis| {
        let stride = strides[axis];
        ids.iter().flat_map(|id| (0..dims[axis]).map(move |step| id + step * stride)).collect()
    }))
}

/// `[group_count,group_size]<=[dims]T(permutation)`.
pub(super) fn from_iota(
    [group_count, group_size]: [usize; 2],
    dims: &[usize],
    permutation: &[usize],
) -> Result<Vec<Vec<usize>>> {
    let ids = transposed_iota(dims, permutation)?;
    ensure!(
        group_count.checked_mul(group_size) == Some(ids.len()),
        "{} devices do not make {group_count} groups of {group_size}",
        ids.len()
    );
    Ok(ids.chunks(group_size).map(<[usize]>::to_vec).collect())
}

/// Groups the devices of a mesh that differ only along `parts`. No `devices` means an iota.
pub(super) fn from_mesh(
    sizes: &[usize],
    devices: &[usize],
    parts: &[AxisPart],
) -> Result<Vec<Vec<usize>>> {
    let count = device_count(sizes)?;
    ensure!(devices.is_empty() || devices.len() == count, "the mesh needs {count} device ids");
    let strides = row_major_strides(sizes);
    let mut members = vec![0];
    let mut leaders: Vec<usize> = (0..count).collect();
    for part in parts {
        ensure!(part.axis < sizes.len(), "the mesh has no axis {}", part.axis);
        let whole = sizes[part.axis];
        let (pre_size, size) = part.factor.unwrap_or((1, whole));
        let covered = pre_size.saturating_mul(size);
        ensure!(
            whole.is_multiple_of(covered),
            "({pre_size}){size} is no factor of an axis of {whole}"
        );
        if size == 1 {
            continue;
        }
        let stride = strides[part.axis] * (whole / covered);
        leaders.retain(|position| (position / stride).is_multiple_of(size));
        ensure!(leaders.len() * members.len() * size == count, "the axes of a group overlap");
        members =
            members.iter().flat_map(|m| (0..size).map(move |step| m + step * stride)).collect();
    }
    let id = |position: usize| devices.get(position).copied().unwrap_or(position);
    Ok(leaders.iter().map(|leader| members.iter().map(|m| id(leader + m)).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compact_forms_expand() {
        assert_eq!(from_iota([3, 2], &[2, 3], &[1, 0]).unwrap(), [[0, 3], [1, 4], [2, 5]]);
        let part = |axis, factor| AxisPart { axis, factor };
        assert_eq!(from_mesh(&[2, 2], &[3, 2, 1, 0], &[part(0, None)]).unwrap(), [[3, 1], [2, 0]]);
        assert_eq!(from_mesh(&[4], &[], &[part(0, Some((2, 2)))]).unwrap(), [[0, 1], [2, 3]]);
        assert!(from_mesh(&[4], &[], &[part(0, None), part(0, None)]).is_err());
        assert!(from_iota([1 << 30, 2], &[1 << 31], &[]).is_err());
    }
}
