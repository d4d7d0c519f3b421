//! The console's files, the guard against other sites, and the loopback listener of `up`.

use std::fs;
use std::path::{Path, PathBuf};

use reqwest::{Client, RequestBuilder};
use selvedge_controller::{Controller, Options};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::harness::{Api, PATIENCE, client, send};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/console");

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[tokio::test]
async fn every_file_is_served_without_a_login_and_under_a_strict_policy() {
    let api = Api::start().await;
    let files = files_under(SOURCES.as_ref());
    assert!(files.len() > 1);
    for file in files {
        let name = file.strip_prefix(SOURCES).unwrap().to_str().unwrap();
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        let reply = send(client(&api.config).get(format!("{}{path}", api.config.url))).await;
        assert_eq!(reply.status, 200, "{name} is missing from src/console/files.rs");
        assert_eq!(reply.body, fs::read_to_string(&file).unwrap());
        let policy = reply.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert!(policy.contains("frame-ancestors 'none'"), "{policy}");
    }
}

#[tokio::test]
async fn a_page_of_another_site_can_neither_log_in_nor_be_given_leave_to() {
    let api = Api::start().await;
    let login = json!({"email": api.config.username, "password": api.config.password});
    for (header, value, status) in [
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
        ("origin", "https://other.example", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "same-origin", 200),
        ("origin", api.config.url.as_str(), 200),
    ] {
        let request = api.anonymous("POST", "/user/login").header(header, value).json(&login);
        let reply = send(request).await;
        assert_eq!(reply.status, status, "{header}: {value}");
        assert!(!reply.headers.contains_key("set-cookie"));
    }
    let preflight = api.anonymous("OPTIONS", "/services").header("origin", "https://other.example");
    send(preflight).await.refuses(403, &["another site"]);
}

struct Local {
    links: watch::Receiver<String>,
    api_url: String,
    client: Client,
    _directory: TempDir,
}

impl Local {
    async fn start() -> Self {
        let (controller, directory) = controller().await;
        let console = controller.local_console("127.0.0.1:0".parse().unwrap()).unwrap();
        let config = controller.client_config().clone();
        let links = console.links();
        tokio::spawn(console.serve(PATIENCE));
        tokio::spawn(controller.serve(CancellationToken::new(), PATIENCE));
        let client = client(&config);
        Self { links, api_url: config.url, client, _directory: directory }
    }

    /// The console's address, and the code that is now valid.
    fn link(&self) -> (String, String) {
        let link = self.links.borrow();
        let (address, code) = link.split_once("/#code=").unwrap();
        (address.into(), code.into())
    }

    fn sign_in(&self, code: &str) -> RequestBuilder {
        self.client.post(self.link().0 + "/console/sign-in").json(&json!({"code": code}))
    }

    fn services(&self) -> RequestBuilder {
        self.client.get(self.link().0 + "/api/v3/services")
    }
}

async fn controller() -> (Controller, TempDir) {
    let directory = TempDir::new().unwrap();
    let mut options = Options::new(directory.path().join("data"));
    options.listen = "127.0.0.1:0".parse().unwrap();
    (Controller::start(options).await.unwrap(), directory)
}

#[tokio::test]
async fn a_link_signs_in_once_and_its_token_works_only_on_that_port_until_it_signs_out() {
    let local = Local::start().await;
    let (address, code) = local.link();
    send(local.services()).await.is(401);
    send(local.services().bearer_auth(&code)).await.is(401);
    send(local.sign_in("")).await.is(401);

    let answer = send(local.sign_in(&code)).await.is(200);
    let token = answer["accessToken"].as_str().unwrap();
    send(local.sign_in(&code)).await.refuses(401, &["has been used"]);
    send(local.sign_in(&local.link().1)).await.is(200);

    send(local.services().bearer_auth(token)).await.is(200);
    let elsewhere = local.client.get(format!("{}/api/v3/services", local.api_url));
    send(elsewhere.bearer_auth(token)).await.is(401);
    send(local.client.post(address + "/api/v3/user/logout").bearer_auth(token)).await.is(204);
    send(local.services().bearer_auth(token)).await.is(401);
}

#[tokio::test]
async fn the_loopback_port_answers_only_to_loopback_names_and_its_own_pages() {
    let local = Local::start().await;
    let (address, code) = local.link();
    for (host, status) in [
        ("rebound.example", 421),
        ("127.0.0.1.rebound.example:80", 421),
        ("localhost.rebound.example", 421),
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
    ] {
        let reply = send(local.client.get(&address).header("host", host)).await;
        assert_eq!(reply.status, status, "{host}");
    }
    send(local.sign_in(&code).header("host", "rebound.example")).await.is(421);
    send(local.sign_in(&code).header("sec-fetch-site", "same-site")).await.is(403);
    send(local.sign_in(&code)).await.is(200);
}

#[tokio::test]
async fn the_console_without_tls_is_refused_any_address_but_loopback() {
    let (controller, _directory) = controller().await;
    let refusal = controller.local_console("0.0.0.0:0".parse().unwrap()).err().unwrap();
    assert!(refusal.to_string().contains("only a loopback address"), "{refusal}");
}
