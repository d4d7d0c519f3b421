//! Who may read an agent's log, by which way it comes, and what is recorded.

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Process, Result};
use serde_json::json;

use super::{Plant, grant};

#[test]
fn only_a_tenants_admin_follows_its_agents_log_and_only_for_as_long_as_it_is_one() -> Result<()> {
    let plant = Plant::start(&[])?;
    let vera = |line: &str| Output::of(&mut plant.vera(&Vec::from_iter(line.split(' '))), "");
    vera("logs agent mill")?.refused(&["role admin"])?;
    plant.fleet.apply(&grant("role: viewer"))?;
    vera("logs agent mill")?.refused(&["role admin"])?;
    plant.fleet.apply(&grant("role: admin"))?;
    vera("logs agent hub")?.refused(&["no agent"])?;
    vera("logs system-hub/router")?.refused(&["no agent"])?;
    vera("exec system-mill/router")?.refused(&["only the present log"])?;

    let said = vera("logs mill")?.ok()?;
    assert!(said.stdout.contains("plan applied") && said.stderr.is_empty(), "{}", said.stderr);
    let mut follow = plant.vera(&["logs", "agent", "mill", "-f", "--tail", "1"]);
    let follower = Process::spawn("logs", &mut follow)?;
    follower.wait_for_line(&["log requested", "vera"])?;
    plant.fleet.cli(&["trace", "echo.acme", "--from", "mill"])?.ok()?;
    follower.wait_for_line(&["traced"])?;
    assert!(follower.lines_with(&["plan applied"]).is_empty(), "{}", follower.log());
    assert!(vera("audit")?.ok()?.stdout.contains("Agent/mill log requested"));
    plant.recorded(json!({"user": "vera", "service": "agent/mill"}))?;
    assert!(!plant.fleet.get("agent", "mill")?["live"].to_string().contains("agent/"));

    plant.fleet.apply(&grant("role: viewer"))?;
    assert!(!follower.wait()?.success());
    Ok(())
}

#[test]
fn the_log_of_a_node_without_a_link_comes_by_way_of_the_controller() -> Result<()> {
    let plant = Plant::start(&[])?;
    assert!(plant.fleet.cli(&["logs", "agent", "hub"])?.ok()?.stdout.contains("link up"));
    plant.fleet.cli(&["logs", "agent", "spare"])?.refused(&["spare is not in touch"])?;
    plant.fleet.stop("hub")?;
    let said = plant.fleet.cli(&["logs", "agent", "mill"])?.ok()?;
    assert!(said.stdout.contains("plan applied") && said.stderr.contains("over the fabric"));
    Ok(())
}
