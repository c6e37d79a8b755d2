//! Devices, their memory, and transfers to and from them.

mod feeds;

pub(crate) use feeds::Feeds;
