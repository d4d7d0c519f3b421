//! Signing in by `up`'s link and by a token, as a viewer, and signing out.

use selvedge_testkit::{Context, Fleet, Result};

use super::CHANGING_CONTROLS;
use super::browser::{Browser, ENTER, TAB};
use crate::BIN;
use crate::up::up;

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn the_link_of_up_works_once_and_a_viewer_sees_everything_and_is_offered_no_change() -> Result<()> {
    let browser = Browser::start()?;
    let fleet = Fleet::prepare(BIN)?;
    let target = selvedge_testkit::free_address(fleet.ip("backend"))?;
    let tenant = "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n";
    let yaml = fleet.hub_yaml("hub") + &fleet.service_yaml("echo", "hub", target) + tenant;
    let up = up(&fleet, &yaml)?;
    let link = up.wait_for_line(&["#code="])?.trim().to_owned();
    let (console, _) = link.split_once('#').context("no fragment")?;

    browser.open(&link)?;
    browser.see(".node", &["hub"])?;
    assert_eq!(browser.evaluate("location.hash")?, "#/");
    assert!(!up.wait_for_line(&["The next link"])?.contains(&link));
    browser.open_in_new_tab(&format!("{console}#/nodes/hub"))?;
    browser.see("main", &["Default hub", "Replace the machine", "Edit"])?;
    browser.press("Sign out")?;
    browser.count(".sign-in", 1)?;
    browser.open(&link)?;
    browser.see(".sign-in", &["has been used"])?;
    browser.keys(&format!("admin{TAB}wrong{ENTER}"))?;
    browser.see("[role=alert]", &["wrong user name or password"])?;

    let token = fleet.cli(&["token", "create", "--role", "viewer"])?.ok()?.stdout;
    browser.press("Use a token")?;
    browser.fill("[name=token]", &format!("{}{ENTER}", token.trim()))?;
    browser.see(".bar", &["viewer"])?;
    for (page, shown) in [
        ("", "Default hub"),
        ("nodes", "1 node"),
        ("nodes/hub", "kind: Agent"),
        ("services", "1 Service"),
        ("services/echo", "kind: Service"),
        ("tenants", "1 tenant"),
        ("tenants/acme", "kind: TFRTenant"),
        ("certificates", "Authority"),
        ("people", "Nobody yet"),
        ("grants", "No Grants yet"),
        ("connections", "No connections"),
        ("changes", "Service/echo"),
        ("add-node", "For admins only"),
    ] {
        browser.open(&format!("{console}#/{page}"))?;
        browser.see("main", &[shown])?;
        browser.count(CHANGING_CONTROLS, 0)?;
    }
    browser.press("Check YAML")?;
    browser.fill("textarea", &tenant.replace("acme", "globex"))?;
    browser.press("Check")?;
    browser.see("main", &["Nothing was stored", "globex"])?;
    assert_eq!(browser.texts(".heading button")?, ["Check"]);
    browser.check_clean()
}
