//! The console of a tenant's admin, of a tenant's viewer, and of a member without a role.

use std::collections::BTreeSet;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Backend, Context, Fleet, Result, ensure, retry};

use super::browser::{Browser, ENTER, PASTE, SELECT_ALL, TAB};
use super::{CHANGING_CONTROLS, PASSWORD, sign_in_as, start_fleet};

/// The names of everything that is the other tenant's hold this.
const OTHER: &str = "globex";
const MARKUP: &str = "<img src=x> night shift";
const FLOODED: &str = "void (real => window.fetch = async (url, options) => {
    const answer = await real(url, options);
    if (!url.includes('/connections')) return answer;
    window.asked = url;
    return Response.json({...await answer.json(), more: true, dropped: 7});
})(fetch)";

/// Of the tenant acme, ada is the admin and vic a viewer, and max may connect to its `echo`.
struct Tenants {
    browser: Browser,
    fleet: Fleet,
    _echo: Backend,
}

fn grant(name: &str, spec: &str) -> String {
    format!("kind: Grant\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n---\n")
}

impl Tenants {
    fn start() -> Result<Self> {
        let (browser, mut fleet) = (Browser::start()?, start_fleet(&[])?);
        let echo = Backend::echo(fleet.ip("backend"))?;
        let of =
            |tenant, yaml: String| yaml.replace("spec: {", &format!("spec: {{tenant: {tenant}, "));
        let tenant =
            |name| format!("kind: TFRTenant\nmetadata: {{name: {name}}}\nspec: {{}}\n---\n");
        let yaml = [
            fleet.hub_yaml("hub"),
            tenant("acme"),
            tenant(OTHER),
            // It has a listener for the operator's `time` too.
            of("acme", fleet.edge_yaml("mill", &["echo", "time"])),
            of("acme", fleet.service_yaml("echo", "mill", echo.address())),
            // Nothing dials it.
            of("acme", fleet.service_yaml("ssh", "mill", (fleet.ip("backend"), 22).into())),
            fleet.service_yaml("time", "hub", echo.address()),
            of(OTHER, fleet.edge_yaml("globex-lab", &[])),
            of(OTHER, fleet.service_yaml("globex-db", "globex-lab", echo.address())),
            grant("admins", "tenant: acme, users: [ada], role: admin"),
            grant("viewers", "tenant: acme, users: [vic], role: viewer"),
            grant("support", "tenant: acme, users: [max], connect: {services: [echo]}"),
            grant("past", "tenant: acme, users: [max], role: admin, until: 2020-01-01T00:00:00Z"),
            grant("globex-admins", "tenant: globex, users: [globex-gil], role: admin"),
        ];
        fleet.apply(&yaml.concat())?;
        ["hub", "mill"].iter().try_for_each(|node| fleet.join(node))?;
        for user in ["ada", "vic", "max", "globex-gil"] {
            let create = ["user", "create", user, "--role", "member", "--password-stdin"];
            fleet.cli_with_input(&create, PASSWORD)?.ok()?;
        }
        fleet.settle()?;
        Ok(Self { browser, fleet, _echo: echo })
    }

    fn url(&self, fragment: &str) -> String {
        format!("https://{}/{fragment}", self.fleet.controller_address())
    }

    fn sign_in(&self, user: &str) -> Result<()> {
        sign_in_as(&self.browser, &self.url(""), user)
    }

    /// Runs a command as the console gives it, on a machine of the user's own.
    fn run(&self, command: &str, input: &str) -> Result<Output> {
        let words: Vec<_> =
            command.strip_prefix("selvedge ").context("not ours")?.split(' ').collect();
        let mut command = self.fleet.command(&words);
        command.env_remove("SELVEDGE_CONFIG").current_dir(self.fleet.dir("controller"));
        Output::of(&mut command, input)
    }

