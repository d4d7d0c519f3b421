//! The Selvedge agent: joins a controller and runs the node's plan.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod backoff;
pub mod client;
mod controllers;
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
mod pins;
mod placement;
mod tls;
mod traces;
pub mod transport;
mod unreachable;
mod vitals;
mod workloads;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use selvedge_model::invite::Invite;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::directory::Directory;
pub use crate::hosts::{THIS_NODE, localise};
use crate::node::Node;
use crate::traces::Witness;
use crate::vitals::Vitals;

pub struct Options {
    pub data_dir: PathBuf,
    pub join: Option<Invite>,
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
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Directory(#[from] directory::Error),
    #[error(transparent)]
    Metrics(#[from] selvedge_monitor::Error),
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
}

/// Runs the node until `stop` is cancelled or the controller dismisses it.
pub async fn run(options: Options, stop: CancellationToken) -> Result<(), Error> {
    let directory = Directory::lock(&options.data_dir)?;
    let vitals = Vitals::default();
    let _watched = match options.metrics {
        Some(address) => Some(selvedge_monitor::serve(address, vitals.clone()).await?),
        None => None,
    };
    let agent = doctor::Agent { options: &options, vitals: &vitals };
    tokio::select! {
        outcome = live(&options, &directory, &vitals, stop) => outcome,
        never = doctor::answer(&directory, agent) => match never {},
    }
}

async fn live(
    options: &Options,
    directory: &Directory,
    vitals: &Vitals,
    stop: CancellationToken,
) -> Result<(), Error> {
    let joining = join::identity(directory, options);
    let Some(identity) = stop.run_until_cancelled(joining).await.transpose()? else {
        return Ok(());
    };
    let mut client = Client::new(&identity)?;
    client.controllers().prefer(&options.controllers).map_err(Error::ControllerUrl)?;
    client.controllers().learn(directory.controllers().iter().map(String::as_str));
    client.pins().learn(directory.authorities().iter().map(String::as_str));
    let keeping_pins = client.pins().keep(directory);
    let listed = client.controllers().listed();
    let (witness, orders) = Witness::new(vitals.clone());
    client.witness = Some(witness);
    let mut node = Node::new(options, directory, vitals, identity.node.clone());
    node.resume().await;

    let following = async {
        tokio::select! {
            reason = follow::follow(&client, &mut node) => reason,
            never = keeping_pins => match never {},
            never = controllers::keep(listed, directory) => match never {},
            never = orders.obey(&client, vitals) => match never {},
        }
    };
    match stop.run_until_cancelled(following).await {
        None => {
            tracing::info!("stopping");
            node.stop(options.drain).await;
            Ok(())
        }
        Some(reason) => {
            node.leave().await;
            // The identity stays, so that a controller restored from a backup can take it back.
            directory.forget_plan()?;
            Err(Error::Dismissed(reason))
        }
    }
}
