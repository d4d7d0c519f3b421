//! What further cores add to a hub.

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use selvedge_testkit::{Loopback, Mesh, free_address};

use crate::Settings;
use crate::table::Table;
use crate::tools::{iperf, iperf_client, iperf_server};

pub fn run(settings: &Settings) -> Result<Table> {
    let server = free_address(Loopback::random().ip(1))?;
    let all = sched_getaffinity(None)?;
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    let start = |cores: &CpuSet| -> Result<_> {
        let mut mesh = Mesh::with_policy(&settings.binary)?;
        mesh.interior("hub", &[])?;
        mesh.edge("near", &["hub"])?;
        mesh.edge("far", &["hub"])?;
        let front = mesh.bridge("sink", "near", "far", server)?;
        mesh.write()?;
        // A process inherits its cores from the thread that starts it.
        sched_setaffinity(None, cores)?;
        let launched = mesh.launch("hub");
        sched_setaffinity(None, &all)?;
        launched.and_then(|()| mesh.start())?;
        Ok((mesh, front))
    };
    let contenders = [("All cores", start(&all)?), ("One core", start(&one)?)];
    let title = "A hub's cores";
    Table::interleave(title, settings.rounds, &contenders, |(_, front)| {
        let send = |streams| -> Result<f64> {
            let _server = iperf_server(server)?;
            let mut client = iperf_client(*front, settings.seconds);
            Ok(iperf(client.args(["--parallel", streams]), settings.seconds)?.bits_per_second / 1e9)
        };
        Ok(vec![("1 stream, Gbit/s", send("1")?), ("8 streams, Gbit/s", send("8")?)])
    })
}
