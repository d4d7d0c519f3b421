//! Rolling authorities over, judged by TLS libraries and not by the controller's own word.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use selvedge_controller::Tls;
use selvedge_model::node_plan::Credentials;
use selvedge_pki::{Authority, Request, Validity};
use serde_json::{Value, json};

use crate::certificates::openssl;
use crate::harness::{Api, each, eventually, has, send};
use crate::listener::shown_chain;

const SITE: &str = "/authorities/router-site-ca";

fn ders(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect()
}

fn accepts(judge: &Credentials, peer: &Credentials) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(ders(&judge.ca));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    let chain = ders(&peer.certificate);
    verifier.build().unwrap().verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok()
}

async fn site(api: &Api, agent: &str) -> Credentials {
    api.plan(agent).await.credentials.remove(&format!("router-site-server-{agent}")).unwrap()
}

/// Returns the hub's credentials once they rest on the new root.
async fn roll(api: &Api, body: Value) -> Credentials {
    let before = site(api, "hub").await;
    api.call("POST", &format!("{SITE}/roll"), body).await.is(200);
    eventually(async || site(api, "hub").await.ca != before.ca).await;
    site(api, "hub").await
}

async fn waiting_for(api: &Api) -> Value {
    let mut all = api.get("/authorities").await;
    let all = all["authorities"].as_array_mut().unwrap();
    all.iter_mut().find(|one| one["name"] == "router-site-ca").unwrap()["previous"]["waitingFor"]
        .take()
}

#[tokio::test]
async fn old_and_new_accept_each_other_until_the_old_root_is_retired() {
    let mut api = Api::with_fleet().await;
    let (old, a, b) = (site(&api, "hub").await, api.join("a").await, api.join("b").await);
    let order = json!({"name": "mine", "ca": {"type": "direct", "secretName": "router-site-ca"}});
    api.call("POST", "/certificates", order).await.is(201);
    api.ask("POST", &format!("{SITE}/retire")).await.refuses(409, &["no previous root"]);

    let new = roll(&api, json!({})).await;
    assert!(accepts(&old, &new) && accepts(&new, &old) && old.key == new.key);
    api.ask("POST", &format!("{SITE}/roll")).await.refuses(409, &["under way"]);
    api.restart().await;
    assert_eq!(waiting_for(&api).await, json!(["a", "b"]));

    // Selvedge's agent reports its plan, and ioFog's acknowledges its changes.
    let applied = api.plan("a").await.version;
    a.call(&api, "PUT", "/live", json!({"applied": applied, "error": "disk full"})).await.is(204);
    let changes = b.get(&api, "/config/changes").await;
    b.call(&api, "PATCH", "/config/changes", json!({"lastUpdated": changes["lastUpdated"]})).await;
    api.ask("POST", &format!("{SITE}/retire")).await.refuses(409, &["router-site-ca: a\n"]);
    a.call(&api, "PUT", "/live", json!({"applied": applied})).await.is(204);
    assert_eq!(api.ask("POST", &format!("{SITE}/retire")).await.is(200)["previous"], Value::Null);

    let last = site(&api, "hub").await;
    assert!(accepts(&last, &new) && accepts(&new, &last) && !accepts(&last, &old));
    assert!(api.plan("a").await.version > applied);
    let roots = async |name| api.get(&format!("/secrets/{name}")).await["data"]["ca.crt"].take();
    eventually(async || roots("mine").await == roots("router-site-server-hub").await).await;
}

#[tokio::test]
async fn a_running_fabric_moves_to_its_owners_authority() {
    let api = Api::with_fleet().await;
    let validity = Validity::starting(SystemTime::now(), Duration::from_secs(3600));
    let [own, other] = ["own", "other"].map(|name| Authority::generate(name, validity).unwrap());
    let body =
        |key: &Authority| json!({"certificate": own.certificate_pem(), "key": key.key_pem()});
    api.call("POST", &format!("{SITE}/roll"), body(&other))
        .await
        .refuses(400, &["does not belong"]);

    let old = site(&api, "hub").await;
    assert!(accepts(&old, &roll(&api, body(&own)).await));
    let retired = api.ask("POST", &format!("{SITE}/retire")).await.is(200);
    has(&retired, json!({"imported": true}));
    assert_eq!(retired["rollsAt"], Value::Null);
    assert_eq!(ders(&site(&api, "a").await.ca), ders(own.certificate_pem()));
    api.ask("POST", "/certificates/router-site-ca/renew").await.refuses(400, &["your own"]);
    has(
        &api.ask("POST", "/certificates/default-router-local-ca/renew").await.is(200),
        json!({"renewed": true, "subject": "default-router-local-ca 2"}),
    );
}

