//! `PJRT_Client`, and its one device.

use std::ffi::{c_int, c_void};
use std::str::FromStr;
use std::sync::Arc;

use hlojit::{CompileOptions, DumpOptions, Result, RunOptions};

use crate::abi::{self, Attribute, Given, GivenSlice, Lent, NamedValue, arguments};
use crate::allocator::CountingAllocator;
use crate::callback;
use crate::error::invalid;
use crate::memory::Memory;

pub const PLATFORM: &str = "hlojit";
pub const VERSION: &str = concat!("hlojit ", env!("CARGO_PKG_VERSION"));

pub struct Client {
    pub device: Arc<Device>,
}

/// Also serves as its own description and, since that comes first, as its memory.
#[repr(C)]
pub struct Device {
    _memory: Memory,
    /// The device's address, for the lists of devices and of memories to point to.
    this: usize,
    pub allocator: Arc<CountingAllocator>,
    pub compile_options: CompileOptions,
    pub run_options: RunOptions,
}

impl Device {
    pub fn handle(&self) -> *const Self {
        self
    }

    pub fn as_list(&self) -> Lent<usize> {
        Lent::new(std::slice::from_ref(&self.this))
    }
}

arguments!(PluginAttributes { attributes: Lent<Attribute> });

pub fn plugin_attributes(arguments: &mut PluginAttributes) -> Result<()> {
    /// Callers write their StableHLO for this version, which the bytecode reader is tested with.
    static ATTRIBUTES: [Attribute; 1] =
        [Attribute::integers("stablehlo_current_version", &[1, 13, 7])];
    arguments.attributes = Lent::new(&ATTRIBUTES);
    Ok(())
}

arguments!(Create {
    options: GivenSlice<NamedValue>,
    _key_value_store: [*const c_void; 4],
    client: *const Client,
});

pub fn create(arguments: &mut Create) -> Result<()> {
    let mut compile_options = CompileOptions::new().with_custom_calls(callback::custom_calls());
    for option in arguments.options.get()? {
        compile_options = match option.name.get()? {
            b"threads" => compile_options.with_threads(parsed(option)?),
            b"strict" => compile_options.with_strict(parsed(option)?),
            b"dump_to" => compile_options.with_dump(DumpOptions::new(parsed::<String>(option)?)),
            // JAX gives every plugin the same options.
            _ => compile_options,
        };
    }
    let allocator = Arc::new(CountingAllocator::new());
    let device = Arc::new_cyclic(|this: &std::sync::Weak<Device>| Device {
        _memory: Memory::new(),
        this: this.as_ptr().expose_provenance(),
        run_options: RunOptions::new().with_allocator(allocator.clone()),
        allocator,
        compile_options,
    });
    arguments.client = abi::give(Client { device });
    Ok(())
}

fn parsed<T: FromStr<Err: ToString>>(option: &NamedValue) -> Result<T> {
    let name = String::from_utf8_lossy(option.name.get()?);
    let value = option.to_text().map_err(|error| error.to_string());
    let value = value.and_then(|text| text.parse().map_err(|error: T::Err| error.to_string()));
    value.map_err(|cause| invalid(format!("the option `{name}`: {cause}")))
}

arguments!(LookupDevice { client: Given<Client>, id: c_int, device: *const Device });

pub fn lookup_device(arguments: &mut LookupDevice) -> Result<()> {
    if arguments.id != 0 {
        return Err(invalid(format!("there is no device {}; hlojit has one", arguments.id)));
    }
    arguments.device = arguments.client.get()?.device.handle();
    Ok(())
}

arguments!(DefaultAssignment {
    _client: Given<Client>,
    replicas: c_int,
    partitions: c_int,
    room: usize,
    assignment: Option<&'static mut c_int>,
});

pub fn default_assignment(arguments: &mut DefaultAssignment) -> Result<()> {
    match (arguments.replicas, arguments.partitions, arguments.room, &mut arguments.assignment) {
        (1, 1, 1.., Some(device)) => **device = 0,
        (1, 1, ..) => return Err(invalid("there is no room for the assignment")),
        _ => return Err(invalid("hlojit has one device, for one replica of one partition")),
    }
    Ok(())
}
