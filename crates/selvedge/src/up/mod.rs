//! `selvedge up`: a controller, and an agent process for each node that has a loopback address.

mod demo;
mod nodes;
mod tour;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use selvedge_controller::{Controller, Options};
use selvedge_model::api::{ApplyRequest, ApplyResponse, SourceFile};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::demo::Demos;
use self::nodes::Nodes;
use crate::client::api::Api;
use crate::client::{apply, sources};
use crate::output::{note, say};
use crate::serve::agent::Tuning;
use crate::{places, process};

/// How often the declared nodes are compared with the running ones.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML to apply first: a file, a directory, or - for stdin. May be repeated
    #[arg(short, long = "file", env = "SELVEDGE_FILE", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where everything is kept [default: ~/.local/share/selvedge/up]
    #[arg(long, env = "SELVEDGE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The controller's address
    #[arg(
        long,
        env = "SELVEDGE_LISTEN",
        value_name = "IP:PORT",
        default_value = "127.0.0.1:51121"
    )]
    listen: SocketAddr,
    /// The console's loopback address, without TLS [default: a free port on 127.0.0.1]
    #[arg(long, env = "SELVEDGE_CONSOLE_LISTEN", value_name = "IP:PORT")]
    console_listen: Option<SocketAddr>,
    #[command(flatten)]
    tuning: Tuning,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let files = sources::read(&self.files)?;
        let dir = std::path::absolute(places::up_dir(self.data_dir)?)?;
        let stop = process::become_server("warn")?;

        let variable = |name| std::env::var(name).ok();
        let options = Options {
            listen: self.listen,
            admin_username: variable("OIDC_BOOTSTRAP_ADMIN_USERNAME"),
            admin_password: variable("OIDC_BOOTSTRAP_ADMIN_PASSWORD"),
            ..Options::new(dir.clone())
        };
        let controller = Controller::start(options).await?;
        let api = Api::new(controller.client_config())?;
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        let console = controller.local_console(self.console_listen.unwrap_or(any_port))?;
        let links = console.links();
        note(format!(
            "Controller at {}, data in {}",
            controller.client_config().url,
            dir.display()
        ));
        let stop_controller = CancellationToken::new();
        let drain = self.tuning.drain.limit();
        let controller = tokio::spawn(controller.serve(stop_controller.clone(), drain));
        tokio::spawn(console.serve(drain));

        let mut nodes = Nodes::new(api.clone(), dir.join("agents"), self.tuning.to_flags());
        let outcome = stop.run_until_cancelled(keep_up(&api, files, &mut nodes, &dir, links)).await;
        // The agents go first, so that none of them reports a lost controller.
        nodes.stop().await;
        stop_controller.cancel();
        controller.await?;
        outcome.unwrap_or(Ok(()))
    }
}

/// Returns only on a failure.
async fn keep_up(
    api: &Api,
    files: Vec<SourceFile>,
    nodes: &mut Nodes,
    dir: &Path,
    mut links: watch::Receiver<String>,
) -> anyhow::Result<()> {
    if !files.is_empty() {
        let request = ApplyRequest { files, ..Default::default() };
        let mut response: ApplyResponse = api.post(&["apply"], &request).await?;
        // Here every port is on loopback, and the tour says which to try.
        response.opened_ports.clear();
        apply::show(&response, false)?;
    }
    let mut demos = Demos::default();
    demos.sync(&api.services().await?).await;
    nodes.sync(&api.agents().await?);
    let link = links.borrow_and_update().clone();
    tour::give(api, nodes, &demos, dir, &link).await?;
    tokio::spawn(show_later_links(links));
    loop {
        tokio::time::sleep(SYNC_INTERVAL).await;
        // A controller that fails for a moment is no reason to take the fabric down.
        if let Ok((agents, services)) = tokio::try_join!(api.agents(), api.services()) {
            nodes.sync(&agents);
            demos.sync(&services).await;
        }
    }
}

async fn show_later_links(mut links: watch::Receiver<String>) -> anyhow::Result<()> {
    loop {
        links.changed().await?;
        say(format!("Signed in to the console. The next link: {}", *links.borrow_and_update()))?;
    }
}
