//! Every bound of the gateway. `docs/reference/limits.md` gives the same.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

const KIB: usize = 1024;

/// For a request line or status line and its headers.
pub const HEAD_BYTES: usize = 64 * KIB;
/// On HTTP/1.1. hyper sets room aside for them at each head.
pub const HEAD_LINES: usize = 512;
/// How many layers of percent-encoding a path may have.
pub const PATH_DECODINGS: usize = 4;

pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a balancer's usual minute, so that the balancer closes first.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A FIN this soon after a request's last byte ends the client's input. A later one means that it left.
pub const HALF_CLOSE: Duration = Duration::from_secs(1);
/// Closing over unread input sends a reset, which can overtake the answer. So input is read for
/// this long first.
pub const LINGER: Duration = Duration::from_secs(2);
/// WebSockets and slow answers have no time limit, so probes find the clients that vanished.
pub const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
pub const KEEPALIVE_PROBES: u32 = 4;

const CONNECTIONS: usize = 100_000;
pub const BACKLOG: i32 = 4096;
/// Past this many connections waiting for one worker, the rest wait in the kernel's backlog.
pub const WORKER_INBOX: usize = 256;

/// For each direction of a client connection.
pub const HTTP1_BUFFER: usize = 128 * KIB;
pub const HTTP2_STREAMS: u32 = 100;
/// Of one answer. It may be passed by one read from the backend.
pub const HTTP2_SEND_BUFFER: usize = 64 * KIB;
pub const HTTP2_STREAM_WINDOW: u32 = 512 * KIB as u32;
/// Several streams' worth, so that one stalled upload does not hold back the others.
pub const HTTP2_CONNECTION_WINDOW: u32 = 8 * HTTP2_STREAM_WINDOW;
/// Clients share a backend's HTTP/2 connection, so those that stop reading must not fill this. Credit
/// is given back only once half of it is free.
pub const BACKEND_CONNECTION_WINDOW: u32 = 2 * HTTP2_STREAMS * HTTP2_STREAM_WINDOW;
/// For each direction of a backend connection. A head must fit.
pub const BACKEND_BUFFER: usize = HEAD_BYTES;
/// For each direction of a WebSocket.
pub const TUNNEL_BUFFER: usize = 64 * KIB;

/// How soon a request or WebSocket that has lost its access is reset.
pub const ACCESS_CHECK: Duration = Duration::from_secs(1);
/// On each thread, sessions whose signatures need no second check.
pub const KNOWN_SESSIONS: usize = 1024;
/// A visit is over when it has had no request in progress for this long.
pub const VISIT_IDLE: Duration = Duration::from_secs(30);
/// Past this many at once, each request is recorded by itself.
pub const VISITS: usize = 20_000;

/// For the dial, and again for each handshake that follows it.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
/// A backend that has not answered `Expect: 100-continue` by then is taken not to know it.
pub const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
pub const BACKEND_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// In its place for all but a backend's [`kept_long`] newest, and while the pool is full.
pub const BACKEND_BRIEF_IDLE: Duration = Duration::from_millis(1500);
pub const BACKEND_OVERDUE: Duration = Duration::from_secs(1);
/// Busy connections are retired too, so that requests follow a name that resolves anew.
pub const BACKEND_MAX_AGE: Duration = Duration::from_secs(300);
/// In its place, for the connections that are opened this soon after a Service has changed.
pub const BACKEND_MOVE: Duration = Duration::from_secs(10);
/// For how long it is remembered when a backend closes idle connections, or that it turned one away.
pub const BACKEND_MEMORY: Duration = Duration::from_secs(600);
/// This many new connections in a row that end without a byte are a fault.
pub const SILENT_CONNECTIONS: usize = 3;
/// On each thread.
pub const IDLE_PER_BACKEND: usize = 1024;

/// How many clients the gateway holds, and how many requests and WebSockets.
///
/// Each of the two may take a descriptor, and so may the backend connection that a client has
/// logged in on. With the pool's part, 3/16 of the process's limit stay free for links, disk and
/// health.
pub fn capacity() -> usize {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
    CONNECTIONS.min(files.unwrap_or(usize::MAX) / 4)
}

/// How many idle backend connections one thread keeps in all.
pub fn pooled(capacity: usize, threads: usize) -> usize {
    (capacity / 4 / threads).max(1)
}

/// How many more it may keep briefly, on the two descriptors of each client that is not there.
pub fn lent_to_pool(capacity: usize, clients: usize, threads: usize) -> usize {
    2 * capacity.saturating_sub(clients) / threads
}

/// How many of one backend's idle connections a thread keeps for long. Each is one of the
/// tenant's `streams` on a hub.
pub fn kept_long(streams: Option<u32>) -> usize {
    streams.map_or(32, |streams| (streams as usize / 64).min(32))
}

/// How many requests and WebSockets a tenant has whatever the others do: half of the capacity is
/// kept in equal parts.
pub fn own_share(capacity: usize, tenants: usize) -> usize {
    (capacity / 2 / tenants.max(1)).max(1)
}

/// Past its own share, a tenant may go on until this many are open in all, which leaves room for
/// every other tenant's.
pub fn common_share(capacity: usize, tenants: usize) -> usize {
    let kept = own_share(capacity, tenants) * tenants.saturating_sub(1);
    capacity - kept.min(capacity / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_the_capacity_is_common_however_many_tenants_there_are() {
        let shares = |tenants| (own_share(1000, tenants), common_share(1000, tenants));
        assert_eq!([1, 10, 5000].map(shares), [(500, 1000), (50, 550), (1, 500)]);
    }
}
