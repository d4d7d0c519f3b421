//! `selvedge join-key`

use std::path::PathBuf;

use clap::value_parser;
use reqwest::Method;
use selvedge_model::api::{
    DEFAULT_JOIN_KEY_DAYS, DEFAULT_JOIN_KEY_USES, IssuedJoinKey, JoinKeyList, JoinKeyRequest,
};

use super::api::Api;
use super::kind::Tenant;
use super::listing::{Listing, instant};
use super::sources;
use crate::output::{note, say, table, word};

#[derive(clap::Subcommand)]
pub enum JoinKey {
    /// Print a token with which many machines can join, each as a new edge
    Create {
        name: String,
        #[command(flatten)]
        tenant: Tenant,
        /// Its nodes get listeners for the Services with this tag. May be repeated
        #[arg(long = "tag", value_name = "TAG")]
        tags: Vec<String>,
        /// How many machines may join
        #[arg(long, value_name = "N", default_value_t = DEFAULT_JOIN_KEY_USES)]
        uses: u32,
        /// How long it lasts
        #[arg(long, value_name = "N", default_value_t = DEFAULT_JOIN_KEY_DAYS)]
        #[arg(value_parser = value_parser!(u32).range(1..=36_500))]
        days: u32,
        /// YAML to apply for each new node, with `{node}` replaced by its name. May be repeated
        #[arg(short, long = "file", value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// List the join keys
    List {
        #[command(flatten)]
        tenant: Tenant,
        #[command(flatten)]
        listing: Listing,
    },
    /// Stop further joins by a key. The nodes that have joined stay
    Revoke {
        /// A tenant's is NAME@TENANT
        name: String,
        #[command(flatten)]
        tenant: Tenant,
    },
}

impl JoinKey {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        match self {
            Self::Create { name, tenant: Tenant { tenant }, tags, uses, days, files } => {
                let (uses, expires_in_seconds) = (Some(uses), Some(days * 24 * 3600));
                let files = sources::read(&files)?;
                let request =
                    JoinKeyRequest { name, tenant, tags, uses, expires_in_seconds, files };
                let IssuedJoinKey { token, summary, warnings } =
                    api.post(&["join-keys"], &request).await?;
                warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
                note(format!(
                    "It is shown this once. Machines that may join: {}, until {}.",
                    summary.uses,
                    instant(summary.expires_at)
                ));
                Ok(say(token)?)
            }
            Self::List { tenant, listing } => {
                let request = api.request(Method::GET, &["join-keys"])?;
                let list = api.send(request.query(&[("tenant", tenant.tenant)])).await?;
                listing.show(api.parse(&list)?, key_table)
            }
            Self::Revoke { name, tenant } => {
                // It would go into the request's path, and come back in the error.
                anyhow::ensure!(
                    name.parse::<selvedge_model::invite::Invite>().is_err(),
                    "give the key's name, which `selvedge join-key list` shows"
                );
                let request = api.request(Method::DELETE, &["join-keys", &name])?;
                api.send(request.query(&[("tenant", tenant.tenant)])).await?;
                Ok(say(format!("JoinKey/{name} revoked"))?)
            }
        }
    }
}

fn key_table(list: JoinKeyList) -> String {
    let rows = list.join_keys.into_iter().map(|key| {
        [
            key.name,
            key.tenant.unwrap_or_default(),
            word(key.state),
            format!("{}/{}", key.used, key.uses),
            instant(key.expires_at),
            key.user,
            key.tags.join(","),
            key.files.join(","),
        ]
    });
    table(["NAME", "TENANT", "STATE", "USED", "ENDS", "MADE-BY", "TAGS", "FILES"], rows)
}
