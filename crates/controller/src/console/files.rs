//! The console's files, which are built into the program. They hold no data, so they need no login.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::browsers::confinement;

macro_rules! embedded {
    ($($name:literal,)+) => { &[$(($name, include_str!(concat!("../../console/", $name)))),+] };
}

const PAGE: &str = "index.html";
const FILES: &[(&str, &str)] = embedded![
    "core/action.js",
    "core/dom.js",
    "core/feed.js",
    "core/fleet.js",
    "core/format.js",
    "core/http.js",
    "core/route.js",
    "core/search.js",
    "core/session.js",
    "icon.svg",
    "index.html",
    "main.js",
    "map/arrange.js",
    "map/items.js",
    "map/layout.js",
    "map/map.js",
    "map/wires.js",
    "pages/add-node.js",
    "pages/apply.js",
    "pages/certificates.js",
    "pages/node.js",
    "pages/nodes.js",
    "pages/overview.js",
    "pages/problems.js",
    "pages/service.js",
    "pages/services.js",
    "pages/sign-in.js",
    "pages/tenants.js",
    "parts/declaration.js",
    "parts/editor.js",
    "parts/icons.js",
    "parts/join.js",
    "parts/problems.js",
    "parts/shell.js",
    "parts/table.js",
    "parts/theme.js",
    "parts/trace.js",
    "parts/widgets.js",
    "styles/content.css",
    "styles/controls.css",
    "styles/layout.css",
    "styles/map.css",
    "styles/theme.css",
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let path = if name == PAGE { "/".into() } else { format!("/console/{name}") };
        let answer =
            move || async move { (confinement(), [(CONTENT_TYPE, media_type(name))], text) };
        router.route(&path, get(answer))
    })
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
