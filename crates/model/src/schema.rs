//! JSON Schemas of the kinds, and the check of a JSON value's keys against a schema.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::documents::{API_VERSIONS, METADATA_KEYS, join};
use crate::error::{Error, suggestion};
use crate::kinds::{AuthorityDocument, CertificateDocument, Kind};

/// Keys of other products that are near none of ours, and that restrict something there.
const MISLEADING: [(&str, &str); 5] = [
    ("readonly", "write `accessMode: ro`"),
    ("protocol", "a Service carries only TCP"),
    ("dryrun", "only /apply and /delete have a dry run, as `dryRun` in their body"),
    ("tenant", "it goes under `spec`, and only in the kinds that a tenant can own"),
    ("namespace", "an object's owner is its `tenant`"),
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
            "spec": {}, "status": {}, "type": {}, "data": {},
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
    let mut parts = Vec::new();
    flatten(schema, document, &mut parts);
    match value {
        Value::Array(items) => {
            let Some(schema) = parts.iter().find_map(|part| part.get("items")) else {
                return Ok(());
            };
            let mut items = items.iter().enumerate().filter(|(_, it)| it.is_object());
            items.try_for_each(|(at, it)| {
                check_keys(it, &format!("{path}[{at}]"), schema, document, lenient)
            })
        }
        Value::Object(fields) => {
            let properties =
                parts.iter().filter_map(|part| part["properties"].as_object()).flatten();
            let (known, schemas): (Vec<_>, Vec<_>) =
                properties.map(|(key, it)| (key.as_str(), it)).unzip();
            for (key, value) in fields.iter().filter(|_| !known.is_empty()) {
                match known.iter().position(|it| it == key || ALIASES.contains(&(key, it))) {
                    Some(at) => {
                        check_keys(value, &join(path, key), schemas[at], document, lenient)?
                    }
                    // Go clients send every key that they know, with a blank for those not in use.
                    None if lenient && [json!(null), json!(""), json!(false)].contains(value) => {}
                    None => check_key(path, key, &known, lenient)?,
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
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
