//! Certificates and tenants, on a fleet with a controller.

use std::net::SocketAddr;
use std::path::PathBuf;

use selvedge_testkit::{Fleet, Result, retry};

use super::client::*;
use super::run;
use crate::health::Operator;

/// Tenant `red` has the edges `near` and `far`, and `guest`, which has no router and uses `shared`.
/// Tenant `blue` has the edge `rival`. The hub and `shared` have no tenant.
pub fn tenants() -> Result<Fleet> {
    let mut fleet = Fleet::start(crate::BIN)?;
    let mut yaml = fleet.hub_yaml("hub") + &fleet.edge_yaml("shared", &[]);
    for tenant in ["red", "blue"] {
        yaml += &format!(
            "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {{name: {tenant}}}\nspec: {{}}\n---\n"
        );
    }
    let edge = |name, tenant| format!("tenant: {tenant}, host: {}", fleet.ip(name));
    for (name, spec) in [
        ("near", edge("near", "red")),
        ("far", edge("far", "red")),
        ("rival", edge("rival", "blue")),
        ("guest", "tenant: red, routerMode: none, networkRouter: shared".to_owned()),
    ] {
        yaml += &format!(
            "apiVersion: iofog.org/v3\nkind: Agent\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n---\n"
        );
    }
    fleet.apply(&yaml)?;
    ["hub", "shared", "near", "far", "rival", "guest"]
        .iter()
        .try_for_each(|name| fleet.join(name))?;
    fleet.settle()?;
    Ok(fleet)
}

pub fn certificates(fleet: &Fleet, node: &str) -> PathBuf {
    fleet.dir(node).join(format!("certs/router-local-agent-{node}"))
}

/// The site certificate of `near`, and the config and other files of its router.
pub fn export_near(fleet: &Fleet) -> Result<PathBuf> {
    let dir = fleet.dir("exported");
    fleet.cli(&["export-router", "near", "--dir", &dir.to_string_lossy()])?.ok()?;
    Ok(dir.join("router-site-server-near"))
}

async fn connect(fleet: &Fleet, node: &str, router: &str) -> Result<Client> {
    let dir = certificates(fleet, node);
    Client::secure(SocketAddr::new(fleet.ip(router), 5671), &dir, Some(&dir)).await
}

async fn local(fleet: &Fleet, router: &str) -> Result<Client> {
    Client::plain(SocketAddr::new(fleet.ip(router), 5672)).await
}

#[test]
fn a_client_reaches_only_its_own_tenants_addresses() -> Result<()> {
    let fleet = tenants()?;
    run(async {
        let mut far = connect(&fleet, "far", "far").await?;
        let (mut queue, mut topic) = (far.receiver("q").await?, far.receiver("mc/t").await?);
        let mut insiders = [
            connect(&fleet, "near", "near").await?,
            local(&fleet, "near").await?,
            connect(&fleet, "guest", "shared").await?,
            connect(&fleet, "near", "hub").await?,
        ];
        // Each has the route by now, so a stranger on the same routers would have it too.
        let mut senders = Vec::new();
        for insider in &mut insiders {
            let (mut one, mut all) = (insider.sender("q").await?, insider.sender("mc/t").await?);
            pass(&mut one, &mut queue, 1).await?;
            pass(&mut all, &mut topic, 2).await?;
            senders.push((one, all));
        }
        let strangers = [
            connect(&fleet, "rival", "rival").await?,
            connect(&fleet, "rival", "hub").await?,
            local(&fleet, "rival").await?,
            local(&fleet, "shared").await?,
            local(&fleet, "hub").await?,
        ];
        let mut attempts = tokio::task::JoinSet::new();
        for mut stranger in strangers {
            attempts.spawn(async move {
                let mut relay = stranger.relay().await?;
                for address in ["q", "mc/t", "\0red\0q"] {
                    assert!(send_to(&mut relay, address, 666).await?.is_released());
                }
                anyhow::Ok(())
            });
        }
        attempts.join_all().await.into_iter().collect::<Result<()>>()?;

        // A stranger's receiver that takes nothing would stop a multicast that it was a part of.
        let mut rival = connect(&fleet, "rival", "hub").await?;
        let _spy = rival.limited_receiver("mc/t", 0).await?;
        for (one, all) in &mut senders {
            pass(one, &mut queue, 3).await?;
            pass(all, &mut topic, 4).await?;
        }
        Ok(())
    })
}

