//! Let's Encrypt's test CA, with a name server that gives one address for every name.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use selvedge_testkit::{Process, Result, free_address, retry};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Https, certificate_for, document};

pub struct Pebble {
    pub process: Process,
    /// Of what it issues.
    pub root: String,
    _names: Process,
    address: SocketAddr,
    /// Of its own HTTPS.
    ca: String,
    _dir: TempDir,
}

impl Pebble {
    /// It validates every name at `gateway`, and issues certificates that last `seconds`.
    pub fn start(ip: IpAddr, gateway: SocketAddr, seconds: u32) -> Result<Self> {
        let (address, management, dns) = (free_address(ip)?, free_address(ip)?, free_address(ip)?);
        let mut names = Command::new("pebble-challtestsrv");
        names.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]).args([
            format!("-dns01={dns}"),
            format!("-management={}", free_address(ip)?),
            format!("-defaultIPv4={}", gateway.ip()),
        ]);
        let names = Process::spawn("names", &mut names)?;
        retry("the name server", || selvedge_testkit::connect(dns))?;

        let (dir, own) = (TempDir::new()?, certificate_for(&ip.to_string())?);
        let config = json!({"pebble": {
            "listenAddress": address, "managementListenAddress": management,
            "certificate": "tls.crt", "privateKey": "tls.key",
            "httpPort": gateway.port(), "tlsPort": gateway.port(),
            "certificateValidityPeriod": seconds,
        }});
        for (name, text) in
            [("tls.crt", own.certificate), ("tls.key", own.key), ("config", config.to_string())]
        {
            std::fs::write(dir.path().join(name), text)?;
        }
        let mut command = Command::new("pebble");
        command.args(["-config=config", &format!("-dnsserver={dns}")]).current_dir(&dir);
        command.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        let process = Process::spawn("pebble", &mut command)?;
        let server = Https { address: management, host: &ip.to_string(), root: &own.ca };
        let root = retry("pebble's root", || server.get("/roots/0", None, 200))?;
        retry("pebble's directory", || selvedge_testkit::connect(address))?;
        Ok(Self { process, root, _names: names, address, ca: own.ca, _dir: dir })
    }

    /// The Secret that [`Self::settings`] names.
    pub fn secret(&self) -> String {
        document("Secret", "pebble", json!({"data": {"ca.crt": self.ca}}))
    }

    /// For `ingress.tls.acme`.
    pub fn settings(&self) -> Value {
        let directory = format!("https://{}/dir", self.address);
        json!({"email": "ops@plant.test", "directory": directory, "caSecret": "pebble"})
    }

    pub fn orders(&self) -> usize {
        self.process.lines_with(&["Added order"]).len()
    }
}
