//! The Selvedge agent: joins a controller and runs the node's plan.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod attempt;
mod backoff;
pub mod client;
mod connections;
mod controllers;
mod data_path;
mod directory;
pub mod doctor;
mod envelope;
pub mod files;
pub mod follow;
mod held;
mod hosts;
pub mod identity;
mod join;
mod node;
pub mod operations;
mod pins;
mod placement;
mod plan_store;
mod pod;
mod shared_port;
mod traces;
pub mod transport;
mod vitals;
mod workloads;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use selvedge_handover::{Handovers, Predecessor, Received};
use selvedge_model::api::MAX_ORDERS_PER_NODE;
use selvedge_model::invite::Invite;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::connections::Reporter;
use crate::data_path::DataPath;
use crate::directory::Directory;
pub use crate::hosts::{THIS_NODE, localise};
use crate::node::{Node, Offer};
use crate::operations::RecentLog;
use crate::traces::PollObserver;
use crate::vitals::Vitals;

pub struct Options {
    pub data_dir: PathBuf,
    pub join: Option<Invite>,
    /// In a hub's pod: the file with the node's identity, which then needs no join.
    pub identity: Option<PathBuf>,
    /// What a join key is asked to call the node; by default, the machine's host name.
    pub name: Option<String>,
    /// URLs of the controller, to try before those that the node knows.
    pub controllers: Vec<String>,
    /// The one address that the node's listeners use.
    pub bind: Option<IpAddr>,
    /// How long a stream waits for a path to return.
    pub grace: Duration,
    /// How long open connections may run on once the agent is told to stop.
    pub drain: Duration,
    pub gateway_threads: Option<NonZeroUsize>,
    pub metrics: Option<SocketAddr>,
    /// Whether admins may run commands in the node's containers. No plan changes it.
    pub allows_exec: bool,
    /// What the process logs.
    pub log: RecentLog,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Directory(#[from] directory::Error),
    #[error(transparent)]
    Metrics(#[from] selvedge_monitor::Error),
    #[error(transparent)]
    Handover(#[from] selvedge_handover::Error),
    #[error("{0}")]
    TakeOver(String),
    #[error(
        "{0} holds no node; run `selvedge invite AGENT` where the controller is, and give its \
         token to --join"
    )]
    NotJoined(PathBuf),
    #[error("cannot join: {0}")]
    Join(client::Fault),
    #[error(
        "the controller refused the invite: {0}\nAn invite works once, for 20 minutes, and a \
         newer one replaces it; `selvedge invite AGENT` prints another"
    )]
    InviteRefused(String),
    #[error("the controller refused the join: {0}")]
    JoinKeyRefused(String),
    #[error("cannot read this machine's host name: {0}; pass --name")]
    HostName(std::io::Error),
    #[error("the node's key is unusable; join again with a new invite")]
    BadKey,
    #[error(
        "--controller {0} is not a URL with the same scheme, such as https://, as the invite's"
    )]
    ControllerUrl(String),
    #[error("cannot set up HTTPS: {0}")]
    Transport(#[from] transport::SetupError),
    #[error(
        "this node has left the fleet, because {0}; to bring it back, give --join a new invite"
    )]
    Dismissed(&'static str),
    #[error("this pod's identity has been replaced; its next start takes up the new one")]
    Replaced,
}

impl Error {
    /// Whether starting the agent again cannot help until someone gives it a new invite.
    pub fn needs_invite(&self) -> bool {
        matches!(
            self,
            Self::NotJoined(_)
                | Self::InviteRefused(_)
                | Self::JoinKeyRefused(_)
                | Self::BadKey
                | Self::Dismissed(_)
        )
    }
}

/// Runs the node until `stop` is cancelled, the controller dismisses it, or it has been handed over
/// and its last connections have ended.
pub async fn run(
    options: Options,
    stop: CancellationToken,
    handovers: Handovers,
) -> Result<(), Error> {
    if let Some(data_path) = serve(&options, &stop, handovers).await? {
        data_path.finish(&stop, options.drain, &options.data_dir).await;
    }
    Ok(())
}

