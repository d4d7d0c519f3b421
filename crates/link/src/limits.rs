//! The bounds and timers of the protocol.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The longest frame body that is buffered. Data frames are never buffered whole.
pub const MAX_FRAME: usize = 64 * KIB;
/// The longest link-state page, which only an interior may send.
pub const MAX_PAGE_FRAME: usize = MIB;
pub const MAX_NODE_ID: usize = 128;
pub const MAX_TEXT: usize = 255;
/// Bytes after the known fields of an open.
pub const MAX_OPEN_TAIL: usize = 4 * KIB;
/// The namespace of an AMQP address, which is a DNS label.
pub const MAX_NAMESPACE: usize = 63;
pub const MAX_FEATURES: usize = 64;
/// Interiors that one stream may cross.
pub const MAX_HOPS: usize = 64;
/// Serving nodes that are advertised for one address; the nearest are kept.
pub const MAX_TARGETS: usize = 256;
pub const MAX_PAGE_ENTRIES: usize = 2048;
/// Pages plus their entries, in one interior's copy of the link state.
pub const MAX_TOPOLOGY_ENTRIES: usize = 1 << 20;
/// Addresses that one edge may offer, and separately want, on one link.
pub const MAX_ADDRESSES: usize = 65_536;
pub const MAX_LINKS_PER_PEER: usize = 16;
/// Of all links between two routers together.
pub const MAX_LANES: usize = 15;
/// Lanes of a link that carry bulk. Further downloads share them.
pub const BULK_LANES: usize = 8;
/// Chatty streams that share a connection before they spread out.
pub const CHATTY_PER_LANE: usize = 3;
/// On one link, and again from each lane that is given up.
pub const MOVES_PER_REVIEW: usize = 64;
/// Legs of one link that are between two lanes.
pub const MAX_TICKETS: usize = 1024;
/// Of one user, to one interior, lanes included. Each `connect` has one.
pub const MAX_LINKS_PER_PERSON: usize = 1024;
/// Addresses that a person may want on one link.
pub const MAX_PERSONS_ADDRESSES: usize = 64;
/// For all of an edge's links to one interior together.
pub const MAX_EDGE_LINK_STREAMS: usize = 32_768;
pub const MAX_INTERIOR_LINK_STREAMS: usize = 262_144;
/// Streams that start or end at one router.
pub const MAX_STREAMS: usize = 262_144;
/// Openers whose stale opens a router can recognise; the oldest is forgotten first.
pub const MAX_OPENERS: usize = 65_536;
/// Streams, reset before their openers acknowledged anything, that a router remembers singly.
pub const MAX_FORGOTTEN: usize = 4096;

/// The most that a tenant without `limits.streams` gets of one interior: a quarter of
/// what a link between interiors takes.
pub const DEFAULT_TENANT_STREAMS: usize = 65_536;
/// A tenant may open as many streams a second as it may hold, and at least this many.
pub const MIN_TENANT_OPENS: usize = 100;
/// How long a refusal at a limit shows in the status.
pub const LIMIT_REPORTED_FOR: Duration = Duration::from_secs(60);
/// How much unused bandwidth a tenant can save up. It covers a tick that comes late.
pub const BANDWIDTH_BURST: Duration = Duration::from_millis(150);

/// What each direction of a new stream may send before it hears anything.
pub const OPENING_WINDOW: usize = 16 * KIB;
/// Enough for most of a LAN's speed. Growth up to here has a reserve that larger windows cannot take.
pub const MODEST_WINDOW: usize = 128 * KIB;
pub const MAX_WINDOW: usize = 24 * MIB;
/// What all of a link's windows together may hold beyond their opening size.
pub const LINK_BUDGET: usize = 64 * MIB;
/// The part of [`LINK_BUDGET`] that windows beyond [`MODEST_WINDOW`] may take.
pub const LARGE_WINDOW_BUDGET: usize = 32 * MIB;
/// The most that one stream can pass on at once and count as sending small messages.
pub const MAX_MESSAGE: usize = 2 * KIB;
/// What a stream must have carried in longer pieces to count as bulk.
pub const BULK_BYTES: usize = 32 * KIB;
/// One stream's turn on a link.
pub const TURN: usize = 16 * KIB;

