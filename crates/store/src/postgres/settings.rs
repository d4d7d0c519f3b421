//! What the parameters ask for, with libpq's defaults.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::parameters::Parameters;
use super::tls::Tls;
use crate::Error;
use crate::connection::PROMPT;

const DEFAULT_PORT: u16 = 5432;
/// Where the libpq of Debian and of Red Hat looks.
pub const DEFAULT_SOCKETS: &str = "/var/run/postgresql";

pub struct Settings {
    pub hosts: Vec<Host>,
    pub database: String,
    /// All that is the same for each host.
    pub config: Config,
    pub passfile: Option<PathBuf>,
    /// For each address.
    pub timeout: Duration,
    pub tls: Tls,
}

pub struct Host {
    /// A name, an address, or the directory of a socket.
    pub name: String,
    /// Spares looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub is_local: bool,
}

impl Settings {
    pub fn read(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let given = Parameters::read(url, &variable)?;
        let home = variable("HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let user = given.get("user").map(String::from).or_else(|| whoami::username().ok());
        let user =
            user.ok_or_else(|| invalid("it names no user, and this process's has no name"))?;
        let database = given.get("dbname").unwrap_or(&user).to_owned();
        let passfile = given.get("passfile").map(PathBuf::from);
        Ok(Self {
            hosts: hosts(&given)?,
            config: config(&given, &user, &database),
            database,
            passfile: passfile.or(home.as_ref().map(|home| home.join(".pgpass"))),
            timeout: seconds(&given, "connect_timeout").unwrap_or(PROMPT),
            tls: Tls::read(&given, home.as_deref())?,
        })
    }
}

impl Host {
    pub fn socket_directory(&self) -> Option<&Path> {
        (self.address.is_none() && self.name.starts_with('/')).then(|| Path::new(&self.name))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket_directory() {
            Some(_) => f.write_str(&self.name),
            None if self.name.contains(':') => write!(f, "[{}]:{}", self.name, self.port),
            None => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

fn hosts(given: &Parameters) -> Result<Vec<Host>, Error> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|name| given.list(name));
    let count = names.len().max(addresses.len()).max(1);
    if [&names, &addresses].iter().any(|list| ![0, count].contains(&list.len())) {
        return Err(invalid("host and hostaddr must list equally many"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(invalid("port must list one port, or one for each host"));
    }
    let host = |index: usize| {
        let entry = |list: &[&str]| {
            list.get(index).or(list.first()).filter(|it| !it.is_empty()).map(|it| it.to_string())
        };
        let address = entry(&addresses).map(|it| it.parse::<IpAddr>()).transpose();
        let address = address.map_err(|_| invalid("hostaddr must be an IP address"))?;
        let port = entry(&ports).map_or(Some(DEFAULT_PORT), |it| it.parse().ok());
        let port = port.filter(|port| *port > 0);
        let port = port.ok_or_else(|| invalid("port must be a number from 1 to 65535"))?;
        let name = entry(&names).or(entry(&addresses)).unwrap_or(DEFAULT_SOCKETS.into());
        if name.starts_with('@') {
            return Err(invalid("host cannot be an abstract socket; give a socket's directory"));
        }
        let is_local = match address.or(name.parse().ok()) {
            Some(address) => address.to_canonical().is_loopback(),
            None => name.starts_with('/') || name.eq_ignore_ascii_case("localhost"),
        };
        Ok(Host { name, address, port, is_local })
    };
    (0..count).map(host).collect()
}

fn config(given: &Parameters, user: &str, database: &str) -> Config {
    let mut config = Config::new();
    let name = given.get("application_name").or(given.get("fallback_application_name"));
    config.user(user).dbname(database).application_name(name.unwrap_or("selvedge"));
    config.keepalives(given.get("keepalives").is_none_or(|it| it.trim().parse() != Ok(0)));
    config.channel_binding(match given.get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    if given.get("sslnegotiation") == Some("direct") {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    if let Some(password) = given.get("password") {
        config.password(password);
    }
    if let Some(options) = given.get("options") {
        config.options(options);
    }
    if let Some(idle) = seconds(given, "keepalives_idle") {
        config.keepalives_idle(idle);
    }
    if let Some(interval) = seconds(given, "keepalives_interval") {
        config.keepalives_interval(interval);
    }
    if let Some(count) = given.positive("keepalives_count") {
        config.keepalives_retries(count);
    }
    if let Some(milliseconds) = given.positive("tcp_user_timeout") {
        config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    config
}

fn seconds(given: &Parameters, name: &str) -> Option<Duration> {
    given.positive(name).map(|seconds| Duration::from_secs(seconds.into()))
}

pub fn invalid(rule: &str) -> Error {
    Error::Url(rule.into())
}
