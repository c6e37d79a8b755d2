//! The state of one execution.

use hlojit_runtime::Workers;

/// What one execution on one device is given, on either back end.
pub(crate) struct RunContext<'a> {
    pub(crate) workers: Workers<'a>,
    pub(crate) replica_id: u32,
    pub(crate) partition_id: u32,
}
