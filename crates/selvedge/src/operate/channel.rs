//! An operation's stream, over the fabric to a node's agent.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, anyhow};
use selvedge_agent::operations::wire::{Frame, MAX_BODY};
use selvedge_model::api::{OperationRequest, OperationResponse, plain_log};
use selvedge_router::FabricStream;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep};

use super::terminal::Input;
use crate::client::api::Api;
use crate::connect::{LAST_BYTES, Session, stopped};
use crate::output::printable;

/// The node starts to serve its address as it answers, and the hubs take a moment to learn of that.
const ROUTE_WAIT: Duration = Duration::from_secs(8);
const ROUTE_POLL: Duration = Duration::from_millis(100);
/// As a shell reports a command that SIGINT has ended.
const INTERRUPTED: u8 = 130;

pub struct Channel {
    session: Session,
    stream: FabricStream,
    agent: String,
    ticket: String,
}

/// The node's own word that the operation has failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failed(String);

#[derive(Clone, Copy)]
pub enum Shown {
    AsIs,
    /// Without anything that a terminal would obey.
    AsText,
}

impl Channel {
    /// The outer error is a refusal. After the inner one, which is the fabric's, nothing has been done.
    pub async fn open(
        api: &Api,
        request: &OperationRequest,
    ) -> anyhow::Result<anyhow::Result<Self>> {
        let OperationResponse { agent, subject, ticket, .. } =
            api.post(&["operations"], request).await?;
        let ticket = ticket.context("the node gave no ticket")?;
        let reached =
            reach(subject).await.with_context(|| format!("cannot reach {agent} over the fabric"));
        Ok(reached.map(|(session, stream)| Self { session, stream, agent, ticket }))
    }

    /// Starts the operation, shows its output, and returns its exit code.
    pub async fn carry(self, shown: Shown, input: Option<Input>) -> anyhow::Result<u8> {
        let Self { session, stream, agent, ticket } = self;
        let (router, stopped) = (session.router.clone(), stopped()?);
        let (from, mut to) = tokio::io::split(stream);
        let up = async {
            // What goes wrong here shows in the other direction.
            let _ = to.write_all(ticket.as_bytes()).await;
            let Some(mut input) = input else { return std::future::pending().await };
            loop {
                let _ = input.next().await.write(&mut to).await;
            }
        };
        let down = async move {
            let mut from = BufReader::with_capacity(MAX_BODY, from);
            loop {
                let frame = Frame::read(&mut from).await;
                match frame.map_err(|error| anyhow!("the connection to {agent} broke: {error}"))? {
                    Frame::Stdout(bytes) => shown.pass_on(tokio::io::stdout(), bytes).await?,
                    Frame::Stderr(bytes) => shown.pass_on(tokio::io::stderr(), bytes).await?,
                    Frame::Exit(code) => return anyhow::Ok(code),
                    Frame::Failure(cause) => {
                        return Err(Failed(format!("on {agent}, {cause}")).into());
                    }
                    _ => {}
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            () = stopped => Ok(INTERRUPTED),
            outcome = down => outcome,
            never = up => never,
            error = session.keep_up() => Err(error),
        };
        if outcome.is_ok() {
            // So that the record of connections does not take it for a fault.
            let _ = to.shutdown().await;
        }
        router.drain(LAST_BYTES).await;
        outcome
    }
}

impl Shown {
    pub fn write(self, to: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
        to.write_all(&self.of(bytes.into()))
    }

    async fn pass_on(self, mut to: impl AsyncWriteExt + Unpin, bytes: Vec<u8>) -> io::Result<()> {
        to.write_all(&self.of(bytes)).await?;
        to.flush().await
    }

    fn of(self, bytes: Vec<u8>) -> Vec<u8> {
        match self {
            Self::AsIs => bytes,
            Self::AsText => {
                Vec::from_iter(plain_log(&bytes).split('\t').map(printable)).join("\t").into()
            }
        }
    }
}

async fn reach(subject: String) -> anyhow::Result<(Session, FabricStream)> {
    let session = Session::begin(subject, None).await?;
    let deadline = Instant::now() + ROUTE_WAIT;
    loop {
        match session.router.dialer().connect(session.service()).await {
            Ok(stream) => return Ok((session, stream)),
            Err(_) if Instant::now() < deadline => sleep(ROUTE_POLL).await,
            Err(cause) => anyhow::bail!(
                "it needs a router with a link, and hubs of this release; see `selvedge problems` ({cause})"
            ),
        }
    }
}
