//! A one-node Kubernetes that runs real pods, confined by `pods.sh`. Needs root and cgroup v1.
//!
//! ```text
//! outside (192.168.77.2) ── node (192.168.77.1) ── pods (10.244.0.0/24)
//! ```

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::namespace::Namespace;
use crate::process::{Process, Signal, run};

pub const NODE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 77, 1));
pub const OUTSIDE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 77, 2));
/// An image that sleeps, and has busybox's commands.
pub const BUSYBOX: &str = "localhost/pause:1";

pub struct Pods {
    // Declared first, so that the cluster ends before its directory is removed.
    script: Process,
    /// Only from here can the cluster be reached.
    pub outside: Namespace,
    directory: TempDir,
}

/// An address that is served once a LoadBalancer Service's status names it.
pub fn balancer(number: u8) -> IpAddr {
    Ipv4Addr::new(192, 168, 78, number).into()
}

impl Drop for Pods {
    /// On a busy machine, removing the cgroups takes longer than a dropped process is given.
    fn drop(&mut self) {
        drop(self.script.take_input());
        let _ = self.script.wait();
    }
}

impl Pods {
    pub fn start() -> Result<Self> {
        let (directory, outside) = (TempDir::new()?, Namespace::new("outside")?);
        fs::write(directory.path().join("pods.sh"), include_str!("pods.sh"))?;
        let mut command = Command::new("bash");
        command.args(["pods.sh", "run", outside.name()]).current_dir(&directory);
        let script = Process::spawn_with_input("the cluster", &mut command)?;
        let pods = Self { script: script.stopped_by(Signal::TERM), outside, directory };
        pods.script.wait_for_line(&["started"])?;
        pods.outside.run(&format!("ip address add {OUTSIDE}/24 dev eth0"))?;
        pods.outside.run("ip link set eth0 up")?;
        for network in ["192.168.78.0/24", "10.244.0.0/24"] {
            pods.outside.run(&format!("ip route add {network} via {NODE}"))?;
        }
        pods.import(BUSYBOX, &["/bin/sleep", "2147483647"], |_| Ok(()))?;
        Ok(pods)
    }

    /// It holds `admin.config`, a kubeconfig. Pods can mount what lies in it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// An image as the `Dockerfile` makes one, with busybox in place of Debian.
    pub fn import_program(&self, name: &str, program: &Path) -> Result<()> {
        self.import(name, &["/usr/local/bin/selvedge"], |root| {
            run(Command::new("install")
                .arg("-Ds")
                .arg(program)
                .arg(root.join("usr/local/bin/selvedge")))?;
            let libraries = run(Command::new("ldd").arg(program))?;
            let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
            run(Command::new("cp").args(["--parents", "-Lt"]).arg(root).args(libraries)).map(drop)
        })
    }

    fn import(
        &self,
        name: &str,
        entry: &[&str],
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let work = TempDir::new()?;
        let (root, within) = (work.path().join("root"), |line: &str| {
            let mut words = line.split(' ');
            run(Command::new(words.next().unwrap_or_default()).args(words).current_dir(&work))
        });
        within("install -D /bin/busybox root/bin/busybox")?;
        for command in within("busybox --list")?.lines().filter(|it| *it != "busybox") {
            std::os::unix::fs::symlink("busybox", root.join("bin").join(command))?;
        }
        fill(&root)?;
        within("tar -cf layer.tar -C root .")?;
        let sum = within("sha256sum layer.tar")?;
        let sum = sum.split(' ').next().context("sha256sum printed nothing")?;
        let architecture = within("dpkg --print-architecture")?;
        let config = json!({
            "architecture": architecture.trim(),
            "os": "linux",
            "config": {"Entrypoint": entry, "Env": ["PATH=/usr/local/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{sum}")]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
        fs::write(work.path().join("config.json"), config.to_string())?;
        fs::write(work.path().join("manifest.json"), manifest.to_string())?;
        within("tar -cf image.tar layer.tar config.json manifest.json")?;
        let mut import = Command::new("ctr");
        import.arg("--address").arg(self.directory().join("containerd.sock"));
        run(import.args(["-n", "k8s.io", "images", "import", "image.tar"]).current_dir(&work))
            .map(drop)
    }
}
