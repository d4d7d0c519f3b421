use std::fs;
use std::net::SocketAddr;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use selvedge_testkit::fleet::Output;
use selvedge_testkit::net::{connect_echo, echoes};
use selvedge_testkit::{Backend, Fleet, Postgres, Process, Result, Signal, ensure, retry};
use serde_json::{Value, json};

use super::Pod;
use super::cluster::{Cluster, NAMESPACE, items, text};
use crate::BIN;

const SITE_SECRET: &str = "router-site-server";
const LEADING: &[&str] = &["INFO leading", "selvedge-controller"];

/// Two controllers on PostgreSQL. Commands go to the one that does not lead at first.
struct Site {
    fleet: Fleet,
    echo: Backend,
    cluster: Cluster,
}

/// One API server serves every step, because it takes longer to start than they take to run.
#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl, helm and PostgreSQL"]
fn a_hub_fed_from_the_cluster_carries_bytes_to_an_edge() -> Result<()> {
    let (cluster, mut postgres, fleet) =
        (Cluster::start()?, Postgres::start()?, Fleet::prepare(BIN)?);
    let mut site = Site { echo: Backend::echo(fleet.ip("backend"))?, fleet, cluster };
    let settings =
        ["operator.enabled=false", "controller.replicas=2", "database.existingSecret=db"];
    site.cluster.install_chart(&settings)?;
    site.store("db", json!({"url": postgres.url(), "key": "5e".repeat(32)}))?;
    let authority = site.store_authority()?;

    let leader = site.controller("first")?;
    leader.process.wait_for_line(LEADING)?;
    let follower = site.controller("controller")?;
    site.finds_the_hub()?;
    ensure!(site.cluster.secret_files(SITE_SECRET)?["ca.crt"].lines().eq(authority.lines()));
    let _router = site.router()?;
    site.carries_bytes()?;
    site.follows_a_service()?;
    site.reports_what_goes_wrong()?;

    ensure!(follower.process.lines_with(LEADING).is_empty(), "two controllers lead");
    leader.process.signal(Signal::TERM)?;
    leader.process.finish()?;
    follower.process.wait_for_line(LEADING)?;
    site.cluster.expect_nothing_was_forbidden()?;
    postgres.crash()?;
    site.expect("lease/selvedge-controller", "/spec/holderIdentity", Value::Null)?;
    postgres.start_again()?;
    follower.process.wait_for_nth_line(2, LEADING)?;
    site.outlasts_the_api_server()?;
    site.cluster.expect_idleness()?;

    let database = postgres.url();
    let mut elsewhere = site.fleet.command(&["controller", "--database", &database]);
    elsewhere.env("SELVEDGE_KEY_FILE", site.fleet.dir("key"));
    elsewhere.env("SELVEDGE_LISTEN", SocketAddr::new(site.fleet.ip("third"), 0).to_string());
    let refused = Process::spawn("third", &mut elsewhere)?;
    refused.wait_for_line(&["set CONTROL_PLANE=kubernetes"])?;
    Ok(())
}

