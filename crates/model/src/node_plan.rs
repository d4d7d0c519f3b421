//! Everything that one node needs in order to run, as the controller sends it and the agent keeps it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::delta::Delta;
use crate::ids::NodeId;
use crate::policy::Policy;
use crate::router_config::RouterConfig;
use crate::tenancy::GatewayPlan;
use crate::way::HostPort;
use crate::workload::WorkloadPlan;

/// Ordered by epoch, then revision. A node refuses a plan older than the one it has.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
pub struct PlanVersion {
    pub epoch: u64,
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    pub version: PlanVersion,
    /// By the name of the SSL profile, which is also the secret's.
    pub credentials: BTreeMap<String, Credentials>,
    pub policy: Arc<Policy>,
    pub node: NodeId,
    pub name: String,
    /// Absent for `routerMode: none`.
    pub router: Option<RouterConfig>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_port: Option<u16>,
    /// The hubs' shared ports by which the node may reach the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entrances: Vec<HostPort>,
    /// Present on the nodes that a `TFRCluster` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayPlan>,
    #[serde(default, skip_serializing_if = "WorkloadPlan::is_default")]
    pub workloads: WorkloadPlan,
    /// Present if the tables above hold only what has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<Delta>,
}

/// The three PEM files of a `tls` secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    #[serde(rename = "ca.crt")]
    pub ca: String,
    #[serde(rename = "tls.crt")]
    pub certificate: String,
    #[serde(rename = "tls.key")]
    pub key: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
