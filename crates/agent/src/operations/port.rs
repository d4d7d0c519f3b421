//! The local port to which the node's router brings operations' streams. It is open, and its address
//! is served on the fabric, only while an operation expects or has a stream.
//!
//! Other programs on the node can reach it too, so a stream counts for nothing without its ticket.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::wire::TICKET_BYTES;

const TICKET_LIFE: Duration = Duration::from_secs(60);
/// For a stream to give its ticket, and how many may be about to.
const GREETING: Duration = Duration::from_secs(10);
const MAX_GREETINGS: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// By the hash of the ticket, so that the time of a look-up tells nothing of it.
type Expected = Arc<Mutex<HashMap<Vec<u8>, oneshot::Sender<TcpStream>>>>;

pub struct Port {
    address: watch::Sender<Option<SocketAddr>>,
    open: Mutex<Weak<Open>>,
}

struct Open {
    address: watch::Sender<Option<SocketAddr>>,
    expected: Expected,
    _accepting: AbortOnDropHandle<()>,
}

/// It holds the port open, and so must outlive its stream.
pub struct Ticket {
    pub text: String,
    stream: oneshot::Receiver<TcpStream>,
    _open: Arc<Open>,
}

impl Port {
    /// It keeps `address` current.
    pub fn new(address: watch::Sender<Option<SocketAddr>>) -> Self {
        Self { address, open: Mutex::default() }
    }

    /// If the port is closed, it opens on `ip`.
    pub fn issue(&self, ip: IpAddr) -> io::Result<Ticket> {
        let mut held = self.open.lock();
        let open = held.upgrade().map_or_else(|| self.listen(ip), Ok)?;
        *held = Arc::downgrade(&open);
        let mut secret = [0; TICKET_BYTES / 2];
        aws_lc_rs::rand::fill(&mut secret).map_err(io::Error::other)?;
        let (text, (sender, stream)) = (hex::encode(secret), oneshot::channel());
        open.expected.lock().retain(|_, sender| !sender.is_closed());
        open.expected.lock().insert(hash(text.as_bytes()), sender);
        Ok(Ticket { text, stream, _open: open })
    }

    fn listen(&self, ip: IpAddr) -> io::Result<Arc<Open>> {
        let listener = std::net::TcpListener::bind((ip, 0))?;
        listener.set_nonblocking(true)?;
        let (at, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        let expected = Expected::default();
        let _accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, expected.clone())));
        self.address.send_replace(Some(at));
        Ok(Arc::new(Open { address: self.address.clone(), expected, _accepting }))
    }
}

impl Ticket {
    /// Absent if nobody has come in time.
    pub async fn stream(&mut self) -> Option<TcpStream> {
        timeout(TICKET_LIFE, &mut self.stream).await.ok()?.ok()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.address.send_replace(None);
    }
}

async fn accept(listener: TcpListener, expected: Expected) {
    let accepted = futures_util::stream::poll_fn(|cx| listener.poll_accept(cx).map(Some));
    let expected = &expected;
    let greet = |accepted: io::Result<(TcpStream, SocketAddr)>| async move {
        let Ok((mut stream, _)) = accepted else { return sleep(ACCEPT_PAUSE).await };
        let mut ticket = [0; TICKET_BYTES];
        if let Ok(Ok(_)) = timeout(GREETING, stream.read_exact(&mut ticket)).await
            && let Some(operation) = expected.lock().remove(&hash(&ticket))
        {
            // Neither failure matters: keystrokes would be slower, or the operation has given up.
            let _ = stream.set_nodelay(true);
            let _ = operation.send(stream);
        }
    };
    accepted.for_each_concurrent(MAX_GREETINGS, greet).await;
}

fn hash(ticket: &[u8]) -> Vec<u8> {
    digest(&SHA256, ticket).as_ref().into()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn only_its_ticket_leads_to_an_operation_and_only_once() {
        let (sender, address) = watch::channel(None);
        let mut ticket = Port::new(sender).issue(Ipv4Addr::LOCALHOST.into()).unwrap();
        let at = address.borrow().unwrap();
        let send = async |text: &str| {
            let mut stream = TcpStream::connect(at).await.unwrap();
            stream.write_all(text.as_bytes()).await.unwrap();
            stream
        };
        assert!(send(&"0".repeat(TICKET_BYTES)).await.read_u8().await.is_err());
        let client = send(&ticket.text).await;
        assert_eq!(
            ticket.stream().await.unwrap().peer_addr().unwrap(),
            client.local_addr().unwrap()
        );
        assert!(send(&ticket.text).await.read_u8().await.is_err());
        drop(ticket);
        assert_eq!(*address.borrow(), None);
    }
}
