//! Compilation, and `PJRT_Executable` and `PJRT_LoadedExecutable`, which are the same type here.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hlojit::{CompileOptions, HloModule, Result, Signature};

use crate::abi::{self, Attribute, Given, GivenSlice, Lent, Listed, arguments};
use crate::buffer::Description;
use crate::client::Client;
use crate::device::Device;
use crate::error::{invalid, unimplemented};
use crate::layout::Layout;
use crate::memory::MemoryKind;
use crate::{compile_options, element_type, transform};

/// The caller may have several handles to one program.
pub type Executable = Arc<Program>;

pub struct Program {
    pub device: Arc<Device>,
    pub name: String,
    pub outputs: Vec<Arc<Description>>,
    /// Whether some output's sizes are only bounds.
    pub is_dynamic: bool,
    pub lists: Lists,
    pub cost: OnceLock<[Attribute; 3]>,
    /// `None` once the executable is deleted.
    code: Mutex<Option<Arc<Code>>>,
}

pub struct Code {
    pub executable: Arc<dyn hlojit::Executable>,
    /// Few programs are ever described or profiled, so that is done from these on request.
    pub module: HloModule,
    pub options: CompileOptions,
    pub profiled: OnceLock<Result<Arc<dyn hlojit::Executable>>>,
}

arguments!(Source { code: GivenSlice<u8>, format: GivenSlice<u8> });

arguments!(Compile {
    client: Given<Client>,
    source: Given<Source>,
    options: GivenSlice<u8>,
    executable: *const Executable,
});

pub fn compile(arguments: &mut Compile) -> Result<()> {
    // SAFETY: the caller promises the struct.
    unsafe { abi::check_size("PJRT_Program", arguments.source.as_ptr()) }?;
    let (client, source) = (arguments.client.get()?, arguments.source.get()?);
    let format = String::from_utf8_lossy(source.format.get()?);
    if !matches!(&*format, "mlir" | "hlo") {
        return Err(unimplemented(format!("the format must be `mlir` or `hlo`, not `{format}`")));
    }
    let options = compile_options::apply(&client.compile_options, arguments.options.get()?)?;
    let module = HloModule::from_bytes(source.code.get()?, "hlojit")?;
    compile_options::check_device_count(module.replica_count() * module.partition_count())?;

    // A transformed module has lost its kinds of memory.
    let signature = Signature::of(&module);
    let outputs = describe_outputs(&client.device, &signature)?;
    let lists = Lists::new(&signature, &outputs)?;
    let module = transform::apply_all(module)?;
    let dumping = match &client.dump {
        Some(dump) => &options.clone().with_dump(dump.clone()),
        None => &options,
    };
    let executable = hlojit::compile(module.clone(), dumping)?;
    if executable.signature().result_shape() != signature.result_shape() {
        return Err(invalid("a transformation changed the shape of the program's result"));
    }
    arguments.executable = abi::give(Arc::new(Program {
        device: client.device.clone(),
        name: executable.name().into(),
        outputs,
        is_dynamic: signature.outputs().iter().any(|output| !output.shape().is_static()),
        lists,
        cost: OnceLock::new(),
        code: Mutex::new(Some(Arc::new(Code {
            executable,
            module,
            options,
            profiled: OnceLock::new(),
        }))),
    }));
    Ok(())
}

fn describe_outputs(device: &Arc<Device>, signature: &Signature) -> Result<Vec<Arc<Description>>> {
    let result = signature.result_shape();
    let mut arrays = signature.outputs().iter();
    let mut outputs = Vec::new();
    for shape in result.as_tuple().unwrap_or(std::slice::from_ref(result)) {
        let kind = shape.as_array().and_then(|_| arrays.next()?.memory_kind());
        let kind = kind.map(MemoryKind::from_name).transpose()?.unwrap_or_default();
        outputs.push(Description::new(device, kind, shape)?);
    }
    Ok(outputs)
}

impl Program {
    pub fn code(&self) -> Result<Arc<Code>> {
        let code = self.code.lock().unwrap_or_else(PoisonError::into_inner).clone();
        code.ok_or_else(|| invalid("the executable was deleted"))
    }

    /// Frees the code, once the runs that have begun are over.
    pub fn delete(&self) {
        *self.code.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// The signature, in the lists that callers borrow.
pub struct Lists {
    pub output_types: Vec<c_int>,
    output_ranks: Vec<usize>,
    /// Those of all outputs, one after another.
    output_dims: Vec<i64>,
    /// For each output, the address and the length of its memory's kind.
    memory_kinds: (Vec<usize>, Vec<usize>),
    #[expect(clippy::vec_box, reason = "callers read these as lists of pointers")]
    parameter_layouts: Vec<Box<Layout>>,
    #[expect(clippy::vec_box, reason = "callers read these as lists of pointers")]
    output_layouts: Vec<Box<Layout>>,
}

impl Lists {
    fn new(signature: &Signature, outputs: &[Arc<Description>]) -> Result<Self> {
        let mut parameter_layouts = Vec::new();
        for shape in signature.parameter_shapes() {
            element_type::code_of(shape)?;
            parameter_layouts.push(Box::new(Layout::of(shape)));
        }
        let kinds = outputs.iter().map(|output| output.memory.name());
        Ok(Self {
            output_types: outputs.iter().map(|output| output.element_type).collect(),
            output_ranks: outputs.iter().map(|output| output.dims.len()).collect(),
            output_dims: outputs.iter().flat_map(|output| &output.dims).copied().collect(),
            memory_kinds: kinds.map(|kind| (kind.as_ptr().expose_provenance(), kind.len())).unzip(),
            parameter_layouts,
            output_layouts: outputs.iter().map(|output| Box::new(output.layout.clone())).collect(),
        })
    }

    pub fn output_dimensions(&self) -> PerOutput<i64> {
        PerOutput(self.output_ranks.len(), self.output_dims.as_ptr(), self.output_ranks.as_ptr())
    }

    pub fn output_memory_kinds(&self) -> PerOutput<usize> {
        let (addresses, lengths) = &self.memory_kinds;
        PerOutput(addresses.len(), addresses.as_ptr(), lengths.as_ptr())
    }

    pub fn parameter_layouts(&self) -> Listed<Box<Layout>> {
        Listed::new(&self.parameter_layouts)
    }

    pub fn output_layouts(&self) -> Listed<Box<Layout>> {
        Listed::new(&self.output_layouts)
    }
}

/// The number of outputs, their lists, and the length of each list.
#[repr(C)]
pub struct PerOutput<T>(usize, *const T, *const usize);

/// The replica and the partition of the one device.
pub const LOGICAL_IDS: Lent<[c_int; 2]> = Lent::new(&[[0, 0]]);
