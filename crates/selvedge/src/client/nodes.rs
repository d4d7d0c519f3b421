//! `selvedge invite`, `selvedge revoke` and `selvedge promote`

use selvedge_model::api::{ApplyResponse, ProvisioningKey};
use selvedge_model::fleet::HubPod;
use selvedge_model::kinds::Kind;

use super::api::Api;
use super::apply::{self, Wait};
use super::kind::Tenant;
use crate::output::{note, say};

#[derive(clap::Args)]
pub struct Invite {
    /// A declared agent's name or uuid
    agent: String,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// A declared agent's name or uuid
    agent: String,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub struct Promote {
    /// A standby, or another system agent
    agent: String,
    #[command(flatten)]
    wait: Wait,
}

impl Invite {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let key = api.of_node(&self.agent, api.invite(&self.agent).await).await?;
        say(&key.invite)?;
        if let Some(warning) = key.warning {
            note(format!("warning: {warning}"));
        }
        Ok(())
    }
}

impl Revoke {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let path = ["iofog", &self.agent, "revoke"];
        let response: ApplyResponse =
            api.of_node(&self.agent, api.post(&path, &serde_json::json!({})).await).await?;
        if HubPod::ALL.iter().any(|hub| hub.node() == self.agent) {
            say(format!("{} gets new keys, and its pod starts again", self.agent))?;
        } else {
            say(format!("Agent/{} revoked", self.agent))?;
            note(
                "If the machine is in other hands, also replace the secrets and registry passwords that it held.",
            );
        }
        self.wait.if_asked(&api, &response.concerned).await
    }
}

impl Promote {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let path = ["iofog", &self.agent, "promote"];
        let response: ApplyResponse =
            api.of_node(&self.agent, api.post(&path, &serde_json::json!({})).await).await?;
        apply::show(&response, false)?;
        say(format!("{} is the default router", self.agent))?;
        self.wait.if_asked(&api, &response.concerned).await
    }
}

impl Api {
    async fn of_node<T>(&self, name: &str, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        self.or_suggest(outcome, &[(Kind::Agent, name.into())], &Tenant::default()).await
    }

    pub async fn invite(&self, agent: &str) -> anyhow::Result<ProvisioningKey> {
        self.get(&["iofog", agent, "provisioning-key"]).await
    }
}
