//! The objects that a Kubernetes control plane keeps: the hubs' Secrets and ConfigMap, and a
//! Kubernetes Service in front of each of their open listeners.

mod objects;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use objects::{CONFIG_NAME, IDENTITY_NAME, Maker, OPENING_NAME};
use selvedge_model::api::{DEFAULT_PORT, GivenIdentity};
use selvedge_model::fleet::{HubPod, RouterInput};
use selvedge_model::kinds::K8sType;
use serde_json::Value;
use tokio::sync::Notify;

pub use objects::{Front, Labels, Wanted};

use crate::api::{
    CONCURRENCY, CONFIG_MAP, Cluster, Failure, Mirror, NETWORK_POLICY, Outcome, SECRET, SERVICE,
    SERVICE_ACCOUNT, Selector, Writer, balancer_address, in_time, is_being_deleted, meta,
};

/// Of the controllers' Lease, and as a field manager.
pub const NAME: &str = "selvedge-controller";
/// The controllers' Service, and their ServiceAccount.
pub const CONTROLLER: &str = "controller";
/// Each is watched by name, so the controller needs no right to any other Secret.
const SECRET_NAMES: [&str; 2] = ["router-site-server", "router-local-server"];

pub struct Hub {
    namespace: String,
    labels: Labels,
    account: Mirror,
    config: Mirror,
    identities: Mirror,
    secrets: [Mirror; 2],
    opening: Mirror,
    services: Mirror,
    writer: Writer,
    wake: Arc<Notify>,
}

/// What came of a pass.
pub struct Report {
    /// Of all but the fronts.
    pub hubs: Outcome,
    /// For each of the wanted fronts, in order.
    pub fronts: Vec<Outcome<Reached>>,
}

/// What a front has been given so far, as its type calls for.
pub struct Reached {
    pub balancer: Option<String>,
    pub node_port: Option<u16>,
}

impl Hub {
    pub fn watch(cluster: &Cluster, labels: Labels) -> Self {
        let (wake, namespace) = (Arc::new(Notify::new()), cluster.namespace());
        let mirror = |kind, selector| Mirror::start(cluster, kind, namespace, selector, &wake);
        Self {
            namespace: namespace.into(),
            labels,
            account: mirror(&SERVICE_ACCOUNT, Selector::Name(CONTROLLER)),
            config: mirror(&CONFIG_MAP, Selector::Name(CONFIG_NAME)),
            identities: mirror(&SECRET, Selector::Name(IDENTITY_NAME)),
            secrets: SECRET_NAMES.map(|name| mirror(&SECRET, Selector::Name(name))),
            opening: mirror(&NETWORK_POLICY, Selector::Name(OPENING_NAME)),
            services: mirror(&SERVICE, Selector::All),
            writer: Writer::new(cluster, NAME),
            wake,
        }
    }

    /// False until each first list, and while some watch is broken.
    pub fn is_watching(&self) -> bool {
        self.mirrors().all(|mirror| mirror.snapshot().is_some())
    }

    /// The ports of the hub's Service, and as the host its load balancer's address, if any.
    pub fn hub_service(&self, hub: HubPod) -> Option<RouterInput> {
        let service = self.services.get(&self.namespace, hub.service())?;
        Some(RouterInput {
            host: balancer_address(&service).map(String::from),
            messaging_port: port(&service, "router-message"),
            edge_router_port: port(&service, "router-edge"),
            inter_router_port: port(&service, "router-interior"),
        })
    }

    pub fn controller_port(&self) -> i64 {
        let service = self.services.get(&self.namespace, CONTROLLER);
        service.and_then(|it| port(&it, "controller-api")).unwrap_or(DEFAULT_PORT.into())
    }

