//! Sets, pruning, and what a dry run shows of a change.

use serde_json::{Value, json};

use crate::harness::{Api, Reply, each, files};
use crate::roles::{Person, holds_a_secret, yaml};

const KEPT: &str = "Secret kept | data: {pin: canary}";
const SHOP: &str = "Application shop | microservices: [{name: till, agent: {name: a}, \
                    images: {auto: till}, container: {env: [{key: PIN, value: canary}]}}]";

fn body(lines: &str, mut flags: Value) -> Value {
    flags["files"] = files(&yaml(lines))["files"].take();
    flags
}

async fn apply(api: &Api, lines: &str, flags: Value) -> Reply {
    api.call("POST", "/apply", body(lines, flags)).await
}

async fn prune(api: &Api, set: &str, lines: &str) -> Reply {
    apply(api, lines, json!({"set": set, "prune": true})).await
}

fn deleted(reply: Reply) -> Vec<String> {
    let changes = reply.is(200)["changes"].take();
    let gone = changes.as_array().unwrap().iter().filter(|it| it["action"] == "deleted");
    gone.map(|it| it["name"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn pruning_deletes_the_members_that_the_files_lack_and_nothing_else() {
    let mut api = Api::with_fleet().await;
    let all = format!(
        "{KEPT}\n{SHOP}\nAgent mill | host: mill\nCertificate leaf | hosts: leaf.example
        Service web | type: agent, resource: mill, targetPort: 80
        Secret again | data: {{}}\nCatalogItem Router | auto: router"
    );
    prune(&api, "one", &all).await.is(200);
    prune(&api, "two", "Secret other | data: {}").await.is(200);
    // This is another object, which has only the name of a member.
    api.ask("DELETE", "/secrets/again").await.is(200);
    apply(&api, "Secret again | data: {}", json!({})).await.is(200);
    api.restart().await;

    let unpruned = apply(&api, KEPT, json!({"set": "one"})).await;
    assert!(unpruned.body["warnings"].to_string().contains("--prune"));
    assert_eq!(deleted(unpruned), [""; 0]);
    let expected = ["web", "shop/till", "shop", "mill", "leaf"];
    let trial = apply(&api, KEPT, json!({"set": "one", "prune": true, "dryRun": true})).await;
    assert_eq!(deleted(trial), expected);
    assert_eq!(deleted(prune(&api, "one", KEPT).await), expected);
    assert_eq!(deleted(prune(&api, "one", KEPT).await), [""; 0]);
    for path in ["/secrets/kept", "/secrets/other", "/secrets/again", "/iofog/a"] {
        api.get(path).await;
    }
}

#[tokio::test]
async fn a_slip_deletes_nothing_and_takes_nothing_from_another_set() {
    let api = Api::with_fleet().await;
    let own = format!("{KEPT}\nAgent mill | host: mill\nApplication app | description: shared");
    prune(&api, "one", &own).await.is(200);
    let web = "Service web | type: agent, resource: mill, targetPort: 80";
    let part = "Microservice app/part | agent: {name: a}, images: {auto: part}";
    prune(&api, "two", &format!("{web}\n{part}")).await.is(200);
    let before = api.get("/audit").await;

    let without = |word| Vec::from_iter(own.lines().filter(|it| !it.contains(word))).join("\n");
    prune(&api, "one", &without("mill"))
        .await
        .refuses(409, &["would also delete", "web", "all of the set's files"]);
    prune(&api, "one", &without("app")).await.refuses(409, &["app/part", "set two"]);
    let emptied = own.replace("description: shared", "microservices: []");
    prune(&api, "one", &emptied).await.refuses(409, &["app/part", "set two"]);
    let orphan = format!("{}\n{}", without("app"), part.replace("app/part", "app/new"));
    assert!(prune(&api, "one", &orphan).await.status >= 400);
    prune(&api, "oen", &own).await.refuses(409, &["set one", "--adopt"]);
    prune(&api, "one", "Route ignored | from: a").await.refuses(400, &["declare nothing"]);
    prune(&api, "", KEPT).await.refuses(400, &["set"]);
    apply(&api, KEPT, json!({"prune": true})).await.refuses(400, &["set"]);
    apply(&api, KEPT, json!({"diff": true})).await.refuses(400, &["dryRun"]);
    api.call("POST", "/delete", body(KEPT, json!({"set": "one"}))).await.is(400);
    assert_eq!(api.get("/audit").await, before);

    let moved = apply(&api, KEPT, json!({"set": "three", "adopt": true})).await.is(200);
    assert_eq!(each(&moved["changes"], "action"), ["updated"]);
    assert!(api.get("/audit?limit=1").await.to_string().contains("Secret/kept put in set three"));
    assert_eq!(deleted(prune(&api, "one", &without("kept")).await), [""; 0]);
}

#[tokio::test]
async fn a_member_whose_document_fails_is_not_said_to_be_missing() {
    let api = Api::with_fleet().await;
    let files = |node| {
        format!(
            "Certificate leaf | hosts: leaf.example\nAgent mill | host: mill
            Service web | type: agent, resource: {node}, targetPort: 80"
        )
    };
    prune(&api, "one", &files("mill")).await.is(200);
    let refusal = prune(&api, "one", &files("mil")).await.refuses(400, &["did you mean `mill`"]);
    assert!(!refusal.to_string().contains("do not hold"), "{refusal}");
}

#[tokio::test]
async fn each_tenant_has_sets_of_its_own() {
    let api = Api::with_fleet().await;
    let operators = "TFRTenant acme | extraAllowedNamespaces: []
        Grant admins | tenant: acme, users: [ada], role: admin
        Agent mill | host: mill, tenant: acme
        Agent office | host: office";
    prune(&api, "prod", operators).await.is(200);
    let ada = Person::new(&api, "ada", "member").await;
    let as_ada = async |lines: &str, tenant: Option<&str>| {
        let mut flags = json!({"set": "prod", "prune": true});
        tenant.into_iter().for_each(|it| flags["tenant"] = it.into());
        ada.call("POST", "/apply", body(lines, flags)).await
    };
    let [first, second] =
        ["first", "second"].map(|it| format!("Secret {it} | tenant: acme, data: {{}}"));
    as_ada(&first, None).await.refuses(403, &["--tenant"]);
    // Entering a set is stored, though the object does not change.
    ada.apply(&yaml(&first)).await.is(200);
    assert_eq!(deleted(as_ada(&first, Some("acme")).await), [""; 0]);
    assert_eq!(deleted(prune(&api, "prod", operators).await), [""; 0]);
    let with_tenant = format!("{second}\nTFRTenant acme | extraAllowedNamespaces: []");
    assert_eq!(deleted(as_ada(&with_tenant, Some("acme")).await), ["first@acme"]);
    assert_eq!(deleted(as_ada(&second, Some("acme")).await), [""; 0]);
    let foreign = as_ada("Agent office | host: office", Some("acme")).await.is(409);
    assert!(!foreign.to_string().contains("prod"), "{foreign}");
}

#[tokio::test]
async fn a_diff_shows_that_a_secret_changed_and_a_viewer_no_more_than_a_viewer_sees() {
    let api = Api::with_fleet().await;
    let stored = format!(
        "{SHOP}\nSecret db | data: {{same: canary-1, pin: canary-2, old: canary-3}}
        Registry own | url: images.example, username: shop, password: canary-4"
    );
    prune(&api, "one", &stored).await.is(200);
    let (before, flags) = (
        api.get("/audit").await,
        json!({"set": "one", "prune": true, "dryRun": true, "diff": true}),
    );
    assert_eq!(apply(&api, &stored, flags.clone()).await.is(200).get("differences"), None);

    let changed = stored.replace("-2", "-5").replace("old", "new").replace("-4", "-6");
    let answer = apply(&api, &changed, flags.clone()).await.is(200);
    assert!(!holds_a_secret(&answer), "{answer}");
    assert_eq!(each(&answer["differences"], "name"), ["db", "own"]);
    for (side, key) in [("before", "old"), ("after", "new")] {
        let texts = each(&answer["differences"], side).concat().replace(['"', '\''], "");
        for line in [
            format!("pin: *** ({side})"),
            format!("password: *** ({side})"),
            "same: ***".into(),
            format!("{key}: ***"),
        ] {
            assert!(texts.contains(&format!("{line}\n")), "{line}: {texts}");
        }
    }
    assert_eq!(api.get("/audit").await, before);

    let (vera, plain) = (Person::new(&api, "vera", "viewer").await, "Agent mill | host: mill");
    assert!(holds_a_secret(&apply(&api, plain, flags.clone()).await.is(200)));
    let answer = vera.call("POST", "/apply", body(plain, flags)).await.is(200);
    assert!(each(&answer["differences"], "name").contains(&"shop/till"));
    assert!(!holds_a_secret(&answer), "{answer}");
}

#[tokio::test]
async fn an_application_is_not_pruned_from_under_a_microservice_of_no_set() {
    let api = Api::with_fleet().await;
    prune(&api, "one", &format!("{KEPT}\n{SHOP}")).await.is(200);
    let extra = "Microservice shop/extra | agent: {name: a}, images: {auto: extra}";
    apply(&api, extra, json!({})).await.is(200);
    prune(&api, "one", KEPT).await.refuses(409, &["shop/extra", "in no set"]);
}
