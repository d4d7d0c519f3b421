//! Docker or Podman, through the Docker API. Every error is a sentence for the node's status.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::models::{
    ContainerInspectResponse, Ipam, IpamConfig, NetworkCreateRequest, NetworkInspect,
};
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, EventsOptions, ListContainersOptions,
    ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
};
use bollard::{API_DEFAULT_VERSION, Docker};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, future};
use ipnet::Ipv4Net;
use reqwest::header::HeaderValue;
use selvedge_model::ids::NodeId;
use selvedge_model::workload::{EngineKind, Registry};
use tokio::time::timeout;

use super::container::{Container, DIGEST_LABEL, NODE_LABEL, REBUILD_LABEL, WORKLOAD_LABEL};
use super::decide::Found;
use super::names;

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SOCKET: &str = "/run/podman/podman.sock";
const QUESTION_LIMIT: Duration = Duration::from_secs(20);
/// Creating a container can mean copying its image on a slow card.
const WORK_LIMIT: Duration = Duration::from_secs(300);
const MAX_MESSAGE: usize = 1000;

#[derive(Clone)]
pub struct Engine {
    pub(super) docker: Docker,
    pub node: NodeId,
    pub version: String,
}

pub struct EngineNetwork {
    pub id: String,
    pub subnet: Ipv4Net,
    pub gateway: Ipv4Addr,
}

/// The engine that the node's owner has named in the agent's environment.
pub fn url_from_environment() -> Option<String> {
    std::env::var("DOCKER_HOST").ok().filter(|url| !url.trim().is_empty())
}

pub fn usual_url(kind: EngineKind) -> String {
    let only_podman = || !Path::new(DOCKER_SOCKET).exists() && Path::new(PODMAN_SOCKET).exists();
    match kind {
        EngineKind::Podman => format!("unix://{PODMAN_SOCKET}"),
        EngineKind::Any if only_podman() => format!("unix://{PODMAN_SOCKET}"),
        EngineKind::Any | EngineKind::Docker => format!("unix://{DOCKER_SOCKET}"),
    }
}

impl Engine {
    pub async fn connect(url: &str, node: &NodeId) -> Result<Self, String> {
        let seconds = QUESTION_LIMIT.as_secs();
        let docker = match url.split_once("://").map_or("unix", |(scheme, _)| scheme) {
            "unix" => Docker::connect_with_unix(url, seconds, API_DEFAULT_VERSION),
            "tcp" | "http" => Docker::connect_with_http(url, seconds, API_DEFAULT_VERSION),
            _ => return Err("its URL must start with unix:// or tcp://".into()),
        };
        let docker = docker.map_err(explain)?.negotiate_version().await.map_err(explain)?;
        let about = docker.version().await.map_err(explain)?;
        let is_podman = about.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let name = if is_podman { "Podman" } else { "Docker" };
        let version = format!("{name} {}", about.version.unwrap_or_default());
        Ok(Self { docker, node: node.clone(), version })
    }

