//! TLS for links (1.3, mutual, with the protocol's ALPN name) and for AMQP clients, and errors that
//! say what to do.

use std::io::{self, BufRead};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, CommonState, ConnectionCommon, RootCertStore,
    ServerConfig,
};
use selvedge_link::{ALPN, Certified, Visitor};
use selvedge_model::node_plan::Credentials;
use selvedge_pki::PeerIdentity;

/// Long enough for a satellite link that stalls in the middle of a handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

const NO_ALPN: &str = "the peer does not offer the ALPN name selvedge/1; only Selvedge routers can link to this \
                       one, and skupper-router cannot";

#[derive(Debug)]
pub struct Profile {
    pub credentials: Credentials,
    pub(crate) peoples_roots: String,
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
    roots: Arc<RootCertStore>,
    /// For AMQP clients without and with certificates; made when the first one comes.
    for_clients: [OnceLock<Result<Arc<ServerConfig>, String>>; 2],
}

impl Profile {
    pub fn new(credentials: &Credentials) -> Result<Self, String> {
        Self::with_people(credentials, "")
    }

    /// Certificates from `peoples_roots` are accepted on links, and neither as servers nor for AMQP.
    pub(crate) fn with_people(
        credentials: &Credentials,
        peoples_roots: &str,
    ) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&credentials.ca, "the CA file")? {
            roots.add(certificate).map_err(|error| format!("the CA file: {error}"))?;
        }
        let chain = certificates(&credentials.certificate, "the certificate file")?;
        // The parser's own message could quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())
            .map_err(|_| "the key file holds no unencrypted PEM private key")?;
        let mut diallers = roots.clone();
        diallers.add_parsable_certificates(
            CertificateDer::pem_slice_iter(peoples_roots.as_bytes()).flatten(),
        );
        let roots = Arc::new(roots);
        let (client, server) =
            configs(roots.clone(), diallers.into(), chain, key).map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    "the private key does not match the certificate".to_owned()
                }
                other => other.to_string(),
            })?;
        Ok(Self {
            credentials: credentials.clone(),
            peoples_roots: peoples_roots.into(),
            client: Arc::new(client),
            server: Arc::new(server),
            roots,
            for_clients: Default::default(),
        })
    }

    /// Clients' libraries are not ours to choose, so TLS 1.2 will do, and no ALPN name is needed.
    pub fn for_clients(&self, mutual: bool) -> Result<Arc<ServerConfig>, String> {
        let build = || {
            let provider = Arc::new(aws_lc_rs::default_provider());
            let verifier = match mutual {
                true => WebPkiClientVerifier::builder_with_provider(
                    self.roots.clone(),
                    provider.clone(),
                )
                .build()
                .map_err(|error| error.to_string())?,
                false => WebPkiClientVerifier::no_client_auth(),
            };
            let mut config = ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .map_err(|error| error.to_string())?
                .with_client_cert_verifier(verifier)
                .with_cert_resolver(self.server.cert_resolver.clone());
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok(Arc::new(config))
        };
        self.for_clients[usize::from(mutual)].get_or_init(build).clone()
    }
}

/// Which node is at the other end of a finished handshake.
pub fn certified(connection: &CommonState) -> Result<Certified, String> {
    check_alpn(connection).and_then(|()| identify(connection))
}

/// The same for a node or a person, who has come from `from`.
pub(crate) fn certified_at(connection: &CommonState, from: IpAddr) -> Result<Certified, String> {
    let PeerIdentity { node, key, person } =
        check_alpn(connection).and_then(|()| peer(connection))?;
    let visitor =
        person.map(|person| Arc::new(Visitor { person: *person, from: from.to_canonical() }));
    Ok(Certified { node, key, visitor })
}

pub(crate) fn identify(connection: &CommonState) -> Result<Certified, String> {
    peer(connection).map(|identity| Certified::of_node(identity.node, identity.key))
}

fn check_alpn(connection: &CommonState) -> Result<(), String> {
    if connection.alpn_protocol() == Some(ALPN) { Ok(()) } else { Err(NO_ALPN.into()) }
}

fn peer(connection: &CommonState) -> Result<PeerIdentity, String> {
    let leaf = connection.peer_certificates().and_then(<[_]>::first);
    selvedge_pki::identify(leaf.ok_or("the peer sent no certificate")?).map_err(|it| it.to_string())
}

/// Delivers what was already decrypted, and then what `records` complete.
pub(crate) fn decrypt<Side>(
    connection: &mut ConnectionCommon<Side>,
    mut records: &[u8],
    mut deliver: impl FnMut(&[u8]),
) -> io::Result<()> {
    loop {
        let mut reader = connection.reader();
        while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
            let count = bytes.len();
            deliver(bytes);
            reader.consume(count);
        }
        if records.is_empty() || connection.read_tls(&mut records)? == 0 {
            return Ok(());
        }
        connection.process_new_packets().map_err(io::Error::other)?;
    }
}

pub(crate) fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

pub(crate) fn explain(error: &io::Error) -> String {
    use rustls::Error::{AlertReceived, InvalidCertificate, NoApplicationProtocol};
    let advice = match cause(error) {
        Some(NoApplicationProtocol | AlertReceived(AlertDescription::NoApplicationProtocol)) => {
            return NO_ALPN.into();
        }
        Some(InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
            "check this node's clock"
        }
        Some(InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
            "check this node's clock, and that the peer's certificate is being renewed"
        }
        Some(AlertReceived(AlertDescription::CertificateExpired)) => {
            "check the peer's clock and this node's certificate"
        }
        Some(InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => {
            "dial a name that the certificate has, or change the upstream's host"
        }
        Some(
            InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)
            | AlertReceived(AlertDescription::UnknownCA | AlertDescription::DecryptError),
        ) => "both routers need certificates from the same CA",
        _ => return error.to_string(),
    };
    format!("{error}; {advice}")
}

fn certificates(pem: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    parsed
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("{file} holds no whole PEM certificate"))
}

/// Sessions are never resumed, so each link proves a current key.
fn configs(
    roots: Arc<RootCertStore>,
    diallers: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<(ClientConfig, ServerConfig), rustls::Error> {
    // Only ring has AES-GCM for processors with VAES and no AVX-512, and it is twice as fast there.
    use rustls::crypto::ring::cipher_suite::{
        TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256,
    };
    let cipher_suites =
        vec![TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256];
    let provider = Arc::new(CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() });

    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain.clone(), key.clone_key())?;
    client.alpn_protocols = vec![ALPN.to_vec()];
    client.resumption = rustls::client::Resumption::disabled();

    let verifier = WebPkiClientVerifier::builder_with_provider(diallers, provider.clone()).build();
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(
            verifier.map_err(|error| rustls::Error::General(error.to_string()))?,
        )
        .with_single_cert(chain, key)?;
    server.alpn_protocols = vec![ALPN.to_vec()];
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    Ok((client, server))
}
