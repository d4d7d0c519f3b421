//! Starting and stopping a controller.

use std::fs::{DirBuilder, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use selvedge_model::api::ClientConfig;
use selvedge_model::fleet::Environment;
use selvedge_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::app::{App, Mode};
use crate::audit::Author;
use crate::auth::bootstrap;
use crate::auth::sessions::Sessions;
use crate::client_files::ClientFiles;
use crate::http::server;
use crate::http::tls::ApiTls;
use crate::http::urls::Urls;
use crate::ledger::Ledger;
use crate::presence::Presence;
use crate::reconcile::certificates::{API_AUTHORITY, authority};
use crate::replica::{self, Freshness, Peers};
use crate::state::State;
use crate::{Error, Kubernetes, Options, Tls, kubernetes, metrics, renewal, routes};

const LOCK_FILE: &str = "controller.lock";

/// A controller whose port is bound and whose `admin.yaml` is written.
pub struct Controller {
    app: Arc<App>,
    listener: TcpListener,
    address: SocketAddr,
    files: ClientFiles,
    kubernetes: Option<Kubernetes>,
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
        let ready_hub = kubernetes::prepare(options.kubernetes.as_ref(), &ledger.state()).await?;
        let prepared = ledger.write(Mode::Refresh, move |state| {
            ready_hub(state)?;
            if matches!(given.tls, Tls::Generated) {
                authority(state, API_AUTHORITY, Timestamp::now())?;
            }
            bootstrap::ensure(state, &given)
        });
        let session_key = Author::controller("start").behind(prepared).await?.value;
        let api_tls = ApiTls::new(&options, urls.hosts, &ledger.state())?;
        let app = Arc::new(App {
            spent_tokens: ledger.store.spent_tokens(),
            ledger,
            presence,
            peers,
            freshness: options.database.is_some().then(Freshness::default),
            sessions: Sessions::new(&session_key, &options)?,
            passwords: Default::default(),
            public_urls: urls.public,
            knows_its_url: urls.is_known,
            api_tls,
            renewal_wanted: Default::default(),
            started: Instant::now(),
            last_survey: Default::default(),
            traces: Default::default(),
            requests: Default::default(),
            stopping: CancellationToken::new(),
        });
        app.announce_urls().await?;
        let files = ClientFiles::write(&app, &options.data_dir, urls.local)?;
        tracing::info!(%address, public_url = %app.public_urls.join(","), "controller listening");
        Ok(Self { app, listener, address, files, kubernetes: options.kubernetes, _lock: lock })
    }

    /// Serves metrics and health there, for as long as the result is held.
    pub async fn watch(&self, address: SocketAddr) -> Result<selvedge_monitor::Serving, Error> {
        Ok(selvedge_monitor::serve(address, metrics::Watched(self.app.clone())).await?)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What `admin.yaml` holds.
    pub fn client_config(&self) -> &ClientConfig {
        &self.files.config
    }

    /// Binds a second, loopback port for the console, without TLS.
    pub fn local_console(&self, address: SocketAddr) -> Result<crate::LocalConsole, Error> {
        crate::LocalConsole::bind(self.app.clone(), address, &self.client_config().token)
    }

    /// Serves until `stop`, then gives requests in progress `drain` to finish.
    pub async fn serve(self, stop: CancellationToken, drain: Duration) {
        let app = self.app;
        let routes = replica::guard(routes::router(app.clone()), &app);
        let routes = metrics::count_requests(routes, &app);
        let serving =
            server::serve(self.listener, Some(&app.api_tls), routes, app.stopping.clone(), drain);
        let background = async {
            let upkeep =
                async { tokio::join!(renewal::keep_renewing(&app), self.files.keep_current(&app)) };
            stop.run_until_cancelled(upkeep).await;
            app.stopping.cancel();
        };
        let hub = async {
            if let Some(kubernetes) = &self.kubernetes {
                kubernetes.run(&app, &stop).await;
            }
        };
        replica::accompany(&app, async { tokio::join!(serving, background, hub) }).await;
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
        kubernetes: options.kubernetes.is_some(),
        ..Environment::default()
    };
    let state = State::load(store.load().await?, environment)?;
    Ok(Ledger::new(store, state, presence, options.certificate_lifetime))
}
