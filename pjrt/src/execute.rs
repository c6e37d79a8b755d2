//! Runs an executable on the caller's thread, with donation.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, LazyLock};

use hlojit::{ExecutionInput, Result, RunOptions, ScopedShapedBuffer, Shape, ShapedBuffer};

use crate::abi::{self, Given, GivenSlice, arguments};
use crate::buffer::{Buffer, Contents, Description, Storage};
use crate::error::invalid;
use crate::event::{self, Event};
use crate::executable::{Executable, Program};
use crate::{ffi, interrupt, profiler};

arguments!(Options {
    _send_and_receive: [*const c_void; 4],
    _launch_id: c_int,
    not_donated: GivenSlice<i64>,
});

arguments!(
    /// Each list has an entry for each device.
    Execute {
        executable: Given<Executable>,
        options: Given<Options>,
        argument_lists: Given<Given<Given<Buffer>>>,
        device_count: usize,
        argument_count: usize,
        output_lists: Given<*mut *const Buffer>,
        done: Option<&'static mut *const Event>,
    }
);

pub fn execute(call: &mut Execute) -> Result<()> {
    let program = call.executable.get()?;
    if call.device_count != 1 {
        return Err(invalid(format!("hlojit has one device, not {}", call.device_count)));
    }
    let arguments = match call.argument_count {
        0 => &[],
        // SAFETY: the caller promises the list.
        count => unsafe { call.argument_lists.get()?.with_length(count) }?,
    };
    let not_donated = match call.options.optional() {
        Some(options) => {
            // SAFETY: the caller promises the struct.
            unsafe { abi::check_size("PJRT_ExecuteOptions", options) }?;
            options.not_donated.get()?
        }
        None => &[],
    };
    let outputs = call.output_lists.optional().copied().unwrap_or_default();
    if outputs.is_null() && !program.outputs.is_empty() {
        return Err(invalid("there is no room for the outputs"));
    }

    let result = run_until_interrupted(program, arguments, not_donated)?;
    let mut elements =
        result.map(ScopedShapedBuffer::into_elements).transpose()?.map(Vec::into_iter);
    for (index, output) in program.outputs.iter().enumerate() {
        let element = elements.as_mut().and_then(Iterator::next);
        let description = match element.as_ref().filter(|_| program.is_dynamic) {
            Some(live) => Description::new(&output.device, output.memory, live.on_host_shape())?,
            None => output.clone(),
        };
        let buffer = abi::give(Buffer::new(description, element.map(Storage::Owned)));
        // SAFETY: the caller promises room for each output.
        unsafe { outputs.add(index).write(buffer) };
    }
    if let Some(done) = &mut call.done {
        **done = event::READY;
    }
    Ok(())
}

/// After Ctrl-C there is no result, and the outputs are born deleted. An error would reach Python
/// first, and take the place of its `KeyboardInterrupt`.
fn run_until_interrupted(
    program: &Program,
    arguments: &[Given<Buffer>],
    not_donated: &[i64],
) -> Result<Option<ScopedShapedBuffer>> {
    ffi::begin_run();
    let token = interrupt::token_for_run();
    let options = match token {
        Some(token) => &program.device.run_options.clone().with_cancellation(token.clone()),
        None => &program.device.run_options,
    };
    let outcome = profiler::observe(&*program.code()?, options, |code, options| {
        run(code, options, arguments, not_donated)
    });
    if outcome.is_err() && token.is_some_and(|token| token.is_cancelled()) {
        interrupt::raise();
        return Ok(None);
    }
    outcome.map(Some)
}

