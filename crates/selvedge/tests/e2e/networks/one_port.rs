//! Fleets whose hub can be reached on port 443 and no other: directly, through a proxy that
//! inspects TLS, behind an HTTP balancer, and over a path that drops large packets.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use selvedge_testkit::authority::write_certificates;
use selvedge_testkit::fleet::Output;
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::network::{Host, Network, Uplink};
use selvedge_testkit::nginx::{Nginx, balancer};
use selvedge_testkit::process::run;
use selvedge_testkit::{Backend, Flow, Process, Result, ensure, retry, wait_until};
use tempfile::TempDir;

use crate::BIN;
use crate::gateway::http::mirror;

const ECHO: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 10024);
const OWN_CERTIFICATE: &str = "hosts: [hub.test], tls: {secretName: front}";
const PASSWORD: &str = "a long password\n";

/// The controller and the hub are in the cloud. The tenant's node, and its person, are at the mill.
struct World {
    servers: Vec<Process>,
    _backends: [Backend; 2],
    cloud: Host,
    mill: Host,
    /// For a proxy or a balancer.
    middle: Host,
    /// Of every program at the mill.
    variables: Vec<(&'static str, String)>,
    dir: TempDir,
}

impl World {
    fn start(ingress: &str) -> Result<Self> {
        let (network, dir) = (Network::new()?, TempDir::new()?);
        let (cloud, middle) =
            (network.host("cloud", Uplink::DIRECT)?, network.host("middle", Uplink::DIRECT)?);
        let mill = network.host("mill", Uplink::NAT)?;
        cloud.drop_packets(Some("tcp sport != { 443, 8080 } tcp dport != { 443, 8080 }"))?;
        for host in [&cloud, &mill, &middle] {
            host.namespace.set_hosts(&format!("{} hub.test\n", cloud.ip))?;
        }
        write_certificates(dir.path(), "public", &["hub.test"])?;
        let echo = cloud.namespace.enter(|| Backend::echo(Ipv4Addr::LOCALHOST.into()))?;
        let page = mill.namespace.enter(|| mirror(Ipv4Addr::LOCALHOST.into(), "mill-page"))?;
        let yaml = format!(
            "kind: Agent\nmetadata: {{name: hub}}\nspec: {{host: hub.test, sharedPort: 443}}\n---\n\
             kind: TFRCluster\nmetadata: {{name: main}}\nspec: {{ingress: {{{ingress}}}}}\n---\n\
             kind: TFRTenant\nmetadata: {{name: acme}}\nspec: {{}}\n---\n\
             kind: Agent\nmetadata: {{name: mill, tags: ['service.iofog.org/tag: echo']}}\n\
             spec: {{host: mill.test, tenant: acme}}\n---\n\
             kind: Service\nmetadata: {{name: echo, tags: [echo]}}\n\
             spec: {{type: agent, resource: hub, targetPort: {}, bridgePort: 10024}}\n---\n\
             kind: Service\nmetadata: {{name: tfrobot-http}}\n\
             spec: {{tenant: acme, type: agent, resource: mill, targetPort: {}}}\n",
            echo.address().port(),
            page.address().port(),
        );
        fs::write(dir.path().join("fleet.yaml"), yaml)?;
        let variables = vec![("SSL_CERT_FILE", "public-ca.crt".into())];
        let mut world = Self {
            servers: Vec::new(),
            _backends: [echo, page],
            cloud,
            mill,
            middle,
            variables,
            dir,
        };

        let mut controller = world.admin("controller --data-dir controller --public-url hub.test");
        world.servers.push(Process::spawn("controller", &mut controller)?);
        wait_until("the controller", || world.dir.path().join("controller/admin.yaml").exists())?;
        run(&mut world.admin("secret front --cert public.crt --key public.key"))?;
        run(&mut world.admin("apply -f fleet.yaml"))?;
        Output::of(&mut world.admin("user create vera --role admin --password-stdin"), PASSWORD)?
            .ok()?;
        let token = run(&mut world.admin("invite hub"))?;
        let hub = Process::spawn(
            "hub",
            &mut world.admin(&format!("agent --data-dir hub --join {}", token.trim())),
        )?;
        hub.wait_for_line(&["plan applied"])?;
        world.servers.push(hub);
        Ok(world)
    }

