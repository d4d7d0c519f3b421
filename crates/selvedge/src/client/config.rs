//! Finding and reading the file that says which controller to use.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use selvedge_model::api::{CLIENT_CONFIG_VERSION, ClientConfig};

use crate::places;

pub const VARIABLE: &str = "SELVEDGE_CONFIG";
pub const ADMIN_FILE: &str = "admin.yaml";

/// `$SELVEDGE_CONFIG`, else the user's login, else `admin.yaml` in a default data directory.
pub fn find() -> Option<PathBuf> {
    places::from_variable(VARIABLE).or_else(|| {
        let packaged = Ok(places::PACKAGED_CONTROLLER.into());
        let dirs = [places::controller_dir(None), packaged, places::up_dir(None)];
        let admins = dirs.into_iter().flatten().map(|dir| dir.join(ADMIN_FILE));
        places::login_file().into_iter().chain(admins).find(|path| path.exists())
    })
}

pub fn read(path: &Path) -> anyhow::Result<ClientConfig> {
    let name = path.display();
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    // The parser's own message quotes the file, which holds a token.
    let config: ClientConfig = serde_saphyr::from_str(&text).map_err(|_| {
        anyhow!("{name} is not a controller's {ADMIN_FILE} or a file from `selvedge login`")
    })?;
    ensure!(config.version <= CLIENT_CONFIG_VERSION, "{name} is from a newer release; upgrade");
    Ok(config)
}