#[test]
fn only_a_current_certificate_of_one_of_its_own_clients_opens_a_router() -> Result<()> {
    let mut fleet = tenants()?;
    let (trusted, site) = (certificates(&fleet, "near"), export_near(&fleet)?);
    let near = SocketAddr::new(fleet.ip("near"), 5671);
    run(async {
        for (own, cause) in [
            (None, "peer sent no certificates"),
            (Some(site), "UnknownIssuer"),
            (Some(certificates(&fleet, "rival")), "rule 8"),
        ] {
            assert!(Client::secure(near, &trusted, own.as_deref()).await.is_err(), "{cause}");
            fleet.process("near").wait_for_line(&["AMQP", cause])?;
        }

        let mut retired = connect(&fleet, "guest", "shared").await?;
        fleet.stop("guest")?;
        std::fs::remove_dir_all(fleet.dir("guest"))?;
        fleet.join("guest")?;
        assert!(format!("{:?}", retired.connection.on_close().await).contains("retired"));

        let mut deleted = connect(&fleet, "guest", "shared").await?;
        fleet.stop("guest")?;
        fleet.cli(&["delete", "agent", "guest"])?.ok()?;
        assert!(
            format!("{:?}", deleted.connection.on_close().await).contains("UnauthorizedAccess")
        );
        assert!(connect(&fleet, "guest", "shared").await.is_err());
        Ok(())
    })
}

#[test]
fn the_hub_does_not_take_an_edges_word_for_its_tenant() -> Result<()> {
    let fleet = tenants()?;
    export_near(&fleet)?;
    fleet.stop("near")?;
    // With no policy, the tenant's own router puts its clients in the namespace `default`.
    let path = fleet.dir("exported").join("skrouterd.json");
    let config = std::fs::read_to_string(&path)?;
    let own_ip = format!("\"{}\"", fleet.ip("near"));
    std::fs::write(
        &path,
        config.replace("\"0.0.0.0\"", &own_ip).replace("\"127.0.0.1\"", &own_ip),
    )?;
    let mut command = fleet.command(&["router", "--config", &path.to_string_lossy()]);
    let rogue = selvedge_testkit::Process::spawn("rogue", &mut command)?;
    rogue.wait_for_line(&["link up peer="])?;
    run(async {
        let (mut rogue, mut shared) =
            (local(&fleet, "near").await?, local(&fleet, "shared").await?);
        let _receivers = (rogue.receiver("stolen").await?, shared.receiver("private").await?);
        let (mut from_rogue, mut from_shared) = (rogue.relay().await?, shared.relay().await?);
        let (sent, stolen) = tokio::try_join!(
            send_to(&mut from_rogue, "private", 1),
            send_to(&mut from_shared, "stolen", 2)
        )?;
        assert!(sent.is_released() && stolen.is_released());
        Ok(())
    })
}

