//! A first real fleet, made with the manual's commands, and then broken in five ways. The
//! console, open all the while, and one command must name each cause.
//!
//! ```text
//! control   hub-1   hub-2   visitor
//!    └────────┴───┬───┴────────┘
//!          NAT ───┴─── NAT
//!   plant-a: sshd      plant-b: a tenant's page ── LAN ── a device
//! ```

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::network::{Host, Network, Uplink};
use selvedge_testkit::process::run;
use selvedge_testkit::ssh::{SSHD, Sshd};
use selvedge_testkit::{Backend, Namespace, Process, Result, retry, wait_until};
use tempfile::TempDir;

use crate::BIN;
use crate::console::browser::Browser;
use crate::console::{PASSWORD, sign_in_at};
use crate::gateway::http::{get, mirror};
use crate::health::{Operator, hops};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const SSH_SERVER: SocketAddr = SocketAddr::new(LOOPBACK, 22);
const DEVICE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(172, 16, 0, 2)), 502);
/// Bridge ports are given in the order of the file.
const SSH_FRONT: SocketAddr = SocketAddr::new(LOOPBACK, 10024);
const DEVICE_FRONT: SocketAddr = SocketAddr::new(LOOPBACK, 10025);

const FLEET: &str = "
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: hub-1}
spec: {host: HUB_1}
---
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: hub-2}
spec:
  host: HUB_2
  standby: true
  config: {routerConfig: {routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}}
---
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: plant-a, tags: ['service.iofog.org/tag: devices']}
spec: {host: plant-a}
---
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: plant-b, tags: ['service.iofog.org/tag: shells']}
spec: {host: plant-b}
---
apiVersion: iofog.org/v3
kind: Service
metadata: {name: ssh, tags: [shells]}
spec: {type: agent, resource: plant-a, targetPort: 22}
---
apiVersion: iofog.org/v3
kind: Service
metadata: {name: plc, tags: [devices]}
spec: {type: agent, resource: plant-b, targetHost: plc.lan.test, targetPort: 502}
---
apiVersion: selvedge.dev/v1
kind: TFRCluster
metadata: {name: main}
spec: {ingress: {port: 8080}}
---
apiVersion: selvedge.dev/v1
kind: TFRTenant
metadata: {name: acme}
spec: {}
---
apiVersion: iofog.org/v3
kind: Service
metadata: {name: tfrobot-http}
spec: {tenant: acme, type: agent, resource: plant-b, targetPort: PAGE_PORT}
";

pub(super) struct Company {
    processes: BTreeMap<&'static str, Process>,
    pub hosts: BTreeMap<&'static str, Host>,
    dir: TempDir,
}

impl Operator for Company {
    fn run(&self, args: &[&str]) -> Result<Output> {
        Output::of(self.selvedge("control").args(args), "")
    }
}

impl Company {
    pub fn new() -> Result<Self> {
        let (network, mut hosts) = (Network::new()?, BTreeMap::new());
        for name in ["control", "hub-1", "hub-2", "visitor", "plant-a", "plant-b"] {
            let uplink = if name.starts_with("plant") { Uplink::NAT } else { Uplink::DIRECT };
            hosts.insert(name, network.host(name, uplink)?);
        }
        Ok(Self { processes: BTreeMap::new(), hosts, dir: TempDir::new()? })
    }

    pub fn on(&self, host: &str) -> &Namespace {
        &self.hosts[host].namespace
    }

