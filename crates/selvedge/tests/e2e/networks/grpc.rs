//! Real gRPC clients call a server behind NAT through the gateway, which speaks to it in clear for
//! one tenant and over TLS for another.

use std::fs;
use std::process::Command;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::process::run;
use selvedge_testkit::{Process, Result, ensure, retry, wait_until};
use serde_json::json;
use tempfile::TempDir;

use super::factories::Company;
use crate::health::Operator;

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/gateway/grpc_peer.py");

const FLEET: &str = "
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: hub-1}
spec: {host: HUB}
---
apiVersion: iofog.org/v3
kind: Agent
metadata: {name: plant-a}
spec: {host: plant-a}
---
apiVersion: selvedge.dev/v1
kind: TFRCluster
metadata: {name: main}
spec:
  ingress: {port: 8080, plainHttp: serve, tls: {secretName: front, port: 8443}}
  routing: {rules: [{pathPrefix: /, target: press}]}
---
apiVersion: selvedge.dev/v1
kind: TFRTenant
metadata: {name: acme}
spec: {}
---
apiVersion: selvedge.dev/v1
kind: TFRTenant
metadata: {name: globex}
spec: {}
---
apiVersion: iofog.org/v3
kind: Secret
metadata: {name: press-ca}
spec: {tenant: globex, data: {ca.crt: ROOTS}}
---
apiVersion: iofog.org/v3
kind: Service
metadata: {name: press}
spec:
  {tenant: globex, type: agent, resource: plant-a, targetPort: 50052, appProtocol: https,
   backendTls: {serverName: press.test, caSecret: press-ca}}
---
apiVersion: iofog.org/v3
kind: Service
metadata: {name: press}
spec: {tenant: acme, type: agent, resource: plant-a, targetPort: 50051, appProtocol: PROTOCOL}
";

#[test]
#[ignore = "needs root, iproute2, nftables, openssl, grpcurl and tests/e2e/gateway/requirements.txt"]
fn grpcurl_and_grpcio_make_every_kind_of_call_to_tenants_behind_nat() -> Result<()> {
    let (mut company, dir) = (Company::new()?, TempDir::new()?);
    let [certificate, key] = ["cert", "key"].map(|it| dir.path().join(it).display().to_string());
    let request =
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=press -addext subjectAltName=DNS:press.test";
    run(Command::new("openssl").args(request.split(' ')).args([
        "-out",
        &certificate,
        "-keyout",
        &key,
    ]))?;
    let mut server = company.on("plant-a").command("python3");
    server.args([PEER, "serve", "127.0.0.1:50051", "127.0.0.1:50052", &certificate, &key]);
    let server = Process::spawn("press", &mut server)?;

    let [control, hub] = ["control", "hub-1"].map(|it| company.hosts[it].ip);
    company.start(
        "control",
        &["controller", "--public-url", &format!("https://{control}:51121")],
        &[],
    )?;
    wait_until("the controller", || company.run(&["problems"]).is_ok_and(|it| it.success))?;
    company.run(&["secret", "front", "--cert", &certificate, "--key", &key])?.ok()?;
    let roots = json!(fs::read_to_string(&certificate)?).to_string();
    let yaml = FLEET.replace("HUB", &hub.to_string());
    let apply = |company: &Company, protocol| {
        let yaml = yaml.replace("PROTOCOL", protocol).replace("ROOTS", &roots);
        Output::of(company.selvedge("control").args(["apply", "-f", "-"]), &yaml)?.ok()
    };
    apply(&company, "http")?;
    ["hub-1", "plant-a"].into_iter().try_for_each(|node| company.join(node))?;
    server.wait_for_line(&["serving"])?;

    let grpcurl = |tenant: &str, method: &str, words: &str| {
        let mut command = company.on("visitor").command("grpcurl");
        command.env_remove("https_proxy").env_remove("HTTPS_PROXY");
        command.args(["-cacert", &certificate, "-authority", "press.test", "-d", words]);
        command.args(["-H", &format!("x-tf-namespace: {tenant}"), &format!("{hub}:8443")]);
        Output::of(command.arg(format!("plant.Press/{method}")), "")
    };
    retry("the protocol to be named", || {
        grpcurl("acme", "Greet", r#""Vera""#)?.refused(&["backend_protocol"])
    })?;
    company.wait_for_problem("backendFailed", &["press.acme", "set appProtocol: h2c"])?;
    company.trace("press.acme", "hub-1", "failed", &["set appProtocol: h2c"])?;
    apply(&company, "h2c")?;

    for (done, tenant) in ["acme", "globex"].into_iter().enumerate() {
        retry("a first call", || grpcurl(tenant, "Greet", r#""Vera""#)?.ok())?;
        for (method, words, expected) in [
            ("Greet", r#""Vera""#, &*format!(r#""{tenant} greets Vera""#)),
            ("Spell", r#""up""#, r#""u" "p""#),
            ("Join", r#""u" "p""#, r#""up""#),
            ("Echo", r#""left" "right""#, r#""left" "right""#),
        ] {
            let said = grpcurl(tenant, method, words)?.ok()?.stdout;
            ensure!(said.trim().replace('\n', " ") == expected, "{method} gave {said}");
        }
        grpcurl(tenant, "Greet", r#""""#)?.refused(&["FailedPrecondition", "say a name"])?;

        let mut client = company.on("visitor").command("python3");
        client.args([PEER, "check", &format!("{hub}:8080"), tenant]);
        ensure!(Process::spawn("grpcio", &mut client)?.finish()?.contains("all calls passed"));
        server.wait_for_nth_line(done + 1, &["deadline reached the server"])?;
    }
    company.trace("press.acme", "hub-1", "ok", &[])?;
    ensure!(company.problems()?.iter().all(|it| it["kind"] != "backendFailed"));
    Ok(())
}
