//! What the controller does to the API server, and when that fails. The controllers and the hub are
//! processes here, so that the test can stand between them and it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Instant;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use selvedge_testkit::fleet::Output;
use selvedge_testkit::net::{connect_echo, echoes, expect_reset};
use selvedge_testkit::{
    Backend, Fleet, Postgres, Process, Relay, Result, Signal, ensure, free_address, retry,
};
use serde_json::{Value, json};

use super::Container;
use super::cluster::{Cluster, NAMESPACE, text};
use crate::BIN;
use crate::health::Operator;

const SITE_SECRET: &str = "router-site-server";
const LEADING: &[&str] = &["INFO leading", "selvedge-controller"];

/// Two controllers on PostgreSQL. Commands go to the one that does not lead at first.
struct Site {
    fleet: Fleet,
    echo: Backend,
    /// The controllers' way to the API server.
    way: Relay,
    /// A hub's pod binds some on 127.0.0.1, which it shares here with other tests' hubs.
    bridge_ports: String,
    cluster: Cluster,
}

/// One API server serves every step, because it takes longer to start than they take to run.
#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl, helm and PostgreSQL"]
fn the_clusters_objects_follow_what_is_declared() -> Result<()> {
    let (mut site, mut postgres) = (Site::prepare()?, Postgres::start()?);
    site.install(&postgres)?;
    let authority = site.store_authority()?;
    let leader = site.controller("first")?;
    leader.process.wait_for_line(LEADING)?;
    let follower = site.controller("controller")?;
    let _hub = site.hub_follows_its_identity(site.hub()?)?;
    ensure!(site.cluster.secret_files(SITE_SECRET)?["ca.crt"].lines().eq(authority.lines()));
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
    site.notices_silence()?;
    site.outlasts_the_api_server()?;
    site.names_an_object_that_is_refused()?;
    site.cluster.expect_idleness()?;
    site.keeps_the_only_hub_that_serves()?;

    let database = postgres.url();
    let mut elsewhere = site.fleet.command(&["controller", "--database", &database]);
    elsewhere.env("SELVEDGE_KEY_FILE", site.fleet.dir("key"));
    elsewhere.env("SELVEDGE_LISTEN", SocketAddr::new(site.fleet.ip("third"), 0).to_string());
    let refused = Process::spawn("third", &mut elsewhere)?;
    refused.wait_for_line(&["set CONTROL_PLANE=kubernetes"])?;
    Ok(())
}

/// Their policy is several times what a ConfigMap holds.
#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl, helm and PostgreSQL"]
fn among_10_000_nodes_a_revocation_reaches_the_hub_without_the_api_server() -> Result<()> {
    let (mut site, postgres) = (Site::prepare()?, Postgres::start()?);
    site.install(&postgres)?;
    let _controller = site.controller("controller")?;
    let _hub = site.hub()?;
    site.carries_bytes()?;
    for thousand in 0..10 {
        let node = |number| {
            let name = format!("node-{thousand}-{number}");
            let (metadata, spec) = (json!({"name": name}), json!({"host": name}));
            format!(
                "apiVersion: iofog.org/v3\nkind: Agent\nmetadata: {metadata}\nspec: {spec}\n---\n"
            )
        };
        site.fleet.apply(&(0..1000).map(node).collect::<String>())?;
    }
    site.publish("late", "ClusterIP", 80, json!([]))?;
    site.expect_status("late", "ready", "")?;
    let open = site.echo_through("hub", "late")?;
    site.cluster.kill_server();
    // Frozen, the node cannot leave of its own accord.
    site.fleet.process("plant").signal(Signal::STOP)?;
    let began = Instant::now();
    site.run(&["revoke", "plant", "--wait"])?;
    let acknowledged = began.elapsed();
    let links = site.fleet.get("agent", "default-router")?["live"]["links"].take();
    ensure!(links == json!([]), "the hub still has {links}");
    expect_reset(&open)?;
    println!(
        "in force after {acknowledged:.2?}; its stream was reset after {:.2?}",
        began.elapsed()
    );
    Ok(())
}

