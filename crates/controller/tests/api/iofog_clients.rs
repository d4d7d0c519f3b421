//! ioFog's own clients: the calls that its command line makes, in its order, and its Python SDK.

use std::process::Command;

use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};
use selvedge_controller::Tls;
use serde_json::{Value, json};

use crate::harness::{Api, Reply, each, has, send};
use crate::workloads::orders;

const USER: &str = "operator";
const PASSWORD: &str = "a password for tests";

async fn controller() -> Api {
    Api::start_with(|options| {
        options.tls = Tls::Off;
        (options.admin_username, options.admin_password) =
            (Some(USER.into()), Some(PASSWORD.into()));
    })
    .await
}

/// Like the Go client, it always sends `Bearer` and a JSON content type, whatever it has.
struct Cli {
    api: Api,
    tokens: Value,
}

impl Cli {
    async fn connect() -> Self {
        let mut cli = Self { api: controller().await, tokens: Value::Null };
        cli.open().await;
        assert_eq!(cli.get("/iofog-list?system=false").await["fogs"], json!([]));
        cli
    }

    /// How each command starts.
    async fn open(&mut self) {
        let refresh =
            json!({"refreshToken": self.tokens["refreshToken"].as_str().unwrap_or_default()});
        self.tokens = Value::Null;
        let version = self.get("/status").await["versions"]["controller"].take();
        assert!(version.as_str().unwrap().split('.').next().unwrap().parse::<u32>().unwrap() >= 2);
        let mut reply = self.call("POST", "/user/refresh", refresh).await;
        if reply.status != 200 {
            reply.is(401);
            reply = self
                .call(
                    "POST",
                    "/user/login",
                    json!({"email": USER, "password": PASSWORD, "totp": ""}),
                )
                .await;
        }
        self.tokens = reply.is(200);
    }

    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.api
            .anonymous(method, path)
            .bearer_auth(self.tokens["accessToken"].as_str().unwrap_or_default())
    }

    async fn ask(&self, method: &str, path: &str) -> Reply {
        send(self.request(method, path).header("content-type", "application/json")).await
    }

    async fn get(&self, path: &str) -> Value {
        self.ask("GET", path).await.is(200)
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        send(self.request(method, path).json(&body)).await
    }

    async fn upload(&self, method: &str, path: &str, field: &'static str, yaml: &str) -> Reply {
        let form = Form::new().part(field, Part::text(yaml.to_owned()).file_name("deploy.yaml"));
        send(self.request(method, path).multipart(form)).await
    }

    async fn find(&self, path: &str, list: &str, name: &str) -> Option<String> {
        let answer = self.get(path).await;
        let found = answer[list].as_array().unwrap().iter().find(|one| one["name"] == name)?;
        Some(found["uuid"].as_str().unwrap().into())
    }

    async fn deploy_agent(&mut self, name: &str, host: &str) -> String {
        self.open().await;
        let mut body = json!({
            "name": name, "host": host, "archId": 1, "tags": null, "upstreamRouters": null,
            "networkRouter": null, "routerMode": "edge", "messagingPort": 5671, "natsMode": "leaf",
        });
        let uuid = match self.find("/iofog-list", "fogs", name).await {
            Some(uuid) => {
                body["uuid"] = self.get(&format!("/iofog/{uuid}")).await["uuid"].take();
                self.call("PATCH", &format!("/iofog/{uuid}"), body).await.is(204);
                uuid
            }
            None => {
                self.call("POST", "/iofog", body).await.is(201)["uuid"].as_str().unwrap().into()
            }
        };
        let agent = self.get(&format!("/iofog/{uuid}")).await;
        assert_eq!(
            (&agent["platformStatus"]["phase"], &agent["host"]),
            (&json!("Ready"), &json!(host))
        );
        assert!(
            self.ask("GET", &format!("/iofog/{uuid}/provisioning-key")).await.is(201)["key"]
                .is_string()
        );
        uuid
    }

    async fn deploy_application(&mut self, yaml: &str) -> Value {
        self.open().await;
        let existing = self.ask("GET", "/application/orders").await;
        if existing.status == 200 {
            self.upload("PUT", "/application/yaml/orders", "application", yaml).await.is(204);
        } else {
            assert_eq!(existing.is(404)["name"], "NotFoundError");
            let created =
                self.upload("POST", "/application/yaml", "application", yaml).await.is(201);
            assert_eq!(self.get("/application/orders").await["id"], created["id"]);
        }
        self.call("PATCH", "/application/orders", json!({"isActivated": true})).await.is(204);
        self.get("/application/orders").await
    }

    async fn deploy_microservice(&mut self, agent: &str) -> Value {
        self.open().await;
        let yaml = format!(
            "apiVersion: datasance.com/v3\nkind: Microservice\nmetadata: {{name: orders/audit}}\n\
             spec: {{agent: {{name: {agent}}}, images: {{catalogId: 6}}}}\n"
        );
        let uuid = match self
            .find("/microservices?application=orders", "microservices", "audit")
            .await
        {
            Some(uuid) => {
                self.upload("PATCH", &format!("/microservices/yaml/{uuid}"), "microservice", &yaml)
                    .await
                    .is(204);
                uuid
            }
            None => {
                let created =
                    self.upload("POST", "/microservices/yaml", "microservice", &yaml).await;
                created.is(201)["uuid"].as_str().unwrap().into()
            }
        };
        self.get(&format!("/microservices/{uuid}")).await
    }

    async fn deploy_service(&mut self, port: u16) -> Value {
        self.open().await;
        let mut body = json!({
            "name": "checkout", "type": "microservice", "resource": "orders/checkout",
            "targetPort": port, "servicePort": 0, "k8sType": "",
        });
        if self.ask("GET", "/services/checkout").await.status == 200 {
            body["defaultBridgePort"] = json!("default-router");
            self.call("PATCH", "/services/checkout", body).await.is(204);
        } else {
            self.call("POST", "/services", body).await.is(201);
        }
        self.get("/services/checkout").await
    }
}

