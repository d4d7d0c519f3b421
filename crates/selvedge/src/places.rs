//! Where things are kept when no flag says.

use std::path::PathBuf;

use anyhow::Context;

/// The data directory of the Debian package's controller.
pub const PACKAGED_CONTROLLER: &str = "/var/lib/selvedge-controller";
const PACKAGED_AGENT: &str = "/var/lib/selvedge-agent";

pub fn controller_dir(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    given.map_or_else(|| data_dir("controller"), Ok)
}

/// Apart from the controller's, so that a trial never becomes part of a real fleet.
pub fn up_dir(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    given.map_or_else(|| data_dir("up"), Ok)
}

pub fn agent_dir(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    given.map_or_else(|| data_dir("agent"), Ok)
}

/// The user's own agent if there is one, and else the Debian package's.
pub fn existing_agent_dir(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let known = agent_dir(None).into_iter().chain([PACKAGED_AGENT.into()]);
    given.or_else(|| known.into_iter().find(|dir| dir.exists())).with_context(|| {
        format!("no agent is in this user's data directory or in {PACKAGED_AGENT}; give --data-dir")
    })
}

pub fn login_file() -> Option<PathBuf> {
    base("XDG_CONFIG_HOME", ".config").map(|base| base.join("login.yaml"))
}

pub fn way_file() -> Option<PathBuf> {
    base("XDG_CACHE_HOME", ".cache").map(|base| base.join("way.json"))
}

pub fn from_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn data_dir(name: &str) -> anyhow::Result<PathBuf> {
    let base = base("XDG_DATA_HOME", ".local/share");
    Ok(base.context("there is no home directory; give --data-dir")?.join(name))
}

fn base(variable: &str, under_home: &str) -> Option<PathBuf> {
    let base = from_variable(variable).or_else(|| Some(std::env::home_dir()?.join(under_home)));
    base.map(|base| base.join("selvedge"))
}
