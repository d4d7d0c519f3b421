//! A list as a table, or as the JSON that the controller sent.

use std::fmt::Display;

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output::{json, say};

#[derive(clap::Args)]
#[group(skip)]
pub struct Listing {
    /// `json` is the REST object [default: a table]
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

impl Listing {
    pub fn show<T: DeserializeOwned>(
        &self,
        answer: Value,
        table: fn(T) -> String,
    ) -> anyhow::Result<()> {
        if self.output.is_some() {
            return Ok(json(&format!("{answer:#}"))?);
        }
        Ok(say(table(
            serde_json::from_value(answer).context("cannot read the controller's list")?,
        ))?)
    }
}

/// A timestamp, to the second.
pub fn instant(time: impl Display) -> String {
    format!("{time:.0}")
}
