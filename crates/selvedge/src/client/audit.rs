//! `selvedge audit`

use anyhow::Context;
use reqwest::Method;
use selvedge_model::api::{AuditEntry, AuditTrail};

use super::api::Api;
use super::listing::{Listing, instant};
use crate::output::table;

/// In one row of the table.
const MAX_OBJECTS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only changes that name this object, as KIND/NAME or NAME
    object: Option<String>,
    /// Only this user's changes
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// How many changes to show
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u32,
    #[command(flatten)]
    listing: Listing,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let query =
            [("object", self.object), ("user", self.user), ("limit", Some(self.limit.to_string()))];
        let query: Vec<_> =
            query.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let answer = api.send(api.request(Method::GET, &["audit"])?.query(&query)).await?;
        let answer =
            serde_json::from_slice(&answer).context("cannot read the controller's list")?;
        self.listing.show(answer, |trail: AuditTrail| {
            let header = ["TIME", "WHO", "TOKEN", "FROM", "ACTION", "CHANGES"];
            table(header, trail.entries.into_iter().map(row))
        })
    }
}

fn row(AuditEntry { time, actor, mut objects, more, .. }: AuditEntry) -> [String; 6] {
    let who = actor.user.or(actor.agent.map(|name| format!("(agent {name})")));
    let more = more + objects.len().saturating_sub(MAX_OBJECTS);
    objects.truncate(MAX_OBJECTS);
    objects.extend((more > 0).then(|| format!("and {more} more")));
    [
        instant(time),
        who.unwrap_or("(controller)".into()),
        actor.token.unwrap_or_default(),
        actor.source.unwrap_or_default(),
        actor.action,
        objects.join(", "),
    ]
}
