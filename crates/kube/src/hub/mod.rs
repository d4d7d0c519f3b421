//! The objects that a Kubernetes control plane keeps: the hub router's ConfigMap and Secrets, and
//! a Kubernetes Service in front of each of its open listeners.

mod files;
mod objects;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use selvedge_model::fleet::RouterInput;
use serde_json::Value;
use tokio::sync::Notify;

pub use files::Files;
pub use objects::{Front, Labels, Wanted};

use crate::api::{
    CONCURRENCY, CONFIG_MAP, Cluster, Failure, Mirror, Outcome, SECRET, SERVICE, Selector, Writer,
    balancer_address, in_time, is_being_deleted, meta,
};

/// Of the controllers' Lease, and as a field manager.
pub const NAME: &str = "selvedge-controller";
/// The Service by which nodes reach the hub. It is installed with the router's Deployment.
const ROUTER_SERVICE: &str = "router";
/// Each is watched by name, so the controller needs no right to any other Secret.
const SECRET_NAMES: [&str; 2] = ["router-site-server", "router-local-server"];

pub struct Hub {
    namespace: String,
    labels: Labels,
    config: Mirror,
    secrets: [Mirror; 2],
    services: Mirror,
    writer: Writer,
    wake: Arc<Notify>,
}

/// What came of a pass.
pub struct Report {
    /// Of the ConfigMap and the Secrets.
    pub router: Outcome,
    /// For each of the wanted fronts, in order, its load balancer's address.
    pub fronts: Vec<Outcome<Option<String>>>,
}

impl Hub {
    pub fn watch(cluster: &Cluster, labels: Labels) -> Self {
        let (wake, namespace) = (Arc::new(Notify::new()), cluster.namespace());
        let mirror = |kind, selector| Mirror::start(cluster, kind, namespace, selector, &wake);
        Self {
            namespace: namespace.into(),
            labels,
            config: mirror(&CONFIG_MAP, Selector::Name(objects::CONFIG_NAME)),
            secrets: SECRET_NAMES.map(|name| mirror(&SECRET, Selector::Name(name))),
            services: mirror(&SERVICE, Selector::All),
            writer: Writer::new(cluster, NAME),
            wake,
        }
    }

    /// The ports of the Service `router`, and as the host its load balancer's address, if any.
    pub fn router_service(&self) -> Option<RouterInput> {
        let service = self.services.get(&self.namespace, ROUTER_SERVICE)?;
        let port = |name: &str| {
            let mut ports = service["spec"]["ports"].as_array()?.iter();
            ports.find(|port| port["name"] == name)?["port"].as_i64()
        };
        Some(RouterInput {
            host: balancer_address(&service).map(String::from),
            messaging_port: port("router-message"),
            edge_router_port: port("router-edge"),
            inter_router_port: port("router-interior"),
        })
    }

    /// Makes the cluster what `wanted` says. Absent while some watch is broken.
    pub async fn pass(&self, wanted: &Wanted) -> Option<Report> {
        self.mirrors().try_for_each(|mirror| mirror.snapshot().map(drop))?;
        let (namespace, labels) = (self.namespace.as_str(), &self.labels);
        // Each is tried whatever became of the others: a new policy may carry a revocation.
        let mut router = Ok(());
        for (mirror, name) in self.secrets.iter().zip(SECRET_NAMES) {
            let Some(credentials) = wanted.credentials.get(name) else { continue };
            let secret = objects::secret(namespace, labels, name, credentials);
            router = router.and(self.writer.apply(mirror, secret).await);
        }
        let config = objects::config_map(namespace, labels, wanted);
        router = router.and(self.writer.apply(&self.config, config).await);

        let live = self.services.snapshot()?;
        for service in live.iter().filter(|live| labels.mark(live) && !is_being_deleted(live)) {
            if wanted.fronts.iter().all(|front| front.name != meta(service, "name")) {
                // The writer logs a failure, and it is tried again.
                let _ = self.writer.delete(&self.services, service).await;
            }
        }
        let fronts: Vec<_> = (wanted.fronts.iter())
            .map(|front| self.keep(front, live.get(namespace, &front.name)))
            .collect();
        let fronts = stream::iter(fronts).buffered(CONCURRENCY).collect().await;
        for mirror in self.mirrors() {
            mirror.catch_up().await;
        }
        Some(Report { router, fronts })
    }

    /// Waits until something changes in the cluster, a failed write is due again, or `limit` passes.
    pub async fn rest(&self, limit: Duration) {
        self.writer.rest(&self.wake, limit).await;
    }

    /// Ends the current or the next rest.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    async fn keep(&self, front: &Front, live: Option<&Arc<Value>>) -> Outcome<Option<String>> {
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
        let service = objects::service(&self.namespace, &self.labels, front);
        self.writer.apply_over(&self.services, service, live.cloned()).await?;
        Ok(live.and_then(|live| balancer_address(live)).map(String::from))
    }

    fn mirrors(&self) -> impl Iterator<Item = &Mirror> {
        [&self.config, &self.services].into_iter().chain(&self.secrets)
    }
}

impl Cluster {
    /// The `data` of a Secret in this namespace, if there is one: base64, by file name.
    pub async fn secret(&self, name: &str) -> Outcome<Option<Value>> {
        let secret = in_time(SECRET.api(self, self.namespace()).get_opt(name)).await?;
        Ok(secret.map(|mut secret| secret.data["data"].take()))
    }
}
