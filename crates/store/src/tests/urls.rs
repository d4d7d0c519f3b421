//! What URLs are read as. None of their hosts is dialled.

use std::time::Duration;

use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::*;
use crate::postgres::Settings;

fn read(url: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
    Settings::read(url, variable).map_err(|error| error.to_string())
}

/// `USER DATABASE HOST MODE...`
fn summary(url: &str, variables: &[(&str, &str)]) -> String {
    let it = read(url, variables).unwrap_or_else(|error| panic!("{url}: {error}"));
    let hosts = it.hosts.iter().map(|host| format!(" {host} {:?}", it.tls.mode(host)));
    format!("{} {}{}", it.config.get_user().unwrap(), it.database, hosts.collect::<String>())
}

#[test]
fn the_shapes_that_providers_hand_out_are_read() {
    for (url, expected) in [
        (
            "postgresql://owner:hush@ep-a-1.aws.neon.example/db?sslmode=require&channel_binding=require",
            "owner db ep-a-1.aws.neon.example:5432 Require",
        ),
        (
            "postgresql://postgres.abcd:hush@aws-0.pooler.supabase.example:5432/postgres",
            "postgres.abcd postgres aws-0.pooler.supabase.example:5432 VerifyFull",
        ),
        (
            "postgres://me%40srv:hush@srv.azure.example/db?ssl=true&connect_timeout=10",
            "me@srv db srv.azure.example:5432 Require",
        ),
        (
            "postgresql://me:hush@a.rds.example:5432/db?sslmode=verify-full&sslrootcert=global-bundle.pem",
            "me db a.rds.example:5432 VerifyFull",
        ),
        (
            "postgresql://me:hush@a.psdb.example/db?sslrootcert=system&sslnegotiation=direct",
            "me db a.psdb.example:5432 VerifyFull",
        ),
        (
            "postgresql://me:hush@/db?host=/cloudsql/project:region:instance",
            "me db /cloudsql/project:region:instance Disable",
        ),
        (
            "postgres://me:hush@a.example:6432,[2001:db8::1],localhost:5433/db?target_session_attrs=read-write",
            "me db a.example:6432 VerifyFull [2001:db8::1]:5432 VerifyFull localhost:5433 Prefer",
        ),
        (
            " postgres:///db?user=me&host=a.example,b.example&port=26257&sslmode=verify-ca\n",
            "me db a.example:26257 VerifyCa b.example:26257 VerifyCa",
        ),
        ("postgres://me@%2Frun%2Fpostgresql?sslmode=require", "me me /run/postgresql Disable"),
        ("postgres://me@", "me me /var/run/postgresql Disable"),
    ] {
        assert_eq!(summary(url, &[]), expected);
    }
}

#[test]
fn parameters_reach_the_driver() {
    let url = "postgres://me:a+b%2F#@c@db.example/f?options=-c%20search_path%3Da+b&connect_timeout=3\
        &channel_binding=require&sslmode=require&sslnegotiation=direct&keepalives_idle=7\
        &tcp_user_timeout=900&fallback_application_name=own";
    let Settings { config, timeout, .. } = read(url, &[("PGOPTIONS", "-c geqo=off")]).unwrap();
    assert_eq!(config.get_password(), Some(&b"a+b/#@c"[..]));
    assert_eq!(config.get_options(), Some("-c search_path=a+b"));
    assert_eq!(config.get_application_name(), Some("own"));
    assert_eq!(config.get_channel_binding(), ChannelBinding::Require);
    assert_eq!(config.get_ssl_negotiation(), SslNegotiation::Direct);
    assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(900)));
    assert_eq!((timeout.as_secs(), config.get_keepalives_idle().as_secs()), (3, 7));
}

#[test]
fn a_server_on_another_machine_is_verified_unless_a_mode_is_chosen() {
    for (url, variable, expected) in [
        ("192.0.2.1/f?sslrootcert=ca.crt", ("", ""), "VerifyFull"),
        ("localhost/f?host=db.example", ("", ""), "VerifyFull"),
        ("localhost/f", ("PGHOSTADDR", "192.0.2.1"), "VerifyFull"),
        ("/f", ("PGHOST", "db.example"), "VerifyFull"),
        ("localhost/f", ("PGSSLROOTCERT", "system"), "VerifyFull"),
        ("db.example/f", ("PGSSLMODE", ""), "VerifyFull"),
        ("db.example/f", ("PGSSLMODE", "require"), "Require"),
        ("db.example/f?sslmode=disable", ("PGSSLMODE", "require"), "Disable"),
        ("127.0.0.9/f", ("", ""), "Prefer"),
        ("[::1]/f", ("", ""), "Prefer"),
    ] {
        let summary = summary(&format!("postgres://me@{url}"), &[variable]);
        assert!(summary.ends_with(expected), "{url} with {variable:?}: {summary}");
    }
}

#[test]
fn what_cannot_be_done_is_refused_by_name_and_without_the_password() {
    let refuses = |url: &str, variables: &[(&str, &str)], word: &str| {
        let message = read(url, variables).err().unwrap_or_default();
        assert!(message.contains(word) && !message.contains("hush"), "{url}: {message}");
    };
    for url in [
        "",
        "mysql://me:hush@db/fleet",
        "host=db password=hush",
        "postgres:me:hush",
        "postgres://me:hush/x@db/fleet",
        "postgres://me:12/hush@db/fleet",
        "postgres://me:12?hush@db/fleet",
        "postgres://me:12?hush=x@db/fleet",
        "postgres://me:hush%@db/fleet",
        "postgres://me:hush%00@db/fleet",
        "postgres://[::1/fleet",
    ] {
        refuses(url, &[], "write it as");
    }
    for query in [
        "passwd=hush",
        "sslmode=hush",
        "sslmode=",
        "port=hush",
        "port=1,2",
        "hostaddr=hush",
        "host=@hush",
        "connect_timeout=5s",
        "sslpassword=hush",
        "service=hush",
        "require_auth=scram-sha-256",
        "gssencmode=require",
        "sslcertmode=require",
        "target_session_attrs=standby",
        "sslrootcert=system&sslmode=require",
        "sslnegotiation=direct&sslmode=prefer",
        "ssl_min_protocol_version=TLSv1.3&ssl_max_protocol_version=TLSv1.2",
        "pgbouncer=true",
        "schema=public",
    ] {
        refuses(&format!("postgres://me:hush@db/f?{query}"), &[], query.split('=').next().unwrap());
    }
    for name in ["PGSSLMODE", "PGSERVICE", "PGREQUIREAUTH", "PGCHANNELBINDING", "PGSSLCRLDIR"] {
        refuses("postgres://me@db/f", &[(name, "hush")], name);
    }
    let place = Location::Postgres("postgres://me:hush@db.example:6432/fleet".parse().unwrap());
    assert_eq!(place.to_string(), "the PostgreSQL database fleet at db.example:6432");
}
