//! `PJRT_Api`: every call of version 0.112, in the order of its slot.

use std::ffi::{c_int, c_void};

use crate::abi::{self, EmptyList, Header, Lent, constant, destroy, give, property, query, text};
use crate::buffer::Buffer;
use crate::client::{self, Client, Device};
use crate::error::{self, Status};
use crate::executable::{self, Executable};
use crate::{event, execute, memory, transfer};

pub type Slot = unsafe extern "C" fn(*mut c_void) -> *mut Status;

#[repr(C)]
pub struct Api {
    header: Header,
    version: Version,
    pub destroy_error: unsafe extern "C" fn(*mut c_void),
    pub error_message: unsafe extern "C" fn(*mut c_void),
    pub slots: [Slot; NAMES.len()],
}

#[repr(C)]
struct Version {
    header: Header,
    major: c_int,
    minor: c_int,
}

// SAFETY: the headers' pointers are null.
unsafe impl Sync for Api {}

/// The entry point that callers look up.
#[unsafe(export_name = "GetPjrtApi")]
pub extern "C" fn api() -> &'static Api {
    static API: Api = Api {
        header: Header::of::<Api>(),
        version: Version { header: Header::of::<Version>(), major: 0, minor: 112 },
        destroy_error: error::destroy,
        error_message: error::message,
        slots: SLOTS,
    };
    &API
}

/// Makes a function of each body. A name without one answers UNIMPLEMENTED.
macro_rules! calls {
    ($($name:ident $(=> $body:expr)?,)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
        const SLOTS: [Slot; NAMES.len()] = [$({
            unsafe extern "C" fn slot(_arguments: *mut c_void) -> *mut Status {
                const NAME: &str = concat!("PJRT_", stringify!($name));
                calls!(@run NAME, _arguments $(, $body)?)
            }
            slot
        }),*];
    };
    (@run $name:ident, $arguments:ident, $body:expr) => {{
        let body = $body;
        // SAFETY: the caller promises the struct of this slot, which is the one that `body` takes.
        unsafe { abi::call($name, $arguments, body) }
    }};
    (@run $name:ident, $arguments:ident) => {
        not_implemented($name)
    };
}

fn not_implemented(name: &str) -> *mut Status {
    Status::give(error::unimplemented(format!("hlojit does not implement {name}")))
}

/// Every id and index, since there is one of everything.
const ZERO: c_int = 0;

/// A count and a null pointer.
const NO_ATTRIBUTES: [usize; 2] = [0, 0];

