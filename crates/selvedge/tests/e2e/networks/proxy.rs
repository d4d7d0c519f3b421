//! Sites whose only way out is a proxy with a password.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use selvedge_testkit::fleet::Output;
use selvedge_testkit::net::{join, read_line};
use selvedge_testkit::network::{Host, Uplink};
use selvedge_testkit::{Backend, Context, Process, Result, free_address, retry};

use super::managed::{CONTROLLER_PORT, EDGE_PORT, Headquarters};

const USER: &str = r"WORKS\plant";
const PASSWORD: &str = "sesame@42/x";
const PASSWORD_IN_URL: &str = "sesame%4042%2Fx";

struct Proxy {
    server: Backend,
    /// The ports to which it has opened tunnels.
    ports: Arc<Mutex<BTreeSet<u16>>>,
    /// The port for which it answers 403.
    barred: Arc<AtomicU16>,
    host: Host,
}

impl Proxy {
    fn start(headquarters: &Headquarters) -> Result<Self> {
        let host = headquarters.network.host("proxy", Uplink::DIRECT)?;
        let ports = Arc::<Mutex<BTreeSet<u16>>>::default();
        let barred = Arc::<AtomicU16>::default();
        let (seen, rule) = (ports.clone(), barred.clone());
        let serve = move |mut client: &TcpStream| {
            let Some(target) = read_request(client)? else { return Ok(()) };
            if target.port() == rule.load(Ordering::SeqCst) {
                return Ok(
                    client.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")?
                );
            }
            seen.lock().expect("a tunnel panicked").insert(target.port());
            tunnel(client, &TcpStream::connect(target)?)
        };
        let server = host.namespace.enter(|| Backend::serve(free_address(host.ip)?, serve))?;
        Ok(Self { server, ports, barred, host })
    }

    fn url(&self, password: &str) -> String {
        format!("http://{USER}:{password}@{}", self.server.address())
    }
}

/// The target of a CONNECT request that has the right password. Others are answered with 407.
fn read_request(mut client: &TcpStream) -> Result<Option<SocketAddr>> {
    let request = read_line(client)?;
    let target = request.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
    let target = target.context("not a CONNECT request")?.parse()?;
    let (expected, mut allowed) = (format!("Basic {}", basic(PASSWORD)), false);
    while let Some((name, value)) = read_line(client)?.split_once(':') {
        allowed |= name.eq_ignore_ascii_case("proxy-authorization") && value.trim() == expected;
    }
    if !allowed {
        client.write_all(
            b"HTTP/1.1 407 Proxy Authentication Required\r\n\
              Proxy-Authenticate: Basic realm=\"plant\"\r\nContent-Length: 0\r\n\r\n",
        )?;
    }
    Ok(allowed.then_some(target))
}

fn tunnel(mut client: &TcpStream, server: &TcpStream) -> Result<()> {
    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    join(client, server);
    Ok(())
}

