//! libpq's parameters, from a URL and from the `PG*` variables.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use self::Takes::{Nothing, OneOf, Text, Whole};
use crate::Error;

enum Takes {
    Text,
    Whole,
    OneOf(&'static [&'static str]),
    /// With what to do in its place.
    Nothing(&'static str),
}

const FLAG: Takes = OneOf(&["0", "1"]);
const SSL_MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

/// Each with its variable, if it has one. Some take only values that ask for nothing.
const PARAMETERS: [(&str, &str, Takes); 38] = [
    ("host", "PGHOST", Text),
    ("hostaddr", "PGHOSTADDR", Text),
    ("port", "PGPORT", Text),
    ("dbname", "PGDATABASE", Text),
    ("user", "PGUSER", Text),
    ("password", "PGPASSWORD", Text),
    ("passfile", "PGPASSFILE", Text),
    ("options", "PGOPTIONS", Text),
    ("application_name", "PGAPPNAME", Text),
    ("fallback_application_name", "", Text),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Whole),
    ("keepalives", "", Whole),
    ("keepalives_idle", "", Whole),
    ("keepalives_interval", "", Whole),
    ("keepalives_count", "", Whole),
    ("tcp_user_timeout", "", Whole),
    ("sslmode", "PGSSLMODE", OneOf(&SSL_MODES)),
    ("sslrootcert", "PGSSLROOTCERT", Text),
    ("sslcrl", "PGSSLCRL", Text),
    ("sslcert", "PGSSLCERT", Text),
    ("sslkey", "PGSSLKEY", Text),
    ("sslcertmode", "PGSSLCERTMODE", OneOf(&["disable", "allow"])),
    ("sslsni", "PGSSLSNI", FLAG),
    ("sslnegotiation", "PGSSLNEGOTIATION", OneOf(&["postgres", "direct"])),
    (
        "ssl_min_protocol_version",
        "PGSSLMINPROTOCOLVERSION",
        OneOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
    ),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", OneOf(&["TLSv1.2", "TLSv1.3"])),
    ("channel_binding", "PGCHANNELBINDING", OneOf(&["disable", "prefer", "require"])),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", OneOf(&["any", "read-write", "primary"])),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", OneOf(&["disable", "random"])),
    ("gssencmode", "PGGSSENCMODE", OneOf(&["disable", "prefer"])),
    ("sslcompression", "", FLAG),
    ("client_encoding", "", OneOf(&["UTF8", "utf8", "UTF-8", "utf-8", "auto"])),
    ("service", "PGSERVICE", Nothing("write the service's parameters in the URL")),
    ("require_auth", "PGREQUIREAUTH", Nothing("channel_binding=require insists on SCRAM")),
    (
        "requirepeer",
        "PGREQUIREPEER",
        Nothing("let only the server write to the socket's directory"),
    ),
    ("sslpassword", "", Nothing("give sslkey a key that is not encrypted")),
    ("sslcrldir", "PGSSLCRLDIR", Nothing("put the lists in one file, and give it as sslcrl")),
    ("pgbouncer", "", Nothing("it marks a pooler in transaction mode, so use the direct URL")),
];

/// Those that are set, each with a value that it takes.
pub struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    pub fn read(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let (mut given, mut all) = (split(url.trim())?, BTreeMap::new());
        for (name, variable_name, takes) in &PARAMETERS {
            let inherited = || {
                let value =
                    Some(variable_name).filter(|it| !it.is_empty()).and_then(|it| variable(it));
                value.filter(|value| !value.is_empty()).map(|value| (variable_name, value))
            };
            if let Some((source, value)) =
                given.remove(*name).map(|it| (name, it)).or_else(inherited)
            {
                takes.check(&value).map_err(|rule| Error::Url(format!("{source} {rule}")))?;
                all.insert(*name, value);
            }
        }
        match given.into_keys().next() {
            Some(name) => {
                Err(Error::Url(format!("the parameter {name} is not supported; remove it")))
            }
            None => Ok(Self(all)),
        }
    }

    /// An empty value asks for the default.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// So does a number below 1.
    pub fn positive(&self, name: &str) -> Option<u32> {
        self.get(name)?.trim().parse().ok().filter(|number| *number > 0)
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or(Vec::new(), |list| list.split(',').collect())
    }
}

impl Takes {
    fn check(&self, value: &str) -> Result<(), String> {
        match self {
            Whole if value.trim().parse::<i32>().is_err() => Err("must be a whole number".into()),
            OneOf(values) if !values.contains(&value) => {
                Err(format!("must be one of {}", values.join(", ")))
            }
            Nothing(advice) => Err(format!("is not supported; {advice}")),
            _ => Ok(()),
        }
    }
}

/// The `url` crate can read no list of hosts, and would take a `+` for a space.
fn split(url: &str) -> Result<BTreeMap<String, String>, Error> {
    let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
    let rest = rest.ok_or_else(malformed)?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    // A `/` in the password has ended the host's part early.
    if database.contains('@') {
        return Err(malformed());
    }
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let servers: Option<(Vec<_>, Vec<_>)> = servers.split(',').map(host_and_port).collect();
    let (hosts, ports) = servers.ok_or_else(malformed)?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut given = BTreeMap::new();
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        given.insert(name.into(), decode(value)?);
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        let (name, value) = match (name, value) {
            ("ssl", "true") => ("sslmode".into(), "require".into()),
            _ => (decode(name)?, decode(value)?),
        };
        // After a `?` in the password, what looks like a name is a part of it.
        if query.contains('@') && PARAMETERS.iter().all(|(known, ..)| *known != name) {
            return Err(malformed());
        }
        given.insert(name, value);
    }
    Ok(given)
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Some(server.split_once(':').unwrap_or((server, "")));
    };
    let (host, rest) = bracketed.split_once(']')?;
    Some((host, if rest.is_empty() { rest } else { rest.strip_prefix(':')? }))
}

fn decode(text: &str) -> Result<String, Error> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(text).decode_utf8().ok();
    let decoded = decoded.filter(|it| !it.contains('\0') && text.split('%').skip(1).all(is_escape));
    decoded.map(String::from).ok_or_else(malformed)
}

fn malformed() -> Error {
    let form = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any `/`, `?` or `%` \
        in the password percent-encoded";
    Error::Url(form.into())
}
