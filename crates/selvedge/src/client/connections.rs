//! `selvedge connections`

use clap::builder::NonEmptyStringValueParser;
use indicatif::BinaryBytes;
use jiff::{Span, SpanRelativeTo, Unit};
use reqwest::Method;
use selvedge_model::api::{Connection, ConnectionList, Outcome};

use super::api::Api;
use super::kind::Tenant;
use super::listing::instant;
use crate::output::{Json, note, table, word};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only those to this Service, as NAME or NAME.TENANT
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    service: Option<String>,
    /// Only this user's
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    #[command(flatten)]
    tenant: Tenant,
    /// How far back to look, as in 30m, 24h or 7d
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = seconds)]
    since: u32,
    /// How many entries to read
    #[arg(long, value_name = "N", default_value_t = 200)]
    limit: u32,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let names =
            [("service", self.service), ("user", self.user), ("tenant", self.tenant.tenant)];
        let request = api.request(Method::GET, &["connections"])?.query(&names);
        let request = request.query(&[("seconds", self.since), ("limit", self.limit)]);
        let list: ConnectionList = api.parse(&api.send(request).await?)?;
        let header = [
            "TIME", "SERVICE", "USER", "FROM", "NODE", "COUNT", "LASTED", "SENT", "RECEIVED",
            "OUTCOME",
        ];
        self.json.or_say(&list, table(header, list.connections.iter().cloned().map(row)))?;
        if list.more {
            note("There are earlier ones; narrow the search, or raise --limit.");
        }
        if list.dropped > 0 {
            note(format!(
                "warning: {} entries of this period were dropped, as too many came at once",
                list.dropped
            ));
        }
        Ok(())
    }
}

fn row(one: Connection) -> [String; 10] {
    let has_length =
        one.user.is_some() && ![Outcome::Refused, Outcome::Open].contains(&one.outcome);
    let lasted =
        jiff::SignedDuration::from_secs(one.seen_at.duration_since(one.started_at).as_secs());
    [
        instant(one.started_at),
        one.service.to_string(),
        one.user.unwrap_or_default(),
        one.from,
        one.node.unwrap_or_default(),
        one.count.to_string(),
        if has_length { format!("{lasted:#}") } else { String::new() },
        BinaryBytes(one.sent).to_string(),
        BinaryBytes(one.received).to_string(),
        [word(one.outcome)].into_iter().chain(one.reason).collect::<Vec<_>>().join(": "),
    ]
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let span = text.parse::<Span>().ok();
    let total =
        span.and_then(|it| it.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok());
    total.filter(|it| *it >= 1.0).map(|it| it as u32).ok_or("give a time such as 30m, 24h or 7d")
}
