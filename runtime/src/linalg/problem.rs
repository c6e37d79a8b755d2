//! One problem's buffers and scratch memory, as slices and views.

use std::marker::PhantomData;
use std::slice;

use bytemuck::Pod;

use super::matrix::{Matrix, Vector, cells};
use super::product::Operand;
use super::scalar::Scalar;
use super::team::Team;
use crate::cache::CACHE_LINE;

/// One problem's share of the buffers. An operation takes each once, in the order and with the
/// types of its signature.
pub(super) struct Problem<'a> {
    buffers: &'a [*mut u8],
    strides: &'a [usize],
    index: usize,
    next: usize,
    /// Whether the first operand is row-major.
    reads_rows: bool,
    pub scratch: Scratch<'a>,
    pub team: &'a Team<'a>,
}

impl<'a> Problem<'a> {
    /// # Safety
    /// The buffers are as [`Plan::run`](super::Plan::run) requires, `strides` has the bytes that one
    /// problem takes of each, and nothing else uses the results of problem `index`.
    #[inline(always)]
    pub unsafe fn new(
        buffers: &'a [*mut u8],
        strides: &'a [usize],
        index: usize,
        reads_rows: bool,
        scratch: Scratch<'a>,
        team: &'a Team<'a>,
    ) -> Self {
        Self { buffers, strides, index, next: 0, reads_rows, scratch, team }
    }

    /// The start and length of the next buffer. An empty one may have any address.
    #[inline(always)]
    pub fn advance<T>(&mut self) -> (*mut T, usize) {
        let (base, bytes) = (self.buffers[self.next], self.strides[self.next]);
        self.next += 1;
        match bytes {
            0 => (std::ptr::dangling_mut(), 0),
            _ => (base.wrapping_add(self.index * bytes).cast(), bytes / size_of::<T>()),
        }
    }

    #[inline(always)]
    pub fn operand<T: Pod>(&mut self) -> &'a [T] {
        let (start, length) = self.advance();
        // SAFETY: by the contract of `Plan::run`, the operand is valid, aligned and initialized.
        unsafe { slice::from_raw_parts(start, length) }
    }

    /// The next operand, as a view that must only be read.
    #[inline(always)]
    pub fn operand_matrix<T: Scalar>(&mut self, rows: usize, columns: usize) -> Matrix<'a, T> {
        let (start, length) = self.advance();
        assert_eq!(length, rows * columns);
        // SAFETY: as for `operand`.
        unsafe { Matrix::from_raw(start, rows, columns, rows) }
    }

    /// The first operand, of a routine that takes it in either layout.
    pub fn main_operand<T: Scalar>(&mut self, rows: usize, columns: usize) -> Operand<'a, T> {
        if self.reads_rows {
            self.operand_matrix(columns, rows).transposed()
        } else {
            self.operand_matrix(rows, columns).plain()
        }
    }

    /// The next result, with arbitrary contents.
    #[inline(always)]
    pub fn result<T: Pod>(&mut self) -> &'a mut [T] {
        let (start, length) = self.advance();
        // SAFETY: by the contract of `Plan::run`, the result is valid and aligned and overlaps
        // nothing, and `advance` hands it out once.
        unsafe { slice::from_raw_parts_mut(start, length) }
    }

    /// The next result, as a copy of `source`.
    #[inline(always)]
    pub fn result_from<T: Pod>(&mut self, source: &[T]) -> &'a mut [T] {
        let result = self.result();
        result.copy_from_slice(source);
        result
    }

    /// The next result. Unlike a slice, a view may share its memory with an operand.
    pub fn result_matrix<T: Scalar>(&mut self, rows: usize, columns: usize) -> Matrix<'a, T> {
        let (start, length) = self.advance();
        assert_eq!(length, rows * columns);
        // SAFETY: by the contract of `Plan::run`, the result is valid and aligned.
        unsafe { Matrix::from_raw(start, rows, columns, rows) }
    }

    pub fn result_matrix_from<T: Scalar>(&mut self, source: Operand<T>) -> Matrix<'a, T> {
        let result = self.result_matrix(source.shape().0, source.shape().1);
        self.team.copy(result, source);
        result
    }

    /// Writes the next result, which is LAPACK's status.
    #[inline(always)]
    pub fn set_info(&mut self, info: i32) {
        self.result()[0] = info;
    }
}

/// Hands out the workspace in pieces with arbitrary contents, each on its own cache lines.
///
/// A routine takes all of its pieces in one constructor. Planning calls that too, through
/// [`Scratch::measure`], so the two cannot disagree.
pub(super) struct Scratch<'a> {
    /// `None` while measuring, when every piece is empty.
    start: Option<*mut u8>,
    capacity: usize,
    used: usize,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Scratch<'a> {
    /// # Safety
    /// Nothing else uses these bytes during `'a`.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, capacity: usize) -> Self {
        let used = start.addr().wrapping_neg() % CACHE_LINE;
        Self { start: Some(start), capacity, used, memory: PhantomData }
    }

    /// The workspace that `take` needs, at any alignment.
    pub fn measure<R>(take: impl FnOnce(&mut Self) -> R) -> usize {
        let mut scratch = Self { start: None, capacity: 0, used: 0, memory: PhantomData };
        take(&mut scratch);
        if scratch.used == 0 { 0 } else { scratch.used + CACHE_LINE }
    }

    pub fn slice<T: Pod>(&mut self, length: usize) -> &'a mut [T] {
        let offset = self.used;
        self.used += (length * size_of::<T>()).next_multiple_of(CACHE_LINE);
        let Some(start) = self.start.filter(|_| length > 0) else { return &mut [] };
        assert!(self.used <= self.capacity, "the workspace was measured");
        // SAFETY: the piece is aligned, within the workspace, and handed out once.
        unsafe { slice::from_raw_parts_mut(start.add(offset).cast(), length) }
    }

    pub fn vector<T: Pod>(&mut self, length: usize) -> Vector<'a, T> {
        cells(self.slice(length))
    }

    /// A matrix whose columns start on cache lines, and do not all fall into a few sets of the cache.
    pub fn matrix<T: Scalar>(&mut self, rows: usize, columns: usize) -> Matrix<'a, T> {
        let lines = (rows * size_of::<T>()).div_ceil(CACHE_LINE);
        let stride = (lines + usize::from(lines > 0 && lines.is_multiple_of(8))) * CACHE_LINE
            / size_of::<T>();
        let elements = self.vector(stride * columns);
        if self.start.is_none() {
            return Matrix::empty();
        }
        Matrix::new(elements, stride, columns).block(..rows, ..)
    }
}
