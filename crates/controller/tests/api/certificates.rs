//! Users' authorities and certificates, and a fabric under its owner's authority.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use selvedge_pki::{Authority, CertificateInfo, Validity};
use serde_json::{Value, json};

use crate::harness::{Api, FLEET, credentials, each, has};

fn secret(name: &str, certificate: &str, key: &str) -> Value {
    json!({"name": name, "type": "tls", "data": {"tls.crt": certificate, "tls.key": key}})
}

fn info(pem: &str) -> CertificateInfo {
    CertificateInfo::from_pem(pem).unwrap()
}

#[tokio::test]
async fn a_fabric_takes_its_owners_authority_only_before_the_first_agent() {
    let api = Api::start().await;
    let leaf = credentials();
    api.call("POST", "/secrets", secret("router-site-ca", &leaf.certificate, &leaf.key))
        .await
        .refuses(400, &["CA:TRUE"]);

    let validity = Validity::starting(SystemTime::now(), Duration::from_secs(3600));
    let file = |authority: &Authority| {
        let both = format!("{}{}", authority.certificate_pem(), authority.key_pem());
        let data = json!({"tls.crt": both, "tls.key": authority.key_pem()});
        format!(
            "{FLEET}---\nkind: Secret\nmetadata: {{name: router-site-ca}}\nspec: {{type: tls}}\ndata: {data}\n"
        )
    };
    let [own, late] = ["own", "late"].map(|name| Authority::generate(name, validity).unwrap());
    api.apply(&file(&own)).await.is(200);
    let trusted = api.plan("a").await.credentials["router-site-server-a"].ca.clone();
    assert_eq!(info(&trusted), info(own.certificate_pem()));
    assert!(!trusted.contains("PRIVATE KEY"));
    assert_eq!(api.get("/secrets/router-site-ca").await["data"]["tls.key"], Value::Null);
    assert_eq!(each(&api.apply(&file(&own)).await.is(200)["changes"], "action"), ["unchanged"; 4]);
    api.apply(&file(&late)).await.refuses(400, &["before its first agent"]);
    api.ask("DELETE", "/certificates/ca/router-site-ca").await.is(409);
}

pub fn openssl(directory: &Path, arguments: &str) {
    let output =
        Command::new("openssl").current_dir(directory).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn openssl_accepts_what_is_issued_under_its_rsa_and_ec_authorities() {
    for (make_key, subject, is_usable) in [
        ("genrsa -traditional -out ca.key 2048", "/C=DE/O=Acme/CN=Acme", true),
        ("genrsa -out ca.key 3072", "/CN=Acme", true),
        ("ecparam -name secp384r1 -genkey -out ca.key", "/CN=Acme", true),
        ("genrsa -out ca.key 2048", "/DC=org/DC=acme/CN=Acme", false),
    ] {
        let (api, directory) = (Api::start().await, tempfile::tempdir().unwrap());
        let directory = directory.path();
        openssl(directory, make_key);
        openssl(directory, &format!("req -x509 -key ca.key -out ca.crt -days 2 -subj {subject}"));
        let [certificate, key] =
            ["ca.crt", "ca.key"].map(|file| std::fs::read_to_string(directory.join(file)).unwrap());
        let stored =
            api.call("POST", "/secrets", secret("router-site-ca", &certificate, &key)).await;
        if !is_usable {
            stored.refuses(400, &["repeats an attribute"]);
            continue;
        }
        stored.is(201);
        let direct =
            json!({"name": "router-site-ca", "type": "direct", "secretName": "router-site-ca"});
        has(
            &api.call("POST", "/certificates/ca", direct).await.is(201),
            json!({"subject": "Acme", "type": "direct"}),
        );
        api.apply(FLEET).await.is(200);
        let leaf = &api.plan("hub").await.credentials["router-site-server-hub"].certificate;
        std::fs::write(directory.join("hub.crt"), leaf).unwrap();
        openssl(
            directory,
            "verify -CAfile ca.crt -purpose sslserver -verify_hostname hub.example hub.crt",
        );
    }
}

#[tokio::test]
async fn a_users_certificate_lives_from_issue_to_delete() {
    let mut api = Api::start().await;
    let authority =
        json!({"name": "shop-ca", "type": "self-signed", "subject": "Shop", "expiration": 24});
    api.call("POST", "/certificates/ca", authority.clone()).await.is(201);
    api.call("POST", "/certificates/ca", authority).await.is(409);
    let order = |ca| json!({"name": "shop", "hosts": "*.shop.example, 192.0.2.9", "expiration": 1, "ca": {"type": "direct", "secretName": ca}});
    for absent in ["ghost", "controller-api-ca"] {
        api.call("POST", "/certificates", order(absent)).await.is(404);
    }
    let issued = api.call("POST", "/certificates", order("shop-ca")).await.is(201);
    has(&issued, json!({"hosts": "*.shop.example,192.0.2.9", "ca_name": "shop-ca"}));
    assert_eq!(
        each(&api.get("/certificates/expiring?days=40").await["certificates"], "name"),
        ["shop"]
    );

    api.restart().await;
    let before = api.get("/certificates/shop").await;
    has(&api.ask("POST", "/certificates/shop/renew").await.is(200), json!({"renewed": true}));
    assert_ne!(
        api.get("/certificates/shop").await["data"]["privateKey"],
        before["data"]["privateKey"]
    );
    api.ask("DELETE", "/secrets/shop").await.is(409);
    api.ask("DELETE", "/certificates/ca/shop-ca").await.is(409);
    api.ask("DELETE", "/certificates/shop").await.is(200);
    api.ask("DELETE", "/certificates/ca/shop-ca").await.is(200);
    assert_eq!(api.get("/secrets").await["secrets"], json!([]));

    let yaml = "kind: Certificate\nmetadata: {name: lone}\nspec: {hosts: lone.example}\n";
    api.upload("POST", "/certificates/yaml", "certificate", yaml).await.is(201);
    assert_eq!(each(&api.apply(yaml).await.is(200)["changes"], "action"), ["unchanged"]);
}

#[tokio::test]
async fn renewing_a_nodes_certificate_reaches_its_plan_and_keeps_the_keys_that_routers_list() {
    let api = Api::with_fleet().await;
    for (name, keeps_key) in [
        ("router-site-server-a", true),
        ("router-local-agent-a", true),
        ("router-local-server-a", false),
    ] {
        let before = api.plan("a").await;
        api.ask("POST", &format!("/certificates/{name}/renew")).await.is(200);
        let after = api.plan("a").await;
        assert!(after.version > before.version);
        assert_ne!(after.credentials[name].certificate, before.credentials[name].certificate);
        assert_eq!(after.credentials[name].key == before.credentials[name].key, keeps_key);
    }
}
