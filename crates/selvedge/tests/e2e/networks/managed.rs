//! A controller and its hub on one host, for edges on other hosts to join.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::network::{Host, Network, Uplink};
use selvedge_testkit::process::run;
use selvedge_testkit::{Backend, Process, Result, wait_until};
use tempfile::TempDir;

use crate::BIN;

pub const CONTROLLER_PORT: u16 = 51121;
pub const EDGE_PORT: u16 = 45671;
const FIRST_BRIDGE_PORT: u16 = 10024;

pub struct Headquarters {
    processes: Vec<Process>,
    echo: Backend,
    pub host: Host,
    pub network: Network,
    pub dir: TempDir,
}

/// A declared edge, on a host of its own behind a NAT.
pub struct Branch {
    pub host: Host,
    name: String,
    token: String,
}

impl Headquarters {
    /// Serves an echo, for which every edge gets a listener.
    pub fn start() -> Result<Self> {
        let (network, dir) = (Network::new()?, TempDir::new()?);
        let host = network.host("hub", Uplink::DIRECT)?;
        let echo = host.namespace.enter(|| Backend::echo(Ipv4Addr::LOCALHOST.into()))?;
        let mut this = Self { processes: Vec::new(), echo, host, network, dir };

        let listen = SocketAddr::new(this.host.ip, CONTROLLER_PORT).to_string();
        let mut controller = this.command(&this.host);
        controller.args(["controller", "--data-dir", "controller", "--listen", &listen]);
        this.processes.push(Process::spawn("controller", &mut controller)?);
        wait_until("the controller", || this.dir.path().join("controller/admin.yaml").exists())?;

        this.declare("Agent", "{name: hub}", &format!("{{host: {}}}", this.host.ip))?;
        let token = this.invite("hub")?;
        let mut hub = this.command(&this.host);
        hub.args(["agent", "--data-dir", "hub", "--join", &token]);
        this.processes.push(Process::spawn("hub", &mut hub)?);
        this.add_echo("echo")?;
        Ok(this)
    }

    /// Declares a Service for the echo. Each takes the next bridge port.
    pub fn add_echo(&self, name: &str) -> Result<()> {
        let spec =
            format!("{{type: agent, resource: hub, targetPort: {}}}", self.echo.address().port());
        self.declare("Service", &format!("{{name: {name}, tags: [branches]}}"), &spec)
    }

    pub fn branch(&self, name: &str) -> Result<Branch> {
        let host = self.network.host(name, Uplink::NAT)?;
        let metadata = format!("{{name: {name}, tags: ['service.iofog.org/tag: branches']}}");
        self.declare("Agent", &metadata, &format!("{{host: {}}}", host.ip))?;
        Ok(Branch { host, name: name.into(), token: self.invite(name)? })
    }

    /// Starts the branch's agent, which joins if it has not yet.
    pub fn run_agent(&self, branch: &Branch, env: &[(&str, &str)]) -> Result<Process> {
        let mut command = self.command(&branch.host);
        command.args(["agent", "--data-dir", &branch.name, "--join", &branch.token]);
        Process::spawn(&branch.name, command.envs(env.iter().copied()))
    }

    fn declare(&self, kind: &str, metadata: &str, spec: &str) -> Result<()> {
        let yaml =
            format!("apiVersion: iofog.org/v3\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}\n");
        std::fs::write(self.dir.path().join("next.yaml"), yaml)?;
        run(self.command(&self.host).args(["apply", "-f", "next.yaml"])).map(drop)
    }

    fn invite(&self, name: &str) -> Result<String> {
        Ok(run(self.command(&self.host).args(["invite", name]))?.trim().to_owned())
    }

    pub fn command(&self, host: &Host) -> Command {
        let mut command = host.namespace.command(BIN);
        command.current_dir(&self.dir).env("SELVEDGE_CONFIG", "controller/admin.yaml");
        command
    }
}

impl Branch {
    /// Waits until the Service that was declared `index`th, from 0, works from here.
    pub fn wait_for_echo(&self, index: u16) -> Result<()> {
        let listener = SocketAddr::from((Ipv4Addr::LOCALHOST, FIRST_BRIDGE_PORT + index));
        self.host.namespace.enter(|| wait_for_echo(listener))
    }
}
