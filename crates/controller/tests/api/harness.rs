//! A controller on a free loopback port, with clients for its users and its agents.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, Method, RequestBuilder};
use selvedge_controller::{Controller, Options};
use selvedge_model::api::{AgentKey, ClientConfig};
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_pki::{Authority, Request, Validity};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A hub, and two edges of which `a` selects the Services tagged `web`.
pub const FLEET: &str = r#"
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: hub}
spec: {host: hub.example}
---
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: a, tags: ["service.iofog.org/tag: web"]}
spec: {host: 192.0.2.1}
---
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: b}
spec: {host: 192.0.2.2}
"#;

pub const WEB: &str = "
apiVersion: iofog.org/v3
kind: Service
metadata: {name: web, tags: [web]}
spec: {type: agent, resource: b, targetPort: 8080}
";

pub struct Api {
    pub config: ClientConfig,
    pub address: std::net::SocketAddr,
    pub options: Options,
    client: Client,
    stop: CancellationToken,
    serving: Option<JoinHandle<()>>,
    _directory: TempDir,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string if it is not JSON.
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Checks the status, and that the message holds each of `words`.
    #[track_caller]
    pub fn refuses(self, status: u16, words: &[&str]) -> Value {
        let body = self.is(status);
        let message = body["message"].as_str().unwrap();
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in {message:?}");
        body
    }
}

pub async fn send(request: RequestBuilder) -> Reply {
    let (client, request) = request.build_split();
    let request = request.unwrap();
    let (method, url) = (request.method().clone(), request.url().clone());
    let response = client.execute(request).await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().await.unwrap();
    let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
    let reply = Reply { status, headers, body };
    assert_eq!(
        crate::contract::check(method.as_str(), url.path(), &reply),
        Ok(()),
        "{method} {url}"
    );
    reply
}

impl Api {
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    pub async fn with_fleet() -> Self {
        let api = Self::start().await;
        api.apply(FLEET).await.is(200);
        api
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Options)) -> Self {
        let directory = TempDir::new().unwrap();
        let mut options = Options::new(directory.path().join("data"));
        options.listen = "127.0.0.1:0".parse().unwrap();
        adjust(&mut options);
        let controller = Controller::start(options.clone()).await.unwrap();
        let (config, stop) = (controller.client_config().clone(), CancellationToken::new());
        Self {
            client: client(&config),
            config,
            address: controller.address(),
            options,
            serving: Some(tokio::spawn(controller.serve(stop.clone(), PATIENCE))),
            stop,
            _directory: directory,
        }
    }

    pub async fn stop(&mut self) {
        self.stop.cancel();
        if let Some(serving) = self.serving.take() {
            serving.await.unwrap();
        }
    }

    /// On a new port, with the client that trusted the first start.
    pub async fn restart(&mut self) {
        self.stop().await;
        let controller = Controller::start(self.options.clone()).await.unwrap();
        (self.config, self.address) = (controller.client_config().clone(), controller.address());
        self.stop = CancellationToken::new();
        self.serving = Some(tokio::spawn(controller.serve(self.stop.clone(), PATIENCE)));
    }

    pub fn anonymous(&self, method: &str, path: &str) -> RequestBuilder {
        let method = Method::from_bytes(method.as_bytes()).unwrap();
        self.client.request(method, format!("{}/api/v3{path}", self.config.url))
    }

    pub fn admin(&self, method: &str, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.config.token)
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        send(self.admin(method, path).json(&body)).await
    }

    pub async fn ask(&self, method: &str, path: &str) -> Reply {
        send(self.admin(method, path)).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ask("GET", path).await.is(200)
    }

    pub async fn apply(&self, yaml: &str) -> Reply {
        self.call("POST", "/apply", files(yaml)).await
    }

    pub async fn upload(&self, method: &str, path: &str, field: &'static str, yaml: &str) -> Reply {
        let part = reqwest::multipart::Part::text(yaml.to_owned()).file_name("upload.yaml");
        send(self.admin(method, path).multipart(reqwest::multipart::Form::new().part(field, part)))
            .await
    }

    pub async fn plan(&self, agent: &str) -> NodePlan {
        serde_json::from_value(self.get(&format!("/iofog/{agent}/plan")).await).unwrap()
    }

    pub async fn invite(&self, agent: &str) -> Value {
        self.ask("GET", &format!("/iofog/{agent}/provisioning-key")).await.is(201)
    }

    pub async fn provision(&self, body: Value) -> Reply {
        send(self.anonymous("POST", "/agent/provision").json(&body)).await
    }

    pub async fn join(&self, agent: &str) -> Node {
        let key = &self.invite(agent).await["key"];
        let joined =
            self.provision(json!({"key": key, "type": 2, "engine": "edgelet"})).await.is(200);
        let jwk = BASE64_STANDARD.decode(joined["privateKey"].as_str().unwrap()).unwrap();
        let jwk: AgentKey = serde_json::from_slice(&jwk).unwrap();
        let seed = BASE64_URL_SAFE_NO_PAD.decode(jwk.d).unwrap();
        let pair = aws_lc_rs::signature::Ed25519KeyPair::from_seed_unchecked(&seed).unwrap();
        let key = EncodingKey::from_ed_der(pair.to_pkcs8().unwrap().as_ref());
        Node { uuid: joined["uuid"].as_str().unwrap().into(), key }
    }

    /// Waits until the agent has been in touch.
    pub async fn wait_until_online(&self, agent: &str) {
        eventually(async || self.get(&format!("/iofog/{agent}")).await["live"]["online"] == true)
            .await;
    }
}

