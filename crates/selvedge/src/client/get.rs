//! `selvedge get`

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use reqwest::Method;
use selvedge_model::kinds::{Arch, Image, Kind, PortMapping};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::api::{Api, Refusal};
use super::kind::Tenant;
use super::selection::{Found, Selection};
use crate::output::{self, note, say};

const WATCH_PERIOD: Duration = Duration::from_secs(1);
/// A watch rests this many times as long as its last look took, so that it does not keep the
/// controller of a large fleet busy.
const WATCH_REST: u32 = 4;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    tenant: Tenant,
    /// `wide` has more columns; `json` is the REST object; `yaml` can be applied again [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Then print each row again when it changes, until interrupted
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Wide,
    Name,
    Json,
    Yaml,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let is_table = self.output.is_none_or(|it| it == Format::Wide);
        ensure!(is_table || !self.watch, "--watch shows tables; leave out -o, or use -o wide");
        let api = Api::from_environment()?;
        if self.output == Some(Format::Yaml) {
            return Ok(output::document(&self.documents(&api).await?)?);
        }
        let found = self.selection.find(&api, &self.tenant).await?;
        match self.output {
            Some(Format::Json) => Ok(output::json(&format!("{:#}", self.json(found)?))?),
            Some(Format::Name) => {
                let mut names = found.iter().flat_map(Found::names);
                Ok(names.try_for_each(|(kind, name)| say(format!("{kind}/{name}")))?)
            }
            _ if self.watch => self.keep_showing(&api, found).await,
            _ => Ok(say(self.tables(&found))?),
        }
    }

    /// One object as itself, one kind as its route lists it, and several kinds under their names.
    fn json(&self, mut found: Vec<Found>) -> anyhow::Result<Value> {
        if found.len() > 1 {
            let kinds = found.into_iter().map(|it| (it.kind.to_string(), it.objects.into()));
            return Ok(kinds.collect::<Map<_, _>>().into());
        }
        let Some(Found { kind, mut objects }) = found.pop() else { return Ok(Value::Null) };
        Ok(match kind.about().routes.2 {
            _ if self.selection.named()?.len() == 1 => objects.pop().unwrap_or_default(),
            Some(key) => serde_json::json!({key: objects}),
            None => objects.into(),
        })
    }

    async fn documents(&self, api: &Api) -> anyhow::Result<String> {
        let (selection, tenant, mut text) = (&self.selection, &self.tenant, String::new());
        let Some(kinds) = selection.whole_kinds() else {
            for (kind, name) in selection.names(api, tenant).await? {
                text += &yaml(api, kind, Some(&name), tenant).await?;
            }
            return Ok(text);
        };
        // An application's document holds its microservices.
        let is_held = |kind| kind == Kind::Microservice && kinds.contains(&Kind::Application);
        for &kind in
            kinds.iter().filter(|it| !is_held(**it) && !selection.passes_over(**it, tenant))
        {
            match yaml(api, kind, None, tenant).await {
                Err(error) if selection.skips(&error) => note(format!("left out: {kind}: {error}")),
                documents => text += &documents?,
            }
        }
        Ok(text)
    }

    fn columns(&self, kind: Kind) -> Vec<Column> {
        let wide = if self.output == Some(Format::Wide) { wide_columns(kind) } else { &[] };
        [kind.about().columns, wide].concat()
    }

    /// Of several kinds, each name follows its kind, and a kind without objects is left out.
    fn rows(&self, found: &Found, is_alone: bool) -> Vec<Vec<String>> {
        let columns = self.columns(found.kind);
        let place = columns.iter().position(|(heading, _)| *heading == "NAME");
        let row = |(object, (kind, name)): (&Value, (Kind, String))| {
            let mut row: Vec<_> =
                columns.iter().map(|(_, pointer)| cell(object, pointer)).collect();
            place
                .filter(|_| !is_alone)
                .into_iter()
                .for_each(|at| row[at] = format!("{kind}/{name}"));
            row
        };
        found.objects.iter().zip(found.names()).map(row).collect()
    }

    fn grid(&self, kind: Kind, rows: Vec<Vec<String>>) -> String {
        output::grid(
            self.columns(kind).iter().map(|(heading, _)| *heading).collect(),
            rows.into_iter(),
        )
    }

    fn tables(&self, found: &[Found]) -> String {
        let is_alone = found.len() == 1;
        let shown = found.iter().filter(|it| is_alone || !it.objects.is_empty());
        let tables: Vec<_> = shown.map(|it| self.grid(it.kind, self.rows(it, is_alone))).collect();
        if tables.is_empty() { "nothing found".into() } else { tables.join("\n\n") }
    }

    async fn keep_showing(&self, api: &Api, first: Vec<Found>) -> anyhow::Result<()> {
        say(self.tables(&first))?;
        let by_name = |found: &[Found]| -> BTreeMap<_, _> {
            found.iter().flat_map(|it| it.names().zip(self.rows(it, found.len() == 1))).collect()
        };
        let (mut shown, mut rest, mut is_away) = (by_name(&first), WATCH_PERIOD, false);
        loop {
            tokio::time::sleep(rest).await;
            let start = tokio::time::Instant::now();
            let found = match self.selection.find(api, &self.tenant).await {
                Ok(found) => found,
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|it: &Refusal| it.status.is_client_error()) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_away, true) {
                        note(format!("warning: {error:#}; still trying"));
                    }
                    continue;
                }
            };
            (rest, is_away) = (WATCH_PERIOD.max(start.elapsed() * WATCH_REST), false);
            for of_kind in &found {
                let rows = self.rows(of_kind, found.len() == 1);
                // Laid out with the rest, so that the columns stay under their headings.
                let table = self.grid(of_kind.kind, rows.clone());
                for ((name, row), line) in of_kind.names().zip(rows).zip(table.lines().skip(1)) {
                    if shown.remove(&name) != Some(row) {
                        say(line)?;
                    }
                }
            }
            shown.keys().try_for_each(|(kind, name)| say(format!("{kind}/{name} is gone")))?;
            shown = by_name(&found);
        }
    }
}

