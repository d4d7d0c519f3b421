//! `selvedge edit`

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use selvedge_model::api::{ApplyRequest, ApplyResponse, SourceFile};
use selvedge_model::documents::{Documents, Reading};
use selvedge_model::kinds::Kind;

use super::api::Api;
use super::apply::{self, Wait};
use super::get;
use super::kind::Tenant;
use super::selection::Selection;
use crate::output::say;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    tenant: Tenant,
    #[command(flatten)]
    wait: Wait,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let named = self.selection.names(&api, &self.tenant).await?;
        let original = self.stored(&api, &named).await?;
        ensure!(!original.is_empty(), "it is built in, and cannot be changed");
        // Only its owner can read it.
        let file = tempfile::Builder::new().prefix("selvedge-edit-").suffix(".yaml").tempfile();
        let mut file = file.context("cannot make a file to edit")?.into_temp_path();
        fs::write(&file, &original)?;
        run_editor(&file).await?;
        let text = fs::read_to_string(&file).context("cannot read the edited file")?;
        if text == original || text.trim().is_empty() {
            return Ok(say("nothing was changed")?);
        }
        let edited = SourceFile { name: file.display().to_string(), text };
        match self.store(&api, &named, &original, edited).await {
            Ok(response) => {
                apply::show(&response, false)?;
                self.wait.if_asked(&api, &response.concerned).await
            }
            Err(error) => {
                file.disable_cleanup(true);
                bail!("{error:#}\nYour text is kept in {}, for `selvedge apply -f`", file.display())
            }
        }
    }

    async fn stored(&self, api: &Api, named: &[(Kind, String)]) -> anyhow::Result<String> {
        let mut text = String::new();
        for (kind, name) in named {
            text += &get::yaml(api, *kind, Some(name), &self.tenant).await?;
        }
        Ok(text)
    }

    async fn store(
        &self,
        api: &Api,
        named: &[(Kind, String)],
        original: &str,
        edited: SourceFile,
    ) -> anyhow::Result<ApplyResponse> {
        let [old, new] = [original, &edited.text]
            .map(|text| Documents::parse([(&edited.name, text)], Reading::default()));
        let (old, new) = (old?, new?);
        if let Some(object) = new.objects().find(|it| old.objects().all(|old| old != *it)) {
            bail!("{object} is not what was opened; `edit` neither renames nor creates");
        }
        let is_current = self.stored(api, named).await? == original;
        ensure!(is_current, "someone else has changed it meanwhile; edit it again");
        api.post(&["apply"], &ApplyRequest { files: vec![edited], ..Default::default() }).await
    }
}

async fn run_editor(file: &Path) -> anyhow::Result<()> {
    let mut chosen = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| env::var(name).ok());
    let editor = chosen.find(|it| !it.trim().is_empty()).unwrap_or("vi".into());
    // By the shell, as git does, since it may have arguments.
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file);
    let status = tokio::task::spawn_blocking(move || command.status()).await?;
    let status = status.context("cannot start the editor")?;
    ensure!(status.success(), "`{editor}` failed ({status}), so nothing was changed; set EDITOR");
    Ok(())
}