/// Holds the directory, and the ports for metrics and the doctor, while this process is in charge.
/// Returns the data path if the node was handed over.
async fn serve(
    options: &Options,
    stop: &CancellationToken,
    mut handovers: Handovers,
) -> Result<Option<DataPath>, Error> {
    let (directory, inherited) = match handovers.predecessor.take() {
        Some(predecessor) => {
            let Received { state, mut descriptors, .. } = predecessor.offer()?;
            (Directory::inherit(&options.data_dir, descriptors.pop()), Some((state, predecessor)))
        }
        None => (Directory::lock(&options.data_dir).await?, None),
    };
    let vitals = Vitals::default();
    let _watched = match options.metrics {
        Some(address) => Some(selvedge_monitor::serve(address, vitals.clone()).await?),
        None => None,
    };
    let agent = doctor::Agent { options, vitals: &vitals };
    let answering = async {
        // Until then, the doctor's socket is the predecessor's.
        selvedge_handover::in_charge().await;
        doctor::answer(&directory, agent).await
    };
    tokio::select! {
        outcome = run_node(options, &directory, &vitals, stop, handovers, inherited) => outcome,
        never = answering => match never {},
    }
}

async fn run_node(
    options: &Options,
    directory: &Directory,
    vitals: &Vitals,
    stop: &CancellationToken,
    mut handovers: Handovers,
    inherited: Option<(Offer, Predecessor)>,
) -> Result<Option<DataPath>, Error> {
    let mut joining = pin!(join::identity(directory, options));
    let identity = joining.as_mut().now_or_never();
    let identity = match identity {
        // A join waits for the network without limit, and a service manager would not.
        None => {
            selvedge_handover::notify_ready();
            stop.run_until_cancelled(joining).await
        }
        stored => stored,
    };
    let Some(identity) = identity.transpose()? else { return Ok(None) };
    // A container that merely restarts is no step of a rollout, and must not need the controller.
    if options.identity.is_some() && !directory.has_plan() {
        vitals.set_hold(Some("the nodes have not linked yet".into()));
    }
    let mut client = Client::new(&identity)?;
    client.controllers().prefer(&options.controllers).map_err(Error::ControllerUrl)?;
    client.controllers().learn(directory.controllers().iter().map(String::as_str));
    client.pins().learn(directory.authorities().iter().map(String::as_str));
    let keeping_pins = client.pins().keep(directory);
    let listed = client.controllers().listed();
    let (named, orders) = tokio::sync::mpsc::channel(MAX_ORDERS_PER_NODE);
    let (observer, traces) = PollObserver::new(vitals.clone(), named);
    client.observer = Some(observer);
    let mut node = Node::new(options, directory, vitals, identity.node.clone(), &client);
    match inherited {
        Some((offer, predecessor)) => {
            node.take_over(offer, predecessor).await.map_err(Error::TakeOver)?
        }
        None => node.resume().await,
    }
    selvedge_handover::notify_ready();

    let reporter = Reporter::new(&client, node.record());
    let operations = node.operations(&client);
    let mut chores = pin!(async {
        tokio::select! {
            never = keeping_pins => never,
            never = controllers::keep(listed, directory) => never,
            never = traces.run(&client, vitals) => never,
            never = operations.run(orders) => never,
            never = reporter.run() => never,
            never = pod::hold_until_linked(&client, vitals) => never,
        }
    });
    loop {
        tokio::select! {
            never = &mut chores => match never {},
            successor = handovers.next() => {
                if node.hand_over(successor).await {
                    reporter.finish().await;
                    return Ok(Some(node.retire()));
                }
            }
            () = stop.cancelled() => {
                tracing::info!("stopping");
                node.stop(options.drain).await;
                reporter.finish().await;
                return Ok(None);
            }
            reason = follow::follow(&client, &mut node) => {
                node.leave().await;
                // The identity stays, so that a controller restored from a backup can take it back.
                directory.forget_plan()?;
                let is_pod = options.identity.is_some();
                return Err(if is_pod { Error::Replaced } else { Error::Dismissed(reason) });
            }
            () = pod::replaced(options.identity.as_deref(), &identity, client.pins(), vitals) => {
                node.stop(Duration::ZERO).await;
                return Err(Error::Replaced);
            }
        }
    }
}
