//! The controller's flags for single sign-on.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as Text;
use selvedge_controller::Oidc;

use super::DAY_SECONDS;

#[derive(clap::Args)]
#[group(skip)]
pub struct SingleSignOn {
    /// The OpenID Connect provider at which people sign in
    #[arg(long, env = "SELVEDGE_OIDC_ISSUER", value_name = "URL", requires = "oidc_client_id", value_parser = Text::new())]
    oidc_issuer: Option<String>,
    /// This controller's client there
    #[arg(long, env = "SELVEDGE_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer", value_parser = Text::new())]
    oidc_client_id: Option<String>,
    /// That client's secret, if it has one; prefer the variable
    #[arg(
        long,
        env = "SELVEDGE_OIDC_CLIENT_SECRET",
        value_name = "TEXT",
        requires = "oidc_issuer",
        hide_env_values = true
    )]
    oidc_client_secret: Option<String>,
    /// The scopes to ask for, parted by spaces [default: openid email profile, and groups if the provider lists it]
    #[arg(long, env = "SELVEDGE_OIDC_SCOPES", value_name = "LIST", value_parser = Text::new())]
    oidc_scopes: Option<String>,
    /// The claim that holds a user's name. People must not be able to choose it
    #[arg(long, env = "SELVEDGE_OIDC_USER_CLAIM", value_name = "NAME", default_value = "email", value_parser = Text::new())]
    oidc_user_claim: String,
    /// The claim that holds a user's groups
    #[arg(long, env = "SELVEDGE_OIDC_GROUPS_CLAIM", value_name = "NAME", default_value = "groups", value_parser = Text::new())]
    oidc_groups_claim: String,
    /// How long a sign-in lasts, and so how soon someone who is removed at the provider loses access
    #[arg(long, env = "SELVEDGE_OIDC_SIGN_IN_SECONDS", value_name = "N", default_value_t = DAY_SECONDS / 2)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=90 * DAY_SECONDS))]
    oidc_sign_in_seconds: u64,
}

impl SingleSignOn {
    pub fn settings(self) -> Option<Oidc> {
        Some(Oidc {
            issuer: self.oidc_issuer?.trim().into(),
            client_id: self.oidc_client_id?.trim().into(),
            // One that comes from a file often ends with a line break.
            client_secret: self
                .oidc_client_secret
                .map(|it| it.trim().to_owned())
                .filter(|it| !it.is_empty()),
            scopes: self.oidc_scopes,
            user_claim: self.oidc_user_claim,
            groups_claim: self.oidc_groups_claim,
            sign_in_lifetime: Duration::from_secs(self.oidc_sign_in_seconds),
        })
    }
}
