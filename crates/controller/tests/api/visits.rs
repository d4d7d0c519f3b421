//! Sessions for the gateway's rules with `login`.

use selvedge_model::policy::all_logins;
use selvedge_model::tenancy::Session;
use serde_json::{Value, json};
use url::Url;

use crate::grants::fleet;
use crate::harness::{Api, Reply, send};

const PASSWORD: &str = "a long password";

/// With a console session of vera's, who has a Grant for `ssh.acme`.
async fn site() -> (Api, String) {
    let api = fleet().await;
    let hosts = ["{tenant}.example.com", "app.example.com", "*.example.net"];
    let rules = [json!({"pathPrefix": "/", "target": "ssh", "login": true})];
    let spec =
        json!({"ingress": {"hosts": hosts, "trustedProxies": 1}, "routing": {"rules": rules}});
    api.apply(&format!("kind: TFRCluster\nmetadata: {{name: main}}\nspec: {spec}\n")).await.is(200);
    api.call("POST", "/users", json!({"name": "vera", "role": "member", "password": PASSWORD}))
        .await
        .is(201);
    let token = log_in(&api).await;
    (api, token)
}

async fn log_in(api: &Api) -> String {
    let login = json!({"email": "vera", "password": PASSWORD});
    let tokens = send(api.anonymous("POST", "/user/login").json(&login)).await.is(200);
    tokens["accessToken"].as_str().unwrap().into()
}

async fn post(api: &Api, token: &str, path: &str, body: Value) -> Reply {
    send(api.anonymous("POST", path).bearer_auth(token).json(&body)).await
}

async fn verified(api: &Api, text: &str) -> Session {
    let key = api.plan("hub").await.gateway.unwrap().sign_in.unwrap().key;
    selvedge_pki::session::verify(text, &key).unwrap()
}

#[tokio::test]
async fn a_session_goes_only_to_a_declared_host_of_its_tenant() {
    let (api, vera) = site().await;
    let visit = async |url: &str, tenant: &str| {
        let body =
            json!({"url": url, "tenant": tenant, "service": "ssh", "browser": "0".repeat(64)});
        post(&api, &vera, "/visit", body).await
    };
    for host in ["acme.example.com", "app.example.com"] {
        let answer = visit(&format!("https://{host}/a?b=c&d#e"), "acme").await.is(200);
        let back = Url::parse(answer["location"].as_str().unwrap()).unwrap();
        assert!(back.as_str().starts_with(&format!("https://{host}/.selvedge/signed-in?")));
        let [(_, text), (_, page)] = &Vec::from_iter(back.query_pairs())[..] else {
            panic!("{back}")
        };
        let session = verified(&api, text).await;
        assert_eq!((&*session.host, session.tenant.as_str(), &**page), (host, "acme", "/a?b=c&d"));
        assert!(session.browser.is_some() && !session.admin && answer["token"].is_null());
    }
    for url in [
        "https://elsewhere.test/",
        "https://globex.example.com/",
        "https://acme.example.net/",
        "https://acme.example.com.elsewhere.test/",
        "https://acme.example.com@elsewhere.test/",
        "https://elsewhere.test\\@acme.example.com/",
        "https://acme.example.com:8443/",
        "http://acme.example.com/",
        "javascript:alert(1)",
        "//acme.example.com/",
    ] {
        visit(url, "acme").await.is(400);
    }
    for tenant in ["globex", "nobody"] {
        let refusal = visit(&format!("https://{tenant}.example.com/"), tenant).await;
        refusal.refuses(403, &[&format!("no Grant lets vera connect to ssh.{tenant};")]);
    }
    assert_eq!(api.get("/connections").await["connections"][0]["outcome"], "refused");

    let shared = json!({"url": "https://app.example.com"});
    post(&api, &vera, "/visit", shared).await.refuses(400, &["name the tenant"]);
    let looker = api.call("POST", "/tokens", json!({"name": "", "role": "viewer"})).await.is(201);
    let own = json!({"url": "https://acme.example.com"});
    post(&api, looker["token"].as_str().unwrap(), "/visit", own)
        .await
        .refuses(403, &["only looks"]);
}

#[tokio::test]
async fn a_logout_ends_its_own_sessions_and_a_new_password_all() {
    let (api, first) = site().await;
    let (second, mut sessions) = (log_in(&api).await, Vec::new());
    for login in [&first, &second] {
        let answer =
            post(&api, login, "/visit", json!({"url": "https://acme.example.com"})).await.is(200);
        let token = answer["token"].as_str().unwrap();
        send(api.anonymous("GET", "/user/rights").bearer_auth(token)).await.is(401);
        sessions.push(verified(&api, token).await);
    }
    let void = async || {
        let withdrawn = api.plan("hub").await.policy.people.withdrawn.clone();
        let is_void = |it: &Session| {
            [&it.login, &all_logins("vera")]
                .iter()
                .any(|key| withdrawn.get(*key) > Some(&it.issued))
        };
        sessions.iter().map(is_void).collect::<Vec<_>>()
    };
    assert_eq!(void().await, [false, false]);
    post(&api, &first, "/user/logout", json!({})).await.is(204);
    assert_eq!(void().await, [true, false]);
    let change = json!({"currentPassword": PASSWORD, "newPassword": "another long password"});
    post(&api, &second, "/user/change-password", change).await.is(204);
    assert_eq!(void().await, [true, true]);
}