    /// Follows every link from the overview on, and returns the pages.
    fn walk(&self, check: impl Fn(&str) -> Result<()>) -> Result<BTreeSet<String>> {
        let browser = &self.browser;
        let (mut seen, mut pending) = (BTreeSet::new(), vec!["#/".to_owned()]);
        browser.press("Services")?;
        browser.see("h1", &["Services"])?;
        while let Some(page) = pending.pop() {
            if !seen.insert(page.clone()) {
                continue;
            }
            // Marked, so that the last page cannot pass for this one.
            browser.evaluate("document.querySelector('main').id = 'left'")?;
            browser.open(&self.url(&page))?;
            browser.count("main:not(#left):not(:has(.loading)) h1", 1)?;
            let text = browser.texts("body")?.concat();
            ensure!(!text.contains(OTHER), "{page} says {text}");
            browser.count("[role=alert]", 0)?;
            check(&page).with_context(|| format!("on {page}"))?;
            let links = browser.evaluate("[...document.links].map(link => link.hash)")?;
            pending.extend(serde_json::from_value::<Vec<String>>(links)?);
        }
        browser.check_never_refused().map(|()| seen)
    }
}

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn every_link_of_a_tenants_admin_or_viewer_works_and_shows_nothing_of_another_tenant() -> Result<()>
{
    let tenants = Tenants::start()?;
    let browser = &tenants.browser;
    // The same tab has shown the whole fleet.
    tenants.sign_in("admin")?;
    browser.see(".node", &["globex-lab"])?;
    for user in ["ada", "vic"] {
        browser.press("Sign out")?;
        browser.count(".sign-in", 1)?;
        tenants.sign_in(user)?;
        browser.see("div.node", &["hub"])?;
        let pages = tenants.walk(|page| match (user, page) {
            ("vic", page) if page != "#/apply" => browser.count(CHANGING_CONTROLS, 0),
            _ => Ok(()),
        })?;
        for page in ["nodes/mill", "services/ssh.acme", "tenants/acme", "grants", "changes", "me"] {
            assert!(pages.contains(&format!("#/{page}")), "{user} found only {pages:?}");
        }
        assert_eq!(pages.contains("#/add-node"), user == "ada");
        browser.press("Overview")?;
        browser.fill("[name=service]", &format!("echo.acme{ENTER}"))?;
        browser.see(".result", &["Connected", "Backend on mill"])?;
    }
    browser.check_clean()
}

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn a_tenants_admin_gives_and_withdraws_a_grant_sees_its_use_and_manages_nodes() -> Result<()> {
    let tenants = Tenants::start()?;
    let (browser, fleet) = (&tenants.browser, &tenants.fleet);
    sign_in_as(browser, &tenants.url("#/services/ssh.acme"), "ada")?;
    browser.see(
        ".command",
        &["ssh -o ProxyCommand='selvedge connect ssh.acme --stdio' USER@ssh.acme"],
    )?;
    browser.open(&tenants.url("#/services/echo.acme"))?;
    browser.see("h1", &["echo.acme"])?;
    browser.count(".command", 1)?;
    browser.press("Copy")?;
    browser.see(".command", &["Copied"])?;
    browser.press("Give one")?;
    browser.see("tr", &["past", "Ended"])?;
    browser.fill("[name=groups]", PASTE)?;
    let connect = browser.evaluate("document.querySelector('[name=groups]').value")?;
    assert_eq!(connect, "selvedge connect echo.acme");
    browser.fill("[name=groups]", &format!("{SELECT_ALL}{MARKUP}"))?;
    browser.fill("[name=users]", "vic")?;
    browser.fill("[name=services]", ", shh")?;
    browser.fill("[name=name]", &format!("admins{ENTER}"))?;
    browser.see("[role=alert]", &["admins", "exists"])?;
    browser.fill("[name=name]", &format!("{SELECT_ALL}night{ENTER}"))?;
    browser.see("main", &["Gave the Grant night", "has no Service shh"])?;
    browser.see("tr", &["night", "Active", "vic", MARKUP, "echo"])?;

    let login = format!(
        "selvedge login {} --ca ca.crt -u vic --password-stdin",
        fleet.controller_address()
    );
    tenants.run(&login, PASSWORD)?.ok()?;
    fleet.settle()?;
    let connect = "selvedge connect echo.acme --stdio";
    assert_eq!(tenants.run(connect, "hello")?.ok()?.stdout, "hello");
    browser.press("Withdraw night@acme")?;
    browser.press("Withdraw night")?;
    browser.see("main", &["Withdrew the Grant night"])?;
    tenants.run(connect, "")?.refused(&["no Grant"])?;
    browser.press("Connections")?;
    browser.see("tr", &["echo.acme", "vic", "Closed", "5 B"])?;
    browser.see("tr", &["echo.acme", "vic", "Refused"])?;
    browser.fill("[type=search]", "user:max")?;
    browser.see("main", &["Nothing matches", "0 of 0"])?;
    browser.fill("[type=search]", &format!("{SELECT_ALL}user:vic refused"))?;
    browser.count("tbody tr", 1)?;
    // A flood is the controller's to test. Here it only says that there was one.
    browser.evaluate(FLOODED)?;
    browser.see("main", &["lacks 7 records", "Only the latest 200"])?;
    browser.press("Read more")?;
    browser.see("main", &["Only the latest 1,000"])?;
    browser.click("option[value='7d']")?;
    let asked = "user=vic&seconds=604800&limit=1000";
    let has_asked = format!("window.asked.endsWith('{asked}')");
    retry(asked, || {
        ensure!(browser.evaluate(&has_asked)? == true, "it was not asked for");
        Ok(())
    })?;
    browser.press("Changes")?;
    browser.see("tr", &["ada", "Grant/night@acme deleted"])?;

    browser.press("Nodes")?;
    browser.press("Add a node")?;
    browser.fill("[name=name]", &format!("kiln{TAB}kiln.example{ENTER}"))?;
    browser.see(".command", &["selvedge agent --join"])?;
    assert_eq!(fleet.get("agent", "kiln")?["tenant"], "acme");
    browser.press("Apply YAML")?;
    browser.fill("textarea", &grant("typed", "users: [max], role: viewer"))?;
    browser.press("Apply")?;
    browser.see("main", &["write tenant: acme under its spec"])?;
    let named = grant("typed", "tenant: acme, users: [max], role: viewer");
    browser.fill("textarea", &format!("{SELECT_ALL}{named}"))?;
    browser.press("Apply")?;
    browser.see("main", &["Applied", "typed@acme"])?;
    browser.open(&tenants.url("#/nodes/mill"))?;
    browser.press("Revoke…")?;
    browser.press("Revoke mill")?;
    browser.see(".heading", &["Revoked"])?;

    browser.open(&tenants.url("#/grants"))?;
    browser.press("Withdraw admins@acme")?;
    browser.see("main", &["You are one of them"])?;
    browser.press("Withdraw admins")?;
    browser.see("main", &["Your access", "Nothing yet"])?;
    browser.check_clean()
}

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn a_member_has_one_page_whose_commands_work_until_the_user_is_deleted() -> Result<()> {
    let tenants = Tenants::start()?;
    let (browser, fleet) = (&tenants.browser, &tenants.fleet);
    sign_in_as(browser, &tenants.url("#/nodes"), "max")?;
    let page = browser.see("main", &["Your access", "max", "member", "support@acme"])?;
    assert!(!page.contains("ssh.acme") && !page.contains("past"), "{page}");
    browser.count("nav", 0)?;
    let commands = browser.texts(".command code")?;
    let [login, connect] = &commands[..] else { panic!("{commands:?}") };
    tenants.run(&format!("{login} --password-stdin"), PASSWORD)?.ok()?;
    assert_eq!(tenants.run(&format!("{connect} --stdio"), "hello")?.ok()?.stdout, "hello");

    // The controller admits no such name, but the console does not count on that.
    let quoted = "import('./console/parts/connect.js').then(it => it.connectCommand(`a'; $(b)`))";
    assert_eq!(browser.evaluate(quoted)?, r"selvedge connect 'a'\''; $(b)'");

    fleet.apply(&grant("more", "tenant: acme, users: [max], role: viewer"))?;
    browser.see("main", &["1 node", "mill"])?;
    browser.check_never_refused()?;

    browser.press("Sign out")?;
    browser.count(".sign-in", 1)?;
    sign_in_as(browser, &tenants.url("#/people"), "admin")?;
    browser
        .see("tr", &["max", "Member", "Password", "more@acme viewer of acme", "past@acme ended"])?;
    browser.press("Delete max")?;
    browser.click(".danger")?;
    browser.count("tbody tr", 4)?;
    tenants.run(connect, "")?.refused(&["login"])?;
    browser.check_clean()
}
