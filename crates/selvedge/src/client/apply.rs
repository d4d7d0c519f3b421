//! `selvedge apply`, `selvedge deploy` and `selvedge delete`

use std::path::PathBuf;
use std::time::Duration;

use selvedge_model::api::{
    Action, ApplyRequest, ApplyResponse, Concerned, NamedObject, OpenedPort, Validation,
};
use selvedge_model::kinds::Kind;

use super::api::Api;
use super::kind::Tenant;
use super::rollout::roll_out;
use super::selection::Selection;
use super::sources;
use crate::output::{endpoint, indented, note, say, table, word};
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    declared: Declared,
    #[command(flatten)]
    change: Change,
}

/// The files to apply or compare, and the set that they are.
#[derive(clap::Args)]
#[group(skip)]
pub struct Declared {
    /// A YAML file, a directory with its subdirectories, or - for stdin. May be repeated
    #[arg(short, long = "file", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The objects become members of this set. With --tenant, it is that tenant's set
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
    /// The set's members that the files no longer hold are deleted
    #[arg(long, requires = "set")]
    prune: bool,
    /// The set may take objects from another set, or from a join key
    #[arg(long, requires = "set")]
    adopt: bool,
}

#[derive(clap::Args)]
#[command(mut_arg("kind", |it| it.required(false).required_unless_present("files")))]
#[command(
    override_usage = "selvedge delete KIND NAME... [OPTIONS]\n       selvedge delete KIND --tag TAG [OPTIONS]\n       selvedge delete -f FILE [OPTIONS]"
)]
pub struct Delete {
    #[command(flatten)]
    selection: Selection,
    /// Delete what this YAML file, directory or - declares. May be repeated
    #[arg(short, long = "file", value_name = "FILE", conflicts_with_all = ["kind", "tags"])]
    files: Vec<PathBuf>,
    /// Also delete the objects that depend on those named
    #[arg(long)]
    cascade: bool,
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Reading {
    #[command(flatten)]
    tenant: Tenant,
    /// What an unknown key in a document gives: an error, or a warning
    #[arg(long, value_name = "MODE", default_value = "strict", value_parser = ["strict", "warn"])]
    validate: String,
}

#[derive(clap::Args)]
#[group(skip)]
struct Change {
    #[command(flatten)]
    reading: Reading,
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
        self.change.send("apply", ApplyRequest { partial_nodes, ..self.declared.request()? }).await
    }
}

impl Declared {
    pub fn request(self) -> anyhow::Result<ApplyRequest> {
        let Self { files, set, prune, adopt } = self;
        Ok(ApplyRequest { files: sources::read(&files)?, set, prune, adopt, ..Default::default() })
    }
}

impl Reading {
    pub fn add_to(self, request: ApplyRequest) -> ApplyRequest {
        let validate = if self.validate == "warn" { Validation::Warn } else { Validation::Strict };
        ApplyRequest { tenant: self.tenant.tenant, validate, ..request }
    }
}

impl Delete {
    pub async fn run(self) -> anyhow::Result<()> {
        let (files, cascade) = (sources::read(&self.files)?, self.cascade);
        let mut request = ApplyRequest { files, cascade, ..Default::default() };
        if !self.files.is_empty() {
            return self.change.send("delete", request).await;
        }
        let (api, tenant) = (Api::from_environment()?, self.change.reading.tenant.clone());
        let named = self.selection.names(&api, &tenant).await?;
        let object = |(kind, name): &(Kind, String)| NamedObject {
            kind: kind.to_string(),
            name: name.clone(),
        };
        request.objects = named.iter().map(object).collect();
        let sent = self.change.send("delete", request).await;
        api.or_suggest(sent, &named, &tenant).await
    }
}

impl Change {
    async fn send(self, route: &str, request: ApplyRequest) -> anyhow::Result<()> {
        let request = ApplyRequest { dry_run: self.dry_run, ..self.reading.add_to(request) };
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
    let (unchanged, changed): (Vec<_>, Vec<_>) =
        response.changes.iter().partition(|it| it.action == Action::Unchanged);
    for change in changed {
        say(format!("{}/{} {}{suffix}", change.kind, change.name, word(change.action)))?;
    }
    if !unchanged.is_empty() {
        say(format!("{} unchanged{suffix}", unchanged.len()))?;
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