impl Site {
    fn prepare() -> Result<Self> {
        let (cluster, fleet) = (Cluster::start()?, Fleet::prepare(BIN)?);
        let way = Relay::start(cluster.address.ip(), cluster.address)?;
        let first = free_address(Ipv4Addr::LOCALHOST.into())?.port();
        let bridge_ports = format!("{first}-{}", first + 100);
        Ok(Self { echo: Backend::echo(fleet.ip("backend"))?, fleet, way, bridge_ports, cluster })
    }

    fn install(&self, postgres: &Postgres) -> Result<()> {
        self.cluster.install_chart(&[
            "operator.enabled=false",
            "controller.replicas=2",
            "database.existingSecret=db",
            "router.standby.enabled=false",
        ])?;
        self.cluster.give_address("router", self.fleet.ip("hub"))?;
        self.cluster.store("db", json!({"url": postgres.url(), "key": "5e".repeat(32)}))
    }

    /// As an earlier installation of ioFog leaves it.
    fn store_authority(&self) -> Result<String> {
        let (key, mut parameters) = (KeyPair::generate()?, CertificateParams::default());
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = parameters.self_signed(&key)?.pem();
        self.cluster.store(
            "router-site-ca",
            json!({"tls.crt": certificate, "tls.key": key.serialize_pem()}),
        )?;
        Ok(certificate)
    }

    fn controller(&self, name: &str) -> Result<Container> {
        let key = self.fleet.dir("key");
        fs::write(&key, &self.cluster.secret_files("db")?["key"])?;
        let listen = SocketAddr::new(self.fleet.ip(name), self.fleet.controller_address().port());
        let kubeconfig = self.fleet.dir(&format!("{name}.config"));
        self.cluster.container("controller", "controller")?;
        let direct = fs::read_to_string(self.cluster.file("controller.config"))?;
        let [server, relay] = [self.cluster.address, self.way.address()].map(|it| it.to_string());
        fs::write(&kubeconfig, direct.replace(&server, &relay))?;
        let pod = Container::start(&self.cluster, ["controller"; 2], |command| {
            command.env("KUBECONFIG", kubeconfig).env("BRIDGE_PORTS_RANGE", &self.bridge_ports);
            command.env("SELVEDGE_DATA_DIR", self.fleet.dir(name)).env("SELVEDGE_KEY_FILE", key);
            command.env("SELVEDGE_LISTEN", listen.to_string()).env_remove("CONTROLLER_PUBLIC_URL");
            command.env("SERVICE_LOAD_BALANCER_WATCH_TIMEOUT_SECONDS", "1");
        })?;
        pod.process.wait_for_line(&["controller listening"])?;
        Ok(pod)
    }

    fn hub(&self) -> Result<Process> {
        self.expect("secret/router-identity", "/type", json!("Opaque"))?;
        self.give_identity(None)?;
        self.start_hub()
    }

    /// The controller's, or that with another root.
    fn give_identity(&self, root: Option<String>) -> Result<()> {
        let mut identity: Value =
            serde_json::from_str(&self.cluster.secret_files("router-identity")?["router-0"])?;
        if let Some(root) = root {
            identity["caFingerprint"] = root.into();
        }
        Ok(fs::write(self.fleet.dir("identity"), identity.to_string())?)
    }

    /// It starts with a root that is not the controller's, and runs its plan all the same.
    fn hub_follows_its_identity(&self, hub: Process) -> Result<Process> {
        hub.signal(Signal::TERM)?;
        hub.finish()?;
        self.give_identity(Some("0".repeat(64)))?;
        let hub = self.start_hub()?;
        hub.wait_for_line(&["cannot reach the controller"])?;
        self.give_identity(None)?;
        hub.wait_for_line(&["identity has been replaced"])?;
        hub.wait()?;
        self.start_hub()
    }

