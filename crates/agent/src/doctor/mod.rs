//! Checks of one node that need no working controller.
//!
//! A running agent makes the checks itself, when asked on a socket in its directory. Its proxy,
//! user and network are then the ones tested, and not those of the shell that asks.

mod network;
mod node;
mod socket;

use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};
pub(crate) use socket::answer;

use crate::directory::Directory;
use crate::vitals::Vitals;
use crate::{Error, Options};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub grade: Grade,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warning,
    #[serde(other)]
    Failed,
}

/// The agent in whose process the checks run.
#[derive(Clone, Copy)]
pub(crate) struct Agent<'a> {
    pub options: &'a Options,
    pub vitals: &'a Vitals,
}

/// `bind` is where the ports of an agent that is not running are tried.
pub async fn examine(path: &Path, bind: Option<IpAddr>) -> Result<Vec<Finding>, Error> {
    let directory = Directory::inspect(path)?;
    let cause = match socket::ask(path).await {
        Ok(findings) => return Ok(findings),
        Err(cause) => cause,
    };
    if directory.identity().is_ok_and(|identity| identity.is_none()) {
        let failure = directory.join_failure().ok_or(Error::NotJoined(path.to_owned()))?;
        return Ok(vec![Finding::failed("agent", cause), Finding::failed("join", failure)]);
    }
    let message = format!("{cause}; the other checks use this shell's proxy settings");
    let mut findings = vec![Finding::failed("agent", message)];
    findings.extend(check(&directory, None, bind).await);
    Ok(findings)
}

async fn check(
    directory: &Directory,
    agent: Option<Agent<'_>>,
    bind: Option<IpAddr>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let identity = directory.identity().unwrap_or_else(|error| {
        findings.push(Finding::failed("identity", error));
        None
    });
    let plan = directory.plan().unwrap_or_else(|error| {
        findings.push(Finding::failed("plan", error));
        None
    });
    findings.extend(directory.check_writable().err().map(|error| Finding::failed("disk", error)));
    let status = match agent {
        Some(agent) => Some(agent.vitals.status().await),
        None => None,
    };
    let controller = network::Controller::of(directory, identity, agent.map(|it| it.options));
    findings.extend(network::check(controller, plan.as_ref(), status.as_ref()).await);
    match &plan {
        Some(plan) => findings.extend(node::check(plan, status.as_ref(), bind)),
        None if findings.iter().any(|finding| finding.check == "plan") => {}
        None => findings.push(Finding::failed("plan", "the node has none, so it runs nothing")),
    }
    findings
}

impl Finding {
    fn new(grade: Grade, check: &str, message: impl ToString) -> Self {
        Self { check: check.into(), grade, message: message.to_string() }
    }

    fn ok(check: &str, message: impl ToString) -> Self {
        Self::new(Grade::Ok, check, message)
    }

    fn warning(check: &str, message: impl ToString) -> Self {
        Self::new(Grade::Warning, check, message)
    }

    fn failed(check: &str, message: impl ToString) -> Self {
        Self::new(Grade::Failed, check, message)
    }
}
