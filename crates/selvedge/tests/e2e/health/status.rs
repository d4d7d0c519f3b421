//! What `get`, `describe` and `problems` show without anyone trying a connection.

use std::net::TcpListener;

use selvedge_testkit::{Backend, Fleet, Flow, Relay, Result, ensure, free_address, retry};

use super::{Operator, hops, three_nodes};
use crate::BIN;
use crate::sites::wait_for_description;

#[test]
fn a_frozen_control_stream_a_frozen_link_and_a_stopped_backend_are_three_different_faults()
-> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let control = Relay::start(fleet.ip("control-relay"), fleet.controller_address())?;
    let direct = format!("https://{}", fleet.controller_address());
    let relayed = format!("https://{}", control.address());
    fleet.start_controller_with(&["--public-url", &format!("{direct},{relayed}")])?;
    let link = Relay::start(fleet.ip("link-relay"), free_address(fleet.ip("hub"))?)?;
    link.retarget((fleet.ip("hub"), link.address().port()).into());
    let backend = Backend::echo(fleet.ip("backend"))?;
    let target = backend.address();
    let hub = format!(
        "apiVersion: iofog.org/v3\nkind: Agent\nmetadata: {{name: hub}}\nspec:\n  host: {}\n  \
         config: {{routerConfig: {{routerMode: interior, edgeRouterPort: {}, interRouterPort: 55671}}}}\n---\n",
        link.address().ip(),
        link.address().port(),
    );
    let echo = fleet.service_yaml("echo", "hub", target);
    fleet.apply(&(hub + &fleet.edge_yaml("office", &["echo"]) + &echo))?;
    fleet.join("hub")?;
    fleet.join_with("office", &["--controller", &relayed], &[])?;
    fleet.wait_for_only(&[])?;

    drop(backend);
    fleet.wait_for_problem("backendFailed", &["echo", &target.to_string(), "nothing listens"])?;
    fleet.wait_for_only(&["backendFailed"])?;
    assert!(fleet.cli(&["get", "services"])?.stdout.contains("failed"));
    let backend = Backend::serve(target, selvedge_testkit::backend::echo)?;
    fleet.wait_for_only(&[])?;
    assert_eq!(backend.accepted(), 0, "watching a backend must not connect to it");

    let mut flow = Flow::start(fleet.front("office", "echo")?)?;
    link.freeze(true);
    let stalled = fleet.wait_for_problem("linkSuspect", &[&link.address().to_string()])?;
    assert_eq!([&stalled["agent"], &stalled["peer"]], ["office", "hub"]);
    assert!(fleet.cli(&["get", "agent", "office"])?.stdout.contains("degraded"));
    link.freeze(false);
    fleet.wait_for_only(&[])?;
    flow.wait_for_progress()?;
    flow.finish()?;

    control.freeze(true);
    fleet.wait_for_problem("agentSilent", &["office", "its router is still linked"])?;
    fleet.wait_for_only(&["agentSilent"])?;
    selvedge_testkit::mesh::wait_for_echo(fleet.front("office", "echo")?)?;
    assert_eq!(
        hops(&fleet.trace("echo", "office", "agentOffline", &["silent"])?),
        ["office failed"]
    );
    control.freeze(false);
    fleet.wait_for_only(&[])
}

#[test]
fn a_dead_hub_is_one_problem_and_describe_shows_what_each_node_holds() -> Result<()> {
    let (fleet, _backend) = three_nodes()?;
    assert_eq!(fleet.cli(&["problems"])?.ok()?.stdout, "no problems\n");
    let described = fleet.cli(&["describe", "agent", "office"])?.ok()?.stdout;
    for part in ["ROUND-TRIP", "Certificates:", "router-site-server-office"] {
        assert!(described.contains(part), "{part} is not in {described}");
    }

    fleet.kill("hub")?;
    fleet.wait_for_problem("agentOffline", &["hub closed its connection", "2 links are down"])?;
    fleet.wait_for_only(&["agentOffline"])?;
    let described = fleet.cli(&["describe", "agent", "hub"])?.ok()?.stdout;
    assert!(
        described.contains("Problems:") && described.contains("selvedge doctor"),
        "{described}"
    );
    for filter in [["--agent", "office"], ["--service", "echo"]] {
        retry("the hub's fault to be kept by a filter", || {
            let narrowed = fleet.cli(&[&["problems"], &filter[..]].concat())?.stdout;
            ensure!(narrowed.contains("hub closed its connection"), "{filter:?}: {narrowed}");
            Ok(())
        })?;
    }
    let trace = fleet.trace("echo", "office", "linkDown", &["link down", "45671", "refused"])?;
    assert_eq!(hops(&trace), ["office ok", "office>hub failed", "plant unknown"]);
    Ok(())
}

