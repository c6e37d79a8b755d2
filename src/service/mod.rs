//! The layers above an executable: a back end with its devices, a runner, and a service of handles.

mod allocation_tracker;
mod backend;
mod check;
mod module_group;
mod replicated;
mod runner;
mod server;

pub use allocation_tracker::{AllocationTracker, GlobalDataHandle};
pub use backend::Backend;
pub use check::Verdict;
pub use module_group::{BuiltExecutable, HloModuleConfig};
pub use replicated::{DeviceOutput, ReplicatedOptions};
pub use runner::HloRunner;
pub use server::{ExecuteRequest, Service};
