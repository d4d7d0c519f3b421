//! `selvedge logs`, `exec` and `restart`.

use std::fs;
use std::process::Command;

use selvedge_testkit::network::{Host, Network, Uplink};
use selvedge_testkit::process::run;
use selvedge_testkit::{Context, Process, Result, ensure, retry, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::engine::{self, Engine, docker, inspect};
use super::plant::{Plant, document, orders};
use crate::BIN;
use crate::networks::people::Desk;

#[test]
#[ignore = "needs root, Docker, iproute2, nftables and busybox-static"]
fn a_laptop_behind_nat_follows_a_log_and_has_a_shell_in_a_factory_behind_another() -> Result<()> {
    let (network, desk) = (Network::new()?, Desk(TempDir::new()?));
    let (cloud, home) = (network.host("cloud", Uplink::DIRECT)?, desk.0.path());
    let (factory, laptop) =
        (network.host("factory", Uplink::NAT)?, network.host("laptop", Uplink::NAT)?);
    let mut engine = Engine::new(cloud.namespace.name())?;
    let image = format!("{}:1", engine.lan.to_lowercase());
    engine.import_busybox(&image, &home.join("busybox"))?;

    let listen = format!("controller --data-dir controller --listen {}:51121", cloud.ip);
    let _controller = Process::spawn("controller", &mut desk.admin(&cloud, &listen))?;
    wait_until("the controller", || home.join("controller/admin.yaml").exists())?;
    let script = "trap exit TERM; echo first line; sleep 3600 & wait";
    let web = json!({
        "name": "web", "agent": {"name": "mill"}, "images": {"registry": "local", "auto": image},
        "container": {"commands": ["sh", "-c", script]},
    });
    // In its namespace, the agent does not see which subnets the engine's machine uses.
    let subnet = format!("10.199.{}.0/29", std::process::id() % 256);
    let mill =
        json!({"host": factory.ip, "containerEngineUrl": engine::url(), "bridgeSubnet": subnet});
    let yaml = [
        document("Agent", "hub", &[], json!({"host": cloud.ip})),
        document("Agent", "mill", &[], mill),
        orders(&[web]),
    ];
    fs::write(home.join("fleet.yaml"), yaml.concat())?;
    let selvedge = |line: &str| desk.admin(&laptop, line);
    run(&mut selvedge("apply -f fleet.yaml"))?;
    let mill: Value = serde_json::from_str(&run(&mut selvedge("get agent mill -o json"))?)?;
    engine.own_node(mill["uuid"].as_str().context("it has no uuid")?);
    let join = |host: &Host, name: &str| {
        let token = run(&mut selvedge(&format!("invite {name}")))?;
        let agent = format!("agent --data-dir {name} --join {}", token.trim());
        Process::spawn(name, &mut desk.admin(host, &agent))
    };
    let (_hub, mill) = (join(&cloud, "hub")?, join(&factory, "mill")?);
    mill.wait_for_line(&["link up"])?;
    run(&mut selvedge("apply -f fleet.yaml --wait"))?;

    let follower = Process::spawn("logs", &mut selvedge("logs -f orders/web"))?;
    follower.wait_for_line(&["first line"])?;
    // `script` gives the command a terminal.
    let on_terminal = || {
        let line = format!(
            "tty > terminal; stty rows 41 cols 93; {BIN} exec -it orders/web; echo code $?; stty -a"
        );
        let mut script = desk.command(&laptop, "script");
        script.args(["-qefc", &line, "/dev/null"]).env("SELVEDGE_CONFIG", "controller/admin.yaml");
        let shell = Process::spawn_with_input("exec", &mut script)?;
        wait_until("a prompt", || shell.log().contains("/ #")).map(|()| shell)
    };
    let shell = on_terminal()?;
    let has_size = |size: &str| {
        retry(size, || {
            shell.type_line("busybox stty size")?;
            ensure!(shell.log().contains(size), "{}", shell.log());
            Ok(())
        })
    };
    has_size("41 93")?;
    let terminal = fs::read_to_string(home.join("terminal"))?;
    run(Command::new("stty").args(["-F", terminal.trim(), "cols", "120"]))?;
    has_size("41 120")?;

    shell.type_line("sh -c 'echo a$((1+1)); exec sleep 3600'")?;
    shell.wait_for_line(&["a2"])?;
    laptop.renumber(9)?;
    shell.type_line("\x03")?;
    shell.wait_for_line(&["^C"])?;
    // Output that begins with a low byte must not pass for the engine's framing.
    shell.type_line("busybox printf '\\001low%s\\n' 7; echo second line > /proc/1/fd/1")?;
    shell.wait_for_line(&["low7"])?;
    follower.wait_for_line(&["second line"])?;
    shell.type_line("exit 7")?;
    shell.wait_for_line(&["code 7"])?;
    shell.wait_for_line(&["isig icanon"])?;

    // A shell does not outlive its terminal.
    let shells = || -> Result<usize> {
        let processes = run(&mut selvedge("exec orders/web -- busybox ps -o args"))?;
        Ok(processes.lines().filter(|line| line.trim() == "sh").count())
    };
    let shell = on_terminal()?;
    assert_eq!(shells()?, 1);
    shell.kill()?;
    retry("the shell to end", || (shells()? == 0).then_some(()).context("it runs"))
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn commands_logs_and_restarts_reach_a_node_whose_router_is_in_a_container() -> Result<()> {
    let mut plant = Plant::start("docker")?;
    plant.add_node("plant", json!({"containerEngine": "docker"}))?;
    let script = "echo one; echo two; echo trouble >&2";
    plant.fleet.apply(&orders(&[plant.microservice("web", "plant", script, json!({}))]))?;
    let (fleet, container) = (&plant.fleet, plant.container("web")?);
    retry("the router's container", || {
        let said = fleet.cli(&["logs", "system-plant/router"])?.ok()?;
        ensure!(
            said.stdout.contains("link up") || said.stderr.contains("link up"),
            "{}",
            said.stderr
        );
        Ok(())
    })?;

    let said = fleet.cli(&["logs", "microservice", "orders/web", "--since", "1h"])?.ok()?;
    assert_eq!((&*said.stdout, &*said.stderr), ("one\ntwo\n", "trouble\n"));
    fleet.cli(&["logs", "orders/web", "--previous"])?.refused(&["no previous container"])?;
    fleet.cli(&["logs", "orders/absent"])?.refused(&["no microservice"])?;

    let input = "0123456789".repeat(300_000);
    fs::write(fleet.dir("input"), &input)?;
    let mut cat =
        fleet.command(&["exec", "-i", "orders/web", "--", "sh", "-c", "cat; exit 5 # hunter2"]);
    let echoed = cat.stdin(fs::File::open(fleet.dir("input"))?).output()?;
    assert_eq!(echoed.status.code(), Some(5), "{}", String::from_utf8_lossy(&echoed.stderr));
    assert!(echoed.stdout == input.as_bytes(), "{} bytes came back", echoed.stdout.len());
    assert!(!fleet.cli(&["exec", "orders/web", "--", "absent"])?.success);

    let started = inspect(&container, "{{.State.StartedAt}}")?;
    assert!(fleet.cli(&["restart", "orders/web"])?.ok()?.stdout.contains("restarted"));
    assert_ne!(inspect(&container, "{{.State.StartedAt}}")?, started);
    let record = fleet.cli(&["audit"])?.ok()?.stdout;
    for deed in ["log", "exec of sh", "restart"] {
        assert!(record.contains(&format!("Microservice/orders/web {deed} requested")), "{record}");
    }
    assert!(!(record + &fleet.process("plant").log()).contains("hunter2"));
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_nodes_owner_turns_exec_off_and_keeps_logs() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("plant", json!({}))?;
    plant.fleet.apply(&orders(&[plant.microservice("web", "plant", "echo here", json!({}))]))?;
    plant.fleet.stop("plant")?;
    plant.fleet.start_agent_with("plant", &["--exec", "off"])?;
    plant.fleet.process("plant").wait_for_line(&["using the container engine"])?;
    retry("the log", || {
        ensure!(plant.fleet.cli(&["logs", "orders/web"])?.ok()?.stdout == "here\n");
        Ok(())
    })?;
    let command = ["exec", "orders/web", "--", "sh", "-c", "echo > /ran"];
    plant.fleet.cli(&command)?.refused(&["on plant, exec is off"])?;
    assert!(docker(&["exec", &plant.container("web")?, "cat", "/ran"]).is_err());
    Ok(())
}
