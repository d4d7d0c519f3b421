//! Hands the rules for Services' names to `nft`.

use std::io::{self, Seek, Write};
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

const LIMIT: Duration = Duration::from_secs(20);

pub async fn load(rules: &str) -> Result<(), String> {
    let cause = match timeout(LIMIT, run(rules)).await {
        Ok(Ok(output)) if output.status.success() => return Ok(()),
        Ok(Ok(output)) => {
            String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default().to_owned()
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {} s", LIMIT.as_secs()),
    };
    Err(format!(
        "workloads cannot reach Services by name, because nft failed ({cause}); install nftables, \
         and run the agent as root or with CAP_NET_ADMIN"
    ))
}

async fn run(rules: &str) -> io::Result<std::process::Output> {
    let mut script = tempfile::tempfile()?;
    script.write_all(rules.as_bytes())?;
    script.rewind()?;
    let mut nft = Command::new("nft");
    nft.args(["-f", "-"]).stdin(script).kill_on_drop(true).output().await
}
