//! Compilation, and `PJRT_Executable` and `PJRT_LoadedExecutable`, which are the same type here.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, PoisonError};

use hlojit::{ArrayShape, HloModule, Result, Shape};

use crate::abi::{self, Given, GivenSlice, Lent, arguments};
use crate::buffer::dims_of;
use crate::client::{Client, Device};
use crate::error::{invalid, unimplemented};
use crate::{element_type, memory};

/// The API's size for one that is not known.
pub const UNKNOWN_SIZE: i64 = -1;

/// The caller may have several handles to one program.
pub type Executable = Arc<Program>;

pub struct Program {
    pub device: Arc<Device>,
    pub name: String,
    pub output_types: Vec<c_int>,
    output_ranks: Vec<usize>,
    /// Those of all outputs, one after another.
    output_dims: Vec<i64>,
    /// For each output, the address and the length of its memory's kind.
    memory_kinds: (Vec<usize>, Vec<usize>),
    /// `None` once the executable is deleted.
    code: Mutex<Option<Arc<dyn hlojit::Executable>>>,
}

arguments!(Source { code: GivenSlice<u8>, format: GivenSlice<u8> });

arguments!(Compile {
    client: Given<Client>,
    source: Given<Source>,
    _options: GivenSlice<u8>,
    executable: *const Executable,
});

/// The options are XLA's, and mean nothing here.
pub fn compile(arguments: &mut Compile) -> Result<()> {
    // SAFETY: the caller promises the struct.
    unsafe { abi::check_size("PJRT_Program", arguments.source.as_ptr()) }?;
    let (device, source) = (&arguments.client.get()?.device, arguments.source.get()?);
    let format = String::from_utf8_lossy(source.format.get()?);
    if !matches!(&*format, "mlir" | "hlo") {
        return Err(unimplemented(format!("the format must be `mlir` or `hlo`, not `{format}`")));
    }
    let module = HloModule::from_bytes(source.code.get()?, "hlojit")?;
    let devices = module.replica_count() * module.partition_count();
    if devices > 1 {
        return Err(unimplemented(format!("the program is for {devices} devices; hlojit has one")));
    }
    let code = hlojit::compile(module, &device.compile_options)?;
    arguments.executable = abi::give(Arc::new(Program::new(device, code)?));
    Ok(())
}

impl Program {
    fn new(device: &Arc<Device>, code: Arc<dyn hlojit::Executable>) -> Result<Self> {
        let (parameters, result) =
            (code.signature().parameter_shapes(), code.signature().result_shape());
        let outputs = result.as_tuple().unwrap_or(std::slice::from_ref(result));
        for shape in parameters.iter().chain(outputs) {
            element_type::code_of(shape)?;
            if !shape.leaves().all(is_row_major) {
                return Err(unimplemented(format!("a PJRT buffer is row-major, unlike {shape:#}")));
            }
        }
        let rank = |shape: &Shape| dims_of(shape).count();
        let kind = memory::KIND.as_ptr().expose_provenance();
        Ok(Self {
            device: device.clone(),
            name: code.name().into(),
            output_types: outputs.iter().map(element_type::code_of).collect::<Result<_>>()?,
            output_ranks: outputs.iter().map(rank).collect(),
            output_dims: outputs.iter().flat_map(dims_of).collect(),
            memory_kinds: (vec![kind; outputs.len()], vec![memory::KIND.len(); outputs.len()]),
            code: Mutex::new(Some(code)),
        })
    }

    pub fn code(&self) -> Result<Arc<dyn hlojit::Executable>> {
        let code = self.code.lock().unwrap_or_else(PoisonError::into_inner).clone();
        code.ok_or_else(|| invalid("the executable was deleted"))
    }

    /// Frees the code, once the runs that have begun are over.
    pub fn delete(&self) {
        *self.code.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub fn output_dimensions(&self) -> PerOutput<i64> {
        PerOutput(self.output_ranks.len(), self.output_dims.as_ptr(), self.output_ranks.as_ptr())
    }

    pub fn output_memory_kinds(&self) -> PerOutput<usize> {
        let (addresses, lengths) = &self.memory_kinds;
        PerOutput(addresses.len(), addresses.as_ptr(), lengths.as_ptr())
    }
}

fn is_row_major(array: &ArrayShape) -> bool {
    array.minor_to_major().into_iter().rev().eq(0..array.rank())
}

/// The number of outputs, their lists, and the length of each list.
#[repr(C)]
pub struct PerOutput<T>(usize, *const T, *const usize);

/// The replica and the partition of the one device.
pub const LOGICAL_IDS: Lent<[c_int; 2]> = Lent::new(&[[0, 0]]);

/// The answer of `PJRT_Executable_GetCompiledMemoryStats`, in bytes.
#[repr(C)]
#[derive(Default)]
pub struct MemoryUse {
    code: i64,
    arguments: i64,
    outputs: i64,
    aliased: i64,
    scratch: i64,
    _on_the_host: [i64; 5],
    peak: i64,
    total: i64,
    _allocations: [i64; 3],
}

pub fn memory_use(executable: &Executable) -> Result<MemoryUse> {
    fn bytes<'a>(arrays: impl Iterator<Item = &'a ArrayShape>) -> i64 {
        arrays.fold(0, |sum: i64, array| sum.saturating_add(array.byte_size() as i64))
    }
    let code = executable.code()?;
    let (inputs, outputs) = (code.signature().inputs(), code.signature().outputs());
    let aliased = outputs.iter().filter(|output| output.aliased_input().is_some());
    let aliased = bytes(aliased.map(|output| output.shape()));
    let arguments = bytes(inputs.iter().map(|input| input.shape()));
    let outputs = bytes(outputs.iter().map(|output| output.shape()));
    let scratch = code.scratch_bytes() as i64;
    let total = arguments.saturating_add(outputs - aliased).saturating_add(scratch);
    let (code, peak) = (UNKNOWN_SIZE, total);
    Ok(MemoryUse { code, arguments, outputs, aliased, scratch, peak, total, ..Default::default() })
}
