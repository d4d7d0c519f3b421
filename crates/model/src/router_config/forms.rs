//! Reading a router config in either form, and writing the array of pairs.

use serde_json::{Map, Value, json};

use super::{PortRole, RouterConfig};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Each kind of pair, and where its entries sit in the object form. In skupper-router's order.
const NAMED: [(&str, &str); 10] = [
    ("sslProfile", "/sslProfiles"),
    ("connector", "/connectors"),
    ("listener", "/listeners"),
    ("address", "/addresses"),
    ("tcpConnector", "/bridges/tcpConnectors"),
    ("tcpListener", "/bridges/tcpListeners"),
    ("proxyConnector", "/bridges/proxyConnectors"),
    ("udpConnector", "/bridges/udpConnectors"),
    ("udpListener", "/bridges/udpListeners"),
    ("log", "/logConfig"),
];

/// skupper-router's kinds that restrict its clients. Skipping one would let in whom it keeps out.
const RESTRICTIONS: [&str; 2] = ["policy", "vhost"];
/// The attributes without which a port is more open.
const GUARDS: [&str; 6] =
    ["host", "http", "sslProfile", "authenticatePeer", "saslMechanisms", "proxyProtocol"];

impl RouterConfig {
    /// Reads the object form or the array of pairs. Attributes that only skupper-router acts on are
    /// ignored, and `warn` hears of each such entry.
    pub fn from_json(text: &str, warn: impl FnMut(String)) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        let object = match serde_json::from_str(text)
            .map_err(|error| ConfigError(format!("not JSON: {error}")))?
        {
            Value::Array(pairs) => object_form(pairs, warn)?,
            object => object,
        };
        refuse_tls_bridges(&object)?;
        refuse_lost_guards(&object)?;
        let config: Self = serde_path_to_error::deserialize(object)
            .map_err(|error| ConfigError(error.to_string()))?;
        config.check_health_ports()?;
        Ok(config)
    }

    fn check_health_ports(&self) -> Result<(), ConfigError> {
        for (name, listener) in self.listeners.iter().filter(|(_, listener)| listener.http) {
            let is_guarded = listener.ssl_profile.is_some() || listener.authenticate_peer;
            if is_guarded || listener.role != PortRole::Normal {
                return Err(ConfigError(format!(
                    "listener {name:?} has http, which makes it a plain health port; remove http, or its role, sslProfile and authenticatePeer"
                )));
            }
        }
        Ok(())
    }

    /// The form that `skrouterd.json` holds.
    pub fn to_pairs(&self) -> Value {
        let object = json!(self);
        let mut pairs = vec![json!(["router", self.metadata])];
        for (kind, pointer) in NAMED {
            let entries = object
                .pointer(pointer)
                .and_then(Value::as_object)
                .into_iter()
                .flat_map(Map::values);
            pairs.extend(entries.map(|entry| json!([kind, entry])));
        }
        pairs.extend(self.site_config.iter().map(|site| json!(["site", site])));
        Value::Array(pairs)
    }
}

fn object_form(pairs: Vec<Value>, mut warn: impl FnMut(String)) -> Result<Value, ConfigError> {
    let mut object = json!({
        "sslProfiles": {}, "connectors": {}, "listeners": {}, "addresses": {}, "logConfig": {},
        "bridges": {
            "tcpConnectors": {}, "tcpListeners": {}, "proxyConnectors": {},
            "udpConnectors": {}, "udpListeners": {},
        },
    });
    for (index, pair) in pairs.into_iter().enumerate() {
        let number = index + 1;
        let (kind, entry): (String, Map<String, Value>) =
            serde_json::from_value(pair).map_err(|_| {
                ConfigError(format!("entry {number} is not a pair such as [\"listener\", {{…}}]"))
            })?;
        match kind.as_str() {
            "router" => object["metadata"] = entry.into(),
            "site" => object["siteConfig"] = entry.into(),
            _ => {
                let pointer =
                    NAMED.iter().find(|(known, _)| *known == kind).map(|(_, pointer)| *pointer);
                let Some(section) =
                    pointer.and_then(|pointer| object.pointer_mut(pointer)?.as_object_mut())
                else {
                    warn(skip(number, &kind)?);
                    continue;
                };
                let name = entry_name(&kind, &entry).unwrap_or_else(|| format!("{kind}-{number}"));
                if section.insert(name.clone(), entry.into()).is_some() {
                    return Err(ConfigError(format!(
                        "entry {number} repeats the {kind} {name:?}; rename one of them"
                    )));
                }
            }
        }
    }
    if object.get("metadata").is_none() {
        return Err(ConfigError(
            "there is no \"router\" entry; add one with an id and a mode".into(),
        ));
    }
    Ok(object)
}

/// The warning for an entry of another kind, unless that is a slip or a restriction.
fn skip(number: usize, kind: &str) -> Result<String, ConfigError> {
    let entry = format!("entry {number} is a {kind:?}");
    let mut known = NAMED.iter().map(|(known, _)| *known).chain(["router", "site"]);
    if let Some(meant) = known.find(|known| is_near(kind, known)) {
        Err(ConfigError(format!("{entry}; write {meant:?}")))
    } else if RESTRICTIONS.iter().any(|restriction| is_near(kind, restriction)) {
        Err(ConfigError(format!(
            "{entry}, which this router cannot enforce; remove it, and restrict clients in policy.json"
        )))
    } else {
        Ok(format!("{entry}, which this router does not act on; it is skipped"))
    }
}

