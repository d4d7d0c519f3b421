//! The guides to a fleet in git and to join keys, followed as they are written.

use std::fs;
use std::path::Path;
use std::process::Command;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Fleet, Process, Result};

use crate::BIN;

const GUIDES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides");

/// Each fenced block's language and text, up to the heading `end`.
fn blocks(page: &str, end: &str) -> Result<Vec<(String, String)>> {
    let text = fs::read_to_string(Path::new(GUIDES).join(page))?;
    let fenced = text.split_once(end).expect("a heading is gone").0.split("```").skip(1).step_by(2);
    Ok(fenced.filter_map(|it| it.split_once('\n')).map(|(a, b)| (a.into(), b.into())).collect())
}

/// Saves each `yaml` block under the name in its first line, runs each `sh` block, and compares
/// each block of output with what the last one printed. Returns their number, and the last output.
fn follow(fleet: &Fleet, blocks: &[(String, String)]) -> Result<(usize, String)> {
    let (dir, mut printed, mut compared) = (fleet.dir("checkout"), String::new(), 0);
    for (language, text) in blocks {
        match language.as_str() {
            "yaml" => {
                let path =
                    dir.join(text.lines().next().unwrap_or_default().trim_start_matches("# "));
                fs::create_dir_all(path.with_file_name(""))?;
                // The guide's hub is not ours to dial.
                fs::write(path, text.replace("hub.example.com", &fleet.ip("hub").to_string()))?;
            }
            "sh" => {
                let mut shell = Command::new("sh");
                let script = format!("selvedge() {{ '{BIN}' \"$@\"; }}\n{text}");
                shell.args(["-ec", &script]).current_dir(&dir);
                shell.envs(fleet.command(&[]).get_envs().filter_map(|(k, v)| Some((k, v?))));
                let output = Output::of(&mut shell, "")?;
                assert_eq!(output.success, !text.contains("selvedge diff"), "{text}{output:?}");
                assert!(!output.stderr.contains("error"), "{text}{output:?}");
                printed = output.stdout;
            }
            _ => {
                assert!(
                    printed.starts_with(text),
                    "the guide has\n{text}and it printed\n{printed}"
                );
                compared += 1;
            }
        }
    }
    Ok((compared, printed))
}

#[test]
fn a_change_is_seen_and_applied_and_a_site_is_pruned_and_nothing_else_is_touched() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let guide = blocks("git.md", "## In a pipeline")?;
    let first_apply = guide.iter().position(|(language, _)| language == "sh").unwrap();
    follow(&fleet, &guide[..=first_apply])?;

    fleet.apply("kind: TFRTenant\nmetadata: {name: acme}\nspec: {}")?;
    let (_, token) = follow(&fleet, &blocks("join-keys.md", "## 2. ")?)?;
    let mut agent = fleet.command(&["agent", "--join", token.trim(), "--name", "robot-1"]);
    agent.args(["--bind", &fleet.ip("robot").to_string(), "--data-dir"]).arg(fleet.dir("robot"));
    let robot = Process::spawn("robot", &mut agent)?;
    robot.wait_for_line(&["plan applied"])?;
    let lab = fleet.edge_yaml("lab", &[]);
    fleet.cli_with_input(&["apply", "-f", "-", "--set", "lab"], &lab)?.ok()?;
    let others = ["get", "agent/robot-1", "service/ssh-robot-1.acme", "agent/lab", "-o", "yaml"];
    let before = fleet.cli(&others)?.ok()?.stdout;

    assert_eq!(follow(&fleet, &guide[first_apply + 1..])?.0, 3);
    assert_eq!(fleet.cli(&others)?.ok()?.stdout, before);
    let names = fleet.cli(&["get", "agents", "-o", "name"])?.ok()?.stdout;
    assert_eq!(names, "Agent/hub\nAgent/lab\nAgent/north\nAgent/robot-1\n");

    let dir = fleet.dir("checkout/fleet");
    let diff = || fleet.command(&["diff", "--set=fleet", "--prune", "-f"]).arg(&dir).output();
    assert_eq!((diff()?.status.code(), diff()?.stdout), (Some(0), Vec::new()));
    fleet.cli(&["delete", "service", "historian-north"])?.ok()?;
    assert_eq!((diff()?.status.code(), diff()?.stderr), (Some(1), Vec::new()));
    fs::write(
        dir.join("robot.yaml"),
        fleet.cli(&["get", "node", "robot-1", "-o", "yaml"])?.stdout,
    )?;
    assert_eq!(diff()?.status.code(), Some(2));
    assert!(String::from_utf8(diff()?.stderr)?.contains("join key robots@acme"));
    Ok(())
}