impl Site {
    fn store(&self, name: &str, files: Value) -> Result<()> {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        self.cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}))
    }

    /// As an earlier installation of ioFog leaves it.
    fn store_authority(&self) -> Result<String> {
        let (key, mut parameters) = (KeyPair::generate()?, CertificateParams::default());
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = parameters.self_signed(&key)?.pem();
        self.store(
            "router-site-ca",
            json!({"tls.crt": certificate, "tls.key": key.serialize_pem()}),
        )?;
        Ok(certificate)
    }

    fn controller(&self, name: &str) -> Result<Pod> {
        let key = self.fleet.dir("key");
        fs::write(&key, &self.cluster.secret_files("db")?["key"])?;
        let listen = SocketAddr::new(self.fleet.ip(name), self.fleet.controller_address().port());
        let pod = Pod::start(&self.cluster, "controller", |command| {
            command.env("SELVEDGE_DATA_DIR", self.fleet.dir(name)).env("SELVEDGE_KEY_FILE", key);
            command.env("SELVEDGE_LISTEN", listen.to_string()).env_remove("CONTROLLER_PUBLIC_URL");
            command.env("SERVICE_LOAD_BALANCER_WATCH_TIMEOUT_SECONDS", "1");
        })?;
        pod.process.wait_for_line(&["controller listening"])?;
        Ok(pod)
    }

    fn router(&self) -> Result<Pod> {
        self.mount()?;
        Pod::start(&self.cluster, "router", |command| {
            for variable in ["QDROUTERD_CONF", "SELVEDGE_POLICY"] {
                let path =
                    command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, v)| v);
                let path = format!(
                    "{}{}",
                    self.fleet.dir("pod").display(),
                    path.unwrap_or_default().display()
                );
                command.env(variable, path);
            }
        })
    }

    /// Does the kubelet's work: brings the router's volumes up to date, under a root of its own.
    /// The config is given that root, and the pod's address in place of every address.
    fn mount(&self) -> Result<()> {
        let pod =
            self.cluster.get(NAMESPACE, "deployment", "router")?["spec"]["template"]["spec"].take();
        let (root, ip) = (self.fleet.dir("pod").display().to_string(), self.fleet.ip("hub"));
        for (volume, mount) in
            items(&pod["volumes"]).zip(items(&pod["containers"][0]["volumeMounts"]))
        {
            ensure!(volume["name"] == mount["name"]);
            let directory = format!("{root}{}", text(&mount["mountPath"]));
            let files = match volume["secret"]["secretName"].as_str() {
                Some(secret) => self.cluster.secret_files(secret)?,
                None => {
                    let mut config = self.cluster.get(
                        NAMESPACE,
                        "configmap",
                        text(&volume["configMap"]["name"]),
                    )?;
                    let mut pairs: Value =
                        serde_json::from_str(text(&config["data"]["skrouterd.json"]))?;
                    for pair in pairs.as_array_mut().into_iter().flatten() {
                        if pair[0] == "listener" || pair[0] == "tcpListener" {
                            pair[1]["host"] = json!(ip);
                        }
                    }
                    config["data"]["skrouterd.json"] =
                        pairs.to_string().replace("/etc/", &format!("{root}/etc/")).into();
                    let files = config["data"].as_object().into_iter().flatten();
                    files.map(|(name, content)| (name.clone(), text(content).into())).collect()
                }
            };
            fs::create_dir_all(&directory)?;
            for (name, content) in files {
                let (path, new) = (format!("{directory}/{name}"), format!("{directory}/.new"));
                if fs::read_to_string(&path).ok().as_ref() != Some(&content) {
                    fs::write(&new, content)?;
                    fs::rename(new, path)?;
                }
            }
        }
        Ok(())
    }

    fn declare(&self, kind: &str, name: &str, tags: Value, spec: Value) -> Result<Output> {
        let version = if kind == "TFRTenant" { "selvedge.dev/v1" } else { "iofog.org/v3" };
        let mut document =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        if !tags.is_null() {
            document["metadata"]["tags"] = tags;
        }
        self.fleet.cli_with_input(&["apply", "-f", "-"], &document.to_string())
    }

    /// A Service for the echo behind the edge.
    fn publish(&self, name: &str, k8s_type: &str, port: u16, tags: Value) -> Result<()> {
        let echo = self.echo.address();
        let spec = json!({
            "type": "agent", "resource": "plant", "targetHost": echo.ip(), "targetPort": echo.port(),
            "k8sType": k8s_type, "servicePort": port,
        });
        self.declare("Service", name, tags, spec)?.ok().map(drop)
    }

    fn expect_status(&self, name: &str, status: &str, error: &str) -> Result<Value> {
        retry(&format!("{name} to be {status}"), || {
            let service = self.fleet.get("service", name)?;
            ensure!(service["provisioningStatus"] == status, "it is {service}");
            ensure!(text(&service["provisioningError"]).contains(error), "it is {service}");
            Ok(service)
        })
    }

    fn expect(&self, object: &str, pointer: &str, expected: Value) -> Result<Value> {
        self.cluster.expect(NAMESPACE, object, pointer, expected)
    }

    fn give_address(&self, service: &str, ingress: Value) -> Result<()> {
        let status = json!({"status": {"loadBalancer": {"ingress": [ingress]}}});
        self.cluster.patch(NAMESPACE, service, "status", status)
    }

    fn hub_config(&self) -> Result<String> {
        let config = self.cluster.get(NAMESPACE, "configmap", "iofog-router")?;
        Ok(text(&config["data"]["skrouterd.json"]).into())
    }

    fn finds_the_hub(&self) -> Result<()> {
        let secret = format!("secret/{SITE_SECRET}");
        let first = self.expect(&secret, "/type", json!("kubernetes.io/tls"))?;
        self.give_address("service/router", json!({"ip": self.fleet.ip("hub")}))?;
        retry("a certificate for the hub's address", || {
            let now = self.cluster.get(NAMESPACE, "secret", SITE_SECRET)?;
            ensure!(now["data"]["tls.crt"] != first["data"]["tls.crt"], "it is the first");
            ensure!(self.hub_config()?.contains("iofog-router-edge"), "there is no config");
            Ok(())
        })?;
        let standby = json!({"host": "192.0.2.1", "standby": true, "routerConfig": {
            "routerMode": "interior", "edgeRouterPort": 45671, "interRouterPort": 55671,
        }});
        self.declare("AgentConfig", "hub", Value::Null, standby)?
            .refused(&["no system agents"])
            .map(drop)
    }

    fn carries_bytes(&mut self) -> Result<()> {
        self.fleet.apply(&self.fleet.edge_yaml("plant", &["inner"]))?;
        self.fleet.join("plant")?;
        self.publish(
            "press",
            "ClusterIP",
            502,
            json!(["example.test/url: https://a:1", "line-1"]),
        )?;
        let echo = self.echo.address();
        let inner = json!({"type": "k8s", "resource": echo.ip(), "targetPort": echo.port()});
        self.declare("Service", "inner", json!(["inner"]), inner)?.ok()?;
        let press = self.expect_status("press", "ready", "")?;
        self.expect_status("inner", "ready", "")?;
        ensure!(press["servicePort"] == 502 && press["serviceEndpoint"].is_null(), "{press}");

        self.mount()?;
        for front in [self.fleet.front("hub", "press")?, self.fleet.front("plant", "inner")?] {
            retry(&format!("an echo through {front}"), || connect_echo(front))?;
        }
        let port = json!({"name": "iofog-service", "port": 502, "targetPort": press["bridgePort"], "protocol": "TCP"});
        let service = self.expect("service/press", "/spec/ports", json!([port]))?;
        let annotations = &service["metadata"]["annotations"];
        ensure!(annotations["example.test/url"] == "https://a:1" && annotations["line-1"] == "");
        let pods = self.cluster.get(NAMESPACE, "deployment", "router")?["spec"]["template"].take();
        let mut selector = service["spec"]["selector"].as_object().into_iter().flatten();
        ensure!(selector.all(|(key, value)| pods["metadata"]["labels"][key] == *value));
        self.expect("service/inner", "", Value::Null).map(drop)
    }

    fn follows_a_service(&self) -> Result<()> {
        self.cluster.kubectl(&["annotate", "service/press", "-n", NAMESPACE, "theirs=kept"])?;
        self.publish("press", "LoadBalancer", 503, json!(["new=1"]))?;
        self.expect_status("press", "failed", "got no address")?;
        self.give_address("service/press", json!({"ip": "192.0.2.9"}))?;
        ensure!(self.expect_status("press", "ready", "")?["serviceEndpoint"] == "192.0.2.9");
        let annotations = self.expect("service/press", "/spec/ports/0/port", json!(503))?["metadata"]["annotations"].take();
        ensure!(annotations["theirs"] == "kept" && annotations["new"] == "1", "{annotations}");
        ensure!(annotations["line-1"].is_null(), "{annotations}");
        self.publish("press", "ClusterIP", 503, json!([]))?;
        ensure!(self.expect_status("press", "ready", "")?["serviceEndpoint"].is_null());

        self.cluster.kubectl(&[
            "delete",
            "-n",
            NAMESPACE,
            "--wait=false",
            "service/press",
            "configmap/iofog-router",
        ])?;
        self.expect("service/press", "/spec/type", json!("ClusterIP"))?;
        ensure!(self.hub_config()?.contains("press-listener"));

        let allow = |namespaces| {
            self.declare(
                "TFRTenant",
                "acme",
                Value::Null,
                json!({"extraAllowedNamespaces": namespaces}),
            )
        };
        allow(json!(["default"]))?.ok()?;
        let spec = json!({"tenant": "acme", "type": "external", "resource": "db.invalid", "targetPort": 5432});
        self.declare("Service", "db", Value::Null, spec)?.ok()?;
        self.expect("service/db--acme", "/spec/type", json!("ClusterIP"))?;
        allow(json!([]))?.ok()?;
        self.expect("service/db--acme", "", Value::Null).map(drop)
    }

    fn reports_what_goes_wrong(&self) -> Result<()> {
        self.cluster.kubectl(&[
            "create",
            "service",
            "clusterip",
            "taken",
            "--tcp=80",
            "-n",
            NAMESPACE,
        ])?;
        let theirs = self.cluster.get(NAMESPACE, "service", "taken")?;
        self.publish("taken", "ClusterIP", 81, json!([]))?;
        self.expect_status("taken", "failed", "is not this controller's")?;
        let shown = self.fleet.cli(&["describe", "service", "taken"])?.ok()?.stdout;
        ensure!(shown.contains("is not this controller's"), "{shown}");
        self.fleet.cli(&["delete", "service", "taken"])?.ok()?;

        self.publish("odd", "NodePort", 80, json!(["not a key: x"]))?;
        self.expect_status("odd", "failed", "metadata.annotations")?;
        self.publish("odd", "NodePort", 80, json!([]))?;
        self.expect_status("odd", "ready", "")?;
        ensure!(self.cluster.get(NAMESPACE, "service", "taken")? == theirs);
        Ok(())
    }

    fn outlasts_the_api_server(&mut self) -> Result<()> {
        let open = connect_echo(self.fleet.front("hub", "press")?)?;
        self.cluster.kill_server();
        self.fleet.cli(&["delete", "service", "odd"])?.ok()?;
        self.publish("late", "ClusterIP", 80, json!([]))?;
        self.expect_status("late", "pending", "")?;
        let late = self.fleet.cli(&["get", "service", "late", "-o", "yaml"])?.ok()?.stdout;
        let wait = ["apply", "-f", "-", "--wait", "--timeout-seconds=1"];
        self.fleet.cli_with_input(&wait, &late)?.refused(&["has not provisioned late"])?;
        self.cluster.start_server()?;
        self.expect_status("late", "ready", "")?;
        self.expect("service/odd", "", Value::Null)?;
        ensure!(!self.hub_config()?.contains("odd-listener"));
        self.mount()?;
        let front = self.fleet.front("hub", "late")?;
        retry("an echo through the new Service", || connect_echo(front))?;
        echoes(&open)
    }
}
