//! `PJRT_Client`, and the options that it is created with.

use std::ffi::{c_int, c_void};
use std::str::FromStr;
use std::sync::Arc;

use hlojit::{CompileOptions, DumpOptions, Result, SharedThreads};

use crate::abi::{self, Attribute, Given, GivenSlice, Lent, NamedValue, arguments};
use crate::device::Device;
use crate::error::{invalid, unimplemented};

pub const VERSION: &str = concat!("hlojit ", env!("CARGO_PKG_VERSION"));

/// The name that a client answers to. Under `cpu`, frameworks treat it as their own CPU back end.
#[derive(Clone, Copy)]
pub enum Platform {
    Hlojit,
    Cpu,
}

impl Platform {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hlojit => "hlojit",
            Self::Cpu => "cpu",
        }
    }
}

impl FromStr for Platform {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = [Self::Hlojit, Self::Cpu].into_iter().find(|known| known.name() == name);
        known.ok_or("it must be `hlojit` or `cpu`")
    }
}

pub struct Client {
    pub device: Arc<Device>,
    pub compile_options: CompileOptions,
    /// Apart from the rest, since compiling a program again to describe it must not dump it again.
    pub dump: Option<DumpOptions>,
}

arguments!(PluginAttributes { attributes: Lent<Attribute> });

pub fn plugin_attributes(arguments: &mut PluginAttributes) -> Result<()> {
    /// Callers write their StableHLO for this version, or for their own if that is older.
    static ATTRIBUTES: [Attribute; 1] =
        [Attribute::integers("stablehlo_current_version", &hlojit::STABLEHLO_VERSION)];
    arguments.attributes = Lent::new(&ATTRIBUTES);
    Ok(())
}

arguments!(Create {
    options: GivenSlice<NamedValue>,
    _key_value_store: [*const c_void; 4],
    client: *const Client,
});

pub fn create(arguments: &mut Create) -> Result<()> {
    let (mut compile_options, mut platform) = (CompileOptions::new(), Platform::Hlojit);
    let mut dump = None;
    for option in arguments.options.get()? {
        match option.name.get()? {
            b"threads" => compile_options = compile_options.with_threads(parsed(option)?),
            b"strict" => compile_options = compile_options.with_strict(parsed(option)?),
            b"dump_to" => dump = Some(DumpOptions::new(parsed::<String>(option)?)),
            b"platform" => platform = parsed(option)?,
            b"num_nodes" if parsed::<usize>(option)? > 1 => {
                return Err(unimplemented("hlojit's plugin cannot run across several processes"));
            }
            // JAX gives every plugin the same options.
            _ => {}
        }
    }
    let device = Device::new(platform, SharedThreads::new(compile_options.threads()));
    arguments.client = abi::give(Client { device, compile_options, dump });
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
