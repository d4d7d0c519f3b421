//! The long poll, and the renewal of certificates.

use std::time::Duration;

use selvedge_model::node_plan::{NodePlan, PlanVersion};
use selvedge_pki::CertificateInfo;

use crate::harness::{Api, FLEET, WEB, eventually};

#[tokio::test]
async fn a_change_wakes_the_nodes_that_it_concerns_and_no_others() {
    let api = Api::with_fleet().await;
    let (a, b) = (api.join("a").await, api.join("b").await);
    let first: NodePlan =
        serde_json::from_value(a.poll(&api, PlanVersion::default(), 300).await.unwrap().is(200))
            .unwrap();
    assert_eq!((first.name.as_str(), first.credentials.len()), ("a", 3));

    let (poll, untouched) = (a.held_poll(&api).await, api.plan("b").await.version);
    let applied = api.apply(&WEB.replace("resource: b", "resource: hub")).await.is(200);
    let plan = poll.await.unwrap().is(200);
    assert_eq!(plan["version"], applied["version"]);
    assert_eq!(plan["router"]["bridges"]["tcpListeners"]["web-listener"]["port"], "10024");
    b.poll(&api, untouched, 0).await.unwrap().is(204);
}

#[tokio::test]
async fn deleting_a_node_ends_its_poll() {
    let api = Api::with_fleet().await;
    let poll = api.join("a").await.held_poll(&api).await;
    api.ask("DELETE", "/iofog/a").await.is(202);
    assert_eq!(poll.await.unwrap().is(401)["code"], "AGENT_FOG_NOT_FOUND");
}

#[tokio::test]
async fn joining_again_keeps_the_new_keys_from_the_old_machine() {
    let api = Api::with_fleet().await;
    let poll = api.join("a").await.held_poll(&api).await;
    let old = api.plan("a").await;
    let node = api.join("a").await;
    assert_eq!(poll.await.unwrap().is(401)["code"], "AGENT_JWT_SIGNATURE_INVALID");

    let new: NodePlan = serde_json::from_value(node.get(&api, "/plan").await).unwrap();
    assert!(old.credentials.iter().all(|(name, old)| new.credentials[name].key != old.key));
    let site =
        CertificateInfo::from_pem(&new.credentials["router-site-server-a"].certificate).unwrap();
    assert_eq!(api.plan("hub").await.policy.nodes[&new.node].keys, [site.identity.key].into());
}

#[tokio::test]
async fn stopping_ends_held_polls_without_waiting_for_them() {
    let mut api = Api::with_fleet().await;
    let poll = api.join("a").await.held_poll(&api).await;
    api.stop().await;
    poll.await.unwrap().is(204);
}

#[tokio::test]
async fn certificates_are_renewed_at_half_life_with_the_same_key() {
    let api =
        Api::start_with(|options| options.certificate_lifetime = Duration::from_secs(6)).await;
    api.apply(FLEET).await.is(200);
    let old = api.plan("a").await;
    eventually(async || api.plan("a").await.version > old.version).await;
    let new = api.plan("a").await;
    for (name, old) in &old.credentials {
        let [old, new] = [old, &new.credentials[name]]
            .map(|leaf| CertificateInfo::from_pem(&leaf.certificate).unwrap());
        assert_eq!(old.identity, new.identity);
        assert!(new.validity.until >= old.validity.until + 2);
    }
}
