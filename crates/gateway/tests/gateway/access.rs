//! `login` and `allowedClients`. A balancer is taken to have ended TLS, so that no test needs any.

use std::io::ErrorKind;

use jiff::{SignedDuration, Timestamp};
use selvedge_gateway::{Options, Visitors};
use selvedge_model::api::Outcome;
use selvedge_model::tenancy::{GatewayPlan, Session, SignInPlan};
use selvedge_pki::session::{browser_mark, public_key, sign};
use selvedge_router::Record;
use serde_json::{Value, json};

use crate::harness::{Backend, Message, Peer, Rig, plan};
use crate::websockets::{ASK, ROBOT, TARGET};

const SEED: [u8; 32] = [7; 32];
const HTTPS: &str = "X-Forwarded-Proto: https";
const PAGE_LOAD: &str = "Accept: text/html";
const API: &str = "tfrobot-http.a";
const ADMIN: &str = "/admin?namespace=a";

struct Guarded {
    rig: Rig,
    visitors: Visitors,
    record: Record,
}

/// `/admin`, but for `/admin/open`, and `/socket.io/` need a sign-in.
fn guarded_plan() -> GatewayPlan {
    let rules = json!({"rules": [
        {"pathPrefix": "/", "target": "tfrobot-http"},
        {"pathPrefix": "/admin", "target": "tfrobot-http", "login": true},
        {"pathPrefix": "/admin/open", "target": "tfrobot-http"},
        {"pathPrefix": "/socket.io/", "target": "tf-robot-{robotId}", "login": true},
    ]});
    let key = public_key(&SEED).unwrap();
    GatewayPlan {
        routing: serde_json::from_value(rules).unwrap(),
        sign_in: Some(SignInPlan { url: "https://controller.test".into(), key }),
        ..plan(json!({"trustedProxies": 1, "cors": {"origins": ["https://friend.test", "*"]}}))
    }
}

fn grant(service: &str) -> Value {
    json!({"grants": {"g": {"users": ["vera"], "tenant": "a", "services": [service]}}})
}

fn session() -> Session {
    let now = Timestamp::now();
    Session {
        host: "gateway.test".into(),
        tenant: "a".into(),
        user: "Vera".into(),
        groups: ["support".into()].into(),
        admin: false,
        login: "one".into(),
        issued: Default::default(),
        since: now,
        until: now + SignedDuration::from_hours(1),
        browser: None,
    }
}

fn bearer(session: &Session) -> String {
    format!("Authorization: Bearer {}", sign(session, &SEED).unwrap())
}

fn cookies(session: Session) -> String {
    let text = sign(&Session { browser: Some(browser_mark("secret")), ..session }, &SEED).unwrap();
    format!("Cookie: x=1; __Host-selvedge=secret; __Host-selvedge-a={text}; y=2")
}

impl Guarded {
    async fn start() -> Self {
        let record = Record::default();
        let visitors = Visitors::recorded_in(record.clone());
        let options = Options { visitors: visitors.clone(), ..Options::default() };
        let guarded = Self { rig: Rig::with(options, &guarded_plan()), visitors, record };
        guarded.rig.mirror(API).await;
        guarded.allow(grant("*"));
        guarded
    }

    fn allow(&self, people: Value) {
        let service = json!({"tenant": "a", "tags": ["line"], "backend": "defaultHub", "bridge": "defaultHub"});
        let services = json!({API: service, ROBOT: service});
        let policy = json!({"nodes": {}, "tenants": {}, "services": services, "people": people});
        self.visitors.follow(serde_json::from_value(policy).unwrap());
    }

    async fn get(&self, target: &str, headers: &[&str]) -> Message {
        self.rig.get(target, &[headers, &[HTTPS]].concat()).await
    }

    /// The client's end and the backend's, after a byte each way.
    async fn websocket(&self, backend: &Backend, headers: &[&str]) -> (Peer, Peer) {
        let mut client = self.rig.client().await;
        client.ask("GET", TARGET, &[&ASK, headers, &[HTTPS]].concat()).await;
        let mut server = backend.accept().await;
        server.head().await;
        server.send("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").await;
        assert_eq!(client.head().await.status(), 101);
        let mut ends = (client, server);
        pass_bytes(&mut ends).await;
        ends
    }
}

