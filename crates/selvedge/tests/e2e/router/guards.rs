//! What a router refuses, and that refusing it harms nothing else.

use selvedge_model::node_plan::Credentials;
use selvedge_model::policy::Place;
use selvedge_model::router_config::PortRole;
use selvedge_testkit::mesh::{replace_file, wait_for_echo};
use selvedge_testkit::net::{connect_echo, expect_reset, expect_reset_on_connect, read_line};
use selvedge_testkit::{Backend, Flow, Mesh, Result, connect, wait_until};

use super::Chain;
use super::visitor::{LINK_PROTOCOL, Visitor};
use crate::BIN;

#[test]
fn a_malformed_frame_closes_that_link_only() -> Result<()> {
    let mut chain = Chain::open()?;
    chain.start()?;
    let flow = Flow::start(chain.echo)?;
    let (hub, credentials) = (&chain.mesh["hub"], chain.mesh.issue("visitor", &[])?);
    let junk: [&[u8]; 4] =
        [&[0xff; 64], &[0; 64], &[1; 64], b"GET / HTTP/1.1\r\nHost: hub\r\n\r\n"];
    for role in [PortRole::Edge, PortRole::InterRouter] {
        for bytes in junk {
            let mut visitor = Visitor::connect(hub.port(role), &credentials, &[LINK_PROTOCOL])?;
            visitor.send(bytes)?;
            visitor.expect_closed()?;
        }
    }
    hub.process().wait_for_line(&["malformed"])?;
    flow.finish()?;
    assert_eq!(chain.mesh["near"].links_lost() + chain.mesh["far"].links_lost(), 0);
    Ok(())
}

#[test]
fn a_peer_without_the_protocol_name_is_refused_with_a_reason() -> Result<()> {
    for offered in [&[][..], &["amqp"]] {
        let mut mesh = Mesh::open(BIN)?;
        let port = mesh.interior("hub", &[])?.port(PortRole::Edge);
        mesh.start()?;
        if let Ok(visitor) = Visitor::connect(port, &mesh.issue("visitor", &[])?, offered) {
            visitor.expect_closed()?;
        }
        mesh["hub"].process().wait_for_line(&[LINK_PROTOCOL])?;
    }
    Ok(())
}

#[test]
fn a_certificate_from_another_authority_gets_no_link() -> Result<()> {
    let mut chain = Chain::open()?;
    chain.start()?;
    let foreign = Mesh::open(BIN)?.issue("stranger", &[])?;
    let ca = chain.mesh["hub"].credentials().ca.clone();
    chain.mesh.edge("stranger", &["hub"])?.set_credentials(Credentials { ca, ..foreign })?;
    let front = chain.mesh["stranger"].listen("echo")?;
    chain.mesh.write()?;
    chain.mesh.launch("stranger")?;
    chain.mesh["hub"].process().wait_for_line(&["certificate"])?;
    expect_reset_on_connect(front)?;
    assert!(chain.mesh["hub"].process().lines_with(&["link up", "stranger"]).is_empty());
    Ok(())
}

#[test]
fn a_required_policy_that_is_missing_or_damaged_allows_no_link_until_it_is_mended() -> Result<()> {
    for is_missing in [true, false] {
        let mut chain = Chain::with_policy()?;
        chain.mesh.write()?;
        let path = chain.mesh["hub"].policy_path();
        let whole = std::fs::read(&path)?;
        match is_missing {
            true => std::fs::remove_file(&path)?,
            false => std::fs::write(&path, &whole[..whole.len() / 2])?,
        }
        ["hub", "near", "far"].iter().try_for_each(|name| chain.mesh.launch(name))?;
        let hub = chain.mesh["hub"].process();
        hub.wait_for_line(&["policy.json"])?;
        expect_reset_on_connect(chain.echo)?;
        assert!(hub.lines_with(&["link up peer="]).is_empty());

        replace_file(&path, whole)?;
        wait_for_echo(chain.echo)?;
    }
    Ok(())
}

#[test]
fn the_hub_believes_its_own_policy_and_not_an_edge() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let ip = chain.mesh.spare_ip();
    let (real, fake) = (Backend::named(ip, "real")?, Backend::named(ip, "fake")?);
    let front = chain.bridge("ledger", real.address())?;
    chain.mesh.edge("rogue", &["hub"])?;
    chain.start()?;

    // The rogue edge rewrites its own config and policy, and nobody else's.
    chain.mesh["rogue"].serve("ledger", fake.address());
    let stolen = chain.mesh["rogue"].listen("echo")?;
    let mut policy = chain.mesh.policy()?;
    policy.services.get_mut("ledger").unwrap().backend = Place::Node("rogue".into());
    replace_file(&chain.mesh["rogue"].policy_path(), serde_json::to_vec(&policy)?)?;
    chain.mesh["rogue"].write_config()?;
    chain.mesh.launch("rogue")?;
    chain.mesh["rogue"].wait_for_upstreams()?;

    expect_reset_on_connect(stolen)?;
    for _ in 0..10 {
        assert_eq!(read_line(&connect(front)?)?, "real");
    }
    assert_eq!(fake.accepted(), 0);
    Ok(())
}

#[test]
fn withdrawing_access_at_the_hub_resets_the_streams_that_it_covered_and_no_others() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let backend = Backend::echo(chain.mesh.spare_ip())?;
    let front = chain.bridge("withdrawn", backend.address())?;
    chain.start()?;
    let (kept, doomed) = (Flow::start(chain.echo)?, connect_echo(front)?);

    let mut policy = chain.mesh.policy()?;
    policy.services.get_mut("withdrawn").unwrap().exposed_on.clear();
    replace_file(&chain.mesh["hub"].policy_path(), serde_json::to_vec(&policy)?)?;
    expect_reset(&doomed)?;
    wait_until("the backend's end to close", || backend.open() == 0)?;
    expect_reset_on_connect(front)?;
    kept.finish().map(drop)
}
