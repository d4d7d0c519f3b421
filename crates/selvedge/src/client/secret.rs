//! `selvedge secret`

use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::{Method, StatusCode};
use serde_json::json;

use super::api::{Api, Refusal};
use crate::output::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// What a TFRCluster's ingress.tls.secretName calls it
    name: String,
    /// The certificate and the rest of its chain, in PEM
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    tenant: super::kind::Tenant,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let data = json!({"tls.crt": encoded(&self.cert)?, "tls.key": encoded(&self.key)?});
        let secret = json!({"name": self.name, "type": "tls", "data": data});
        let api = Api::from_environment()?;
        let query = [("tenant", &self.tenant.tenant)];
        let is_taken = |refusal: &Refusal| refusal.status == StatusCode::CONFLICT;
        let action = match api
            .send(api.request(Method::POST, &["secrets"])?.query(&query).json(&secret))
            .await
        {
            Err(error) if error.downcast_ref().is_some_and(is_taken) => {
                let request = api.request(Method::PATCH, &["secrets", &self.name])?;
                api.send(request.query(&query).json(&secret)).await.map(|_| "updated")
            }
            outcome => outcome.map(|_| "created"),
        }?;
        Ok(say(format!("Secret/{} {action}", self.name))?)
    }
}

pub fn encoded(path: &Path) -> anyhow::Result<String> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(BASE64_STANDARD.encode(pem))
}
