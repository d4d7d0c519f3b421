//! The tenant operator: `TFRCluster` and `TFRTenant` objects become Istio's.

mod crds;
mod declared;
mod filters;
mod health;
mod ingress;
mod ownership;
mod pass;
mod pods;
mod status;
mod surroundings;
mod tenant;
#[cfg(test)]
mod tests;
mod unenforced;

pub use crds::crds;
pub use health::Health;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::api::{Cluster, Kind, MANAGED_BY};

/// Of its Lease, and as a field manager, a label's value and the reporter of events.
const NAME: &str = "selvedge-operator";

#[derive(Clone, Default)]
pub struct Options {
    /// The Istio revision that injects tenants' sidecars, if it is not the default one.
    pub istio_revision: Option<String>,
}

/// Reconciles whenever this process leads, until `stop`.
pub async fn run(cluster: Cluster, options: Options, health: Health, stop: CancellationToken) {
    tracing::info!(namespace = cluster.namespace(), "operator started; waiting to lead");
    cluster.lead(NAME, &stop, || pass::repeat(&cluster, &options, &health)).await;
}

/// An object that should exist.
type Wanted = (&'static Kind, Value);

fn managed(kind: &'static Kind, namespace: &str, name: &str, spec: Value) -> Wanted {
    let mut object = kind.object(namespace, name, json!({MANAGED_BY: NAME}));
    object["spec"] = spec;
    (kind, object)
}