#[test]
fn a_taken_plain_port_is_a_warning_and_amqp_can_be_turned_off() -> Result<()> {
    let mut fleet = Fleet::start(crate::BIN)?;
    let _squatter = std::net::TcpListener::bind((fleet.ip("hub"), 5672))?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    let metrics = selvedge_testkit::free_address(fleet.ip("hub"))?;
    fleet.join_with("hub", &[&format!("--metrics-listen={metrics}")], &[])?;
    assert_eq!(crate::gateway::http::get(metrics, "/readyz", &[])?.status(), "200");
    let doctor = fleet.cli(&["doctor", "--data-dir", &fleet.dir("hub").to_string_lossy()])?.ok()?;
    assert!(doctor.stdout.contains("another program has port 5672"), "{doctor:?}");
    retry("the port's error in the status", || {
        let live = fleet.get("agent", "hub")?["live"].to_string();
        anyhow::ensure!(live.contains("stop whatever holds the port"), "{live}");
        Ok(())
    })?;
    run(async { connect(&fleet, "hub", "hub").await.map(drop) })?;
    let wait_for_problems = |fleet: &Fleet, is_taken| {
        retry("the node to be ready, with the right problems", || {
            let (nodes, problems) = (fleet.cli(&["get", "agents"])?, fleet.cli(&["problems"])?);
            anyhow::ensure!(nodes.stdout.contains("ready"), "{}", nodes.stdout);
            let said = problems.stdout;
            anyhow::ensure!(
                !said.lines().any(|line| line.starts_with("error"))
                    && said.contains("messagingPort: 0") == is_taken,
                "{said}"
            );
            Ok(())
        })
    };
    wait_for_problems(&fleet, true)?;

    fleet.apply(&fleet.hub_yaml("hub").replace("spec: {", "spec: {messagingPort: 0, "))?;
    wait_for_problems(&fleet, false)?;
    selvedge_testkit::wait_until("the AMQPS port to close", || {
        std::net::TcpStream::connect((fleet.ip("hub"), 5671)).is_err()
    })?;
    // The hub still carries its edges' messages.
    fleet.apply(&(fleet.edge_yaml("near", &[]) + &fleet.edge_yaml("far", &[])))?;
    ["near", "far"].iter().try_for_each(|name| fleet.join(name))?;
    run(async {
        let (mut near, mut far) = (local(&fleet, "near").await?, local(&fleet, "far").await?);
        let (mut receiver, mut sender) = (far.receiver("q").await?, near.sender("q").await?);
        pass(&mut sender, &mut receiver, 1).await
    })
}

#[test]
fn a_clients_connection_outlives_a_renewal_and_a_rollover_but_not_a_revocation() -> Result<()> {
    let mut fleet = Fleet::start(crate::BIN)?;
    fleet.apply(&(fleet.hub_yaml("hub") + &fleet.edge_yaml("near", &[])))?;
    ["hub", "near"].iter().try_for_each(|name| fleet.join(name))?;
    // Its certificate files stay as they are from here on.
    fleet.stop("near")?;
    run(async {
        let (mut held, mut other) =
            (connect(&fleet, "near", "hub").await?, local(&fleet, "hub").await?);
        let (mut receiver, mut sender) = (other.receiver("q").await?, held.sender("q").await?);
        for change in [
            &["renew", "router-local-agent-near"][..],
            &["renew", "router-local-server-hub"],
            &["ca", "roll", "default-router-local-ca"],
        ] {
            let revision =
                || anyhow::Ok(fleet.get("agent", "hub")?["live"]["appliedRevision"].take());
            let before = revision()?;
            fleet.cli(change)?.ok()?;
            retry("the hub to have the change", || {
                anyhow::ensure!(change[1].ends_with("near") || revision()? != before);
                Ok(())
            })?;
            pass(&mut sender, &mut receiver, 1).await?;
            connect(&fleet, "near", "hub").await?;
        }
        fleet.cli(&["revoke", "near", "--wait"])?.ok()?;
        assert!(format!("{:?}", held.connection.on_close().await).contains("retired"));
        Ok(())
    })
}

#[test]
fn messages_between_routers_count_against_their_tenants_limit_of_streams() -> Result<()> {
    let fleet = tenants()?;
    let limit = |streams: u32| {
        fleet.apply(&format!(
            "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {{name: red}}\n\
             spec: {{limits: {{streams: {streams}}}}}\n"
        ))
    };
    limit(1)?;
    run(async {
        let (mut near, mut far) = (local(&fleet, "near").await?, local(&fleet, "far").await?);
        let (mut first, mut first_queue) = (near.sender("a").await?, far.receiver("a").await?);
        pass(&mut first, &mut first_queue, 0).await?;
        let (mut second, mut second_queue) = (near.sender("b").await?, far.receiver("b").await?);
        fleet.wait_for_problem("tenantLimited", &["red", "hub", "limits.streams"])?;
        pass(&mut first, &mut first_queue, 1).await?;

        let (mut rival, mut at_hub) =
            (local(&fleet, "rival").await?, connect(&fleet, "rival", "hub").await?);
        for address in ["a", "b"] {
            let mut queue = at_hub.receiver(address).await?;
            pass(&mut rival.sender(address).await?, &mut queue, 2).await?;
        }

        limit(2)?;
        pass(&mut second, &mut second_queue, 3).await
    })
}
