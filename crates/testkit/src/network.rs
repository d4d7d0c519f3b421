//! A small internet made of namespaces, with NAT, delay, loss and partitions. Needs root.
//!
//! ```text
//! host ── [NAT] ── [delay] ── core ── [delay] ── [NAT] ── host
//! ```
//!
//! No namespace has a route to the machine's own network, so no packet can leave.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::namespace::Namespace;
use crate::process::Process;
use crate::wait::wait_until;

const CORE_MAC: &str = "02:00:00:00:00:01";
const SITE_MAC: &str = "02:00:00:00:00:02";

pub struct Network {
    core: Arc<Namespace>,
    sites: AtomicU8,
}

/// How a host reaches the core.
#[derive(Clone, Copy, Default)]
pub struct Uplink {
    pub nat: bool,
    /// Added to each packet, in each direction.
    pub delay: Duration,
    /// In each direction. It needs a delay.
    pub bytes_per_second: Option<u32>,
}

pub struct Host {
    pub namespace: Arc<Namespace>,
    /// The host's own address. Behind a NAT, nobody else can reach it.
    pub ip: IpAddr,
    site: u8,
    nat: Option<Namespace>,
    core: Arc<Namespace>,
    _wire: Option<Wire>,
}

/// vde-wirefilter between two tap devices, for kernels that have no netem.
struct Wire {
    _process: Process,
    _home: TempDir,
}

impl Uplink {
    pub const DIRECT: Self = Self { nat: false, delay: Duration::ZERO, bytes_per_second: None };
    pub const NAT: Self = Self { nat: true, ..Self::DIRECT };
}

impl Network {
    pub fn new() -> Result<Self> {
        let core = quiet_namespace("core")?;
        core.run("sysctl -w net.ipv4.ip_forward=1")?;
        Ok(Self { core: core.into(), sites: AtomicU8::new(1) })
    }

    pub fn host(&self, label: &str, uplink: Uplink) -> Result<Host> {
        let (core, site) = (&self.core, self.sites.fetch_add(1, Ordering::Relaxed));
        let namespace = quiet_namespace(label)?;
        let nat = uplink.nat.then(|| quiet_namespace("nat")).transpose()?;
        let border = nat.as_ref().unwrap_or(&namespace);

        let (port, far_end) = (format!("site{site}"), format!("wan{site}"));
        let wire = if uplink.delay.is_zero() {
            core.run(&format!("ip link add {port} type veth peer name {far_end}"))?;
            None
        } else {
            Some(Wire::start(core, &port, &far_end, uplink)?)
        };
        core.run(&format!("ip link set {far_end} down netns {}", border.name()))?;
        core.run(&format!("ip link set {port} address {CORE_MAC} up"))?;
        core.run(&format!("ip address add 10.{site}.0.1/24 dev {port}"))?;
        border.run(&format!("ip link set {far_end} name wan address {SITE_MAC} up"))?;

        let mut ip = Ipv4Addr::new(10, site, 0, 2).into();
        if let Some(nat) = &nat {
            ip = Ipv4Addr::new(192, 168, site, 2).into();
            put_behind(nat, &namespace, site)?;
        }
        let host =
            Host { namespace: namespace.into(), ip, site, nat, core: core.clone(), _wire: wire };
        host.renumber(2)?;
        Ok(host)
    }
}

impl Host {
    /// Gives the site the public address `10.SITE.0.{last}` in place of the one that it had.
    pub fn renumber(&self, last: u8) -> Result<IpAddr> {
        let (site, border) = (self.site, self.nat.as_ref().unwrap_or(&self.namespace));
        border.run("ip address flush dev wan")?;
        border.run(&format!("ip address add 10.{site}.0.{last}/24 dev wan"))?;
        border.run(&format!("ip route replace default via 10.{site}.0.1"))?;
        // Fixed neighbours, because ARP gives up on a long line.
        border.run(&format!("ip neighbour replace 10.{site}.0.1 lladdr {CORE_MAC} dev wan"))?;
        let neighbour = format!("10.{site}.0.{last} lladdr {SITE_MAC} dev site{site}");
        self.core.run(&format!("ip neighbour replace {neighbour}"))?;
        Ok(Ipv4Addr::new(10, site, 0, last).into())
    }