/// A heading, and a JSON pointer into the REST object.
type Column = (&'static str, &'static str);

fn wide_columns(kind: Kind) -> &'static [Column] {
    match kind {
        Kind::Agent => &[
            ("ARCH", "/arch/name"),
            ("ENGINE", "/containerEngine"),
            ("UUID", "/uuid"),
            ("TAGS", "/tags"),
        ],
        Kind::Service => &[("PRIVATE", "/private"), ("TAGS", "/tags")],
        Kind::Application => &[("DESCRIPTION", "/description")],
        Kind::Microservice => &[("IMAGES", "/images"), ("UUID", "/uuid")],
        _ => &[],
    }
}

pub async fn yaml(
    api: &Api,
    kind: Kind,
    name: Option<&str>,
    tenant: &Tenant,
) -> anyhow::Result<String> {
    let query =
        [("kind", Some(kind.as_str())), ("name", name), ("tenant", tenant.tenant.as_deref())];
    let request = api.request(Method::GET, &["export"])?.query(&query);
    let named = Vec::from_iter(name.map(|name| (kind, name.to_owned())));
    Ok(String::from_utf8(api.or_suggest(api.send(request).await, &named, tenant).await?)?)
}

pub fn table(kind: Kind, objects: &[Value]) -> String {
    let columns = kind.about().columns;
    let row = |object: &Value| columns.iter().map(|(_, pointer)| cell(object, pointer)).collect();
    output::grid(columns.iter().map(|(heading, _)| *heading).collect(), objects.iter().map(row))
}

/// The value at a JSON pointer, as text.
pub fn cell(object: &Value, pointer: &str) -> String {
    match object.pointer(pointer).unwrap_or(&Value::Null) {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            items.iter().map(|item| cell(item, "")).collect::<Vec<_>>().join(",")
        }
        value @ Value::Object(_) => {
            match (PortMapping::deserialize(value), Image::deserialize(value)) {
                (Ok(port), _) => {
                    format!("{}:{}/{}", port.external, port.internal, port.protocol.as_str())
                }
                (_, Ok(image)) => {
                    let arch = Arch::from_id(image.arch_id.into()).map_or("?", Arch::as_str);
                    format!("{arch}={}", image.container_image)
                }
                _ => value.to_string(),
            }
        }
        other => other.to_string(),
    }
}
