//! The same URLs, variables and files given to `psql` and to the store, before one real server.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use selvedge_testkit::postgres::{PASSWORD, psql};

use super::*;
use crate::postgres::{Access, Settings, connect};
use crate::sql::{Connection, query};

/// Whether a client got in by TLS. Absent if it did not get in.
type Outcome = Option<bool>;
const TLS: Outcome = Some(true);
const PLAIN: Outcome = Some(false);
const REFUSED: Outcome = None;

struct Clients {
    server: Postgres,
    home: TempDir,
}

impl Clients {
    fn start() -> Self {
        let clients = Self { server: Postgres::start().unwrap(), home: TempDir::new().unwrap() };
        fs::create_dir(clients.home.path().join(".postgresql")).unwrap();
        clients.write("ca", &fs::read_to_string(clients.server.file("ca.crt")).unwrap());
        clients.write("stranger", &authority("stranger").pem());
        clients
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.home.path().join(name), text).unwrap();
        fs::set_permissions(self.home.path().join(name), Permissions::from_mode(0o600)).unwrap();
    }

    fn restart_with(&mut self, files: &[(&str, &str)]) {
        self.server.stop().unwrap();
        files.iter().for_each(|(name, text)| fs::write(self.server.file(name), text).unwrap());
        self.server.start_again().unwrap();
    }

    /// A `~` stands for the home directory.
    async fn agree(&self, parameters: &str, variables: &[(&str, &str)], expected: Outcome) {
        const IS_TLS: &str = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        let expand = |text: &str| text.replace('~', self.home.path().to_str().unwrap());
        let url = format!("postgres://postgres:{PASSWORD}@{}?{parameters}", self.server.address());
        let url = expand(&url);
        let variables = variables.iter().chain(&[("HOME", "~")]);
        let variables: Vec<_> = variables.map(|(name, value)| (*name, expand(value))).collect();

        let mut command = psql(&url);
        let output = command.envs(variables.clone()).args(["-wc", IS_TLS]).output().unwrap();
        let theirs = output.status.success().then(|| output.stdout == b"true\n");
        assert_eq!(theirs, expected, "psql with {parameters}: {output:?}");

        let ours = async {
            let variable =
                |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.clone());
            let url = PostgresUrl::new(Settings::read(&url, variable)?);
            let mut connection = Connection::Postgres(connect(&url, Access::Write).await?);
            query(IS_TLS).fetch_all::<(String,)>(&mut connection).await
        };
        let ours = ours.await.map(|rows| rows[0].0 == "true");
        assert_eq!(ours.as_ref().ok().copied(), expected, "{parameters} {variables:?}: {ours:?}");
    }
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    CertifiedIssuer::self_signed(params, key).unwrap()
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn modes_variables_and_files_mean_what_they_do_to_libpq() {
    let clients = Clients::start();
    let (ip, port) = (clients.server.address().ip(), clients.server.address().port());
    let misnamed = format!("host=other.example&hostaddr={ip}&sslrootcert=~/ca");
    for (parameters, expected) in [
        ("", TLS),
        ("sslmode=allow", PLAIN),
        ("sslmode=require&channel_binding=require&connect_timeout=30", TLS),
        ("sslmode=disable&channel_binding=require", REFUSED),
        ("sslmode=require&sslrootcert=~/stranger", REFUSED),
        ("sslmode=verify-ca", REFUSED),
        ("sslmode=verify-full&sslrootcert=~/ca&ssl_max_protocol_version=TLSv1.2", TLS),
        ("sslmode=verify-full&sslrootcert=~/missing", REFUSED),
        (&format!("sslmode=verify-ca&{misnamed}"), TLS),
        (&format!("sslmode=verify-full&{misnamed}"), REFUSED),
        (&format!("host=~,{ip}&port=1,{port}&target_session_attrs=read-write"), TLS),
        ("options=-c%20geqo%3Doff&keepalives_idle=5&keepalives_count=2", TLS),
        ("options=-c+geqo%3Doff", REFUSED),
        ("password=", REFUSED),
    ] {
        clients.agree(parameters, &[], expected).await;
    }
    clients.agree("", &[("PGSSLMODE", "disable")], PLAIN).await;
    clients.agree("ssl=true", &[("PGSSLROOTCERT", "~/stranger")], REFUSED).await;
    clients.agree("", &[("PGDATABASE", "missing")], REFUSED).await;

    let password = PASSWORD.replace("%2F", "\\/");
    let lines =
        format!("#*:*:*:*:no\n*:1:*:*:no\n\\*:*:*:*:no\n{ip}:*:postgres:*:{password}:rest\n");
    clients.write(".pgpass", &lines);
    clients.agree("password=", &[], TLS).await;
    clients.agree("password=", &[("PGPASSFILE", "~/missing")], REFUSED).await;
    fs::set_permissions(clients.home.path().join(".pgpass"), Permissions::from_mode(0o640))
        .unwrap();
    clients.agree("password=", &[], REFUSED).await;

    clients.write(".postgresql/root.crt", &authority("stranger").pem());
    clients.agree("sslmode=require", &[], REFUSED).await;
    clients.agree("sslmode=require&sslrootcert=~/ca", &[], TLS).await;
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn certificates_are_judged_as_libpq_judges_them() {
    let mut clients = Clients::start();
    let (own, key) = (authority("db.example"), KeyPair::generate().unwrap());
    clients.write("own", &own.pem());
    let ip = clients.server.address().ip();
    let verified =
        |host| format!("sslmode=verify-full&sslrootcert=~/own&host={host}&hostaddr={ip}");

    // The server has the CA's own certificate, and admits only plain connections at first.
    let (hba, own_key) = ("data/pg_hba.conf", own.key().serialize_pem());
    let plain = "hostnossl all all all scram-sha-256";
    clients.restart_with(&[("tls.crt", &own.pem()), ("tls.key", &own_key), (hba, plain)]);
    clients.agree("", &[], PLAIN).await;
    clients.restart_with(&[(hba, "hostssl all all all scram-sha-256")]);
    clients.agree("sslmode=allow", &[], TLS).await;
    clients.agree(&(verified("db.example") + "&channel_binding=require"), &[], TLS).await;
    clients.agree(&verified("other.example"), &[], REFUSED).await;
    clients.agree("sslmode=verify-ca&sslrootcert=~/stranger", &[], REFUSED).await;

    // Now each side has a certificate from that CA, with only a common name.
    let mut params = named("leaf.example");
    params.serial_number = Some(7.into());
    clients.restart_with(&[
        ("tls.crt", &params.signed_by(&key, &own).unwrap().pem()),
        ("tls.key", &key.serialize_pem()),
        ("ca.crt", &own.pem()),
        ("data/postgresql.auto.conf", "ssl_ca_file = '../ca.crt'"),
        (hba, "hostssl all all all cert"),
    ]);
    let leaf = verified("leaf.example");
    clients.agree(&leaf, &[], REFUSED).await;
    let certificate = named("postgres").signed_by(&key, &own).unwrap();
    clients.write(".postgresql/postgresql.crt", &certificate.pem());
    clients.write(".postgresql/postgresql.key", &key.serialize_pem());
    clients.agree(&leaf, &[], TLS).await;
    clients.agree(&verified("db.example"), &[], REFUSED).await;

    for (serial, expected) in [(8, TLS), (7, REFUSED)] {
        let revoked = rcgen::RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: params.not_before,
            reason_code: None,
            invalidity_date: None,
        };
        let list = rcgen::CertificateRevocationListParams {
            this_update: params.not_before,
            next_update: params.not_after,
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        clients.write("list", &list.signed_by(&own).unwrap().pem().unwrap());
        clients.agree(&leaf, &[("PGSSLCRL", "~/list")], expected).await;
    }
}
