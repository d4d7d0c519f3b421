//! A release is checked, and one that fails gives way to the one before.

use selvedge_testkit::{Result, ensure, retry};
use serde_json::{Value, json};

use super::engine::{CONTAINERS, docker, inspect, labelled};
use super::plant::{Plant, document, orders, wait_for_page};

/// What `apply --wait` says as it fails.
fn refusal(plant: &Plant, yaml: &str) -> Result<String> {
    let said = plant.fleet.cli_with_input(&["apply", "-f", "-", "--wait"], yaml)?;
    ensure!(!said.success, "it passed: {}", said.stdout);
    Ok(said.stderr)
}

fn assert_has(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} in {text}");
}

fn status(plant: &Plant) -> Result<Value> {
    Ok(plant.fleet.get("microservice", "orders/web")?["status"].take())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_crashing_release_leaves_the_good_one_serving_and_fails_the_apply() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    let node = plant.add_node("plant", json!({}))?;
    let secret = json!({"type": "Opaque", "data": {"index.html": "good"}});
    plant.fleet.apply(&document("Secret", "page", &[], secret))?;
    plant.fleet.apply(&document("VolumeMount", "page", &[], json!({"secretName": "page"})))?;
    // Only the good release mounts these files, and it must still have them when it is put back.
    let mount =
        json!({"type": "volumeMount", "hostDestination": "page", "containerDestination": "/www"});
    let good =
        plant.microservice("web", "plant", "httpd -p 8080 -h /www", json!({"volumes": [mount]}));
    plant.deploy(std::slice::from_ref(&good), &["web"])?;
    plant.fleet.apply(&orders(std::slice::from_ref(&good)))?;
    let (first, front) = (plant.container("web")?, plant.router_front("web")?);

    let script = "echo starting; echo no licence >&2; exit 3";
    let crashing = orders(&[plant.microservice("web", "plant", script, json!({}))]);
    let said = refusal(&plant, &crashing)?;
    assert_has(&said, &["orders/web on plant", "exited with code 3", "runs in its place"]);
    assert_has(&said, &["The last lines from orders/web", "starting", "no licence"]);
    assert_eq!(status(&plant)?["containerId"], *first);
    wait_for_page(&first, &front, "good")?;
    let problems = plant.fleet.cli(&["problems"])?.stdout;
    assert_has(&problems, &["orders/web on plant was rolled back", "code 3"]);

    // As after a power cut.
    let failed = labelled(CONTAINERS, &node)?.into_iter().find(|id| *id != first).unwrap();
    let last_try = inspect(&failed, "{{.State.StartedAt}}")?;
    plant.fleet.kill("plant")?;
    docker(&["kill", &first])?;
    plant.fleet.start_agent("plant")?;
    wait_for_page(&first, &front, "good")?;
    retry("the same verdict", || {
        ensure!(refusal(&plant, &crashing)?.contains("runs in its place"));
        Ok(())
    })?;
    assert_eq!(inspect(&failed, "{{.State.StartedAt}}")?, last_try);

    assert_has(&plant.fleet.cli(&["logs", "-p", "orders/web"])?.ok()?.stdout, &["starting"]);
    plant.fleet.cli(&["restart", "orders/web"])?.refused(&["runs in its place", "no licence"])?;
    assert_ne!(inspect(&failed, "{{.State.StartedAt}}")?, last_try);

    plant.fleet.apply(&orders(&[good]))?;
    assert_eq!(labelled(CONTAINERS, &node)?, [first]);
    assert!(!plant.fleet.cli(&["problems"])?.stdout.contains("orders/web"));
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_release_must_pass_its_health_check_and_a_later_failure_is_reported() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("plant", json!({}))?;
    let release = |script, start_period| {
        let test = ["CMD-SHELL", "test -e /well || { echo no database; exit 1; }"];
        let check = json!({"test": test, "interval": 1, "retries": 2, "startPeriod": start_period});
        orders(&[plant.microservice("web", "plant", script, json!({"healthCheck": check}))])
    };
    plant.fleet.apply(&release("sleep 7; echo > /well", 60))?;
    let good = status(&plant)?;
    assert_eq!((&good["healthStatus"], &good["release"]), (&json!("healthy"), &json!("ready")));

    let said = refusal(&plant, &release("true", 0))?;
    assert_has(&said, &["its health check fails: no database", "runs in its place"]);
    assert_eq!(status(&plant)?["containerId"], good["containerId"]);

    plant.fleet.apply(&release("sleep 7; echo > /well", 60))?;
    let container = plant.container("web")?;
    retry("the problem", || {
        docker(&["exec", &container, "busybox", "rm", "-f", "/well"])?;
        let problems = plant.fleet.cli(&["problems"])?.stdout;
        ensure!(problems.contains("is failing: its health check fails: no database"), "{problems}");
        Ok(())
    })
}
