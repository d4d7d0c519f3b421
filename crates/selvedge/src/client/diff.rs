//! `selvedge diff`

use std::time::Duration;

use selvedge_model::api::{ApplyRequest, ApplyResponse, Difference};
use similar::TextDiff;

use super::api::Api;
use super::apply::{Declared, Reading};
use crate::output::{document, note};
use crate::progress::Progress;

/// After this, an object's diff is still right, but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    declared: Declared,
    #[command(flatten)]
    reading: Reading,
}

/// Not a failure, but it has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error("the files differ from what is stored")]
pub struct Differs;

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = self.reading.add_to(self.declared.request()?);
        let request = ApplyRequest { dry_run: true, diff: true, ..request };
        let api = Api::from_environment()?;
        let response: ApplyResponse =
            Progress::during("Checking the documents", api.post(&["apply"], &request)).await?;
        response.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        response.differences.iter().try_for_each(|it| document(&unified(it)))?;
        if response.differences.is_empty() { Ok(()) } else { Err(Differs.into()) }
    }
}

fn unified(Difference { kind, name, before, after }: &Difference) -> String {
    let label = |side, text: &str| match text {
        "" => "/dev/null".into(),
        _ => format!("{side}/{kind}/{name}"),
    };
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(before, after);
    diff.unified_diff().header(&label("stored", before), &label("files", after)).to_string()
}