#[tokio::test]
async fn a_root_or_an_api_certificate_that_nothing_renews_is_a_problem_before_it_ends() {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let validity = Validity::starting(SystemTime::now() - 360 * DAY, 365 * DAY);
    let own = Authority::generate("own", validity).unwrap();
    let request =
        Request { common_name: "api", node: None, hosts: &["127.0.0.1".into()], validity };
    let (served, directory) = (own.issue(request).unwrap(), tempfile::tempdir().unwrap());
    let (certificate, key) = (directory.path().join("crt"), directory.path().join("key"));
    std::fs::write(&certificate, served.certificate + &served.ca).unwrap();
    std::fs::write(&key, served.key).unwrap();
    let tls = Tls::Files { certificate, key, intermediate: None };
    let api = Api::start_with(|options| options.tls = tls).await;
    let data = json!({"tls.crt": own.certificate_pem(), "tls.key": own.key_pem()});
    let secret = json!({"name": "router-site-ca", "type": "tls", "data": data});
    api.call("POST", "/secrets", secret).await.is(201);
    api.apply("kind: Agent\nmetadata: {name: hub}\nspec: {host: hub.example}\n").await.is(200);

    let ending = async || {
        let answer = api.get("/problems").await;
        let messages = each(&answer["problems"], "message");
        let subjects = messages.iter().filter_map(|message| message.split_once(" ends at "));
        subjects.map(|(subject, _)| subject.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(ending().await, ["the authority router-site-ca", "the API's certificate"]);
    roll(&api, json!({})).await;
    assert_eq!(ending().await, ["the API's certificate"]);
}

#[tokio::test]
async fn a_client_with_the_apis_first_root_outlasts_four_rollovers() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let pins = async || {
        let reply = send(node.request(&api, "GET", "/config")).await;
        reply.headers["selvedge-authorities"].to_str().unwrap().to_owned()
    };
    let mut previous = pins().await;
    for _ in 0..4 {
        let rolled = api.ask("POST", "/authorities/controller-api-ca/roll").await.is(200);
        let root = rolled["fingerprint"].as_str().unwrap();
        eventually(async || pins().await == format!("{root} {previous}")).await;
        api.ask("POST", "/authorities/controller-api-ca/retire").await.is(200);
        let chain = shown_chain(&api, "localhost").await;
        assert_eq!(selvedge_pki::fingerprint(chain.last().unwrap()), root);
        previous = root.into();
    }
    eventually(async || pins().await == previous).await;
    let read = |file| std::fs::read_to_string(api.options.data_dir.join(file)).unwrap();
    let root = read("ca.crt");
    assert_eq!(selvedge_pki::fingerprint(&ders(&root)[0]), previous);
    assert!(read("admin.yaml").contains(root.lines().nth(1).unwrap()));
    let expiring = api.get("/certificates/expiring?days=400").await;
    assert!(each(&expiring["certificates"], "name").contains(&"controller-api"));
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn openssl_follows_the_bridge_to_a_root_that_it_made() {
    let (api, directory) = (Api::with_fleet().await, tempfile::tempdir().unwrap());
    let directory = directory.path();
    openssl(
        directory,
        "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -days 2 \
         -addext keyUsage=critical,keyCertSign -subj /C=DE/O=Acme/CN=Acme",
    );
    let read = |file| std::fs::read_to_string(directory.join(file)).unwrap();
    let old = site(&api, "hub").await;
    let new = roll(&api, json!({"certificate": read("ca.crt"), "key": read("ca.key")})).await;
    for (judge, peer) in [(&old, &new), (&new, &old), (&new, &new)] {
        std::fs::write(directory.join("roots"), &judge.ca).unwrap();
        std::fs::write(directory.join("peer"), &peer.certificate).unwrap();
        openssl(
            directory,
            "verify -x509_strict -CAfile roots -untrusted peer -purpose sslserver peer",
        );
    }

    api.ask("POST", "/authorities/controller-api-ca/roll").await.is(200);
    eventually(async || shown_chain(&api, "localhost").await.len() == 4).await;
    std::fs::write(directory.join("roots"), api.config.ca.as_ref().unwrap()).unwrap();
    let (directory, address) = (directory.to_owned(), api.address);
    let connect = format!("s_client -verify_return_error -CAfile roots -connect {address}");
    tokio::task::spawn_blocking(move || openssl(&directory, &connect)).await.unwrap();
}
