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
    is_past(socket, |limit| limit - limit / 8)
}

/// Lanes only make things faster, so they leave half for what is needed.
pub(crate) fn is_too_many_for_a_lane(socket: &impl AsRawFd) -> bool {
    is_past(socket, |limit| limit / 2)
}

fn is_past(socket: &impl AsRawFd, share: fn(u64) -> u64) -> bool {
    let number = u64::try_from(socket.as_raw_fd()).unwrap_or_default();
    getrlimit(Resource::Nofile).current.is_some_and(|limit| number >= share(limit))
}
