//! `fe2o3-amqp`, with the few steps that every test takes.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{Message, Outcome, Properties, Source, Target};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use selvedge_testkit::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const SASL_EXTERNAL: &[u8] =
    b"AMQP\x03\x01\0\0\0\0\0\x18\x02\x01\0\0\0\x53\x41\xc0\x0b\x01\xa3\x08EXTERNAL";
const SASL_OK: &[u8] = b"\x53\x44\xc0\x03\x01\x50\0";

pub struct Client {
    pub session: SessionHandle<()>,
    pub connection: ConnectionHandle<()>,
}

fn link_name() -> String {
    static LAST: AtomicU64 = AtomicU64::new(0);
    format!("link-{}", LAST.fetch_add(1, Ordering::Relaxed))
}

async fn connect(port: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(port).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

impl Client {
    /// Without SASL.
    pub async fn plain(port: SocketAddr) -> Result<Self> {
        let builder = Connection::builder().container_id("test");
        Self::begin(builder.open_with_stream(connect(port).await?).await?).await
    }

    /// Trusts the `ca.crt` in `trusted`, and presents the certificate and key in `own`.
    pub async fn secure(port: SocketAddr, trusted: &Path, own: Option<&Path>) -> Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(trusted.join("ca.crt"))?)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match own {
            Some(dir) => config.with_client_auth_cert(
                vec![CertificateDer::from_pem_file(dir.join("tls.crt"))?],
                PrivateKeyDer::from_pem_file(dir.join("tls.key"))?,
            )?,
            None => config.with_no_client_auth(),
        };
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect(port.ip().into(), connect(port).await?).await?;
        // fe2o3-amqp does SASL EXTERNAL only over TLS of its own, which would change the features
        // of the rustls under test. Proton's tests cover a real client's SASL.
        stream.write_all(SASL_EXTERNAL).await?;
        ensure!(stream.read_u64().await?.to_be_bytes() == SASL_EXTERNAL[..8], "no SASL header");
        for expected in [&b"EXTERNAL"[..], SASL_OK] {
            let mut frame = vec![0; stream.read_u32().await? as usize - 4];
            stream.read_exact(&mut frame).await?;
            ensure!(frame.ends_with(expected), "SASL answered {frame:?}");
        }
        let builder = Connection::builder().container_id("test");
        Self::begin(builder.open_with_stream(stream).await?).await
    }

    async fn begin(mut connection: ConnectionHandle<()>) -> Result<Self> {
        Ok(Self { session: Session::begin(&mut connection).await?, connection })
    }

    pub async fn sender(&mut self, address: &str) -> Result<Sender> {
        Ok(Sender::attach(&mut self.session, link_name(), address).await?)
    }

    pub async fn relay(&mut self) -> Result<Sender> {
        let builder = Sender::builder().name(link_name()).target(Target::default());
        Ok(builder.attach(&mut self.session).await?)
    }

    pub async fn receiver(&mut self, address: &str) -> Result<Receiver> {
        self.receiver_of(Source::builder().address(address).build(), CreditMode::Auto(200)).await
    }

    /// One that gets this much credit, and no more.
    pub async fn limited_receiver(&mut self, address: &str, credit: u32) -> Result<Receiver> {
        let source = Source::builder().address(address).build();
        let mut receiver = self.receiver_of(source, CreditMode::Manual).await?;
        receiver.set_credit(credit).await?;
        Ok(receiver)
    }

    pub async fn receiver_of(&mut self, source: Source, credit: CreditMode) -> Result<Receiver> {
        let builder = Receiver::builder().name(link_name()).source(source).credit_mode(credit);
        Ok(builder.attach(&mut self.session).await?)
    }

    /// Returns once this client's router knows of every receiver that `other` has attached so far,
    /// on addresses that it already sends to. Routes keep their order, so a later one proves it.
    pub async fn hear_from(&mut self, other: &mut Client) -> Result<()> {
        let address = format!("~{}", link_name());
        let mut receiver = other.receiver(&address).await?;
        pass(&mut self.sender(&address).await?, &mut receiver, 0).await
    }
}

pub async fn take(receiver: &mut Receiver) -> Result<u32> {
    let delivery: Delivery<u32> = receiver.recv().await?;
    receiver.accept(&delivery).await?;
    Ok(*delivery.body())
}

/// One message, which must be the receiver's next, and be accepted.
pub async fn pass(sender: &mut Sender, receiver: &mut Receiver, number: u32) -> Result<()> {
    let outcome = sender.send_batchable(number).await?;
    assert_eq!(take(receiver).await?, number);
    assert!(outcome.await?.is_accepted());
    Ok(())
}

/// Sends the numbers below `count` without waiting for each, and returns their outcomes.
pub async fn send_numbers(sender: &mut Sender, count: u32) -> Result<Vec<Outcome>> {
    let (mut pending, mut outcomes) = (Vec::new(), Vec::new());
    for number in 0..count {
        pending.push(sender.send_batchable(number).await?);
    }
    for outcome in pending {
        outcomes.push(outcome.await?);
    }
    Ok(outcomes)
}

pub async fn expect_numbers(receiver: &mut Receiver, numbers: std::ops::Range<u32>) -> Result<()> {
    for number in numbers {
        assert_eq!(take(receiver).await?, number);
    }
    Ok(())
}

pub async fn send_to(relay: &mut Sender, address: &str, number: u32) -> Result<Outcome> {
    let properties = Properties::builder().to(address).build();
    Ok(relay.send(Message::builder().properties(properties).value(number).build()).await?)
}
