//! Config maps, a container's engine options, and the shapes that ioFog's files have.

use selvedge_model::documents::export;
use selvedge_model::error::{Error, ErrorKind};
use selvedge_model::kinds::{ConfigMap, Kind, VolumeMount};
use serde_json::{Value, json};

use crate::tenants::with_tenants;
use crate::{Controller, Outcome, assert_error, assert_has, assert_invalid, rows, warnings};

const SETTINGS: &str = "
kind: ConfigMap
metadata: {name: settings}
data: {unit: mm, release: 1.10, blank: ''}
---
kind: VolumeMount
metadata: {name: files}
spec: {configMapName: settings}
";

fn run(controller: &mut Controller, container: &str) -> Result<Outcome, Error> {
    controller.apply(&format!(
        "kind: Application\nmetadata: {{name: site}}\nspec:\n  microservices:\n    \
         - {{name: one, agent: a, images: {{auto: x}}, container: {{{container}}}}}"
    ))
}

fn container(controller: &Controller, key: &str) -> Value {
    json!(controller.fleet.microservices.get(key).unwrap().container)
}

#[track_caller]
fn assert_export_applies(controller: &mut Controller, kinds: &[Kind]) {
    let before = rows(&controller.fleet);
    let yaml = kinds.iter().map(|kind| export(&controller.fleet, *kind, None, None, &|_| true));
    let yaml: String = yaml.map(Result::unwrap).collect();
    controller.apply(&yaml).unwrap();
    assert_eq!(rows(&controller.fleet), before);
}

#[test]
fn a_config_map_keeps_what_is_used_of_it() {
    let mut controller = Controller::small();
    controller.apply(SETTINGS).unwrap();
    for (variable, part) in [
        ("valueFromConfigMap: setings/unit", "did you mean `settings`"),
        ("valueFromConfigMap: settings/units", "has no key \"units\""),
        ("valueFromConfigMap: settings", "CONFIGMAP/KEY"),
        ("valueFromConfigMap: settings/unit, value: a", "cannot stand beside"),
        ("valueFromConfigMap: settings/unit, valueFromSecret: a/b", "cannot stand beside"),
    ] {
        assert_invalid(run(&mut controller, &format!("env: [{{key: A, {variable}}}]")), part);
    }
    run(&mut controller, "env: [{key: A, valueFromConfigMap: settings/unit}]").unwrap();
    assert_eq!(controller.fleet.config_maps.get("settings").unwrap().data["release"], "1.10");
    assert_export_applies(
        &mut controller,
        &[Kind::ConfigMap, Kind::VolumeMount, Kind::Application],
    );

    assert_invalid(controller.apply(&SETTINGS.replace("unit: mm, ", "")), "has no key \"unit\"");
    assert_invalid(controller.apply(&SETTINGS.replace("blank", "../up")), "a file name");
    assert_invalid(controller.put::<ConfigMap>(json!({"name": "settings"})), "data: is required");
    assert_error(controller.remove(Kind::ConfigMap, "settings"), ErrorKind::Conflict, "used by");
    let both = json!({"name": "files", "configMapName": "settings", "secretName": "key"});
    assert_invalid(controller.put::<VolumeMount>(both), "either");

    controller.apply(&SETTINGS.replace("\ndata:", "\nspec: {immutable: true}\ndata:")).unwrap();
    controller.apply(SETTINGS).unwrap();
    assert_invalid(controller.apply(&SETTINGS.replace("mm", "cm")), "is immutable");
    assert_invalid(
        controller.apply(&SETTINGS.replace("\ndata:", "\nimmutable: false\ndata:")),
        "is immutable",
    );
}

#[test]
fn a_config_map_serves_only_its_own_tenant() {
    let mut controller = with_tenants();
    let from = |name: &str| format!("env: [{{key: A, valueFromConfigMap: {name}/unit}}]");
    controller.apply(SETTINGS).unwrap();
    assert_invalid(run(&mut controller, &from("settings")), "write `tenant: acme`");
    controller.reading.tenant = Some("globex".into());
    controller.apply(SETTINGS).unwrap();
    controller.reading.tenant = Some("acme".into());
    for name in ["settings", "settings@globex"] {
        assert_invalid(run(&mut controller, &from(name)), "no ConfigMap is named");
    }
    controller.apply(SETTINGS).unwrap();
    run(&mut controller, &from("settings")).unwrap();
}

