//! `selvedge example` and `selvedge completions`: what an installed binary needs no checkout for.

use clap_complete::Shell;

use crate::output::document;

#[derive(clap::Args)]
pub struct Example {
    name: Fleet,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Fleet {
    /// A hub and two sites
    Hello,
    /// Two hubs, either of which may die
    Standby,
    /// Two tenants behind one gateway
    Tenants,
}

impl Example {
    pub fn run(self) -> anyhow::Result<()> {
        // `fleets` links to the examples, because a package holds only what is under its crate.
        Ok(document(match self.name {
            Fleet::Hello => include_str!("../fleets/hello.yaml"),
            Fleet::Standby => include_str!("../fleets/standby.yaml"),
            Fleet::Tenants => include_str!("../fleets/tenants.yaml"),
        })?)
    }
}

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut program: clap::Command) -> anyhow::Result<()> {
        // Written to memory first, because the generator panics when its reader has gone.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "selvedge", &mut script);
        Ok(document(&String::from_utf8(script)?)?)
    }
}
