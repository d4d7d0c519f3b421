//! `selvedge whoami`

use selvedge_model::api::{UserRole, Whoami};
use selvedge_model::kinds::GrantSpec;

use super::api::Api;
use super::listing::instant;
use crate::output::{Json, indented, table, word};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let me: Whoami = api.get(&["user", "rights"]).await?;
        let mut answer = serde_json::json!(me);
        answer["controller"] = api.url().into();
        self.json.or_say(&answer, text(me, api.url()))
    }
}

fn text(
    Whoami { user, role, tenants, groups, grants, services, until, .. }: Whoami,
    url: &str,
) -> String {
    let of_fleet = (role > UserRole::Member).then(|| format!("{} of the fleet", word(role)));
    let roles = of_fleet
        .into_iter()
        .chain(tenants.iter().map(|(name, role)| format!("{} of {name}", word(role))));
    let or =
        |all: Vec<String>, none: &str| if all.is_empty() { none.into() } else { all.join(", ") };
    let unlisted = if role == UserRole::Admin {
        "every Service"
    } else {
        "nothing; an admin can give you a Grant"
    };
    let facts = [
        ("User", user),
        ("Controller", url.into()),
        ("Login ends", until.map(instant).unwrap_or_default()),
        ("Groups", Vec::from_iter(groups).join(", ")),
        ("Role", or(roles.collect(), "member")),
        ("Connects to", or(services.iter().map(ToString::to_string).collect(), unlisted)),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let mut lines: Vec<_> =
        facts.map(|(name, value)| format!("{:<13}{value}", format!("{name}:"))).collect();
    if !grants.is_empty() {
        let header = ["NAME", "TENANT", "ROLE", "SERVICES", "TAGS", "UNTIL"];
        lines.extend(["Grants:".into(), indented(&table(header, grants.into_iter().map(row)))]);
    }
    lines.join("\n")
}

fn row(GrantSpec { name, tenant, role, connect, until, .. }: GrantSpec) -> [String; 6] {
    let [tenant, role, until] = [tenant, role, until].map(Option::unwrap_or_default);
    [name, tenant, role, connect.services.join(","), connect.tags.join(","), until]
}
