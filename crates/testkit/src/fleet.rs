//! A real controller and real agents, each a process, driven through the command line.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::net::{Loopback, free_address};
use crate::process::{Process, Signal};
use crate::{lock, retry};

const CONTROLLER: &str = "controller";

/// Each node has a loopback address of its own, so the product's default ports are free.
pub struct Fleet {
    // Declared first, so that the processes end before their directory is removed.
    processes: BTreeMap<String, Process>,
    launches: BTreeMap<String, Launch>,
    binary: PathBuf,
    /// For the nodes that run another program than `binary`.
    programs: BTreeMap<String, PathBuf>,
    variables: BTreeMap<String, String>,
    subnet: Loopback,
    /// A name's place in this list is the last part of its address.
    names: Mutex<Vec<String>>,
    controller_address: SocketAddr,
    root: TempDir,
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Default)]
struct Launch {
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Fleet {
    pub fn start(binary: impl Into<PathBuf>) -> Result<Self> {
        Self::start_with(binary, &[])
    }

    /// `args` go to the controller, at this start and at later ones.
    pub fn start_with(binary: impl Into<PathBuf>, args: &[&str]) -> Result<Self> {
        let mut fleet = Self::prepare(binary)?;
        fleet.start_controller_with(args)?;
        Ok(fleet)
    }

    /// A directory and addresses, with nothing running yet.
    pub fn prepare(binary: impl Into<PathBuf>) -> Result<Self> {
        let subnet = Loopback::random();
        Ok(Self {
            processes: BTreeMap::new(),
            launches: BTreeMap::new(),
            binary: binary.into(),
            programs: BTreeMap::new(),
            variables: BTreeMap::new(),
            subnet,
            names: Mutex::new(vec![CONTROLLER.into()]),
            controller_address: free_address(subnet.ip(1))?,
            root: TempDir::new()?,
        })
    }

    /// For every process and command that is started from now on.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    /// What the node `name` is started from, from now on.
    pub fn set_program(&mut self, name: &str, program: impl Into<PathBuf>) {
        self.programs.insert(name.into(), program.into());
    }

    /// The same address for the same name, which need not be a node's.
    pub fn ip(&self, name: &str) -> IpAddr {
        let mut names = lock(&self.names);
        let index = names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.into());
            names.len() - 1
        });
        self.subnet.ip(u8::try_from(index + 1).expect("a fleet has at most 255 addresses"))
    }

    pub fn controller_address(&self) -> SocketAddr {
        self.controller_address
    }

    /// The data directory of a node or of `controller`; for any other name, a path that is free.
    pub fn dir(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// The latest process of a node or of `controller`.
    pub fn process(&self, name: &str) -> &Process {
        self.processes.get(name).unwrap_or_else(|| panic!("{name} was never started"))
    }

    /// An `Agent` document, which is the hub's if it comes first.
    pub fn hub_yaml(&self, name: &str) -> String {
        self.edge_yaml(name, &[])
    }

    /// An `Agent` document whose node gets listeners for Services tagged with one of `tokens`.
    pub fn edge_yaml(&self, name: &str, tokens: &[&str]) -> String {
        let tags: Value = tokens.iter().map(|t| format!("service.iofog.org/tag: {t}")).collect();
        format!(
            "apiVersion: iofog.org/v3\nkind: Agent\nmetadata: {{name: {name}, tags: {tags}}}\n\
             spec: {{host: {}}}\n---\n",
            self.ip(name)
        )
    }

    /// A `Service` document for `backend` as seen from `node`, tagged with its own name.
    pub fn service_yaml(&self, name: &str, node: &str, backend: SocketAddr) -> String {
        format!(
            "apiVersion: iofog.org/v3\nkind: Service\nmetadata: {{name: {name}, tags: [{name}]}}\n\
             spec: {{type: agent, resource: {node}, targetHost: \"{}\", targetPort: {}}}\n---\n",
            backend.ip(),
            backend.port()
        )
    }

    /// The program, with this fleet's controller and home and none of the caller's settings.
    pub fn command(&self, args: &[&str]) -> Command {
        self.command_of(&self.binary, args)
    }

    fn command_of(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).env_clear().env("HOME", self.dir("home"));
        command.env("SELVEDGE_CONFIG", self.dir(CONTROLLER).join("admin.yaml"));
        for name in ["PATH", "SELVEDGE_LOG", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        command.envs(&self.variables);
        command
    }

    /// Runs a client command, whatever its exit code.
    pub fn cli(&self, args: &[&str]) -> Result<Output> {
        self.cli_with_input(args, "")
    }

    pub fn cli_with_input(&self, args: &[&str], input: &str) -> Result<Output> {
        Output::of(&mut self.command(args), input)
    }

    /// Returns once the change is in force on every online node.
    pub fn apply(&self, yaml: &str) -> Result<Output> {
        self.cli_with_input(&["apply", "-f", "-", "--wait", "--timeout-seconds=60"], yaml)?.ok()
    }

    pub fn get(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.cli(&["get", kind, name, "-o", "json"])?.ok()?.stdout)?)
    }

    pub fn bridge_port(&self, service: &str) -> Result<u16> {
        Ok(serde_json::from_value(self.get("service", service)?["bridgePort"].take())?)
    }

    /// Where `node` listens for `service`, if it does.
    pub fn front(&self, node: &str, service: &str) -> Result<SocketAddr> {
        Ok(SocketAddr::new(self.ip(node), self.bridge_port(service)?))
    }

    pub fn invite(&self, name: &str) -> Result<String> {
        Ok(self.cli(&["invite", name])?.ok()?.stdout.trim().to_owned())
    }

    /// Returns once the node has applied and stored a plan, and the controller knows.
    pub fn join(&mut self, name: &str) -> Result<()> {
        self.join_with(name, &[], &[])
    }

    /// `args` and `env` hold for later starts too. `--bind` is `ip(name)` unless `args` sets it.
    pub fn join_with(&mut self, name: &str, args: &[&str], env: &[(&str, &str)]) -> Result<()> {
        self.begin_join(name, args, env)?.wait_for_line(&["plan applied"])?;
        retry(&format!("{name} to report"), || {
            let live = self.get("agent", name)?["live"].take();
            ensure!(is_current(&live), "it is {live}");
            Ok(())
        })
    }

    /// Starts a join and waits for nothing, for a test in which it should not succeed at once.
    pub fn begin_join(
        &mut self,
        name: &str,
        args: &[&str],
        env: &[(&str, &str)],
    ) -> Result<&Process> {
        self.launches.insert(name.into(), Launch::new(args, env));
        let token = self.invite(name)?;
        self.launch(name, &["agent", "--join", &token])
    }

    /// The same, with an invite that was given earlier.
    pub fn begin_join_by(&mut self, name: &str, invite: &str) -> Result<&Process> {
        self.launches.insert(name.into(), Launch::default());
        self.launch(name, &["agent", "--join", invite])
    }

    /// Starts an agent from its directory, and waits for nothing.
    pub fn start_agent(&mut self, name: &str) -> Result<()> {
        self.start_agent_with(name, &[])
    }

    /// `args` hold for this start only.
    pub fn start_agent_with(&mut self, name: &str, args: &[&str]) -> Result<()> {
        self.launches.entry(name.into()).or_default();
        self.launch(name, &[&["agent"], args].concat()).map(drop)
    }

    /// Waits until each running agent has its plan in force and on disk, and its links to running agents are up.
    pub fn settle(&self) -> Result<()> {
        let is_running = |agent: &&Value| {
            let process = agent["name"].as_str().and_then(|name| self.processes.get(name));
            process.is_some_and(Process::is_running)
        };
        retry("the fleet to settle", || {
            let list = self.cli(&["get", "agents", "-o", "json"])?.ok()?.stdout;
            let list: Value = serde_json::from_str(&list)?;
            let running: Vec<_> = items(&list["fogs"]).filter(is_running).collect();
            for agent in &running {
                let (name, live) = (&agent["name"], &agent["live"]);
                ensure!(is_current(live), "{name} is {live}");
                for link in items(&live["links"]).filter(|link| link["state"] != "up") {
                    let is_its_far_end = |other: &&Value| match link["connector"].as_str() {
                        Some("default-router") => other["isDefault"] == true,
                        _ => other["uuid"] == link["connector"],
                    };
                    ensure!(!running.iter().any(is_its_far_end), "{name} has the link {link}");
                }
            }
            Ok(())
        })
    }

    /// `kill -9`
    pub fn kill(&self, name: &str) -> Result<()> {
        self.process(name).kill()
    }

    /// SIGTERM, after which the process must exit with success.
    pub fn stop(&self, name: &str) -> Result<()> {
        self.process(name).signal(Signal::TERM)?;
        self.process(name).finish().map(drop)
    }

    pub fn kill_controller(&self) -> Result<()> {
        self.kill(CONTROLLER)
    }

    /// Returns once the controller answers. `--listen` is `controller_address()` unless set.
    pub fn start_controller_with(&mut self, args: &[&str]) -> Result<()> {
        self.launches.insert(CONTROLLER.into(), Launch::new(args, &[]));
        self.start_controller()
    }

    pub fn start_controller(&mut self) -> Result<()> {
        self.launch(CONTROLLER, &[CONTROLLER])?;
        self.wait_for_controller(CONTROLLER)
    }

    /// Starts a controller of any name on `ip(name)`, and waits for nothing.
    pub fn begin_replica(&mut self, name: &str, args: &[&str]) -> Result<&Process> {
        let listen = SocketAddr::new(self.ip(name), self.controller_address.port()).to_string();
        self.launches.insert(name.into(), Launch::new(args, &[("SELVEDGE_LISTEN", &listen)]));
        self.launch(name, &[CONTROLLER])
    }

    /// Runs a client command against the controller of that name.
    pub fn cli_at(&self, name: &str, args: &[&str], input: &str) -> Result<Output> {
        let config = self.dir(name).join("admin.yaml");
        Output::of(self.command(args).env("SELVEDGE_CONFIG", config), input)
    }

    pub fn wait_for_controller(&self, name: &str) -> Result<()> {
        let process = self.process(name);
        retry("the controller to answer", || match process.is_running() {
            true => self.cli_at(name, &["get", "agents"], "")?.ok().map(drop),
            false => Ok(()),
        })?;
        ensure!(process.is_running(), "the controller exited:\n{}", process.log());
        Ok(())
    }

    fn launch(&mut self, name: &str, args: &[&str]) -> Result<&Process> {
        let launch = self.launches.get(name).with_context(|| format!("{name} has not joined"))?;
        let mut command = self.command_of(self.programs.get(name).unwrap_or(&self.binary), args);
        command.args(&launch.args).arg("--data-dir").arg(self.dir(name));
        // As variables, so that a flag in `launch.args` wins.
        command.env("SELVEDGE_BIND", self.ip(name).to_string());
        command.env("SELVEDGE_LISTEN", self.controller_address.to_string());
        command.envs(launch.env.iter().cloned());
        // An earlier process would hold the directory's lock.
        self.processes.remove(name);
        let process = Process::spawn(name, &mut command)?;
        Ok(self.processes.entry(name.into()).or_insert(process))
    }
}