    /// Makes the cluster what is wanted. Absent while some watch is broken.
    pub async fn pass(
        &self,
        identities: &[(&str, GivenIdentity)],
        wanted: &Wanted,
    ) -> Option<Report> {
        let (namespace, labels) = (self.namespace.as_str(), &self.labels);
        let live = self.services.snapshot().filter(|_| self.is_watching())?;
        // As during an uninstall, which would leave behind whatever was made now.
        let Some(account) = self.account.get(namespace, CONTROLLER) else {
            let message = format!("there is no ServiceAccount {CONTROLLER} to own them");
            let failure = Failure { message, code: None };
            let fronts = wanted.fronts.iter().map(|_| Err(failure.clone())).collect();
            return Some(Report { hubs: Err(failure), fronts });
        };
        let maker = Maker { labels, account: &account };
        // Each is tried whatever became of the others.
        let mut hubs = self.writer.apply(&self.identities, maker.identities(identities)).await;
        for (mirror, name) in self.secrets.iter().zip(SECRET_NAMES) {
            let Some(credentials) = wanted.credentials.get(name) else { continue };
            hubs = hubs.and(self.writer.apply(mirror, maker.certificate(name, credentials)).await);
        }
        hubs = hubs.and(self.writer.apply(&self.config, maker.config_map(&wanted.config)).await);
        // Alone, it would shut out all else.
        if let Some(policy) = self.opening.get(namespace, OPENING_NAME) {
            let opening = maker.opening(&wanted.fronts);
            hubs = hubs.and(self.writer.apply_over(&self.opening, opening, Some(policy)).await);
        }

        let names: HashSet<_> = wanted.fronts.iter().map(|front| front.name.as_str()).collect();
        for service in live.iter().filter(|live| labels.mark(live) && !is_being_deleted(live)) {
            if !names.contains(meta(service, "name")) {
                hubs = hubs.and(self.writer.delete(&self.services, service).await);
            }
        }
        let fronts: Vec<_> = (wanted.fronts.iter())
            .map(|front| self.keep(&maker, front, live.get(namespace, &front.name)))
            .collect();
        let fronts = stream::iter(fronts).buffered(CONCURRENCY).collect().await;
        for mirror in self.mirrors() {
            mirror.catch_up().await;
        }
        Some(Report { hubs, fronts })
    }

    /// Waits until something changes in the cluster, a failed write is due again, or `limit` passes.
    pub async fn rest(&self, limit: Duration) {
        self.writer.rest(&self.wake, limit).await;
    }

    /// Ends the current or the next rest.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    async fn keep(
        &self,
        maker: &Maker<'_>,
        front: &Front,
        live: Option<&Arc<Value>>,
    ) -> Outcome<Reached> {
        let name = &front.name;
        match live {
            Some(live) if !self.labels.mark(live) => {
                let message = format!(
                    "the Kubernetes Service {name} exists and is not this controller's; delete it, \
                     or choose another name"
                );
                return Err(Failure { message, code: Some(409) });
            }
            Some(live) if is_being_deleted(live) => {
                let message = format!("an earlier Kubernetes Service {name} is being deleted");
                return Err(Failure { message, code: None });
            }
            _ => {}
        }
        self.writer.apply_over(&self.services, maker.service(front), live.cloned()).await?;
        let given = |kind| live.filter(|_| front.kind == kind);
        Ok(Reached {
            balancer: given(K8sType::LoadBalancer)
                .and_then(|it| Some(balancer_address(it)?.into())),
            node_port: given(K8sType::NodePort)
                .and_then(|it| it["spec"]["ports"][0]["nodePort"].as_u64()?.try_into().ok()),
        })
    }

    fn mirrors(&self) -> impl Iterator<Item = &Mirror> {
        let Self { account, config, identities, opening, services, .. } = self;
        [account, config, identities, opening, services].into_iter().chain(&self.secrets)
    }
}

fn port(service: &Value, name: &str) -> Option<i64> {
    service["spec"]["ports"].as_array()?.iter().find(|port| port["name"] == name)?["port"].as_i64()
}

impl Cluster {
    /// The `data` of a Secret in this namespace, if there is one: base64, by file name.
    pub async fn secret(&self, name: &str) -> Outcome<Option<Value>> {
        let secret = in_time(SECRET.api(self, self.namespace()).get_opt(name)).await?;
        Ok(secret.map(|mut secret| secret.data["data"].take()))
    }
}
