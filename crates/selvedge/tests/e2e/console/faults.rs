//! Each fault is named on a page that is already open, with no reload.

use std::net::{SocketAddr, TcpListener};

use selvedge_testkit::{Backend, Result};

use super::browser::Browser;
use super::{sign_in, start_fleet};
use crate::sites::wait_for_echo;

#[test]
#[ignore = "needs Debian's chromium, chromium-driver and python3-selenium"]
fn a_stopped_backend_a_taken_port_a_revoked_node_and_a_lost_hub_are_named() -> Result<()> {
    let browser = Browser::start()?;
    let mut fleet = start_fleet(&[])?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    let target = backend.address();
    let nodes = fleet.hub_yaml("hub")
        + &fleet.edge_yaml("plant", &[])
        + &fleet.edge_yaml("office", &["echo"]);
    fleet.apply(&(nodes + &fleet.service_yaml("echo", "plant", target)))?;
    ["hub", "plant", "office"].into_iter().try_for_each(|node| fleet.join(node))?;
    let front = fleet.front("office", "echo")?;
    wait_for_echo(front)?;
    sign_in(&browser, &fleet)?;
    browser.see(".troubles", &["No problems"])?;

    drop(backend);
    // A router learns of it when a client comes.
    let _client = selvedge_testkit::connect(front);
    browser.see(".problem", &["Backend failed", "echo", &target.to_string(), "refused"])?;
    // The fault is the Service's, here as on the command line.
    browser.see(".node.good", &["plant"])?;
    assert_eq!(fleet.get("agent", "plant")?["state"], "ready");
    browser.press("Trace")?;
    browser.count("[name=from]:focus", 1)?;
    browser.press("Run trace")?;
    browser.see(".verdict", &["Backend refused", "plant"])?;
    browser.see(".node[data-trace=failed]", &["plant"])?;
    browser.press("Clear")?;

    let taken = SocketAddr::new(fleet.ip("plant"), front.port());
    let _squatter = TcpListener::bind(taken)?;
    let listening = fleet.edge_yaml("plant", &["echo"]);
    fleet.cli_with_input(&["apply", "-f", "-"], &listening)?.ok()?;
    browser.see(".problem", &["Port not bound", "plant", &taken.to_string(), "in use"])?;

    browser.click(".node[href$=office]")?;
    browser.see("main", &["Certificates", "router-site-server-office"])?;
    browser.press("Revoke…")?;
    browser.see("button:focus", &["Cancel"])?;
    assert!(fleet.get("agent", "office")?["revokedAt"].is_null());
    browser.press("Revoke office")?;
    browser.see(".heading", &["Revoked", "Get the join command"])?;
    browser.press("Overview")?;
    browser.see(".problem", &["Node revoked", "office"])?;
    browser.see(".node.bad", &["office", "Revoked"])?;

    fleet.kill("hub")?;
    browser.see(".problem", &["Node offline", "hub"])?;
    browser.see(".wire.bad", &["plant to hub", "down"])?;

    fleet.kill_controller()?;
    browser.see(".outage", &["cannot be reached", "as it was at"])?;
    fleet.start_controller()?;
    browser.count(".outage", 0)?;
    browser.check_clean()
}
