//! Status, login, sessions and tokens.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Api, Reply, each, eventually, has, send};

pub async fn log_in(api: &Api, user: &str, password: &str) -> Reply {
    let body = json!({"email": user, "password": password, "totp": ""});
    send(api.anonymous("POST", "/user/login").bearer_auth("").json(&body)).await
}

pub async fn profile(api: &Api, token: &Value) -> Reply {
    send(api.anonymous("GET", "/user/profile").bearer_auth(token.as_str().unwrap())).await
}

async fn refresh(api: &Api, token: &Value) -> Reply {
    send(api.anonymous("POST", "/user/refresh").json(&json!({"refreshToken": token}))).await
}

#[tokio::test]
async fn status_is_public_and_has_a_version_that_iofog_clients_accept() {
    let api = Api::start().await;
    for path in ["/status", "/live", "/status/"] {
        let reply = send(api.anonymous("GET", path).bearer_auth("")).await;
        assert!(reply.headers.contains_key("date"));
        let status = reply.is(200);
        assert_eq!(status["status"], "online");
        assert!(status["timestamp"].is_u64() && status["uptimeSec"].is_u64());
        assert!(status["versions"]["controller"].as_str().unwrap().starts_with("3."));
    }
    let listed = send(api.anonymous("GET", "/architectures")).await.is(200);
    assert_eq!(
        each(&listed["architectures"], "name"),
        ["auto", "amd64", "arm64", "riscv64", "arm"]
    );
}

#[tokio::test]
async fn a_session_runs_from_login_to_logout() {
    let api = Api::start().await;
    let password = api.config.password.clone().unwrap();
    for (user, password) in [("admin", "wrong"), ("admin", ""), ("nobody", &password)] {
        assert_eq!(log_in(&api, user, password).await.is(401)["name"], "InvalidCredentialsError");
    }
    let first = log_in(&api, "admin", &password).await.is(200);
    has(
        &profile(&api, &first["accessToken"]).await.is(200),
        json!({"email": "admin", "groups": ["admin"]}),
    );
    let bare = first["accessToken"].as_str().unwrap();
    send(api.anonymous("GET", "/iofog-list").header("authorization", bare)).await.is(200);

    let refused = profile(&api, &first["refreshToken"]).await.is(401);
    assert!(refused["error"].as_str().unwrap().starts_with("Unauthorized: "));
    refresh(&api, &first["accessToken"]).await.is(401);
    refresh(&api, &json!("")).await.is(401);
    let second = refresh(&api, &first["refreshToken"]).await.is(200);

    send(api.anonymous("POST", "/user/logout").bearer_auth(bare)).await.is(204);
    profile(&api, &second["accessToken"]).await.is(401);
    refresh(&api, &second["refreshToken"]).await.is(401);
}

#[tokio::test]
async fn an_access_token_expires_and_its_refresh_token_does_not() {
    let api =
        Api::start_with(|options| options.access_token_lifetime = Duration::from_secs(1)).await;
    let pair = log_in(&api, "admin", api.config.password.as_ref().unwrap()).await.is(200);
    eventually(async || profile(&api, &pair["accessToken"]).await.status == 401).await;
    refresh(&api, &pair["refreshToken"]).await.is(200);
}

#[tokio::test]
async fn a_given_password_replaces_the_old_one_and_ends_its_sessions() {
    let mut api = Api::start().await;
    let generated = api.config.password.clone().unwrap();
    let old = log_in(&api, "admin", &generated).await.is(200);
    api.restart().await;
    profile(&api, &old["accessToken"]).await.is(200);

    api.options.admin_password = Some("a chosen password".into());
    api.restart().await;
    assert_eq!(api.config.password, None);
    profile(&api, &old["accessToken"]).await.is(401);
    log_in(&api, "admin", &generated).await.is(401);

    (api.options.admin_username, api.options.admin_password) = (Some("ops".into()), None);
    api.restart().await;
    log_in(&api, "admin", "a chosen password").await.is(401);
    log_in(&api, "ops", "a chosen password").await.is(200);
}

#[tokio::test]
async fn a_lasting_token_works_until_it_is_deleted() {
    let api = Api::start().await;
    let issued =
        api.call("POST", "/tokens", json!({"name": "laptop", "role": "admin"})).await.is(201);
    profile(&api, &issued["token"]).await.is(200);
    let listed = api.get("/tokens").await;
    assert!(each(&listed["tokens"], "name").contains(&"laptop"));
    assert!(!listed.to_string().contains(issued["token"].as_str().unwrap()));

    let path = format!("/tokens/{}", issued["id"].as_str().unwrap());
    api.ask("DELETE", &path).await.is(204);
    profile(&api, &issued["token"]).await.is(401);
    api.ask("DELETE", &path).await.is(404);
}

#[tokio::test]
async fn guessing_is_cut_short_and_locks_out_nobody_else() {
    let api = Api::start().await;
    let password = api.config.password.clone().unwrap();
    let guess = |path| {
        let body = json!({"email": "admin", "password": "a guess"});
        tokio::spawn(send(api.anonymous("POST", path).json(&body)))
    };
    let guesses: Vec<_> =
        ["/user/login", "/user/token"].into_iter().cycle().take(40).map(guess).collect();
    let mut checked = 0;
    for guess in guesses {
        let status = guess.await.unwrap().status;
        assert!([401, 429].contains(&status));
        checked += usize::from(status == 401);
    }
    assert!((5..=7).contains(&checked), "{checked}");

    // The right password would tell the guesser as much as any other.
    let refused = log_in(&api, "admin", &password).await;
    assert!(refused.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() <= 91);
    refused.refuses(429, &["try again"]);
    api.get("/users").await;

    let roots =
        [reqwest::Certificate::from_pem(api.config.ca.as_ref().unwrap().as_bytes()).unwrap()];
    let elsewhere = reqwest::Client::builder().no_proxy().tls_certs_only(roots);
    let elsewhere = elsewhere.local_address("127.0.0.2".parse().ok()).build().unwrap();
    let login = elsewhere.post(format!("{}/api/v3/user/login", api.config.url));
    send(login.json(&json!({"email": "admin", "password": password}))).await.is(200);
}
