//! What is wrong in the fleet, in words.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MAX_LISTED_PROBLEMS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problems {
    /// These three also count what is not listed.
    pub total: usize,
    pub errors: usize,
    pub warnings: usize,
    /// At most 1,000. Errors come first, and causes before what follows from them.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    pub severity: Severity,
    /// The name of the agent on which to look.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The name of the agent at the far end of a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    pub message: String,
    /// What to do about it.
    pub hint: String,
    /// If `message` may quote a secret: the uuid of the microservice whose it is, and what all but its
    /// admins are told instead.
    #[serde(skip)]
    pub for_viewers: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
}

/// In the order in which they are listed. Later releases may add to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum ProblemKind {
    AgentRevoked,
    AgentOffline,
    AgentSilent,
    AgentNotJoined,
    PlanNotApplied,
    AgentTooOld,
    HandoverFailed,
    DuplicateNode,
    ProvisioningFailed,
    CertificateNotIssued,
    CertificateExpiring,
    LinkDown,
    LinkSuspect,
    PortNotBound,
    OutOfFiles,
    TenantLimited,
    DatagramsDropped,
    WorkloadFailed,
    BackendFailed,
    NoRoute,
    TagUnmatched,
    #[serde(other)]
    Other,
}

impl ProblemKind {
    pub const ALL: [Self; 21] = [
        Self::AgentRevoked,
        Self::AgentOffline,
        Self::AgentSilent,
        Self::AgentNotJoined,
        Self::PlanNotApplied,
        Self::AgentTooOld,
        Self::HandoverFailed,
        Self::DuplicateNode,
        Self::ProvisioningFailed,
        Self::CertificateNotIssued,
        Self::CertificateExpiring,
        Self::LinkDown,
        Self::LinkSuspect,
        Self::PortNotBound,
        Self::OutOfFiles,
        Self::TenantLimited,
        Self::DatagramsDropped,
        Self::WorkloadFailed,
        Self::BackendFailed,
        Self::NoRoute,
        Self::TagUnmatched,
    ];
}
