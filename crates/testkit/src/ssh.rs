//! An OpenSSH server with keys of its own, and clients that trust only it. Needs root.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::{Process, run};

pub const SSHD: &str = "/usr/sbin/sshd";

pub struct Sshd {
    _process: Process,
    dir: TempDir,
}

impl Sshd {
    /// `sshd` runs [`SSHD`], perhaps in a namespace.
    pub fn start(address: SocketAddr, mut sshd: Command) -> Result<Self> {
        let dir = TempDir::new()?;
        let file = |name: &str| dir.path().join(name).display().to_string();
        for key in ["host", "user"] {
            run(Command::new("ssh-keygen").args([
                "-q",
                "-t",
                "ed25519",
                "-N",
                "",
                "-f",
                &file(key),
            ]))?;
        }
        let config = format!(
            "ListenAddress {address}\nHostKey {}\nAuthorizedKeysFile {}\nPidFile none\n\
             StrictModes no\nAuthenticationMethods publickey\nUsePAM yes\nSubsystem sftp internal-sftp\n",
            file("host"),
            file("user.pub"),
        );
        fs::write(file("sshd_config"), config)?;
        fs::write(file("known"), format!("backend {}", fs::read_to_string(file("host.pub"))?))?;
        fs::create_dir_all("/run/sshd")?;
        let process = Process::spawn("sshd", sshd.args(["-De", "-f", &file("sshd_config")]))?;
        process.wait_for_line(&["Server listening"])?;
        Ok(Self { _process: process, dir })
    }

    /// Points `ssh` at the server, by way of `front`. The remote command comes next.
    pub fn client(&self, ssh: Command, front: SocketAddr) -> Command {
        let mut ssh = self.trusting(ssh);
        ssh.args(["-p", &front.port().to_string(), &front.ip().to_string()]);
        ssh
    }

    /// Gives `ssh` or `scp` the keys, whatever host it is then pointed at.
    pub fn trusting(&self, mut ssh: Command) -> Command {
        ssh.args(["-F", "none", "-i"]).arg(self.dir.path().join("user"));
        ssh.args(["-oBatchMode=yes", "-oIdentitiesOnly=yes", "-oHostKeyAlias=backend"]);
        ssh.arg(format!("-oUserKnownHostsFile={}", self.dir.path().join("known").display()));
        ssh
    }
}
