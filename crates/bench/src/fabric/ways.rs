//! What each way to a hub costs. Both edges take the same one.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use selvedge_testkit::authority::write_certificates;
use selvedge_testkit::nginx::{Nginx, balancer};
use selvedge_testkit::{Fleet, Loopback, free_address, retry};

use crate::Settings;
use crate::table::Table;
use crate::tools::{iperf, iperf_client, iperf_server, wrk};

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Own,
    Shared,
    WebSocket,
}

struct Path {
    bulk: SocketAddr,
    web: SocketAddr,
    _fleet: Fleet,
    _obstacles: (Option<socket2::Socket>, Option<Nginx>),
}

pub fn run(settings: &Settings) -> Result<Table> {
    let ip = Loopback::random().ip(1);
    let (sink, web) = (free_address(ip)?, Nginx::backend(ip)?);
    let ways =
        [("Shared port", Way::Shared), ("Edge port", Way::Own), ("WebSocket", Way::WebSocket)];
    let start = |(name, way)| Ok((name, Path::start(settings, way, sink, web.address)?));
    let paths = ways.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    Table::interleave("Ways to a hub", settings.rounds, &paths, |path| {
        let _server = iperf_server(sink)?;
        let received = iperf(&mut iperf_client(path.bulk, settings.seconds), settings.seconds)?;
        Ok(vec![
            ("Bulk, 1 stream, Gbit/s", received.bits_per_second / 1e9),
            (
                "Keep-alive requests/s",
                wrk(&format!("http://{}/", path.web), 32, &[], settings.seconds)?,
            ),
        ])
    })
}

impl Path {
    fn start(settings: &Settings, way: Way, sink: SocketAddr, web: SocketAddr) -> Result<Self> {
        let mut fleet = Fleet::start(&settings.binary)?;
        let public =
            free_address(fleet.ip(if way == Way::WebSocket { "balancer" } else { "hub" }))?;
        let (host, gateway) = (public.ip(), free_address(fleet.ip("hub"))?);
        write_certificates(&fleet.dir(""), "public", &[&host.to_string()])?;
        fleet.set_variable("SSL_CERT_FILE", &fleet.dir("public-ca.crt").to_string_lossy());
        // A port that is bound and does not listen refuses the edges, and the hub cannot take it.
        let closed = (way == Way::Shared).then(|| {
            let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
            socket.bind(&SocketAddr::new(host, 45671).into()).map(|()| socket)
        });
        let server = balancer(public, &fleet.dir("public"), gateway);
        let nginx = (way == Way::WebSocket).then(|| Nginx::start(public, 1, &server));
        let obstacles = (closed.transpose()?, nginx.transpose()?);

        let yaml = [
            format!(
                "kind: Agent\nmetadata: {{name: hub}}\nspec: {{host: {host}, sharedPort: {}}}\n---\n",
                public.port()
            ),
            format!(
                "kind: TFRCluster\nmetadata: {{name: main}}\nspec: {{ingress: {{port: {}}}}}\n---\n",
                gateway.port()
            ),
            fleet.edge_yaml("near", &["sink", "web"]),
            fleet.edge_yaml("far", &[]),
            fleet.service_yaml("sink", "far", sink),
            fleet.service_yaml("web", "far", web),
        ];
        fleet.apply(&yaml.concat())?;
        ["hub", "near", "far"].iter().try_for_each(|node| fleet.join(node))?;
        let ending = match way {
            Way::Own => ":45671",
            Way::Shared => "(shared port)",
            Way::WebSocket => "(WebSocket)",
        };
        for edge in ["near", "far"] {
            retry("the links", || {
                let taken = fleet.get("agent", edge)?["live"]["links"][0]["way"].take();
                ensure!(
                    taken.as_str().is_some_and(|it| it.ends_with(ending)),
                    "{edge} has {taken}"
                );
                Ok(())
            })?;
        }
        let (bulk, web) = (fleet.front("near", "sink")?, fleet.front("near", "web")?);
        Ok(Self { bulk, web, _fleet: fleet, _obstacles: obstacles })
    }
}
