//! What real clients send, from the gateway on the hub to backends at tenants' sites.

use selvedge_testkit::{Backend, Result, connect, free_address};
use serde_json::json;

use super::http::{ask, get, mirror};
use super::{Site, service, tenant};

/// The site, and the API backends of `tenant-a` and `tenant-b`.
fn two_tenants() -> Result<(Site, [Backend; 2])> {
    let site = Site::start(&["a", "b"])?;
    let ip = site.fleet.ip("backends");
    let (a, b) = (mirror(ip, "a")?, mirror(ip, "b")?);
    let apis =
        service("tfrobot-http", "a", a.address()) + &service("tfrobot-http", "b", b.address());
    site.fleet.apply(&apis)?;
    Ok((site, [a, b]))
}

#[test]
fn only_the_exact_cookie_name_counts_and_odd_neighbours_do_no_harm() -> Result<()> {
    let (site, _backends) = two_tenants()?;
    let with = |cookies: &str| get(site.gateway, "/", &[&format!("Cookie: {cookies}")]);
    for cookies in [
        "a=1; tfNamespace=tenant-a",
        "xtfNamespace=tenant-b; a=tfNamespace=tenant-b; tfNamespace=tenant-a",
        "tfNamespace=\"tenant-a\"",
        "name=机器人; tfNamespace=tenant-a",
    ] {
        assert_eq!(with(cookies)?.came_from("a")?.seen("cookie"), [cookies]);
    }
    with("xtfNamespace=tenant-b; a=tfNamespace=tenant-b")?.refused(401, "missing_namespace")?;
    Ok(())
}

#[test]
fn underscores_pass_but_twins_and_forged_addresses_do_not() -> Result<()> {
    let (site, _backends) = two_tenants()?;
    let headers = [
        "api_key: k",
        "X_TF_Namespace: tenant-b",
        "X_Real_IP: 192.0.2.66",
        "X-Real-IP: 192.0.2.66",
        "X-Forwarded-For: 192.0.2.66, 192.0.2.1",
    ];
    let client = connect(site.gateway)?;
    let own_address = client.local_addr()?.ip().to_string();
    for (trusted, real_ip) in [(0, own_address.as_str()), (1, "192.0.2.1")] {
        site.fleet.apply(&site.cluster(json!({"trustedProxies": trusted})))?;
        let answer = ask(&client, "GET", "/?namespace=tenant-a", &headers)?.came_from("a")?;
        assert_eq!(answer.seen("api_key"), ["k"]);
        assert!(answer.seen("x_tf_namespace").is_empty() && answer.seen("x_real_ip").is_empty());
        assert_eq!(answer.seen("x-real-ip"), [real_ip]);
        assert!(answer.seen("x-forwarded-for")[0].starts_with(real_ip));
        assert_eq!(answer.seen("x-forwarded-host"), ["gateway.test"]);
    }
    Ok(())
}

#[test]
fn a_preflight_is_routed_by_its_query_or_answered_for_a_configured_origin() -> Result<()> {
    let (site, _backends) = two_tenants()?;
    site.fleet.apply(&site.cluster(json!({"cors": {"origins": ["https://app.test"]}})))?;
    let client = connect(site.gateway)?;
    let (app, method) = ("Origin: https://app.test", "Access-Control-Request-Method: POST");
    ask(&client, "OPTIONS", "/?namespace=tenant-b", &[app, method])?.came_from("b")?;

    let preflight = ask(&client, "OPTIONS", "/", &[app, method])?;
    assert_eq!(preflight.status(), "204");
    let error = ask(&client, "GET", "/", &[app])?.refused(401, "missing_namespace")?;
    for answer in [preflight, error] {
        assert_eq!(answer.header("access-control-allow-origin"), ["https://app.test"]);
    }
    let stranger = ask(&client, "OPTIONS", "/", &["Origin: https://other.test", method])?;
    assert!(
        stranger
            .refused(401, "missing_namespace")?
            .header("access-control-allow-origin")
            .is_empty()
    );
    Ok(())
}

#[test]
fn tenants_that_alternate_on_one_connection_each_reach_their_own_backend() -> Result<()> {
    let (site, _backends) = two_tenants()?;
    let client = connect(site.gateway)?;
    for (own, other) in [("a", "b"), ("b", "a")].repeat(20) {
        let cookie = format!("Cookie: tfNamespace=tenant-{own}");
        let contradiction = format!("X-TF-Namespace: tenant-{other}");
        let answer =
            ask(&client, "GET", "/v1/login", &[&cookie, &contradiction])?.came_from(own)?;
        assert_eq!(answer.seen("x-tf-namespace"), [format!("tenant-{own}")]);
    }
    Ok(())
}

#[test]
fn bad_identifiers_reach_no_backend_and_an_absent_backend_is_a_503() -> Result<()> {
    let (site, [a, b]) = two_tenants()?;
    let nothing_listens = free_address(site.fleet.ip("backends"))?;
    site.fleet.apply(&service("tf-robot-down", "a", nothing_listens))?;
    for (target, status, error) in [
        ("/", 401, "missing_namespace"),
        ("/?namespace=tenant-a%0D%0AX:%201", 400, "malformed_namespace"),
        ("/?namespace=tenant-a&namespace=tenant-b", 400, "malformed_namespace"),
        ("/?namespace=default", 404, "unknown_tenant"),
        ("/socket.io?namespace=tenant-a", 400, "missing_robot_id"),
        ("/socket.io/?namespace=tenant-b&rid=down.tenant-a", 400, "malformed_robot_id"),
        ("/socket.io/?namespace=tenant-b&rid=down", 404, "unknown_robot"),
        ("/socket.io/?namespace=tenant-a&rid=down", 503, "backend_unavailable"),
    ] {
        get(site.gateway, target, &[])?.refused(status, error)?;
    }
    get(site.gateway, "/?namespace=tenant-a", &[])?.came_from("a")?;
    get(site.gateway, "/?namespace=tenant-b", &[])?.came_from("b")?;
    assert_eq!((a.accepted(), b.accepted()), (1, 1));
    Ok(())
}

#[test]
fn a_tenants_own_rate_overrides_the_clusters() -> Result<()> {
    let (site, _backends) = two_tenants()?;
    let generous = tenant("tenant-b", json!({"limits": {"requestsPerSecond": 1000}}));
    site.fleet
        .apply(&(site.cluster(json!({"tenantLimits": {"requestsPerSecond": 1}})) + &generous))?;
    let mut refusals = 0;
    for _ in 0..50 {
        get(site.gateway, "/?namespace=tenant-b", &[])?.came_from("b")?;
        let answer = get(site.gateway, "/?namespace=tenant-a", &[])?;
        refusals += usize::from(answer.refused(429, "rate_limited").is_ok());
    }
    assert!((1..50).contains(&refusals), "{refusals} refusals");
    Ok(())
}
