//! Rules with `login`, for a script and for a browser.

use std::net::SocketAddr;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Backend, Context, Fleet, Result, ensure, free_address, retry};
use serde_json::{Value, json};

use super::{Https, application, certificate_for, document, echoes, tenant};
use crate::BIN;
use crate::console::browser::{Browser, ENTER, TAB};
use crate::people::provider::{Provider, USER};

const PASSWORD: &str = "a long password";

/// The tenants acme and globex, and vera, who has a Grant for acme's `web`.
struct Site {
    fleet: Fleet,
    gateway: SocketAddr,
    root: String,
    _backends: [Backend; 2],
}

fn grant(service: &str) -> String {
    let spec = json!({"tenant": "acme", "users": ["vera"], "groups": ["support"], "connect": {"services": [service]}});
    document("Grant", "support", spec)
}

impl Site {
    /// The gateway runs on `node`, which is `hub` or the edge `door`.
    fn start(mut fleet: Fleet, node: &str) -> Result<Self> {
        let (gateway, pair) = (free_address(fleet.ip(node))?, certificate_for("*.plant.test")?);
        let ip = fleet.ip("backend");
        let backends = [application(ip, "acme's page")?, application(ip, "globex's page")?];
        let ingress = json!({
            "hosts": ["{tenant}.plant.test"], "agents": [node], "plainHttp": "off",
            "tls": {"port": gateway.port(), "secretName": "front"},
        });
        let routing = json!({"rules": [{"pathPrefix": "/", "target": "web", "login": true}]});
        let yaml = [
            fleet.hub_yaml("hub") + &fleet.edge_yaml("door", &[]),
            document("Secret", "front", json!({"type": "tls", "data": pair.to_data()})),
            document("TFRCluster", "main", json!({"ingress": ingress, "routing": routing})),
            tenant("acme", &backends[0]) + &tenant("globex", &backends[1]) + &grant("web"),
        ];
        let create = ["user", "create", "vera", "--role", "member", "--password-stdin"];
        fleet.cli_with_input(&create, PASSWORD)?.ok()?;
        let applied = fleet.apply(&yaml.concat())?;
        ensure!(format!("{applied:?}").contains("after a sign-in"), "{applied:?}");
        ["hub", "door"].iter().try_for_each(|node| fleet.join(node))?;
        fleet.settle()?;
        Ok(Self { fleet, gateway, root: pair.ca, _backends: backends })
    }

    fn at<'a>(&'a self, host: &'a str) -> Https<'a> {
        Https { address: self.gateway, host, root: &self.root }
    }

    fn url(&self, tenant: &str) -> String {
        format!("https://{tenant}.plant.test:{}", self.gateway.port())
    }

    fn as_vera(&self, args: &[&str]) -> Result<Output> {
        Output::of(self.fleet.command(args).env_remove("SELVEDGE_CONFIG"), PASSWORD)
    }

    fn log_in_for_token(&self) -> Result<String> {
        let (url, ca) = (
            self.fleet.controller_address().to_string(),
            self.fleet.dir("controller").join("ca.crt"),
        );
        self.as_vera(&[
            "login",
            &url,
            "-u",
            "vera",
            "--password-stdin",
            "--ca",
            &ca.to_string_lossy(),
        ])?
        .ok()?;
        Ok(self.as_vera(&["token", "gateway", &self.url("acme")])?.ok()?.stdout.trim().into())
    }

    fn recorded(&self, user: &str, service: &str, outcome: &str) -> Result<Value> {
        retry(&format!("a visit that is {outcome}"), || {
            let list = self.fleet.cli(&["connections", "--user", user, "-o", "json"])?.ok()?.stdout;
            let list: Value = serde_json::from_str(&list)?;
            let mut all = list["connections"].as_array().into_iter().flatten();
            let found = all.find(|it| it["service"] == service && it["outcome"] == outcome);
            found.cloned().with_context(|| format!("the record is {list}"))
        })
    }
}

#[test]
fn a_script_passes_by_its_token_until_its_grant_or_login_ends() -> Result<()> {
    let mut site = Site::start(Fleet::start(BIN)?, "door")?;
    let token = site.log_in_for_token()?;
    site.as_vera(&["token", "gateway", &site.url("globex")])?.refused(&["no Grant lets vera"])?;
    site.fleet.kill_controller()?;
    let page = retry("the page", || site.at("acme.plant.test").get("/", Some(&token), 200))?;
    assert!(
        page.to_lowercase().contains("x-selvedge-user: vera") && !page.contains(&token),
        "{page}"
    );
    site.fleet.start_controller()?;
    site.fleet.settle()?;

    let acme = site.at("acme.plant.test");
    acme.get("/", None, 401)?;
    site.at("globex.plant.test").get("/", Some(&token), 401)?;
    let mut socket = acme.websocket(Some(&token))?;
    assert_eq!(site.recorded("vera", "web.acme", "open")?["node"], "door");
    site.fleet.apply(&grant("other"))?;
    retry("the WebSocket to end", || echoes(&mut socket).err().context("it is open"))?;
    acme.get("/", Some(&token), 403)?;
    let visit = site.recorded("vera", "web.acme", "reset")?;
    assert!(
        visit["reason"] == "no Grant" && visit["received"].as_u64() > Some(page.len() as u64),
        "{visit}"
    );
    site.recorded("vera", "web.acme", "refused")?;

    // The process that has handed over keeps its WebSocket, and still ends it.
    site.fleet.apply(&grant("web"))?;
    let mut socket = acme.websocket(Some(&token))?;
    site.fleet.process("door").hand_over()?;
    site.fleet.apply(&document(
        "TFRTenant",
        "globex",
        json!({"allowedClients": ["192.0.2.0/24"]}),
    ))?;
    retry("the new guard", || site.at("globex.plant.test").get("/", None, 403))?;
    echoes(&mut socket)?;
    site.as_vera(&["logout"])?.ok()?;
    retry("the WebSocket to end", || echoes(&mut socket).err().context("it is open"))?;
    retry("the token to end", || acme.get("/", Some(&token), 401)).map(drop)
}