#[test]
fn a_service_with_no_listener_is_not_ready_while_its_node_is_cut_off_or_revoked() -> Result<()> {
    let (fleet, backend) = three_nodes()?;
    let tenant =
        "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n---\n";
    let page = fleet.service_yaml("page", "plant", backend.address());
    let page = page.replace("spec: {", "spec: {tenant: acme, ").replace("[page]", "[]");
    let local = "apiVersion: iofog.org/v3\nkind: Service\nmetadata: {name: local}\n\
                 spec: {type: agent, resource: plant, targetPort: 9}\n---\n";
    fleet.apply(&(tenant.to_owned() + &page + local + &fleet.edge_yaml("spare", &[])))?;
    let described = |words| wait_for_description(&fleet, "service", "page.acme", words);
    described(&["State:", "ready"])?;
    fleet.kill("hub")?;
    described(&["State:", "unrouted"])?;

    for node in ["plant", "spare"] {
        fleet.cli(&["revoke", node])?.ok()?;
        fleet.wait_for_problem("agentRevoked", &[node])?;
    }
    described(&["error", "plant was revoked"])?;
    wait_for_description(&fleet, "service", "local", &["plant", "127.0.0.1:9", "offline"])
}

#[test]
fn a_revoked_hub_that_strands_its_edges_is_an_error_that_alerts() -> Result<()> {
    let (fleet, _backend) = three_nodes()?;
    fleet.cli(&["revoke", "hub"])?.ok()?;
    let stranded =
        fleet.wait_for_problem("linkDown", &["no machine runs hub", "2 of the nodes"])?;
    assert_eq!(stranded["severity"], "error");
    fleet.wait_for_only(&["agentRevoked", "linkDown"])
}

#[test]
fn a_service_is_not_ready_while_its_gateway_has_no_port() -> Result<()> {
    let (fleet, backend) = three_nodes()?;
    let squatter = TcpListener::bind((fleet.ip("hub"), 0))?;
    let port = squatter.local_addr()?.port();
    let page = fleet.service_yaml("tfrobot-http", "plant", backend.address());
    let yaml = format!(
        "kind: TFRTenant\nmetadata: {{name: acme}}\nspec: {{}}\n---\n\
         kind: TFRCluster\nmetadata: {{name: front}}\nspec: {{ingress: {{port: {port}}}}}\n---\n{}",
        page.replace("spec: {", "spec: {tenant: acme, ").replace("[tfrobot-http]", "[]"),
    );
    fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?.ok()?;
    let (name, port) = ("tfrobot-http.acme", port.to_string());
    fleet.wait_for_problem("portNotBound", &[&port])?;
    wait_for_description(&fleet, "service", name, &["State:", "failed"])?;
    assert!(fleet.cli(&["problems", "--service", name])?.stdout.contains(&port));
    fleet.trace(name, "hub", "noListener", &[&port, "in use"])?;

    drop(squatter);
    wait_for_description(&fleet, "service", name, &["State:", "ready"])?;
    fleet.trace(name, "hub", "ok", &[]).map(drop)
}

#[test]
fn a_tag_that_matches_nothing_is_named_until_it_is_mended() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let service = fleet.service_yaml("scanners", "hub", (fleet.ip("backend"), 9).into());
    let applied = fleet
        .apply(&(fleet.hub_yaml("hub") + &fleet.edge_yaml("office", &["scaners"]) + &service))?;
    for slip in ["did you mean `scanners`?", "did you mean `scaners`?"] {
        assert!(applied.stderr.contains(slip), "{applied:?}");
        fleet.wait_for_problem("tagUnmatched", &[slip])?;
    }
    assert!(!fleet.apply(&fleet.edge_yaml("office", &["scanners"]))?.stderr.contains("tag"));
    fleet.wait_for_only(&["agentNotJoined", "agentNotJoined"])
}
