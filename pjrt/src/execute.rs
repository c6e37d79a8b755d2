//! Runs an executable on the caller's thread, with donation.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, LazyLock};

use hlojit::{Error, ExecutionInput, Result, RunOptions, ScopedShapedBuffer, Shape, ShapedBuffer};
use smallvec::SmallVec;

use crate::abi::{self, Given, GivenSlice, arguments};
use crate::buffer::{Buffer, Contents, Description, Storage};
use crate::error::invalid;
use crate::event::{self, Event};
use crate::executable::{Executable, Port, Program};
use crate::{ffi, interrupt, profiler, transfer};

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
        done: *mut *const Event,
    }
);

/// The arguments of each device.
type Lists<'a> = [&'a [Given<Buffer>]];

pub fn execute(call: &mut Execute) -> Result<()> {
    let program = call.executable.get()?;
    let (devices, parameters) = (program.assignment.devices.len(), program.parameters.len());
    if call.device_count != devices {
        let given = call.device_count;
        return Err(invalid(format!("the program runs on {devices} device(s), not {given}")));
    }
    if call.argument_count != parameters {
        let given = call.argument_count;
        return Err(invalid(format!(
            "the program takes {parameters} argument(s), but got {given}"
        )));
    }
    let mut arguments = SmallVec::<[_; 8]>::from_elem(&[][..], devices);
    if parameters > 0 {
        // SAFETY: the caller promises the lists.
        let lists = unsafe { call.argument_lists.with_length(devices) }?;
        for (own, list) in arguments.iter_mut().zip(lists) {
            // SAFETY: as above.
            *own = unsafe { list.with_length(parameters) }?;
        }
    }
    let not_donated = match call.options.optional() {
        Some(options) => {
            // SAFETY: the caller promises the struct.
            unsafe { abi::check_size("PJRT_ExecuteOptions", options) }?;
            options.not_donated.get()?
        }
        None => &[],
    };
    let outputs = match program.outputs.len() {
        0 => &[],
        // SAFETY: the caller promises the lists.
        _ => unsafe { call.output_lists.with_length(devices) }.unwrap_or(&[ptr::null_mut()]),
    };
    if outputs.iter().any(|list| list.is_null()) {
        return Err(invalid("there is no room for the outputs"));
    }

    let results = run_until_interrupted(program, &arguments, not_donated)?;
    // SAFETY: the caller promises room for each output of each device, and for their events.
    unsafe {
        give_outputs(program, results, outputs)?;
        if !call.done.is_null() {
            (0..devices).for_each(|device| call.done.add(device).write(event::READY));
        }
    }
    Ok(())
}

/// The result of each device that ran, or the one result of all.
type Results = SmallVec<[ScopedShapedBuffer; 1]>;

/// # Safety
///
/// Each device's list must have room for every output.
unsafe fn give_outputs(
    program: &Program,
    results: Results,
    lists: &[*mut *const Buffer],
) -> Result<()> {
    let give = |device: usize, index: usize, contents: Option<Contents>| {
        let declared = &program.outputs[index].descriptions[device];
        let description = match contents.as_ref().filter(|_| program.is_dynamic) {
            Some(live) => Description::new(
                &declared.device,
                declared.memory,
                live.as_shaped_buffer().on_host_shape(),
            )?,
            None => declared.clone(),
        };
        // SAFETY: the caller promises the room.
        unsafe { lists[device].add(index).write(abi::give(Buffer::new(description, contents))) };
        Ok(())
    };
    if results.is_empty() {
        for device in 0..lists.len() {
            (0..program.outputs.len()).try_for_each(|index| give(device, index, None))?;
        }
    }
    for (runner, result) in results.into_iter().enumerate() {
        for (index, element) in result.into_elements()?.into_iter().enumerate() {
            let contents = Arc::new(Storage::Owned(element));
            if program.assignment.is_replicated {
                give(runner, index, Some(contents))?;
                continue;
            }
            let port = &program.outputs[index].port;
            spread(port, contents, lists.len(), |device, own| give(device, index, Some(own)))?;
        }
    }
    Ok(())
}

/// Gives each device its part of an array that a run for all of them takes or makes.
fn spread(
    port: &Port,
    whole: Contents,
    devices: usize,
    mut give: impl FnMut(usize, Contents) -> Result<()>,
) -> Result<()> {
    match &port.division {
        Some(division) => division
            .part(&whole)?
            .into_iter()
            .enumerate()
            .try_for_each(|(device, own)| give(device, own)),
        None => std::iter::repeat_n(whole, devices)
            .enumerate()
            .try_for_each(|(device, own)| give(device, own)),
    }
}

