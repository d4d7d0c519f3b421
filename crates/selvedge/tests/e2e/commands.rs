//! The client commands, against a controller with no agents running.

use std::fs;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Fleet, Result};
use serde_json::json;

use crate::BIN;
use crate::sites::list;

fn declared(fleet: &Fleet) -> String {
    let service = fleet.service_yaml("web", "plant", (fleet.ip("plant"), 8080).into());
    [fleet.hub_yaml("hub"), fleet.edge_yaml("plant", &["web"]), service].concat()
}

fn apply_file(fleet: &Fleet, name: &str, content: impl AsRef<[u8]>) -> Result<Output> {
    let path = fleet.dir(name);
    fs::write(&path, content)?;
    fleet.cli(&["apply", "-f", &path.to_string_lossy()])
}

#[test]
fn bad_input_names_file_line_and_field_and_stores_nothing() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let service = |resource: &str, port: &str| {
        let head = "apiVersion: iofog.org/v3\nkind: Service\nmetadata:\n  name: web\nspec:\n";
        let hub = fleet.hub_yaml("hub");
        format!("{hub}{head}  type: agent\n  resource: {resource}\n  targetPort: {port}\n")
    };
    for (yaml, words) in [
        (service("hub", "70000"), ["fleet.yaml:13", "targetPort"]),
        (service("hub", "http"), ["fleet.yaml:13", "targetPort"]),
        (service("hbu", "80"), ["fleet.yaml:12", "resource"]),
        (service("hub", "80").replace("Service", "Servise"), ["fleet.yaml:7", "kind"]),
    ] {
        let refused = apply_file(&fleet, "fleet.yaml", yaml)?.refused(&words)?;
        assert_eq!(refused.stdout, "");
    }
    let utf16: Vec<u8> = "\u{feff}kind: Agent".encode_utf16().flat_map(u16::to_le_bytes).collect();
    apply_file(&fleet, "wide.yaml", utf16)?.refused(&["wide.yaml", "UTF-8"])?;
    fleet.cli(&["apply", "-f", "absent.yaml"])?.refused(&["absent.yaml"])?;
    assert_eq!(list(&fleet, "agents")?["fogs"], json!([]));
    Ok(())
}

#[test]
fn an_unknown_key_is_refused_with_the_nearest_known_one_unless_a_warning_is_asked_for() -> Result<()>
{
    let fleet = Fleet::start(BIN)?;
    let yaml = declared(&fleet).replace("targetHost", "targetHots");
    let words = ["stdin:14", "targetHots", "`targetHost`"];
    fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?.refused(&words)?;
    assert_eq!(list(&fleet, "agents")?["fogs"], json!([]));
    let said = fleet.cli_with_input(&["apply", "-f", "-", "--validate=warn"], &yaml)?.ok()?.stderr;
    assert!(said.starts_with("warning") && words.iter().all(|word| said.contains(word)), "{said}");
    Ok(())
}

#[test]
fn a_file_saved_on_windows_means_the_same() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    fleet.apply(&declared(&fleet))?;
    let saved = format!("\u{feff}{}", declared(&fleet).replace('\n', "\r\n"));
    let again = apply_file(&fleet, "my fleet.yaml", saved)?.ok()?;
    assert_eq!(again.stdout, "3 unchanged\n");
    assert_eq!(again.stderr, "");
    Ok(())
}

