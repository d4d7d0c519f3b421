use std::time::Duration;

use selvedge_model::documents::Documents;
use selvedge_pki::{Authority, Request, Validity};

use super::*;

const DAY: i64 = 24 * 60;

fn minute(number: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + 60 * number).unwrap()
}

fn apply(state: &mut State, yaml: &str) {
    state.apply(&Documents::parse([("file", yaml)], Default::default()).unwrap()).unwrap();
}

fn cluster(directory: &str) -> String {
    format!(
        "kind: TFRCluster\nmetadata: {{name: main}}\nspec: {{ingress: {{hosts: ['{{tenant}}.test'], \
         tls: {{acme: {{directory: 'https://{directory}.invalid/'}}}}}}}}\n"
    )
}

fn tenants(state: &mut State, numbers: std::ops::Range<usize>) {
    let tenant =
        |number| format!("kind: TFRTenant\nmetadata: {{name: t{number}}}\nspec: {{}}\n---\n");
    apply(state, &numbers.map(tenant).collect::<String>());
}

fn with_tenants(count: usize) -> State {
    let mut state = State::default();
    apply(&mut state, &cluster("ca"));
    tenants(&mut state, 0..count);
    state
}

fn claim(state: &mut State, at: i64) -> Vec<Claim> {
    state.acme_claim(&["main".into()], usize::MAX, minute(at))
}

fn issued(host: &str, at: i64) -> Result<Credentials, Failure> {
    let validity = Validity::starting(minute(at).into(), Duration::from_secs(90 * 24 * 3600));
    let request = Request { common_name: host, node: None, hosts: &[host.into()], validity };
    Ok(Authority::generate("ca", validity).unwrap().issue(request).unwrap())
}

fn refused(retry_after: Option<i64>) -> Result<Credentials, Failure> {
    Err(Failure { cause: "no".into(), is_counted: true, retry_after: retry_after.map(minute) })
}

/// Whether an order was due at that minute.
fn order(state: &mut State, at: i64, outcome: Result<Credentials, Failure>) -> bool {
    claim(state, at).pop().map(|claim| state.acme_settle(&claim, outcome, minute(at))).is_some()
}

#[test]
fn failures_back_off_and_keep_the_last_certificate() {
    let mut state = with_tenants(1);
    assert!(order(&mut state, 0, issued("t0.test", 0)));
    let secret =
        |state: &State| state.fleet.secrets.get("gateway-acme-t0.test").unwrap().data.clone();
    let good = secret(&state);
    assert!(claim(&mut state, 60 * DAY - 1).is_empty());
    let tries: Vec<_> =
        (0..600).filter(|at| order(&mut state, 60 * DAY + at, refused(None))).collect();
    assert_eq!(tries, [0, 1, 5, 21, 85, 325, 565]);
    assert!(order(&mut state, 61 * DAY, refused(Some(63 * DAY))));
    assert!(claim(&mut state, 63 * DAY - 1).is_empty(), "the CA's Retry-After holds");
    assert!(order(&mut state, 63 * DAY, issued("other.test", 63 * DAY)));
    assert!(secret(&state) == good);

    assert!(state.acme_hurry("t0.test", minute(63 * DAY)));
    assert!(order(&mut state, 63 * DAY, issued("t0.test", 63 * DAY)));
    assert!(secret(&state) != good && state.acme_hosts.get("t0.test").unwrap().setback.is_none());
}

#[test]
fn another_directory_is_tried_at_once() {
    let mut state = with_tenants(1);
    assert!(order(&mut state, 0, refused(Some(DAY))));
    apply(&mut state, &cluster("staging"));
    assert!(order(&mut state, 1, issued("t0.test", 1)));
    apply(&mut state, &cluster("production"));
    assert!(order(&mut state, 2, issued("t0.test", 2)));
    assert!(claim(&mut state, 3).is_empty());
}

#[test]
fn a_claim_keeps_other_replicas_off_until_it_lapses() {
    let mut state = with_tenants(1);
    let first = claim(&mut state, 0).remove(0);
    assert!(claim(&mut state, 2).is_empty());
    let second = claim(&mut state, 3).remove(0);
    state.acme_answer(&second, issued("t0.test", 3).unwrap()).unwrap();
    assert!(state.acme_answer(&first, issued("t0.test", 3).unwrap()).is_err());
    state.acme_settle(&first, refused(None), minute(4));
    assert!(state.acme_hosts.get("t0.test").unwrap().challenge.is_some());
}

#[test]
fn a_crowd_of_tenants_is_paced_and_holds_up_no_renewal() {
    let mut state = State::default();
    apply(&mut state, &cluster("ca"));
    tenants(&mut state, 999..1000);
    assert!(order(&mut state, 0, issued("t999.test", 0)));
    tenants(&mut state, 0..400);
    let start = 60 * DAY - 10;
    let ordered: Vec<_> = (start..start + 180).map(|at| claim(&mut state, at)).collect();
    assert_eq!((ordered[0].len(), ordered.iter().flatten().count()), (100, 279));
    assert_eq!(ordered[10][0].host, "t999.test");
}

#[test]
fn a_removed_hosts_certificate_goes_when_it_ends() {
    let mut state = with_tenants(1);
    assert!(order(&mut state, 0, issued("t0.test", 0)));
    state.delete(&[Kind::Tenant.named("t0")], false).unwrap();
    assert!(
        claim(&mut state, 70 * DAY).is_empty() && state.acme_leftovers(minute(70 * DAY)).is_empty()
    );
    assert_eq!(state.acme_leftovers(minute(90 * DAY)), ["t0.test"]);
    state.acme_forget("t0.test").unwrap();
    assert_eq!((state.fleet.secrets.count(), state.acme_hosts.count()), (0, 0));
}
