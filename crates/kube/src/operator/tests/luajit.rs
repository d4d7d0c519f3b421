//! The scripts under LuaJIT, which is what Envoy runs them with.

use mlua::{Function, Lua};

use super::*;
use crate::operator::filters::LUA_FILTER;

struct Scripts {
    _lua: Lua,
    run: Function,
    filters: Vec<Function>,
    metadata: BTreeMap<String, bool>,
    clusters: Vec<String>,
    mappers: Vec<Value>,
}

impl Gateway for Scripts {
    fn start(setup: &Setup) -> Self {
        let lua = Lua::new();
        let run = lua.load(include_str!("envoy_api.lua")).eval().unwrap();
        let load = |filter: &Value| {
            let source = &filter["typed_config"]["default_source_code"]["inline_string"];
            lua.load(source.as_str().unwrap()).exec().unwrap();
            lua.globals().get::<Function>("envoy_on_request").unwrap()
        };
        let metadata = &setup.patches("HTTP_ROUTE")[0]["metadata"]["filter_metadata"][LUA_FILTER];
        let replies = &setup.patches("NETWORK_FILTER")[0]["typed_config"]["local_reply_config"];
        Self {
            run,
            filters: setup.patches("HTTP_FILTER").into_iter().map(load).collect(),
            metadata: serde_json::from_value(metadata.clone()).unwrap(),
            clusters: setup.clusters.clone(),
            mappers: replies["mappers"].as_array().unwrap().clone(),
            _lua: lua,
        }
    }

    fn ask(&self, host: &str, target: &str, headers: &[&str]) -> Answer {
        let own = [format!(":authority: {host}"), format!(":path: {target}")];
        let lines = parse_headers(own.iter().map(String::as_str).chain(headers.iter().copied()));
        let lines: Vec<_> = lines.into_iter().map(<[String; 2]>::from).collect();
        type Lines = Vec<[String; 2]>;
        let (lines, notes, answer): (Lines, BTreeMap<String, String>, Option<[String; 4]>) =
            self.run.call((self.filters.clone(), self.metadata.clone(), lines)).unwrap();
        if let Some([status, content_type, location, body]) = answer {
            return Answer::Refused {
                status: status.parse().unwrap(),
                content_type,
                location,
                body,
            };
        }
        let headers: Headers = lines.into_iter().map(Into::into).collect();
        let cluster = values(&headers, CLUSTER_HEADER).join(",");
        if self.clusters.contains(&cluster) {
            return Answer::Reached { cluster, headers };
        }
        self.without_cluster(&notes["target"])
    }
}

impl Scripts {
    /// What Envoy answers when the script has named a Service that does not exist.
    fn without_cluster(&self, target: &str) -> Answer {
        let matches = |mapper: &&Value| {
            let filters = &mapper["filter"]["and_filter"]["filters"];
            let value = &filters[1]["metadata_filter"]["matcher"]["value"];
            filters[0]["response_flag_filter"]["flags"][0] == "NC"
                && (value["present_match"] == true || value["string_match"]["exact"] == target)
        };
        let mapper = self.mappers.iter().find(matches).unwrap();
        Answer::Refused {
            status: serde_json::from_value(mapper["status_code"].clone()).unwrap(),
            content_type: mapper["body_format_override"]["content_type"].as_str().unwrap().into(),
            location: String::new(),
            body: mapper["body"]["inline_string"].as_str().unwrap().into(),
        }
    }
}

#[test]
fn the_table_of_cases_passes() {
    Table::read().passes::<Scripts>(false);
}

#[test]
fn a_path_prefix_stays_text_in_the_script() {
    let prefix = r#"/'..error"x"..'\]]%d"#;
    let rules = json!([{"pathPrefix": prefix, "target": "shop"}]);
    let scripts = Scripts::start(&Table::read().setup(&spec(json!({"routing": {"rules": rules}}))));
    let ask = |path: &str| scripts.ask("h", path, &["X-TF-Namespace: tenant-a"]);
    assert!(matches!(ask(&format!("{prefix}/cart")), Answer::Reached { .. }));
    assert!(matches!(ask("/cart"), Answer::Refused { status: 404, .. }));
}

#[test]
fn a_login_that_would_stay_with_a_shared_connection_is_refused() {
    let scripts = Scripts::start(&Table::read().setup(&ClusterSpec::default()));
    let ask = |line: &str| scripts.ask("h", "/?namespace=tenant-a", &[line]);
    for line in ["Authorization: NTLM c3RlcA==", "Proxy-Authorization: negotiate c3RlcA=="] {
        assert!(matches!(ask(line), Answer::Refused { status: 501, .. }), "{line}");
    }
    assert!(matches!(ask("Authorization: Bearer ntlm"), Answer::Reached { .. }));
}