pub struct Node {
    pub uuid: String,
    key: EncodingKey,
}

impl Node {
    /// From a clock that is `skew` seconds ahead.
    pub fn claims(&self, skew: i64) -> Value {
        let now = jiff::Timestamp::now().as_second() + skew;
        let jti = uuid::Uuid::new_v4().to_string();
        json!({"sub": self.uuid, "iat": now, "nbf": now, "exp": now + 600, "jti": jti})
    }

    pub fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), claims, &self.key).unwrap()
    }

    pub fn request(&self, api: &Api, method: &str, path: &str) -> RequestBuilder {
        api.anonymous(method, &format!("/agent{path}")).bearer_auth(self.sign(&self.claims(0)))
    }

    pub async fn get(&self, api: &Api, path: &str) -> Value {
        send(self.request(api, "GET", path)).await.is(200)
    }

    pub async fn call(&self, api: &Api, method: &str, path: &str, body: Value) -> Reply {
        send(self.request(api, method, path).json(&body)).await
    }

    pub fn poll(&self, api: &Api, known: PlanVersion, wait: u64) -> JoinHandle<Reply> {
        let path = format!("/plan?epoch={}&revision={}&wait={wait}", known.epoch, known.revision);
        tokio::spawn(send(self.request(api, "GET", &path)))
    }

    /// A poll that the controller is holding. It reports first, or the answer would ask for that.
    pub async fn held_poll(&self, api: &Api) -> JoinHandle<Reply> {
        self.call(api, "PUT", "/live", json!({})).await.is(204);
        let path = format!("/iofog/{}", self.uuid);
        let active = async || api.get(&path).await["lastActive"].as_i64().unwrap();
        let before = active().await;
        eventually(async || jiff::Timestamp::now().as_millisecond() > before).await;
        // Longer than the client's patience, so only a wake-up can end the poll in time.
        let poll = self.poll(api, api.plan(&self.uuid).await.version, 300);
        eventually(async || active().await > before).await;
        poll
    }
}

pub fn files(yaml: &str) -> Value {
    json!({"files": [{"name": "fleet.yaml", "text": yaml}]})
}

/// One text field of each object in a list.
pub fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// Checks that `object` has every field of `expected`, with that value.
#[track_caller]
pub fn has(object: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(field), Some(value), "{field} of {object}");
    }
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held");
}

/// A certificate for `localhost` from a new authority.
pub fn credentials() -> Credentials {
    let validity = Validity::starting(SystemTime::now(), Duration::from_secs(3600));
    let hosts = ["localhost".to_owned(), "127.0.0.1".to_owned()];
    let request = Request { common_name: "test", node: None, hosts: &hosts, validity };
    Authority::generate("test-ca", validity).unwrap().issue(request).unwrap()
}

pub fn client(config: &ClientConfig) -> Client {
    let roots = config.ca.iter().map(|pem| Certificate::from_pem(pem.as_bytes()).unwrap());
    Client::builder().no_proxy().timeout(PATIENCE).tls_certs_only(roots).build().unwrap()
}
