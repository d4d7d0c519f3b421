//! `selvedge login`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use selvedge_agent::files;
use selvedge_agent::transport::Unreachable;
use selvedge_model::api::{
    CLIENT_CONFIG_VERSION, ClientConfig, IssuedToken, LoginRequest, TokenPair, TokenRequest,
};

use super::api::Api;
use super::config;
use crate::output::{note, say};
use crate::places;

#[derive(clap::Args)]
pub struct Arguments {
    /// The controller, as in https://controller.example:51121
    url: String,
    #[arg(short, long, value_name = "NAME", default_value = "admin")]
    username: String,
    /// Read the password from stdin instead of asking for it
    #[arg(long)]
    password_stdin: bool,
    /// The controller's authority, in PEM [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let path = places::login_file().context("there is no home directory to keep a login in")?;
        let url = self.url.trim_end_matches('/').trim_end_matches(selvedge_model::api::PREFIX);
        let mut config = ClientConfig {
            version: CLIENT_CONFIG_VERSION,
            url: if url.contains("://") { url.to_owned() } else { format!("https://{url}") },
            ca: self.ca.as_deref().map(authority).transpose()?,
            token: String::new(),
            username: None,
            password: None,
        };
        let api = Api::new(&config)?;
        // Find a wrong URL or authority before anyone types a password.
        if let Err(error) = api.get::<serde_json::Value>(&["status"]).await {
            let is_untrusted = matches!(error.downcast_ref(), Some(Unreachable::Untrusted));
            ensure!(
                !is_untrusted || self.ca.is_some(),
                "the system's roots do not vouch for {}; copy ca.crt from the controller's data \
                 directory, and give it to --ca",
                config.url
            );
            return Err(error);
        }

        let login = LoginRequest { password: self.password()?, email: self.username };
        config.token = api.post::<TokenPair>(&["user", "login"], &login).await?.access_token;
        let request =
            TokenRequest { name: format!("selvedge login by {}", login.email), role: None };
        config.token = Api::new(&config)?.post::<IssuedToken>(&["tokens"], &request).await?.token;

        let yaml = serde_saphyr::to_string(&config)?;
        (path.parent().map_or(Ok(()), files::create_private_dir))
            .and_then(|()| files::write_private(&path, yaml.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        if places::from_variable(config::VARIABLE).is_some() {
            note(format!("warning: {} is set, and wins over this login", config::VARIABLE));
        }
        Ok(say(format!("Logged in to {}. The token is in {}.", config.url, path.display()))?)
    }

    fn password(&self) -> anyhow::Result<String> {
        let stdin = std::io::stdin();
        if self.password_stdin {
            let line = stdin.lines().next().context("stdin holds no password")?;
            return line.context("cannot read the password");
        }
        ensure!(stdin.is_terminal(), "there is no terminal to ask on; give --password-stdin");
        Ok(rpassword::prompt_password(format!("Password for {}: ", self.username))?)
    }
}

fn authority(path: &Path) -> anyhow::Result<String> {
    let name = path.display();
    let pem = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    let certificates = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), "{name} holds no certificate in PEM");
    Ok(pem)
}
