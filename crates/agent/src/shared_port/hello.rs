//! What a TLS client asks for. rustls parses its hello, and the bytes stay in the socket for
//! whoever gets it next.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;

use rustls::server::Acceptor;
use selvedge_model::way::API_PROTOCOL;
use selvedge_router::ALPN;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// One whole record. A hello with a post-quantum key share has 1.5 to 2.2 KiB.
pub const MAX_HELLO: usize = 5 + 16 * 1024;
const HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Debug, PartialEq, Eq)]
pub enum Wish {
    Link,
    Controller,
    /// Any other client, with the host that it names. One that dials an address names none.
    Web(String),
}

#[derive(Default)]
struct Reader {
    acceptor: Acceptor,
    taken: usize,
}

pub async fn read(socket: &TcpStream) -> io::Result<Wish> {
    let mut reader = Reader::default();
    loop {
        let ready = socket.ready(Interest::READABLE).await?;
        let look = || {
            let mut buffer = [MaybeUninit::uninit(); MAX_HELLO];
            let ((bytes, _), _) =
                rustix::net::recv(socket, &mut buffer, rustix::net::RecvFlags::PEEK)?;
            reader.read(bytes)?.ok_or(ErrorKind::WouldBlock.into())
        };
        match socket.try_io(Interest::READABLE, look) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) if ready.is_read_closed() => return Err(ErrorKind::UnexpectedEof.into()),
            Err(_) => {}
            Ok(wish) => return Ok(wish),
        }
    }
}

impl Reader {
    /// `all` is what has come so far, from its first byte. `None` asks for more.
    fn read(&mut self, all: &[u8]) -> io::Result<Option<Wish>> {
        if all.first().is_some_and(|first| *first != HANDSHAKE_RECORD) {
            return Err(io::Error::other("it does not speak TLS"));
        }
        while let Some(mut new @ [_, ..]) = all.get(self.taken..) {
            match self.acceptor.read_tls(&mut new)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => self.taken += count,
            }
            let accepted = self.acceptor.accept().map_err(|(error, _)| io::Error::other(error))?;
            let Some(accepted) = accepted else { continue };
            let hello = accepted.client_hello();
            let offers = |name| hello.alpn().into_iter().flatten().any(|it| it == name);
            return Ok(Some(match (offers(ALPN), offers(API_PROTOCOL)) {
                (true, _) => Wish::Link,
                (_, true) => Wish::Controller,
                _ => Wish::Web(hello.server_name().unwrap_or_default().into()),
            }));
        }
        match all.len() < MAX_HELLO {
            true => Ok(None),
            false => Err(io::Error::other("its hello is too long")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn hello(protocols: &[&[u8]], record: Option<usize>) -> Vec<u8> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut config =
            builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
        config.max_fragment_size = record;
        let mut client =
            ClientConnection::new(config.into(), "hub.test".try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        while client.write_tls(&mut bytes).unwrap() > 0 {}
        bytes
    }

    /// In pieces of random sizes.
    fn read(bytes: &[u8], random: &mut fastrand::Rng) -> io::Result<Option<Wish>> {
        let (mut reader, mut end) = (Reader::default(), 0);
        let (bytes, most) = (&bytes[..bytes.len().min(MAX_HELLO)], 1 << random.usize(..12));
        while end < bytes.len() {
            end = bytes.len().min(end + random.usize(1..=most));
            if let Some(wish) = reader.read(&bytes[..end])? {
                return Ok(Some(wish));
            }
        }
        Ok(None)
    }

    #[test]
    fn a_hello_is_read_however_it_is_cut_into_records_and_segments() {
        let mut random = fastrand::Rng::with_seed(1);
        for record in [None, Some(32), Some(600)].repeat(10) {
            let mut wish = |protocols| read(&hello(protocols, record), &mut random).unwrap();
            assert_eq!(wish(&[ALPN]), Some(Wish::Link));
            assert_eq!(wish(&[API_PROTOCOL, b"http/1.1"]), Some(Wish::Controller));
            assert_eq!(wish(&[b"h2"]), Some(Wish::Web("hub.test".into())));
            assert_eq!(wish(&[]), Some(Wish::Web("hub.test".into())));
        }
    }

    #[test]
    fn damaged_and_endless_hellos_get_a_verdict_within_the_limit() {
        let (mut random, whole) = (fastrand::Rng::with_seed(2), hello(&[b"h2"], Some(100)));
        let mut refused = 0;
        for _ in 0..2000 {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..8) {
                bytes[random.usize(..300)] = random.u8(..);
            }
            bytes.resize(MAX_HELLO, random.u8(..));
            let verdict = read(&bytes, &mut random);
            assert!(matches!(verdict, Err(_) | Ok(Some(Wish::Web(_)))), "{verdict:?}");
            refused += usize::from(verdict.is_err());
        }
        assert!(refused > 500, "{refused}");
        let long = [b"x".repeat(200).as_slice(); 100].map(|it| it.to_vec());
        let long = hello(&long.each_ref().map(Vec::as_slice), None);
        assert!(read(&long, &mut random).unwrap_err().to_string().contains("too long"));
    }
}
