//! `selvedge ca` and `selvedge renew`

use std::path::PathBuf;

use selvedge_model::api::{AuthorityList, AuthorityStatus, RetireRequest, RollRequest};
use selvedge_model::workload::Masked;
use serde_json::{Value, json};

use super::api::Api;
use super::listing::{Listing, instant};
use super::secret::encoded;
use crate::output::{note, say, table};

/// In one row of the table.
const MAX_WAITING: usize = 5;

#[derive(clap::Subcommand)]
pub enum Ca {
    /// List the authorities, and what each rollover is waiting for
    List(Listing),
    /// Give an authority a new root. Both roots are trusted until the old one is retired
    Roll {
        /// As `ca list` shows it
        name: String,
        /// A CA of your own as the new root, in PEM [default: one that the controller makes]
        #[arg(long, value_name = "FILE", requires = "key")]
        cert: Option<PathBuf>,
        /// That CA's key
        #[arg(long, value_name = "FILE", requires = "cert")]
        key: Option<PathBuf>,
    },
    /// Stop trusting an authority's previous root
    Retire {
        name: String,
        /// Even if nodes still rest on it. They are refused until they reach the controller
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Renew {
    /// As `get certificates` shows it
    certificate: String,
}

impl Ca {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        match self {
            Self::List(listing) => listing.show(api.get(&["authorities"]).await?, authorities),
            Self::Roll { name, cert, key } => {
                let request = RollRequest {
                    certificate: cert.as_deref().map(encoded).transpose()?,
                    key: key.as_deref().map(encoded).transpose()?.map(Masked),
                };
                let status: AuthorityStatus =
                    api.post(&["authorities", &name, "roll"], &request).await?;
                say(format!("{name} has a new root, until {}", instant(status.valid_to)))?;
                note(format!(
                    "`selvedge ca list` shows who has yet to move, and `selvedge ca retire {name}` \
                     ends trust in the old root. Take a new backup before that."
                ));
                Ok(())
            }
            Self::Retire { name, force } => {
                let path = ["authorities", &name, "retire"];
                api.post::<AuthorityStatus>(&path, &RetireRequest { force }).await?;
                Ok(say(format!("The previous root of {name} is retired"))?)
            }
        }
    }
}

impl Renew {
    pub async fn run(self) -> anyhow::Result<()> {
        let path = ["certificates", &self.certificate, "renew"];
        let renewed: Value = Api::from_environment()?.post(&path, &json!({})).await?;
        let outcome = match renewed["valid_to"].as_str() {
            Some(end) => format!("renewed, until {end}"),
            None => "is being ordered; `selvedge problems` shows any failure".into(),
        };
        Ok(say(format!("Certificate/{} {outcome}", self.certificate))?)
    }
}

fn authorities(list: AuthorityList) -> String {
    let rows = list.authorities.into_iter().map(|authority| {
        let (retires, waiting) = authority.previous.map_or_else(Default::default, |mut old| {
            let more = old.waiting_count.saturating_sub(MAX_WAITING);
            old.waiting_for.truncate(MAX_WAITING);
            old.waiting_for.extend((more > 0).then(|| format!("and {more} more")));
            (instant(old.retires_at), old.waiting_for.join(", "))
        });
        let rolls = authority.rolls_at.map_or("by hand".into(), instant);
        [authority.name, instant(authority.valid_to), rolls, retires, waiting]
    });
    table(["NAME", "ENDS", "ROLLS", "OLD-ROOT-RETIRES", "WAITING-FOR"], rows)
}