    /// Makes the site's NAT forget TCP flows that are idle for so long, and drop their packets.
    pub fn forget_idle_flows(&self, after: Duration) -> Result<()> {
        let nat = self.nat.as_ref().context("the host has no NAT")?;
        let timeout = format!("nf_conntrack_tcp_timeout_established={}", after.as_secs());
        nat.run(&format!("sysctl -w net.netfilter.{timeout}"))?;
        nat.run("sysctl -w net.netfilter.nf_conntrack_tcp_loose=0").map(drop)
    }

    /// A bottleneck in each direction, with a queue that holds so much time and drops the rest.
    pub fn limit_rate(&self, megabits: u32, queue: Duration) -> Result<()> {
        let bytes_per_milli = u128::from(megabits) * 125;
        let (burst, limit) = (bytes_per_milli.max(3028), bytes_per_milli * queue.as_millis());
        let bucket = format!("root tbf rate {megabits}mbit burst {burst} limit {limit}");
        self.core.run(&format!("tc qdisc replace dev site{} {bucket}", self.site))?;
        let border = self.nat.as_ref().unwrap_or(&self.namespace);
        border.run(&format!("tc qdisc replace dev wan {bucket}")).map(drop)
    }

    /// For new connections with other hosts. Unless it is locked, a program may choose another
    /// once it is connected. The sysctl would not do: a namespace may name only a few there.
    pub fn use_congestion_control(&self, algorithm: &str, is_locked: bool) -> Result<()> {
        let route = self.namespace.run("ip route show default")?;
        let route = route.split("congctl").next().unwrap_or_default();
        let lock = if is_locked { "lock" } else { "" };
        self.namespace
            .run(&format!("ip route replace {route} congctl {lock} {algorithm}"))
            .map(drop)
    }

    /// New connections no longer send up to 64 KiB as one packet, which would be lost as one.
    pub fn send_single_packets(&self) -> Result<()> {
        let device = if self.nat.is_some() { "lan" } else { "wan" };
        self.namespace.run(&format!("ip link set {device} gso_max_segs 1")).map(drop)
    }

    /// Drops this share of the site's packets, in both directions. At 100 it is cut off.
    pub fn lose(&self, percent: u8) -> Result<()> {
        match percent {
            0 => self.drop_packets(None),
            100.. => self.drop_packets(Some("")),
            _ => self.drop_packets(Some(&format!("numgen random mod 100 < {percent}"))),
        }
    }

    /// Drops the site's packets that match an nftables expression, in place of any earlier loss.
    pub fn drop_packets(&self, matching: Option<&str>) -> Result<()> {
        let chain = format!("ip faults site{}", self.site);
        let mut script = format!(
            "add table ip faults ; add chain {chain} {{ type filter hook forward priority 0 ; }} ; \
             flush chain {chain}"
        );
        if let Some(matching) = matching {
            for side in ["iifname", "oifname"] {
                script += &format!(" ; add rule {chain} {side} site{} {matching} drop", self.site);
            }
        }
        self.core.run(&format!("nft {script}")).map(drop)
    }

    /// Bytes of Ethernet frames on the site's uplink so far, in both directions together.
    pub fn uplink_bytes(&self) -> Result<u64> {
        let text = self.core.run(&format!("ip -json -stats link show site{}", self.site))?;
        let links: serde_json::Value = serde_json::from_str(&text)?;
        let bytes = |way| links[0]["stats64"][way]["bytes"].as_u64().context("no byte counter");
        Ok(bytes("rx")? + bytes("tx")?)
    }
}

