//! JSON Schemas of the kinds, and the check of a JSON value's keys against a schema.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::documents::{API_VERSIONS, METADATA_KEYS, join};
use crate::error::{Error, suggestion};
use crate::kinds::{AuthorityDocument, CertificateDocument, Kind};

/// Keys of other products that are near none of ours, and that restrict something there.
const MISLEADING: [(&str, &str); 5] = [
    ("readonly", "write `accessMode: ro`"),
    ("protocol", "it goes under a Service's `spec`, and holds for all of its listeners"),
    ("dryrun", "only /apply and /delete have a dry run, as `dryRun` in their body"),
    ("tenant", "it goes under `spec`, and only in the kinds that a tenant can own"),
    ("namespace", "an object's owner is its `tenant`"),
];

/// What an unset variable leaves of these would widen access, or give an object to the operator.
pub const NEVER_BLANK: &[&str] = &[
    "accessMode",
    "acme",
    "agents",
    "allowedClients",
    "appProtocol",
    "caSecret",
    "connections",
    "directory",
    "dryRun",
    "hosts",
    "ingress",
    "isActivated",
    "limits",
    "login",
    "megabitsPerSecond",
    "plainHttp",
    "port",
    "private",
    "proxyProtocol",
    "readOnlyRootFilesystem",
    "requestsPerSecond",
    "require",
    "routing",
    "rules",
    "streams",
    "tenant",
    "tenantLimits",
    "tls",
    "until",
];

/// Other spellings that JSON bodies may use, each with the key that it stands for.
const ALIASES: [(&str, &str); 3] =
    [("commands", "cmd"), ("volumes", "volumeMappings"), ("userEmail", "email")];

/// The named schemas that others refer to.
#[derive(Default)]
pub struct Definitions(Map<String, Value>);

impl Definitions {
    pub fn of<T: ToSchema>(&mut self) -> Value {
        let mut used = Vec::new();
        T::schemas(&mut used);
        self.0.extend(used.into_iter().map(|(name, schema)| (name, json!(schema))));
        json!(T::schema())
    }
}

/// An object with the properties of `base`, and `more`.
pub fn object(base: Value, more: Value) -> Value {
    let both = [&base["properties"], &more].into_iter().filter_map(Value::as_object).flatten();
    let properties: Map<_, _> = both.map(|(key, schema)| (key.clone(), schema.clone())).collect();
    json!({"type": "object", "properties": properties})
}

/// One schema for a document of any kind, for editors.
pub fn documents() -> Value {
    let (mut definitions, mut choices) = (Definitions::default(), Vec::new());
    for kind in Kind::ALL {
        let spec = match (kind.objects(), kind) {
            (Some(objects), _) => objects.schema(&mut definitions),
            (None, Kind::Certificate) => definitions.of::<CertificateDocument>(),
            (None, _) => definitions.of::<AuthorityDocument>(),
        };
        definitions.0.insert(kind.to_string(), spec);
        choices.push(json!({
            "if": {"properties": {"kind": {"enum": kind.about().words}}},
            "then": {"properties": {"spec": {"$ref": format!("#/$defs/{kind}")}}},
        }));
    }
    let words: Vec<_> = Kind::ALL.iter().flat_map(|kind| kind.about().words).collect();
    let metadata = METADATA_KEYS.iter().chain(&["name", "namespace"]).map(|key| (*key, json!({})));
    let mut schema = object(
        json!({}),
        json!({
            "apiVersion": {"enum": API_VERSIONS}, "kind": {"enum": words},
            "metadata": object(json!({}), metadata.collect()),
            "spec": {}, "status": {}, "type": {}, "data": {}, "immutable": {},
        }),
    );
    (schema["allOf"], schema["$defs"]) = (choices.into(), definitions.0.into());
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    let ignored =
        Kind::ALL.iter().flat_map(|kind| kind.about().ignored).flat_map(|(keys, _)| *keys);
    let ignored: std::collections::BTreeSet<_> = ignored.copied().collect();
    close(&mut schema, &format!("^({})$", Vec::from_iter(ignored).join("|")));
    schema
}

/// Makes every object refuse unknown keys, and points references at `$defs`.
fn close(schema: &mut Value, ignored: &str) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| close(item, ignored)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| close(field, ignored));
            if let Some(Value::String(target)) = fields.get_mut("$ref") {
                *target = target.replace("#/components/schemas/", "#/$defs/");
            }
            if fields.get("type").is_some_and(|it| it == "object")
                && fields.contains_key("properties")
            {
                fields.insert("additionalProperties".into(), json!(false));
                fields.insert("patternProperties".into(), json!({ignored: {}}));
            }
        }
        _ => {}
    }
}

