//! The chart in a cluster, and two edges outside it.

use std::fs;
use std::net::SocketAddr;

use selvedge_testkit::net::connect_echo;
use selvedge_testkit::pods::BUSYBOX;
use selvedge_testkit::wait::retry_within;
use selvedge_testkit::{Backend, Fleet, Flow, PATIENCE, Result, ensure, retry};
use serde_json::{Value, json};

use crate::BIN;
use crate::kubernetes::client::Client;
use crate::kubernetes::cluster::{NAMESPACE, items, text};

/// `plant` serves `press`, an echo. `office` listens for it, and so do the hubs.
pub struct Site<'a> {
    pub fleet: Fleet,
    pub cluster: &'a Client,
    echo: Backend,
}

impl<'a> Site<'a> {
    pub fn new(cluster: &'a Client) -> Result<Self> {
        let fleet = Fleet::prepare(BIN)?;
        Ok(Self { echo: Backend::echo(fleet.ip("backend"))?, fleet, cluster })
    }

    pub fn kubectl(&self, line: &str) -> Result<String> {
        let words = ["-n", NAMESPACE].into_iter().chain(line.split(' '));
        self.cluster.kubectl(&words.collect::<Vec<_>>())
    }

    pub fn wait_for_rollout(&self, workload: &str) -> Result<()> {
        self.kubectl(&format!("rollout status {workload} --timeout=180s")).map(drop)
    }

    /// Takes the admin's credentials out of the pod, as the guide says.
    pub fn log_in(&self, controller: SocketAddr) -> Result<()> {
        self.wait_for_rollout("deployment/controller")?;
        let read = "exec deploy/controller -- cat /var/lib/selvedge/controller/admin.yaml";
        let admin = retry("admin.yaml", || self.kubectl(read))?;
        ensure!(admin.contains("password:"), "it holds no password");
        let directory = self.fleet.dir("controller");
        fs::create_dir_all(&directory)?;
        let admin = admin.replace("127.0.0.1:51121", &controller.to_string());
        fs::write(directory.join("admin.yaml"), admin)?;
        retry("the controller's Service", || self.fleet.cli(&["get", "agents"])?.ok().map(drop))
    }

    /// Returns what `apply` said.
    pub fn declare(&self) -> Result<String> {
        let echo = self.echo.address();
        let press = json!({
            "type": "agent", "resource": "plant", "targetHost": echo.ip(), "targetPort": echo.port(),
            "k8sType": "ClusterIP", "servicePort": 502,
        });
        let press = document("Service", json!({"name": "press", "tags": ["press"]}), press);
        let nodes =
            self.fleet.edge_yaml("plant", &[]) + &self.fleet.edge_yaml("office", &["press"]);
        Ok(self.fleet.cli_with_input(&["apply", "-f", "-"], &(nodes + &press))?.ok()?.stdout)
    }

    /// From `office` to `plant`, and so through a hub.
    pub fn start_stream(&self) -> Result<Flow> {
        let front = self.fleet.front("office", "press")?;
        Flow::on(retry_within(2 * PATIENCE, "a path between the edges", || connect_echo(front))?)
    }

    /// From a pod, by the Kubernetes Service.
    pub fn echo_from_a_pod(&self) -> Result<()> {
        let word = format!("word-{}", fastrand::u64(..));
        let script = format!("echo {word} | timeout 60 nc press.{NAMESPACE}.svc 502");
        let answer = self.cluster.kubectl(&["exec", "client", "--", "sh", "-c", &script])?;
        ensure!(answer.trim() == word, "the answer is {answer:?}");
        Ok(())
    }

    /// How many hubs have a link from the edge, as it says itself.
    pub fn links_of(&self, edge: &str) -> Result<usize> {
        let links = self.fleet.get("agent", edge)?["live"]["links"].take();
        Ok(items(&links).filter(|link| link["state"] == "up").count())
    }

    pub fn expect_whole(&self) -> Result<()> {
        self.wait_for_rollout("statefulset/router")?;
        let log = self.kubectl("logs statefulset/router --all-pods")?;
        ensure!(!log.contains("ready after"), "a hub gave up waiting for its links:\n{log}");
        retry("each edge to have both hubs, and no problem", || {
            ensure!([self.links_of("plant")?, self.links_of("office")?] == [2, 2], "one lacks one");
            let mut problems = crate::health::Operator::problems(&self.fleet)?;
            problems.retain(|problem| problem["kind"] != "agentTooOld");
            ensure!(problems.is_empty(), "there are {problems:#?}");
            Ok(())
        })?;
        retry("an echo from a pod", || self.echo_from_a_pod())
    }

    /// Only the claim and the user's own objects may stay.
    pub fn uninstall(&self) -> Result<()> {
        let mut helm = self.cluster.tool("helm");
        selvedge_testkit::process::run(helm.args(["uninstall", "selvedge", "-n", NAMESPACE]))?;
        retry("the release's objects to go", || {
            let left = self.kubectl("get services,secrets,configmaps,networkpolicies -oname")?;
            let is_others =
                |name: &&str| ["configmap/kube-root-ca.crt", "secret/db"].contains(name);
            ensure!(left.lines().all(|name| is_others(&name)), "there are:\n{left}");
            Ok(())
        })
    }
}

/// The pod `client`, in the namespace `default`. It also answers HTTP on port 8080.
pub fn start_client(cluster: &Client) -> Result<()> {
    let script = "echo in the cluster > /index.html; httpd -f -p 8080 -h /";
    let run =
        ["run", "client", "--image", BUSYBOX, "--port=8080", "--command", "--", "sh", "-c", script];
    // Until its namespace has a ServiceAccount.
    retry("a pod to be accepted", || cluster.kubectl(&run))?;
    cluster.kubectl(&["expose", "pod/client"]).map(drop)
}

pub fn document(kind: &str, metadata: Value, spec: Value) -> String {
    let version = if kind.starts_with("TFR") { "selvedge.dev/v1" } else { "iofog.org/v3" };
    format!("apiVersion: {version}\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}\n---\n")
}

/// For a test that has failed.
pub fn describe(cluster: &Client) -> String {
    let ask = |line: &str| {
        let words = ["-n", NAMESPACE].into_iter().chain(line.split(' ')).collect::<Vec<_>>();
        cluster.kubectl(&words).unwrap_or_else(|error| error.to_string())
    };
    let pods: Value = serde_json::from_str(&ask("get pods -ojson")).unwrap_or_default();
    let names = items(&pods["items"]).map(|pod| text(&pod["metadata"]["name"]));
    let logs = names.map(|pod| ask(&format!("logs {pod} --all-containers --prefix --tail=30")));
    ask("get pods,services,events") + &logs.collect::<String>()
}
