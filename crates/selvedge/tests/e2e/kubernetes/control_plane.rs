use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use selvedge_testkit::fleet::Output;
use selvedge_testkit::net::{connect_echo, echoes, expect_reset};
use selvedge_testkit::{Backend, Fleet, Postgres, Process, Result, Signal, ensure, retry};
use serde_json::{Value, json};

use super::Container;
use super::cluster::{Cluster, NAMESPACE, items, text};
use crate::BIN;
use crate::health::{Operator, hops};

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

    let files = site.in_the_hubs_pod("files")?;
    files.answers("/readyz", "503", "waiting for the controller")?;
    let leader = site.controller("first")?;
    leader.process.wait_for_line(LEADING)?;
    let follower = site.controller("controller")?;
    site.finds_the_hub()?;
    ensure!(site.cluster.secret_files(SITE_SECRET)?["ca.crt"].lines().eq(authority.lines()));
    files.passes_its_probes()?;
    site.adapt_config()?;
    let router = site.in_the_hubs_pod("router")?;
    for container in [&leader, &follower, &router] {
        container.passes_its_probes()?;
    }
    let mounts = |container: &Container| -> Value {
        items(&container.spec["volumeMounts"])
            .map(|it| json!([it["name"], it["mountPath"]]))
            .collect()
    };
    ensure!(mounts(&files) == mounts(&router), "the two containers share no files");
    site.carries_bytes()?;
    site.shows_the_hub()?;
    site.renews_and_revokes()?;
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
    site.names_a_config_that_is_refused()?;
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

    fn controller(&self, name: &str) -> Result<Container> {
        let key = self.fleet.dir("key");
        fs::write(&key, &self.cluster.secret_files("db")?["key"])?;
        let listen = SocketAddr::new(self.fleet.ip(name), self.fleet.controller_address().port());
        let pod = Container::start(&self.cluster, ["controller"; 2], |command| {
            command.env("SELVEDGE_DATA_DIR", self.fleet.dir(name)).env("SELVEDGE_KEY_FILE", key);
            command.env("SELVEDGE_LISTEN", listen.to_string()).env_remove("CONTROLLER_PUBLIC_URL");
            command.env("SERVICE_LOAD_BALANCER_WATCH_TIMEOUT_SECONDS", "1");
        })?;
        pod.process.wait_for_line(&["controller listening"])?;
        Ok(pod)
    }

    /// The pod's paths lie under a root of its own.
    fn in_the_hubs_pod(&self, name: &str) -> Result<Container> {
        let root = self.fleet.dir("pod").display().to_string();
        Container::start(&self.cluster, ["router", name], |command: &mut Command| {
            let paths = command.get_envs().filter_map(|(variable, value)| {
                let path = value?.to_str().filter(|value| value.starts_with("/etc/"))?;
                let ending = if variable == "QDROUTERD_CONF" { ".adapted" } else { "" };
                Some((variable.to_owned(), format!("{root}{path}{ending}")))
            });
            let paths: Vec<_> = paths.collect();
            command.envs(paths);
        })
    }

    /// Gives the router its config with that root, and the pod's address in place of every
    /// address. Its policy and certificates reach it with no help from the test.
    fn adapt_config(&self) -> Result<()> {
        let root = self.fleet.dir("pod").display().to_string();
        let path = format!("{root}/etc/selvedge/router/skrouterd.json");
        let mut pairs: Value = serde_json::from_str(&fs::read_to_string(&path)?)?;
        for pair in pairs.as_array_mut().into_iter().flatten() {
            if pair[0] == "listener" || pair[0] == "tcpListener" {
                pair[1]["host"] = json!(self.fleet.ip("hub"));
            }
        }
        let config = pairs.to_string().replace("/etc/", &format!("{root}/etc/"));
        let (adapted, draft) = (format!("{path}.adapted"), format!("{path}.draft"));
        if fs::read_to_string(&adapted).ok().as_ref() != Some(&config) {
            fs::write(&draft, config)?;
            fs::rename(draft, adapted)?;
        }
        Ok(())
    }

    fn echo_through(&self, node: &str, service: &str) -> Result<TcpStream> {
        let front = self.fleet.front(node, service)?;
        retry(&format!("an echo of {service} on {node}"), || {
            self.adapt_config()?;
            connect_echo(front)
        })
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
        let pods = self.cluster.get(NAMESPACE, "deployment", "router")?["spec"]["template"].take();
        let mut selector = service["spec"]["selector"].as_object().into_iter().flatten();
        ensure!(selector.all(|(key, value)| pods["metadata"]["labels"][key] == *value));
        self.expect("service/inner", "", Value::Null).map(drop)
    }

    fn shows_the_hub(&self) -> Result<()> {
        let backend = self.fleet.get("service", "inner")?["live"]["backends"][0].take();
        ensure!(backend["agent"] == "default-router" && backend["state"] == "unreported");
        retry("both Services to be listed as ready", || {
            let table = self.run(&["get", "services"])?;
            ensure!(table.matches("ready").count() == 2, "{table}");
            Ok(())
        })?;
        let trace = self.fleet.trace("inner", "plant", "ok", &[])?;
        ensure!(hops(&trace) == ["plant ok", "plant>default-router ok", "default-router ok"]);
        ensure!(trace["hops"][2]["address"] == self.echo.address().to_string(), "{trace}");
        self.run(&["trace", "inner"])?;
        let admin = self.fleet.cli(&["problems", "-o", "json"])?.stdout;
        ensure!(!admin.contains(r#""error""#), "{admin}");
        Ok(())
    }

    fn renews_and_revokes(&mut self) -> Result<()> {
        let open = self.echo_through("hub", "press")?;
        let path = self.fleet.dir("pod").join("etc/skupper-router-certs").join(SITE_SECRET);
        let changes = |file: &str, command: &[&str]| {
            let before = fs::read(path.join(file))?;
            self.run(command)?;
            retry(&format!("a new {file} in the hub's pod"), || {
                ensure!(fs::read(path.join(file))? != before, "it is the old one");
                Ok(())
            })
        };
        changes("tls.crt", &["renew", SITE_SECRET])?;
        echoes(&open)?;
        changes("tls.key", &["revoke", "default-router"])?;

        let open = self.echo_through("hub", "press")?;
        // Frozen, the node cannot leave of its own accord.
        self.fleet.process("plant").signal(Signal::STOP)?;
        let before = self.cluster.get(NAMESPACE, "configmap", "iofog-router")?["data"].take();
        self.run(&["revoke", "plant"])?;
        let began = std::time::Instant::now();
        expect_reset(&open)?;
        println!("the hub reset a revoked node's stream after {:.1?}", began.elapsed());
        ensure!(self.cluster.get(NAMESPACE, "configmap", "iofog-router")?["data"] != before);
        self.fleet.kill("plant")?;
        fs::remove_dir_all(self.fleet.dir("plant"))?;
        self.fleet.join("plant")?;
        self.echo_through("hub", "press").map(drop)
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
        self.fleet
            .wait_for_problem("provisioningFailed", &["taken", "is not this controller's"])?;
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
        self.run(&["ca", "roll", "router-site-ca"])?;
        self.fleet.cli(&["delete", "service", "odd"])?.ok()?;
        self.publish("late", "ClusterIP", 80, json!([]))?;
        self.expect_status("late", "pending", "")?;
        let late = self.fleet.cli(&["get", "service", "late", "-o", "yaml"])?.ok()?.stdout;
        let wait = ["apply", "-f", "-", "--wait", "--timeout-seconds=1"];
        self.fleet.cli_with_input(&wait, &late)?.refused(&["has not provisioned late"])?;
        self.fleet.wait_for_problem("planNotApplied", &["the hub's ConfigMap"])?;
        let retire = ["ca", "retire", "router-site-ca"];
        self.fleet.cli(&retire)?.refused(&["default-router"])?;
        self.cluster.start_server()?;
        self.expect_status("late", "ready", "")?;
        self.expect("service/odd", "", Value::Null)?;
        ensure!(!self.hub_config()?.contains("odd-listener"));
        self.echo_through("hub", "late")?;
        retry("the old root to be retired", || self.run(&retire))?;
        echoes(&open)?;
        // A new link rests on the new root alone.
        self.fleet.kill("plant")?;
        self.fleet.start_agent("plant")?;
        self.echo_through("hub", "late").map(drop)
    }

    fn names_a_config_that_is_refused(&self) -> Result<()> {
        let config = "configmap/iofog-router";
        self.cluster.patch(NAMESPACE, config, "merge", json!({"immutable": true}))?;
        let revoke = ["revoke", "plant", "--wait", "--timeout-seconds=1"];
        self.fleet.cli(&revoke)?.refused(&["has not been given its newest plan"])?;
        self.fleet.wait_for_problem("planNotApplied", &["immutable"])?;
        self.cluster.kubectl(&["delete", config, "-n", NAMESPACE, "--wait=false"])?;
        self.run(&["revoke", "plant", "--wait"]).map(drop)
    }
}
