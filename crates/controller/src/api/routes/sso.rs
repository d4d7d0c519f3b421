//! Single sign-on, for the console and for `selvedge login --sso`.

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::api::{IssuedToken, SignIn, SsoAnswer, SsoBegun, SsoRequest, SsoStatus};
use selvedge_model::ids::loopback_address;
use url::Url;
use utoipa_axum::routes;

use super::users::add_user;
use super::{Answer, Refusal, Routes};
use crate::api::app::{App, Shared};
use crate::api::auth::oidc::{Identity, Provider};
use crate::api::http::extract::{Body, Source};
use crate::core::accounts::tokens;
use crate::core::audit::Author;
use crate::core::state::records::{ProviderAccount, Token, User, UserRole};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_sso)).routes(routes!(begin_sso)).routes(routes!(finish_sso))
}

/// Whether there is an identity provider.
#[utoipa::path(get, path = "/sso", tag = "users", responses((status = 200, body = SsoStatus)))]
async fn get_sso(app: Shared) -> Json<SsoStatus> {
    Json(SsoStatus { enabled: app.provider.is_some() })
}

/// Says where to send the browser.
#[utoipa::path(post, path = "/sso/begin", tag = "users", request_body = SsoRequest,
    responses((status = 200, body = SsoBegun)))]
async fn begin_sso(
    app: Shared,
    Body(SsoRequest { redirect_uri }): Body<SsoRequest>,
) -> Answer<Json<SsoBegun>> {
    let (provider, own) = (provider(&app)?, app.urls.with_replicas(&app.state()));
    let is_ours = |url: &Url| {
        let mut own = own.iter().chain(&app.urls.public).filter_map(|it| Url::parse(it).ok());
        url.host_str().and_then(loopback_address).is_some()
            || own.any(|it| it.origin() == url.origin())
    };
    if !Url::parse(&redirect_uri).is_ok_and(|url| url.scheme().starts_with("http") && is_ours(&url))
    {
        let message =
            "is neither on loopback nor at the controller's --public-url; open the console there";
        return Err(Refusal::invalid(format!("redirectUri: {redirect_uri:?} {message}")));
    }
    provider.begin(redirect_uri).await.map(Json)
}

/// Trades the provider's answer for a token that lasts as long as a sign-in does.
#[utoipa::path(post, path = "/sso/finish", tag = "users", request_body = SsoAnswer,
    responses((status = 201, body = IssuedToken)))]
async fn finish_sso(
    app: Shared,
    Source(source): Source,
    author: Author,
    Body(answer): Body<SsoAnswer>,
) -> Answer<(StatusCode, Json<IssuedToken>)> {
    let provider = provider(&app)?;
    let Identity { issuer, subject, user: name, groups } = provider.finish(answer).await?;
    let (now, author) = (Timestamp::now(), author.login(&name, false));
    let until = now.checked_add(provider.settings.sign_in_lifetime).map_err(Refusal::internal)?;
    let written = app.write(move |state| {
        let old = state.users.get(&name).map(|user| user.provider.as_ref());
        let is_same = old.flatten().is_some_and(|it| (&it.issuer, &it.subject) == (&issuer, &subject));
        let account = ProviderAccount { issuer, subject, sign_in: SignIn { groups, until } };
        let user = User { role: UserRole::Member, password_hash: String::new(), provider: Some(account) };
        match old {
            None => add_user(state, &name, user)?,
            Some(_) if is_same => state.users.put(&name, user),
            Some(_) => {
                return Err(Refusal::conflict(format!(
                    "the name {name} is a local user's, or another account's at the provider; if that \
                     one is gone, an admin can run `selvedge user delete {name}`"
                )));
            }
        }
        let token = Token::new(&format!("sign-in from {source}"), &name, UserRole::Member, now);
        Ok(tokens::store(state, Token { from_login: true, expires_at: Some(until), ..token })?)
    });
    Ok((StatusCode::CREATED, Json(author.behind(written).await?.value)))
}

fn provider(app: &App) -> Answer<&Provider> {
    let message = "this controller has no identity provider; log in with a password, or start it with --oidc-issuer";
    app.provider.as_ref().ok_or_else(|| Refusal::not_found(message))
}
