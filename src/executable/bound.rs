//! An executable with some of its arguments given once.

use std::fmt;
use std::sync::Arc;

use super::execution::{self, check_donations};
use super::frame::Frame;
use super::signature::wrong_count;
use super::{Executable, InputInfo, RunOptions, Signature};
use crate::device::{ArrayView, ArrayViewMut, ScopedShapedBuffer, TransferManager, non_null};
use crate::error::{Error, Result, ensure};
use crate::formats::arrays::NamedArray;

/// An executable with its run options and any of its inputs bound, so that each call passes the rest.
///
/// ```
/// use hlojit::{ArrayView, ArrayViewMut, BoundExecutable, CompileOptions, HloModule};
///
/// let text = "ENTRY e { gain = f32[2] parameter(0)  x = f32[2] parameter(1)  y = multiply(gain, x) }";
/// let mut model = BoundExecutable::new(hlojit::compile(HloModule::parse(text)?, &CompileOptions::new())?);
/// model.bind("gain", ArrayView::vector(&[2.0f32, 3.0]))?;
///
/// let mut y = [0.0f32; 2];
/// model.call_into(&[ArrayView::vector(&[10.0f32, 10.0])], &mut [ArrayViewMut::vector(&mut y)])?;
/// assert_eq!(y, [20.0, 30.0]);
/// # Ok::<(), hlojit::Error>(())
/// ```
///
/// Bound arrays are used where they lie, and must outlive it:
///
/// ```compile_fail,E0505
/// # fn f(executable: std::sync::Arc<dyn hlojit::Executable>) -> hlojit::Result<()> {
/// let weights = vec![1.0f32; 4];
/// let mut model = hlojit::BoundExecutable::new(executable);
/// model.bind("weights", hlojit::ArrayView::vector(&weights))?;
/// drop(weights);
/// model.call(&[])?;
/// # Ok(()) }
/// ```
pub struct BoundExecutable<'a> {
    executable: Arc<dyn Executable>,
    options: RunOptions,
    /// For each input.
    bound: Vec<Option<BoundArray<'a>>>,
    frame: Frame,
}

enum BoundArray<'a> {
    Borrowed(ArrayView<'a>),
    Owned(ScopedShapedBuffer),
}

impl<'a> BoundExecutable<'a> {
    /// Binds nothing yet, and runs with the default options.
    pub fn new(executable: Arc<dyn Executable>) -> Self {
        Self::with_options(executable, RunOptions::new())
    }

    /// Binds nothing yet, and runs with `options`.
    pub fn with_options(executable: Arc<dyn Executable>, options: RunOptions) -> Self {
        let bound = executable.signature().inputs().iter().map(|_| None).collect();
        Self { frame: Frame::new(executable.signature()), executable, options, bound }
    }

    /// Binds the input that `name` matches, by the rule of [`Signature::match_names`].
    pub fn bind(&mut self, name: &str, array: ArrayView<'a>) -> Result<()> {
        let signature = self.executable.signature();
        let sources = signature.match_by_name(&[Some(name)])?;
        let number = sources.iter().position(Option::is_some).ok_or_else(|| {
            let names = signature.list(0..sources.len());
            Error::not_found(format!("`{name}` matches none of the arguments {names}"))
        })?;
        self.bind_input(number, array)
    }

    /// Binds each array of a checkpoint to the input that its name matches, without a copy.
    ///
    /// Returns the arrays that match none. If it fails, nothing is bound.
    pub fn bind_arrays(&mut self, arrays: &'a [NamedArray]) -> Result<Vec<&'a NamedArray>> {
        let signature = self.executable.signature();
        let names: Vec<_> = arrays.iter().map(NamedArray::name).collect();
        let mut unused: Vec<_> = arrays.iter().map(Some).collect();
        let mut matched = Vec::new();
        for (number, source) in signature.match_by_name(&names)?.into_iter().enumerate() {
            if let Some(array) = source.and_then(|position| unused[position].take()) {
                matched
                    .push((number, self.adapt(number, signature.view_as_input(number, array)?)?));
            }
        }
        matched.into_iter().for_each(|(number, array)| self.bound[number] = Some(array));
        Ok(unused.into_iter().flatten().collect())
    }

    /// Binds the input `number`. An array in another layout than the input's is copied, once.
    pub fn bind_input(&mut self, number: usize, array: ArrayView<'a>) -> Result<()> {
        self.bound[number] = Some(self.adapt(number, array)?);
        Ok(())
    }

    /// Copies the arrays that are borrowed, so that their memory is no longer needed.
    pub fn into_owned(mut self) -> Result<BoundExecutable<'static>> {
        let arrays = std::mem::take(&mut self.bound);
        let own = |(number, array)| match array {
            Some(BoundArray::Borrowed(view)) => self.copy(number, view).map(Some),
            Some(BoundArray::Owned(buffer)) => Ok(Some(BoundArray::Owned(buffer))),
            None => Ok(None),
        };
        let bound = arrays.into_iter().enumerate().map(own).collect::<Result<_>>()?;
        let Self { executable, options, frame, .. } = self;
        Ok(BoundExecutable { executable, options, bound, frame })
    }

