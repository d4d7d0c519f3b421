//! `admin.yaml` and `ca.crt`, kept in step with the API's certificate and the first admin.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_model::api::{CLIENT_CONFIG_VERSION, ClientConfig};

use crate::Error;
use crate::api::app::App;
use crate::core::accounts::bootstrap;
use crate::core::pki::renewal::look_interval;

const ADMIN_FILE: &str = "admin.yaml";
const CA_FILE: &str = "ca.crt";
const CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ClientFiles {
    directory: PathBuf,
    /// What `admin.yaml` was last given.
    pub config: ClientConfig,
}

impl ClientFiles {
    pub fn write(app: &App, directory: &Path, url: String) -> Result<Self, Error> {
        let files = Self { directory: directory.into(), config: config(app, url) };
        if let Some(root) = files.config.ca.as_ref().filter(|_| app.api_tls.is_generated()) {
            // For curl, and for `selvedge login` on other machines.
            files.keep(CA_FILE, root, |path, bytes| std::fs::write(path, bytes))?;
        }
        let yaml = serde_saphyr::to_string(&files.config).map_err(crate::core::Error::internal)?;
        files.keep(ADMIN_FILE, &yaml, selvedge_store::write_private)?;
        Ok(files)
    }

    /// Refreshes the API's certificate, and then the files that must match it.
    pub async fn keep_current(mut self, app: &Arc<App>) -> Infallible {
        let mut last_fault = None;
        loop {
            tokio::time::sleep(look_interval(app.ledger.certificate_lifetime, CHECK)).await;
            let files = self.clone();
            let fault = match app.read(|app, _| Ok(files.refreshed(app))).await {
                Ok(Ok(files)) => {
                    self = files;
                    None
                }
                Ok(Err(error)) => Some(error.to_string()),
                Err(error) => Some(error.to_string()),
            };
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::warn!("keeping the API's last good certificate and {ADMIN_FILE}: {error}");
            }
            last_fault = fault;
        }
    }

    fn refreshed(self, app: &App) -> Result<Self, Error> {
        app.api_tls.refresh(&app.state(), Timestamp::now())?;
        match config(app, self.config.url.clone()) {
            config if config == self.config => Ok(self),
            config => Self::write(app, &self.directory, config.url),
        }
    }

    /// A restart that writes nothing works on a full disk.
    fn keep(
        &self,
        name: &str,
        text: &str,
        write: impl FnOnce(&Path, &[u8]) -> io::Result<()>,
    ) -> Result<(), Error> {
        let path = self.directory.join(name);
        if std::fs::read_to_string(&path).is_ok_and(|held| held == text) {
            return Ok(());
        }
        write(&path, text.as_bytes()).map_err(|cause| Error::File { path, cause })
    }
}

fn config(app: &App, url: String) -> ClientConfig {
    let admin = bootstrap::admin_credentials(&app.state());
    let (username, password) = admin.login.unzip();
    let ca = app.api_tls.root().map(|root| root.pem);
    ClientConfig {
        version: CLIENT_CONFIG_VERSION,
        url,
        ca,
        shared_ports: Vec::new(),
        token: admin.token,
        username,
        password,
    }
}
