//! Starting and stopping a controller.

use std::fs::{DirBuilder, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use selvedge_model::api::{CLIENT_CONFIG_VERSION, ClientConfig};
use selvedge_model::fleet::Environment;
use selvedge_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::app::{App, Mode};
use crate::auth::bootstrap;
use crate::auth::users::Sessions;
use crate::http::server;
use crate::http::tls::ListenerTls;
use crate::http::urls::Urls;
use crate::ledger::Ledger;
use crate::presence::Presence;
use crate::reconcile::certificates::{API_AUTHORITY, authority};
use crate::replica::{self, Freshness, Peers};
use crate::state::State;
use crate::{Error, Options, Tls, routes};

const ADMIN_FILE: &str = "admin.yaml";
const CA_FILE: &str = "ca.crt";
const LOCK_FILE: &str = "controller.lock";

/// A controller whose port is bound and whose `admin.yaml` is written.
pub struct Controller {
    app: Arc<App>,
    listener: TcpListener,
    tls: Option<ListenerTls>,
    address: SocketAddr,
    client_config: ClientConfig,
    _lock: File,
}

impl Controller {
    pub async fn start(options: Options) -> Result<Self, Error> {
        if options.certificate_lifetime < Duration::from_secs(2) {
            return Err(Error::CertificateLifetime);
        }
        let lock = lock_directory(&options.data_dir)?;
        let cannot_listen = |cause| Error::Listen { address: options.listen, cause };
        let listener = server::bind(options.listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let urls = Urls::new(&options, address)?;

        let peers = Arc::new(Peers::new(&options));
        let presence = Arc::new(Presence::new(peers.clone()));
        let ledger = open_ledger(&options, presence.clone()).await?;
        let given = options.clone();
        let prepared = ledger.write(Mode::Refresh, move |state| {
            let is_generated = matches!(given.tls, Tls::Generated);
            let own = is_generated.then(|| authority(state, API_AUTHORITY, Timestamp::now()));
            Ok((bootstrap::ensure(state, &given)?, own.transpose()?))
        });
        let (admin, own_authority) = prepared.await?.value;
        let tls = match (&options.tls, own_authority) {
            (Tls::Files { certificate, key, intermediate }, _) => {
                Some(ListenerTls::from_files(certificate, key, intermediate.as_deref())?)
            }
            (_, Some(own)) => {
                Some(ListenerTls::generated(own, urls.hosts, options.certificate_lifetime)?)
            }
            (_, None) => None,
        };

        let root = tls.as_ref().and_then(|tls| tls.root.clone());
        let (username, password) = admin.login.unzip();
        let client_config = ClientConfig {
            version: CLIENT_CONFIG_VERSION,
            url: urls.local,
            ca: root.as_ref().map(|root| root.pem.clone()),
            token: admin.token,
            username,
            password,
        };
        let app = Arc::new(App {
            spent_tokens: ledger.store.spent_tokens(),
            ledger,
            presence,
            peers,
            freshness: options.database.is_some().then(Freshness::default),
            sessions: Sessions::new(&admin.session_key, &options)?,
            public_urls: urls.public,
            knows_its_url: urls.is_known,
            root,
            started: Instant::now(),
            stopping: CancellationToken::new(),
        });
        app.announce_urls().await?;
        if let (Tls::Generated, Some(root)) = (&options.tls, &client_config.ca) {
            // For curl, and for `selvedge login` on other machines.
            let path = options.data_dir.join(CA_FILE);
            if !holds(&path, root) {
                std::fs::write(&path, root).map_err(|cause| Error::File { path, cause })?;
            }
        }
        write_admin_file(&options.data_dir, &client_config)?;
        tracing::info!(%address, public_url = %app.public_urls.join(","), "controller listening");
        Ok(Self { app, listener, tls, address, client_config, _lock: lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What `admin.yaml` holds.
    pub fn client_config(&self) -> &ClientConfig {
        &self.client_config
    }

    /// Serves until `stop`, then gives requests in progress `drain` to finish.
    pub async fn serve(self, stop: CancellationToken, drain: Duration) {
        let app = self.app;
        let routes = replica::guard(routes::router(app.clone()), &app);
        let serving = server::serve(self.listener, self.tls, routes, app.stopping.clone(), drain);
        let background = async {
            stop.run_until_cancelled(app.keep_renewing()).await;
            app.stopping.cancel();
        };
        replica::accompany(&app, async { tokio::join!(serving, background) }).await;
        app.ledger.store.close().await;
    }
}

pub(crate) fn lock_directory(directory: &Path) -> Result<File, Error> {
    let unusable = |cause| Error::File { path: directory.into(), cause };
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unusable)?;
    let lock = File::create(directory.join(LOCK_FILE)).map_err(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(directory.into())),
        Err(TryLockError::Error(cause)) => Err(unusable(cause)),
    }
}

async fn open_ledger(options: &Options, presence: Arc<Presence>) -> Result<Ledger, Error> {
    let store = Store::open(&options.database_location(), &options.key_path()).await?;
    let environment = Environment {
        namespace: options.namespace.clone(),
        bridge_ports: options.bridge_ports.clone(),
        ..Environment::default()
    };
    let state = State::load(store.load().await?, environment)?;
    Ok(Ledger::new(store, state, presence, options.certificate_lifetime))
}

fn write_admin_file(directory: &Path, config: &ClientConfig) -> Result<(), Error> {
    let path = directory.join(ADMIN_FILE);
    serde_saphyr::to_string(config)
        .map_err(std::io::Error::other)
        .and_then(|yaml| match holds(&path, &yaml) {
            true => Ok(()),
            false => selvedge_store::write_private(&path, yaml.as_bytes()),
        })
        .map_err(|cause| Error::File { path, cause })
}

/// A restart that writes nothing works on a full disk.
fn holds(path: &Path, text: &str) -> bool {
    std::fs::read_to_string(path).is_ok_and(|held| held == text)
}
