//! `selvedge apply` and `selvedge delete`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use reqwest::Method;
use selvedge_model::api::{ApplyRequest, ApplyResponse, Concerned, Rollout};
use tokio::time::Instant;

use super::api::Api;
use super::kind::Kind;
use super::sources;
use crate::output::{endpoint, indented, note, say, table, word};
use crate::progress::Progress;

const ROLLOUT_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Apply {
    /// A YAML file, a directory of them, or - for stdin. May be repeated
    #[arg(short, long = "file", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Check and show the changes, but store nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
#[command(override_usage = "selvedge delete KIND NAME\n       selvedge delete -f FILE [OPTIONS]")]
pub struct Delete {
    #[arg(ignore_case = true, requires = "name", required_unless_present = "files")]
    #[arg(conflicts_with_all = ["files", "dry_run", "wait"])]
    kind: Option<Kind>,
    /// For a tenant's Service, NAME.TENANT; for a microservice, APPLICATION/NAME
    name: Option<String>,
    /// Delete what this YAML file, directory or - declares. May be repeated
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Check and show the changes, but delete nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Wait {
    /// Return once every online node concerned has applied its plan and has the routes
    #[arg(long)]
    wait: bool,
    /// How long --wait waits before it fails
    #[arg(long, value_name = "N", default_value_t = 120, requires = "wait")]
    timeout_seconds: u32,
}

impl Apply {
    pub async fn run(self) -> anyhow::Result<()> {
        send_files("apply", &self.files, self.dry_run, &self.wait).await
    }
}

impl Delete {
    pub async fn run(self) -> anyhow::Result<()> {
        let Some((kind, name)) = self.kind.zip(self.name) else {
            return send_files("delete", &self.files, self.dry_run, &self.wait).await;
        };
        let api = Api::from_environment()?;
        let answer = api.send(api.request(Method::DELETE, &kind.path(Some(&name)))?).await?;
        // An agent takes its Services with it, and then the answer lists them.
        match serde_json::from_slice::<ApplyResponse>(&answer) {
            Ok(response) if !response.changes.is_empty() => show(&response, false),
            _ => Ok(say(format!("{}/{name} deleted", kind.name()))?),
        }
    }
}

async fn send_files(
    route: &str,
    paths: &[PathBuf],
    dry_run: bool,
    wait: &Wait,
) -> anyhow::Result<()> {
    let request = ApplyRequest { files: sources::read(paths)?, dry_run };
    let api = Api::from_environment()?;
    let response = Progress::during("Checking the documents", api.post(&[route], &request)).await?;
    show(&response, dry_run)?;
    wait.if_asked(&api, &response.concerned).await
}

pub fn show(response: &ApplyResponse, dry_run: bool) -> anyhow::Result<()> {
    for warning in &response.warnings {
        note(format!("warning: {warning}"));
    }
    let suffix = if dry_run { " (dry run)" } else { "" };
    for change in &response.changes {
        say(format!("{}/{} {}{suffix}", change.kind, change.name, word(change.action)))?;
    }
    if !response.opened_ports.is_empty() {
        let rows = response.opened_ports.iter().map(|port| {
            let reach = if port.local_only {
                "the node itself, or its --bind address"
            } else {
                "the network"
            };
            let address = endpoint(&port.host, port.port);
            [port.agent.clone(), address, port.purpose.clone(), reach.into()]
        });
        let ports = table(["NODE", "ADDRESS", "FOR", "OPEN TO"], rows);
        say(format!("\nPorts that become open{suffix}:\n{}", indented(&ports)))?;
    }
    Ok(())
}

impl Wait {
    pub async fn if_asked(&self, api: &Api, concerned: &Concerned) -> anyhow::Result<()> {
        if self.wait {
            let limit = Duration::from_secs(self.timeout_seconds.into());
            let offline = roll_out(api, concerned, limit).await?;
            if !offline.is_empty() {
                note(format!("not waited for, because offline: {}", offline.join(", ")));
            }
        }
        Ok(())
    }
}

/// Waits until the online nodes have the change, and returns the names of the others.
pub async fn roll_out(
    api: &Api,
    concerned: &Concerned,
    limit: Duration,
) -> anyhow::Result<Vec<String>> {
    let start = Instant::now();
    let progress = Progress::start("Waiting for the nodes");
    loop {
        let rollout: Rollout = api.post(&["rollout"], concerned).await?;
        let Some(first) = rollout.waiting.first() else { return Ok(rollout.offline) };
        let left = rollout.waiting.len();
        progress.show(&format!("Nodes to go: {left}. {}: {}", first.agent, first.reason));
        if start.elapsed() >= limit {
            let reasons = rollout.waiting.iter().map(|w| format!("\n  {}: {}", w.agent, w.reason));
            bail!(
                "the change is stored, but after {} s it is not in force everywhere:{}",
                limit.as_secs(),
                reasons.collect::<String>()
            );
        }
        tokio::time::sleep(ROLLOUT_POLL).await;
    }
}
