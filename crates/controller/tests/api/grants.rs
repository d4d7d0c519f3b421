//! Grants, and the certificates that people get by them.

use selvedge_model::api::Admission;
use selvedge_model::policy::{Denial, Person as Certified};
use selvedge_pki::CertificateInfo;
use serde_json::json;

use crate::harness::{Api, Reply, has};
use crate::roles::{Person, yaml};

pub const FLEET: &str = "
    Agent hub | host: hub.example
    TFRTenant acme | extraAllowedNamespaces: []
    TFRTenant globex | extraAllowedNamespaces: []
    Agent mill | host: 192.0.2.1, tenant: acme
    Agent mine | host: 192.0.2.2, tenant: globex
    Service ssh | tenant: acme, type: agent, resource: mill, targetPort: 22
    Service plc, tags: [maintenance] | tenant: acme, type: agent, resource: mill, targetPort: 502
    Service db | tenant: acme, type: agent, resource: mill, targetPort: 5432
    Service ssh | tenant: globex, type: agent, resource: mine, targetPort: 22
    Grant support | tenant: acme, users: [Vera], connect: {services: [ssh], tags: [maintenance]}
";

pub async fn fleet() -> Api {
    let api = Api::start().await;
    api.apply(&yaml(FLEET)).await.is(200);
    api
}

pub fn certified(reply: Reply) -> Certified {
    let admission: Admission = serde_json::from_value(reply.is(200)).unwrap();
    *CertificateInfo::from_pem(&admission.credentials.certificate).unwrap().identity.person.unwrap()
}

/// What the hub, and then the backend's node, make of it now.
pub async fn judged(api: &Api, person: &Certified, service: &str) -> Result<(), Denial> {
    let (now, address) = (jiff::Timestamp::now(), service.into());
    let stamp = api.plan("hub").await.policy.may_reach(person, &address, now)?;
    api.plan("mill").await.policy.may_receive(&stamp.person.unwrap(), &address, now)
}

#[tokio::test]
async fn a_grant_leads_to_its_services_alone_and_a_refusal_confirms_no_others() {
    let api = fleet().await;
    let vera = Person::new(&api, "vera", "member").await;
    has(
        &vera.ask("/user/rights").await.is(200),
        json!({"role": "member", "services": ["plc.acme", "ssh.acme"]}),
    );
    let person = certified(vera.connect("ssh.acme").await);
    for service in ["ssh.acme", "plc.acme"] {
        assert_eq!(judged(&api, &person, service).await, Ok(()));
    }
    for service in ["db.acme", "none.acme", "ssh.globex", "ssh.none", "db"] {
        assert_eq!(judged(&api, &person, service).await, Err(Denial::NoGrant), "{service}");
        let name = service.split('.').next().unwrap();
        vera.connect(service).await.refuses(
            403,
            &[&format!("no Grant lets vera connect to {service};"), &format!("services: [{name}]")],
        );
    }
    vera.connect("ssh").await.refuses(403, &["did you mean ssh.acme?"]);
    let (hub, mill) = (api.plan("hub").await.policy, api.plan("mill").await.policy);
    let (now, amqp) =
        (jiff::Timestamp::now(), selvedge_model::ids::Address::amqp("acme", "orders"));
    assert_eq!(hub.may_reach(&person, &amqp, now), Err(Denial::NoGrant));
    assert_eq!(hub.may_reach(&person, &"ssh.acme".into(), person.until), Err(Denial::LoginEnded));
    // A backend takes no hub's word for a Grant that does not lead to it, and learns nobody's name.
    assert_eq!(mill.may_receive(&person.pass, &"db.acme".into(), now), Err(Denial::NoGrant));
    assert!(!json!(mill).to_string().contains("vera"));
    assert!(api.plan("mine").await.policy.people.is_default());

    let admin =
        certified(api.call("POST", "/connect", json!({"service": "db.acme", "instance": 1})).await);
    assert_eq!(judged(&api, &admin, "db.acme").await, Ok(()));
    assert_ne!(admin.node, person.node);
    let looker = api.call("POST", "/tokens", json!({"role": "viewer"})).await.is(201);
    Person { api: &api, token: looker["token"].as_str().unwrap().into() }
        .connect("db.acme")
        .await
        .is(403);
}

#[tokio::test]
async fn people_come_and_connect_without_a_change_to_any_plan() {
    let api = fleet().await;
    let versions = async || [api.plan("hub").await.version, api.plan("mill").await.version];
    let before = versions().await;
    let vera = Person::new(&api, "vera", "member").await;
    let changes = api.get("/audit").await;
    for instance in 0..100 {
        vera.call("POST", "/connect", json!({"service": "ssh.acme", "instance": instance}))
            .await
            .is(200);
    }
    assert_eq!((versions().await, api.get("/audit").await), (before, changes));
}