#[test]
fn a_directory_applies_in_sorted_order_and_a_dry_run_stores_nothing() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let dir = fleet.dir("site");
    fs::create_dir(&dir)?;
    let service = fleet.service_yaml("web", "alpha", (fleet.ip("alpha"), 80).into());
    fs::create_dir(dir.join("edges"))?;
    fs::write(dir.join("edges/00.yml"), fleet.edge_yaml("alpha", &[]))?;
    fs::write(dir.join("10.yaml"), service)?;
    fs::write(dir.join("20.yaml"), fleet.hub_yaml("omega"))?;
    fs::write(dir.join("._10.yaml"), [0xff, 0])?;
    fs::write(dir.join("README.md"), "# notes: [")?;
    let dir = dir.to_string_lossy();

    let trial = fleet.cli(&["deploy", "-f", &dir, "--dry-run"])?.ok()?.stdout;
    assert!(trial.contains("127.0.0.1:10024"), "{trial}");
    assert_eq!(list(&fleet, "services")?, json!([]));
    fleet.cli(&["deploy", "-f", &dir])?.ok()?;
    assert_eq!(fleet.get("AgentConfig", "omega")?["isSystem"], true);

    fleet.cli(&["delete", "-f", &dir, "--dry-run"])?.ok()?;
    fleet.get("service", "web")?;
    fleet.cli(&["delete", "-f", &dir])?.ok()?;
    fleet.cli(&["get", "service", "web"])?.refused(&["web"])?;
    assert_eq!(list(&fleet, "agents")?["fogs"], json!([]));
    Ok(())
}

#[test]
fn every_kind_can_be_listed_described_exported_applied_again_and_deleted() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
    fleet.cli(&["apply", "-f", &format!("{examples}/tenants.yaml")])?.ok()?;
    let objects = [
        ("TFRCluster", "main"),
        ("Service", "tfrobot-http.tenant-b"),
        ("Agent", "site-b"),
        ("TFRTenant", "tenant-b"),
    ];
    for (kind, name) in objects {
        for args in [&["get", kind][..], &["get", kind, name], &["describe", kind, name]] {
            assert!(fleet.cli(args)?.ok()?.stdout.contains(name), "{args:?}");
        }
        let yaml = fleet.cli(&["get", kind, "-o", "yaml"])?.ok()?.stdout;
        let again = fleet.apply(&yaml)?;
        assert_eq!(again.stdout, format!("{} unchanged\n", yaml.matches("\nkind: ").count()));
        assert!(!again.stderr.contains("warning"), "{again:?}");
    }
    fleet.cli(&["delete", "tenant", "tenant-b"])?.refused(&["site-b"])?;
    fleet.cli(&["delete", "service", "../iofog/site-b"])?.refused(&[])?;
    fleet.cli(&["delete", "agent", "site-a"])?.refused(&["tfrobot-http.tenant-a", "--cascade"])?;
    fleet.cli(&["delete", "agent", "site-a", "--cascade", "--dry-run"])?.ok()?;
    let with_agent = fleet.cli(&["delete", "agent", "site-a", "--cascade"])?.ok()?.stdout;
    assert!(with_agent.contains("Service/tfrobot-http.tenant-a deleted"), "{with_agent}");
    fleet.cli(&["delete", "service", "tf-robot-robot-1.tenant-b"])?.ok()?;
    for (kind, name) in objects {
        fleet.cli(&["delete", kind, name])?.ok()?;
        fleet.cli(&["get", kind, name])?.refused(&[name])?;
    }
    Ok(())
}

#[test]
fn a_tls_secret_is_stored_from_files_and_replaced() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    let dir = fleet.dir("pem");
    fleet.cli(&["export-router", "hub", "--dir", &dir.to_string_lossy()])?.ok()?;
    let store = |certificate: &str, key: &str| {
        let file = |profile, name| format!("{}/router-{profile}-server-hub/{name}", dir.display());
        let (certificate, key) = (file(certificate, "tls.crt"), file(key, "tls.key"));
        fleet.cli(&["secret", "front", "--cert", &certificate, "--key", &key])
    };
    assert_eq!(store("site", "site")?.ok()?.stdout, "Secret/front created\n");
    let first = fleet.get("secret", "front")?;
    store("site", "local")?.refused(&["key"])?;
    assert_eq!(store("local", "local")?.ok()?.stdout, "Secret/front updated\n");
    assert_ne!(fleet.get("secret", "front")?["data"], first["data"]);
    let described = fleet.cli(&["describe", "secret", "front"])?.ok()?.stdout;
    assert!(described.contains("tls.crt, tls.key") && described.len() < 200, "{described}");
    Ok(())
}