async fn pass_bytes((client, server): &mut (Peer, Peer)) {
    client.send("up").await;
    server.expect("up").await;
    server.send("down").await;
    client.expect("down").await;
}

async fn is_cut((mut client, mut server): (Peer, Peer)) {
    assert_eq!(client.rest().await, Err(ErrorKind::ConnectionReset));
    assert_eq!(server.rest().await.unwrap_or_default(), b"");
}

#[tokio::test]
async fn only_a_current_session_for_this_host_and_tenant_passes() {
    let site = Guarded::start().await;
    assert_eq!(site.get(ADMIN, &[&bearer(&session())]).await.status(), 200);
    let forged = format!("Authorization: Bearer {}", sign(&session(), &[8; 32]).unwrap());
    for credential in [
        "X-Selvedge-User: vera".into(),
        "Authorization: Bearer svg_".into(),
        forged,
        bearer(&Session { host: "other.test".into(), ..session() }),
        bearer(&Session { tenant: "b".into(), admin: true, ..session() }),
        bearer(&Session { until: Timestamp::now(), ..session() }),
        bearer(&Session { browser: Some(browser_mark("secret")), ..session() }),
        cookies(session()).replace("=secret", "=other"),
    ] {
        let answer = site.get(ADMIN, &[&credential]).await;
        answer.assert_refused(401, "login_required");
        assert_eq!(answer.values("www-authenticate"), ["Bearer"]);
    }
    let in_clear = site.rig.get(ADMIN, &[&bearer(&session())]).await;
    assert_eq!(in_clear.values("location"), ["https://gateway.test/admin?namespace=a"]);
    // Nor does a stranger learn which robots there are.
    let unknown = "/socket.io/?namespace=a&rid=none";
    site.get(unknown, &[]).await.assert_refused(401, "login_required");
    site.get(unknown, &[&bearer(&session())]).await.assert_refused(404, "unknown_robot");
    site.allow(grant("tfrobot-http"));
    site.get(unknown, &[&bearer(&session())]).await.assert_refused(403, "no_grant");
}

#[tokio::test]
async fn the_grants_of_the_moment_decide() {
    let site = Guarded::start().await;
    for (grant, status) in [
        (json!({"groups": ["support"], "tenant": "a", "tags": ["line"]}), 200),
        (json!({"users": ["vera"], "everyTenant": true, "services": ["tfrobot-http"]}), 200),
        (json!({"users": ["vera"], "tenant": "b", "services": ["*"]}), 403),
        (json!({"users": ["ivan"], "tenant": "a", "services": ["*"]}), 403),
        (json!({"users": ["vera"], "tenant": "a", "services": ["ssh"]}), 403),
        (
            json!({"users": ["vera"], "tenant": "a", "services": ["*"], "until": Timestamp::now()}),
            403,
        ),
    ] {
        site.allow(json!({"grants": {"g": grant}}));
        assert_eq!(site.get(ADMIN, &[&bearer(&session())]).await.status(), status, "{grant}");
    }
    assert_eq!(
        site.get(ADMIN, &[&bearer(&Session { admin: true, ..session() })]).await.status(),
        200
    );
    // A browser may get a better session, but is not sent round and round.
    assert_eq!(site.get(ADMIN, &[PAGE_LOAD, &cookies(session())]).await.status(), 403);
    let older = Session { since: Timestamp::UNIX_EPOCH, ..session() };
    assert_eq!(site.get(ADMIN, &[PAGE_LOAD, &cookies(older)]).await.status(), 303);
}

#[tokio::test]
async fn no_spelling_of_a_path_slips_past_its_guard() {
    let site = Guarded::start().await;
    let guarded = "/admin/ /%61dmin /%2561dmin //admin /ADMIN/x /admin;a=1/x /;/admin /admin%2fx \
                   /%5cadmin /admin./x /admin%20 /adm%C4%B1n /admin/%6fpen /admin/OPEN";
    for (paths, status) in [(guarded, 401), ("/ /administer /x/admin /admin/open/x", 200)] {
        for path in paths.split(' ') {
            assert_eq!(
                site.get(&format!("{path}?namespace=a"), &[]).await.status(),
                status,
                "{path}"
            );
        }
    }
}

