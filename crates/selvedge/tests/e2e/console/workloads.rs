//! Workloads in the console: their state for a tenant's viewers, and their logs for its admins.

use selvedge_testkit::Result;
use serde_json::json;

use super::browser::Browser;
use super::{PASSWORD, sign_in_as};
use crate::workloads::plant::{Plant, document};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
#[ignore = "needs root, Docker, chromium, chromium-driver and python3-selenium"]
fn a_tenants_admin_reads_logs_as_text_and_nobody_else_does() -> Result<()> {
    let (browser, mut plant) = (Browser::start()?, Plant::start("edgelet")?);
    let people = [("ada", "acme", "admin"), ("vic", "acme", "viewer"), ("gil", "globex", "admin")];
    for (user, tenant, role) in people {
        let grant = json!({"tenant": tenant, "users": [user], "role": role});
        let yaml = format!(
            "kind: TFRTenant\nmetadata: {{name: {tenant}}}\nspec: {{}}\n---\n\
             kind: Grant\nmetadata: {{name: {user}}}\nspec: {grant}\n"
        );
        plant.fleet.apply(&yaml)?;
        let create = ["user", "create", user, "--role", "member", "--password-stdin"];
        plant.fleet.cli_with_input(&create, PASSWORD)?.ok()?;
    }
    plant.add_node("mill", json!({"tenant": "acme"}))?;
    let release = |script: &str| {
        // A container on the bridge adds an interface, at which Chromium drops its requests.
        let container = json!({"hostNetworkMode": true});
        let microservices = [plant.microservice("web", "mill", script, container)];
        document(
            "Application",
            "orders",
            &[],
            json!({"tenant": "acme", "microservices": microservices}),
        )
    };
    plant.fleet.apply(&release(&format!("echo '{MARKUP}'")))?;
    plant.fleet.cli_with_input(&["apply", "-f", "-"], &release("echo no licence; exit 3"))?.ok()?;

    let url = format!("https://{}/", plant.fleet.controller_address());
    sign_in_as(&browser, &url, "ada")?;
    browser.press("Workloads")?;
    browser.see("tr", &["orders/web", "Rolled back", "mill"])?;
    browser.press("orders/web")?;
    browser.press("Show the log")?;
    browser.see("pre.log", &[MARKUP])?;
    browser.count("main img", 0)?;
    browser.press("Show the failed release’s log")?;
    browser.see("pre.log", &["no licence"])?;
    browser.press("Restart…")?;
    browser.press("Restart orders/web")?;
    plant.fleet.process("mill").wait_for_line(&["restart requested", "ada"])?;
    browser.press("mill")?;
    browser.see("h1", &["mill"])?;
    browser.press("Show the log")?;
    browser.see("pre.log", &["putting the previous release back"])?;
    browser.check_clean()?;

    // What the page would send, if it offered the log to them.
    let ask = "import('./console/core/session.js').then(({api}) => api('/operations', \
        {body: {microservice: 'orders/web@acme', operation: {logs: {}}}})).catch(error => error.status)";
    for (user, shown, status) in
        [("vic", "Its log is shown to admins", 403), ("gil", "Not found", 404)]
    {
        browser.click("[aria-label='Sign out']")?;
        browser.count("[name=user]", 1)?;
        browser.open("about:blank")?;
        sign_in_as(&browser, &url, user)?;
        browser.open(&format!("{url}#/workloads/orders%2Fweb%40acme"))?;
        assert!(!browser.see("main", &[shown])?.contains("code 3"));
        assert_eq!(browser.evaluate(ask)?, status);
    }
    Ok(())
}
