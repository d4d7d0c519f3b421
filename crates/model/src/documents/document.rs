//! One YAML document: its envelope, and the reading of its keys for the kind that it declares.

use std::any::Any;
use std::cell::RefCell;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::keys;
use super::reader::read;
use super::tree::{Remark, Value, Yaml, says_something};
use crate::error::{Error, quoted, suggestion};
use crate::fleet::Draft;
use crate::kind::Object;
use crate::kinds::{IOFOG_API_VERSION, Issuance, Kind};
use crate::template::{self, Syntax};
use crate::tenancy;
use crate::values::MAX_LIST_ITEMS;

pub const API_VERSIONS: [&str; 4] =
    [IOFOG_API_VERSION, "iofog.org/v2", "datasance.com/v3", tenancy::API_VERSION];
/// What Kubernetes and ioFog's tools add to `metadata`.
pub const METADATA_KEYS: &[&str] =
    &["tags", "labels", "annotations", "uid", "generation", "resourceVersion", "creationTimestamp"];
/// ioFog's kinds that declare nothing that Selvedge has.
const SKIPPED_KINDS: [&str; 18] = [
    "ControlPlane",
    "Controller",
    "EdgeResource",
    "Knowledge",
    "KubernetesControlPlane",
    "LocalControlPlane",
    "LocalController",
    "MicroserviceTemplate",
    "Model",
    "NatsAccountRule",
    "NatsUserRule",
    "OfflineImage",
    "Role",
    "RoleBinding",
    "Route",
    "RuntimeClass",
    "ServiceAccount",
    "Volume",
];

pub struct Document<'a> {
    root: &'a Yaml,
    /// `metadata.name`.
    pub name: &'a str,
    notes: RefCell<Vec<Remark>>,
}

/// The spec of an object of any kind in the fleet.
pub trait Declaration: Any + Send + Sync {
    fn name(&self) -> String;
    fn tenant_field(&mut self) -> Option<&mut Option<String>>;
    fn put(&self, draft: &mut Draft<'_>) -> Result<String, Error>;
    /// The name of the object that it replaces, if there is one.
    fn replaced(&self, draft: &Draft<'_>) -> Option<String>;
}

pub struct Declared<K: Object>(pub K::Spec);

pub enum Body {
    Object(Box<dyn Declaration>),
    Issuance(Issuance),
}

pub struct Parsed {
    pub kind: Kind,
    /// An `AgentConfig` may stand beside the `Agent` of the same name.
    pub is_agent_config: bool,
    pub namespace: Option<String>,
    pub body: Body,
    pub notes: Vec<Remark>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
}

/// The note to give in its place, if it is one of ioFog's that is skipped.
pub fn skipped(root: &Yaml) -> Option<Remark> {
    let word = root.given("kind")?.text()?.trim();
    let kind = SKIPPED_KINDS.into_iter().find(|kind| kind.eq_ignore_ascii_case(word))?;
    Some(Remark::at(root, "kind", format!("{kind} is skipped: Selvedge has no use for this kind")))
}

pub fn parse(root: &Yaml) -> Result<Parsed, Remark> {
    let Envelope { api_version, kind, metadata } = read(root, "")?;
    root.understand(&["spec", "status"]);
    let word = kind.as_deref().unwrap_or_default().trim();
    let kind = Kind::of_word(word).ok_or_else(|| Remark::at(root, "kind", unknown_kind(word)))?;
    let mut notes = Vec::new();
    check_api_version(root, api_version.as_deref(), &mut notes)?;
    let metadata_node = root.given("metadata").unwrap_or(root);
    // ioFog's registries have no names.
    let url = root.given("spec.url").and_then(Yaml::text).filter(|_| kind == Kind::Registry);
    if url.is_some_and(|url| url.contains('@')) {
        return Err(Remark::at(root, "spec.url", "give the login as username and password"));
    }
    let name = metadata.name.as_deref().or(url).map(str::trim).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Remark {
        line: Some(metadata_node.line),
        path: "metadata.name".into(),
        message: "is required".into(),
    })?;
    metadata_node.understand(METADATA_KEYS);

    let document = Document { root, name, notes: notes.into() };
    let body = match kind.objects() {
        Some(objects) => Body::Object(objects.read(&document)?),
        None => Body::Issuance(Issuance::read(kind, &document)?),
    };
    let is_agent_config = word.eq_ignore_ascii_case("AgentConfig");
    let notes = document.notes.into_inner();
    Ok(Parsed { kind, is_agent_config, namespace: metadata.namespace, body, notes })
}

/// Reads `spec` as that of a document, once its templates are expanded. A remark's path starts
/// inside it. The notes were given when the file was read.
pub fn read_value<T>(
    kind: Kind,
    spec: &serde_json::Value,
    read: impl FnOnce(&Document<'_>) -> Result<T, Remark>,
) -> Result<T, Remark> {
    let root = Yaml::from_json(&serde_json::json!({"spec": spec}));
    root.understand(&["spec"]);
    let value = read(&Document { root: &root, name: "", notes: RefCell::default() });
    value
        .and_then(|value| keys::check(&root, kind, false, &mut Vec::new()).map(|()| value))
        .map_err(|it| Remark {
            path: it.path.strip_prefix("spec.").unwrap_or_default().into(),
            ..it
        })
}

impl Document<'_> {
    /// The value at `path`; its default if it is absent or null.
    pub fn read<T: DeserializeOwned + Default>(&self, path: &str) -> Result<T, Remark> {
        read(self.root, path)
    }

    /// Declares further keys of the mapping at `path`, which are read one by one.
    pub fn understand(&self, path: &str, keys: &'static [&'static str]) -> Result<(), Remark> {
        match self.root.given(path) {
            Some(node) if !matches!(node.value, Value::Map(_)) => {
                Err(self.remark(path, "expected keys and values; check the indentation"))
            }
            node => {
                node.into_iter().for_each(|node| node.understand(keys));
                Ok(())
            }
        }
    }