    fn command(&self, host: &Host, program: &str, line: &str) -> Command {
        let mut command = host.namespace.command(program);
        command
            .args(line.split(' '))
            .current_dir(&self.dir)
            .env_clear()
            .env("HOME", self.dir.path());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    fn admin(&self, line: &str) -> Command {
        let mut command = self.command(&self.cloud, BIN, line);
        command.env("SELVEDGE_CONFIG", "controller/admin.yaml");
        command
    }

    fn at_mill(&self, line: &str) -> Command {
        let mut command = self.command(&self.mill, BIN, line);
        command.envs(self.variables.iter().cloned());
        command
    }

    fn join(&self) -> Result<Process> {
        let token = run(&mut self.admin("invite mill"))?;
        Process::spawn(
            "mill",
            &mut self.at_mill(&format!("agent --data-dir mill --join {}", token.trim())),
        )
    }

    /// The mill's node carries a Service and a person connects, both by `way`, and the controller
    /// knows them as coming from `source`.
    fn check(&self, way: &str, source: &str) -> Result<Flow> {
        self.mill.namespace.enter(|| wait_for_echo(ECHO))?;
        let way = format!("hub.test:443 ({way})");
        retry("the node to report its ways", || {
            let described = run(&mut self.admin("describe agent mill"))?;
            ensure!(described.matches(&way).count() == 2, "{described}");
            Ok(())
        })?;
        let findings = run(&mut self.at_mill("doctor --data-dir mill"))?;
        ensure!(findings.matches(&way).count() == 2, "{findings}");
        ensure!(findings.contains("MTU") == way.contains("segments"), "{findings}");

        let login = "login hub.test:51121 -u vera --password-stdin --ca controller/ca.crt";
        Output::of(&mut self.at_mill(login), PASSWORD)?.ok()?;
        let remembered = fs::read_to_string(self.dir.path().join(".cache/selvedge/way.json"))?;
        ensure!(remembered.contains("443"), "{remembered}");
        let echoed = Output::of(&mut self.at_mill("connect echo --stdio"), "hello")?.ok()?;
        ensure!(echoed.stdout == "hello", "{echoed:?}");
        for record in ["audit -o json", "connections -o json"] {
            retry("the record", || {
                let record = run(&mut self.admin(record))?;
                ensure!(record.contains(&format!("\"{source}\"")), "{record}");
                Ok(())
            })?;
        }
        self.mill.namespace.enter(|| Flow::start(ECHO))
    }

    fn browse(&self, flags: &[&str]) -> Result<()> {
        let line = "--headless --no-sandbox --disable-gpu --ignore-certificate-errors --dump-dom";
        let mut chromium = self.command(&self.mill, "chromium", line);
        let page = run(chromium.args(flags).arg("https://hub.test/?namespace=acme"))?;
        ensure!(page.to_lowercase().contains("x-real-ip"), "{page}");
        Ok(())
    }

    /// It decrypts everything, with an authority of the company's own.
    fn start_squid(&self) -> Result<Process> {
        let dir = self.dir.path().display();
        let config = format!(
            "http_port 3128 ssl-bump tls-cert={dir}/company-ca.crt tls-key={dir}/company-ca.key generate-host-certificates=on
             sslcrtd_program /usr/lib/squid/security_file_certgen
             tls_outgoing_options cafile={dir}/public-ca.crt default-ca=off
             ssl_bump stare all
             ssl_bump bump all
             http_upgrade_request_protocols websocket allow all
             acl https port 443
             http_access allow https
             sslproxy_session_cache_size 0
             cache deny all
             pinger_enable off
             pid_filename none
             cache_log /dev/null
             access_log stdio:{dir}/access.log\n"
        );
        fs::write(self.dir.path().join("squid.conf"), config)?;
        let name = self.middle.namespace.name().replace('-', "");
        let line = format!("-N -d 1 -n {name} -f {dir}/squid.conf");
        let squid = Process::spawn("squid", &mut self.command(&self.middle, "squid", &line))?;
        let dial = || TcpStream::connect((self.middle.ip, 3128));
        self.mill.namespace.enter(|| {
            retry("squid", || dial().map_err(|e| anyhow::anyhow!("{e}: {}", squid.log())))
        })?;
        Ok(squid)
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and chromium"]
fn one_address_and_one_port_serve_a_node_a_person_and_a_browser() -> Result<()> {
    let world = World::start(OWN_CERTIFICATE)?;
    let _mill = world.join()?;
    let flow = world.check("shared port", "10.3.0.2")?;
    world.browse(&[])?;
    // A name that the gateway does not serve is the controller's.
    world.mill.namespace.set_hosts(&format!("{} hub.test console.test\n", world.cloud.ip))?;
    let line = "-sS --insecure https://console.test/api/v3/status";
    assert!(run(&mut world.command(&world.mill, "curl", line))?.contains("online"));
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs root, iproute2, nftables, chromium and squid-openssl"]
fn everything_crosses_a_proxy_that_inspects_tls_and_streams_outlive_it() -> Result<()> {
    let mut world = World::start(OWN_CERTIFICATE)?;
    write_certificates(world.dir.path(), "company", &[])?;
    // Squid gives up root.
    fs::set_permissions(&world.dir, fs::Permissions::from_mode(0o777))?;
    let (squid, proxy) = (world.start_squid()?, world.middle.ip);
    world.mill.drop_packets(Some(&format!("ip saddr != {proxy} ip daddr != {proxy}")))?;
    world.variables.push(("HTTPS_PROXY", format!("{proxy}:3128")));
    let distrustful = world.join()?;
    distrustful.wait_for_line(&["the system's roots must vouch for the proxy"])?;
    distrustful.kill()?;

    world.variables[0].1 = "company-ca.crt".into();
    let _mill = world.join()?;
    let mut flow = world.check("WebSocket", &proxy.to_string())?;
    world.browse(&[&format!("--proxy-server={proxy}:3128")])?;
    let seen = fs::read_to_string(world.dir.path().join("access.log"))?;
    assert!(seen.contains("https://hub.test/.well-known/selvedge/tunnel"), "{seen}");
    assert!(!seen.contains("/api/"), "{seen}");

    squid.kill()?;
    let _squid = world.start_squid()?;
    flow.wait_for_progress()?;
    world.servers[1].hand_over()?;
    flow.wait_for_progress()?;
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs root, iproute2, nftables, chromium and nginx"]
fn everything_crosses_an_http_balancer_and_streams_outlive_it() -> Result<()> {
    let world = World::start("port: 8080, trustedProxies: 1")?;
    let (public, gateway) = ((world.middle.ip, 443).into(), (world.cloud.ip, 8080).into());
    let server = balancer(public, &world.dir.path().join("public"), gateway);
    let start_nginx = || world.middle.namespace.enter(|| Nginx::start(public, 1, &server));
    world.mill.namespace.set_hosts(&format!("{} hub.test\n", world.middle.ip))?;
    let (nginx, _mill) = (start_nginx()?, world.join()?);
    let mut flow = world.check("WebSocket", "10.3.0.2")?;
    world.browse(&[])?;
    drop(nginx);
    let _nginx = start_nginx()?;
    flow.wait_for_progress()?;
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_path_that_begins_to_drop_large_packets_loses_no_stream_and_doctor_names_it() -> Result<()> {
    let world = World::start(OWN_CERTIFICATE)?;
    // Otherwise the kernel passes many segments through as one packet.
    world.cloud.namespace.run("ip link set wan gso_max_segs 1")?;
    world.mill.namespace.run("ip link set lan gso_max_segs 1")?;
    let _mill = world.join()?;
    let mut flow = world.check("shared port", "10.3.0.2")?;
    world.mill.drop_packets(Some("ip length > 1300"))?;
    retry("the link to be dialled again", || {
        let described = run(&mut world.admin("describe agent mill"))?;
        ensure!(described.contains("1200-byte segments"), "{described}");
        Ok(())
    })?;
    flow.wait_for_progress()?;
    world.check("shared port, 1200-byte segments", "10.3.0.2")?.finish()?;
    flow.finish().map(drop)
}
