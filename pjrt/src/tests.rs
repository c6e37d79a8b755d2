//! Calls through the function table that JAX never makes: wrong ones, and those of other callers.
//!
//! Structs are written as machine words, apart from the declarations under test.

use std::ptr;

use hlojit::{Error, ErrorKind, Result};

use crate::abi::{self, Header};
use crate::error::Status;
use crate::table::{NAMES, api};

const S16: usize = 3;
const F32: usize = 11;

fn address<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).cast::<u8>().expose_provenance()
}

fn outcome(status: *mut Status) -> Result<()> {
    // SAFETY: the status is null, or is ours until it is destroyed.
    unsafe {
        let error = status.as_ref().map(|status| status.error.clone());
        (api().destroy_error)([24, 0, status.expose_provenance()].as_mut_ptr().cast());
        error.map_or(Ok(()), Err)
    }
}

/// Gives the fields after the call, which says that its struct has `size` bytes.
fn call_with_size(name: &str, size: usize, fields: &[usize]) -> Result<Vec<usize>> {
    let slot = api().slots[NAMES.iter().position(|known| *known == name).unwrap()];
    let mut words = [&[size, 0], fields].concat();
    // SAFETY: each test fills in the call's struct.
    outcome(unsafe { slot(words.as_mut_ptr().cast()) }).map(|()| words.split_off(2))
}

fn call(name: &str, fields: &[usize]) -> Result<Vec<usize>> {
    call_with_size(name, 16 + size_of_val(fields), fields)
}

fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error: Error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
}

struct Client(usize);

impl Client {
    fn new() -> Self {
        Self(call("Client_Create", &[0; 7]).unwrap()[6])
    }

    fn upload<T>(&self, code: usize, dims: &[i64], strides: &[i64], data: &[T]) -> Result<usize> {
        let array =
            [address(data), code, address(dims), dims.len(), address(strides), strides.len()];
        Ok(call("Client_BufferFromHostBuffer", &[&[self.0], &array[..], &[0; 6]].concat())?[12])
    }

    fn compile(&self, text: &str) -> Result<usize> {
        let program = [48, 0, address(text), text.len(), address("hlo"), 3];
        Ok(call("Client_Compile", &[self.0, address(&program), 0, 0, 0])?[4])
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        call("Client_Destroy", &[self.0]).unwrap();
    }
}

/// Runs a program that has one output.
fn execute(executable: usize, arguments: &[usize], not_donated: &[i64]) -> Result<usize> {
    let options = [72, 0, 0, 0, 0, 0, 0, address(not_donated), not_donated.len()];
    let mut output = 0;
    let lists = [address(arguments), (&raw mut output).expose_provenance()];
    let inputs = [address(&lists[0]), 1, arguments.len()];
    let fields = [&[executable, address(&options)], &inputs[..], &[address(&lists[1]), 0]].concat();
    call("LoadedExecutable_Execute", &fields)?;
    Ok(output)
}

fn download<T: Default + Copy, const N: usize>(buffer: usize, layout: usize) -> Result<[T; N]> {
    let mut elements = [T::default(); N];
    let target = elements.as_mut_ptr().expose_provenance();
    call("Buffer_ToHostBuffer", &[buffer, layout, target, size_of_val(&elements), 0])?;
    Ok(elements)
}

fn floats<const N: usize>(buffer: usize) -> [f32; N] {
    download(buffer, 0).unwrap()
}

fn is_deleted(buffer: usize) -> bool {
    call("Buffer_IsDeleted", &[buffer, 0]).unwrap()[1] == 1
}

const DOUBLE_IN_PLACE: &str = "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
    ENTRY e { x = f32[2] parameter(0)  ROOT y = f32[2] add(x, x) }";

#[test]
fn the_table_has_every_slot_and_an_unbuilt_one_says_so() {
    assert_eq!(size_of_val(api()), 40 + 138 * 8);
    assert_fails(call("Client_DmaMap", &[0; 3]), ErrorKind::Unimplemented, "PJRT_Client_DmaMap");
}

#[test]
fn a_struct_may_be_longer_than_ours_but_not_shorter() {
    let client = Client::new();
    assert_eq!(call("Client_Devices", &[client.0, 0, 0, 77]).unwrap()[2..], [1, 77]);
    let short = call_with_size("Client_Devices", 32, &[client.0, 0]);
    assert_fails(short, ErrorKind::InvalidArgument, "struct_size is 32, but must be at least 40");
    // The padding after a last `int` does not count.
    assert!(call_with_size("Client_ProcessIndex", 28, &[client.0, 0]).is_ok());
}

#[test]
fn null_is_an_error_in_every_call() {
    for (slot, name) in api().slots.iter().zip(NAMES) {
        // SAFETY: null is allowed.
        assert!(outcome(unsafe { slot(ptr::null_mut()) }).is_err(), "{name}");
    }
    assert_fails(call("Buffer_Dimensions", &[0; 3]), ErrorKind::InvalidArgument, "null");
    assert!(call("Buffer_Destroy", &[0]).is_ok());
}

#[test]
fn a_panic_becomes_an_error() {
    let mut header = Header::of::<Header>();
    let body = |_: &mut Header| panic!("oops");
    // SAFETY: the struct is the body's.
    let status = unsafe { abi::call("PJRT_Test", (&raw mut header).cast(), body) };
    assert_fails(outcome(status), ErrorKind::Internal, "PJRT_Test panicked: oops");
}

