//! Regular patterns of positions in row-major arrays, and copies between them.

use smallvec::{SmallVec, smallvec};

use crate::error::Result;
use crate::literal::ArrayLiteral;
use crate::shape::Dims;

/// Maps an index to the position `start + sum(index[d] * steps[d])`.
///
/// The arithmetic wraps, since a view with no elements may hold any numbers.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub(super) start: usize,
    pub(super) steps: SmallVec<[isize; 6]>,
}

impl View {
    /// Every element of an array, in order.
    pub(super) fn dense(dims: &[usize]) -> Self {
        let mut steps: SmallVec<[isize; 6]> = smallvec![1; dims.len()];
        for dimension in (1..dims.len()).rev() {
            steps[dimension - 1] = steps[dimension].wrapping_mul(dims[dimension] as isize);
        }
        Self { start: 0, steps }
    }

    /// The first element, at every index.
    pub(super) fn constant(rank: usize) -> Self {
        Self { start: 0, steps: smallvec![0; rank] }
    }

    /// Starts `dimension` at index `first`, and takes every `stride`th element from there.
    pub(super) fn restrict(&mut self, dimension: usize, first: usize, stride: isize) {
        let step = &mut self.steps[dimension];
        self.start = self.start.wrapping_add_signed(step.wrapping_mul(first as isize));
        *step = step.wrapping_mul(stride);
    }

    /// Keeps only `dimensions`, in that order, with the others at index zero.
    pub(super) fn along(&self, dimensions: &[usize]) -> Self {
        Self { start: self.start, steps: dimensions.iter().map(|&d| self.steps[d]).collect() }
    }

    pub(super) fn position(&self, index: &[usize]) -> usize {
        let offsets = index.iter().zip(&self.steps).map(|(&i, step)| step.wrapping_mul(i as isize));
        offsets.fold(self.start, usize::wrapping_add_signed)
    }
}

pub(super) fn picked(dims: &[usize], dimensions: &[usize]) -> Dims {
    dimensions.iter().map(|&dimension| dims[dimension]).collect()
}

/// The dimensions below `rank` that none of `lists` holds.
pub(super) fn other_dimensions(rank: usize, lists: &[&[usize]]) -> Dims {
    (0..rank).filter(|dimension| !lists.iter().any(|list| list.contains(dimension))).collect()
}

/// Visits each index into `dims` in row-major order.
pub(super) fn for_each_index(
    dims: &[usize],
    mut visit: impl FnMut(&[usize]) -> Result<()>,
) -> Result<()> {
    if dims.contains(&0) {
        return Ok(());
    }
    let mut index: SmallVec<[usize; 6]> = smallvec![0; dims.len()];
    let index = index.as_mut_slice();
    loop {
        visit(index)?;
        let Some(last) = (0..dims.len()).rfind(|&d| index[d] + 1 < dims[d]) else { return Ok(()) };
        index[last] += 1;
        index[last + 1..].iter_mut().for_each(|i| *i = 0);
    }
}

/// Equally many evenly spaced positions in two arrays.
#[derive(Clone, Copy)]
pub(super) struct Row {
    starts: [usize; 2],
    steps: [isize; 2],
    length: usize,
}

impl Row {
    pub(super) fn positions(self) -> impl Iterator<Item = [usize; 2]> {
        let at = move |side: usize, i: usize| {
            self.starts[side].wrapping_add_signed(self.steps[side].wrapping_mul(i as isize))
        };
        (0..self.length).map(move |i| [at(0, i), at(1, i)])
    }
}

/// Visits the positions of each index in two views, in row-major order, a row at a time.
pub(super) fn for_each_row(
    dims: &[usize],
    views: [&View; 2],
    visit: &mut dyn FnMut(Row) -> Result<()>,
) -> Result<()> {
    if dims.contains(&0) {
        return Ok(());
    }
    // The row takes in the last dimensions for as long as both views stay evenly spaced.
    let mut row = Row { starts: [0; 2], steps: [1; 2], length: 1 };
    let mut outer = dims;
    while let Some((&size, rest)) = outer.split_last() {
        let steps = views.map(|view| view.steps[rest.len()]);
        if row.length == 1 {
            row.steps = steps;
        } else if size != 1 && steps != row.steps.map(|step| step.wrapping_mul(row.length as isize))
        {
            break;
        }
        row.length *= size;
        outer = rest;
    }
    for_each_index(outer, |index| {
        visit(Row { starts: views.map(|view| view.position(index)), ..row })
    })
}

/// Copies the element at each index into `dims` from one view to another.
pub(super) fn copy(
    target: &mut ArrayLiteral,
    to: &View,
    source: &ArrayLiteral,
    from: &View,
    dims: &[usize],
) -> Result<()> {
    fn copy_row<const SIZE: usize>(target: &mut [u8], source: &[u8], row: Row) {
        let (target, source) = (target.as_chunks_mut::<SIZE>().0, source.as_chunks().0);
        let [to, from] = row.starts;
        match row.steps {
            [1, 1] => target[to..][..row.length].copy_from_slice(&source[from..][..row.length]),
            [1, 0] => target[to..][..row.length].fill(source[from]),
            _ => row.positions().for_each(|[to, from]| target[to] = source[from]),
        }
    }
    let copy_row = match source.element_type().byte_size() {
        1 => copy_row::<1>,
        2 => copy_row::<2>,
        4 => copy_row::<4>,
        8 => copy_row::<8>,
        _ => copy_row::<16>,
    };
    let (target, source) = (target.try_bytes_mut()?, source.bytes());
    for_each_row(dims, [to, from], &mut |row| {
        copy_row(target, source, row);
        Ok(())
    })
}

/// The array that `view` sees in `source`.
pub(super) fn read(source: &ArrayLiteral, view: &View, dims: &[usize]) -> Result<ArrayLiteral> {
    let mut result = ArrayLiteral::zeros(source.element_type(), dims)?;
    copy(&mut result, &View::dense(dims), source, view, dims)?;
    Ok(result)
}

/// Copies elements of `size` bytes, given as a position in `target` and one in `source`.
pub(super) fn copy_elements(
    size: usize,
    target: &mut [u8],
    source: &[u8],
    positions: impl Iterator<Item = (usize, usize)>,
) {
    fn copy_sized<const SIZE: usize>(
        target: &mut [u8],
        source: &[u8],
        positions: impl Iterator<Item = (usize, usize)>,
    ) {
        let (target, source) = (target.as_chunks_mut::<SIZE>().0, source.as_chunks().0);
        positions.for_each(|(to, from)| target[to] = source[from]);
    }
    match size {
        1 => copy_sized::<1>(target, source, positions),
        2 => copy_sized::<2>(target, source, positions),
        4 => copy_sized::<4>(target, source, positions),
        8 => copy_sized::<8>(target, source, positions),
        _ => copy_sized::<16>(target, source, positions),
    }
}
