//! What someone who knows kubectl will type.

use std::fs;

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Fleet, Process, Result};
use serde_json::{Value, json};

use crate::BIN;

fn fleet() -> Result<Fleet> {
    let fleet = Fleet::start(BIN)?;
    let more = "kind: TFRTenant\nmetadata: {name: acme}\nspec: {}\n---\n\
        kind: Agent\nmetadata: {name: mill, tags: [north]}\nspec: {host: mill, tenant: acme}\n---\n\
        kind: Service\nmetadata: {name: ssh}\n\
        spec: {tenant: acme, type: agent, resource: mill, targetPort: 22}\n---\n\
        kind: Application\nmetadata: {name: shop}\n\
        spec: {microservices: [{name: till, agent: {name: plant}, images: {auto: 'till:1'}}]}\n";
    let web = fleet.service_yaml("web", "plant", (fleet.ip("plant"), 8080).into());
    let nodes = [fleet.edge_yaml("plant", &[]), fleet.edge_yaml("office", &["web"])].concat();
    fleet.apply(&[&fleet.hub_yaml("hub"), &nodes, &web, more].concat())?;
    Ok(fleet)
}

fn run(fleet: &Fleet, line: &str) -> Result<Output> {
    fleet.cli(&line.split(' ').collect::<Vec<_>>())
}

fn shown(fleet: &Fleet, line: &str) -> Result<String> {
    Ok(run(fleet, line)?.ok()?.stdout)
}

#[test]
fn objects_are_chosen_by_kinds_by_names_and_by_tags() -> Result<()> {
    let fleet = fleet()?;
    for (chosen, expected) in [
        ("all --tenant acme", "Agent/mill Service/ssh.acme"),
        ("nodes plant hub", "Agent/plant Agent/hub"),
        ("Service/web ms/shop/till", "Service/web Microservice/shop/till"),
        ("tenants,apps", "TFRTenant/acme Application/shop"),
        ("all -l web", "Agent/office Service/web"),
        ("nodes --tag north", "Agent/mill"),
        ("nodes -l north -l web", ""),
    ] {
        let names = shown(&fleet, &format!("get {chosen} -o name"))?;
        assert_eq!(Vec::from_iter(names.lines()).join(" "), expected, "{chosen}");
    }
    let all = shown(&fleet, "get all")?;
    assert!(all.contains("Microservice/shop/till") && !all.contains("USERS"), "{all}");
    let wide = shown(&fleet, "get all -o wide")?;
    assert!(["north", "auto=till:1"].iter().all(|it| wide.contains(it) && !all.contains(it)));
    assert_eq!(fleet.apply(&shown(&fleet, "get all -o yaml")?)?.stdout, "8 unchanged\n");
    assert_eq!(fleet.apply(&shown(&fleet, "get all -l web -o yaml")?)?.stdout, "2 unchanged\n");
    let both: Value = serde_json::from_str(&shown(&fleet, "get all -l web -o json")?)?;
    assert_eq!(both["Agent"][0]["name"], "office");
    assert_eq!(shown(&fleet, "describe nodes hub mill")?.matches("UUID").count(), 2);

    for (line, words) in [
        ("get secrets -l web", "only nodes and Services"),
        ("get all web", "KIND/NAME"),
        ("get servces", "service"),
        ("delete nodes", "names"),
        ("delete all", "names"),
        ("delete nodes -l south", "nothing has"),
        ("delete nodes office ofice", "did you mean `office`"),
    ] {
        run(&fleet, line)?.refused(&[words])?;
    }
    assert!(
        shown(&fleet, "delete all -l web")?.starts_with("Agent/office deleted\nService/web del")
    );
    assert!(shown(&fleet, "delete app/shop node/plant")?.contains("Agent/plant deleted"));
    Ok(())
}

