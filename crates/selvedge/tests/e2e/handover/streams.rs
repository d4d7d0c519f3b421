//! A thousand checked streams through twenty handovers of each kind of node.

use std::net::{Shutdown, TcpStream};

use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::net::{connect_echo, raise_file_limit};
use selvedge_testkit::{Flow, Loopback, Pattern, Repeater, Result, connect};

use super::Site;
use super::stalled::Stalled;

const STREAMS: u64 = 1000;
const HANDOVERS: usize = 20;
/// What each open direction sends as each handover begins.
const PIECE: u64 = 200;
const STALLED: usize = 3;

/// One direction of a stream, both of whose ends the test holds.
struct Direction<'a> {
    from: &'a TcpStream,
    to: &'a TcpStream,
    sent: Pattern,
    expected: Pattern,
}

impl<'a> Direction<'a> {
    fn new(from: &'a TcpStream, to: &'a TcpStream, seed: u64) -> Self {
        Self { from, to, sent: Pattern::new(seed), expected: Pattern::new(seed) }
    }

    fn end(mut self) -> Result<()> {
        self.from.shutdown(Shutdown::Write)?;
        assert_eq!(self.expected.check_to_end(self.to, |_| {})?, 0, "bytes were repeated");
        Ok(())
    }
}

fn streams_outlive_handovers_of(node: &str) -> Result<()> {
    raise_file_limit()?;
    let backend = ManualBackend::start(Loopback::random().ip(1))?;
    let site = Site::start(backend.address())?;
    let open = || Ok((connect(site.front)?, backend.accept()?));
    let pairs = (0..STREAMS).map(|_| open()).collect::<Result<Vec<_>>>()?;
    let stalled = (0..STALLED).map(|_| open()).collect::<Result<Vec<_>>>()?;

    let mut directions = Vec::new();
    for (index, (client, server)) in (0..).zip(&pairs) {
        let up = Direction::new(client, server, index);
        let down = Direction::new(server, client, STREAMS + index);
        match index % 3 {
            0 => directions.extend([up, down]),
            1 => up.end().map(|()| directions.push(down))?,
            _ => down.end().map(|()| directions.push(up))?,
        }
    }
    let stall = |(index, (client, server))| match index % 2 {
        0 => Stalled::start(server, client),
        _ => Stalled::start(client, server),
    };
    let stalled = stalled.into_iter().enumerate().map(stall).collect::<Result<Vec<_>>>()?;
    stalled.iter().try_for_each(Stalled::wait_for_stall)?;
    let (echo, flow) = (site.echo, Flow::start(site.echo)?);
    let new_clients = Repeater::start(move || connect_echo(echo).map(drop));

    for _ in 0..HANDOVERS {
        directions.iter_mut().try_for_each(|it| it.sent.send(it.from, PIECE))?;
        site.fleet.process(node).hand_over()?;
        directions.iter_mut().try_for_each(|it| it.expected.expect(it.to, PIECE))?;
    }

    new_clients.finish()?;
    flow.finish()?;
    directions.into_iter().try_for_each(Direction::end)?;
    stalled.iter().try_for_each(Stalled::wait_for_stall)?;
    stalled.into_iter().try_for_each(Stalled::finish)
}

#[test]
fn of_the_clients_edge() -> Result<()> {
    streams_outlive_handovers_of("office")
}

#[test]
fn of_the_hub() -> Result<()> {
    streams_outlive_handovers_of("hub")
}

#[test]
fn of_the_backends_edge() -> Result<()> {
    streams_outlive_handovers_of("plant")
}