    /// The whole signature, bound inputs included.
    pub fn signature(&self) -> &Signature {
        self.executable.signature()
    }

    /// The inputs that a call passes, in order.
    pub fn unbound_inputs(&self) -> impl Iterator<Item = &InputInfo> {
        let inputs = self.signature().inputs().iter().zip(&self.bound);
        inputs.filter(|(_, bound)| bound.is_none()).map(|(input, _)| input)
    }

    /// Runs on an array for each unbound input, and returns a new result.
    pub fn call(&self, arguments: &[ArrayView<'_>]) -> Result<ScopedShapedBuffer> {
        execution::call(&*self.executable, &self.options, merge(&self.bound, arguments)?)
    }

    /// Runs on an array for each unbound input, and writes each output into the caller's memory.
    ///
    /// It keeps its scratch memory, so that on the JIT only the first call allocates. Each of
    /// `results` must have its output's shape and layout, or room for the bound of a dynamic one.
    pub fn call_into(
        &mut self,
        arguments: &[ArrayView<'_>],
        results: &mut [ArrayViewMut<'_>],
    ) -> Result<()> {
        let Self { executable, options, bound, frame } = self;
        let signature = executable.signature();
        options.wait_for_stream();
        options.check(executable.common().topology)?;
        check_donations(signature, |_| false)?;
        check_results(signature, results)?;
        for (number, view) in merge(bound, arguments)?.enumerate() {
            frame.set_view(signature, options, number, &view?)?;
        }
        frame.reserve_arena(executable.scratch_bytes(), options)?;
        for (output, result) in signature.outputs().iter().zip(results.iter_mut()) {
            let memory = match result.bytes {
                [] => non_null(std::ptr::null_mut()),
                _ => result.bytes.as_mut_ptr(),
            };
            // SAFETY: the inputs are set, and the memory is checked and borrowed exclusively.
            unsafe { frame.set_output(signature, output, memory) };
        }
        // SAFETY: every pointer is set, and what it points to is still borrowed.
        unsafe { frame.launch(&**executable, options) }?;
        for (output, result) in signature.outputs().iter().zip(results) {
            if !output.shape().is_static() {
                result.shape = frame.live_shape(output)?;
            }
        }
        Ok(())
    }

    fn adapt(&self, number: usize, array: ArrayView<'a>) -> Result<BoundArray<'a>> {
        self.signature().check_input(number, array.shape())?;
        let shape = self.signature().inputs()[number].shape();
        let is_usable = shape.is_static() && shape.has_same_order(array.shape());
        if is_usable { Ok(BoundArray::Borrowed(array)) } else { self.copy(number, array) }
    }

    fn copy(&self, number: usize, array: ArrayView<'_>) -> Result<BoundArray<'static>> {
        let shape = self.signature().inputs()[number].shape().clone().into();
        let (allocator, device) = (self.options.allocator(), self.options.device_ordinal());
        let mut buffer =
            TransferManager.allocate_scoped_shaped_buffer(&shape, allocator, device)?;
        TransferManager.transfer_arrays_to_device(&[array], &mut buffer)?;
        Ok(BoundArray::Owned(buffer))
    }
}

impl fmt::Debug for BoundExecutable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unbound: Vec<_> = self.unbound_inputs().map(InputInfo::name).collect();
        write!(f, "BoundExecutable({}, unbound: {unbound:?})", self.executable.name())
    }
}

/// An array for each input: the bound one, or else the next of `arguments`.
fn merge<'a>(
    bound: &'a [Option<BoundArray<'a>>],
    arguments: &'a [ArrayView<'a>],
) -> Result<impl Iterator<Item = Result<ArrayView<'a>>>> {
    let unbound = bound.iter().filter(|array| array.is_none()).count();
    if unbound != arguments.len() {
        return Err(wrong_count(unbound, arguments.len()).context("besides what is bound"));
    }
    let mut arguments = arguments.iter();
    Ok(bound.iter().filter_map(move |array| match array {
        Some(BoundArray::Borrowed(view)) => Some(Ok(view.clone())),
        Some(BoundArray::Owned(buffer)) => Some(buffer.array(&[])),
        None => arguments.next().cloned().map(Ok),
    }))
}

fn check_results(signature: &Signature, results: &[ArrayViewMut<'_>]) -> Result<()> {
    let (needed, given) = (signature.outputs().len(), results.len());
    ensure!(needed == given, "the module gives {needed} arrays, but there is room for {given}");
    for (number, (output, result)) in signature.outputs().iter().zip(results).enumerate() {
        let (name, needed, given) = (output.name(), output.shape(), &result.shape);
        ensure!(
            needed.admits(given) && needed.has_same_order(given),
            "result {number} ({name}) is {needed:#}, but its memory is for {given:#}"
        );
        ensure!(
            result.bytes.len() >= needed.byte_size(),
            "result {number} ({name}) needs room for its bound, {needed}"
        );
    }
    Ok(())
}
