//! `selvedge status` and `selvedge version`

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use selvedge_model::api::Problems;
use selvedge_model::kinds::Kind;
use serde_json::{Value, json};

use super::api::Api;
use super::config;
use super::get::cell;
use super::kind::Tenant;
use crate::output::{Json, say};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const VERSION_WAIT: Duration = Duration::from_secs(10);
/// Each with its key in JSON, its title, and the field that it is counted by.
const COUNTED: [(&str, &str, Kind, &str); 3] = [
    ("nodes", "Nodes", Kind::Agent, "/state"),
    ("services", "Services", Kind::Service, "/state"),
    ("microservices", "Microservices", Kind::Microservice, "/status/status"),
];

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    json: Json,
}

#[derive(clap::Args)]
pub struct Version {
    /// Ask no controller
    #[arg(long)]
    client: bool,
}

impl Status {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let version = controller_version(&api).await?;
        let mut lines = vec![("Controller", format!("{}, release {version}", api.url()))];
        let mut answer = json!({"controller": api.url(), "version": version});
        for (key, title, kind, pointer) in COUNTED {
            let objects: Vec<Value> = api.list(kind, &Tenant::default()).await?;
            let mut states = BTreeMap::<_, usize>::new();
            for object in &objects {
                *states.entry(cell(object, pointer).to_lowercase()).or_default() += 1;
            }
            let counts: Vec<_> = states.iter().map(|(state, n)| format!("{n} {state}")).collect();
            lines.push((title, if counts.is_empty() { "none".into() } else { counts.join(", ") }));
            answer[key] = json!(states);
        }
        let Problems { total, errors, warnings, .. } = api.get(&["problems"]).await?;
        answer["problems"] = json!({"errors": errors, "warnings": warnings});
        let some = format!("{total}, of which errors: {errors}; `selvedge problems` lists them");
        lines.push(("Problems", if total == 0 { "none".into() } else { some }));
        let lines = lines.iter().map(|(title, text)| format!("{:<16}{text}", format!("{title}:")));
        self.json.or_say(&answer, lines.collect::<Vec<_>>().join("\n"))
    }
}

impl Version {
    pub async fn run(self) -> anyhow::Result<()> {
        say(format!("Client:       {VERSION}"))?;
        if self.client || config::find().is_none() {
            return Ok(());
        }
        let api = Api::from_environment()?;
        let version = tokio::time::timeout(VERSION_WAIT, controller_version(&api)).await;
        let version = version.with_context(|| format!("{} does not answer", api.url()))??;
        Ok(say(format!("Controller:   {version}, at {}", api.url()))?)
    }
}

async fn controller_version(api: &Api) -> anyhow::Result<String> {
    Ok(cell(&api.get::<Value>(&["status"]).await?, "/versions/selvedge"))
}
