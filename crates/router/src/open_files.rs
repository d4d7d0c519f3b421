//! How the limit on open files is shared out.

use std::os::fd::AsRawFd;

use rustix::process::{Resource, getrlimit};
use selvedge_link::limits::DEFAULT_TENANT_STREAMS;

/// The limit, which an operator may change while the process runs.
pub(crate) struct OpenFiles(usize);

impl OpenFiles {
    pub fn now() -> Self {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        Self(limit.unwrap_or(usize::MAX))
    }

    pub fn eighth(&self) -> usize {
        self.0 / 8
    }

    /// The last eighth is kept for links, the disk, health checks and handovers. The kernel gives out
    /// the lowest free number, so a high one means that all below it are in use.
    pub fn reserves(&self, socket: &impl AsRawFd) -> bool {
        is_past(socket, self.0 - self.eighth())
    }
}

/// The streams of a tenant without a limit of its own. Each may take a descriptor.
pub(crate) fn tenant_share() -> usize {
    (OpenFiles::now().0 / 2).min(DEFAULT_TENANT_STREAMS)
}

pub fn is_from_reserve(socket: &impl AsRawFd) -> bool {
    OpenFiles::now().reserves(socket)
}

/// Lanes only make things faster, so they leave half for what is needed.
pub(crate) fn is_too_many_for_a_lane(socket: &impl AsRawFd) -> bool {
    is_past(socket, OpenFiles::now().0 / 2)
}

fn is_past(socket: &impl AsRawFd, count: usize) -> bool {
    usize::try_from(socket.as_raw_fd()).is_ok_and(|number| number >= count)
}