    fn keeps_the_only_hub_that_serves(&self) -> Result<()> {
        let containers = json!([{"name": "router", "image": "selvedge:old"}]);
        self.cluster.apply(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "router-1", "namespace": NAMESPACE},
            "spec": {"serviceAccountName": "router", "containers": containers},
        }))?;
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        self.cluster.patch(NAMESPACE, "pod/router-1", "status", ready)?;
        self.cluster.install_chart(&["image.tag=old"])?;
        let refusal = format!("{:?}", self.cluster.install_chart(&["image.tag=new"]));
        ensure!(refusal.contains("router.forceTag=new"), "{refusal}");
        self.cluster.install_chart(&["image.tag=new", "router.forceTag=new"])
    }

    fn start_hub(&self) -> Result<Process> {
        let identity = self.fleet.dir("identity");
        let controller = format!("--controller=https://{}", self.fleet.controller_address());
        let bind = format!("--bind={}", self.fleet.ip("hub"));
        let mut command = self.fleet.command(&["agent", &controller, &bind]);
        command.env("SELVEDGE_IDENTITY", identity).env("SELVEDGE_DATA_DIR", self.fleet.dir("hub"));
        let hub = Process::spawn("hub", &mut command)?;
        hub.wait_for_line(&["plan applied"])?;
        Ok(hub)
    }

    fn echo_through(&self, node: &str, service: &str) -> Result<TcpStream> {
        let front = self.fleet.front(node, service)?;
        retry(&format!("an echo of {service} on {node}"), || connect_echo(front))
    }

    fn run(&self, args: &[&str]) -> Result<String> {
        Ok(self.fleet.cli(args)?.ok()?.stdout)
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

    fn hub_config(&self) -> Result<String> {
        let config = self.cluster.get(NAMESPACE, "configmap", "iofog-router")?;
        Ok(text(&config["data"]["skrouterd.json"]).into())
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
        let said = self.declare("Service", "inner", json!(["inner"]), inner)?.ok()?;
        let said = said.stdout + &said.stderr;
        // It has no Kubernetes Service, so the hub's pod keeps it to itself.
        let hubs = said.lines().find(|line| line.contains("default-router"));
        ensure!(hubs.is_some_and(|line| line.contains("127.0.0.1:")), "{said}");
        let press = self.expect_status("press", "ready", "")?;
        self.expect_status("inner", "ready", "")?;
        ensure!(press["servicePort"] == 502 && press["serviceEndpoint"].is_null(), "{press}");

        self.echo_through("hub", "press")?;
        self.echo_through("plant", "inner")?;
        let port = json!({"name": "iofog-service", "port": 502, "targetPort": press["bridgePort"], "protocol": "TCP"});
        let service = self.expect("service/press", "/spec/ports", json!([port]))?;
        let annotations = &service["metadata"]["annotations"];
        ensure!(annotations["example.test/url"] == "https://a:1" && annotations["line-1"] == "");
        self.expect("service/inner", "", Value::Null).map(drop)
    }

    /// Which bridge ports the NetworkPolicy opens beyond the cluster.
    fn expect_open(&self, services: &[&str]) -> Result<()> {
        let port =
            |name: &&str| Ok(json!({"port": self.fleet.bridge_port(name)?, "protocol": "TCP"}));
        let ports = services.iter().map(port).collect::<Result<Vec<_>>>()?;
        let rules = if ports.is_empty() { Value::Null } else { json!([{"ports": ports}]) };
        self.expect("networkpolicy/router-outside", "/spec/ingress", rules).map(drop)
    }

    fn follows_a_service(&self) -> Result<()> {
        self.cluster.kubectl(&["annotate", "service/press", "-n", NAMESPACE, "theirs=kept"])?;
        self.publish("press", "LoadBalancer", 503, json!(["new=1"]))?;
        self.expect_status("press", "failed", "got no address")?;
        self.cluster.give_address("press", "192.0.2.9")?;
        self.expect_open(&["press"])?;
        let press = self.expect_status("press", "ready", "")?;
        ensure!(press["serviceEndpoint"] == "192.0.2.9");
        ensure!(press["openAt"] == json!(["press.selvedge.svc:503", "192.0.2.9:503"]), "{press}");
        let annotations = self.expect("service/press", "/spec/ports/0/port", json!(503))?["metadata"]["annotations"].take();
        ensure!(annotations["theirs"] == "kept" && annotations["new"] == "1", "{annotations}");
        ensure!(annotations["line-1"].is_null(), "{annotations}");
        self.publish("press", "ClusterIP", 503, json!([]))?;
        ensure!(self.expect_status("press", "ready", "")?["serviceEndpoint"].is_null());
        self.expect_open(&[])?;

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
        self.fleet
            .wait_for_problem("provisioningFailed", &["taken", "is not this controller's"])?;
        self.fleet.trace("taken", "default-router", "noListener", &["is not this controller's"])?;
        self.fleet.cli(&["delete", "service", "taken"])?.ok()?;

        self.publish("odd", "NodePort", 80, json!(["not a key: x"]))?;
        self.expect_status("odd", "failed", "metadata.annotations")?;
        self.publish("odd", "NodePort", 80, json!([]))?;
        let odd = self.expect_status("odd", "ready", "")?;
        let port = self.cluster.get(NAMESPACE, "service", "odd")?["spec"]["ports"][0].take();
        ensure!(odd["openAt"][1] == format!("every-node:{}", port["nodePort"]), "{odd}");
        ensure!(self.cluster.get(NAMESPACE, "service", "taken")? == theirs);
        Ok(())
    }

    /// Left to itself, the client would wait five minutes.
    fn notices_silence(&self) -> Result<()> {
        self.publish("quiet", "ClusterIP", 80, json!([]))?;
        self.expect_status("quiet", "ready", "")?;
        self.way.swallow();
        self.cluster.kubectl(&["delete", "service/quiet", "-n", NAMESPACE])?;
        self.expect("service/quiet", "/spec/type", json!("ClusterIP")).map(drop)
    }

    fn outlasts_the_api_server(&mut self) -> Result<()> {
        let open = connect_echo(self.fleet.front("hub", "press")?)?;
        self.cluster.kill_server();
        self.run(&["ca", "roll", "router-site-ca"])?;
        self.fleet.cli(&["delete", "service", "odd"])?.ok()?;
        self.publish("late", "ClusterIP", 80, json!([]))?;
        self.expect_status("late", "pending", "")?;
        let late = self.fleet.cli(&["get", "service", "late", "-o", "yaml"])?.ok()?.stdout;
        let wait = ["apply", "-f", "-", "--wait", "--timeout-seconds=1"];
        self.fleet.cli_with_input(&wait, &late)?.refused(&["has not provisioned late"])?;
        self.fleet.wait_for_problem("provisioningFailed", &["late", "API server"])?;
        retry("the old root to be retired", || self.run(&["ca", "retire", "router-site-ca"]))?;
        self.cluster.start_server()?;
        self.expect_status("late", "ready", "")?;
        self.expect("service/odd", "", Value::Null)?;
        ensure!(!self.hub_config()?.contains("odd-listener"));
        self.echo_through("hub", "late")?;
        echoes(&open)?;
        // A new link rests on the new root alone.
        self.fleet.kill("plant")?;
        self.fleet.start_agent("plant")?;
        self.echo_through("hub", "late").map(drop)
    }

    fn names_an_object_that_is_refused(&self) -> Result<()> {
        let config = "configmap/iofog-router";
        self.cluster.patch(NAMESPACE, config, "merge", json!({"immutable": true}))?;
        self.run(&["delete", "service", "late"])?;
        self.fleet.wait_for_problem("provisioningFailed", &["immutable"])?;
        self.cluster.kubectl(&["delete", config, "-n", NAMESPACE, "--wait=false"])?;
        self.fleet.wait_for_only(&[])
    }
}
