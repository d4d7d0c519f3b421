//! Losing the first hub for good loses no Service.

use selvedge_testkit::net::connect_echo;
use selvedge_testkit::{Backend, Fleet, Flow, Result};

use crate::BIN;
use crate::sites::{INTERIOR, wait_for_description, wait_for_echo};

#[test]
fn a_standby_carries_every_service_and_is_promoted_when_the_hub_is_lost() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    let (host, port) = (backend.address().ip(), backend.address().port());
    let yaml = [
        fleet.hub_yaml("hub"),
        fleet.hub_yaml("spare").replace("spec: {", &format!("spec: {{standby: true, {INTERIOR}, ")),
        fleet.edge_yaml("plant", &[]),
        fleet.edge_yaml("office", &["all"]),
        fleet.service_yaml("echo", "plant", backend.address()),
        format!(
            "apiVersion: iofog.org/v3\nkind: Service\nmetadata: {{name: outside}}\n\
             spec: {{type: external, resource: {host}, targetPort: {port}}}\n"
        ),
    ];
    fleet.apply(&yaml.concat())?;
    for node in ["hub", "plant", "office"] {
        fleet.join(node)?;
    }
    let mut fronts = Vec::new();
    for node in ["office", "spare"] {
        fronts.extend([fleet.front(node, "echo")?, fleet.front(node, "outside")?]);
    }
    // Started before the standby is, the stream is certain to be on the hub that will be lost.
    wait_for_echo(fronts[0])?;
    let mut flow = Flow::start(fronts[0])?;
    fleet.join("spare")?;
    fleet.settle()?;

    fleet.kill("hub")?;
    flow.wait_for_progress()?;
    fronts.iter().copied().try_for_each(wait_for_echo)?;

    wait_for_description(&fleet, "agent", "hub", &["State", "offline"])?;
    fleet.cli(&["delete", "agent", "hub"])?.refused(&["promote"])?;
    fleet.cli(&["promote", "plant"])?.refused(&["plant"])?;
    fleet.cli(&["promote", "spare", "--wait"])?.ok()?;
    fleet.cli(&["delete", "agent", "hub"])?.ok()?;
    assert_eq!(fleet.get("agent", "spare")?["isDefault"], true);
    fleet.settle()?;
    fronts.iter().try_for_each(|&front| connect_echo(front).map(drop))?;

    fleet.apply(&fleet.edge_yaml("newcomer", &["echo"]))?;
    fleet.join("newcomer")?;
    wait_for_echo(fleet.front("newcomer", "echo")?)?;
    flow.finish().map(drop)
}
