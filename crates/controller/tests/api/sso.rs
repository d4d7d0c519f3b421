//! Single sign-on, against a provider that can be told to answer wrongly.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use selvedge_controller::Oidc;
use selvedge_model::policy::Denial;
use serde_json::{Value, json};

use crate::grants::{FLEET, certified, judged};
use crate::harness::{Api, Reply, eventually, has, send};
use crate::roles::{Person, add_user, yaml};

const REDIRECT: &str = "http://127.0.0.1:1/callback";

struct Site {
    api: Api,
    issuer: String,
    key: EncodingKey,
    /// By code: the PKCE challenge, and the ID token.
    codes: Arc<Mutex<HashMap<String, (String, String)>>>,
}

/// A sign-in that the browser has been through, before the controller hears of it.
struct Attempt {
    ticket: Value,
    state: String,
    challenge: String,
    claims: Value,
}

fn new_key() -> EncodingKey {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref())
}

fn fields(query: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

impl Site {
    async fn start(sign_in_seconds: u64) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (issuer, key) = (format!("http://{}", listener.local_addr().unwrap()), new_key());
        let codes = Arc::<Mutex<HashMap<String, (String, String)>>>::default();
        let discovery = json!({
            "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"), "jwks_uri": format!("{issuer}/keys"),
        });
        let keys = json!({"keys": [{"kty": "unheard-of"}, Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap()]});
        let issued = codes.clone();
        let redeem = async move |headers: HeaderMap, form: String| {
            let form = fields(&form);
            assert_eq!(
                headers["authorization"],
                format!("Basic {}", BASE64_STANDARD.encode("selvedge:a%2Bb"))
            );
            assert_eq!(form["redirect_uri"], REDIRECT);
            let proof =
                BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
            match issued.lock().unwrap().remove(&form["code"]) {
                Some((challenge, token)) if challenge == proof => {
                    (StatusCode::OK, Json(json!({"id_token": token})))
                }
                _ => (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))),
            }
        };
        let routes = axum::Router::new()
            .route("/.well-known/openid-configuration", get(async move || Json(discovery.clone())))
            .route("/keys", get(async move || Json(keys.clone())))
            .route("/token", post(redeem));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let oidc = Oidc {
            issuer: issuer.clone(),
            client_id: "selvedge".into(),
            client_secret: Some("a+b".into()),
            scopes: None,
            user_claim: "email".into(),
            groups_claim: "groups".into(),
            sign_in_lifetime: Duration::from_secs(sign_in_seconds),
        };
        let api = Api::start_with(|options| options.oidc = Some(oidc)).await;
        let grant =
            "Grant crew | tenant: acme, groups: [crew], role: viewer, connect: {services: [db]}";
        api.apply(&yaml(&format!("{FLEET}{grant}"))).await.is(200);
        Self { api, issuer, key, codes }
    }

    async fn ask(&self, path: &str, body: Value) -> Reply {
        send(self.api.anonymous("POST", path).json(&body)).await
    }

    async fn begin(&self) -> Attempt {
        let mut begun = self.ask("/sso/begin", json!({"redirectUri": REDIRECT})).await.is(200);
        let mut query = fields(begun["url"].as_str().unwrap().split_once('?').unwrap().1);
        assert_eq!(query["code_challenge_method"], "S256");
        let claims = json!({
            "iss": self.issuer, "aud": "selvedge", "sub": "17", "nonce": query["nonce"],
            "exp": jiff::Timestamp::now().as_second() + 300, "email": "Noor@example.com", "groups": ["crew"],
        });
        let mut take = |name| query.remove(name).unwrap();
        Attempt {
            ticket: begun["ticket"].take(),
            state: take("state"),
            challenge: take("code_challenge"),
            claims,
        }
    }

    async fn finish_with(&self, attempt: &Attempt, token: String) -> Reply {
        self.codes.lock().unwrap().insert("code".into(), (attempt.challenge.clone(), token));
        let query = format!("code=code&state={}", attempt.state);
        self.ask("/sso/finish", json!({"ticket": attempt.ticket, "query": query})).await
    }

    async fn finish(&self, attempt: &Attempt) -> Reply {
        self.finish_with(attempt, sign(Algorithm::ES256, attempt, &self.key)).await
    }

    /// With these claims in place of the usual ones. A null leaves one out.
    async fn sign_in(&self, changes: Value) -> Reply {
        let mut attempt = self.begin().await;
        let claims = attempt.claims.as_object_mut().unwrap();
        claims.extend(changes.as_object().unwrap().clone());
        claims.retain(|_, value| !value.is_null());
        self.finish(&attempt).await
    }

    async fn person(&self, changes: Value) -> Person<'_> {
        Person {
            api: &self.api,
            token: self.sign_in(changes).await.is(201)["token"].as_str().unwrap().into(),
        }
    }
}

fn sign(algorithm: Algorithm, attempt: &Attempt, key: &EncodingKey) -> String {
    jsonwebtoken::encode(&Header::new(algorithm), &attempt.claims, key).unwrap()
}

