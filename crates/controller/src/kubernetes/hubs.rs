//! Declaring the hubs' nodes where the cluster has them, and enrolling them.
//!
//! A pod keeps nothing, so its node's key stays with the controller, which puts it into a Secret.

use std::sync::Arc;

use jiff::Timestamp;
use selvedge_kube::hub::Hub;
use selvedge_model::api::{AgentKey, GivenIdentity};
use selvedge_model::fleet::{HubPod, RouterInput};
use selvedge_model::ids::NodeId;

use crate::api::app::App;
use crate::api::auth::agents::generate_key;
use crate::core::Error;
use crate::core::cluster::Registration;
use crate::core::ledger::Ledger;
use crate::core::state::State;
use crate::core::state::records::{Enrolment, OwnSecret};
use crate::options::Kubernetes;

impl Kubernetes {
    /// A Service that loses its address, or goes, leaves its hub where it was.
    pub(super) async fn place(
        &self,
        ledger: &Arc<Ledger>,
        objects: &Hub,
        hub: HubPod,
    ) -> Result<(), Error> {
        let (state, node) = (ledger.state(), hub.node());
        let last = state.registrations.get(node).map(|it| &it.0);
        let given = match hub {
            HubPod::First => &self.router_host,
            HubPod::Standby if self.has_standby => &self.standby_host,
            HubPod::Standby if last.is_some() => return ledger.commit(remove_standby).await,
            HubPod::Standby => return Ok(()),
        };
        let seen = objects.hub_service(hub).or(last.cloned()).unwrap_or_default();
        let host = given.clone().or(seen.host).or(last.and_then(|last| last.host.clone()));
        let host = host.unwrap_or_else(|| state.fleet.environment().hub_in_cluster(hub));
        let seen = RouterInput { host: Some(host), ..seen };
        if Some(&seen) == last {
            return Ok(());
        }
        let host = seen.host.clone();
        let register = move |state: &mut State| {
            state.change(false, |draft| draft.put_hub_pod(hub, &seen))?;
            state.deletions.remove(node);
            state.registrations.put(node, Registration(seen));
            Ok(())
        };
        ledger.commit(register).await?;
        tracing::info!(agent = node, host, "the hub is placed");
        Ok(())
    }
}

fn remove_standby(state: &mut State) -> Result<(), Error> {
    state.change(false, |draft| {
        draft.remove_standby_pod();
        Ok(())
    })?;
    state.registrations.remove(HubPod::Standby.node());
    state.own_secrets.remove(&purpose(HubPod::Standby));
    Ok(())
}

/// Gives a new key to each hub that is new, or was revoked.
pub(super) async fn enrol(ledger: &Arc<Ledger>) -> Result<(), Error> {
    let lacking = |state: &State| -> Vec<_> {
        let hubs = state.fleet.hub_pods().map(|(hub, _)| hub);
        hubs.filter(|hub| key_of(state, *hub).is_none()).collect()
    };
    if lacking(&ledger.state()).is_empty() {
        return Ok(());
    }
    let edit = move |state: &mut State| {
        for hub in lacking(state) {
            let (key, id) = (generate_key().map_err(Error::internal)?, NodeId::from(hub.node()));
            let value = serde_json::json!(key).to_string();
            state.own_secrets.put(&purpose(hub), OwnSecret { value });
            let enrolment = Enrolment {
                public_key: Some(key.x),
                joined_at: Some(Timestamp::now()),
                revoked_at: None,
                ..state.enrolment(&id)
            };
            state.enrolments.put(hub.node(), enrolment);
        }
        Ok(())
    };
    ledger.commit(edit).await
}

/// By the pod's name.
pub(super) fn identities(app: &App, objects: &Hub) -> Vec<(&'static str, GivenIdentity)> {
    let state = app.state();
    let controller = match app.api_tls.served() {
        // A certificate that was given has only the public names.
        Some(_) if !app.api_tls.is_generated() => app.urls.public[0].clone(),
        tls => {
            let scheme = if tls.is_some() { "https" } else { "http" };
            let host = state.fleet.environment().in_cluster(selvedge_kube::hub::CONTROLLER);
            format!("{scheme}://{host}:{}", objects.controller_port())
        }
    };
    let identity = |hub: HubPod| {
        let identity = GivenIdentity {
            node: hub.node().into(),
            controller: controller.clone(),
            ca_fingerprint: app.api_tls.root().map(|root| root.fingerprint),
            private_key: key_of(&state, hub)?.encoded(),
        };
        Some((hub.pod(), identity))
    };
    HubPod::ALL.into_iter().filter_map(identity).collect()
}

/// Only one that still stands for the node.
fn key_of(state: &State, hub: HubPod) -> Option<AgentKey> {
    let key: AgentKey = serde_json::from_str(&state.own_secrets.get(&purpose(hub))?.value).ok()?;
    (state.enrolments.get(hub.node())?.public_key.as_ref() == Some(&key.x)).then_some(key)
}

fn purpose(hub: HubPod) -> String {
    format!("key-of-{}", hub.node())
}
