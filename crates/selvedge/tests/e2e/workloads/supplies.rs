//! Images from a private registry, and secrets.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use selvedge_testkit::process::run;
use selvedge_testkit::{Result, ensure, retry, wait_until};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::engine::{CONTAINERS, NETWORKS, docker, inspect, labelled};
use super::plant::{Plant, document};

/// At any offset, the two kinds of base64 spell it differently.
const PASSWORD: &str = "open~~~sesame???";
/// `ops:` and the password.
const LOGIN: &str = "Basic b3BzOm9wZW5+fn5zZXNhbWU/Pz8=";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// Serves one image, of `layer`, under any name, to those who have the password.
fn serve_registry(address: SocketAddr, layer: &Path) -> Result<Runtime> {
    let mut blobs = BTreeMap::new();
    let mut add = |kind: &str, content: Vec<u8>| -> Result<Value> {
        let path = layer.with_file_name("blob");
        std::fs::write(&path, &content)?;
        let digest = format!("sha256:{}", &run(Command::new("sha256sum").arg(path))?[..64]);
        let kind = format!("application/vnd.oci.image.{kind}");
        let descriptor = json!({"mediaType": kind, "digest": digest, "size": content.len()});
        blobs.insert(digest, content);
        Ok(descriptor)
    };
    let layer = add("layer.v1.tar", std::fs::read(layer)?)?;
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {"Labels": {"test": address}},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = add("config.v1+json", config.to_string().into())?;
    let manifest =
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});

    let blobs = Arc::new(blobs);
    let answer = async move |uri: Uri, headers: HeaderMap| {
        if headers.get(header::AUTHORIZATION).is_none_or(|given| given != LOGIN) {
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"plant\"")];
            let errors = json!({"errors": [{"code": "UNAUTHORIZED", "message": "wrong password"}]});
            return (StatusCode::UNAUTHORIZED, challenge, axum::Json(errors)).into_response();
        }
        match uri.path().split_once("/blobs/") {
            Some((_, digest)) => {
                blobs.get(digest).cloned().ok_or(StatusCode::NOT_FOUND).into_response()
            }
            None => ([(header::CONTENT_TYPE, MANIFEST)], manifest.to_string()).into_response(),
        }
    };
    let runtime = Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind(address))?;
    runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await });
    Ok(runtime)
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn an_image_is_pulled_once_the_registrys_password_is_right() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    plant.add_node("plant", json!({}))?;
    let _registry = serve_registry(plant.registry, &plant.fleet.dir("busybox").join("image.tar"))?;
    let image = format!("{}/private", plant.registry);
    plant.engine.own_image(&image);
    let registry = |password: &str| {
        let spec = json!({"url": plant.registry, "private": true, "username": "ops", "password": password});
        plant.fleet.apply(&document("Registry", "works", &[], spec))
    };
    registry("close-sesame")?;
    let mut microservice = plant.microservice("private", "plant", "true", json!({}));
    microservice["images"] = json!({"registry": "works", "amd64": image, "arm64": image});
    plant.deploy(&[microservice], &[])?;
    let status = plant.wait_for_state("private", "FAILED")?.to_string();
    assert!(status.contains("wrong password"), "{status}");

    registry(PASSWORD)?;
    plant.container("private")?;
    assert!(!plant.fleet.process("plant").log().contains("sesame"));
    Ok(())
}

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_secret_changes_under_its_container_and_leaves_with_the_node() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    let node = plant.add_node("plant", json!({}))?;
    let secret = |recipe: &str| {
        document("Secret", "recipe", &[], json!({"type": "Opaque", "data": {"recipe": recipe}}))
    };
    let mount = document("VolumeMount", "recipe", &[], json!({"secretName": "recipe"}));
    plant.fleet.apply(&(secret("salt") + &mount))?;
    let container = json!({"runAsUser": "1234", "volumes": [{
        "hostDestination": "recipe", "containerDestination": "/secret", "accessMode": "ro",
        "type": "volumeMount",
    }]});
    plant.deploy(&[plant.microservice("cook", "plant", "true", container)], &[])?;
    let cook = plant.container("cook")?;
    let read = || docker(&["exec", &cook, "cat", "/secret/recipe"]);
    assert_eq!(read()?, "salt");
    assert_eq!(inspect(&cook, "{{.Config.User}}")?, "1234");

    plant.fleet.apply(&secret("pepper"))?;
    retry("the new secret", || {
        ensure!(read()? == "pepper");
        Ok(())
    })?;

    let stopped = json!({"isActivated": false});
    plant.fleet.apply(&document("Application", "orders", &[], stopped))?;
    plant.wait_for_state("cook", "STOPPED")?;
    wait_until("it to stop", || {
        inspect(&cook, "{{.State.Running}}").is_ok_and(|is| is == "false")
    })?;

    plant.fleet.cli(&["delete", "agent", "plant", "--cascade"])?.ok()?;
    plant.fleet.process("plant").wait()?;
    assert!(labelled(CONTAINERS, &node)?.is_empty() && labelled(NETWORKS, &node)?.is_empty());
    assert!(!plant.fleet.dir("plant").join("workloads").exists());
    Ok(())
}
