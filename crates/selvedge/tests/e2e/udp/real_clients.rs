//! Real programs and real networks, whose packets are at most 1,500 bytes long.

use std::net::{SocketAddr, UdpSocket};
use std::process::Command;

use selvedge_testkit::mesh::Sites;
use selvedge_testkit::network::Uplink;
use selvedge_testkit::process::run;
use selvedge_testkit::udp::{LONGEST, UdpEcho, client_at, echoes, wait_for_echo};
use selvedge_testkit::{PATIENCE, Process, Result, free_address};
use serde_json::Value;

use super::Chain;
use crate::BIN;

#[test]
#[ignore = "needs dig, dnsmasq and iperf3"]
fn dig_and_iperf3_work_across_the_fabric() -> Result<()> {
    let mut chain = Chain::declare()?;
    let (dns, iperf) = (free_address(chain.mesh.spare_ip())?, free_address(chain.mesh.spare_ip())?);
    chain.mesh["far"].serve_udp("dns", dns);
    let resolver = chain.mesh["near"].listen_udp("dns")?;
    // iperf3 wants TCP and UDP on one port.
    let front = chain.mesh.bridge("iperf-control", "near", "far", iperf)?;
    chain.mesh["far"].serve_udp("iperf", iperf);
    chain.mesh["near"].listen_udp("iperf")?;
    chain.mesh["near"].listener("iperf").port = front.port();
    let _chain = chain.start()?;
    let command = |line: String| {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        command
    };

    let dnsmasq = format!(
        "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces \
         --listen-address={} --port={} --host-record=press.plant.test,192.0.2.7",
        dns.ip(),
        dns.port()
    );
    let dnsmasq = Process::spawn("dnsmasq", &mut command(dnsmasq))?;
    dnsmasq.wait_for_line(&["started"])?;
    let dig =
        format!("dig -r @{} -p {} +short +notcp press.plant.test", resolver.ip(), resolver.port());
    assert_eq!(run(&mut command(dig))?.trim(), "192.0.2.7");

    for options in ["-l 1200 -b 2M", "-l 65507 -b 10M", "-l 65507 -b 10M --reverse"] {
        let server = format!("iperf3 -s -1 --forceflush -B {} -p {}", iperf.ip(), iperf.port());
        let server = Process::spawn("iperf3", &mut command(server))?;
        server.wait_for_line(&["Server listening"])?;
        let client =
            format!("iperf3 -u -t 1 --json -c {} -p {} {options}", front.ip(), front.port());
        let report: Value = serde_json::from_str(&run(&mut command(client))?)?;
        let number = |name| report["end"]["sum_received"][name].as_f64().unwrap_or(f64::NAN);
        // On a busy machine iperf3's own socket overflows.
        assert!(number("packets") > 5.0 && number("lost_percent") < 50.0, "{options}: {report:#}");
        server.finish()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_port_on_every_address_replies_from_the_one_that_was_dialled() -> Result<()> {
    let mut sites = Sites::new(BIN, Uplink::DIRECT, Uplink::DIRECT)?;
    let echo = sites.far.namespace.enter(|| UdpEcho::start(sites.far.ip))?;
    sites.mesh["far"].serve_udp("echo", echo.address());
    let port = sites.mesh["near"].listen_udp("echo")?.port();
    sites.mesh["near"].listener("echo").host = None;
    sites.mesh.start()?;

    let (near, lan) = (&sites.near.namespace, selvedge_testkit::Namespace::new("lan")?);
    near.run(&format!("ip link add lan type veth peer name lan netns {}", lan.name()))?;
    for (namespace, hosts) in [(&**near, &[1, 2][..]), (&lan, &[9])] {
        namespace.run("sysctl -w net.ipv6.conf.lan.disable_ipv6=0")?;
        for host in hosts {
            namespace.run(&format!("ip address add 192.168.77.{host}/24 broadcast + dev lan"))?;
            namespace.run(&format!("ip address add fd77::{host}/64 dev lan nodad"))?;
        }
        namespace.run("ip link set lan up")?;
    }
    lan.enter(|| {
        for (own, fronts) in [
            ("192.168.77.9", ["192.168.77.1", "192.168.77.2"]),
            ("fd77::9", ["fd77::1", "fd77::2"]),
        ] {
            for front in fronts {
                let front = SocketAddr::new(front.parse()?, port);
                wait_for_echo(front)?;
                echoes(&client_at(own.parse()?, front)?, LONGEST)?;
            }
        }
        let caller = UdpSocket::bind("192.168.77.9:0")?;
        caller.set_broadcast(true)?;
        caller.set_read_timeout(Some(PATIENCE))?;
        caller.send_to(b"who is", ("192.168.77.255", port))?;
        assert_eq!(caller.recv_from(&mut [0; 9])?, (6, ([192, 168, 77, 1], port).into()));
        Ok(())
    })
}