impl Wire {
    fn start(core: &Namespace, near: &str, far: &str, uplink: Uplink) -> Result<Self> {
        for tap in [near, far] {
            core.run(&format!("ip tuntap add {tap} mode tap"))?;
            core.run(&format!("ip link set {tap} txqueuelen 20000 up"))?;
        }
        // `-v` is split at its first colon, so the left tap can be named only as the default plug.
        let home = TempDir::new()?;
        std::fs::create_dir(home.path().join(".vde2"))?;
        std::fs::write(home.path().join(".vde2/default.switch"), format!("tap://{near}\n"))?;
        let mut command = core.command("wirefilter");
        command.env("HOME", home.path()).arg("-v").arg(format!(":tap://{far}"));
        command.arg("-d").arg(uplink.delay.as_millis().to_string());
        if let Some(rate) = uplink.bytes_per_second {
            // Room for what is on the line, and for two seconds of queue as in a modem.
            let capacity = f64::from(rate) * (uplink.delay.as_secs_f64() + 2.0);
            command.args(["-b", &rate.to_string(), "-c", &format!("{capacity:.0}")]);
        }
        let filter = Process::spawn_with_input("wirefilter", &mut command)?;
        let is_open =
            |tap| core.run(&format!("ip link show {tap}")).map(|s| s.contains("LOWER_UP"));
        wait_until("wirefilter to open its tap", || is_open(far).unwrap_or(false))?;
        Ok(Self { _process: filter, _home: home })
    }
}

/// Without IPv6, whose own chatter would count as traffic.
fn quiet_namespace(label: &str) -> Result<Namespace> {
    let namespace = Namespace::new(label)?;
    namespace.run("sysctl -w net.ipv6.conf.default.disable_ipv6=1")?;
    Ok(namespace)
}

fn put_behind(nat: &Namespace, host: &Namespace, site: u8) -> Result<()> {
    nat.run(&format!("ip link add lan type veth peer name lan netns {}", host.name()))?;
    for (namespace, last) in [(nat, 1), (host, 2)] {
        namespace.run(&format!("ip address add 192.168.{site}.{last}/24 dev lan"))?;
        namespace.run("ip link set lan up")?;
    }
    host.run(&format!("ip route add default via 192.168.{site}.1"))?;
    nat.run("sysctl -w net.ipv4.ip_forward=1")?;
    nat.run(
        "nft add table ip site ; \
         add chain ip site out { type nat hook postrouting priority 100 ; } ; \
         add rule ip site out oifname wan masquerade ; \
         add chain ip site through { type filter hook forward priority 0 ; } ; \
         add rule ip site through ct state invalid drop ; \
         add chain ip site in { type filter hook input priority 0 ; policy drop ; }",
    )
    .map(drop)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::Backend;
    use crate::net::{connect_echo, echoes};

    #[test]
    #[ignore = "needs root, iproute2, nftables and vde-wirefilter"]
    fn delays_partitions_renumbers_and_forgets() -> Result<()> {
        let network = Network::new()?;
        let server = network.host("server", Uplink::DIRECT)?;
        let delay = Duration::from_millis(50);
        let client = network.host("client", Uplink { delay, ..Uplink::NAT })?;
        let echo = server.namespace.enter(|| Backend::echo(server.ip))?;
        let connect = || client.namespace.enter(|| connect_echo(echo.address()));
        let is_dead = |stream: std::net::TcpStream| {
            stream.set_read_timeout(Some(Duration::from_secs(1))).is_ok()
                && echoes(&stream).is_err()
        };

        let (stream, start) = (connect()?, Instant::now());
        echoes(&stream)?;
        assert!(start.elapsed() >= delay * 2 && client.uplink_bytes()? > 0);
        client.lose(100)?;
        assert!(is_dead(stream));
        client.lose(1)?;
        client.lose(0)?;

        let stream = connect()?;
        client.renumber(3)?;
        assert!(is_dead(stream));

        client.forget_idle_flows(Duration::from_secs(1))?;
        let stream = connect()?;
        std::thread::sleep(Duration::from_secs(3));
        assert!(is_dead(stream));
        Ok(())
    }
}