/// What to say of a key that is not among `known`.
pub fn unknown_key(key: &str, known: &[&str]) -> String {
    let plain = plain(key);
    let same = known
        .iter()
        .find(|it| self::plain(it) == plain)
        .map(|it| format!("; did you mean `{it}`?"));
    let advice =
        MISLEADING.iter().find(|(it, _)| *it == plain).map(|(_, advice)| format!("; {advice}"));
    format!(
        "unknown key{}",
        same.or(advice).unwrap_or_else(|| suggestion(key, known.iter().copied()))
    )
}

/// Refuses a key that is not among `known`; if `lenient`, only one that looks like a slip.
pub fn check_key(path: &str, key: &str, known: &[&str], lenient: bool) -> Result<(), Error> {
    let typed = plain(key);
    let is_slip = || {
        MISLEADING.iter().any(|(it, _)| *it == typed)
            || known.iter().map(|it| plain(it)).any(|it| {
                it == typed
                    || (it.len() > 3
                        && typed.len() <= it.len() + 1
                        && strsim::osa_distance(&it, &typed) <= 1)
            })
    };
    if known.contains(&key) || (lenient && !is_slip()) {
        return Ok(());
    }
    let shown: String = key.escape_debug().take(64).collect();
    Err(Error::invalid(join(path, &shown), unknown_key(key, known)))
}

/// [`check_key`] for every key in `value`. `schema` is a part of the OpenAPI `document`.
pub fn check_keys(
    value: &Value,
    path: &str,
    schema: &Value,
    document: &Value,
    lenient: bool,
) -> Result<(), Error> {
    check_keys_of(value, path, &[schema], document, lenient)
}

/// A key is known if any of `schemas` has it.
fn check_keys_of(
    value: &Value,
    path: &str,
    schemas: &[&Value],
    document: &Value,
    lenient: bool,
) -> Result<(), Error> {
    let mut parts = Vec::new();
    schemas.iter().for_each(|schema| flatten(schema, document, &mut parts));
    match value {
        Value::Array(items) => {
            let schemas: Vec<_> = parts.iter().filter_map(|part| part.get("items")).collect();
            let mut items = items.iter().enumerate().filter(|(_, it)| it.is_object());
            items.try_for_each(|(at, it)| {
                check_keys_of(it, &format!("{path}[{at}]"), &schemas, document, lenient)
            })
        }
        Value::Object(fields) => {
            let properties =
                || parts.iter().filter_map(|it| it["properties"].as_object()).flatten();
            let known: Vec<_> = properties().map(|(key, _)| key.as_str()).collect();
            for (key, value) in fields.iter().filter(|_| !known.is_empty()) {
                let named =
                    properties().filter(|(it, _)| *it == key || ALIASES.contains(&(key, it)));
                let schemas: Vec<_> = named.map(|(_, schema)| schema).collect();
                // Go clients send every key that they know, with a blank for those not in use.
                let is_unused = lenient && [json!(null), json!(""), json!(false)].contains(value);
                if !schemas.is_empty() {
                    check_keys_of(value, &join(path, key), &schemas, document, lenient)?;
                } else if !is_unused {
                    check_key(path, key, &known, lenient)?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Refuses a null, at any depth, for a key of [`NEVER_BLANK`].
pub fn check_nulls(value: &Value, path: &str) -> Result<(), Error> {
    for (key, inner) in value.as_object().into_iter().flatten() {
        if NEVER_BLANK.contains(&key.as_str())
            && (inner.is_null()
                || (key == "agents" && path.ends_with("ingress") && *inner == json!([])))
        {
            return Err(Error::invalid(
                join(path, key),
                "is empty; give it a value, or leave it out",
            ));
        }
        check_nulls(inner, &join(path, key))?;
    }
    value.as_array().into_iter().flatten().try_for_each(|item| check_nulls(item, path))
}

/// The schema itself, and all those that it refers to or combines.
pub fn flatten<'a>(schema: &'a Value, document: &'a Value, parts: &mut Vec<&'a Value>) {
    parts.push(schema);
    let target =
        schema["$ref"].as_str().and_then(|it| document.pointer(it.trim_start_matches('#')));
    let combined = ["allOf", "oneOf", "anyOf"].into_iter().filter_map(|key| schema[key].as_array());
    combined.flatten().chain(target).for_each(|part| flatten(part, document, parts));
}

fn plain(key: &str) -> String {
    key.chars().take(80).filter(|c| !"_- ".contains(*c)).flat_map(char::to_lowercase).collect()
}