    /// Whether there is a value at `path` that asks for something.
    pub fn uses(&self, path: &str) -> bool {
        self.root.given(path).is_some_and(says_something)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.root.given(path)?.text()
    }

    /// The value as JSON. Text is taken to be JSON already.
    pub fn json(&self, path: &str) -> Option<String> {
        let node = self.root.given(path)?;
        Some(node.text().map_or_else(|| node.to_json(false).to_string(), String::from))
    }

    /// The value at `path` with its types and its templates; null if it is absent.
    pub fn value(&self, path: &str) -> serde_json::Value {
        self.root.at(path).map(|node| node.to_json(true)).unwrap_or_default()
    }

    /// Lets the templates at or under `path` pass for any value. Returns whether there are any.
    pub(crate) fn defer(&self, path: &str, syntax: Syntax) -> bool {
        let Some(node) = self.root.at(path) else { return false };
        let found = node.defer(&|text| syntax.expands(text));
        if node.has_text(template::looks_meant) {
            let message = "`{{ }}` is passed on as it stands: outside an ApplicationTemplate, only a \
                           value that reads `self` or has a `find…` filter is expanded. If that is \
                           meant, put it between {% raw %} and {% endraw %}";
            self.note(path, message);
        }
        found
    }

    /// Of the list at `path`, if there is one.
    pub fn length(&self, path: &str) -> Result<Option<usize>, Remark> {
        match self.root.given(path).map(|node| &node.value) {
            Some(Value::List(items)) => Ok(Some(items.len())),
            Some(_) => Err(self.remark(path, "expected a list; start each with `- `")),
            None => Ok(None),
        }
    }

    /// The places of a list whose entries are each looked up from the root, and so must be few.
    pub fn places(&self, path: &str) -> Result<std::ops::Range<usize>, Remark> {
        match self.length(path)?.unwrap_or(0) {
            length @ ..=MAX_LIST_ITEMS => Ok(0..length),
            _ => Err(self.remark(path, format!("has more than {MAX_LIST_ITEMS} entries"))),
        }
    }

    pub fn remark(&self, path: &str, message: impl Into<String>) -> Remark {
        Remark::at(self.root, path, message)
    }

    pub fn note(&self, path: &str, message: &str) {
        self.notes.borrow_mut().push(self.remark(path, message));
    }

    /// `metadata` has the name and the tags. Tags under `spec`, where JSON has them, count too.
    pub fn name_and_tags(
        &self,
        name: Option<String>,
        tags: Option<Vec<String>>,
    ) -> Result<(Option<String>, Option<Vec<String>>), Remark> {
        if name.is_some_and(|other| other != self.name) {
            self.note("spec.name", "is ignored: metadata.name is the name");
        }
        let tags = match self.root.at("metadata.tags") {
            Some(node) => {
                Some([metadata_tags(self.root, node)?, tags.unwrap_or_default()].concat())
            }
            None => tags,
        };
        Ok((Some(self.name.into()), tags))
    }
}

impl<K: Object> Declaration for Declared<K> {
    fn name(&self) -> String {
        K::declared_name(&self.0)
    }

    fn tenant_field(&mut self) -> Option<&mut Option<String>> {
        K::tenant_field(&mut self.0)
    }

    fn put(&self, draft: &mut Draft<'_>) -> Result<String, Error> {
        draft.put::<K>(self.0.clone())
    }

    fn replaced(&self, draft: &Draft<'_>) -> Option<String> {
        K::replaced(&self.0, draft.before).map(Object::name)
    }
}

fn unknown_kind(typed: &str) -> String {
    let words: Vec<_> = Kind::ALL.iter().flat_map(|kind| kind.about().words).copied().collect();
    match typed {
        "" => format!("is required; use one of {}", words.join(", ")),
        _ => format!(
            "{} is not one of {}{}",
            quoted(typed),
            words.join(", "),
            suggestion(typed, words)
        ),
    }
}

fn check_api_version(
    root: &Yaml,
    typed: Option<&str>,
    notes: &mut Vec<Remark>,
) -> Result<(), Remark> {
    match typed.map(str::trim) {
        None => {
            notes.push(Remark::at(root, "apiVersion", "is missing, so the current one is assumed"))
        }
        Some(typed) if API_VERSIONS.iter().any(|known| known.eq_ignore_ascii_case(typed)) => {}
        Some(typed) => {
            let message = format!("{} is not one of {}", quoted(typed), API_VERSIONS.join(", "));
            return Err(Remark::at(root, "apiVersion", message));
        }
    }
    Ok(())
}

fn metadata_tags(root: &Yaml, tags: &Yaml) -> Result<Vec<String>, Remark> {
    let Value::List(items) = &tags.value else { return read(root, "metadata.tags") };
    let tag = |(index, item): (usize, &Yaml)| {
        // Without quotes, YAML reads the tag `key: token` as a mapping.
        if let Value::Map(map) = &item.value
            && let [(key, token)] = map.entries.as_slice()
            && let Some(token) = token.text()
        {
            return Ok(format!("{key}: {token}"));
        }
        read(root, &format!("metadata.tags[{index}]"))
    };
    items.iter().enumerate().map(tag).collect()
}
