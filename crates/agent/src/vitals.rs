//! What the metrics, traces and the doctor need to see of the node, while its plans come and go.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use selvedge_gateway::Meters;
use selvedge_model::ids::Address;
use selvedge_model::node_plan::NodePlan;
use selvedge_model::status::{HeldCertificate, NodeStatus, Probe};
use selvedge_monitor::{Page, Subject};
use selvedge_router::{Router, held_certificate, measure_certificates, probe_through_socket};

#[derive(Clone, Default)]
pub struct Vitals(Arc<Shared>);

#[derive(Default)]
struct Shared {
    running: Mutex<Arc<Running>>,
    is_in_touch: Mutex<bool>,
    /// Why the node is not to count as ready yet, though it runs.
    hold: Mutex<Option<String>>,
}

#[derive(Default)]
pub struct Running {
    /// The router inside the agent.
    pub router: Option<Router>,
    pub gateway: Option<Meters>,
    /// Where a router in a container keeps its status, on a node that is to have one.
    pub container: Option<PathBuf>,
    /// It leaves out the status of a router inside the agent, which can be asked afresh.
    pub status: NodeStatus,
}

impl Vitals {
    pub fn show(&self, running: Running) {
        *self.0.running.lock() = running.into();
    }

    pub fn note_poll(&self, was_answered: bool) {
        *self.0.is_in_touch.lock() = was_answered;
    }

    pub fn is_in_touch(&self) -> bool {
        *self.0.is_in_touch.lock()
    }

    pub fn hold(&self) -> Option<String> {
        self.0.hold.lock().clone()
    }

    pub fn set_hold(&self, reason: Option<String>) {
        *self.0.hold.lock() = reason;
    }

    pub async fn status(&self) -> NodeStatus {
        let running = self.running();
        let mut status = running.status.clone();
        if let Some(router) = &running.router {
            status.router = Some(router.status().await);
        }
        status
    }

    pub async fn probe(&self, address: &Address) -> Probe {
        match &*self.running() {
            Running { router: Some(router), .. } => router.probe(address).await,
            Running { container: Some(file), status, .. } if status.router.is_some() => {
                probe_through_socket(file, address).await
            }
            _ => Probe::failed("no router is running on it"),
        }
    }

    fn running(&self) -> Arc<Running> {
        self.0.running.lock().clone()
    }
}

impl Subject for Vitals {
    /// Once the node runs, the controller plays no part, since traffic does not depend on it.
    async fn ready(&self) -> Result<(), String> {
        let Running { router, container, status, .. } = &*self.running();
        if status.applied.is_none() {
            return Err(status.error.clone().unwrap_or("no plan is in force yet".into()));
        }
        let mut gateway = status.gateway.iter().flat_map(|gateway| &gateway.listeners);
        if let Some(listener) = gateway.find(|listener| !listener.bound) {
            let cause = listener.error.as_deref().unwrap_or_default();
            return Err(format!("the gateway cannot bind port {}: {cause}", listener.port));
        }
        self.hold().map_or(Ok(()), Err)?;
        match router {
            Some(router) => router.ready().await,
            None if container.is_some() && status.router.is_none() => {
                Err("the router's container is not running".into())
            }
            None => Ok(()),
        }
    }

    async fn alive(&self) {
        if let Some(router) = &self.running().router {
            router.alive().await;
        }
    }

    async fn measure(&self, page: &mut Page) {
        let Running { router, gateway, status, .. } = &*self.running();
        page.gauge("agent_controller_up", "Whether the last poll of the controller was answered")
            .is(f64::from(self.is_in_touch()));
        page.gauge("agent_applied_revision", "The revision of the plan in force").is(status
            .applied
            .unwrap_or_default()
            .revision
            as f64);
        page.gauge("agent_plan_failed", "Whether the newest plan is not wholly in force")
            .is(f64::from(status.error.is_some()));
        page.gauge("agent_handover_failed", "Whether the last handover left this program running")
            .is(f64::from(status.handover_error.is_some()));
        measure_certificates(&status.certificates, page);
        if let Some(router) = router {
            router.measure(page).await;
        }
        if let Some(gateway) = gateway {
            gateway.measure(page);
        }
    }
}

pub fn certificates(plan: &NodePlan) -> Vec<HeldCertificate> {
    let gateway = plan.gateway.iter().filter_map(|gateway| {
        Some((&gateway.ingress.tls.as_ref()?.secret_name, gateway.credentials.as_ref()?))
    });
    let all = plan.credentials.iter().chain(gateway);
    all.filter_map(|(name, credentials)| held_certificate(name, credentials)).collect()
}
