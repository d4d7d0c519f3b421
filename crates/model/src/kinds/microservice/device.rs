//! A device of the node that a container may use.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::container::absolute_path;
use crate::error::Error;

const EVERY_PERMISSION: &str = "rwm";

/// It may be written as its `hostPath` alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub host_path: String,
    /// `hostPath` if absent.
    #[schema(required = false)]
    pub container_path: String,
    /// Some of `r` (read), `w` (write) and `m` (make the node); all three if absent.
    #[schema(required = false)]
    pub permissions: String,
}

/// A slip in `permissions` must not leave all of them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Fields {
    host_path: String,
    #[serde(default)]
    container_path: Option<String>,
    #[serde(default = "every_permission")]
    permissions: String,
}

fn every_permission() -> String {
    EVERY_PERMISSION.into()
}

impl Device {
    /// Whether its path alone says all of it.
    pub fn is_plain(&self) -> bool {
        self.host_path == self.container_path && self.permissions == EVERY_PERMISSION
    }

    pub(super) fn tidy(&mut self) -> Result<(), Error> {
        absolute_path("hostPath", &mut self.host_path)?;
        if self.container_path.is_empty() {
            self.container_path = self.host_path.clone();
        }
        let sorted: String =
            EVERY_PERMISSION.chars().filter(|it| self.permissions.contains(*it)).collect();
        if sorted.is_empty() || sorted.len() != self.permissions.len() {
            return Err(Error::invalid("permissions", "must be one or more of r, w and m"));
        }
        self.permissions = sorted;
        absolute_path("containerPath", &mut self.container_path)
    }
}

impl<'de> Deserialize<'de> for Device {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Fields { host_path, container_path, permissions } =
            deserializer.deserialize_any(PathOrFields)?;
        let container_path = container_path.unwrap_or_else(|| host_path.clone());
        Ok(Self { host_path, container_path, permissions })
    }
}

struct PathOrFields;

impl<'de> Visitor<'de> for PathOrFields {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path, or hostPath, containerPath and permissions")
    }

    fn visit_str<E>(self, path: &str) -> Result<Fields, E> {
        Ok(Fields { host_path: path.into(), container_path: None, permissions: every_permission() })
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Fields, A::Error> {
        Fields::deserialize(MapAccessDeserializer::new(fields))
    }
}