#[tokio::test]
async fn the_command_line_deploys_describes_and_deletes() {
    let mut cli = Cli::connect().await;
    cli.deploy_agent("hub", "192.0.2.1").await;
    let mill = cli.deploy_agent("mill", "192.0.2.2").await;
    assert_eq!(cli.deploy_agent("mill", "192.0.2.3").await, mill);
    // A file without a host makes the client send this field back as one.
    let host = cli.get("/iofog/hub").await["ipAddressExternal"].take();
    cli.call("PATCH", "/iofog/hub", json!({"name": "hub", "host": host})).await.is(204);
    cli.call("PATCH", "/iofog/hub", json!({"host": "0.0.0.0"})).await.refuses(400, &["host"]);
    assert_eq!(cli.get("/router").await["host"], "192.0.2.1");
    let item = json!({"name": "audit", "registryId": 1, "images": [
        {"archId": 1, "containerImage": "example/audit:1"}, {"archId": 2, "containerImage": ""},
    ]});
    assert_eq!(cli.call("POST", "/catalog/microservices", item).await.is(201)["id"], 6);

    let first = cli.deploy_application(&orders("hub", "{}")).await;
    let second = cli.deploy_application(&orders("mill", "{}")).await;
    has(&second, json!({"id": first["id"], "isActivated": true, "isSystem": false}));
    let checkout = &first["microservices"][0]["uuid"];
    has(&second["microservices"][0], json!({"uuid": checkout, "iofogUuid": mill, "config": "{}"}));
    let audit = cli.deploy_microservice("hub").await["uuid"].take();
    has(&cli.deploy_microservice("mill").await, json!({"uuid": audit, "iofogUuid": mill}));
    for port in [8080, 8081] {
        let expected = json!({"resource": checkout, "targetPort": port, "bridgePort": 10024, "provisioningStatus": "ready"});
        has(&cli.deploy_service(port).await, expected);
    }

    cli.open().await;
    assert_eq!(each(&cli.get("/iofog-list").await["fogs"], "daemonStatus"), ["NOT_PROVISIONED"; 2]);
    assert_eq!(each(&cli.get("/services").await, "type"), ["microservice"]);
    let listed = cli.get("/microservices?application=orders").await["microservices"].take();
    for agent in each(&listed, "iofogUuid") {
        assert_eq!(cli.get(&format!("/iofog/{agent}")).await["name"], "mill");
    }
    let item = cli.get(&format!("/catalog/microservices/{}", listed[0]["catalogItemId"])).await;
    assert_eq!(each(&item["images"], "containerImage"), ["example/audit:1"]);
    assert!(
        ["startTime", "operatingDuration"].iter().all(|time| listed[0]["status"][time].is_i64())
    );
    cli.ask("GET", "/microservices?application=system-mill")
        .await
        .refuses(404, &["Invalid application id"]);
    assert!(
        cli.find("/microservices/system?application=system-mill", "microservices", "router")
            .await
            .is_some()
    );

    cli.open().await;
    cli.ask("DELETE", "/services/checkout").await.is(204);
    cli.ask("DELETE", &format!("/microservices/{}", audit.as_str().unwrap())).await.is(204);
    assert_eq!(each(&cli.get("/microservices").await["microservices"], "iofogUuid"), [&mill]);
    cli.ask("DELETE", "/application/system-mill").await.is(400);
    cli.ask("DELETE", "/application/orders").await.is(204);
    assert_eq!(cli.get("/microservices").await["microservices"], json!([]));
    cli.ask("DELETE", &format!("/iofog/{mill}")).await.is(202);
    assert_eq!(cli.find("/iofog-list", "fogs", "mill").await, None);
}

