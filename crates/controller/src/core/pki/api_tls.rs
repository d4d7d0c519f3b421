//! The API listener's certificate, which is replaced while the listener runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use selvedge_model::way::{API_PROTOCOL, DIRECT_API_PROTOCOL};
use selvedge_pki::{Authority, Request, Validity};
use tokio_rustls::TlsAcceptor;

use crate::core::StartError as Error;
use crate::core::hash;
use crate::core::pki::rollover::end_of;
use crate::core::reconcile::certificates::API_AUTHORITY;
use crate::core::state::State;
use crate::options::{Options, Tls};

pub struct ApiTls {
    origin: Tls,
    /// For a generated certificate, as is `lifetime`.
    hosts: Vec<String>,
    lifetime: Duration,
    served: ArcSwapOption<Served>,
}

/// What a new connection is shown.
pub struct Served {
    pub acceptor: TlsAcceptor,
    /// For connections that a hub has passed on, so that no hub takes another for the controller.
    pub behind_hub: TlsAcceptor,
    /// In PEM, the listener's own certificate first.
    pub chain: String,
    pub expires_at: Timestamp,
    /// The one that clients are told to trust. Absent if the chain rests on their systems' roots.
    pub root: Option<Root>,
    /// The fingerprints that nodes are to pin: the root's, and during a rollover the previous one's.
    pub pins: Option<String>,
    /// A hash of all that it was made from.
    inputs: String,
    made_at: Timestamp,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Root {
    pub pem: String,
    pub fingerprint: String,
}

impl ApiTls {
    pub fn new(options: &Options, hosts: Vec<String>, state: &State) -> Result<Self, Error> {
        let (origin, lifetime) = (options.tls.clone(), options.certificate_lifetime);
        let tls = Self { origin, hosts, lifetime, served: ArcSwapOption::empty() };
        tls.refresh(state, Timestamp::now())?;
        Ok(tls)
    }

    /// Absent for plain HTTP.
    pub fn served(&self) -> Option<Arc<Served>> {
        self.served.load_full()
    }

    pub fn root(&self) -> Option<Root> {
        self.served()?.root.clone()
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.origin, Tls::Generated)
    }

    /// Takes up changed files, a new root, or the passing of half the certificate's life. After an
    /// error, the last good certificate is still served. It may read files.
    pub fn refresh(&self, state: &State, now: Timestamp) -> Result<(), Error> {
        let old = self.served();
        let new = match &self.origin {
            Tls::Off => None,
            Tls::Generated => self.generate(state, old.as_deref(), now)?,
            Tls::Files { certificate, key, intermediate } => {
                read([certificate].into_iter().chain(intermediate), key, old.as_deref(), now)?
            }
        };
        let Some(new) = new else { return Ok(()) };
        if let Some(old) = old {
            tracing::info!(until = %new.expires_at, "the API has a new certificate");
            if !self.is_generated() && old.root.is_some() && old.root != new.root {
                tracing::warn!(
                    "the API's certificate no longer leads to the root that nodes pin; \
                     those that cannot connect any more need a new invite"
                );
            }
        }
        self.served.store(Some(Arc::new(new)));
        Ok(())
    }

    fn generate(
        &self,
        state: &State,
        old: Option<&Served>,
        now: Timestamp,
    ) -> Result<Option<Served>, Error> {
        let missing = || Error::Certificate(format!("the database lacks {API_AUTHORITY}"));
        let authority = state.authorities.get(API_AUTHORITY).ok_or_else(missing)?;
        let inputs = hash(&authority.trusted_roots().collect::<String>());
        // A negative age means that the clock has been set back.
        let is_young = |old: &Served| {
            Duration::try_from(now.duration_since(old.made_at))
                .is_ok_and(|age| age < self.lifetime / 2)
        };
        if old.is_some_and(|old| old.inputs == inputs && is_young(old)) {
            return Ok(None);
        }
        let leaf = Authority::from_pem(&authority.certificate, &authority.key)?.issue(Request {
            common_name: "selvedge-controller",
            node: None,
            hosts: &self.hosts,
            validity: Validity::starting(now.into(), self.lifetime),
        })?;
        // A node knows only a root's fingerprint, so the chain carries the roots. Retired ones are
        // among them: that makes nobody trust them, and lets in a node that was away all the while.
        let bridges = authority.predecessors.iter().map(|old| &*old.bridge);
        let old_roots = authority.predecessors.iter().map(|old| &*old.certificate);
        let chain =
            [&*leaf.certificate].into_iter().chain(bridges).chain(old_roots).chain([&*leaf.ca]);
        Served::new(chain.collect(), &leaf.key, authority.trusted_roots(), inputs, now).map(Some)
    }
}

/// A chain that ends in a self-signed certificate is pinned.
fn read<'a>(
    chain: impl Iterator<Item = &'a PathBuf>,
    key: &Path,
    old: Option<&Served>,
    now: Timestamp,
) -> Result<Option<Served>, Error> {
    let text = |path: &Path| match std::fs::read_to_string(path) {
        Ok(text) => Ok(format!("{}\n", text.trim_start_matches('\u{feff}'))),
        Err(cause) => Err(Error::File { path: path.into(), cause }),
    };
    let (chain, key) = (chain.map(|path| text(path)).collect::<Result<String, _>>()?, text(key)?);
    let inputs = hash(&format!("{chain}{key}"));
    if old.is_some_and(|old| old.inputs == inputs) {
        return Ok(None);
    }
    selvedge_pki::check_pair(&chain, &key)?;
    let root = selvedge_pki::root_of_chain(&chain)?;
    Served::new(chain, &key, root.as_deref().into_iter(), inputs, now).map(Some)
}

impl Served {
    fn new<'a>(
        chain: String,
        key: &str,
        roots: impl Iterator<Item = &'a str>,
        inputs: String,
        made_at: Timestamp,
    ) -> Result<Self, Error> {
        let roots = roots.map(Root::new).collect::<Result<Vec<_>, _>>()?;
        let pins: Vec<_> = roots.iter().map(|root| &*root.fingerprint).collect();
        Ok(Self {
            acceptor: acceptor(&chain, key, DIRECT_API_PROTOCOL)?,
            behind_hub: acceptor(&chain, key, API_PROTOCOL)?,
            expires_at: end_of(&chain),
            pins: Some(pins.join(" ")).filter(|pins| !pins.is_empty()),
            root: roots.into_iter().next(),
            chain,
            inputs,
            made_at,
        })
    }
}

impl Root {
    pub fn new(pem: &str) -> Result<Self, Error> {
        let fingerprint = selvedge_pki::fingerprint(&selvedge_pki::first_certificate(pem)?);
        Ok(Self { pem: pem.into(), fingerprint })
    }
}

fn acceptor(chain: &str, key: &str, protocol: &[u8]) -> Result<TlsAcceptor, Error> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![protocol.into(), b"http/1.1".into(), b"http/1.0".into()];
    Ok(Arc::new(config).into())
}