#[tokio::test]
async fn a_wrong_issuer_audience_or_nonce_and_an_expired_token_are_each_refused() {
    let site = Site::start(3600).await;
    for (changes, word) in [
        (json!({"iss": "https://other.example"}), "issuer"),
        (json!({"iss": null}), "lacks"),
        (json!({"aud": "other"}), "audience"),
        (json!({"aud": null}), "lacks"),
        (json!({"aud": ["selvedge", "other"], "azp": "other"}), "audience"),
        (json!({"nonce": "other"}), "nonce"),
        (json!({"nonce": null}), "nonce"),
        (json!({"exp": 1_000_000_000}), "expired"),
        (json!({"exp": null}), "lacks"),
        (json!({"email_verified": false}), "not verified"),
        (json!({"groups": null, "_claim_names": {"groups": "a"}}), "too many"),
        (json!({"email": null}), "--oidc-user-claim"),
        (json!({"email": "(controller)"}), "not a user's name"),
    ] {
        site.sign_in(changes).await.refuses(401, &[word]);
    }
    assert_eq!(site.api.get("/users").await["users"].as_array().unwrap().len(), 1);
    site.sign_in(json!({})).await.is(201);
}

#[tokio::test]
async fn a_wrong_signature_state_ticket_or_verifier_is_refused() {
    let site = Site::start(3600).await;
    let (attempt, other) = (site.begin().await, site.begin().await);
    let unsigned = [json!({"alg": "none"}), attempt.claims.clone()]
        .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
    for token in [
        sign(Algorithm::ES256, &attempt, &new_key()),
        sign(Algorithm::HS256, &attempt, &EncodingKey::from_secret(b"a+b").unwrap()),
        unsigned.join(".") + ".",
    ] {
        site.finish_with(&attempt, token).await.refuses(401, &["signature"]);
    }
    let copy = || Attempt {
        ticket: attempt.ticket.clone(),
        state: attempt.state.clone(),
        challenge: attempt.challenge.clone(),
        claims: attempt.claims.clone(),
    };
    site.finish(&Attempt { state: other.state, ..copy() }).await.refuses(401, &["state"]);
    site.finish(&Attempt { ticket: json!("a.b.c"), ..copy() }).await.refuses(401, &["ticket"]);
    let denied = json!({"ticket": attempt.ticket, "query": "error=access_denied"});
    site.ask("/sso/finish", denied).await.refuses(401, &["provider refused"]);
    // A code that was stolen from another sign-in.
    site.finish(&Attempt { challenge: other.challenge, ..copy() })
        .await
        .refuses(401, &["invalid_grant"]);
    site.ask("/sso/begin", json!({"redirectUri": "https://other.example/"}))
        .await
        .refuses(400, &["--public-url"]);
    // A ticket is signed with the sessions' key.
    Person { api: &site.api, token: attempt.ticket.as_str().unwrap().into() }
        .ask("/user/profile")
        .await
        .is(401);
    site.finish(&attempt).await.is(201);
}

#[tokio::test]
async fn groups_follow_each_sign_in_and_a_name_stays_with_its_account() {
    let site = Site::start(3600).await;
    let (api, noor) = (&site.api, site.person(json!({})).await);
    has(
        &noor.ask("/user/rights").await.is(200),
        json!({"user": "noor@example.com", "role": "member", "tenants": {"acme": "viewer"}}),
    );
    let person = certified(noor.connect("db.acme").await);
    site.sign_in(json!({"groups": ["crew", "more"]})).await.is(201);
    assert_eq!(judged(api, &person, "db.acme").await, Ok(()));
    site.sign_in(json!({"groups": []})).await.is(201);
    assert_eq!(judged(api, &person, "db.acme").await, Err(Denial::LoginEnded));
    noor.ask("/services").await.is(403);

    site.sign_in(json!({"sub": "18"})).await.refuses(409, &["another account"]);
    add_user(api, "Otto@example.com", "admin").await;
    site.sign_in(json!({"email": "otto@example.com"})).await.is(409);
    site.sign_in(json!({"email": "admin"})).await.is(409);
    api.call("PATCH", "/users/noor@example.com", json!({"role": "admin"}))
        .await
        .refuses(409, &["Grants"]);
    site.ask("/user/token", json!({"email": "noor@example.com", "password": ""})).await.is(401);
}

#[tokio::test]
async fn all_that_a_person_holds_ends_with_the_sign_in() {
    let site = Site::start(5).await;
    site.api.apply(&yaml("Grant root | tenant: \"*\", groups: [crew], role: admin")).await.is(200);
    let noor = site.person(json!({})).await;
    let made =
        noor.call("POST", "/tokens", json!({"role": "admin", "expiresInSeconds": 9999})).await;
    let certificate = noor.connect("db.acme").await;
    eventually(async || noor.ask("/user/profile").await.status == 401).await;
    // On a slow machine the sign-in may have ended before either was had.
    if let Some(token) = made.body["token"].as_str() {
        Person { api: &site.api, token: token.into() }.ask("/user/profile").await.is(401);
    }
    if certificate.status != 401 {
        assert_eq!(
            judged(&site.api, &certified(certificate), "db.acme").await,
            Err(Denial::LoginEnded)
        );
    }
}
