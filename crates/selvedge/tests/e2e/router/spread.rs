//! A hub that shares its links among cores keeps every guarantee.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};

use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::{Backend, Flow, Mesh, Pattern, Result, connect};

use crate::BIN;

const SENDERS: [&str; 3] = ["one", "two", "three"];

/// The hub is made to spread, whatever its load.
fn start() -> Result<(Mesh, Backend, Vec<SocketAddr>)> {
    let mut mesh = Mesh::with_policy(BIN)?;
    let echo = Backend::echo(mesh.spare_ip())?;
    mesh.interior("hub", &[])?.args.push("--always-spread".into());
    mesh.edge("far", &["hub"])?;
    let mut fronts = Vec::new();
    for name in SENDERS {
        mesh.edge(name, &["hub"])?;
        fronts.push(mesh.bridge("echo", name, "far", echo.address())?);
    }
    mesh.start()?;
    fronts.iter().copied().try_for_each(wait_for_echo)?;
    mesh["hub"].process().wait_for_line(&["cores while it is busy"])?;
    Ok((mesh, echo, fronts))
}

#[test]
fn bulk_streams_on_several_links_arrive_whole_and_end_cleanly() -> Result<()> {
    const BYTES: u64 = 12 * 1024 * 1024;
    let (_mesh, _echo, fronts) = start()?;
    std::thread::scope(|scope| {
        let transfers = fronts.iter().zip(1..).map(|(front, seed)| {
            scope.spawn(move || {
                let client = connect(*front)?;
                let sending = client.try_clone()?;
                let sender = scope.spawn(move || Pattern::new(seed).send(sending, BYTES));
                Pattern::new(seed).expect(&client, BYTES)?;
                sender.join().unwrap()
            })
        });
        transfers.collect::<Vec<_>>().into_iter().try_for_each(|it| it.join().unwrap())
    })?;

    let (mut client, mut answer) = (connect(fronts[0])?, String::new());
    client.write_all(b"last words")?;
    client.shutdown(Shutdown::Write)?;
    client.read_to_string(&mut answer)?;
    assert_eq!(answer, "last words");
    Ok(())
}

#[test]
fn a_link_that_dies_in_mid_round_harms_no_other_and_streams_outlive_the_hub() -> Result<()> {
    let (mut mesh, _echo, fronts) = start()?;
    let (mut survivor, _doomed) = (Flow::start(fronts[0])?, Flow::start(fronts[1])?);
    mesh[SENDERS[1]].process().kill()?;
    mesh["hub"].process().wait_for_line(&["link down", SENDERS[1]])?;
    survivor.wait_for_progress()?;
    assert_eq!(mesh["hub"].links_lost(), 1);

    mesh.launch("hub")?;
    survivor.wait_for_progress()?;
    survivor.finish().map(drop)
}
