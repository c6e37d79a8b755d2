//! The intermediate representation: modules, computations and operations.

mod attributes;
mod builder;
mod builtin;
mod computation;
mod cost;
mod elementwise;
pub(crate) mod infer;
pub(crate) mod limits;
mod manual_region;
mod module;
mod op;
mod ragged_dot;
mod reducer;
mod scan;
mod sharding;
pub(crate) mod stack;
mod verify;
mod work;

pub(crate) use attributes::*;
pub use attributes::{FftType, RngAlgorithm, RngDistribution, Transposition, WindowDimension};
pub use builder::{Builder, DeviceGroups, Function, IndexMapping, Value};
pub(crate) use builtin::Builtin;
pub(crate) use computation::{Computation, Instruction, InstructionId, Metadata, Operands, Origin};
pub use cost::Cost;
pub use elementwise::{BinaryOp, Direction, UnaryOp};
pub(crate) use manual_region::ManualRegion;
pub use module::HloModule;
pub(crate) use module::{Alias, ComputationId, RngSeed};
pub(crate) use op::Op;
pub(crate) use ragged_dot::{RaggedDot, RaggedMode};
pub(crate) use reducer::{LONGEST_FOLD, LONGEST_NARROW_FOLD};
pub(crate) use scan::Scan;
pub use sharding::Sharding;
pub(crate) use verify::{Fault, verify, verify_rewritten, verify_whole};
pub(crate) use work::Work;
