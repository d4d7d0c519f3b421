//! `selvedge problems`

use reqwest::Method;
use selvedge_model::api::Problems;

use super::api::Api;
use crate::output::{Json, indented, say, word};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only those of this agent, and of links to it
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only those of this Service, and those that cut off its backend's node
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let about = [("agent", self.agent.as_deref()), ("service", self.service.as_deref())];
        let problems = fetch(&Api::from_environment()?, &about).await?;
        let text = if problems.total == 0 { "no problems".into() } else { list(&problems) };
        self.json.or_say(&problems, text)
    }
}

/// The last part of `describe`, if the agent or Service has any problems.
pub async fn describe(api: &Api, key: &str, name: &str) -> anyhow::Result<()> {
    let problems = fetch(api, &[(key, Some(name))]).await?;
    if problems.total > 0 {
        say(format!("\nProblems:\n{}", indented(&list(&problems))))?;
    }
    Ok(())
}

async fn fetch(api: &Api, about: &[(&str, Option<&str>)]) -> anyhow::Result<Problems> {
    api.parse(&api.send(api.request(Method::GET, &["problems"])?.query(about)).await?)
}

fn list(Problems { total, problems, .. }: &Problems) -> String {
    let one_line = |text: &str| text.replace('\n', " ");
    let entries = problems.iter().map(|problem| {
        let (message, hint) = (one_line(&problem.message), one_line(&problem.hint));
        format!("{:8} {message}\n{:8} {hint}", word(problem.severity), "")
    });
    let more = total.saturating_sub(problems.len());
    let rest =
        (more > 0).then(|| format!("and {more} more; --agent and --service narrow the list"));
    entries.chain(rest).collect::<Vec<_>>().join("\n")
}
