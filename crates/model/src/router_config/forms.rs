//! Reading a router config in either form, and writing the array of pairs.

use serde_json::{Map, Value, json};

use super::RouterConfig;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Each kind of pair, and where its entries sit in the object form. In skupper-router's order.
const NAMED: [(&str, &str); 7] = [
    ("sslProfile", "/sslProfiles"),
    ("connector", "/connectors"),
    ("listener", "/listeners"),
    ("address", "/addresses"),
    ("tcpConnector", "/bridges/tcpConnectors"),
    ("tcpListener", "/bridges/tcpListeners"),
    ("log", "/logConfig"),
];

impl RouterConfig {
    /// Reads the object form or the array of pairs. Attributes that only skupper-router acts on are ignored.
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        let object = match serde_json::from_str(text)
            .map_err(|error| ConfigError(format!("not JSON: {error}")))?
        {
            Value::Array(pairs) => object_form(pairs)?,
            object => object,
        };
        refuse_tls_bridges(&object)?;
        serde_path_to_error::deserialize(object).map_err(|error| ConfigError(error.to_string()))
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

fn object_form(pairs: Vec<Value>) -> Result<Value, ConfigError> {
    let mut object = json!({
        "sslProfiles": {}, "connectors": {}, "listeners": {}, "addresses": {}, "logConfig": {},
        "bridges": {"tcpConnectors": {}, "tcpListeners": {}},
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
                    let known = NAMED.map(|(known, _)| known).join(", ");
                    return Err(ConfigError(format!(
                        "entry {number} is a {kind:?}; use router, site, {known}"
                    )));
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
        let config = RouterConfig::from_json(OBJECT).unwrap();
        assert_eq!((config.listeners["edge"].port, config.connectors["up"].cost), (45671, Some(4)));
        let pairs = config.to_pairs();
        assert_eq!(
            pairs[0],
            json!(["router", {"id": "hub", "mode": "interior", "helloMaxAgeSeconds": "3"}])
        );
        assert_eq!(RouterConfig::from_json(&format!("\u{feff}{pairs}\r\n")), Ok(config));
    }

    #[test]
    fn errors_name_the_place() {
        let error = |text: &str| RouterConfig::from_json(text).unwrap_err().to_string();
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
