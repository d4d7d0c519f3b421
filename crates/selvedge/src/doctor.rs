//! `selvedge doctor`

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::ensure;
use selvedge_agent::doctor::{Grade, examine};

use crate::output::{self, Json, word};
use crate::places;
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// The agent's directory [default: ~/.local/share/selvedge/agent, else /var/lib/selvedge-agent]
    #[arg(long, env = "SELVEDGE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The agent's own --bind, for trying its ports while it is not running
    #[arg(long, env = "SELVEDGE_BIND", value_name = "IP")]
    bind: Option<IpAddr>,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let directory = places::existing_agent_dir(self.data_dir)?;
        let work = format!("checking {}", directory.display());
        let findings = Progress::during(&work, examine(&directory, self.bind)).await?;
        let rows = findings.iter().map(|it| [it.check.clone(), word(it.grade), it.message.clone()]);
        self.json.or_say(&findings, output::table(["CHECK", "RESULT", "DETAIL"], rows))?;
        let failed = findings.iter().filter(|finding| finding.grade == Grade::Failed).count();
        ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
        Ok(())
    }
}
