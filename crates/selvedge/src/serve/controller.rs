//! `selvedge controller`

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use selvedge_controller::{Controller, Options, Tls};

use super::control_plane::ControlPlane;
use super::oidc::SingleSignOn;
use super::{DAY_SECONDS, Metrics};
use crate::{places, process};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    storage: Storage,
    /// The API's address [default: every address, port 51121]
    #[arg(long, env = "SELVEDGE_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where nodes reach this controller, for invites and the certificate; commas part several
    #[arg(long, env = "CONTROLLER_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,
    /// Serve HTTP without TLS, behind a proxy that adds it
    #[arg(long, env = "SELVEDGE_PLAIN_HTTP", value_parser = BoolishValueParser::new())]
    plain_http: bool,
    /// The API's certificate, in PEM [default: one that the controller makes]
    #[arg(long, env = "TLS_PATH_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, env = "TLS_PATH_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The rest of that certificate's chain
    #[arg(long, env = "TLS_PATH_INTERMEDIATE_CERT", value_name = "FILE", requires = "tls_cert")]
    tls_intermediate: Option<PathBuf>,
    /// The first admin's name [default: admin]
    #[arg(long, env = "OIDC_BOOTSTRAP_ADMIN_USERNAME", value_name = "NAME")]
    admin_username: Option<String>,
    /// The first admin's password, set again only when it changes; prefer the variable [default: generated, in admin.yaml]
    #[arg(
        long,
        env = "OIDC_BOOTSTRAP_ADMIN_PASSWORD",
        value_name = "TEXT",
        hide_env_values = true
    )]
    admin_password: Option<String>,
    /// The namespace in router configs, and of the hub's objects on Kubernetes [default: iofog, or the pod's]
    #[arg(long, env = "CONTROLLER_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The ports from which Services get their bridge port [default: 10024-65535]
    #[arg(long, env = "BRIDGE_PORTS_RANGE", value_name = "LOW-HIGH", value_parser = port_range)]
    bridge_ports: Option<RangeInclusive<u16>>,
    /// How long nodes' certificates last; they are renewed at half life [default: 365 days]
    #[arg(long, env = "SELVEDGE_CERTIFICATE_SECONDS", value_name = "N", value_parser = lifetime())]
    certificate_seconds: Option<u64>,
    /// How long a login's access token lasts [default: 900]
    #[arg(long, env = "AUTH_ACCESS_TOKEN_TTL_SECONDS", value_name = "N", value_parser = lifetime())]
    access_token_seconds: Option<u64>,
    /// How long a login's refresh token lasts [default: 3600]
    #[arg(long, env = "AUTH_REFRESH_TOKEN_TTL_SECONDS", value_name = "N", value_parser = lifetime())]
    refresh_token_seconds: Option<u64>,
    /// How long the certificates for `connect` last, and so how long it outlives the controller [default: 3600]
    #[arg(long, env = "SELVEDGE_CONNECT_SECONDS", value_name = "N", value_parser = clap::value_parser!(u64).range(4..=DAY_SECONDS))]
    connect_seconds: Option<u64>,
    #[command(flatten)]
    single_sign_on: SingleSignOn,
    #[command(flatten)]
    control_plane: ControlPlane,
    /// How long open connections may run on after SIGTERM
    #[arg(long, env = "SELVEDGE_DRAIN_SECONDS", value_name = "N", default_value_t = 10,
        value_parser = clap::value_parser!(u64).range(..=DAY_SECONDS))]
    drain_seconds: u64,
    #[command(flatten)]
    metrics: Metrics,
}

/// The flags that `selvedge restore` shares.
#[derive(clap::Args)]
pub struct Storage {
    /// Where the database, its key and admin.yaml are [default: ~/.local/share/selvedge/controller]
    #[arg(long, env = "SELVEDGE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A PostgreSQL database, which replicas may share: postgres://USER:PASSWORD@HOST/NAME. Prefer
    /// the variable [default: SQLite in DIR]
    // It is parsed later, because clap would quote the password in its error.
    #[arg(long, env = "SELVEDGE_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// The key that encrypts secrets in the database [default: DIR/master.key]
    #[arg(long, env = "SELVEDGE_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl Storage {
    pub fn options(self) -> anyhow::Result<Options> {
        Ok(Options {
            // An empty URL is refused: to fall back on SQLite would start a second fleet.
            database: self.database.map(|url| url.parse()).transpose()?,
            key_file: self.key_file,
            ..Options::new(places::controller_dir(self.data_dir)?)
        })
    }
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let defaults = self.storage.options()?;
        let tls = match (self.tls_cert.zip(self.tls_key), self.plain_http) {
            (Some(_), true) => anyhow::bail!("--plain-http contradicts --tls-cert; give only one"),
            (Some((certificate, key)), false) => {
                Tls::Files { certificate, key, intermediate: self.tls_intermediate }
            }
            (None, true) => Tls::Off,
            (None, false) => Tls::Generated,
        };
        let or = |seconds: Option<u64>, default| seconds.map_or(default, Duration::from_secs);
        let stop = process::become_server(super::KUBERNETES_LOG)?;
        let kubernetes = self.control_plane.kubernetes(self.namespace.clone()).await?;
        let in_cluster = kubernetes.as_ref().map(|found| found.cluster.namespace().to_owned());
        let options = Options {
            kubernetes,
            listen: self.listen.unwrap_or(defaults.listen),
            public_url: self.public_url,
            tls,
            admin_username: self.admin_username,
            admin_password: self.admin_password,
            namespace: self.namespace.or(in_cluster).unwrap_or(defaults.namespace),
            bridge_ports: self.bridge_ports.unwrap_or(defaults.bridge_ports),
            certificate_lifetime: or(self.certificate_seconds, defaults.certificate_lifetime),
            access_token_lifetime: or(self.access_token_seconds, defaults.access_token_lifetime),
            refresh_token_lifetime: or(self.refresh_token_seconds, defaults.refresh_token_lifetime),
            person_certificate_lifetime: or(
                self.connect_seconds,
                defaults.person_certificate_lifetime,
            ),
            oidc: self.single_sign_on.settings(),
            ..defaults
        };
        let controller = Controller::start(options).await?;
        let _watched = match self.metrics.metrics_listen {
            Some(address) => Some(controller.watch(address).await?),
            None => None,
        };
        selvedge_handover::notify_ready();
        controller.serve(stop, Duration::from_secs(self.drain_seconds)).await;
        Ok(())
    }
}

fn lifetime() -> RangedU64ValueParser {
    clap::value_parser!(u64).range(1..=3650 * DAY_SECONDS)
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let port = |text: &str| text.trim().parse().ok().filter(|&port: &u16| port > 0);
    text.split_once('-')
        .and_then(|(low, high)| Some(port(low)?..=port(high)?))
        .filter(|range| !range.is_empty())
        .ok_or("give two ports, the lower first, as in 10024-19999")
}
