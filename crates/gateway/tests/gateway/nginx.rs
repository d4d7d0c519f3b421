//! nginx as the standard for untidy HTTP, and as a backend that is reloaded.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;

use futures_util::future::join_all;
use selvedge_testkit::nginx::Nginx;
use selvedge_testkit::{Signal, free_address};
use serde::Deserialize;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::harness::{DEADLINE, Message, Peer, Rig, soon};

const API: &str = "tfrobot-http.a";
/// Each proxy writes these in its own way.
const PROXYS_OWN: [&str; 11] = [
    "connection",
    "content-length",
    "date",
    "host",
    "server",
    "transfer-encoding",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "x-tf-namespace",
];

fn nginx(server: &str) -> Nginx {
    let address = free_address(Ipv4Addr::LOCALHOST.into()).unwrap();
    Nginx::start(address, 1, &format!("server {{ listen {address}; {server} }}")).unwrap()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    request: Option<String>,
    answer: Option<String>,
    both: Option<String>,
    nginx: Option<String>,
    gateway: Option<String>,
    why: Option<String>,
}

impl Case {
    async fn run(&self, proxy: TcpStream, backend: &TcpListener) -> String {
        let request = self.request.as_deref().unwrap_or("GET / HTTP/1.1|HOST||");
        let answer = self.answer.as_deref().unwrap_or("HTTP/1.1 200 OK|Content-Length: 2||ok");
        let mut seen = String::from("nothing");
        let serve = async {
            loop {
                let mut server = Peer::new(backend.accept().await.unwrap().0);
                let is_hasty = answer.starts_with("HTTP/1.1 413");
                let read =
                    if is_hasty { server.try_head().await } else { server.try_message().await };
                let Ok(request) = read else { continue };
                if !is_hasty {
                    seen = summary(request.head.split(" HTTP/").next().unwrap(), &request);
                }
                server.send(bytes(answer)).await;
            }
        };
        let mut client = Peer::new(proxy);
        client.send(bytes(request)).await;
        let got = tokio::select! {
            _ = serve => unreachable!(),
            got = timeout(DEADLINE, client.try_message()) => got.expect(answer),
        };
        let got = match got {
            Ok(got) if got.status() >= 400 => got.status().to_string(),
            Ok(got) => summary(&got.status().to_string(), &got),
            Err(_) => "cut".into(),
        };
        format!("{seen} => {got}")
    }
}

/// In the notation that the table's head explains.
fn bytes(text: &str) -> Vec<u8> {
    let text = text.replace("HOST", "Host: a.test").replace("MANY", &"Many: 1|".repeat(150));
    text.replace('|', "\r\n").chars().map(|c| u8::try_from(c).unwrap()).collect()
}

fn summary(start: &str, message: &Message) -> String {
    let is_own = |line: &str| {
        PROXYS_OWN.iter().any(|own| line.split(':').next().unwrap().eq_ignore_ascii_case(own))
    };
    let mut lines: Vec<_> = message.head.lines().skip(1).filter(|line| !is_own(line)).collect();
    lines.sort();
    let body = String::from_utf8_lossy(&message.body);
    let parts = [start].into_iter().chain(lines).chain([&*body]).map(str::trim_end);
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    parts.join("|").replace(&["Many: 1"; 150].join("|"), "MANY")
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn odd_messages_fare_as_in_nginx_but_for_the_listed_differences() {
    let cases: Vec<Case> = serde_saphyr::from_str(include_str!("../../nginx-cases.yaml")).unwrap();
    let backend = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = backend.local_addr().unwrap();
    let nginx = nginx(&format!(
        "underscores_in_headers on; client_max_body_size 0;
         location / {{
             proxy_pass http://{address}; proxy_http_version 1.1; proxy_request_buffering off;
             proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
         }}"
    ));
    let mut surprises = String::new();
    for case in &cases {
        let expected = match (&case.both, &case.nginx, &case.gateway, &case.why) {
            (Some(both), None, None, None) => [both, both],
            (None, Some(nginx), Some(ours), Some(_)) if nginx != ours => [nginx, ours],
            _ => {
                panic!("give {:?} {:?} one outcome, or two and a reason", case.request, case.answer)
            }
        };
        let rig = Rig::new(json!({"hosts": ["{tenant}.test", "*"]}));
        rig.route(API, address);
        let theirs = case.run(TcpStream::connect(nginx.address).await.unwrap(), &backend).await;
        let ours = case.run(rig.socket(0).await, &backend).await;
        if expected != [&theirs, &ours] {
            let input = case.answer.as_ref().or(case.request.as_ref());
            surprises += &format!("{input:?}\n  nginx: {theirs:?}\n  gateway: {ours:?}\n");
        }
    }
    assert!(surprises.is_empty(), "{surprises}");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn reloading_a_backend_under_load_fails_no_get_and_runs_no_post_twice() {
    let nginx = nginx("access_log access.log; location / { return 200 $pid; }");
    let rig = Rig::new(json!({}));
    rig.route(API, nginx.address);
    // Each worker process is reloaded once it has answered this many.
    let (workers, served, reloads) = (RefCell::new(vec![]), Cell::new(0), Cell::new(0));
    let load = async |id: usize| {
        let (mut client, mut posted) = (rig.client().await, Vec::new());
        for round in 0.. {
            let method = if (id + round).is_multiple_of(4) { "POST" } else { "GET" };
            let target = format!("/{id}/{round}?namespace=a");
            client.ask(method, &target, &[]).await;
            let answer = client.message().await;
            if answer.status() != 200 {
                assert_eq!(method, "POST", "{answer:?}");
                continue;
            }
            posted.extend((method == "POST").then_some(target));
            if !workers.borrow().contains(&answer.body) {
                served.update(|count| count + 1);
                if served.get() == 200 {
                    workers.borrow_mut().push(answer.body);
                    served.set(0);
                    reloads.update(|count| count + 1);
                    nginx.process.signal(Signal::HUP).unwrap();
                }
            }
            if reloads.get() > 10 {
                break;
            }
        }
        posted
    };
    let posted = soon(join_all((0..16).map(load))).await.concat();
    nginx.process.signal(Signal::QUIT).unwrap();
    nginx.process.wait().unwrap();

    let log = fs::read_to_string(nginx.dir.path().join("access.log")).unwrap();
    let targets = log.lines().filter_map(|line| line.split_once("\"POST ")?.1.split(' ').next());
    let mut run = BTreeSet::new();
    targets.for_each(|target| assert!(run.insert(target), "{target} ran twice"));
    assert!(!posted.is_empty() && posted.iter().all(|target| run.contains(target.as_str())));
}
