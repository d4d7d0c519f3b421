//! `selvedge login` and `selvedge logout`

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use reqwest::{Method, StatusCode};
use selvedge_agent::files;
use selvedge_agent::transport::Unreachable;
use selvedge_model::api::{
    CLIENT_CONFIG_VERSION, ClientConfig, EarlierLogin, IssuedToken, LoginRequest, Whoami,
};

use super::api::{Api, Refusal};
use super::config;
use super::listing::instant;
use super::password::Password;
use super::sso::Browser;
use crate::output::{note, say};
use crate::places;

/// The longest that a login waits for another controller, to end the login that it replaces.
const OTHER_CONTROLLER: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The controller, as in https://controller.example:51121
    url: String,
    #[arg(short, long, value_name = "NAME", default_value = "admin")]
    username: String,
    #[command(flatten)]
    password: Password,
    /// Sign in at the controller's identity provider, in a browser
    #[arg(long, conflicts_with_all = ["username", "password_stdin"])]
    sso: bool,
    #[command(flatten)]
    browser: Browser,
    /// The controller's authority, in PEM [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let path = places::login_file().context("there is no home directory to keep a login in")?;
        // The console's address will do.
        let url = self
            .url
            .split(['#', '?'])
            .next()
            .unwrap_or_default()
            .trim()
            .trim_end_matches('/')
            .trim_end_matches(selvedge_model::api::PREFIX);
        let mut config = ClientConfig {
            version: CLIENT_CONFIG_VERSION,
            url: if url.contains("://") { url.to_owned() } else { format!("https://{url}") },
            ca: self.ca.as_deref().map(authority).transpose()?,
            shared_ports: Vec::new(),
            token: String::new(),
            username: None,
            password: None,
        };
        let api = Api::new(&config)?;
        // Find a wrong URL or authority before anyone types a password.
        if let Err(error) = api.get::<serde_json::Value>(&["status"]).await {
            let is_untrusted = error.downcast_ref().is_some_and(Unreachable::is_untrusted);
            ensure!(
                !is_untrusted || self.ca.is_some(),
                "the system's roots do not vouch for {}; copy ca.crt from the controller's data \
                 directory, and give it to --ca",
                config.url
            );
            return Err(error);
        }

        let issued: IssuedToken = match self.sso {
            true => self.browser.sign_in(&api).await?,
            false => {
                let password = self.password.read(&format!("Password for {}", self.username))?;
                api.post(&["user", "token"], &LoginRequest { email: self.username, password })
                    .await?
            }
        };
        config.token = issued.token;
        // The login is worth keeping even if this fails.
        let rights = Api::new(&config)?.get::<Whoami>(&["user", "rights"]).await;
        config.shared_ports = rights.map(|it| it.shared_ports).unwrap_or_default();

        let earlier = config::read(&path).ok();
        let yaml = serde_saphyr::to_string(&config)?;
        (path.parent().map_or(Ok(()), files::create_private_dir))
            .and_then(|()| files::write_private(&path, yaml.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        if let Some(earlier) = earlier
            && let Err(error) = retire(&earlier, &config).await
        {
            note(format!(
                "warning: the earlier login to {} may still be valid: {error:#}",
                earlier.url
            ));
        }
        if places::from_variable(config::VARIABLE).is_some() {
            note(format!("warning: {} is set, and wins over this login", config::VARIABLE));
        }
        let until =
            issued.expires_at.map(|end| format!(" until {}", instant(end))).unwrap_or_default();
        Ok(say(format!("Logged in to {}{until}. The token is in {}.", config.url, path.display()))?)
    }
}

/// Its token is no longer in any file, so `logout` could not end it.
async fn retire(earlier: &ClientConfig, later: &ClientConfig) -> anyhow::Result<()> {
    if earlier.url != later.url {
        return tokio::time::timeout(OTHER_CONTROLLER, end(earlier))
            .await
            .context("it does not answer")?;
    }
    let api = Api::new(later)?;
    let request = api.request(Method::POST, &["user", "replace-login"])?;
    api.send(request.json(&EarlierLogin { token: earlier.token.clone() })).await.map(drop)
}

async fn end(login: &ClientConfig) -> anyhow::Result<()> {
    let api = Api::new(login)?;
    let has_ended = |refusal: &Refusal| refusal.status == StatusCode::UNAUTHORIZED;
    match api.send(api.request(Method::POST, &["user", "logout"])?).await {
        Err(error) if !error.downcast_ref().is_some_and(has_ended) => Err(error),
        _ => Ok(()),
    }
}

/// The file stays if the controller cannot be told, so that the token is not left alive unseen.
pub async fn log_out() -> anyhow::Result<()> {
    let path =
        places::login_file().filter(|path| path.exists()).context("you are not logged in")?;
    let config = config::read(&path)?;
    end(&config)
        .await
        .with_context(|| format!("the login in {} is still valid", path.display()))?;
    std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    Ok(say(format!("Logged out of {}.", config.url))?)
}

fn authority(path: &Path) -> anyhow::Result<String> {
    let name = path.display();
    let pem = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    let pem = pem.trim_start_matches('\u{feff}').to_owned();
    let certificates = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), "{name} holds no certificate in PEM");
    Ok(pem)
}
