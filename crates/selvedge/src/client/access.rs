//! `selvedge token` and `selvedge user`

use reqwest::Method;
use selvedge_model::api::{
    IssuedToken, NewUser, PasswordChange, TokenList, TokenRequest, UserChange, UserList, UserRole,
    UserSummary, Visit, VisitRequest,
};

use super::api::Api;
use super::listing::{Listing, instant};
use super::password::Password;
use crate::output::{note, say, table, word};

const DAY_SECONDS: u32 = 24 * 3600;

#[derive(clap::Subcommand)]
pub enum Token {
    /// Print a new token, for a script
    Create {
        #[arg(long, ignore_case = true)]
        role: TokenRole,
        /// What it is for
        #[arg(long, value_name = "TEXT", default_value = "")]
        name: String,
        /// How long it lasts [default: as long as the token that makes it]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=36_500))]
        days: Option<u32>,
    },
    /// Print a token for one host's routes with `login`. It lasts up to 12 hours
    Gateway {
        /// Such as https://acme.example.com
        url: String,
        /// Needed on a host that tenants share
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
    },
    /// List the tokens, logins included
    List(Listing),
    /// Make a token stop working, with the tokens, invites and join keys that it made
    Revoke {
        /// As `token list` shows it
        id: String,
    },
}

#[derive(clap::Subcommand)]
pub enum User {
    /// Add a user
    Create {
        name: String,
        #[arg(long, ignore_case = true)]
        role: Role,
        #[command(flatten)]
        password: Password,
    },
    /// List the users
    List(Listing),
    /// Change a user's role
    Role {
        name: String,
        #[arg(ignore_case = true)]
        role: Role,
    },
    /// Set a password, which ends that user's logins
    Password {
        /// Another user [default: yourself, after your current password]
        name: Option<String>,
        #[command(flatten)]
        password: Password,
    },
    /// Delete a user, with that user's logins, tokens and connections, and its name in Grants
    Delete { name: String },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Role {
    /// May do everything
    Admin,
    /// Reads what is declared and its state, but no secret, and changes nothing
    Viewer,
    /// Has no rights but those of its Grants
    Member,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum TokenRole {
    /// May do all that you may
    Admin,
    /// Only reads, and no secret
    Viewer,
}

impl From<Role> for UserRole {
    fn from(role: Role) -> Self {
        match role {
            Role::Admin => Self::Admin,
            Role::Viewer => Self::Viewer,
            Role::Member => Self::Member,
        }
    }
}

impl Token {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        match self {
            Self::Create { role, name, days } => {
                let expires_in_seconds = days.map(|days| days * DAY_SECONDS);
                let role = if matches!(role, TokenRole::Admin) {
                    UserRole::Admin
                } else {
                    UserRole::Viewer
                };
                let request = TokenRequest { name, role, expires_in_seconds };
                let issued: IssuedToken = api.post(&["tokens"], &request).await?;
                note(format!(
                    "It is shown this once. To end it: selvedge token revoke {}",
                    issued.id
                ));
                issued
                    .expires_at
                    .into_iter()
                    .for_each(|end| note(format!("It ends at {}.", instant(end))));
                Ok(say(issued.token)?)
            }
            Self::Gateway { url, tenant } => {
                let request = VisitRequest { url, tenant, ..VisitRequest::default() };
                let visit: Visit = api.post(&["visit"], &request).await?;
                note(format!("It ends at {}, or with your login.", instant(visit.until)));
                Ok(say(visit.token.unwrap_or_default())?)
            }
            Self::List(listing) => listing.show(api.get(&["tokens"]).await?, token_table),
            Self::Revoke { id } => {
                anyhow::ensure!(
                    !id.contains('_'),
                    "give the token's id, which `selvedge token list` shows"
                );
                api.send(api.request(Method::DELETE, &["tokens", &id])?).await?;
                Ok(say(format!("Token/{id} revoked"))?)
            }
        }
    }
}

impl User {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        let (name, change) = match self {
            Self::Create { name, role, password } => {
                let user = NewUser { name, role: role.into(), password: password.choose()? };
                let user: UserSummary = api.post(&["users"], &user).await?;
                return Ok(say(format!("User/{} created", user.name))?);
            }
            Self::List(listing) => return listing.show(api.get(&["users"]).await?, user_table),
            Self::Delete { name } => {
                api.send(api.request(Method::DELETE, &["users", &name])?).await?;
                return Ok(say(format!("User/{name} deleted"))?);
            }
            Self::Password { name: None, password } => {
                let current_password = password.read("Current password")?;
                let change = PasswordChange { current_password, new_password: password.choose()? };
                api.send(api.request(Method::POST, &["user", "change-password"])?.json(&change))
                    .await?;
                return Ok(say("Your password is changed, and your logins have ended.")?);
            }
            Self::Password { name: Some(name), password } => {
                (name, UserChange { password: Some(password.choose()?), role: None })
            }
            Self::Role { name, role } => {
                (name, UserChange { role: Some(role.into()), password: None })
            }
        };
        api.send(api.request(Method::PATCH, &["users", &name])?.json(&change)).await?;
        Ok(say(format!("User/{name} updated"))?)
    }
}

fn token_table(list: TokenList) -> String {
    let rows = list.tokens.into_iter().map(|token| {
        let ends = token.expires_at.map(instant).unwrap_or_default();
        [token.id, word(token.role), token.user, instant(token.created_at), ends, token.name]
    });
    table(["ID", "ROLE", "USER", "MADE", "ENDS", "NAME"], rows)
}

fn user_table(list: UserList) -> String {
    let rows = list.users.into_iter().map(|UserSummary { name, role, sso }| {
        let (until, groups) =
            sso.map(|it| (instant(it.until), Vec::from_iter(it.groups))).unwrap_or_default();
        [name, word(role), until, groups.join(",")]
    });
    table(["NAME", "ROLE", "SIGNED-IN-UNTIL", "GROUPS"], rows)
}