#[tokio::test]
async fn a_backend_gets_the_users_name_and_none_of_our_credentials() {
    let site = Guarded::start().await;
    let claims = ["X-Selvedge-User: root", "X_Selvedge_User: root", "Connection: x-selvedge-user"];
    let (cookies, token) = (cookies(session()), bearer(&session()));
    for (target, user) in [(ADMIN, &["Vera"][..]), ("/?namespace=a", &[])] {
        let seen = site.get(target, &[&claims[..], &[&cookies, &token]].concat()).await.mirrored();
        assert_eq!(
            (seen.values("x-selvedge-user"), seen.values("cookie")),
            (user.into(), vec!["x=1; y=2"])
        );
        assert!(!seen.head.contains("svg_") && !seen.head.contains("root"), "{}", seen.head);
    }
    for (sent, passed) in [("Bearer its-own", &["Bearer its-own"][..]), ("bearer svt_1", &[])] {
        let seen = site.get(ADMIN, &[&cookies, &format!("Authorization: {sent}")]).await.mirrored();
        assert_eq!(seen.values("authorization"), passed);
    }
}

#[tokio::test]
async fn a_browser_goes_to_the_controller_and_returns_to_this_host_alone() {
    let site = Guarded::start().await;
    let away = site.get(ADMIN, &[PAGE_LOAD]).await;
    let (cookie, attributes) = away.values("set-cookie")[0].split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; Secure; HttpOnly; SameSite=Lax");
    let mark = browser_mark(cookie.strip_prefix("__Host-selvedge=").unwrap());
    let wish =
        "url=https%3A%2F%2Fgateway.test%2Fadmin%3Fnamespace%3Da&tenant=a&service=tfrobot-http";
    assert_eq!(
        away.values("location"),
        [format!("https://controller.test/#/visit?{wish}&browser={mark}")]
    );

    let text = sign(&Session { browser: Some(mark), ..session() }, &SEED).unwrap();
    let back = |text: &str, to: &str| format!("/.selvedge/signed-in?session={text}&to={to}");
    let cookie = format!("Cookie: {cookie}");
    for (to, page) in [
        ("/admin%3Fa%3D1", "admin?a=1"),
        ("//other.test", "/other.test"),
        ("https://other.test", ""),
        ("@other.test", ""),
        (".other.test", ""),
    ] {
        let answer = site.get(&back(&text, to), &[&cookie]).await;
        assert_eq!(answer.values("location"), [format!("https://gateway.test/{page}")]);
        assert_eq!(
            answer.values("set-cookie"),
            [format!("__Host-selvedge-a={text}; {attributes}")]
        );
    }
    site.get(&back(&text, "/%0D%0AA:b"), &[&cookie]).await.assert_refused(400, "sign_in_failed");
    // Neither another browser's session nor a script's can be planted in this one.
    for (text, cookie) in
        [(&text, "Cookie: __Host-selvedge=other"), (&sign(&session(), &SEED).unwrap(), &cookie)]
    {
        let answer = site.get(&back(text, "/"), &[cookie]).await;
        answer.assert_refused(400, "sign_in_failed");
        assert_eq!(answer.values("set-cookie"), [""; 0]);
    }
    let out = site.get("/.selvedge/sign-out", &[&cookies(session())]).await;
    let cleared = ["__Host-selvedge", "__Host-selvedge-a"]
        .map(|it| format!("{it}=; Max-Age=0; {attributes}"));
    assert_eq!(out.values("set-cookie"), cleared);
}

#[tokio::test]
async fn another_origins_page_cannot_use_the_cookie() {
    let site = Guarded::start().await;
    let (cookies, neighbour) = (cookies(session()), "Sec-Fetch-Site: same-site");
    for (headers, status) in [
        (&["Origin: https://gateway.test"][..], 200),
        (&["Origin: https://friend.test", neighbour], 200),
        (&["Origin: null", "Sec-Fetch-Site: same-origin"], 200),
        (&[neighbour, "Sec-Fetch-Dest: document"], 200),
        (&["Origin: https://b.gateway.test"], 403),
        (&["Origin: null"], 403),
        (&[neighbour, "Sec-Fetch-Dest: script"], 403),
        (&[neighbour, "Sec-Fetch-Dest: iframe", PAGE_LOAD], 403),
    ] {
        assert_eq!(
            site.get(ADMIN, &[headers, &[&cookies]].concat()).await.status(),
            status,
            "{headers:?}"
        );
    }
    let mut client = site.rig.client().await;
    client.ask("POST", ADMIN, &[HTTPS, &cookies, neighbour, "Sec-Fetch-Dest: document"]).await;
    client.message().await.assert_refused(403, "cross_origin");
}

