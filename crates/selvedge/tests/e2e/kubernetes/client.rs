//! `kubectl` and `helm`, as the admin of a test's cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Context, Result, ensure, retry};
use serde_json::{Value, json};

use super::cluster::{CHART, NAMESPACE, text};

pub struct Client {
    /// It holds `admin.config`.
    pub directory: PathBuf,
}

impl Client {
    pub fn install_chart(&self, settings: &[&str]) -> Result<()> {
        self.release(CHART, settings)
    }

    /// Installs or upgrades. The namespace warns of any pod that the `restricted` standard would refuse.
    pub fn release(&self, chart: &str, settings: &[&str]) -> Result<()> {
        let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
        let metadata = json!({"name": NAMESPACE, "labels": labels});
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))?;
        let mut helm = self.tool("helm");
        helm.args(["upgrade", "--install", "selvedge", chart, "--namespace", NAMESPACE]);
        helm.arg("--reset-then-reuse-values");
        helm.args(settings.iter().map(|setting| format!("--set={setting}")));
        let installed = Output::of(&mut helm, "")?.ok()?;
        ensure!(!installed.stderr.contains("PodSecurity"), "{}", installed.stderr);
        Ok(())
    }

    pub fn store(&self, name: &str, files: Value) -> Result<()> {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        self.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}))
    }

    /// As a cloud's controller would.
    pub fn give_address(&self, service: &str, ip: impl ToString) -> Result<()> {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": ip.to_string()}]}}});
        self.patch(NAMESPACE, &format!("service/{service}"), "status", status)
    }

    pub fn secret_files(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let secret = self.get(NAMESPACE, "secret", name)?;
        let files = secret["data"].as_object().with_context(|| format!("no Secret {name}"))?;
        let decode = |content| {
            Ok::<_, anyhow::Error>(String::from_utf8(BASE64_STANDARD.decode(text(content))?)?)
        };
        files.iter().map(|(name, content)| Ok((name.clone(), decode(content)?))).collect()
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        Ok(self.kubectl_with(args, "")?.ok()?.stdout)
    }

    pub fn kubectl_with(&self, args: &[&str], input: &str) -> Result<Output> {
        Output::of(self.tool("kubectl").args(args), input)
    }

    pub fn apply(&self, object: &Value) -> Result<()> {
        let args = ["apply", "--server-side", "--validate=false", "-f", "-"];
        self.kubectl_with(&args, &object.to_string())?.ok().map(drop)
    }

    /// `how` is `merge` or `json`, or `status` for a merge into the status.
    pub fn patch(&self, namespace: &str, object: &str, how: &str, patch: Value) -> Result<()> {
        let (kind, part) = if how == "status" { ("merge", how) } else { (how, "") };
        let (kind, part) = (format!("--type={kind}"), format!("--subresource={part}"));
        let patch = patch.to_string();
        self.kubectl(&["patch", object, "-n", namespace, &kind, &part, "-p", &patch]).map(drop)
    }

    /// Null if there is none.
    pub fn get(&self, namespace: &str, kind: &str, name: &str) -> Result<Value> {
        let json =
            self.kubectl(&["get", kind, name, "-n", namespace, "--ignore-not-found", "-ojson"])?;
        Ok(if json.is_empty() { Value::Null } else { serde_json::from_str(&json)? })
    }

    /// Waits until the object has `expected` at `pointer`, and returns the object.
    pub fn expect(
        &self,
        namespace: &str,
        object: &str,
        pointer: &str,
        expected: Value,
    ) -> Result<Value> {
        let (kind, name) = object.split_once('/').context("no name")?;
        retry(&format!("{pointer} of {object} to be {expected}"), || {
            let live = self.get(namespace, kind, name)?;
            ensure!(live.pointer(pointer).unwrap_or(&Value::Null) == &expected, "it is {live}");
            Ok(live)
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", &self.directory).env("KUBECONFIG", self.file("admin.config"));
        command
    }
}