fn run(
    code: &dyn hlojit::Executable,
    options: &RunOptions,
    arguments: &[Given<Buffer>],
    not_donated: &[i64],
) -> Result<ScopedShapedBuffer> {
    let parameters = code.signature().parameter_shapes();
    if arguments.len() != parameters.len() {
        let (needed, given) = (parameters.len(), arguments.len());
        return Err(invalid(format!("the program takes {needed} argument(s), but got {given}")));
    }
    let mut contents = Vec::with_capacity(arguments.len());
    for (number, argument) in arguments.iter().enumerate() {
        let held = argument.get().and_then(Buffer::contents);
        contents.push(held.map_err(|error| invalid(format!("argument {number}: {error}")))?);
    }

    let aliased = code.signature().inputs().iter().filter(|input| input.aliased_output().is_some());
    let mut aliased = aliased.map(|input| input.parameter()).peekable();
    if aliased.peek().is_none() {
        let borrowed = Vec::from_iter(contents.iter().zip(parameters).map(|(c, p)| borrow(c, p)));
        return code.execute(options, &borrowed);
    }
    let mut is_donated = vec![false; arguments.len()];
    aliased.for_each(|number| is_donated[number] = true);
    for &number in not_donated {
        is_donated.get_mut(number as usize).into_iter().for_each(|flag| *flag = false);
    }
    check_single_use(arguments, &is_donated)?;
    run_with_donation(code, options, arguments, contents, &is_donated)
}

/// A donated buffer may be no other argument.
fn check_single_use(arguments: &[Given<Buffer>], is_donated: &[bool]) -> Result<()> {
    // Most calls are spared the map.
    let mut addresses = Vec::from_iter(arguments.iter().map(Given::as_ptr));
    addresses.sort_unstable();
    if !addresses.windows(2).any(|pair| pair[0] == pair[1]) {
        return Ok(());
    }
    let mut first_uses = HashMap::new();
    for (number, argument) in arguments.iter().enumerate() {
        let first = *first_uses.entry(argument.as_ptr()).or_insert(number);
        if first != number && (is_donated[first] || is_donated[number]) {
            return Err(invalid(format!(
                "arguments {first} and {number} are the same buffer, which is donated; \
                 a call cannot donate a buffer twice, or both donate and read it"
            )));
        }
    }
    Ok(())
}

/// JAX passes an empty array for a token.
fn borrow<'a>(contents: &'a Contents, parameter: &Shape) -> &'a ShapedBuffer<'a> {
    static TOKEN: LazyLock<ShapedBuffer> = LazyLock::new(|| ShapedBuffer::new(&Shape::Token, 0));
    if matches!(parameter, Shape::Token) { &TOKEN } else { contents.as_shaped_buffer() }
}

/// A donated buffer is deleted. Its memory is reused unless it is another library's, or
/// something else still reads it: a NumPy view, or another run.
fn run_with_donation(
    code: &dyn hlojit::Executable,
    options: &RunOptions,
    arguments: &[Given<Buffer>],
    contents: Vec<Contents>,
    is_donated: &[bool],
) -> Result<ScopedShapedBuffer> {
    let donor = |number: usize| arguments[number].optional().filter(|_| is_donated[number]);
    let (mut owned, shared): (Vec<_>, Vec<_>) = (contents.into_iter().enumerate())
        .map(|(number, contents)| match donor(number) {
            Some(buffer) => {
                buffer.delete();
                match Arc::try_unwrap(contents) {
                    Ok(Storage::Owned(memory)) => (Some(memory), None),
                    Ok(viewed) => (None, Some(Arc::new(viewed))),
                    Err(held) => (None, Some(held)),
                }
            }
            None => (None, Some(contents)),
        })
        .unzip();
    let parameters = code.signature().parameter_shapes();
    let mut inputs = Vec::with_capacity(arguments.len());
    for ((owned, shared), parameter) in owned.drain(..).zip(&shared).zip(parameters) {
        inputs.extend(owned.map(ExecutionInput::donated));
        inputs
            .extend(shared.as_ref().map(|held| ExecutionInput::borrowed(borrow(held, parameter))));
    }

    let outcome = code.execute_with_donation(options, &mut inputs);
    if outcome.is_err() {
        // What the run has not consumed goes back to its buffer.
        for (number, input) in inputs.iter_mut().enumerate() {
            let unused = input.take_donated(&[]).ok().map(Storage::Owned);
            let left = unused.map(Arc::new).or_else(|| shared[number].clone());
            if let (Some(buffer), Some(contents)) = (donor(number), left) {
                buffer.restore(contents);
            }
        }
    }
    Ok(outcome?.into_result())
}