impl Output {
    /// Runs `command` to its end with `input` on its stdin.
    pub fn of(command: &mut Command, input: &str) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        let output = command.stdin(file).output()?;
        Ok(Self {
            success: output.status.success(),
            stdout: String::from_utf8(output.stdout)?,
            stderr: String::from_utf8(output.stderr)?,
        })
    }

    pub fn ok(self) -> Result<Self> {
        ensure!(self.success, "the command failed: {}", self.stderr);
        Ok(self)
    }

    /// Succeeds only if the command failed, with every one of `words` on stderr.
    pub fn refused(self, words: &[&str]) -> Result<Self> {
        ensure!(!self.success, "the command should have failed: {self:?}");
        let missing = words.iter().find(|word| !self.stderr.contains(**word));
        ensure!(missing.is_none(), "{missing:?} is not in the error: {}", self.stderr);
        Ok(self)
    }
}

impl Launch {
    fn new(args: &[&str], env: &[(&str, &str)]) -> Self {
        Self {
            args: args.iter().map(|&arg| arg.into()).collect(),
            env: env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        }
    }
}

fn is_current(live: &Value) -> bool {
    let is_applied = live["appliedRevision"] == live["desiredRevision"];
    // One that cannot be stored has an error, and is not waited for.
    let is_being_stored = live["unsaved"] == true && live["error"].is_null();
    live["online"] == true && is_applied && !is_being_stored
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
