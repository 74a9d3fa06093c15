//! The web page, built into the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! assets {
    ($($name:literal: $kind:expr,)*) => {
        &[$((concat!("/", $name), $kind, include_str!(concat!("../../web/", $name))),)*]
    };
}

/// Path, media type and content. They are the same in every controller, so they need no token.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "icon.svg": "image/svg+xml",
    "style.css": "text/css; charset=utf-8",
    "actions.js": SCRIPT,
    "api.js": SCRIPT,
    "consumers.js": SCRIPT,
    "dialogs.js": SCRIPT,
    "dom.js": SCRIPT,
    "format.js": SCRIPT,
    "history.js": SCRIPT,
    "main.js": SCRIPT,
    "model.js": SCRIPT,
    "parts.js": SCRIPT,
    "plot.js": SCRIPT,
    "requests.js": SCRIPT,
    "store.js": SCRIPT,
};

pub fn index() -> Html<&'static str> {
    Html(include_str!("../../web/index.html"))
}

pub fn is_asset(path: &str) -> bool {
    ASSETS.iter().any(|asset| asset.0 == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut routes = Router::new().route("/", get(async || index()));
    for &(path, kind, content) in ASSETS {
        routes = routes.route(path, get(([(CONTENT_TYPE, kind)], content)));
    }
    routes
}