/// After Ctrl-C there is no result, and the outputs are born deleted. An error would reach Python
/// first, and take the place of its `KeyboardInterrupt`.
fn run_until_interrupted(
    program: &Program,
    arguments: &Lists,
    not_donated: &[i64],
) -> Result<Results> {
    ffi::begin_run();
    let (token, options) = (interrupt::token_for_run(), &program.assignment.devices[0].run_options);
    let options = match token {
        Some(token) => &options.clone().with_cancellation(token.clone()),
        None => options,
    };
    let outcome = profiler::observe(&*program.code()?, options, |code, options| {
        if program.assignment.is_replicated {
            return run_on_each(code, options, arguments).map(Results::from_vec);
        }
        run_once(program, code, options, arguments, not_donated)
            .map(|result| Results::from_buf([result]))
    });
    if outcome.is_err() && token.is_some_and(|token| token.is_cancelled()) {
        interrupt::raise();
        return Ok(Results::new());
    }
    outcome
}

fn of_argument<T>(number: usize, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| Error::new(error.kind(), format!("argument {number}: {error}")))
}

/// Runs replicas or partitions, each on its own arguments. Nothing is donated.
fn run_on_each(
    code: &dyn hlojit::Executable,
    options: &RunOptions,
    arguments: &Lists,
) -> Result<Vec<ScopedShapedBuffer>> {
    let mut held = Vec::new();
    for list in arguments {
        let contents = list.iter().map(|argument| argument.get()?.contents()).enumerate();
        held.push(contents.map(|(number, c)| of_argument(number, c)).collect::<Result<Vec<_>>>()?);
    }
    let parameters = code.signature().parameter_shapes();
    let borrowed = Vec::from_iter(held.iter().map(|contents| borrow_all(contents, parameters)));
    let lists = Vec::from_iter(borrowed.iter().map(Vec::as_slice));
    code.execute_on_streams(&vec![options.clone(); lists.len()], &lists)
}

/// Runs a program for one device, or over a mesh.
fn run_once(
    program: &Program,
    code: &dyn hlojit::Executable,
    options: &RunOptions,
    arguments: &Lists,
    not_donated: &[i64],
) -> Result<ScopedShapedBuffer> {
    let join = |number: usize, port: &Port| match &port.division {
        Some(division) => {
            let buffers = arguments.iter().map(|list| list[number].get());
            division.join(&program.assignment.devices[0], &buffers.collect::<Result<Vec<_>>>()?)
        }
        None => arguments[0][number].get()?.contents(),
    };
    let mut contents = Vec::with_capacity(program.parameters.len());
    let mut not_donated = Cow::Borrowed(not_donated);
    for (number, port) in program.parameters.iter().enumerate() {
        let mut held = of_argument(number, join(number, port))?;
        // JAX compiles for an array's layout only if the array is committed to its device.
        let given = &arguments[0][number].get()?.description;
        if port.division.is_none() && !program.lists.is_parameter_layout(number, &given.layout) {
            held = transfer::reordered(&given.device, held, &port.shape)?;
            not_donated.to_mut().push(number as i64);
        }
        contents.push(held);
    }

    let aliased = code.signature().inputs().iter().filter(|input| input.aliased_output().is_some());
    let mut aliased = aliased.map(|input| input.parameter()).peekable();
    if aliased.peek().is_none() {
        return code.execute(options, &borrow_all(&contents, code.signature().parameter_shapes()));
    }
    let mut is_donated = vec![false; contents.len()];
    aliased.for_each(|number| is_donated[number] = true);
    for &number in not_donated.iter() {
        is_donated.get_mut(number as usize).into_iter().for_each(|flag| *flag = false);
    }
    arguments.iter().try_for_each(|list| check_single_use(list, &is_donated))?;
    run_with_donation(program, code, options, arguments, contents, &is_donated)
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

fn borrow_all<'a>(contents: &'a [Contents], parameters: &[Shape]) -> Vec<&'a ShapedBuffer<'a>> {
    contents
        .iter()
        .zip(parameters)
        .map(|(contents, parameter)| borrow(contents, parameter))
        .collect()
}

/// A donated buffer is deleted. Its memory is reused unless it is another library's, or
/// something else still reads it: a NumPy view, or another run.
fn run_with_donation(
    program: &Program,
    code: &dyn hlojit::Executable,
    options: &RunOptions,
    arguments: &Lists,
    contents: Vec<Contents>,
    is_donated: &[bool],
) -> Result<ScopedShapedBuffer> {
    let (mut owned, mut shared) = (Vec::new(), Vec::new());
    for (number, contents) in contents.into_iter().enumerate() {
        let mut held = Err(contents);
        if is_donated[number] {
            arguments.iter().filter_map(|list| list[number].optional()).for_each(Buffer::delete);
            held = held.or_else(Arc::try_unwrap);
        }
        let (own, other) = match held {
            Ok(Storage::Owned(memory)) => (Some(memory), None),
            Ok(view) => (None, Some(Arc::new(view))),
            Err(contents) => (None, Some(contents)),
        };
        owned.push(own);
        shared.push(other);
    }
    let parameters = code.signature().parameter_shapes();
    let mut inputs = Vec::with_capacity(parameters.len());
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
            if let Some(contents) = left.filter(|_| is_donated[number]) {
                let restore = |device: usize, own| {
                    arguments[device][number].get().map(|buffer| buffer.restore(own))
                };
                spread(&program.parameters[number], contents, arguments.len(), restore)?;
            }
        }
    }
    Ok(outcome?.into_result())
}
