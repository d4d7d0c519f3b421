//! Stands between the agents and their controller, and adds workloads to the plans that pass.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use selvedge_model::node_plan::NodePlan;
use selvedge_model::policy::Role;
use selvedge_model::workload::{
    NamedService, PublishedPort, Registry, Volume, VolumeSource, Workload,
};
use selvedge_testkit::Result;

#[derive(Default)]
pub struct Additions {
    /// By node.
    pub engine_urls: BTreeMap<String, String>,
    pub workloads: Vec<(String, Workload)>,
    pub router_image: Option<String>,
    /// By Service. Any other has 8080.
    pub target_ports: BTreeMap<String, u16>,
}

pub struct Interposer {
    pub additions: Arc<Mutex<Additions>>,
    _runtime: tokio::runtime::Runtime,
}

type Shared = (reqwest::Client, SocketAddr, Arc<Mutex<Additions>>);

impl Interposer {
    pub fn start(address: SocketAddr, controller: SocketAddr) -> Result<Self> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let runtime = tokio::runtime::Runtime::new()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind(address))?;
        let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build()?;
        let additions = Arc::<Mutex<Additions>>::default();
        let app =
            axum::Router::new().fallback(pass).with_state((client, controller, additions.clone()));
        runtime.spawn(async { axum::serve(listener, app).await });
        Ok(Self { additions, _runtime: runtime })
    }
}

async fn pass(
    State((client, controller, additions)): State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, HeaderMap, Vec<u8>), StatusCode> {
    let request = client.request(method, format!("http://{controller}{uri}")).headers(headers);
    let answer = request.body(body).send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    let mut body = answer.bytes().await.map_err(|_| StatusCode::BAD_GATEWAY)?.to_vec();
    if let Ok(mut plan) = serde_json::from_slice(&body) {
        additions.lock().unwrap().add_to(&mut plan);
        body = serde_json::to_vec(&plan).unwrap();
        headers.remove(header::CONTENT_LENGTH);
    }
    Ok((status, headers, body))
}

impl Additions {
    fn add_to(&self, plan: &mut NodePlan) {
        let Some(config) = &plan.router else { return };
        let own = self.workloads.iter().filter(|(node, _)| *node == plan.name);
        plan.workloads.workloads = own.map(|(_, workload)| workload.clone()).collect();
        plan.workloads.engine_url = self.engine_urls.get(&plan.name).cloned();
        let named = config.bridges.tcp_listeners.values().map(|listener| NamedService {
            name: listener.address.to_string(),
            tenant: None,
            target_port: self.target_ports.get(listener.address.as_str()).copied().unwrap_or(8080),
            bridge_port: listener.port,
        });
        plan.workloads.services = named.collect();

        let ports = config.listeners.values().filter(|listener| listener.ssl_profile.is_some());
        let ports = ports.map(|l| PublishedPort { internal: l.port, external: l.port, udp: false });
        let certificates = plan.credentials.keys().map(|name| Volume {
            source: VolumeSource::Credentials(name.clone()),
            target: format!("/etc/skupper-router-certs/{name}"),
            read_only: true,
        });
        let env = [
            ("QDROUTERD_CONF", "/tmp/skrouterd.json"),
            ("SSL_PROFILE_PATH", "/etc/skupper-router-certs"),
            ("SKUPPER_SITE_ID", plan.node.as_str()),
        ];
        plan.workloads.router = self.router_image.clone().map(|image| Workload {
            id: "router".into(),
            application: format!("system-{}", plan.name),
            name: "router".into(),
            image,
            registry: Registry { local: true, ..Registry::default() },
            env: env.map(|(key, value)| (key.to_owned(), value.into())).into(),
            ports: ports.collect(),
            volumes: certificates.collect(),
            host_network: config.metadata.mode == Role::Interior,
            cap_add: vec!["NET_RAW".into()],
            ..Workload::default()
        });
    }
}

/// The workload, and its node, for a microservice as an `Application` lists it.
pub fn workload(microservice: &serde_json::Value) -> (String, Workload) {
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let list = |key: &str| microservice["container"][key].as_array().into_iter().flatten();
    let port = |value: &serde_json::Value| value.as_u64().unwrap().try_into().unwrap();
    let name = text(&microservice["name"]);
    let workload = Workload {
        id: name.clone(),
        application: "orders".into(),
        dns_names: Workload::standard_names("orders", &name, &name),
        name,
        image: text(&microservice["images"]["amd64"]),
        registry: Registry {
            local: microservice["images"]["registry"] == "local",
            ..Default::default()
        },
        env: list("env").map(|entry| (text(&entry["key"]), text(&entry["value"]).into())).collect(),
        commands: list("commands").map(text).collect(),
        ports: list("ports")
            .map(|p| PublishedPort {
                internal: port(&p["internal"]),
                external: port(&p["external"]),
                udp: false,
            })
            .collect(),
        volumes: list("volumes")
            .map(|volume| Volume {
                source: VolumeSource::Bind(text(&volume["hostDestination"])),
                target: text(&volume["containerDestination"]),
                read_only: volume["accessMode"] == "ro",
            })
            .collect(),
        extra_hosts: list("extraHosts")
            .map(|host| serde_json::from_value(host.clone()).unwrap())
            .collect(),
        host_network: microservice["container"]["hostNetworkMode"] == true,
        ..Workload::default()
    };
    (text(&microservice["agent"]["name"]), workload)
}
