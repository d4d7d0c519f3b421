//! `selvedge apply`, `selvedge deploy` and `selvedge delete`

use std::path::PathBuf;
use std::time::Duration;

use selvedge_model::api::{
    ApplyRequest, ApplyResponse, Concerned, NamedObject, OpenedPort, Validation,
};
use selvedge_model::kinds::Kind;

use super::api::Api;
use super::kind::{self, Tenant};
use super::rollout::roll_out;
use super::sources;
use crate::output::{endpoint, indented, note, say, table, word};
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Apply {
    /// A YAML file, a directory with its subdirectories, or - for stdin. May be repeated
    #[arg(short, long = "file", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args)]
#[command(
    override_usage = "selvedge delete KIND NAME [OPTIONS]\n       selvedge delete -f FILE [OPTIONS]"
)]
pub struct Delete {
    #[arg(ignore_case = true, requires = "name", required_unless_present = "files")]
    #[arg(conflicts_with = "files", value_parser = kind::parser())]
    kind: Option<Kind>,
    /// A tenant's is NAME@TENANT, or NAME.TENANT for a Service. A microservice is APPLICATION/NAME
    name: Option<String>,
    /// Delete what this YAML file, directory or - declares. May be repeated
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also delete the objects that depend on those named
    #[arg(long)]
    cascade: bool,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args)]
#[group(skip)]
struct Change {
    #[command(flatten)]
    tenant: Tenant,
    /// What an unknown key in a document gives: an error, or a warning
    #[arg(long, value_name = "MODE", default_value = "strict", value_parser = ["strict", "warn"])]
    validate: String,
    /// Check and show the changes, but store nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Wait {
    /// Return once every online node concerned has its plan and routes, and the microservices are
    /// running and healthy
    #[arg(long)]
    wait: bool,
    /// How long --wait waits before it fails
    #[arg(long, value_name = "N", default_value_t = 120, requires = "wait")]
    timeout_seconds: u32,
}

impl Apply {
    pub async fn run(self, partial_nodes: bool) -> anyhow::Result<()> {
        let files = sources::read(&self.files)?;
        self.change.send("apply", ApplyRequest { files, partial_nodes, ..Default::default() }).await
    }
}

impl Delete {
    pub async fn run(self) -> anyhow::Result<()> {
        let named = self
            .kind
            .zip(self.name)
            .map(|(kind, name)| NamedObject { kind: kind.to_string(), name });
        let (files, objects) = (sources::read(&self.files)?, named.into_iter().collect());
        self.change
            .send(
                "delete",
                ApplyRequest { files, objects, cascade: self.cascade, ..Default::default() },
            )
            .await
    }
}

impl Change {
    async fn send(self, route: &str, request: ApplyRequest) -> anyhow::Result<()> {
        let validate = if self.validate == "warn" { Validation::Warn } else { Validation::Strict };
        let request =
            ApplyRequest { dry_run: self.dry_run, tenant: self.tenant.tenant, validate, ..request };
        let api = Api::from_environment()?;
        let response =
            Progress::during("Checking the documents", api.post(&[route], &request)).await?;
        show(&response, self.dry_run)?;
        self.wait.if_asked(&api, &response.concerned).await
    }
}

pub fn show(response: &ApplyResponse, dry_run: bool) -> anyhow::Result<()> {
    for warning in &response.warnings {
        note(format!("warning: {warning}"));
    }
    let suffix = if dry_run { " (dry run)" } else { "" };
    for change in &response.changes {
        say(format!("{}/{} {}{suffix}", change.kind, change.name, word(change.action)))?;
    }
    let row = |port: &OpenedPort| {
        let more = if port.more > 0 { format!(" and {} more", port.more) } else { String::new() };
        let reach = if port.local_only {
            "the node itself, or an edge's --bind address"
        } else {
            "the network"
        };
        [
            format!("{}{more}", port.agent),
            endpoint(&port.host, port.port),
            port.purpose.clone(),
            reach.into(),
        ]
    };
    for (title, heading, ports) in [
        ("become open", "OPEN TO", &response.opened_ports),
        ("close", "WAS OPEN TO", &response.closed_ports),
    ] {
        if !ports.is_empty() {
            let ports = table(["NODE", "ADDRESS", "FOR", heading], ports.iter().map(row));
            say(format!("\nPorts that {title}{suffix}:\n{}", indented(&ports)))?;
        }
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