#[test]
fn login_needs_the_authority_and_the_password_and_then_lasts() -> Result<()> {
    let fleet =
        Fleet::start_with(BIN, &["--admin-username=ops", "--admin-password=open sesame 1"])?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    let elsewhere =
        |args: &[&str], input| Output::of(fleet.command(args).env_remove("SELVEDGE_CONFIG"), input);
    elsewhere(&["get", "agents"], "")?.refused(&["selvedge login"])?;

    let (url, ca) =
        (fleet.controller_address().to_string(), fleet.dir("controller").join("ca.crt"));
    let login = ["login", &url, "-u", "ops", "--password-stdin", "--ca", &ca.to_string_lossy()];
    elsewhere(&login[..5], "open sesame 1\n")?.refused(&["--ca"])?;
    elsewhere(&login, "wrong\n")?.refused(&["password"])?;
    elsewhere(&login, "open sesame 1\r\n")?.ok()?;
    assert!(elsewhere(&["get", "agents"], "")?.ok()?.stdout.contains("hub"));
    let kept = fs::read_to_string(fleet.dir("home").join(".config/selvedge/login.yaml"))?;
    assert!(!kept.contains("sesame"));

    fleet.kill_controller()?;
    elsewhere(&["get", "agents"], "")?.refused(&["cannot reach the controller", &url]).map(drop)
}

#[test]
fn the_yaml_in_the_guide_is_accepted_without_a_warning() -> Result<()> {
    let guide =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides/fleet.md"))?;
    let blocks = guide.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let yaml = blocks.collect::<Vec<_>>().join("---\n");
    let fleet = Fleet::start(BIN)?;
    let applied = apply_file(&fleet, "guide.yaml", yaml)?.ok()?;
    assert!(applied.stdout.contains("Agent/spare-hub created"), "{applied:?}");
    assert_eq!(applied.stderr, "");
    // This controller is on loopback, where the guide's machines could not reach it.
    assert!(fleet.cli(&["invite", "plant"])?.ok()?.stderr.contains("--public-url"));
    Ok(())
}

#[test]
fn workloads_are_listed_described_written_out_and_deleted() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let workloads = "---\nkind: CatalogItem\nmetadata: {name: till}\nspec: {auto: 'till:1'}\n\
        ---\nkind: Application\nmetadata: {name: shop}\nspec:\n  microservices:\n  - name: till\n    \
        agent: {name: hub}\n    images: {catalogId: 6}\n    container: {env: [{key: PIN, value: sesame}]}\n";
    fleet.apply(&(fleet.hub_yaml("hub") + workloads))?;
    for (command, expected) in [
        ("get applications", "0/1"),
        ("get microservices", "hub has not joined"),
        ("get microservice system-hub/router", "45671:45671/tcp"),
        ("get catalog", "auto=till:1"),
        ("get registries", "local"),
        ("get volume-mounts", "router-site-server-hub"),
        ("get certificates", "router-site-ca"),
        ("describe application shop", "shop/till"),
        ("describe microservice shop/till", "PIN"),
    ] {
        let shown = fleet.cli(&command.split(' ').collect::<Vec<_>>())?.ok()?.stdout;
        assert!(shown.contains(expected) && !shown.contains("sesame"), "{command}: {shown}");
    }
    let exported = fleet.cli(&["get", "application", "shop", "-o", "yaml"])?.ok()?.stdout;
    assert_eq!(fleet.apply(&exported)?.stdout, "1 unchanged\n");
    fleet.cli(&["delete", "catalog", "till"])?.refused(&["shop/till"])?;
    fleet.cli(&["delete", "microservice", "shop/till"])?.ok()?;
    assert_eq!(fleet.get("application", "shop")?["microservices"], json!([]));
    Ok(())
}
