//! Why streams and links end.

use selvedge_model::ids::NodeId;
use selvedge_model::policy::Denial;
use selvedge_model::status::DUPLICATE_NODE;

use crate::wire::Malformed;

/// Why a stream, or its present path, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("both directions ended")]
    Done,
    #[error("the other end reset the connection")]
    Reset,
    #[error("a link on the path was lost")]
    Broken,
    #[error("a later attempt overtook this one")]
    Stale,
    #[error("the backend's router does not have this stream")]
    NeverOpened,
    #[error("the backend's router has already ended this stream")]
    Forgotten,
    #[error("no path leads to the backend's router; check the links between interiors")]
    NoRoute,
    #[error("a router on the path is at its limit of streams; try again later")]
    Busy,
    #[error(
        "no connector serves this address; check that the backend's node is running and linked"
    )]
    NoConnector,
    #[error("the backend refused the connection; check that it listens on the target port")]
    BackendRefused,
    #[error("the backend's name did not resolve on its node; check the target host")]
    NameNotResolved,
    #[error("the backend did not answer in time; check its address and firewall")]
    TimedOut,
    #[error("no link to an upstream router is up; see this node's links")]
    NoLink,
    #[error("no path came back within the grace period")]
    GraceExpired,
    #[error("the router at the other end restarted")]
    Restarted,
    #[error("the listener or connector was removed")]
    Withdrawn,
    #[error(
        "the tenant is at its limit of streams, or of new ones a second, on a hub; raise its `limits.streams`"
    )]
    TenantLimit,
    #[error("a router at one end has no open files to spare; raise its limit on open files")]
    OutOfFiles,
    #[error(
        "the listener and the backend disagree on TCP or UDP; check that both have the newest plan, and that no hub runs an older release"
    )]
    OtherProtocol,
    #[error("denied by {0}")]
    Denied(Denial),
}

impl Reason {
    /// The destination says that no backend got this stream, so another may be tried.
    pub(crate) fn is_backend_refusal(self) -> bool {
        matches!(
            self,
            Self::NoConnector
                | Self::BackendRefused
                | Self::NameNotResolved
                | Self::TimedOut
                | Self::OutOfFiles
                | Self::OtherProtocol
        )
    }

    /// This attempt went nowhere, and the same one may work shortly.
    pub(crate) fn is_passing(self) -> bool {
        matches!(self, Self::Stale | Self::NoRoute | Self::Busy)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the peer sent a malformed frame: {0}")]
    Malformed(#[from] Malformed),
    #[error("the peer broke the link protocol: {0}")]
    Violation(&'static str),
    #[error("denied by {0}")]
    Denied(#[from] Denial),
    #[error("the peer calls itself {:?} but its certificate does not; use the node's own certificate", .0.as_str())]
    NotCertified(NodeId),
    #[error(
        "the peer has this router's own id; give each router its own, and remove connectors to itself"
    )]
    OwnId,
    #[error(
        "edges must use the edge port and interiors the inter-router port; check the connector's port"
    )]
    WrongPort,
    #[error("the limit of {0} was reached")]
    Limit(&'static str),
    #[error("it is a lane of a link that this router does not have")]
    NoMain,
    #[error("a newer link from the same node replaced it")]
    Replaced,
    #[error(
        "{DUPLICATE_NODE}, as happens when an agent directory is copied; declare a node for each machine, and join each with its own invite"
    )]
    Duplicate(NodeId),
    /// Peers know this text, and dial again at once.
    #[error("handing over")]
    HandingOver,
    #[error("nothing arrived for too long")]
    Silent,
    #[error("the router is stopping or no longer configured for this link")]
    Retired,
    #[error("the peer closed it: {}", .0.escape_debug())]
    Goodbye(String),
}

impl LinkError {
    /// Whether the peer closed the link for a successor that is listening already.
    pub fn is_handover(&self) -> bool {
        matches!(self, Self::Goodbye(text) if *text == Self::HandingOver.to_string())
    }
}