/// Opens a WebSocket from the page that is showing, and waits until it has echoed or closed.
#[test]
fn a_moved_rule_keeps_its_websockets_guarded_and_open_routes_get_no_token() -> Result<()> {
    let site = Site::start(Fleet::start(BIN)?, "hub")?;
    let (acme, token) = (site.at("acme.plant.test"), site.log_in_for_token()?);
    site.fleet.cli(&["token", "gateway", &site.url("blog")])?.refused(&["no tenant blog"])?;
    let mut socket = retry("the WebSocket", || acme.websocket(Some(&token)))?;

    let cluster = site.fleet.cli(&["get", "tfrcluster", "main", "-o", "json"])?.ok()?.stdout;
    let mut spec = serde_json::from_str::<Value>(&cluster)?["spec"].take();
    spec["routing"]["rules"] = json!([
        {"pathPrefix": "/", "target": "web"},
        {"pathPrefix": "/v2", "target": "web", "login": true},
    ]);
    site.fleet.apply(&document("TFRCluster", "main", spec))?;
    assert!(!acme.get("/", Some("svt_mistake"), 200)?.contains("svt_mistake"));
    echoes(&mut socket)?;
    site.fleet.apply(&grant("other"))?;
    retry("the WebSocket to end", || echoes(&mut socket).err().context("it is open")).map(drop)
}

fn try_websocket(browser: &Browser, url: &str) -> Result<Value> {
    browser.evaluate(&format!(
        "new Promise(done => {{ window.socket = new WebSocket('{}/ws'); socket.onopen = () => socket.send('echo'); \
         socket.onmessage = event => done(event.data); socket.onclose = () => done('closed') }})",
        url.replace("https", "wss")
    ))
}

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn chromium_signs_in_and_reaches_its_tenant_and_no_other() -> Result<()> {
    let site = Site::start(Fleet::start(BIN)?, "hub")?;
    let browser = Browser::start_with_hosts_at(site.gateway.ip())?;
    let (acme, globex) = (site.url("acme"), site.url("globex"));
    let wanted = format!("{acme}/line/7?view=a%20b");
    browser.open(&wanted)?;
    browser.see(".sign-in", &["acme.plant.test"])?;
    browser.count("[name=user]:focus", 1)?;
    browser.keys(&format!("vera{TAB}{PASSWORD}{ENTER}"))?;
    let page = browser.see("body", &["acme's page", "GET /line/7?view=a%20b"])?.to_lowercase();
    assert!(
        page.contains("x-selvedge-user: vera")
            && !page.contains("svg_")
            && !page.contains("cookie"),
        "{page}"
    );
    assert_eq!(browser.evaluate("location.href + document.cookie")?, wanted);
    assert_eq!(try_websocket(&browser, &acme)?, "echo");
    assert_eq!(try_websocket(&browser, &globex)?, "closed");
    site.recorded("vera", "web.acme", "open")?;

    browser.open(&globex)?;
    browser.see(".visit", &["no Grant lets vera connect to web.globex"])?;
    site.recorded("vera", "web.globex", "refused")?;

    // Even when she may visit both, one tenant's page cannot act as her at the other.
    site.fleet.apply(&grant("web").replace("acme", "globex"))?;
    browser.press("Try again")?;
    browser.see("h1", &["globex's page"])?;
    assert_eq!(try_websocket(&browser, &acme)?, "closed");
    assert_eq!(try_websocket(&browser, &globex)?, "echo");

    site.fleet.cli(&["user", "delete", "vera"])?.ok()?;
    retry("the WebSocket to close", || {
        ensure!(browser.evaluate("socket.readyState == WebSocket.CLOSED")? == true);
        Ok(())
    })?;
    browser.open(&acme)?;
    browser.count("[name=user]", 1)
}

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium, and oidc-provider-mock"]
fn single_sign_on_leads_to_the_page_and_signing_out_ends_the_session() -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let provider = Provider::start(free_address(fleet.ip("provider"))?)?;
    fleet.set_variable("SSL_CERT_FILE", &provider.ca().to_string_lossy());
    fleet.start_controller_with(&provider.flags().each_ref().map(String::as_str))?;
    let site = Site::start(fleet, "hub")?;
    let (browser, acme) = (Browser::start_with_hosts_at(site.gateway.ip())?, site.url("acme"));
    browser.open(&format!("{acme}/line/7"))?;
    browser.press("Single sign-on")?;
    browser.press(USER)?;
    browser.see("body", &["acme's page", "GET /line/7", USER])?;

    browser.open(&format!("{acme}/.selvedge/sign-out"))?;
    browser.press("Sign out")?;
    browser.count("[name=user]", 1)?;
    browser.open(&acme)?;
    browser.see(".sign-in", &["Single sign-on"]).map(drop)
}
