//! How a controller is set up.

use std::net::{Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use selvedge_kube::Cluster;
use selvedge_kube::hub::Labels;
use selvedge_model::api::DEFAULT_PORT;
use selvedge_store::{Location, PostgresUrl};

pub(crate) const DATABASE_FILE: &str = "controller.db";
const KEY_FILE: &str = "master.key";

#[derive(Clone)]
pub struct Options {
    pub data_dir: PathBuf,
    /// `[::]` means every address of both families. Port 0 takes a free port.
    pub listen: SocketAddr,
    /// SQLite in the data directory if absent.
    pub database: Option<PostgresUrl>,
    /// The URLs by which nodes reach the controller, parted by commas. Their hosts go on the
    /// generated certificate.
    pub public_url: Option<String>,
    pub tls: Tls,
    /// The key that seals secrets; `master.key` in the data directory if absent.
    pub key_file: Option<PathBuf>,
    /// `admin` if absent.
    pub admin_username: Option<String>,
    /// Generated, and written to `admin.yaml`, if absent at the first start.
    pub admin_password: Option<String>,
    pub namespace: String,
    /// Present if the hubs are pods in `namespace`.
    pub kubernetes: Option<Kubernetes>,
    pub bridge_ports: RangeInclusive<u16>,
    /// Of leaves, which are renewed shortly before half of it has passed.
    pub certificate_lifetime: Duration,
    pub access_token_lifetime: Duration,
    pub refresh_token_lifetime: Duration,
    /// Of the certificates for `connect`.
    pub person_certificate_lifetime: Duration,
    pub oidc: Option<Oidc>,
}

/// Single sign-on by OpenID Connect.
#[derive(Clone)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Parted by spaces.
    pub scopes: Option<String>,
    pub user_claim: String,
    pub groups_claim: String,
    /// How long the provider's word holds.
    pub sign_in_lifetime: Duration,
}

#[derive(Clone)]
pub struct Kubernetes {
    pub cluster: Cluster,
    /// Where nodes reach the first hub, if not at the address of the Service `router`.
    pub router_host: Option<String>,
    pub has_standby: bool,
    /// The same for the standby, and the Service `router-standby`.
    pub standby_host: Option<String>,
    pub labels: Labels,
    /// A LoadBalancer Service that has no address after this long has failed.
    pub balancer_timeout: Duration,
}

#[derive(Clone, Debug, Default)]
pub enum Tls {
    /// A certificate from the controller's own CA.
    #[default]
    Generated,
    Files {
        certificate: PathBuf,
        key: PathBuf,
        intermediate: Option<PathBuf>,
    },
    Off,
}

impl Options {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            listen: (Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into(),
            database: None,
            public_url: None,
            tls: Tls::Generated,
            key_file: None,
            admin_username: None,
            admin_password: None,
            namespace: "iofog".into(),
            kubernetes: None,
            bridge_ports: 10024..=65535,
            certificate_lifetime: Duration::from_secs(365 * 24 * 3600),
            access_token_lifetime: Duration::from_secs(900),
            refresh_token_lifetime: Duration::from_secs(3600),
            person_certificate_lifetime: Duration::from_secs(3600),
            oidc: None,
        }
    }

    pub(crate) fn database_location(&self) -> Location {
        match &self.database {
            Some(url) => Location::Postgres(url.clone()),
            None => Location::Sqlite(self.data_dir.join(DATABASE_FILE)),
        }
    }

    pub(crate) fn key_path(&self) -> PathBuf {
        self.key_file.clone().unwrap_or_else(|| self.data_dir.join(KEY_FILE))
    }
}