/// Bytes taken from a socket and not yet put on a link, per stream.
pub const MAX_UNSENT: usize = 256 * KIB;
/// Unacknowledged bytes that any stream may keep.
pub const BASE_RETAINED: usize = 64 * KIB;
pub const MAX_RETAINED: usize = 64 * MIB;
/// Past this total, streams keep only [`BASE_RETAINED`] each.
pub const ROUTER_RETAINED: usize = 256 * MIB;
/// Datagrams that wait for credit or for a path, per flow. Later ones are dropped.
pub const FLOW_BACKLOG: usize = 256 * KIB;
/// Once a router's flows keep this much together, each keeps only [`BASE_FLOW_RETAINED`].
pub const FLOWS_RETAINED: usize = 64 * MIB;
pub const BASE_FLOW_RETAINED: usize = 4 * KIB;
/// Received bytes that are acknowledged without waiting for the timer.
pub const ACK_BYTES: u64 = 16 * KIB as u64;

/// With this many control bytes waiting, a stream that is reset sends no last data ahead of it.
pub const LAST_WORDS_BACKLOG: usize = 128 * KIB;
/// A link with this many control bytes waiting takes no new streams.
pub const CONTROL_BACKLOG: usize = 4 * MIB;
/// A link with this many control bytes waiting is closed: its peer asks and does not read.
pub const MAX_CONTROL_BACKLOG: usize = 16 * MIB;
pub const MAX_LANE_BACKLOG: usize = MIB;

/// The finest step of every timer, which also bounds how often links are scanned.
pub const TICK: Duration = Duration::from_millis(50);
pub const ACK_DELAY: Duration = Duration::from_millis(200);
pub const IDLE_BEAT: Duration = Duration::from_secs(25);
pub const DEAD_AFTER: Duration = Duration::from_secs(20);
pub const WAIT_FOR_LINK: Duration = Duration::from_secs(5);
pub const WAIT_FOR_CONNECTOR: Duration = Duration::from_millis(500);
/// How long a linked node has, beyond its round trip, to show that a second run is no restart.
pub const WAIT_FOR_RIVAL: Duration = Duration::from_secs(1);
pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// A stream that sends nothing for one to two of these gives back its grown window.
pub const RELEASE_SWEEP: Duration = Duration::from_secs(5);
/// After a small message, a link keeps its queues short for this long.
pub const MESSAGES_EXPECTED_FOR: Duration = Duration::from_secs(1);
/// How often the dialler of a link with traffic looks at where its streams are.
pub const LANE_REVIEW: Duration = Duration::from_millis(500);
/// After a late pong, a link is taken to suffer from loss or queues for this long.
pub const DELAY_REMEMBERED: Duration = Duration::from_secs(60);
/// Below this round trip a lost packet is soon made good, and shared writes are worth more.
pub const FAR: Duration = Duration::from_millis(5);
pub const LANE_IDLE_FOR: Duration = Duration::from_secs(30);
/// Time for a lane's last frames to arrive, before it is closed.
pub const LANE_EMPTY_FOR: Duration = Duration::from_secs(5);
/// How long a lane is still read after its link's goodbye.
pub const LANE_OUTLIVES_LINK: Duration = Duration::from_secs(2);
/// Between two requests for lanes that bring none, or none that lasts.
pub const LONGEST_LANE_PAUSE: Duration = Duration::from_secs(300);
/// How often unused routes and the link state of unreachable interiors are dropped.
pub const EXPIRY_SWEEP: Duration = Duration::from_secs(60);

/// Added to the cost of a suspect link. No path of healthy links can cost as much.
pub const SUSPECT_COST: u32 = 1 << 24;