fn basic(password: &str) -> String {
    BASE64_STANDARD.encode(format!("{USER}:{password}"))
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn joining_plans_links_and_connect_all_use_the_proxy_and_its_refusals_are_named() -> Result<()> {
    let headquarters = Headquarters::start()?;
    let (proxy, branch) = (Proxy::start(&headquarters)?, headquarters.branch("walled")?);
    branch.host.drop_packets(Some(&format!("ip saddr != {0} ip daddr != {0}", proxy.host.ip)))?;
    let agent = |password| {
        let url = proxy.url(password);
        headquarters.run_agent(&branch, &[("HTTPS_PROXY", &url), ("SELVEDGE_LOG", "debug")])
    };

    let refused = agent("sesame-wrong")?;
    refused.wait_for_line(&["407"])?;
    refused.kill()?;

    proxy.barred.store(CONTROLLER_PORT, Ordering::SeqCst);
    let accepted = agent(PASSWORD_IN_URL)?;
    accepted.wait_for_line(&["allows CONNECT", &CONTROLLER_PORT.to_string()])?;
    proxy.barred.store(EDGE_PORT, Ordering::SeqCst);
    accepted.wait_for_line(&["allows CONNECT", &EDGE_PORT.to_string()])?;
    proxy.barred.store(0, Ordering::SeqCst);
    branch.wait_for_echo(0)?;
    headquarters.add_echo("later")?;
    branch.wait_for_echo(1)?;
    assert_eq!(*proxy.ports.lock().unwrap(), [EDGE_PORT, CONTROLLER_PORT].into());
    let mut connect = headquarters.command(&branch.host);
    connect.args(["connect", "echo", "--stdio"]).env("HTTPS_PROXY", proxy.url(PASSWORD));
    assert_eq!(
        Output::of(connect.env_remove("NO_PROXY").env_remove("no_proxy"), "hello")?.ok()?.stdout,
        "hello"
    );
    accepted.kill()?;

    let refused_later = agent("sesame-wrong")?;
    refused_later.wait_for_line(&["link", "407"])?;

    for log in [refused, accepted, refused_later].map(|agent| agent.log()) {
        for secret in ["sesame", &basic(PASSWORD), &basic("sesame-wrong")] {
            assert!(!log.contains(secret), "the log shows {secret}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn no_proxy_keeps_joining_plans_and_links_away_from_the_proxy() -> Result<()> {
    let headquarters = Headquarters::start()?;
    let (proxy, branch) = (Proxy::start(&headquarters)?, headquarters.branch("direct")?);
    let exempt = format!("localhost, .internal.test, {}", headquarters.host.ip);
    let env = [("https_proxy", &*proxy.url(PASSWORD_IN_URL)), ("NO_PROXY", &exempt)];
    let _agent = headquarters.run_agent(&branch, &env)?;
    branch.wait_for_echo(0)?;
    assert_eq!(proxy.server.accepted(), 0);
    Ok(())
}

#[test]
#[ignore = "needs root, iproute2, nftables and microsocks"]
fn joining_links_and_connect_go_through_socks5_and_a_wrong_password_is_named() -> Result<()> {
    let headquarters = Headquarters::start()?;
    let gate = headquarters.network.host("proxy", Uplink::DIRECT)?;
    let mut socks = gate.namespace.command("microsocks");
    socks.args(["-i", &gate.ip.to_string(), "-u", USER, "-P", PASSWORD]);
    let _socks = Process::spawn("microsocks", &mut socks)?;
    gate.namespace.enter(|| retry("the proxy", || Ok(TcpStream::connect((gate.ip, 1080))?)))?;
    let branch = headquarters.branch("walled")?;
    branch.host.drop_packets(Some(&format!("ip saddr != {0} ip daddr != {0}", gate.ip)))?;
    let url = |scheme, password| format!("{scheme}://{USER}:{password}@{}", gate.ip);
    let agent = |url: String| headquarters.run_agent(&branch, &[("ALL_PROXY", &url)]);

    let refused = agent(url("socks5h", "sesame-wrong"))?;
    refused.wait_for_line(&["refused the login"])?;
    refused.kill()?;

    let accepted = agent(url("socks5h", PASSWORD))?;
    branch.wait_for_echo(0)?;
    let mut connect = headquarters.command(&branch.host);
    connect.args(["connect", "echo", "--stdio"]).env("all_proxy", url("socks5", PASSWORD));
    assert_eq!(Output::of(&mut connect, "hello")?.ok()?.stdout, "hello");
    accepted.kill()?;

    let refused_later = agent(url("socks5", "sesame-wrong"))?;
    refused_later.wait_for_line(&["link", "refused the login"])?;
    refused_later.kill()?;

    let mistyped = agent(url("sock5", PASSWORD))?;
    mistyped.wait_for_line(&["ALL_PROXY names no usable proxy"])?;
    for agent in [refused, accepted, refused_later, mistyped] {
        assert!(!agent.log().contains("sesame"), "the log shows the password");
    }
    Ok(())
}
