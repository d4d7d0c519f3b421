//! `selvedge connect`: a router inside this process, which serves nothing and dials one Service.

mod session;
mod setup;
mod stdio;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use selvedge_model::kinds::Kind;
use selvedge_model::values;
pub use session::Session;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::kind::Tenant;
use crate::output::{note, say};

/// For the last bytes and acknowledgements of connections that have ended here.
pub const LAST_BYTES: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// NAME, or NAME.TENANT
    service: String,
    #[command(flatten)]
    tenant: Tenant,
    /// The local port, whose address is printed [default: a free one on 127.0.0.1]
    #[arg(long, value_name = "IP:PORT", value_parser = local_address)]
    listen: Option<SocketAddr>,
    /// Use standard input and output, as ssh's ProxyCommand wants
    #[arg(long, conflicts_with = "listen")]
    stdio: bool,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let anywhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let listen = (!self.stdio).then(|| self.listen.unwrap_or(anywhere));
        crate::process::raise_open_file_limit();
        let tenant = values::tenant(&self.tenant.tenant)?;
        let service =
            Kind::Service.name_in(&self.service.trim().to_ascii_lowercase(), tenant.as_ref());
        let session = Session::begin(service, listen).await?;
        let (router, service, stopped) =
            (session.router.clone(), session.service().clone(), stopped()?);
        let over = if session.is_udp() { " over UDP" } else { "" };
        let serving = async {
            let Some(listen) = listen else { return stdio::carry(&router, &service).await };
            let bound = SocketAddr::new(listen.ip(), session::bound_port(&router, listen).await?);
            if !bound.ip().is_loopback() {
                note(format!(
                    "warning: whoever reaches {bound} connects to {service} in your name"
                ));
            }
            say(bound)?;
            note(format!("{bound} leads to {service}{over}. Ctrl-C ends it."));
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = serving => outcome,
            error = session.keep_up() => Err(error),
            () = stopped => Ok(()),
        };
        router.drain(LAST_BYTES).await;
        outcome
    }
}

/// ssh hangs up on its ProxyCommand as soon as it has closed the pipes, whose ends are yet to be passed on.
pub fn stopped() -> std::io::Result<impl Future<Output = ()>> {
    let (mut hangup, mut terminate) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = hangup.recv() => tokio::time::sleep(LAST_BYTES).await,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A port alone is on loopback.
fn local_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text).parse();
    let on_loopback = port.map(|port: u16| (IpAddr::from(Ipv4Addr::LOCALHOST), port).into());
    on_loopback
        .or_else(|_| text.parse())
        .map_err(|_| "give a port, or an address such as 127.0.0.1:5432")
}