#[test]
fn engine_options_are_checked_and_a_device_is_a_path_or_a_mapping() {
    let mut controller = Controller::small();
    let options = "runtime: nvidia, cdiDevices: ['nvidia.com/gpu=0:1'], ipcMode: Host, pidMode: '', \
                   devices: [/dev/a, {hostPath: /dev/b, containerPath: /dev/c, permissions: wr}]";
    run(&mut controller, options).unwrap();
    let devices = json!([
        {"hostPath": "/dev/a", "containerPath": "/dev/a", "permissions": "rwm"},
        {"hostPath": "/dev/b", "containerPath": "/dev/c", "permissions": "rw"},
    ]);
    let expected =
        json!({"devices": devices, "ipcMode": "host", "pidMode": null, "runtime": "nvidia"});
    assert_has(&container(&controller, "site/one"), expected);
    assert_export_applies(&mut controller, &[Kind::Application]);
    for (options, part) in [
        ("devices: [{hostPath: /dev/b, permisions: r}]", "permisions"),
        ("devices: [{hostPath: /dev/b, permissions: ''}]", "one or more of r, w and m"),
        ("devices: [{hostPath: /dev/b, permissions: }]", "devices[0].permissions"),
        ("devices: [{hostPath: /dev/b, permissions: ro}]", "one or more of r, w and m"),
        ("devices: [{hostPath: b}]", "not an absolute path"),
        ("cdiDevices: [gpu0]", "container.cdiDevices[0]: \"gpu0\" is not VENDOR/CLASS=NAME"),
        ("pidMode: 'container:other'", "is not one of host"),
        ("runtime: /bin/sh", "a runtime's name"),
        ("runtime: ", "is empty"),
        ("workingDir: data", "not an absolute path"),
    ] {
        assert_invalid(run(&mut controller, options), part);
    }
}

#[test]
fn the_shapes_of_iofogs_files_apply_and_kinds_without_a_use_are_skipped() {
    let skipped =
        "Knowledge MicroserviceTemplate Model OfflineImage RuntimeClass Role NatsUserRule";
    let skipped =
        skipped.split(' ').map(|kind| format!("kind: {kind}\nmetadata: {{name: a}}\nhandler: a"));
    let shapes = r#"kind: LocalAgent
metadata: {name: desk, namespace: works}
spec: {config: {arch: arm64, cpuLimit: 0, memoryLimit: 0, dockerUrl: ""}}
---
kind: Registry
metadata: {namespace: works}
spec: {url: "https://models.example", private: true, type: hf, password: token}
---
kind: CatalogItem
metadata: {name: scale}
spec: {x86: "", arm: "scale:1"}
---
kind: ConfigMap
metadata: {name: flags}
spec: {immutable: false, useVault: false}
data: {all: '{"night":true}'}
---
kind: Application
metadata: {name: yard}
spec: {name: yard, natsConfig: {natsAccess: false}}
---
kind: Microservice
metadata: {name: scale}
spec:
  application: {name: yard}
  agent: {name: desk}
  natsEnabled: false
  execStatus: {status: INACTIVE}
  container:
    catalogItem: {name: scale}
    extraHosts: [{name: Gate, address: 192.0.2.8, value: 192.0.2.8}]
---
kind: Microservice
metadata: {name: yard/count}
spec:
  template: {name: counter, variables: {lane: 2}}
  agent: {name: a}
  images: {registry: remote, amd64: count}
  container: {runtime: spin, platform: wasi/wasm}"#;
    let documents = skipped.chain(shapes.split("---\n").map(String::from));
    let yaml: String =
        documents.map(|it| format!("---\napiVersion: datasance.com/v3\n{it}\n")).collect();
    let mut controller = Controller::small();
    let said = warnings(&controller.apply(&yaml).unwrap());
    assert_eq!(said.iter().filter(|it| it.contains("is skipped")).count(), 7, "{said:#?}");
    assert_eq!(said.len(), 10, "a registry's type, the template and the platform: {said:#?}");
    assert_has(&controller.agent("desk"), json!({"host": "localhost", "cpuLimit": null}));
    let scale = controller.fleet.microservices.get("yard/scale").unwrap();
    assert_eq!(
        json!(controller.fleet.images_of(scale).0),
        json!([{"archId": 2, "containerImage": "scale:1"}])
    );

    let only_a_template = yaml.replace("  images: {registry: remote, amd64: count}\n", "");
    assert_invalid(controller.apply(&only_a_template), "has no MicroserviceTemplate");
}