    /// Each machine has a home of its own, so that no command needs a directory or a config.
    pub fn selvedge(&self, host: &str) -> Command {
        let mut command = self.on(host).command(BIN);
        command.env_clear().env("HOME", self.dir.path().join(host));
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    pub fn start(&mut self, host: &'static str, args: &[&str], env: &[(&str, &str)]) -> Result<()> {
        self.processes.remove(host);
        let process =
            Process::spawn(host, self.selvedge(host).args(args).envs(env.iter().copied()))?;
        self.processes.insert(host, process);
        Ok(())
    }

    pub fn join(&mut self, node: &'static str) -> Result<()> {
        let token = self.run(&["invite", node])?.ok()?.stdout;
        self.start(node, &["agent", "--join", token.trim()], &[])
    }

    fn start_sshd(&self) -> Result<Sshd> {
        Sshd::start(SSH_SERVER, self.on("plant-a").command(SSHD))
    }

    fn wire_device(&self) -> Result<Namespace> {
        let (plant, device) = (self.on("plant-b"), Namespace::new("device")?);
        plant
            .run(&format!("ip link add floor type veth peer name floor netns {}", device.name()))?;
        for (namespace, last) in [(plant, 1), (&device, 2)] {
            namespace.run(&format!("ip address add 172.16.0.{last}/24 dev floor"))?;
            namespace.run("ip link set floor up")?;
        }
        self.name_device(true).map(|()| device)
    }

    fn name_device(&self, is_named: bool) -> Result<()> {
        let line = if is_named { format!("{} plc.lan.test\n", DEVICE.ip()) } else { String::new() };
        self.on("plant-b").set_hosts(&line)
    }

    /// Checks that the doctor fails on that node, with `words` on one line.
    fn doctor(&self, node: &str, words: &[&str]) -> Result<()> {
        let said = Output::of(self.selvedge(node).arg("doctor"), "")?.refused(&["failed"])?.stdout;
        let fits = |line: &str| line.contains("failed") && words.iter().all(|it| line.contains(it));
        assert!(said.lines().any(fits), "no line has {words:?} in\n{said}");
        Ok(())
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables, OpenSSH, chromium, chromium-driver and python3-selenium"]
fn two_hubs_and_two_factories_work_and_five_breaks_are_each_named() -> Result<()> {
    let mut company = Company::new()?;
    let [control, hub_1, hub_2] = ["control", "hub-1", "hub-2"].map(|it| company.hosts[it].ip);
    let (sshd, device) = (company.start_sshd()?, company.wire_device()?);
    let _plc = device.enter(|| Backend::serve(DEVICE, selvedge_testkit::backend::echo))?;
    let page = company.on("plant-b").enter(|| mirror(LOOPBACK, "acme"))?;

    let url = format!("https://{control}:51121");
    let controller = ["controller", "--public-url", &url, "--admin-password", PASSWORD];
    company.start("control", &controller, &[])?;
    wait_until("the controller", || company.run(&["problems"]).is_ok_and(|it| it.success))?;
    let yaml = FLEET.replace("HUB_1", &hub_1.to_string()).replace("HUB_2", &hub_2.to_string());
    let yaml = yaml.replace("PAGE_PORT", &page.address().port().to_string());
    Output::of(company.selvedge("control").args(["apply", "-f", "-"]), &yaml)?.ok()?;
    ["hub-1", "hub-2", "plant-a", "plant-b"].into_iter().try_for_each(|node| company.join(node))?;
    company.wait_for_only(&[])?;

    let ssh = || sshd.client(company.on("plant-b").command("ssh"), SSH_FRONT);
    let far_side = retry("ssh", || run(ssh().arg("ip -brief address")))?;
    assert!(far_side.contains(&company.hosts["plant-a"].ip.to_string()), "{far_side}");
    company.on("plant-a").enter(|| wait_for_echo(DEVICE_FRONT))?;
    for hub in [hub_1, hub_2] {
        let visit = || get((hub, 8080).into(), "/?namespace=acme", &[])?.came_from("acme");
        company.on("visitor").enter(|| retry("the tenant's page", visit))?;
    }
    let way = hops(&company.trace("plc", "plant-a", "ok", &[])?);
    assert!(way.len() == 4 && way[2].ends_with(">plant-b ok"), "{way:?}");
    let console = Browser::start_in(company.on("control"))?;
    sign_in_at(&console, "https://127.0.0.1:51121/")?;
    let shown = |words: &[&str]| console.see(".problem", words).map(drop);
    console.see(".troubles", &["No problems"])?;
    console.count(".wires .wire.good", 5)?;

    // A backend stops; another loses its name, and then its power.
    drop(sshd);
    company.wait_for_problem("backendFailed", &["ssh", "plant-a", "nothing listens"])?;
    shown(&["Backend failed", "ssh", "plant-a", "127.0.0.1:22"])?;
    company.trace("ssh", "plant-b", "backendRefused", &["backend refused", "127.0.0.1:22"])?;
    let _sshd = company.start_sshd()?;
    company.name_device(false)?;
    company.trace("plc", "plant-a", "nameNotResolved", &["name not resolved", "plc.lan.test"])?;
    company.name_device(true)?;
    device.run("nft add table ip off ; add chain ip off in { type filter hook input priority 0 ; policy drop ; }")?;
    company.trace("plc", "plant-a", "timedOut", &["timed out", "plc.lan.test:502"])?;
    company.wait_for_problem("backendFailed", &["plc", "no answer"])?;
    device.run("nft delete table ip off")?;
    company.trace("plc", "plant-a", "ok", &[])?;
    company.wait_for_only(&[])?;

    // A firewall starts to drop the link port, under links that are up.
    company.hosts["plant-a"].drop_packets(Some("tcp dport 45671"))?;
    company.trace("plc", "plant-a", "linkDown", &["link down", "from plant-a", ":45671"])?;
    company.wait_for_problem("linkSuspect", &["from plant-a", ":45671", "firewalls"])?;
    shown(&["from plant-a", ":45671", "firewalls"])?;
    company.hosts["plant-a"].drop_packets(None)?;

    // The proxy is wrong. A node that reaches nothing can say why only on its own machine.
    let proxy = format!("http://{}:3128", company.hosts["visitor"].ip);
    company.start("plant-a", &["agent"], &[("HTTPS_PROXY", &proxy)])?;
    company.wait_for_problem("agentOffline", &["plant-a", "links are down", "doctor", "proxy"])?;
    shown(&["Node offline", "plant-a", "selvedge doctor", "proxy"])?;
    company.doctor("plant-a", &["controller", &proxy, "refused"])?;
    let exempt = control.to_string();
    company.start("plant-a", &["agent"], &[("HTTPS_PROXY", &proxy), ("NO_PROXY", &exempt)])?;
    company.wait_for_problem("linkDown", &["from plant-a", &proxy, "refused"])?;
    shown(&["Link down", "from plant-a", &proxy, "refused"])?;
    let trace = company.trace("ssh", "plant-b", "linkDown", &["from plant-a", &proxy])?;
    assert_eq!(
        hops(&trace)[2..],
        ["hub-1>plant-a failed", "hub-2>plant-a failed", "plant-a unknown"]
    );

    // Another program has taken a bridge port.
    company.processes.remove("plant-a");
    let squatter = company.on("plant-a").enter(|| Ok(TcpListener::bind(DEVICE_FRONT)?))?;
    company.start("plant-a", &["agent"], &[])?;
    company.wait_for_problem("portNotBound", &["plant-a", "10025", "plc", "in use"])?;
    company.wait_for_only(&["portNotBound"])?;
    shown(&["Port not bound", "plant-a", "10025", "plc", "in use"])?;
    company.trace("plc", "plant-a", "noListener", &["no listener", "10025", "in use"])?;
    company.doctor("plant-a", &["ports", "10025", "in use"])?;
    drop(squatter);
    company.wait_for_only(&[])?;

    // A node is revoked, and invited back.
    company.run(&["revoke", "plant-a"])?.ok()?;
    company.wait_for_problem("agentRevoked", &["plant-a", "selvedge invite plant-a"])?;
    company.wait_for_problem("noRoute", &["ssh", "plant-a, was revoked"])?;
    shown(&["Node revoked", "plant-a", "selvedge invite plant-a"])?;
    company.trace("ssh", "plant-b", "noConnector", &["plant-a was revoked"])?;
    assert_eq!(company.trace("plc", "plant-a", "denied", &["revoked"])?["rule"], 1);
    company.processes["plant-a"].wait()?;
    company.doctor("plant-a", &["identity", "left the fleet"])?;
    company.join("plant-a")?;
    company.wait_for_only(&[])?;
    company.trace("ssh", "plant-b", "ok", &[])?;
    console.see(".troubles", &["No problems"])?;
    console.check_clean()
}