calls! {
    Error_GetCode => property(Status::code),
    Plugin_Initialize => |_: &mut Header| Ok(()),
    Plugin_Attributes => client::plugin_attributes,
    Event_Destroy => event::nothing_to_do,
    Event_IsReady => constant(true),
    Event_Error => event::nothing_to_do,
    Event_Await => event::nothing_to_do,
    Event_OnReady => event::on_ready,
    Client_Create => client::create,
    Client_Destroy => destroy::<Client>,
    Client_PlatformName => constant(text(client::PLATFORM)),
    Client_ProcessIndex => constant(ZERO),
    Client_PlatformVersion => constant(text(client::VERSION)),
    Client_Devices => property(|client: &Client| client.device.as_list()),
    Client_AddressableDevices => property(|client: &Client| client.device.as_list()),
    Client_LookupDevice => client::lookup_device,
    Client_LookupAddressableDevice => client::lookup_device,
    Client_AddressableMemories => property(|client: &Client| client.device.as_list()),
    Client_Compile => executable::compile,
    Client_DefaultDeviceAssignment => client::default_assignment,
    Client_BufferFromHostBuffer => transfer::from_host,
    DeviceDescription_Id => constant(ZERO),
    DeviceDescription_ProcessIndex => constant(ZERO),
    DeviceDescription_Attributes => constant(NO_ATTRIBUTES),
    DeviceDescription_Kind => constant(text(client::PLATFORM)),
    DeviceDescription_DebugString => constant(text("hlojit:0")),
    DeviceDescription_ToString => constant(text("HlojitDevice(id=0)")),
    Device_GetDescription => property(Device::handle),
    Device_IsAddressable => constant(true),
    Device_LocalHardwareId => constant(ZERO),
    Device_AddressableMemories => property(Device::as_list),
    Device_DefaultMemory => property(Device::handle),
    Device_MemoryStats => property(|device: &Device| device.allocator.statistics()),
    Memory_Id => constant(ZERO),
    Memory_Kind => constant(text(memory::KIND)),
    Memory_DebugString => constant(text("hlojit:0:device")),
    Memory_ToString => constant(text("HlojitMemory(id=0)")),
    Memory_AddressableByDevices => property(Device::as_list),
    Executable_Destroy => destroy::<Executable>,
    Executable_Name => property(|e: &Executable| text(&e.name)),
    Executable_NumReplicas => constant(1usize),
    Executable_NumPartitions => constant(1usize),
    Executable_NumOutputs => property(|e: &Executable| e.output_types.len()),
    Executable_SizeOfGeneratedCodeInBytes => constant(executable::UNKNOWN_SIZE),
    Executable_GetCostAnalysis,
    Executable_OutputMemoryKinds => property(|e: &Executable| e.output_memory_kinds()),
    Executable_OptimizedProgram,
    Executable_Serialize,
    LoadedExecutable_Destroy => destroy::<Executable>,
    LoadedExecutable_GetExecutable => property(|e: &Executable| give(e.clone())),
    LoadedExecutable_AddressableDevices => property(|e: &Executable| e.device.as_list()),
    LoadedExecutable_Delete => property(|e: &Executable| e.delete()),
    LoadedExecutable_IsDeleted => property(|e: &Executable| e.code().is_err()),
    LoadedExecutable_Execute => execute::execute,
    Executable_DeserializeAndLoad,
    LoadedExecutable_Fingerprint,
    Buffer_Destroy => destroy::<Buffer>,
    Buffer_ElementType => property(|buffer: &Buffer| buffer.element_type),
    Buffer_Dimensions => property(Buffer::dims),
    Buffer_UnpaddedDimensions => property(Buffer::dims),
    Buffer_DynamicDimensionIndices => constant(Lent::<usize>::EMPTY),
    Buffer_GetMemoryLayout,
    Buffer_OnDeviceSizeInBytes => property(Buffer::byte_size),
    Buffer_Device => property(|buffer: &Buffer| buffer.device.handle()),
    Buffer_Memory => property(|buffer: &Buffer| buffer.device.handle()),
    Buffer_Delete => property(Buffer::delete),
    Buffer_IsDeleted => property(Buffer::is_deleted),
    Buffer_CopyToDevice => transfer::duplicate,
    Buffer_ToHostBuffer => transfer::to_host,
    Buffer_IsOnCpu => constant(true),
    Buffer_ReadyEvent => constant(event::READY),
    Buffer_UnsafePointer => query(Buffer::address),
    Buffer_IncreaseExternalReferenceCount => query(Buffer::add_external_reference),
    Buffer_DecreaseExternalReferenceCount => query(Buffer::drop_external_reference),
    Buffer_OpaqueDeviceMemoryDataPointer => query(Buffer::address),
    CopyToDeviceStream_Destroy,
    CopyToDeviceStream_AddChunk,
    CopyToDeviceStream_TotalBytes,
    CopyToDeviceStream_GranuleSize,
    CopyToDeviceStream_CurrentBytes,
    TopologyDescription_Create,
    TopologyDescription_Destroy,
    TopologyDescription_PlatformName,
    TopologyDescription_PlatformVersion,
    TopologyDescription_GetDeviceDescriptions,
    TopologyDescription_Serialize,
    TopologyDescription_Attributes,
    Compile,
    Executable_OutputElementTypes => property(|e: &Executable| Lent::new(&e.output_types)),
    Executable_OutputDimensions => property(|e: &Executable| e.output_dimensions()),
    Buffer_CopyToMemory => transfer::duplicate,
    Client_CreateViewOfDeviceBuffer,
    Executable_Fingerprint,
    Client_TopologyDescription,
    Executable_GetCompiledMemoryStats => query(executable::memory_use),
    Memory_Kind_Id => constant(ZERO),
    ExecuteContext_Create,
    ExecuteContext_Destroy,
    Buffer_CopyRawToHost,
    AsyncHostToDeviceTransferManager_Destroy,
    AsyncHostToDeviceTransferManager_TransferData,
    Client_CreateBuffersForAsyncHostToDevice,
    AsyncHostToDeviceTransferManager_RetrieveBuffer,
    AsyncHostToDeviceTransferManager_Device,
    AsyncHostToDeviceTransferManager_BufferCount,
    AsyncHostToDeviceTransferManager_BufferSize,
    AsyncHostToDeviceTransferManager_SetBufferError,
    AsyncHostToDeviceTransferManager_AddMetadata,
    Client_DmaMap,
    Client_DmaUnmap,
    Client_CreateUninitializedBuffer,
    Client_UpdateGlobalProcessInfo,
    TopologyDescription_Deserialize,
    Client_CreateAliasBuffer,
    Client_FulfillAliasBuffer,
    LoadedExecutable_GetDeviceAssignment => constant(EmptyList::new()),
    Client_CreateErrorBuffer,
    AsyncHostToDeviceTransferManager_TransferLiteral,
    Buffer_CopyRawToHostFuture,
    Device_PoisonExecution,
    Device_CreateAsyncTrackingEvent,
    AsyncTrackingEvent_Destroy,
    Executable_GetCompileOptions,
    Buffer_DonateWithControlDependency,
    Event_Create,
    Event_Set,
    Device_GetAttributes => constant(EmptyList::new()),
    Client_Load,
    LoadedExecutable_AddressableDeviceLogicalIds => constant(executable::LOGICAL_IDS),
    Buffer_Bitcast,
    Error_ForEachPayload => |_: &mut Header| Ok(()),
    TopologyDescription_Fingerprint,
    Executable_ParameterMemoryKinds,
    Device_ClearMemoryStats,
    TopologyDescription_MakeCanonicalShapeForMemorySpace,
    TopologyDescription_GetMemorySpaceKindIds,
}
