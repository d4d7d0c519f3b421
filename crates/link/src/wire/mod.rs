//! The frames of the link protocol, and their bytes.

mod decode;
mod encode;

use selvedge_model::ids::{Address, NodeId};
use selvedge_model::policy::{Denial, Role, Stamp};
use serde::{Deserialize, Serialize};

pub(crate) use decode::reason;
pub use decode::{Decoder, Malformed, Piece};
pub(crate) use encode::{code, data_header, readdress};

use crate::{Caller, Reason};

/// The highest version spoken here. Two routers use the lower of their versions.
pub const VERSION: u16 = 1;
/// Kind (1 byte), body length (3) and channel (4).
pub const HEADER: usize = 8;

/// Every frame but data. Those that carry a `channel` belong to one stream's leg on this link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Hello(Hello),
    Goodbye(String),
    Ping(u64),
    Pong(u64),
    /// An edge starts or stops serving an address.
    Offer(Address, bool),
    /// An edge starts or stops following the routes to an address.
    Want(Address, bool),
    Route(Address, Result<Vec<Target>, Denial>),
    Page(Page),
    Open {
        channel: u32,
        open: Open,
    },
    Accept {
        channel: u32,
        received: u64,
    },
    Finish {
        channel: u32,
    },
    Credit {
        channel: u32,
        bytes: u32,
    },
    Release {
        channel: u32,
        bytes: u32,
    },
    Ack {
        channel: u32,
        received: u64,
    },
    Close {
        channel: u32,
        reason: Reason,
    },
    /// The three steps of a leg's move to another lane.
    Leave {
        channel: u32,
    },
    Left {
        channel: u32,
        ticket: u64,
    },
    Enter {
        channel: u32,
        ticket: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub version: u16,
    pub features: Vec<String>,
    pub sender: Instance,
    pub role: Role,
    /// Connector number and cost are the dialler's to choose; the acceptor repeats them.
    pub connector: u16,
    pub cost: u16,
    pub max_age_millis: u32,
}

/// One run of one router.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instance {
    pub node: NodeId,
    pub boot: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub server: Instance,
    pub cost: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    pub intent: Intent,
    pub opener: Instance,
    pub counter: u64,
    pub address: Address,
    pub server: Instance,
    pub stamp: Stamp,
    /// The interiors crossed so far.
    pub path: Vec<NodeId>,
    /// Only a dial has more than the default.
    pub caller: Caller,
    /// Fields from a later release, which interiors pass on unread.
    pub tail: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Dial,
    Resume {
        epoch: u64,
        received: u64,
    },
    /// An interior has seen the opener restart, so none of its streams will resume.
    Abandon,
}

/// One part of what an interior tells the others. A newer page replaces the older one whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub author: Instance,
    pub number: u8,
    pub sequence: u64,
    pub neighbours: Vec<(NodeId, u32)>,
    pub offers: Vec<(Address, Target)>,
    /// Fields from a later release, which interiors pass on unread.
    pub tail: Vec<u8>,
}

mod kind {
    pub const HELLO: u8 = 1;
    pub const GOODBYE: u8 = 2;
    pub const PING: u8 = 3;
    pub const PONG: u8 = 4;
    pub const OFFER: u8 = 5;
    pub const WANT: u8 = 6;
    pub const ROUTE: u8 = 7;
    pub const PAGE: u8 = 8;
    pub const OPEN: u8 = 16;
    pub const ACCEPT: u8 = 17;
    pub const DATA: u8 = 18;
    pub const FINISH: u8 = 19;
    pub const CREDIT: u8 = 20;
    pub const RELEASE: u8 = 21;
    pub const ACK: u8 = 22;
    pub const CLOSE: u8 = 23;
    pub const LEAVE: u8 = 24;
    pub const LEFT: u8 = 25;
    pub const ENTER: u8 = 26;
    /// Kinds from here on are skipped by a router that does not know them.
    pub const OPTIONAL: u8 = 128;
}

/// The address spaces. Another needs a feature in the hello.
const TCP_SPACE: u8 = 0;
const AMQP_SPACE: u8 = 1;

/// Codes are positions in these tables, so entries are only ever added at the end.
const REASONS: [Reason; 19] = [
    Reason::Done,
    Reason::Reset,
    Reason::Broken,
    Reason::Stale,
    Reason::NeverOpened,
    Reason::Forgotten,
    Reason::NoRoute,
    Reason::Busy,
    Reason::NoConnector,
    Reason::BackendRefused,
    Reason::NameNotResolved,
    Reason::TimedOut,
    Reason::NoLink,
    Reason::GraceExpired,
    Reason::Restarted,
    Reason::Withdrawn,
    Reason::TenantLimit,
    Reason::OutOfFiles,
    Reason::OtherProtocol,
];
const DENIALS: [Denial; 13] = [
    Denial::UnknownNode,
    Denial::RetiredKey,
    Denial::NotInterior,
    Denial::UnknownService,
    Denial::NotBackend,
    Denial::NoListener,
    Denial::NamespaceNotAllowed,
    Denial::NoPolicy,
    Denial::OtherTenant,
    Denial::NotClient,
    Denial::NoGrant,
    Denial::LoginEnded,
    Denial::NotNode,
];
const FIRST_DENIAL_CODE: u8 = 128;