#[tokio::test]
async fn a_websocket_ends_with_its_grant_its_login_or_its_session() {
    let site = Guarded::start().await;
    let backend = site.rig.backend(ROBOT).await;
    let admin = Session { user: "root".into(), admin: true, login: "two".into(), ..session() };
    let mut bystander = site.websocket(&backend, &[&bearer(&admin)]).await;
    let soon = || Timestamp::now() + SignedDuration::from_secs(1);
    let withdrawals: [&dyn Fn() -> Value; 3] = [
        &|| grant("tfrobot-http"),
        &|| json!({"grants": grant("*")["grants"], "withdrawn": {"one": {"epoch": 0, "revision": 1}}}),
        &|| json!({"grants": {"g": {"users": ["vera"], "tenant": "a", "services": ["*"], "until": soon()}}}),
    ];
    for people in withdrawals {
        site.allow(grant("*"));
        let ends = site.websocket(&backend, &[&bearer(&session())]).await;
        site.allow(people());
        is_cut(ends).await;
    }
    site.allow(grant("*"));
    let brief = Session { until: soon() + SignedDuration::from_secs(3), ..session() };
    is_cut(site.websocket(&backend, &[&bearer(&brief)]).await).await;
    pass_bytes(&mut bystander).await;

    let mut visits = site.record.take_all().sightings.into_iter().map(|it| it.connection);
    let ended = visits.find(|it| it.reason.as_deref() == Some("no Grant")).unwrap();
    assert_eq!(
        (ended.outcome, ended.user.unwrap(), ended.service),
        (Outcome::Reset, "Vera".into(), ROBOT.into())
    );
    assert!(ended.sent >= 2 && ended.received == 2 * ended.sent);
}

#[tokio::test]
async fn an_answer_in_progress_ends_with_its_grant() {
    let site = Guarded::start().await;
    let (backend, mut client) = (site.rig.backend(ROBOT).await, site.rig.client().await);
    client.ask("GET", TARGET, &[HTTPS, &bearer(&session())]).await;
    let mut server = backend.accept().await;
    server.head().await;
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\npart").await;
    client.head().await;
    client.expect("part").await;
    site.allow(json!({}));
    is_cut((client, server)).await;
}

#[tokio::test]
async fn a_new_guard_closes_the_websockets_that_it_would_refuse() {
    let site = Guarded::start().await;
    let (backend, mut open) = (site.rig.backend(ROBOT).await, plan(json!({"trustedProxies": 1})));
    site.rig.gateway.apply(&open);
    let [inside, outside] =
        ["192.0.2.9", "198.51.100.9"].map(|it| format!("X-Forwarded-For: {it}"));
    let mut stays = site.websocket(&backend, &[&inside]).await;
    let goes = site.websocket(&backend, &[&outside]).await;

    open.tenants.get_mut("a").unwrap().allowed_clients =
        Some(vec!["192.0.2.0/24".parse().unwrap()]);
    site.rig.gateway.apply(&open);
    is_cut(goes).await;
    pass_bytes(&mut stays).await;
    for (addresses, status) in
        [("192.0.2.9", 200), ("::ffff:192.0.2.9", 200), ("192.0.2.9, 198.51.100.9", 403), ("", 403)]
    {
        let answer = site.get("/?namespace=a", &[&format!("X-Forwarded-For: {addresses}")]).await;
        assert_eq!(answer.status(), status, "{addresses}");
    }
    site.get("/socket.io/?namespace=a&rid=none", &[&outside])
        .await
        .assert_refused(403, "client_not_allowed");
    site.get("/?namespace=b", &[&outside]).await.assert_refused(503, "backend_unavailable");

    site.rig.gateway.apply(&guarded_plan());
    is_cut(stays).await;
}