#[tokio::test]
async fn the_command_line_of_3_0_lists_stops_and_describes() {
    let mut cli = Cli::connect().await;
    let hub = cli.deploy_agent("hub", "192.0.2.1").await;
    cli.ask("HEAD", "/capabilities/applicationTemplates").await.is(200);
    cli.ask("HEAD", "/capabilities/edgeResources").await.is(404);
    let template = "kind: ApplicationTemplate\nmetadata: {name: till}\nspec: {application: {routes: [], \
                    microservices: [{name: till, agent: {name: '{{node}}'}, images: {auto: 'till:1'}}]}}";
    cli.upload("POST", "/applicationTemplate/yaml", "template", template).await.is(201);
    cli.upload("PUT", "/applicationTemplate/yaml/till", "template", template).await.is(200);
    assert_eq!(
        each(&cli.get("/applicationTemplates").await["applicationTemplates"], "name"),
        ["till"]
    );
    let id = cli
        .deploy_application(
            "kind: Application\nmetadata: {name: orders}\n\
             spec: {name: orders, template: {name: till, variables: [{key: node, description: '', value: hub}]}}",
        )
        .await["id"]
        .take();

    assert_eq!(cli.get("/routes").await, json!({"routes": []}));
    has(
        &cli.get("/flow").await["flows"][0],
        json!({"id": id, "name": "orders", "isActivated": true}),
    );
    let flow = format!("/flow/{id}");
    cli.call("PATCH", &flow, json!({"isActivated": false})).await.is(204);
    assert_eq!(cli.get(&flow).await["isActivated"], false);
    cli.call("PATCH", &flow, json!({"name": "other"})).await.is(400);

    let till = cli.get("/microservices").await["microservices"][0].take();
    assert_eq!(till["images"], json!([{"archId": 0, "fogTypeId": 1, "containerImage": "till:1"}]));
    let path = format!("/microservices/{}", till["uuid"].as_str().unwrap());
    cli.call("PATCH", &path, json!({"images": till["images"]})).await.is(204);
    assert_eq!(cli.get(&path).await["images"], till["images"]);

    // `describe agent-config` prints a zero for each setting that is unset.
    let agent = format!("/iofog/{hub}");
    cli.call("PATCH", &agent, json!({"cpuLimit": 50, "containerEngineUrl": "unix:///e"}))
        .await
        .is(204);
    has(&cli.get(&agent).await, json!({"fogTypeId": 1, "dockerUrl": "unix:///e"}));
    cli.call("PATCH", &agent, json!({"cpuLimit": 0, "diskLimit": 0})).await.is(204);
    assert_eq!(cli.get(&agent).await.get("cpuLimit"), None);
}

#[tokio::test]
#[ignore = "needs python3 with the packages in python/requirements.txt"]
async fn the_python_sdk_logs_in_and_manages_agents_and_applications() {
    let api = controller().await;
    let mut python = Command::new("python3");
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api/python/sdk_calls.py"))
        .args([&api.address.port().to_string(), USER, PASSWORD])
        .env("no_proxy", "*");
    let output = tokio::task::spawn_blocking(move || python.output()).await.unwrap().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
    assert_eq!(each(&api.get("/iofog-list").await["fogs"], "name"), ["hub"]);
}
