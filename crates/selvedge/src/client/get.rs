//! `selvedge get`

use reqwest::Method;
use selvedge_model::kinds::{Arch, Image, Kind, PortMapping};
use serde::Deserialize;
use serde_json::Value;

use super::api::Api;
use super::kind::{self, Tenant};
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(ignore_case = true, value_parser = kind::parser())]
    kind: Kind,
    /// A tenant's is NAME@TENANT, or NAME.TENANT for a Service. A microservice is APPLICATION/NAME
    name: Option<String>,
    #[command(flatten)]
    tenant: Tenant,
    /// `json` is the REST object; `yaml` can be applied again [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let (api, name) = (Api::from_environment()?, self.name.as_deref());
        if self.output == Some(Format::Yaml) {
            return Ok(output::document(&yaml(&api, self.kind, name, &self.tenant).await?)?);
        }
        let answer = api.fetch(self.kind, name, &self.tenant).await?;
        if self.output == Some(Format::Json) {
            return Ok(output::json(&format!("{answer:#}"))?);
        }
        let objects = if name.is_some() { vec![answer] } else { kind::items(self.kind, answer)? };
        Ok(output::say(table(self.kind, &objects))?)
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
    Ok(String::from_utf8(api.send(request).await?)?)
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
