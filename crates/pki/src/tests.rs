use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use selvedge_model::ids::NodeId;

use super::*;

const NOW: Duration = Duration::from_secs(1_800_000_000);

fn hour() -> Validity {
    Validity::starting(UNIX_EPOCH + NOW, Duration::from_secs(3600))
}

fn request<'a>(node: Option<&'a NodeId>, hosts: &'a [String]) -> Request<'a> {
    Request { common_name: "leaf", node, hosts, validity: hour() }
}

#[test]
fn tls_accepts_a_leaf_for_each_host_in_both_roles_on_a_slow_clock() {
    let made = Authority::generate("ca", hour()).unwrap();
    let authority = Authority::from_pem(made.certificate_pem(), &made.key_pem()).unwrap();
    let hosts = ["2001:db8::1", "192.0.2.1", "hub.example"].map(String::from);
    let leaf = authority.issue(request(None, &hosts)).unwrap();
    let der = first_certificate(&leaf.certificate).unwrap();
    assert_eq!(CertificateInfo::from_der(&der).unwrap().hosts, hosts);

    let mut roots = RootCertStore::empty();
    roots.add(first_certificate(&leaf.ca).unwrap()).unwrap();
    let roots = Arc::new(roots);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let early = UnixTime::since_unix_epoch(NOW - Duration::from_secs(600));
    let server = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
        .build()
        .unwrap();
    let accepts = |host: &str| {
        let name = ServerName::try_from(host).unwrap();
        server.verify_server_cert(&der, &[], &name, &[], early).is_ok()
    };
    assert!(hosts.iter().all(|host| accepts(host)));
    assert!(!accepts("other.example"));
    let client = WebPkiClientVerifier::builder_with_provider(roots, provider).build().unwrap();
    client.verify_client_cert(&der, &[], early).unwrap();
}

#[test]
fn a_reissue_keeps_the_identity_and_changes_the_serial() {
    let authority = Authority::generate("ca", hour()).unwrap();
    for id in ["6f1f7c0e-5f0b-4c53-9d0e-0c3d1b7a9e11", "hand-made"] {
        let node = NodeId::from(id);
        let first = authority.issue(request(Some(&node), &[])).unwrap();
        let again = authority.reissue(request(Some(&node), &["new".into()]), &first.key).unwrap();
        let fresh = authority.issue(request(Some(&node), &[])).unwrap();
        let [first, again, fresh] =
            [first, again, fresh].map(|leaf| CertificateInfo::from_pem(&leaf.certificate).unwrap());
        assert_eq!(first.identity.node, Some(node));
        assert_eq!(first.identity, again.identity);
        assert_ne!(first.serial, again.serial);
        assert_ne!(first.identity.key, fresh.identity.key);
    }
}

#[test]
fn new_keys_are_p256() {
    let authority = Authority::generate("ca", hour()).unwrap();
    for pem in [authority.key_pem(), authority.issue(request(None, &[])).unwrap().key] {
        let key = rcgen::KeyPair::from_pem(&pem).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}

#[test]
fn bad_material_is_refused() {
    let authority = Authority::generate("ca", hour()).unwrap();
    let leaf = authority.issue(request(None, &[])).unwrap();
    assert!(matches!(Authority::from_pem(&leaf.certificate, &leaf.key), Err(Error::NotAuthority)));
    assert!(matches!(Authority::from_pem(&leaf.ca, &leaf.key), Err(Error::KeyMismatch)));
    assert!(matches!(check_pair(&leaf.certificate, "junk"), Err(Error::Key(_))));
    assert!(matches!(identify(b"junk"), Err(Error::Certificate(_))));
    assert!(matches!(authority.issue(request(None, &["bücher".into()])), Err(Error::Name(_))));
}
