//! A person's certificate in a router with a config of that person's own making.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use selvedge_model::api::{Admission, ClientConfig};
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::net::expect_reset_on_connect;
use selvedge_testkit::{Process, Result, free_address};
use serde_json::{Value, json};

use super::Plant;
use crate::amqp::client::Client;

struct Forger<'a> {
    plant: &'a Plant,
    node: String,
    files: PathBuf,
}

impl<'a> Forger<'a> {
    async fn new(plant: &'a Plant) -> Result<Self> {
        let login =
            fs::read_to_string(plant.fleet.dir("home").join(".config/selvedge/login.yaml"))?;
        let ClientConfig { url, ca, token, .. } = serde_saphyr::from_str(&login)?;
        let roots = reqwest::Certificate::from_pem_bundle(ca.unwrap_or_default().as_bytes())?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build()?;
        let request = http.post(format!("{url}/api/v3/connect")).bearer_auth(token);
        let answer = request.json(&json!({"service": "echo.acme", "instance": 1})).send().await?;
        let Admission { node, credentials, .. } = answer.json().await?;
        let files = plant.fleet.dir("forged");
        fs::create_dir(&files)?;
        for (name, pem) in [
            ("ca.crt", credentials.ca),
            ("tls.crt", credentials.certificate),
            ("tls.key", credentials.key),
        ] {
            fs::write(files.join(name), pem)?;
        }
        Ok(Self { plant, node: node.to_string(), files })
    }

    fn router(&self, id: &str, mode: &str, bridges: &[Value]) -> Result<Process> {
        let (role, port) = if mode == "edge" { ("edge", 45671) } else { ("inter-router", 55671) };
        let file = |name| self.files.join(name);
        let mut config = vec![
            json!(["router", {"id": id, "mode": mode}]),
            json!(["sslProfile", {"name": "own", "caCertFile": file("ca.crt"), "certFile": file("tls.crt"), "privateKeyFile": file("tls.key")}]),
            json!(["connector", {"name": "hub", "role": role, "host": self.plant.fleet.ip("hub"), "port": port, "sslProfile": "own"}]),
        ];
        config.extend_from_slice(bridges);
        fs::write(file("skrouterd.json"), json!(config).to_string())?;
        Process::spawn(
            "forged",
            self.plant.fleet.command(&["router", "--config"]).arg(file("skrouterd.json")),
        )
    }
}

fn bridge(kind: &str, address: &str, at: SocketAddr) -> Value {
    json!([kind, {"name": address, "address": address, "host": at.ip(), "port": at.port()}])
}

#[tokio::test]
async fn it_cannot_serve_dial_past_its_grants_use_amqp_or_act_as_a_node() -> Result<()> {
    let plant = Plant::start(&[])?;
    let (fleet, forger) = (&plant.fleet, Forger::new(&plant).await?);
    let free = || free_address(fleet.ip("laptop"));
    let (granted, other, amqp) = (free()?, free()?, free()?);
    let clients = json!(["listener", {"name": "amqp", "host": amqp.ip(), "port": amqp.port()}]);
    let listeners = [
        bridge("tcpListener", "echo.acme", granted),
        bridge("tcpListener", "vault.acme", other),
        clients,
    ];
    let dialler = forger.router(&forger.node, "edge", &listeners)?;
    wait_for_echo(granted)?;
    expect_reset_on_connect(other)?;
    plant.recorded(
        json!({"user": "vera", "service": "vault.acme", "outcome": "refused", "node": "hub"}),
    )?;

    // Its own router takes any AMQP client, and the hub follows it in neither direction.
    let mut client = Client::plain(amqp).await?;
    let _sender = client.sender("orders").await?;
    plant.recorded(json!({"service": "/default/orders", "outcome": "refused"}))?;
    let _receiver = client.receiver("orders").await?;
    dialler.wait_for_line(&["link down", "only dials Services"])?;
    drop(dialler);
    let port = SocketAddr::new(fleet.ip("hub"), 5671);
    let hubs = fleet.dir("exported");
    fleet.cli(&["export-router", "hub", "--dir", &hubs.to_string_lossy()])?.ok()?;
    let trusted = walkdir::WalkDir::new(&hubs)
        .into_iter()
        .flatten()
        .find(|it| it.file_name() == "router-local-agent-hub");
    let trusted = trusted.expect("the hub has a client's certificate").into_path();
    Client::secure(port, &trusted, Some(&trusted)).await?;
    assert!(Client::secure(port, &trusted, Some(&forger.files)).await.is_err());

    let server = [bridge("tcpConnector", "echo.acme", plant.echo.address())];
    forger.router(&forger.node, "edge", &server)?.wait_for_line(&["only dials Services"])?;
    forger.router(&forger.node, "interior", &[])?.wait_for_line(&["only dials Services"])?;
    let mill = fleet.get("agent", "mill")?["uuid"].as_str().unwrap_or_default().to_owned();
    forger.router(&mill, "edge", &server)?.wait_for_line(&["its certificate does not"])?;
    Ok(())
}
