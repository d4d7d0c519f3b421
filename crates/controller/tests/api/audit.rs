//! The record of who changed what.

use serde_json::{Value, json};

use crate::access::log_in;
use crate::harness::{Api, FLEET, WEB, each, files, has, send};
use crate::roles::{PASSWORD, add_user};

async fn latest(api: &Api) -> Value {
    api.get("/audit?limit=1").await["entries"][0].take()
}

#[tokio::test]
async fn each_change_is_recorded_with_its_author_and_without_its_values() {
    let mut api = Api::with_fleet().await;
    let own_token = &api.get("/tokens").await["tokens"][0]["id"];
    has(&latest(&api).await, json!({"user": "admin", "token": own_token, "action": "POST /apply"}));

    add_user(&api, "ada", "admin").await;
    let session = log_in(&api, "ada", PASSWORD).await.is(200)["accessToken"].take();
    let yaml = format!("{WEB}---\nkind: Secret\nmetadata: {{name: db}}\ndata: {{pin: sesame}}\n");
    let request = api.anonymous("POST", "/apply").bearer_auth(session.as_str().unwrap());
    send(request.header("x-forwarded-for", "192.0.2.7").json(&files(&yaml))).await.is(200);
    let applied = latest(&api).await;
    let objects = ["Secret/db created", "Service/web created"];
    has(&applied, json!({"user": "ada", "source": "127.0.0.1", "objects": objects}));

    // What stores nothing is not recorded.
    api.apply(&yaml).await.is(200);
    api.ask("DELETE", "/services/ghost").await.is(404);
    let mut dry_run = files(&yaml);
    dry_run["dryRun"] = true.into();
    api.call("POST", "/delete", dry_run).await.is(200);
    assert_eq!(latest(&api).await, applied);

    let node = api.join("b").await;
    has(&latest(&api).await, json!({"agent": "b", "action": "POST /agent/provision"}));
    node.call(&api, "POST", "/deprovision", json!({})).await.is(204);
    has(&latest(&api).await, json!({"agent": "b", "objects": ["Agent/b left"]}));
    api.ask("POST", "/iofog/b/revoke").await.is(200);
    api.ask("DELETE", "/iofog/b").await;

    api.ask("POST", "/backup").await.is(200);
    has(&latest(&api).await, json!({"user": "admin", "objects": ["Backup taken"]}));

    api.restart().await;
    let of_b = api.get("/audit?object=agent/b").await;
    let lines = of_b["entries"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|entry| entry["objects"].as_array().unwrap());
    let verbs: Vec<_> = lines.filter_map(|line| line.as_str()?.strip_prefix("Agent/b ")).collect();
    assert_eq!(verbs, ["deleted", "revoked", "left", "joined", "invited", "created"]);
    assert_eq!(each(&api.get("/audit?user=ada").await["entries"], "action"), ["POST /apply"]);
    let all = api.get("/audit").await.to_string();
    assert!(!all.contains("sesame") && !all.contains(PASSWORD), "{all}");
}

#[tokio::test]
async fn an_entry_names_some_objects_of_a_large_change_and_counts_the_rest() {
    let api = Api::with_fleet().await;
    let services: Vec<_> =
        (0..30).map(|n| WEB.replace("name: web", &format!("name: web-{n}"))).collect();
    api.apply(&format!("{FLEET}---{}", services.join("---"))).await.is(200);
    let entry = latest(&api).await;
    assert_eq!((entry["objects"].as_array().unwrap().len(), &entry["more"]), (20, &json!(10)));
    assert!(!entry.to_string().contains("web-9"));
    assert_eq!(api.get("/audit?object=Service/web-9").await["entries"][0], entry);
}
