//! Signing in at an OpenID Connect provider, by the authorization code flow with PKCE.
//!
//! The browser comes back to whoever began the sign-in: the console, or a port of `selvedge login`.
//! That one holds a signed ticket meanwhile, so the controller keeps nothing and any replica can finish.

mod claims;
mod endpoints;

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
pub use claims::Identity;
use endpoints::Endpoints;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use selvedge_model::api::{SsoAnswer, SsoBegun};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::api::{Answer, Refusal};
use crate::core::{StartError, random};
use crate::options::Oidc;

const TICKET_AUDIENCE: &str = "sso";
const TICKET_SECONDS: i64 = 600;

pub struct Provider {
    pub settings: Oidc,
    endpoints: Endpoints,
    signing: EncodingKey,
    checking: DecodingKey,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    aud: String,
    exp: i64,
    state: String,
    nonce: String,
    verifier: String,
    redirect_uri: String,
}

impl Provider {
    /// The provider is not asked anything yet, so the controller starts without it.
    pub fn new(settings: Oidc, key: &str) -> Result<Self, StartError> {
        let failed = |error: jsonwebtoken::errors::Error| StartError::Oidc(error.to_string());
        Ok(Self {
            endpoints: Endpoints::new(&settings).map_err(StartError::Oidc)?,
            signing: EncodingKey::from_secret(key.as_bytes()).map_err(failed)?,
            checking: DecodingKey::from_secret(key.as_bytes()).map_err(failed)?,
            settings,
        })
    }

    pub async fn begin(&self, redirect_uri: String) -> Answer<SsoBegun> {
        let discovered = self.endpoints.discover().await?;
        let secret = || random::<32>().map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
        let ticket = Ticket {
            aud: TICKET_AUDIENCE.into(),
            exp: Timestamp::now().as_second() + TICKET_SECONDS,
            state: secret()?,
            nonce: secret()?,
            verifier: secret()?,
            redirect_uri,
        };
        // Some providers give groups only for this scope, and others refuse it.
        let has_scope = discovered.scopes_supported.iter().any(|scope| scope == "groups");
        let usual = if has_scope { "openid email profile groups" } else { "openid email profile" };
        let mut url = Url::parse(&discovered.authorization_endpoint).map_err(Refusal::internal)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &ticket.redirect_uri),
            ("scope", self.settings.scopes.as_deref().unwrap_or(usual)),
            ("state", &ticket.state),
            ("nonce", &ticket.nonce),
            (
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, ticket.verifier.as_bytes())),
            ),
            ("code_challenge_method", "S256"),
        ]);
        let ticket = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &ticket, &self.signing);
        Ok(SsoBegun { url: url.into(), ticket: ticket.map_err(Refusal::internal)? })
    }

    pub async fn finish(&self, SsoAnswer { ticket, query }: SsoAnswer) -> Answer<Identity> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_audience(&[TICKET_AUDIENCE]);
        let ticket = jsonwebtoken::decode::<Ticket>(&ticket, &self.checking, &validation);
        let ticket = ticket
            .map_err(|_| refused("its ticket is not valid, or over 10 minutes old; begin again"))?
            .claims;
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        if query.contains_key("error") && !query.contains_key("state") {
            // Without the state its words could be anyone's, so they are not shown.
            return Err(refused("the identity provider refused it"));
        } else if query.get("state").is_none_or(|state| *state != ticket.state) {
            return Err(refused("the answer's state is that of another sign-in; begin again"));
        } else if let Some(error) = query.get("error") {
            let description = query.get("error_description").unwrap_or(error);
            return Err(refused(&format!("the identity provider said {description:?}")));
        }
        let code = query.get("code").ok_or_else(|| refused("the answer has no code"))?;
        let discovered = self.endpoints.discover().await?;
        let tokens = self
            .endpoints
            .redeem(&discovered, code, &ticket.verifier, &ticket.redirect_uri)
            .await?;
        // Read each time, so that the provider can replace its keys at any moment.
        let keys = self.endpoints.keys(&discovered).await?;
        let claims = claims::verify(
            &tokens.id_token,
            &keys,
            &discovered.issuer,
            &self.settings.client_id,
            &ticket.nonce,
        );
        let mut claims =
            claims.map_err(|cause| refused(&format!("the provider's ID token {cause}")))?;
        let Oidc { user_claim, groups_claim, .. } = &self.settings;
        let verified = (user_claim == "email").then_some("email_verified");
        if [user_claim.as_str(), groups_claim]
            .into_iter()
            .chain(verified)
            .any(|it| !claims.contains_key(it))
        {
            let more = self.endpoints.user_info(&discovered, &tokens).await?;
            claims::fill_in(&mut claims, more).map_err(refused)?;
        }
        Identity::from_claims(&claims, &self.settings).map_err(|cause| refused(&cause))
    }
}

fn refused(cause: &str) -> Refusal {
    Refusal::unauthenticated(&format!("the sign-in failed: {cause}"))
}
