//! `selvedge export-router`

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use selvedge_agent::files;
use selvedge_model::node_plan::NodePlan;

use super::api::Api;
use crate::output::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// An agent that has a router
    agent: String,
    /// Gets skrouterd.json, policy.json, and a directory of certificates for each profile
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let plan: NodePlan = api.get(&["iofog", &self.agent, "plan"]).await?;
        let no_router = || format!("{} has no router: its routerMode is none", plan.name);
        let mut config = plan.router.with_context(no_router)?;
        // No agent will be there to keep the bridge ports on loopback.
        selvedge_agent::localise(&mut config, None);

        let dir = std::path::absolute(&self.dir)?;
        ensure!(dir.to_str().is_some(), "a router config cannot hold the path {dir:?}");
        let cannot_write = |path: &Path| format!("cannot write {}", path.display());
        files::create_private_dir(&dir).with_context(|| cannot_write(&dir))?;
        // A profile that no listener or connector uses may name a file that this system lacks.
        config.ssl_profiles.retain(|name, _| plan.credentials.contains_key(name));
        for (name, profile) in &mut config.ssl_profiles {
            ensure!(is_file_name(name), "the profile name {name:?} cannot be a directory's");
            let path = dir.join(name);
            files::write_credentials(&path, &plan.credentials[name])
                .with_context(|| cannot_write(&path))?;
            let file = |name| Some(path.join(name).display().to_string());
            profile.ca_cert_file = file("ca.crt");
            profile.cert_file = file("tls.crt");
            profile.private_key_file = file("tls.key");
        }

        // The config goes last: a router that follows it must find the rest in place.
        let policy = serde_json::json!(plan.policy);
        for (name, json) in
            [("policy.json", policy), ("skrouterd.json", config.for_export().to_pairs())]
        {
            let path = dir.join(name);
            files::write_private(&path, format!("{json:#}\n").as_bytes())
                .with_context(|| cannot_write(&path))?;
        }
        Ok(say(dir.join("skrouterd.json").display())?)
    }
}

fn is_file_name(name: &str) -> bool {
    let mut parts = Path::new(name).components();
    matches!((parts.next(), parts.next()), (Some(Component::Normal(_)), None))
}
