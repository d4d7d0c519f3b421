//! `selvedge logs`, `selvedge exec` and `selvedge restart`

mod channel;
mod terminal;

use std::io::{IsTerminal, stdin, stdout};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use channel::{Channel, Failed, Shown};
use selvedge_model::api::{
    self, LogQuery, MAX_LOG_LINES, Operation, OperationRequest, OperationResponse,
};
use selvedge_model::kinds::Kind;

use crate::client::api::Api;
use crate::client::kind::{self, Tenant};
use crate::client::rollout::last_lines;
use crate::output::{note, say};

#[derive(clap::Args)]
#[command(
    override_usage = "selvedge logs APPLICATION/NAME [OPTIONS]\n       selvedge logs agent NAME [OPTIONS]"
)]
pub struct Logs {
    #[command(flatten)]
    subject: Subject,
    /// Keep printing new lines, until the container stops
    #[arg(short, long)]
    follow: bool,
    /// Start with only the last N lines
    #[arg(long, value_name = "N")]
    tail: Option<u32>,
    /// Only lines newer than this, such as 90s, 15m or 2h
    #[arg(long, value_name = "AGE", value_parser = seconds)]
    since: Option<u32>,
    /// The log of the container before this one: a release that was rolled back, or just replaced
    #[arg(short, long)]
    previous: bool,
    /// Begin each line of a container's log with its time
    #[arg(long)]
    timestamps: bool,
}

#[derive(clap::Args)]
#[command(override_usage = "selvedge exec [-it] APPLICATION/NAME [OPTIONS] [-- COMMAND...]")]
pub struct Exec {
    #[command(flatten)]
    subject: Subject,
    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The program and its arguments
    #[arg(last = true, default_value = "sh")]
    command: Vec<String>,
}

#[derive(clap::Args)]
#[command(override_usage = "selvedge restart APPLICATION/NAME [OPTIONS]")]
pub struct Restart {
    #[command(flatten)]
    subject: Subject,
    /// How long to wait for it to be running and healthy
    #[arg(long, value_name = "N", default_value_t = 120)]
    timeout_seconds: u32,
}

#[derive(clap::Args)]
#[group(skip)]
struct Subject {
    /// A microservice's APPLICATION/NAME, with @TENANT for a tenant's, or an agent's name. Its kind may go first
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    words: Vec<String>,
    #[command(flatten)]
    tenant: Tenant,
}

impl Logs {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { subject, follow, tail, since, previous, timestamps } = self;
        let query = LogQuery { tail, since_seconds: since, follow, previous, timestamps };
        let (api, request) = (Api::from_environment()?, subject.request(Operation::Logs(query))?);
        let shown = if stdout().is_terminal() { Shown::AsText } else { Shown::AsIs };
        match Channel::open(&api, &request).await? {
            Ok(channel) => channel.carry(shown, None).await.map(drop),
            Err(cause) if follow => {
                Err(cause.context("a log can be followed only over the fabric"))
            }
            // A node that has lost its links is one whose log is wanted.
            Err(cause) => {
                note(format!(
                    "warning: {cause:#}\nThe controller passes on {MAX_LOG_LINES} lines at most."
                ));
                Ok(shown.write(&mut stdout(), unstreamed(&api, request).await?.text.as_bytes())?)
            }
        }
    }
}

impl Exec {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { subject, stdin: wants_input, mut tty, command } = self;
        if tty && wants_input && !stdin().is_terminal() {
            note("warning: standard input is not a terminal, so the command gets none either");
            tty = false;
        }
        let request =
            subject.request(Operation::Exec(api::Exec { command, stdin: wants_input, tty }))?;
        let channel = Channel::open(&Api::from_environment()?, &request).await??;
        let input = terminal::Input::new(wants_input, tty)?;
        match channel.carry(Shown::AsIs, Some(input)).await? {
            0 => Ok(()),
            code => std::process::exit(code.into()),
        }
    }
}

impl Restart {
    pub async fn run(self) -> anyhow::Result<()> {
        let (api, request) = (Api::from_environment()?, self.subject.request(Operation::Restart)?);
        let name = request.microservice.clone().unwrap_or_default();
        let channel = match Channel::open(&api, &request).await? {
            Ok(channel) => channel,
            Err(cause) => {
                note(format!(
                    "warning: {cause:#}\nThe controller passes the restart on, and it is not waited for."
                ));
                unstreamed(&api, request).await?;
                return Ok(say(format!("Microservice/{name} restarting"))?);
            }
        };
        let limit = Duration::from_secs(self.timeout_seconds.into());
        let late = |_| Err(anyhow!("{name} is not ready after {} s", limit.as_secs()));
        match tokio::time::timeout(limit, channel.carry(Shown::AsText, None))
            .await
            .unwrap_or_else(late)
        {
            Ok(0) => Ok(say(format!("Microservice/{name} restarted"))?),
            Ok(_) => Err(anyhow!("stopped waiting; the restart goes on")),
            Err(error) if error.is::<Failed>() => {
                let status = api.fetch(Kind::Microservice, Some(&name), &self.subject.tenant).await;
                let status = status.unwrap_or_default();
                let key = status["key"].as_str().unwrap_or(&name);
                let lines =
                    last_lines(&api, key, status["status"]["release"] == "rolledBack").await;
                Err(anyhow!("{error}{lines}"))
            }
            Err(error) => Err(error),
        }
    }
}

impl Subject {
    fn request(&self, operation: Operation) -> anyhow::Result<OperationRequest> {
        let (kind, name) = match &self.words[..] {
            [word, name] => (kind::of_word(word), name),
            [name] if name.contains('/') => (Some(Kind::Microservice), name),
            words => (Some(Kind::Agent), words.first().context("give a name")?),
        };
        let [agent, microservice] =
            [Kind::Agent, Kind::Microservice].map(|it| (kind == Some(it)).then(|| name.clone()));
        ensure!(
            microservice.is_some() || (agent.is_some() && matches!(operation, Operation::Logs(_))),
            "name a microservice as APPLICATION/NAME, and put `--` before a command; of an agent, only the log can be had"
        );
        let tenant = self.tenant.tenant.clone();
        Ok(OperationRequest { agent, microservice, tenant, operation, streamed: true })
    }
}

async fn unstreamed(api: &Api, request: OperationRequest) -> anyhow::Result<OperationResponse> {
    api.post(&["operations"], &OperationRequest { streamed: false, ..request }).await
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let age = text.parse::<jiff::SignedDuration>().ok();
    age.and_then(|age| age.as_secs().try_into().ok()).ok_or("write it as 90s, 15m or 2h")
}
