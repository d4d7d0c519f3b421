//! An OpenID Connect provider that is not ours, behind TLS, and a stand-in for a browser.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use selvedge_pki::{Authority, Request, Validity};
use selvedge_testkit::process::run;
use selvedge_testkit::{Process, Result};
use tempfile::TempDir;

/// In the group `support`.
pub const USER: &str = "vera@example.com";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/people/provider.py");

pub struct Provider {
    _process: Process,
    address: SocketAddr,
    dir: TempDir,
}

impl Provider {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let (dir, hosts) = (TempDir::new()?, [address.ip().to_string()]);
        let validity = Validity::starting(SystemTime::now(), Duration::from_secs(3600));
        let request = Request { common_name: "provider", node: None, hosts: &hosts, validity };
        let issued = Authority::generate("provider-ca", validity)?.issue(request)?;
        for (name, pem) in
            [("ca.crt", issued.ca), ("tls.crt", issued.certificate), ("tls.key", issued.key)]
        {
            std::fs::write(dir.path().join(name), pem)?;
        }
        let mut command = Command::new("python3");
        command
            .args([SCRIPT, "serve", USER, &hosts[0], &address.port().to_string()])
            .current_dir(&dir);
        let process = Process::spawn("provider", &mut command)?;
        process.wait_for_line(&["serving"])?;
        Ok(Self { _process: process, address, dir })
    }

    pub fn ca(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// For a controller, which must also trust [`Self::ca`].
    pub fn flags(&self) -> [String; 3] {
        [
            format!("--oidc-issuer=https://{}", self.address),
            "--oidc-client-id=selvedge".into(),
            "--oidc-client-secret=secret".into(),
        ]
    }

    /// Returns the text of the last page, or its address if it does not load.
    pub fn sign_in(&self, url: &str) -> Result<String> {
        Ok(run(Command::new("python3")
            .args([SCRIPT, "sign-in", USER, url])
            .current_dir(&self.dir))?
        .trim()
        .into())
    }
}
