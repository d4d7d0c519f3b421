//! Every bound and timer of the AMQP side.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The largest frame that a client may send.
pub const MAX_FRAME: usize = 16 * KIB;
/// The frame size that the standard obliges every peer to take.
pub const MIN_FRAME: usize = 512;
/// How deep lists, maps, arrays and described values may nest in one frame.
pub const MAX_DEPTH: usize = 32;
pub const MAX_ADDRESS: usize = 255;
/// How far into a message on the anonymous relay its `to` address may lie.
pub const MAX_MESSAGE_HEAD: usize = 64 * KIB;

pub const MAX_CONNECTIONS: usize = 4096;
pub const MAX_SESSIONS: u16 = 256;
/// Links on one connection.
pub const MAX_LINKS: usize = 4096;
/// Addresses in use on one router.
pub const MAX_ADDRESSES: usize = 16_384;
/// Queues on one router: one for each sender and address, here or on another router.
pub const MAX_FEEDS: usize = 65_536;
/// Unsettled deliveries on one link, past which it is given no more.
pub const MAX_UNSETTLED: usize = 65_536;

/// Message bytes that one session may have waiting in the router.
pub const SESSION_BUDGET: usize = 8 * MIB;
/// The same for one namespace and for the router. Past twice these, connections are closed.
pub const NAMESPACE_BUDGET: usize = 64 * MIB;
pub const ROUTER_BUDGET: usize = 256 * MIB;
/// What a connection may have waiting, whatever the others have.
pub const BASE_BUDGET: usize = 64 * KIB;
/// A sender's credit is this many bytes' worth of its recent messages, up to [`MAX_CREDIT`].
pub const LINK_BUDGET: usize = MIB;
pub const MAX_CREDIT: usize = 512;
/// The size assumed of a new sender's messages.
pub const FIRST_SIZE_GUESS: usize = 32 * KIB;
/// A longer message is passed on as it arrives, and holds its receivers until it ends.
pub const MAX_WHOLE_MESSAGE: usize = 128 * KIB;
/// One turn's worth of such a message.
pub const CHUNK: usize = 64 * KIB;
/// A connection or trunk with this much to send is given no more messages.
pub const OUTPUT_FULL: usize = 256 * KIB;
/// With this much to send, it is no longer read from.
pub const MAX_OUTPUT: usize = MIB;
/// Messages that one trunk may bring ahead of their receivers, and their bytes.
pub const TRUNK_CREDIT: usize = 1024;
pub const TRUNK_BUDGET: usize = 256 * KIB;
/// What senders that have left may together still have waiting in the router.
pub const ORPHAN_BUDGET: usize = 64 * MIB;

pub const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
/// Clients are asked for a frame twice as often.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The shortest idle timeout that a client may ask for.
pub const MIN_PEER_IDLE_TIMEOUT: Duration = Duration::from_millis(100);
/// How long a closed connection's last frames may take to leave.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the anonymous relay holds messages while it looks for a new address's receivers.
pub const WAIT_FOR_ROUTE: Duration = Duration::from_secs(3);
pub const TRUNK_RETRY: Duration = Duration::from_millis(250);
/// After one to two of these without movement, a queue that has no link of its own goes, and a
/// long message whose rest does not come loses its receivers.
pub const SWEEP: Duration = Duration::from_secs(60);
