//! What a serving process hears from its supervisor.

use std::io;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::channel::{Channel, Message};
use crate::{Failure, Predecessor, Successor};

/// The handover by which this process begins, if any, and those by which it may end.
#[derive(Debug)]
pub struct Handovers {
    pub predecessor: Option<Predecessor>,
    successors: mpsc::Receiver<Result<Successor, Failure>>,
}

impl Handovers {
    pub(crate) fn start(
        supervisor: Channel,
        predecessor: Option<Predecessor>,
        stop: CancellationToken,
    ) -> io::Result<Self> {
        let (sender, successors) = mpsc::channel(1);
        let listen = move || {
            while let Ok(mut packet) = supervisor.receive() {
                let successor = match (packet.message, packet.descriptors.pop()) {
                    (Message::HandOver, Some(socket)) => {
                        Successor::greet(socket.into(), supervisor.clone())
                    }
                    (Message::Failed { reason }, _) => Err(Failure(reason)),
                    (Message::Stop, _) => break,
                    _ => continue,
                };
                // If this process no longer serves, dropping the successor says so.
                let _ = sender.blocking_send(successor);
            }
            stop.cancel();
        };
        std::thread::Builder::new().name("handover".into()).spawn(listen)?;
        Ok(Self { predecessor, successors })
    }

    /// Resolves after a SIGHUP, once the new program has started or failed to. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Successor, Failure> {
        match self.successors.recv().await {
            Some(successor) => successor,
            None => std::future::pending().await,
        }
    }
}