#[test]
fn all_is_what_a_tenants_admin_sees_and_so_is_a_suggestion() -> Result<()> {
    let fleet = fleet()?;
    let user = ["user", "create", "ada", "--role=member", "--password-stdin"];
    fleet.cli_with_input(&user, "a long password\n")?.ok()?;
    fleet.apply(
        "kind: Grant\nmetadata: {name: g}\nspec: {tenant: acme, users: [ada], role: admin}",
    )?;
    let ada = |line: &str| {
        let mut command = fleet.command(&line.split(' ').collect::<Vec<_>>());
        Output::of(command.env_remove("SELVEDGE_CONFIG"), "a long password\n")
    };
    let (url, ca) = (fleet.controller_address(), fleet.dir("controller/ca.crt"));
    ada(&format!("login {url} -u ada --password-stdin --ca {}", ca.display()))?.ok()?;
    let names = ada("get all -o name")?.ok()?.stdout;
    assert_eq!(names, "TFRTenant/acme\nAgent/mill\nService/ssh.acme\nGrant/g@acme\n");
    assert_eq!(ada("get all -o yaml")?.ok()?.stdout.matches("\nkind: ").count(), 4);
    assert!(ada("status")?.ok()?.stdout.contains(" 1 not-joined"));
    ada("get node mil")?.refused(&["did you mean `mill`?"])?;
    assert!(!ada("get node ofice")?.refused(&["ofice"])?.stderr.contains("office"));
    Ok(())
}

#[test]
fn a_near_name_is_suggested() -> Result<()> {
    let fleet = fleet()?;
    for (line, name) in [
        ("get node plnat", "plant"),
        ("get node plnat -o yaml", "plant"),
        ("describe service ssh", "ssh.acme"),
        ("describe ms till", "shop/till"),
        ("edit app shpo", "shop"),
        ("invite ofice", "office"),
        ("revoke ofice", "office"),
        ("trace webb", "web"),
    ] {
        run(&fleet, line)?.refused(&[&format!("did you mean `{name}`?")])?;
    }
    assert!(!run(&fleet, "get node zzz")?.refused(&["zzz"])?.stderr.contains("mean"));
    Ok(())
}

#[test]
fn a_watch_prints_what_changes_and_outlasts_the_controller() -> Result<()> {
    let mut fleet = fleet()?;
    let watch = Process::spawn("watch", &mut fleet.command(&["get", "nodes", "-w"]))?;
    watch.wait_for_line(&["office", "not-joined"])?;
    fleet.kill_controller()?;
    watch.wait_for_line(&["still trying"])?;
    fleet.start_controller()?;
    shown(&fleet, "revoke plant")?;
    watch.wait_for_line(&["plant", "revoked"])?;
    shown(&fleet, "delete node office")?;
    watch.wait_for_line(&["Agent/office is gone"])?;
    assert_eq!(watch.lines_with(&["mill"]).len(), 1);
    Ok(())
}

#[test]
fn an_edit_is_stored_unless_it_is_wrong_or_late_and_then_its_text_is_kept() -> Result<()> {
    let fleet = fleet()?;
    let scratch = fleet.dir("my tmp");
    fs::create_dir(&scratch)?;
    let edit = |editor: &str| {
        let mut command = fleet.command(&["edit", "service", "web"]);
        Output::of(command.env("EDITOR", editor).env("TMPDIR", &scratch), "")
    };
    assert_eq!(edit("true")?.ok()?.stdout, "nothing was changed\n");
    edit("false")?.refused(&["nothing was changed"])?;
    assert_eq!(edit("sed -i s/8080/9090/")?.ok()?.stdout, "Service/web updated\n");
    assert_eq!(fs::read_dir(&scratch)?.count(), 0);

    edit("sed -i s/9090/0/")?.refused(&["targetPort", "is kept in"])?;
    edit("sed -i 's/name: web/name: www/'")?.refused(&["neither renames"])?;
    let rival = format!("VISUAL='sed -i s/9090/7070/' '{BIN}' edit service web; sed -i s/9090/1/");
    edit(&rival)?.refused(&["someone else"])?;
    assert_eq!(fleet.get("service", "web")?["targetPort"], 7070);
    assert_eq!(fs::read_dir(&scratch)?.count(), 3);
    Ok(())
}

#[test]
fn status_counts_and_version_needs_no_controller() -> Result<()> {
    let mut fleet = fleet()?;
    fleet.join("hub")?;
    let status: Value = serde_json::from_str(&shown(&fleet, "status -o json")?)?;
    assert_eq!(status["nodes"], json!({"ready": 1, "not-joined": 3}));
    assert!(shown(&fleet, "status")?.contains("3 not-joined, 1 ready"));
    let release = env!("CARGO_PKG_VERSION");
    assert_eq!(shown(&fleet, "version")?.matches(release).count(), 2);
    let alone = Output::of(fleet.command(&["version"]).env_remove("SELVEDGE_CONFIG"), "")?;
    fleet.kill_controller()?;
    assert_eq!(shown(&fleet, "version --client")?, alone.ok()?.stdout);
    assert!(run(&fleet, "version")?.refused(&["cannot reach"])?.stdout.contains(release));
    Ok(())
}