fn is_near(word: &str, known: &str) -> bool {
    // The lengths come first, so that a huge word costs nothing.
    word.len().abs_diff(known.len()) <= 1
        && strsim::osa_distance(&word.to_ascii_lowercase(), &known.to_ascii_lowercase()) <= 1
}

/// Unknown attributes are ignored, but not where that would leave a port open.
fn refuse_lost_guards(object: &Value) -> Result<(), ConfigError> {
    let sections = NAMED.iter().filter(|(_, at)| *at == "/listeners" || at.starts_with("/bridges"));
    let entries = sections.filter_map(|(_, at)| object.pointer(at)?.as_object()).flatten();
    for (name, entry) in entries {
        for (key, value) in entry.as_object().into_iter().flatten() {
            // `cost` is an attribute of skupper-router's, and no slip for `host`.
            let meant = GUARDS.iter().find(|it| key != *it && key != "cost" && is_near(key, it));
            if let Some(meant) = meant {
                return Err(ConfigError(format!("{name:?} has {key:?}; write {meant:?}")));
            }
            let wants_tls = ["requireSsl", "requireEncryption"].contains(&key.as_str());
            if wants_tls && *value != false && entry["sslProfile"].is_null() {
                return Err(ConfigError(format!("{name:?} has {key}; give it an sslProfile")));
            }
        }
    }
    Ok(())
}

/// Ignoring this attribute, as others are, would leave plain TCP where TLS was asked for.
fn refuse_tls_bridges(object: &Value) -> Result<(), ConfigError> {
    let sections =
        object.get("bridges").and_then(Value::as_object).into_iter().flat_map(Map::values);
    let mut bridges = sections.filter_map(Value::as_object).flatten();
    match bridges
        .find(|(_, bridge)| bridge["sslProfile"].as_str().is_some_and(|name| !name.is_empty()))
    {
        Some((name, _)) => Err(ConfigError(format!(
            "bridge {name:?} has an sslProfile, but bridges are plain TCP; remove it, and let the client and the backend do TLS"
        ))),
        None => Ok(()),
    }
}

fn entry_name(kind: &str, entry: &Map<String, Value>) -> Option<String> {
    let field = match kind {
        "address" => "prefix",
        "log" => "module",
        _ => "name",
    };
    entry.get(field)?.as_str().filter(|name| !name.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECT: &str = r#"{
        "metadata": {"id": "hub", "mode": "interior", "helloMaxAgeSeconds": "3"},
        "siteConfig": {"name": "hub", "namespace": "iofog", "platform": "edgelet", "version": "iofog"},
        "addresses": {"mc": {"prefix": "mc", "distribution": "multicast"}},
        "sslProfiles": {"site": {"name": "site", "caCertFile": "ca.crt"}},
        "listeners": {"edge": {"name": "edge", "host": "::1", "port": "45671", "role": "edge", "sslProfile": "site"}},
        "connectors": {"up": {"name": "up", "role": "inter-router", "host": "localhost", "port": 55671, "cost": "4"}},
        "bridges": {"tcpListeners": {"a": {"name": "a", "port": "10024", "address": "meter", "siteId": "old"}}}
    }"#;

    #[test]
    fn both_forms_say_the_same() {
        let config = RouterConfig::from_json(OBJECT, drop).unwrap();
        assert_eq!((config.listeners["edge"].port, config.connectors["up"].cost), (45671, Some(4)));
        let pairs = config.to_pairs();
        assert_eq!(
            pairs[0],
            json!(["router", {"id": "hub", "mode": "interior", "helloMaxAgeSeconds": "3"}])
        );
        assert_eq!(RouterConfig::from_json(&format!("\u{feff}{pairs}\r\n"), drop), Ok(config));
    }

    #[test]
    fn what_cannot_be_honoured_is_skipped_only_if_that_opens_nothing() {
        let read = |entry: &str| {
            let mut warnings = Vec::new();
            let text = format!(r#"[["router", {{"id": "r", "mode": "edge"}}], {entry}]"#);
            RouterConfig::from_json(&text, |warning| warnings.push(warning)).map(|_| warnings)
        };
        assert!(read(r#"["network", {}]"#).unwrap()[0].contains("entry 2 is a \"network\""));
        assert_eq!(read(r#"["listener", {"port": 1, "cost": 1, "healthz": true}]"#), Ok(vec![]));
        for (entry, advice) in [
            (r#"["vhost", {}]"#, "policy.json"),
            (r#"["tcpListener", {"port": 1, "address": "a", "hots": "::1"}]"#, "write \"host"),
            (r#"["listener", {"port": 1, "authenticatepeer": true}]"#, "authenticatePeer"),
            (r#"["listener", {"port": 1, "requireSsl": true}]"#, "sslProfile"),
            (r#"["listener", {"port": 1, "http": true, "sslProfile": "s"}]"#, "health port"),
        ] {
            assert!(read(entry).unwrap_err().0.contains(advice), "{entry}");
        }
    }

    #[test]
    fn errors_name_the_place() {
        let error = |text: &str| RouterConfig::from_json(text, drop).unwrap_err().to_string();
        assert!(
            error(&OBJECT.replace("10024", "70000"))
                .starts_with("bridges.tcpListeners.a.port: \"70000\"")
        );
        assert!(error(r#"[["lisener", {}]]"#).starts_with("entry 1 is a \"lisener\""));
        assert!(error(&OBJECT.replace("siteId", "sslProfile")).contains("bridges are plain TCP"));
        assert!(error("[]").contains("no \"router\" entry"));
        assert!(error("{\n,").contains("line 2"));
    }
}
