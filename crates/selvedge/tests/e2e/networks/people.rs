//! The people guide, from a laptop behind one NAT to a factory behind another.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use selvedge_testkit::network::{Host, Network, Uplink};
use selvedge_testkit::postgres::psql;
use selvedge_testkit::process::run;
use selvedge_testkit::ssh::{SSHD, Sshd};
use selvedge_testkit::{Context, Pattern, Postgres, Process, Result, retry, wait_until};
use tempfile::TempDir;

use crate::BIN;
use crate::people::provider::{Provider, USER};

const PART: u64 = 1 << 20;

pub struct Desk(pub TempDir);

impl Desk {
    /// `program` on `host`, with one home directory for all.
    pub fn command(&self, host: &Host, program: &str) -> Command {
        let mut command = host.namespace.command(program);
        command.current_dir(&self.0).env_clear().env("HOME", self.0.path());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    pub fn admin(&self, host: &Host, line: &str) -> Command {
        let mut command = self.command(host, BIN);
        command.args(line.split(' ')).env("SELVEDGE_CONFIG", "controller/admin.yaml");
        command
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables, openssh, postgresql and oidc-provider-mock"]
fn after_signing_in_ssh_scp_and_psql_reach_a_factory_and_outlive_their_hub_and_their_network()
-> Result<()> {
    let (network, desk) = (Network::new()?, Desk(TempDir::new()?));
    let (cloud, spare) =
        (network.host("cloud", Uplink::DIRECT)?, network.host("spare", Uplink::DIRECT)?);
    let (factory, laptop) =
        (network.host("factory", Uplink::NAT)?, network.host("laptop", Uplink::NAT)?);
    let sshd = Sshd::start((Ipv4Addr::LOCALHOST, 22).into(), factory.namespace.command(SSHD))?;
    let database = factory.namespace.enter(Postgres::start)?;
    let provider = cloud.namespace.enter(|| Provider::start(SocketAddr::new(cloud.ip, 9400)))?;

    let mut controller = desk
        .admin(&cloud, &format!("controller --data-dir controller --listen {}:51121", cloud.ip));
    let _controller = Process::spawn(
        "controller",
        controller.args(provider.flags()).env("SSL_CERT_FILE", provider.ca()),
    )?;
    wait_until("the controller", || desk.0.path().join("controller/admin.yaml").exists())?;
    let yaml = format!(
        "kind: Agent\nmetadata: {{name: hub}}\nspec: {{host: {}}}\n---\n\
         kind: Agent\nmetadata: {{name: spare}}\nspec: {{host: {}, standby: true, config: {{routerConfig: \
         {{routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}}}}}}\n---\n\
         kind: TFRTenant\nmetadata: {{name: acme}}\nspec: {{}}\n---\n\
         kind: Agent\nmetadata: {{name: mill}}\nspec: {{host: {}, tenant: acme}}\n---\n\
         kind: Service\nmetadata: {{name: ssh}}\nspec: {{tenant: acme, type: agent, resource: mill, targetPort: 22}}\n---\n\
         kind: Service\nmetadata: {{name: db, tags: [maintenance]}}\n\
         spec: {{tenant: acme, type: agent, resource: mill, targetHost: {}, targetPort: {}}}\n---\n\
         kind: Grant\nmetadata: {{name: support}}\n\
         spec: {{tenant: acme, groups: [support], role: viewer, connect: {{services: [ssh], tags: [maintenance]}}}}\n",
        cloud.ip,
        spare.ip,
        factory.ip,
        database.address().ip(),
        database.address().port(),
    );
    fs::write(desk.0.path().join("fleet.yaml"), yaml)?;
    run(&mut desk.admin(&cloud, "apply -f fleet.yaml"))?;
    let join = |host: &Host, name: &str| {
        let token = run(&mut desk.admin(&cloud, &format!("invite {name}")))?;
        Process::spawn(
            name,
            &mut desk.admin(host, &format!("agent --data-dir {name} --join {}", token.trim())),
        )
    };
    let (hub, mill) = (join(&cloud, "hub")?, join(&factory, "mill")?);
    mill.wait_for_line(&["link up"])?;

    let selvedge = |line: &str| {
        let mut command = desk.command(&laptop, BIN);
        command.args(line.split(' '));
        command
    };
    let login = format!("login {}:51121 --sso --no-browser --ca controller/ca.crt", cloud.ip);
    // First with the browser on this machine, then with it on another.
    for browser in [&laptop, &spare] {
        let login = Process::spawn_with_input("login", &mut selvedge(&login))?;
        let url = login.wait_for_line(&["https://", "authorize"])?;
        let last_page = browser.namespace.enter(|| provider.sign_in(url.trim()))?;
        if !last_page.contains("You are signed in") {
            login.type_line(&format!("<{last_page}>. Thanks"))?;
        }
        assert_eq!(last_page.contains("/callback?"), browser.ip == spare.ip, "{last_page}");
        login.finish()?;
    }

    let by_proxy = |program| {
        let mut command = sshd.trusting(desk.command(&laptop, program));
        command.arg(format!("-oProxyCommand={BIN} connect ssh.acme --stdio"));
        command
    };
    let ssh = Process::spawn_with_input(
        "ssh",
        by_proxy("ssh")
            .arg("mill")
            .arg(format!("echo in; cat > '{}/typed'", desk.0.path().display())),
    )?;
    ssh.wait_for_line(&["in"])?;
    let tunnel = Process::spawn("connect", &mut selvedge("connect db.acme --listen 5432"))?;
    tunnel.wait_for_line(&["127.0.0.1:5432 leads"])?;
    let url = database.url_through((Ipv4Addr::LOCALHOST, 5432).into());
    let session = laptop.namespace.enter(|| Process::spawn_with_input("psql", &mut psql(&url)))?;
    session.type_line("BEGIN; CREATE TABLE entries (step int);")?;
    session.wait_for_line(&["CREATE TABLE"])?;

    let standby = join(&spare, "spare")?;
    standby.wait_for_nth_line(2, &["link up", "person-"])?;
    mill.wait_for_nth_line(2, &["link up"])?;
    let (mut input, mut pattern) = (ssh.take_input()?, Pattern::new(3));
    for step in 1..=2 {
        match step {
            1 => hub.kill()?,
            _ => laptop.renumber(9).map(|_| ())?,
        }
        pattern.send(&mut input, PART)?;
        session.type_line(&format!("INSERT INTO entries VALUES ({step});"))?;
        session.wait_for_nth_line(step, &["INSERT 0 1"])?;
    }
    drop(input);
    session.type_line("COMMIT;\n\\q")?;
    [ssh, session].iter().try_for_each(|client| client.finish().map(drop))?;
    run(by_proxy("scp").arg(format!("mill:{}/typed", desk.0.path().display())).arg("copied"))?;
    assert_eq!(
        Pattern::new(3).check_to_end(File::open(desk.0.path().join("copied"))?, |_| {})?,
        2 * PART
    );

    retry("the record", || {
        let record = run(&mut selvedge("connections"))?;
        let count = |words: &[&str]| {
            record.lines().filter(|line| words.iter().all(|it| line.contains(it))).count()
        };
        let counts = [
            count(&[USER]),
            count(&["ssh.acme", "MiB"]),
            count(&["db.acme", ".0.2 10.", ".0.9"]),
            count(&["open"]),
        ];
        (counts == [3, 2, 1, 0]).then_some(()).with_context(|| record.clone())
    })
}