#[test]
fn a_wrong_option_is_named() {
    let option = [56, 0, address("threads"), 7, 0, address("many"), 4];
    let created = call("Client_Create", &[address(&option), 1, 0, 0, 0, 0, 0]);
    assert_fails(created, ErrorKind::InvalidArgument, "`threads`");
}

#[test]
fn wrong_arrays_are_refused() {
    let (client, data) = (Client::new(), [0f32; 4]);
    assert_fails(client.upload(F32, &[-4], &[], &data), ErrorKind::InvalidArgument, "negative");
    assert_fails(client.upload(F32, &[2, 2], &[4], &data), ErrorKind::InvalidArgument, "strides");
    assert_fails(client.upload(30, &[4], &[], &data), ErrorKind::Unimplemented, "Type 30");
    let huge = client.upload(F32, &[1 << 40, 1 << 40], &[0, 0], &data);
    assert_eq!(huge.unwrap_err().kind(), ErrorKind::ResourceExhausted);
    let buffer = client.upload(F32, &[4], &[], &data).unwrap();
    assert_fails(download::<f32, 3>(buffer, 0), ErrorKind::InvalidArgument, "room for 12");
}

#[test]
fn a_buffer_is_read_in_the_hosts_layout() {
    let client = Client::new();
    let buffer = client.upload(S16, &[2, 3], &[], &[1i16, 2, 3, 4, 5, 6]).unwrap();
    let read = |list: [i64; 2], kind| {
        download::<i16, 6>(buffer, address(&[0, 0, 0, 0, address(&list), 2, 0, 0, 0, kind]))
    };
    assert_eq!(read([0, 1], 0).unwrap(), [1, 4, 2, 5, 3, 6]);
    assert_eq!(read([2, 4], 1).unwrap(), [1, 4, 2, 5, 3, 6]);
    assert_fails(read([1, 1], 0), ErrorKind::InvalidArgument, "not an order");
    assert_fails(read([12, 4], 1), ErrorKind::Unimplemented, "gaps");
    assert_eq!(call("Buffer_ToHostBuffer", &[buffer, 0, 0, 0, 0]).unwrap()[3], 12);
}

#[test]
fn a_buffer_keeps_the_layout_that_it_was_made_with() {
    let (client, data, dims, order) = (Client::new(), [1i16, 2, 3, 4, 5, 6], [2i64, 3], [0i64, 1]);
    let layout = [0, 0, 0, 0, address(&order), 2, 0, 0, 0, 0];
    let array = [client.0, address(&data), S16, address(&dims), 2, 0, 0];
    let fields = [&array[..], &[0, 0, 0, address(&layout), 0, 0]].concat();
    let buffer = call("Client_BufferFromHostBuffer", &fields).unwrap()[12];
    assert_eq!(download::<i16, 6>(buffer, 0).unwrap(), [1, 4, 2, 5, 3, 6]);

    let by_rows = client.compile("ENTRY e { ROOT x = s16[2,3]{1,0} parameter(0) }").unwrap();
    assert_eq!(download::<i16, 6>(execute(by_rows, &[buffer], &[]).unwrap(), 0).unwrap(), data);
}

#[test]
fn what_buffers_cannot_hold_is_refused_at_compile_time() {
    let client = Client::new();
    let compiled = client.compile("ENTRY e { ROOT x = (f32[2], f32[2]) parameter(0) }");
    assert_fails(compiled, ErrorKind::Unimplemented, "a PJRT buffer");
}

#[test]
fn an_argument_is_donated_unless_the_call_keeps_it_or_is_refused() {
    let client = Client::new();
    let executable = client.compile(DOUBLE_IN_PLACE).unwrap();
    let wrong = client.upload(F32, &[1], &[], &[5f32]).unwrap();
    assert_fails(execute(executable, &[wrong], &[]), ErrorKind::InvalidArgument, "Shape mismatch");
    assert_eq!(floats(wrong), [5f32]);

    let x = client.upload(F32, &[2], &[], &[1f32, 2.0]).unwrap();
    assert_eq!(floats(execute(executable, &[x], &[0]).unwrap()), [2f32, 4.0]);
    assert!(!is_deleted(x));
    assert_eq!(floats(execute(executable, &[x], &[]).unwrap()), [2f32, 4.0]);
    assert!(is_deleted(x));
    assert_fails(execute(executable, &[x], &[]), ErrorKind::InvalidArgument, "deleted or donated");
    let ready = call("Buffer_ReadyEvent", &[x, 0]).unwrap()[1];
    assert_fails(call("Event_Await", &[ready]), ErrorKind::InvalidArgument, "deleted or donated");
}

#[test]
fn a_deleted_executable_does_not_run_and_objects_outlive_their_client() {
    let client = Client::new();
    let executable = client.compile(DOUBLE_IN_PLACE).unwrap();
    let x = client.upload(F32, &[2], &[], &[1f32, 2.0]).unwrap();
    drop(client);
    let y = execute(executable, &[x], &[]).unwrap();
    call("LoadedExecutable_Delete", &[executable]).unwrap();
    assert_fails(execute(executable, &[y], &[]), ErrorKind::InvalidArgument, "was deleted");
    assert_eq!(floats(y), [2f32, 4.0]);
}
