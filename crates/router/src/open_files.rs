//! How the limit on open files is shared out.

use std::os::fd::AsRawFd;

use rustix::process::{Resource, getrlimit};
use selvedge_link::limits::DEFAULT_TENANT_STREAMS;

/// The streams of a tenant without a limit of its own. Each may take a descriptor.
pub(crate) fn tenant_share() -> usize {
    let half =
        getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit / 2).ok());
    half.unwrap_or(usize::MAX).min(DEFAULT_TENANT_STREAMS)
}

/// The last eighth is kept for links, the disk, health checks and handovers. The kernel gives out
/// the lowest free number, so a high one means that all below it are in use.
pub fn is_from_reserve(socket: &impl AsRawFd) -> bool {
    let number = u64::try_from(socket.as_raw_fd()).unwrap_or_default();
    getrlimit(Resource::Nofile).current.is_some_and(|limit| number >= limit - limit / 8)
}
