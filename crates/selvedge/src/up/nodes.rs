//! The agent processes of `selvedge up`. They are separate, so that one can be killed to see
//! what happens.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use selvedge_agent::files;
use selvedge_model::ids::loopback_address;
use tokio::process::Command;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::client::api::Api;
use crate::client::views::Agent;
use crate::output::note;

const RESTART_PAUSE: Duration = Duration::from_secs(5);

pub struct Nodes {
    launcher: Arc<Launcher>,
    running: BTreeMap<Node, Running>,
    tasks: TaskTracker,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    uuid: String,
    name: String,
    bind: IpAddr,
}

struct Running {
    process_id: watch::Receiver<Option<u32>>,
    _stop: DropGuard,
}

struct Launcher {
    api: Api,
    dir: PathBuf,
    flags: Vec<String>,
}

impl Nodes {
    pub fn new(api: Api, dir: PathBuf, flags: Vec<String>) -> Self {
        let launcher = Arc::new(Launcher { api, dir, flags });
        Self { launcher, running: BTreeMap::new(), tasks: TaskTracker::new() }
    }

    /// Starts and stops agents until they match the declared nodes that are on this machine.
    pub fn sync(&mut self, agents: &[Agent]) {
        let wanted: Vec<_> = agents.iter().filter_map(Node::local).collect();
        for revoked in agents.iter().filter(|agent| agent.revoked_at.is_some()) {
            if self.running.keys().any(|node| node.uuid == revoked.uuid) {
                let name = &revoked.name;
                note(format!("Agent {name} was revoked. To run it again, delete and re-apply it."));
            }
        }
        self.running.retain(|node, _| wanted.contains(node));
        for node in wanted {
            self.running.entry(node.clone()).or_insert_with(|| {
                let (stop, (sender, process_id)) = (CancellationToken::new(), watch::channel(None));
                self.tasks.spawn(self.launcher.clone().keep_running(node, sender, stop.clone()));
                Running { process_id, _stop: stop.drop_guard() }
            });
        }
    }

    pub fn runs(&self, agent: &Agent) -> bool {
        Node::local(agent).is_some_and(|node| self.running.contains_key(&node))
    }

    pub fn process_id(&self, agent: &Agent) -> Option<u32> {
        *self.running.get(&Node::local(agent)?)?.process_id.borrow()
    }

    pub async fn stop(mut self) {
        self.running.clear();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Node {
    fn local(agent: &Agent) -> Option<Self> {
        let bind = loopback_address(agent.host.as_deref()?)?;
        let node = Self { uuid: agent.uuid.clone(), name: agent.name.clone(), bind };
        // Starting it would mint an invite, and so undo the revocation.
        agent.revoked_at.is_none().then_some(node)
    }
}

impl Launcher {
    async fn keep_running(
        self: Arc<Self>,
        node: Node,
        process_id: watch::Sender<Option<u32>>,
        stop: CancellationToken,
    ) {
        // The directory may be from a run in which the controller had another address.
        let mut join = true;
        loop {
            let outcome = self.run_once(&node, join, &process_id, &stop).await;
            // An agent that was killed or stopped still has a good identity.
            join = !outcome.as_ref().is_ok_and(|status| status.code().is_none_or(|code| code == 0));
            // A deleted agent ends by itself, a moment before it is found to be unwanted.
            let settling = tokio::time::sleep(2 * super::SYNC_INTERVAL);
            if stop.run_until_cancelled(settling).await.is_none() {
                return;
            }
            let cause = match outcome {
                Ok(status) => format!("ended ({status}); see {}", self.log(&node).display()),
                Err(error) => format!("did not start: {error:#}"),
            };
            note(format!("Agent {} {cause}. It starts again in {RESTART_PAUSE:?}.", node.name));
            if stop.run_until_cancelled(tokio::time::sleep(RESTART_PAUSE)).await.is_none() {
                return;
            }
        }
    }

    async fn run_once(
        &self,
        node: &Node,
        join: bool,
        process_id: &watch::Sender<Option<u32>>,
        stop: &CancellationToken,
    ) -> anyhow::Result<ExitStatus> {
        let path = self.log(node);
        let log = files::create_private_dir(&self.dir)
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["agent", "--stop-when-input-ends", "--bind", &node.bind.to_string()]);
        command.arg("--data-dir").arg(self.dir.join(&node.name)).args(&self.flags);
        command.env_remove("SELVEDGE_JOIN").env_remove("SELVEDGE_METRICS_LISTEN");
        if join {
            command.env("SELVEDGE_JOIN", self.api.invite(&node.uuid).await?.invite);
        }
        // No proxy can reach this machine's loopback addresses.
        for name in ["https_proxy", "http_proxy", "all_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        // In a group of its own, the agent is not sent the terminal's Ctrl-C as well.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);

        let mut child = command.spawn()?;
        process_id.send_replace(child.id());
        let input = child.stdin.take();
        stop.run_until_cancelled(child.wait()).await;
        drop(input);
        Ok(child.wait().await?)
    }

    fn log(&self, node: &Node) -> PathBuf {
        self.dir.join(format!("{}.log", node.name))
    }
}
