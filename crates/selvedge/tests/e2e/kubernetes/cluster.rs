//! A real etcd and API server on loopback, with the chart installed. It has no node, so tests
//! run the chart's containers as processes, each under its own ServiceAccount.

use std::fs;
use std::io::{Seek, SeekFrom};
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use selvedge_testkit::{Context, Loopback, Process, Result, ensure, free_address, retry};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::Client;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/selvedge");
/// Of the release.
pub const NAMESPACE: &str = "selvedge";
const ADMIN_TOKEN: &str = "only-for-this-test";

pub struct Cluster {
    server: Option<Process>,
    _etcd: Process,
    etcd_url: String,
    pub address: SocketAddr,
    client: Client,
    directory: TempDir,
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let (directory, ip) = (TempDir::new()?, Loopback::random().ip(1));
        let url = || free_address(ip).map(|address| format!("http://{address}"));
        let (etcd_url, peer_url) = (url()?, url()?);
        let mut etcd = Command::new("etcd");
        etcd.arg("--data-dir").arg(directory.path().join("etcd")).args([
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ]);
        let _etcd = Process::spawn("etcd", &mut etcd)?;
        let (address, client) = (free_address(ip)?, Client { directory: directory.path().into() });
        let mut cluster = Self { server: None, _etcd, etcd_url, address, client, directory };

        let key = rcgen::KeyPair::generate()?;
        fs::write(cluster.file("accounts.key"), key.serialize_pem())?;
        fs::write(cluster.file("accounts.pub"), key.public_key_pem())?;
        fs::write(cluster.file("tokens.csv"), format!("{ADMIN_TOKEN},admin,1,system:masters\n"))?;
        let rule = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"]});
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [rule],
        });
        fs::write(cluster.file("audit.json"), audit.to_string())?;
        cluster.write_kubeconfig("admin", ADMIN_TOKEN)?;
        cluster.start_server()?;
        Ok(cluster)
    }

    pub fn start_server(&mut self) -> Result<()> {
        let (ip, port) = (self.address.ip(), self.address.port());
        let mut command = Command::new("kube-apiserver");
        command.current_dir(self.directory.path()).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--bind-address={ip}"),
            &format!("--advertise-address={ip}"),
            &format!("--secure-port={port}"),
            "--cert-dir=.",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.invalid",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
        ]);
        self.server = Some(Process::spawn("kube-apiserver", &mut command)?);
        retry("the API server", || self.kubectl(&["get", "--raw", "/readyz"]).map(drop))
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn install_istio(&self) -> Result<()> {
        let crds = std::env::var("ISTIO_CRDS")
            .context("set ISTIO_CRDS to the file crd-all.gen.yaml of an Istio release")?;
        self.kubectl(&["create", "-f", &crds]).map(drop)
    }

    /// A container of the Deployment's pod, and its variables, with a kubeconfig for its
    /// ServiceAccount.
    pub fn container(
        &self,
        deployment: &str,
        name: &str,
    ) -> Result<(Value, Vec<(String, String)>)> {
        let pod = self.get(NAMESPACE, "deployment", deployment)?["spec"]["template"]["spec"].take();
        let mut containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
        let container = containers.find(|it| it["name"] == name).context("no such container")?;
        let account = text(&pod["serviceAccountName"]);
        let token = self.kubectl(&["create", "token", account, "-n", NAMESPACE])?;
        let kubeconfig = self.write_kubeconfig(account, token.trim())?;
        let mut variables = vec![("KUBECONFIG".into(), kubeconfig.display().to_string())];
        for variable in items(&container["env"]) {
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["value"].as_str() {
                Some(value) => value.into(),
                None => self.secret_files(text(&secret["name"]))?[text(&secret["key"])].clone(),
            };
            variables.push((text(&variable["name"]).into(), value));
        }
        Ok((container.clone(), variables))
    }

    /// The present place in the API server's record of requests.
    pub fn mark(&self) -> Result<u64> {
        Ok(self.file("audit.log").metadata()?.len())
    }

    /// What the ServiceAccounts have asked since `mark`.
    pub fn requests(&self, mark: u64) -> Result<Vec<Value>> {
        let mut file = fs::File::open(self.file("audit.log"))?;
        file.seek(SeekFrom::Start(mark))?;
        let log = std::io::read_to_string(file)?;
        // The first or the last line may be a part of one.
        Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// Waits for the leader to renew its Lease twice, and checks that it wrote nothing else between.
    pub fn expect_idleness(&self) -> Result<()> {
        let is_write =
            |request: &&Value| !["get", "list", "watch"].contains(&text(&request["verb"]));
        let is_lease = |request: &&Value| request["objectRef"]["resource"] == "leases";
        let start = self.mark()?;
        let since = retry("two renewals of the Lease", || {
            let since = self.requests(start)?;
            ensure!(since.iter().filter(is_write).filter(is_lease).count() >= 2, "there are fewer");
            Ok(since)
        })?;
        let writes = since.iter().filter(is_write).skip_while(|request| !is_lease(request));
        let writes: Vec<_> = writes.filter(|r| !is_lease(r)).map(|r| &r["requestURI"]).collect();
        ensure!(writes.is_empty(), "it wrote while idle: {writes:?}");
        Ok(())
    }

    pub fn expect_nothing_was_forbidden(&self) -> Result<()> {
        let requests = self.requests(0)?;
        let forbidden = requests.iter().find(|request| request["responseStatus"]["code"] == 403);
        ensure!(forbidden.is_none(), "the chart's roles do not allow {forbidden:?}");
        Ok(())
    }

    fn write_kubeconfig(&self, user: &str, token: &str) -> Result<PathBuf> {
        let server = json!({
            "server": format!("https://{}", self.address),
            "certificate-authority": self.file("apiserver.crt"),
        });
        let context = json!({"cluster": "test", "user": user, "namespace": NAMESPACE});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        });
        let path = self.file(&format!("{user}.config"));
        // A process that was started a moment ago may be reading it.
        fs::write(self.file("draft"), config.to_string())?;
        fs::rename(self.file("draft"), &path)?;
        Ok(path)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
