//! Three HAProxies in TCP mode, on a mesh's addresses and certificates.

use std::net::SocketAddr;

use anyhow::Result;
use selvedge_testkit::{Mesh, Process, free_address};

use super::chain::{Aim, NODES};

/// HAProxy's default key exchange is several times slower than X25519.
const GLOBAL: &str = "global
  maxconn 6000
  ssl-default-bind-curves X25519:P-256
  ssl-default-bind-options ssl-min-ver TLSv1.3
  ssl-default-server-options ssl-min-ver TLSv1.3
";

const DEFAULTS: &str = "defaults
  mode tcp
  timeout connect 30s
  timeout client 1h
  timeout server 1h
";

/// Further lines for `global` and for `defaults`. What helps one measure costs in another.
fn tuning(aim: Aim, tls: bool) -> [&'static str; 2] {
    match aim {
        Aim::Bulk if tls => ["tune.bufsize 65536\n", ""],
        // `splice-auto` gains nothing here.
        Aim::Bulk => ["tune.pipesize 524288\n", "option splice-request\noption splice-response\n"],
        Aim::Latency => ["tune.runqueue-depth 10\n", ""],
        Aim::General => ["", ""],
    }
}

/// Each route is the address that clients dial, and the backend's.
pub fn start(
    mesh: &Mesh,
    routes: &[(SocketAddr, SocketAddr)],
    aim: Aim,
    tls: bool,
) -> Result<Vec<Process>> {
    let [global, defaults] = tuning(aim, tls);
    let (hub, far) = (mesh["hub"].ip, mesh["far"].ip);
    let path = |&(front, backend)| Ok([front, free_address(hub)?, free_address(far)?, backend]);
    let paths = routes.iter().map(path).collect::<Result<Vec<_>>>()?;

    let mut processes = Vec::new();
    for (hop, name) in NODES.iter().enumerate() {
        let (node, dir) = (&mesh[name], mesh[name].profile_dir());
        let credentials = node.credentials();
        std::fs::write(
            dir.join("tls.pem"),
            [&*credentials.certificate, &credentials.key].concat(),
        )?;
        let secure = |is_link| match tls && is_link {
            true => "ssl crt tls.pem ca-file ca.crt verify required",
            false => "",
        };
        let mut config = [GLOBAL, global, DEFAULTS, defaults].concat();
        for (index, path) in paths.iter().enumerate() {
            config += &format!("listen route{index}\n  bind {} {}\n", path[hop], secure(hop > 0));
            config += &format!("  server next {} {}\n", path[hop + 1], secure(hop < 2));
        }
        std::fs::write(dir.join("haproxy.cfg"), config)?;
        let mut command = node.command("haproxy");
        command.current_dir(dir).args(["-db", "-f", "haproxy.cfg"]);
        processes.push(Process::spawn(name, &mut command)?);
    }
    Ok(processes)
}
