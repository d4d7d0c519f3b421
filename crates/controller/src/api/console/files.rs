//! The console's files, which are built into the program. They hold no data, so they need no login.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::browsers::confinement;

#[derive(rust_embed::Embed)]
#[folder = "console"]
struct Files;

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files =
        Files::iter().filter_map(|name| Some((Files::get(&name)?.data, media_type(&name)?, name)));
    files.fold(Router::new(), |router, (text, media_type, name)| {
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        router.route(
            &path,
            get(async move || (confinement(), [(CONTENT_TYPE, media_type)], text.clone())),
        )
    })
}

fn media_type(name: &str) -> Option<&'static str> {
    Some(match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        "js" => "text/javascript; charset=utf-8",
        _ => return None,
    })
}
