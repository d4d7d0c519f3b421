//! `selvedge doctor`

use std::net::TcpListener;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Fleet, Result, ensure, free_address, retry};
use serde_json::Value;

use super::three_nodes;

/// Checks that just these checks fail, and that their messages hold `words`.
fn expect(fleet: &Fleet, node: &str, failing: &[&str], words: &[&str]) -> Result<Output> {
    let output =
        fleet.cli(&["doctor", "-o", "json", "--data-dir", &fleet.dir(node).to_string_lossy()])?;
    let mut findings: Vec<Value> = serde_json::from_str(&output.stdout)?;
    findings.retain(|finding| finding["grade"] != "ok");
    let said = Value::from(findings.clone()).to_string();
    ensure!(findings.iter().map(|finding| &finding["check"]).eq(failing), "{output:?}");
    ensure!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in {said}");
    ensure!(output.success == failing.is_empty(), "{output:?}");
    Ok(output)
}

#[test]
fn it_tests_the_running_agents_own_proxy_and_needs_no_controller() -> Result<()> {
    let (mut fleet, _backend) = three_nodes()?;
    let healthy = expect(&fleet, "office", &[], &[])?.stdout;
    for check in
        ["agent", "proxy", "controller", "clock", "identity", "link", "certificate", "ports"]
    {
        assert!(healthy.contains(&format!("\"{check}\"")), "{check} is not in {healthy}");
    }

    let proxy = free_address(fleet.ip("proxy"))?.to_string();
    fleet.apply(&fleet.edge_yaml("walled", &[]))?;
    fleet.begin_join("walled", &[], &[("HTTPS_PROXY", &format!("http://me:sesame@{proxy}"))])?;
    let output = retry("the doctor to ask the agent", || {
        expect(&fleet, "walled", &["controller", "plan"], &[&proxy, "refused"])
    })?;
    assert!(!output.stdout.contains("sesame"));

    fleet.kill_controller()?;
    expect(&fleet, "office", &["controller"], &["refused"])?;
    fleet.kill("hub")?;
    expect(&fleet, "office", &["controller", "link"], &["45671"])?;
    Ok(())
}

#[test]
fn it_names_what_ended_a_first_join() -> Result<()> {
    let mut fleet = Fleet::start(crate::BIN)?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    let (replaced, _newer) = (fleet.invite("hub")?, fleet.invite("hub")?);
    assert!(!fleet.begin_join_by("hub", &replaced)?.wait()?.success());
    expect(&fleet, "hub", &["agent", "join"], &["replaced by a newer one"]).map(drop)
}

#[test]
fn without_an_agent_it_reads_the_directory() -> Result<()> {
    let (fleet, _backend) = three_nodes()?;
    fleet
        .cli(&["doctor", "--data-dir", &fleet.dir("nothing").to_string_lossy()])?
        .refused(&["--join"])?;
    let findings = |node: &str| {
        let output = fleet.cli(&[
            "doctor",
            "--bind",
            &fleet.ip(node).to_string(),
            "--data-dir",
            &fleet.dir(node).to_string_lossy(),
        ])?;
        Result::<_>::Ok(output.refused(&["checks failed"])?.stdout)
    };
    let has = |text: &str, words: &[&str]| {
        let found = text.lines().any(|line| words.iter().all(|word| line.contains(word)));
        assert!(found, "no line has {words:?} in\n{text}");
    };

    let front = fleet.front("office", "echo")?;
    fleet.stop("office")?;
    let _squatter = TcpListener::bind(front)?;
    let text = findings("office")?;
    has(&text, &["agent", "failed", "not running"]);
    has(&text, &["link", "ok", "trusted certificate"]);
    has(&text, &["ports", "failed", &front.to_string(), "in use"]);

    std::fs::write(fleet.dir("office").join("plan"), "half a pl")?;
    fleet.cli(&["delete", "agent", "office"])?.ok()?;
    let text = findings("office")?;
    has(&text, &["plan", "failed", "cannot use"]);
    has(&text, &["identity", "failed", "its agent was deleted"]);
    Ok(())
}