#[tokio::test]
async fn a_logout_a_demotion_and_a_deletion_each_void_the_certificates_that_are_out() {
    let api = fleet().await;
    let (vera, ada) =
        (Person::new(&api, "vera", "member").await, Person::new(&api, "ada", "admin").await);
    let (veras, adas) =
        (certified(vera.connect("ssh.acme").await), certified(ada.connect("db.acme").await));
    api.call("PATCH", "/users/ada", json!({"role": "viewer"})).await.is(204);
    assert_eq!(judged(&api, &adas, "db.acme").await, Err(Denial::LoginEnded));
    assert_eq!(judged(&api, &veras, "ssh.acme").await, Ok(()));

    api.call("PATCH", "/users/ada", json!({"role": "admin"})).await.is(204);
    let adas = certified(ada.connect("db.acme").await);
    assert_eq!(judged(&api, &adas, "db.acme").await, Ok(()));
    ada.call("POST", "/user/logout", json!({})).await.is(204);
    assert_eq!(judged(&api, &adas, "db.acme").await, Err(Denial::LoginEnded));

    api.ask("DELETE", "/users/vera").await.is(204);
    assert_eq!(judged(&api, &veras, "ssh.acme").await, Err(Denial::LoginEnded));
    Person::new(&api, "vera", "member").await.connect("ssh.acme").await.is(403);
}

#[tokio::test]
async fn no_slip_in_a_grant_widens_it() {
    let api = fleet().await;
    for (spec, words) in [
        ("users: [vera], role: viewer, until: ", &["until", "empty"][..]),
        ("users: [vera], role: viewer, until: \"\"", &["until"]),
        ("users: [vera], role: viewer, until: 2027-03-01", &["until", "zone"]),
        ("users: [vera], role: viewer, untill: 2027-03-01T00:00:00Z", &["until"]),
        ("users: [vera], role: viewer, tenant: \"\"", &["tenant", "empty"]),
        ("users: [vera], role: viewer, tenant: acmee", &["acme"]),
        ("users: [vera], role: owner", &["viewer, admin"]),
        ("users: [\"*\"], role: viewer", &["users[0]"]),
        ("users: [vera], connect: {services: [ssh.acme]}", &["tenant: acme"]),
        ("users: [vera], connect: {tags: [\"*\"]}", &["services"]),
    ] {
        api.apply(&yaml(&format!("Grant slip | {spec}"))).await.refuses(400, words);
    }
    let ended =
        "Grant old | tenant: \"*\", users: [milo], role: admin, until: 2020-01-01T00:00:00Z";
    assert!(api.apply(&yaml(ended)).await.is(200)["warnings"].to_string().contains("has passed"));
    let milo = Person::new(&api, "milo", "member").await;
    milo.ask("/services").await.is(403);
    milo.connect("ssh.acme").await.refuses(403, &["old ended at 2020"]);

    api.apply(&yaml(&ended.replace("2020", "2220"))).await.is(200);
    milo.ask("/users").await.is(200);
    assert_eq!(judged(&api, &certified(milo.connect("db.acme").await), "db.acme").await, Ok(()));
    let exported = api.get("/export?kind=Grant").await;
    let again = api.apply(exported.as_str().unwrap()).await.is(200);
    assert_eq!(crate::harness::each(&again["changes"], "action"), ["unchanged"; 2]);
}

#[tokio::test]
async fn a_bare_name_deletes_a_grant_only_while_it_is_the_only_one() {
    let api = fleet().await;
    api.apply(&yaml("Grant support | tenant: \"*\", users: [otto], role: viewer")).await.is(200);
    api.ask("DELETE", "/grants/support").await.refuses(409, &["--tenant"]);
    api.ask("DELETE", "/grants/support?tenant=default").await.is(204);
    api.ask("DELETE", "/grants/support?tenant=default").await.is(404);
    api.ask("DELETE", "/grants/support").await.is(204);
}

#[tokio::test]
async fn one_users_logouts_take_few_places_in_the_hubs_plans_and_all_hold() {
    let api = fleet().await;
    let first =
        certified(api.call("POST", "/connect", json!({"service": "db.acme", "instance": 1})).await);
    let mut ended = Vec::new();
    for _ in 0..20 {
        let made = api.call("POST", "/tokens", json!({"role": "admin"})).await.is(201);
        ended.push(certified(
            Person { api: &api, token: made["token"].as_str().unwrap().into() }
                .connect("db.acme")
                .await,
        ));
        api.ask("DELETE", &format!("/tokens/{}", made["id"].as_str().unwrap())).await.is(204);
    }
    assert!(api.plan("hub").await.policy.people.withdrawn.len() <= 8);
    for person in ended.iter().chain([&first]) {
        assert_eq!(judged(&api, person, "db.acme").await, Err(Denial::LoginEnded));
    }
}
