//! The engine as its operator sees it, through `docker`. What a test makes here goes when it ends.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use selvedge_testkit::process::run;
use selvedge_testkit::{Context, Result};

use crate::BIN;

pub struct Engine {
    /// A network of the test's own, which plays the LAN. The machine is its gateway.
    pub lan: String,
    images: Vec<String>,
    nodes: Vec<String>,
}

pub fn docker(args: &[&str]) -> Result<String> {
    Ok(run(Command::new("docker").args(args))?.trim().to_owned())
}

pub fn url() -> String {
    std::env::var("DOCKER_HOST").unwrap_or_else(|_| "unix:///var/run/docker.sock".into())
}

pub fn inspect(object: &str, template: &str) -> Result<String> {
    docker(&["inspect", "--format", template, object])
}

/// The ids of the containers or networks that carry a node's label.
pub fn labelled(list: &[&str], node: &str) -> Result<Vec<String>> {
    let filter = format!("label=dev.selvedge.node={node}");
    Ok(docker(&[list, &["--filter", &filter]].concat())?.lines().map(String::from).collect())
}

pub const CONTAINERS: &[&str] = &["ps", "--all", "--quiet", "--no-trunc"];
pub const NETWORKS: &[&str] = &["network", "ls", "--format", "{{.Name}}"];

impl Engine {
    /// `unique` must be fit for a name.
    pub fn new(unique: &str) -> Result<Self> {
        let lan = format!("selvedge-test-{unique}");
        docker(&["network", "create", &lan])?;
        Ok(Self { lan, images: Vec::new(), nodes: Vec::new() })
    }

    pub fn gateway(network: &str) -> Result<IpAddr> {
        let template = "{{(index .IPAM.Config 0).Gateway}}";
        Ok(docker(&["network", "inspect", "--format", template, network])?.parse()?)
    }

    /// Whatever carries this node's label is removed at the end.
    pub fn own_node(&mut self, uuid: &str) {
        self.nodes.push(uuid.into());
    }

    pub fn own_image(&mut self, image: &str) {
        self.images.push(image.into());
    }

    /// Starts a container on the LAN that no agent made, and returns its name.
    pub fn start_neighbour(&self, image: &str) -> Result<&str> {
        let name = &self.lan;
        let place = ["run", "--detach", "--pull=never", "--name", name, "--network", name];
        docker(&[&place[..], &[image, "sleep", "3600"]].concat())?;
        Ok(name)
    }

    pub fn import_busybox(&mut self, image: &str, scratch: &Path) -> Result<()> {
        let bin = scratch.join("bin");
        fs::create_dir_all(&bin)?;
        fs::copy("/usr/bin/busybox", bin.join("busybox")).context("install busybox-static")?;
        for tool in ["sh", "cat", "httpd", "nc", "sleep", "timeout", "wget"] {
            symlink("busybox", bin.join(tool))?;
        }
        run(Command::new("tar").current_dir(scratch).args(["-cf", "image.tar", "bin"]))?;
        self.images.push(image.into());
        // The label keeps tests that run side by side from sharing one image.
        let label = format!("LABEL test={}", self.lan);
        let archive = scratch.join("image.tar");
        docker(&["import", "--change", &label, &archive.to_string_lossy(), image]).map(drop)
    }

    /// Builds the project's Dockerfile around the binary under test.
    pub fn build_router(&mut self, image: &str, context: &Path) -> Result<()> {
        let libraries = run(Command::new("ldd").arg(BIN))?;
        let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        for (from, to) in
            libraries.map(|path| (path, path)).chain([(BIN, "/usr/local/bin/selvedge")])
        {
            let to = PathBuf::from(format!("{}/rootfs{to}", context.display()));
            fs::create_dir_all(to.parent().context("it has a directory")?)?;
            fs::copy(from, to)?;
        }
        // It keeps tests that run side by side from sharing layers.
        fs::write(context.join("rootfs/test"), &self.lan)?;
        self.images.push(image.into());
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../Dockerfile");
        let context = context.to_string_lossy();
        docker(&["build", "--force-rm", "--target=prebuilt", "-t", image, "-f", file, &context])?;
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        for node in &self.nodes {
            for container in labelled(CONTAINERS, node).unwrap_or_default() {
                let _ = docker(&["rm", "--force", "--volumes", &container]);
            }
            for network in labelled(NETWORKS, node).unwrap_or_default() {
                let _ = docker(&["network", "rm", &network]);
                let _ = run(Command::new("nft").args(["delete", "table", "ip", &network]));
            }
        }
        for name in self.nodes.iter().chain([&self.lan]) {
            let volumes = docker(&["volume", "ls", "--quiet", "--filter", &format!("name={name}")]);
            for volume in volumes.unwrap_or_default().lines() {
                let _ = docker(&["volume", "rm", volume]);
            }
        }
        let _ = docker(&["rm", "--force", &self.lan]);
        let _ = docker(&["network", "rm", &self.lan]);
        for image in &self.images {
            let _ = docker(&["rmi", image]);
        }
    }
}
