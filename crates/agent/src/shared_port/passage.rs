//! Passing a client on to the controller, undecrypted, with the hub's word for its address.

use std::future::pending;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use selvedge_model::way::{CLIENT_MARK, Way};
use socket2::SockRef;
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::identity::Signer;

/// For a hub that has just started, and has yet to reach the controller itself.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
/// How long either side may leave what it is sent unread.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);
/// Each node holds a connection, and most of them are waiting.
const BUFFER: usize = 4096;

#[derive(Clone)]
pub struct Passage {
    /// Only where the controller has proved itself, so that no other server is ever opened up.
    pub way: watch::Receiver<Option<Way>>,
    pub signer: Arc<Signer>,
}

impl Passage {
    /// Ends when the controller closes, which it does to silent and idle clients.
    pub async fn carry(mut self, mut client: TcpStream, from: IpAddr) -> io::Result<()> {
        let known = async { self.way.wait_for(Option::is_some).await.ok()?.clone() };
        let way = timeout(FIRST_CONTACT, known).await.ok().flatten();
        let way = way.ok_or_else(|| io::Error::other("this hub has no direct way to it"))?;
        let dialled = Box::pin(selvedge_router::way::dial(&way)).await;
        let mut controller = dialled.map_err(io::Error::other)?;
        for socket in [&client, &controller] {
            // It fails only inside a WebSocket, which has a limit of its own.
            let _ = SockRef::from(socket).set_tcp_user_timeout(Some(SEND_TIMEOUT));
        }
        let token = self.signer.vouch_for(from).map_err(io::Error::other)?;
        let length = u16::try_from(token.len()).map_err(io::Error::other)?.to_be_bytes();
        controller.write_all(&[&[CLIENT_MARK][..], &length, token.as_bytes()].concat()).await?;

        let ((from_client, mut to_client), (from_controller, mut to_controller)) =
            (client.split(), controller.split());
        let requests = async {
            copy_buf(&mut BufReader::with_capacity(BUFFER, from_client), &mut to_controller)
                .await?;
            to_controller.shutdown().await?;
            pending().await
        };
        let mut answers = BufReader::with_capacity(BUFFER, from_controller);
        tokio::select! {
            biased;
            outcome = copy_buf(&mut answers, &mut to_client) => outcome.map(drop),
            outcome = requests => outcome,
        }
    }
}
