//! The kinds of object, under the names that people type, and the tenant that they are sought in.

use anyhow::{Context, ensure};
use clap::builder::{
    NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser,
};
use reqwest::{Method, StatusCode};
use selvedge_model::error::suggestion;
use selvedge_model::kinds::{Kind, SYSTEM_PREFIX, owned_name};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::api::{Api, Refusal};

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct Tenant {
    /// The tenant that owns the objects, or `default` for none
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub tenant: Option<String>,
}

/// Each word and nickname of a kind, in the singular and the plural, with or without hyphens.
pub fn parser() -> impl TypedValueParser<Value = Kind> {
    let values = Kind::ALL.iter().map(|kind| {
        let mut names = names(*kind).into_iter().map(|name| &*name.leak());
        PossibleValue::new(names.next().unwrap_or_default()).aliases(names)
    });
    PossibleValuesParser::new(values)
        .try_map(|typed| of_word(&typed).context("there is no such kind"))
}

pub fn of_word(typed: &str) -> Option<Kind> {
    Kind::ALL.iter().find(|kind| names(**kind).contains(&typed.to_lowercase())).copied()
}

fn names(kind: Kind) -> Vec<String> {
    let about = kind.about();
    let hyphenated = |word: &&str| {
        let parts = word
            .trim_start_matches("TFR")
            .chars()
            .map(|c| format!("{}{c}", if c.is_uppercase() { "-" } else { "" }));
        parts.collect::<String>().trim_start_matches('-').to_lowercase()
    };
    let words = about
        .words
        .iter()
        .chain(about.nicknames)
        .flat_map(|word| [hyphenated(word), word.to_lowercase()]);
    words.flat_map(|word| [word.clone(), word + "s"]).collect()
}

impl Api {
    /// One object, or all of a kind.
    pub async fn fetch(
        &self,
        kind: Kind,
        name: Option<&str>,
        tenant: &Tenant,
    ) -> anyhow::Result<Value> {
        let named = Vec::from_iter(name.map(|name| (kind, name.to_owned())));
        self.or_suggest(self.read(kind, name, tenant).await, &named, tenant).await
    }

    /// If one of the objects was not found, adds the nearest name among those that the user sees.
    pub async fn or_suggest<T>(
        &self,
        outcome: anyhow::Result<T>,
        named: &[(Kind, String)],
        tenant: &Tenant,
    ) -> anyhow::Result<T> {
        let Err(mut error) = outcome else { return outcome };
        let refusal = error.downcast_mut::<Refusal>();
        if let Some(refusal) = refusal.filter(|it| it.status == StatusCode::NOT_FOUND) {
            let is_missing = |(_, name): &&(Kind, String)| {
                // Messages quote it, perhaps with its tenant.
                named.len() == 1
                    || ['"', '@', '.']
                        .iter()
                        .any(|end| refusal.message.contains(&format!("\"{name}{end}")))
            };
            if let Some((kind, name)) = named.iter().find(is_missing) {
                let all = self.read(*kind, None, tenant).await.and_then(|all| items(*kind, all));
                let known: Vec<_> = all.iter().flatten().map(|it| name_of(*kind, it)).collect();
                refusal.message += &nearest(name, &known);
            }
        }
        Err(error)
    }

    /// Each node's router is read from the system routes.
    async fn read(&self, kind: Kind, name: Option<&str>, tenant: &Tenant) -> anyhow::Result<Value> {
        let (one, all, _) = kind.about().routes;
        let route = if name.is_some() { one } else { all };
        let (mut path, mut application): (Vec<_>, _) = (route.split('/').skip(1).collect(), None);
        match (kind, name.filter(|name| name.starts_with(SYSTEM_PREFIX))) {
            (Kind::Application, Some(name)) => path.extend(["system", name]),
            (Kind::Microservice, Some(name)) => {
                application = Some(
                    name.strip_suffix("/router")
                        .context("a node's router is system-AGENT/router")?,
                );
                path.push("system");
            }
            _ => path.extend(name),
        }
        let query = [("tenant", tenant.tenant.as_deref()), ("application", application)];
        let answer: Value =
            self.parse(&self.send(self.request(Method::GET, &path)?.query(&query)).await?)?;
        if application.is_some() {
            return items(kind, answer)?.pop().context("that node runs no router");
        }
        // Some names are also those of other routes, which answer with a list.
        ensure!(
            name.is_none() || answer["name"].is_string(),
            "{}: not found",
            kind.named(name.unwrap_or_default())
        );
        Ok(answer)
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        tenant: &Tenant,
    ) -> anyhow::Result<Vec<T>> {
        items(kind, self.fetch(kind, None, tenant).await?)
    }
}

/// The objects in an answer from the route of all.
pub fn items<T: DeserializeOwned>(kind: Kind, mut list: Value) -> anyhow::Result<Vec<T>> {
    let items =
        kind.about().routes.2.and_then(|key| list.get_mut(key)).map(Value::take).unwrap_or(list);
    serde_json::from_value(items).context("cannot read the controller's list")
}

/// What commands call a REST object, whatever its tenant.
pub fn name_of(kind: Kind, object: &Value) -> String {
    let text = |key| object[key].as_str().unwrap_or_default();
    match kind {
        Kind::Service => text("address").into(),
        Kind::Microservice => text("key").into(),
        Kind::Agent => text("name").into(),
        _ => {
            let tenant = object["tenant"].as_str().filter(|it| !["*", "default"].contains(it));
            owned_name(text("name"), tenant.map(Into::into).as_ref())
        }
    }
}

/// A name that lacks only its tenant or application goes before one that is spelt alike.
fn nearest(typed: &str, known: &[String]) -> String {
    let mut known = known.iter().map(String::as_str).filter(|it| *it != typed);
    let alike = suggestion(typed, known.clone());
    let fuller = known.find(|it| it.split(['@', '.', '/']).any(|part| part == typed));
    fuller.map_or(alike, |name| format!("; did you mean `{name}`?"))
}
