//! What else a container asks of its engine, and which engine that is.

use std::os::unix::fs::symlink;

use selvedge_testkit::{Context, Result, ensure, retry};
use serde_json::json;

use super::engine::{self, docker, inspect};
use super::plant::{Plant, document};

#[test]
#[ignore = "needs root, Docker, nftables and busybox-static"]
fn a_container_from_a_template_has_its_options_and_its_config_map() -> Result<()> {
    let mut plant = Plant::start("edgelet")?;
    let socket = plant.fleet.dir("busybox").join("engine.sock");
    symlink(engine::url().strip_prefix("unix://").context("the engine has a socket")?, &socket)?;
    let (url, host) = (format!("unix://{}", socket.display()), plant.fleet.ip("plant").to_string());
    plant.fleet.apply(&document("Agent", "plant", &[], json!({"host": host})))?;
    plant.join("plant", &host, &[("DOCKER_HOST", &url)])?;

    let settings = |rate: &str| {
        document("ConfigMap", "settings", &[], json!({"data": {"unit": "mm", "rate": rate}}))
    };
    let container = json!({
        "runtime": "io.containerd.runc.v2", "ipcMode": "shareable", "pidMode": "host",
        "cpuSetCpus": "0", "shmSize": 32, "workingDir": "/bin",
        "devices": [{"hostPath": "/dev/null", "containerPath": "/dev/sink", "permissions": "r"}],
        "env": [{"key": "UNIT", "valueFromConfigMap": "settings/unit"}],
        "volumes": [{"hostDestination": "files", "containerDestination": "/f", "type": "volumeMount"}],
    });
    let microservices = [
        plant.microservice("eye", "{{ node }}", "true", container),
        plant.microservice(
            "gpu",
            "{{ node }}",
            "true",
            json!({"cdiDevices": ["example.com/gpu=0"]}),
        ),
    ];
    let (template, variables) = (json!({"microservices": microservices}), json!({"node": "plant"}));
    let documents = [
        settings("1"),
        document("VolumeMount", "files", &[], json!({"configMapName": "settings"})),
        document("ApplicationTemplate", "line", &[], json!({"application": template})),
        document(
            "Application",
            "orders",
            &[],
            json!({"template": {"name": "line", "variables": variables}}),
        ),
    ];
    // Without waiting, since the one with the GPU cannot start.
    plant.fleet.cli_with_input(&["apply", "-f", "-"], &documents.concat())?.ok()?;

    let eye = plant.container("eye")?;
    assert_eq!(plant.fleet.get("agent", "plant")?["live"]["engine"]["url"], url);
    let options = "{{with .HostConfig}}{{.Runtime}} {{.IpcMode}} {{.PidMode}} {{.CpusetCpus}} \
                   {{.ShmSize}} {{.Devices}}{{end}}";
    let expected = "io.containerd.runc.v2 shareable host 0 33554432 [{/dev/null /dev/sink r}]";
    assert_eq!(inspect(&eye, options)?, expected);
    let read = || docker(&["exec", &eye, "sh", "-c", "echo $PWD $UNIT; cat /dev/sink /f/rate"]);
    assert_eq!(read()?, "/bin mm\n1");
    plant.fleet.cli_with_input(&["apply", "-f", "-"], &settings("2"))?.ok()?;
    retry("the new file", || {
        ensure!(read()? == "/bin mm\n2");
        Ok(())
    })?;

    // No machine has this device, so the engine must have been asked for it.
    let status = plant.wait_for_state("gpu", "FAILED")?["error"].to_string();
    assert!(status.to_lowercase().contains("cdi"), "{status}");
    Ok(())
}
