//! From an empty controller to a traced Service, all in the console.

use std::fs;

use selvedge_testkit::{Backend, Context, Process, Result};

use super::browser::{Browser, ENTER, PASTE, SELECT_ALL, TAB};
use super::{sign_in, start_fleet};
use crate::sites::wait_for_echo;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn a_newcomer_adds_a_hub_applies_yaml_traces_a_service_and_finds_things() -> Result<()> {
    let browser = Browser::start()?;
    // So short that the session has to renew itself along the way.
    let mut fleet = start_fleet(&["--access-token-seconds", "3"])?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    sign_in(&browser, &fleet)?;
    browser.see("main", &["No nodes yet"])?;

    browser.press("Add a node")?;
    browser.fill("[name=name]", &format!("Not a name{TAB}{}{ENTER}", fleet.ip("hub")))?;
    browser.see("[role=alert]", &["name"])?;
    browser.fill("[name=name]", &format!("{SELECT_ALL}hub{ENTER}"))?;
    browser.press("Copy")?;
    browser.see("main", &["Copied", "Waiting for hub"])?;
    browser.press("Apply YAML")?;
    browser.fill("textarea", PASTE)?;
    let pasted = browser.evaluate("document.querySelector('textarea').value")?;
    let command: Vec<_> = pasted.as_str().context("no text")?.split(' ').collect();
    assert_eq!(command[0], "selvedge");
    let mut join = fleet.command(&command[1..]);
    let _hub = Process::spawn("hub", join.args(["--bind", &fleet.ip("hub").to_string()]))?;

    let bad = "apiVersion: iofog.org/v3\nkind: Servise\nmetadata: {name: x}\nspec: {}";
    browser.fill("textarea", &format!("{SELECT_ALL}{bad}"))?;
    browser.press("Apply")?;
    browser.see("[role=alert]", &["editor:2", "Servise"])?;
    assert_eq!(browser.evaluate("getSelection().toString()")?, "kind: Servise");

    let service = fleet.service_yaml("echo", "plant", backend.address());
    let yaml = fleet.edge_yaml("plant", &[])
        + &fleet.edge_yaml("office", &["echo"])
        + "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n---\n"
        + &service.replace("tags: [echo]", &format!("tags: [echo, \"{MARKUP}\"]"));
    let file = fleet.dir("fleet.yaml");
    let path = file.to_string_lossy();
    fs::write(&file, b"# caf\xe9\n")?;
    browser.fill("[type=file]", &path)?;
    browser.see("[role=alert]", &["fleet.yaml is not UTF-8"])?;
    // As Notepad saves it.
    fs::write(&file, format!("\u{feff}{}", yaml.replace('\n', "\r\n")))?;
    browser.fill("[type=file]", &path)?;
    browser.see(".editor pre", &["20"])?;
    browser.press("Check")?;
    browser.see("main", &["Nothing was stored", "plant", "Ports that would open"])?;
    assert!(fleet.get("agent", "plant").is_err());
    browser.press("Apply")?;
    browser.see("main", &["Applied", "still without it", "plant"])?;
    fleet.join("plant")?;
    fleet.join("office")?;
    wait_for_echo(fleet.front("office", "echo")?)?;

    browser.press("Overview")?;
    browser.count(".node", 3)?;
    browser.count(".wires .wire.good", 2)?;
    browser.fill("[name=service]", &format!("echo{TAB}office{ENTER}"))?;
    browser.see(".result", &["Connected", "office → hub", "hub → plant", "Backend on plant"])?;
    browser.count(".wire[data-trace=ok]", 2)?;
    browser.count(".node[data-trace=ok]", 3)?;

    browser.click(".node.hub")?;
    browser.see("tr", &["from office", "Up"])?;
    for (page, typed, found) in [
        ("Nodes", "OFF", "office"),
        ("Services", "node:plant onerror", MARKUP),
        ("Tenants", "acm", "acme"),
        ("Certificates", "site-server-plant", "Valid"),
    ] {
        browser.press(page)?;
        browser.see("h1", &[page])?;
        browser.count("[type=search]", 1)?;
        browser.keys(&format!("/{typed}"))?;
        browser.count("tbody tr", 1)?;
        browser.see("tbody tr", &[found])?;
        browser.count("main img", 0)?;
        browser.keys("zz")?;
        browser.see("main", &["Nothing matches"])?;
    }

    let background = "getComputedStyle(document.documentElement).backgroundColor";
    let light = browser.evaluate(background)?;
    browser.press("Switch between light and dark")?;
    assert_ne!(browser.evaluate(background)?, light);
    browser.check_clean()?;

    // Were a script ever to treat text as markup, the browser would refuse it.
    let refused = browser.evaluate("document.body.innerHTML = '<b>'").err().context("it ran")?;
    assert!(refused.to_string().contains("TrustedHTML"), "{refused}");
    Ok(())
}
