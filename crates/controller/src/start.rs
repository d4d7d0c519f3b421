//! Starting and stopping a controller.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use selvedge_model::api::ClientConfig;
use selvedge_model::fleet::Environment;
use selvedge_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::api::app::App;
use crate::api::auth::oidc::Provider;
use crate::api::http::server;
use crate::api::http::urls::Urls;
use crate::api::{self, metrics};
use crate::client_files::ClientFiles;
use crate::core::accounts::sessions::Sessions;
use crate::core::accounts::{bootstrap, visits};
use crate::core::audit::Author;
use crate::core::connections::ConnectionRecord;
use crate::core::controller_urls::OwnUrls;
use crate::core::ledger::{Ledger, Mode};
use crate::core::peers::Peers;
use crate::core::pki::api_tls::ApiTls;
use crate::core::pki::renewal;
use crate::core::reconcile::certificates::{API_AUTHORITY, PEOPLE_AUTHORITY, authority};
use crate::core::state::State;
use crate::directory::Directory;
use crate::health::operations::Operations;
use crate::health::presence::Presence;
use crate::health::survey::Surveyor;
use crate::health::trace::Traces;
use crate::{Error, Kubernetes, Options, Tls, acme, iofog, kubernetes, replica};

/// A controller whose port is bound and whose `admin.yaml` is written.
pub struct Controller {
    app: Arc<App>,
    routes: axum::Router,
    listener: TcpListener,
    address: SocketAddr,
    files: ClientFiles,
    kubernetes: Option<Kubernetes>,
    _directory: Directory,
}

impl Controller {
    pub async fn start(options: Options) -> Result<Self, Error> {
        if options.certificate_lifetime < Duration::from_secs(2) {
            return Err(Error::CertificateLifetime);
        }
        let directory = Directory::lock(&options)?;
        directory.check_sqlite_is_current()?;
        let cannot_listen = |cause| Error::Listen { address: options.listen, cause };
        let listener = server::bind(options.listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let urls = Urls::new(&options, address)?;

        let peers = Arc::new(Peers::new(&options.namespace));
        let presence = Arc::new(Presence::new(peers.clone()));
        let ledger = Arc::new(open_ledger(&options, presence.clone()).await?);
        if ledger.state().version.revision == 0 {
            directory.check_may_begin_fleet()?;
        }
        directory.note_database()?;
        let (given, sign_in_url) = (options.clone(), urls.public[0].clone());
        let ready_hub = kubernetes::prepare(options.kubernetes.as_ref(), &ledger.state()).await?;
        let prepared = ledger.write(Mode::Refresh, move |state: &mut State| {
            state.migrate();
            ready_hub(state)?;
            if matches!(given.tls, Tls::Generated) {
                authority(state, API_AUTHORITY, Timestamp::now())?;
            }
            authority(state, PEOPLE_AUTHORITY, Timestamp::now())?;
            visits::announce(state, sign_in_url);
            bootstrap::ensure(state, &given)
        });
        let session_key = Author::controller("start").behind(prepared).await?.value;
        let mut hosts = urls.hosts;
        if options.kubernetes.is_some() {
            hosts.push(
                ledger.state().fleet.environment().in_cluster(selvedge_kube::hub::CONTROLLER),
            );
        }
        let api_tls = Arc::new(ApiTls::new(&options, hosts, &ledger.state())?);
        let app = Arc::new(App {
            spent_tokens: ledger.store.spent_tokens(),
            connections: ConnectionRecord::new(ledger.store.connections()),
            person_certificate_lifetime: options.person_certificate_lifetime,
            provider: options.oidc.clone().map(|it| Provider::new(it, &session_key)).transpose()?,
            surveyor: Surveyor {
                ledger: ledger.clone(),
                presence: presence.clone(),
                api_tls: api_tls.clone(),
                last: Default::default(),
            },
            operations: Operations::new(presence.clone(), peers.clone()),
            traces: Traces::new(presence.clone(), peers.clone()),
            ledger,
            presence,
            peers,
            sessions: Sessions::new(&session_key, &options)?,
            passwords: Default::default(),
            urls: OwnUrls { public: urls.public, is_known: urls.is_known, listener: urls.listener },
            api_tls,
            renewal_wanted: Default::default(),
            started: Instant::now(),
            requests: Default::default(),
            stopping: CancellationToken::new(),
        });
        app.urls.announce(&app.ledger).await?;
        let files = ClientFiles::write(&app, &options.data_dir, urls.local)?;
        tracing::info!(%address, public_url = %app.urls.public.join(","), "controller listening");
        let routes = api::router(&app, iofog::routes());
        Ok(Self {
            app,
            routes,
            listener,
            address,
            files,
            kubernetes: options.kubernetes,
            _directory: directory,
        })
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
        crate::LocalConsole::bind(
            self.routes.clone(),
            self.app.stopping.clone(),
            address,
            &self.client_config().token,
        )
    }

    /// Serves until `stop`, then gives requests in progress `drain` to finish.
    pub async fn serve(self, stop: CancellationToken, drain: Duration) {
        let app = self.app;
        let routes = replica::guard(self.routes, &app);
        let routes = metrics::count_requests(routes, &app);
        let serving = server::serve(self.listener, Some(&app), routes, app.stopping.clone(), drain);
        let background = async {
            let upkeep = async {
                tokio::join!(
                    renewal::keep_renewing(&app.ledger, &app.renewal_wanted),
                    acme::keep_issuing(&app.ledger, &app.presence),
                    self.files.keep_current(&app)
                )
            };
            stop.run_until_cancelled(upkeep).await;
            app.stopping.cancel();
        };
        let hub = async {
            if let Some(kubernetes) = &self.kubernetes {
                kubernetes.run(&app, &stop).await;
            }
        };
        replica::accompany(&app, async { tokio::join!(serving, background, hub) }).await;
        app.connections.store.close().await;
        app.ledger.store.close().await;
    }
}

/// What `/openapi.json` answers.
pub fn openapi() -> serde_json::Value {
    api::document(iofog::routes())
}

async fn open_ledger(options: &Options, presence: Arc<Presence>) -> Result<Ledger, Error> {
    let store = Store::open(&options.database_location(), &options.key_path()).await?;
    let environment = Environment {
        namespace: options.namespace.clone(),
        bridge_ports: options.bridge_ports.clone(),
        kubernetes: options.kubernetes.is_some(),
    };
    let state = State::load(store.load().await?, environment)?;
    Ok(Ledger::new(store, state, presence, options.certificate_lifetime))
}