    /// An item for each change, from now on, to a container of this node. It ends with the engine.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        // The request is sent only when the stream is first polled.
        let since = Some(jiff::Timestamp::now().as_second().to_string());
        let options = EventsOptions { since, until: None, filters: Some(self.own()) };
        // Podman tells of each health check, and Docker of a change, as `health_status: healthy`.
        let is_routine = |action: &str| action.starts_with("exec") || action == "health_status";
        let events = self.docker.events(Some(options));
        let events =
            events.try_filter(move |e| future::ready(!e.action.as_deref().is_some_and(is_routine)));
        events.take_while(|event| future::ready(event.is_ok())).map(drop).fuse().boxed()
    }

    /// This node's containers, by workload.
    pub async fn containers(&self) -> Result<BTreeMap<String, Vec<Found>>, String> {
        let options =
            ListContainersOptions { all: true, filters: Some(self.own()), ..Default::default() };
        let listed = self.docker.list_containers(Some(options)).await.map_err(explain)?;
        let mut containers = BTreeMap::<_, Vec<_>>::new();
        for id in listed.into_iter().filter_map(|container| container.id) {
            let details = unless_absent(self.docker.inspect_container(&id, None).await)?;
            if let Some(found) = details.and_then(|details| self.read(details)) {
                containers.entry(found.workload.clone()).or_default().push(found);
            }
        }
        Ok(containers)
    }

    pub async fn network(&self) -> Result<Option<EngineNetwork>, String> {
        let Some(network) = self.own_network().await? else { return Ok(None) };
        let ranges = network.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
        let read = |range: IpamConfig| {
            let (subnet, gateway) = (range.subnet?.parse().ok()?, range.gateway?.parse().ok()?);
            Some(EngineNetwork { id: network.id.clone()?, subnet, gateway })
        };
        let unusable = || format!("the network {} has no IPv4 gateway", names::network(&self.node));
        ranges.into_iter().find_map(read).map(Some).ok_or_else(unusable)
    }

    /// Those of all of the engine's networks.
    pub async fn subnets(&self) -> Result<Vec<Ipv4Net>, String> {
        let networks = self.docker.list_networks(None).await.map_err(explain)?;
        let ranges = networks.into_iter().filter_map(|network| network.ipam?.config).flatten();
        Ok(ranges.filter_map(|range| range.subnet?.parse().ok()).collect())
    }

    pub async fn create_network(&self, subnet: Ipv4Net) -> Result<(), String> {
        let (name, gateway) =
            (names::network(&self.node), subnet.hosts().next().map(|it| it.to_string()));
        let range = IpamConfig { subnet: Some(subnet.to_string()), gateway, ..Default::default() };
        let request = NetworkCreateRequest {
            name: name.clone(),
            driver: Some("bridge".into()),
            ipam: Some(Ipam { config: Some(vec![range]), ..Default::default() }),
            options: Some(
                [("com.docker.network.bridge.name".into(), names::interface(&self.node))].into(),
            ),
            labels: Some([(NODE_LABEL.into(), self.node.to_string())].into()),
            ..Default::default()
        };
        let created = self.docker.create_network(request).await;
        created
            .map(drop)
            .map_err(|it| format!("cannot create the network {name} on {subnet}: {}", explain(it)))
    }

    /// The paths that the image declares as volumes.
    pub async fn image_volumes(&self, image: &str) -> Result<Vec<String>, String> {
        let config = self.docker.inspect_image(image).await.map_err(explain)?.config;
        Ok(config.and_then(|config| config.volumes).unwrap_or_default())
    }

    /// The names that hold `text`. With `unused`, only of volumes that no container has.
    pub async fn volumes(&self, text: &str, unused: bool) -> Result<Vec<String>, String> {
        let mut filters = HashMap::from([("name".to_owned(), vec![text.to_owned()])]);
        filters.extend(unused.then(|| ("dangling".into(), vec!["true".into()])));
        let listed =
            self.docker.list_volumes(Some(ListVolumesOptions { filters: Some(filters) })).await;
        Ok(listed.map_err(explain)?.volumes.into_iter().flatten().map(|it| it.name).collect())
    }

    pub async fn remove_volume(&self, name: &str) -> Result<(), String> {
        unless_absent(self.patient().remove_volume(name, None::<RemoveVolumeOptions>).await)
            .map(drop)
    }

    /// Removes this node's containers and its network.
    pub async fn clear(&self) -> Result<(), String> {
        let containers = self.containers().await?;
        future::try_join_all(containers.values().flatten().map(|c| self.remove(&c.id))).await?;
        if self.own_network().await?.is_some() {
            unless_absent(self.docker.remove_network(&names::network(&self.node)).await)?;
        }
        Ok(())
    }

    pub async fn fetch(
        &self,
        image: &str,
        registry: &Registry,
        again: bool,
        percentage: &AtomicU8,
    ) -> Result<(), String> {
        let failed = |cause| format!("cannot pull the image {image}: {cause}");
        let is_here = unless_absent(self.docker.inspect_image(image).await).map_err(failed)?;
        match (is_here.is_some(), registry.local) {
            (false, true) => Err(format!(
                "the image {image} is not on the node, and its registry is `local`; load or build \
                 it there"
            )),
            (false, false) => self.pull(image, registry, percentage).await.map_err(failed),
            (true, false) if again => {
                if let Err(cause) = self.pull(image, registry, percentage).await {
                    tracing::warn!("{}; using the node's copy", failed(cause));
                }
                Ok(())
            }
            (true, _) => Ok(()),
        }
    }

    pub async fn create(&self, container: Container) -> Result<(), String> {
        let options = CreateContainerOptions { name: Some(container.name), ..Default::default() };
        let created = self.patient().create_container(Some(options), container.request).await;
        created.map(drop).map_err(|e| format!("cannot create the container: {}", explain(e)))
    }

    pub async fn start(&self, id: &str) -> Result<(), String> {
        let started = self.patient().start_container(id, None).await;
        started.map_err(|error| format!("cannot start the container: {}", explain(error)))
    }

    /// The container's stop signal, then SIGKILL after the engine's usual 10 s.
    pub async fn stop(&self, id: &str) -> Result<(), String> {
        let stopped = unless_absent(self.patient().stop_container(id, None).await);
        stopped.map(drop).map_err(|cause| format!("cannot stop the container: {cause}"))
    }

    /// Its volumes stay.
    pub async fn remove(&self, id: &str) -> Result<(), String> {
        // One that will not stop is removed by force.
        let _ = self.stop(id).await;
        let options = RemoveContainerOptions { force: true, v: false, link: false };
        let removed = unless_absent(self.patient().remove_container(id, Some(options)).await);
        removed.map(drop).map_err(|cause| format!("cannot remove the container: {cause}"))
    }

    async fn pull(&self, image: &str, login: &Registry, done: &AtomicU8) -> Result<(), String> {
        let options = CreateImageOptions { from_image: Some(tagged(image)), ..Default::default() };
        let credentials = (!login.username.is_empty()).then(|| DockerCredentials {
            username: Some(login.username.clone()),
            password: Some(login.password.0.clone()),
            serveraddress: Some(login.server.clone()),
            ..Default::default()
        });
        let docker = self.patient().with_request_modifier(|mut request| {
            request.headers_mut().get_mut("X-Registry-Auth").into_iter().for_each(make_url_safe);
            request
        });
        let mut reports = docker.create_image(Some(options), None, credentials);
        let mut layers = HashMap::new();
        let stalled = |_| format!("nothing arrived for {} s", WORK_LIMIT.as_secs());
        while let Some(report) = timeout(WORK_LIMIT, reports.next()).await.map_err(stalled)? {
            let report = report.map_err(explain)?;
            let bytes = report.progress_detail.and_then(|bytes| bytes.current.zip(bytes.total));
            if let Some(bytes) = bytes.filter(|_| report.status.as_deref() == Some("Downloading")) {
                layers.insert(report.id, bytes);
                let arrived: f64 = layers.values().map(|layer| layer.0 as f64).sum();
                let total: f64 = layers.values().map(|layer| layer.1 as f64).sum();
                done.store((100.0 * arrived / total).min(100.0) as u8, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    async fn own_network(&self) -> Result<Option<NetworkInspect>, String> {
        let name = names::network(&self.node);
        match unless_absent(self.docker.inspect_network(&name, None).await)? {
            Some(network) if !network.labels.as_ref().is_some_and(|l| self.is_own(l)) => {
                Err(format!("the network {name} was not made by this agent; remove it"))
            }
            network => Ok(network),
        }
    }

    fn read(&self, details: ContainerInspectResponse) -> Option<Found> {
        let checked = super::health::read(&details);
        let mut labels = details.config?.labels.filter(|labels| self.is_own(labels))?;
        let state = details.state?;
        let networks = details.network_settings.and_then(|settings| settings.networks);
        let endpoint = networks.and_then(|mut all| all.remove(&names::network(&self.node)));
        let started = state.started_at.and_then(|time| time.parse::<jiff::Timestamp>().ok());
        Some(Found {
            id: details.id?,
            workload: labels.remove(WORKLOAD_LABEL)?,
            digest: labels.remove(DIGEST_LABEL)?,
            rebuild: labels.get(REBUILD_LABEL).and_then(|n| n.parse().ok()).unwrap_or_default(),
            running: state.running == Some(true) || state.paused == Some(true),
            checked,
            dead: state.dead == Some(true),
            exit_code: state.exit_code.unwrap_or_default(),
            out_of_memory: state.oom_killed == Some(true),
            start_time: started.map(|time| time.as_millisecond()),
            address: endpoint.and_then(|endpoint| endpoint.ip_address?.parse().ok()),
            volumes: details
                .mounts
                .into_iter()
                .flatten()
                .filter_map(|it| it.destination.zip(it.name.filter(|it| !it.is_empty())))
                .collect(),
        })
    }

    fn is_own(&self, labels: &HashMap<String, String>) -> bool {
        labels.get(NODE_LABEL).is_some_and(|node| node == self.node.as_str())
    }

    fn own(&self) -> HashMap<String, Vec<String>> {
        [("label".into(), vec![format!("{NODE_LABEL}={}", self.node)])].into()
    }

    fn patient(&self) -> Docker {
        self.docker.clone().with_timeout(WORK_LIMIT)
    }
}

/// bollard writes a login in standard base64. Docker reads the URL-safe kind, and on a `+` or a `/`
/// pulls as nobody.
fn make_url_safe(login: &mut HeaderValue) {
    let text = login.to_str().unwrap_or_default().replace('+', "-").replace('/', "_");
    if let Ok(safe) = HeaderValue::try_from(text) {
        *login = safe;
    }
    login.set_sensitive(true);
}

/// Given no tag, Docker would pull every tag of the repository.
fn tagged(image: &str) -> String {
    match image.rsplit('/').next().is_some_and(|last| last.contains(':')) {
        true => image.to_owned(),
        false => format!("{image}:latest"),
    }
}

fn unless_absent<T>(result: Result<T, Error>) -> Result<Option<T>, String> {
    match result {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        result => result.map(Some).map_err(explain),
    }
}

pub(super) fn explain(error: Error) -> String {
    let text = match error {
        Error::DockerResponseServerError { message, .. } => message,
        Error::DockerStreamError { error } => error,
        Error::SocketNotFoundError(_) => "there is no such socket".into(),
        Error::RequestTimeoutError => "the engine did not answer in time".into(),
        // Their text may quote a container's environment.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            "the engine's answer could not be read".into()
        }
        other => {
            let first: &dyn std::error::Error = &other;
            let causes = std::iter::successors(Some(first), |&error| error.source());
            causes.last().unwrap_or(first).to_string()
        }
    };
    text.trim().chars().take(MAX_MESSAGE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_taken_for_a_tag() {
        assert_eq!(tagged("plant:5000/shop"), "plant:5000/shop:latest");
        assert_eq!(tagged("plant:5000/shop:2"), "plant:5000/shop:2");
        assert_eq!(tagged("shop@sha256:00"), "shop@sha256:00");
    }
}
