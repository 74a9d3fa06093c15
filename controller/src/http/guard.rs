//! Who may read and who may act. Every request passes here before anything else looks at it.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::files::Token;
use super::page;
use super::routes::{HEALTH, refusal};
use crate::outgoing::is_loopback_name;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Tokens {
    pub full: Token,
    pub read: Token,
}

/// The rules of one listener.
#[derive(Clone)]
pub struct Guard {
    pub tokens: Arc<Tokens>,
    pub reads_need_token: bool,
}

pub async fn admit(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.refuse(&request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if is_unauthorized {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

impl Guard {
    fn refuse(&self, request: &Request) -> Option<Response> {
        let header = |name: &str| {
            let value = request.headers().get(name)?;
            Some(value.to_str().unwrap_or_default())
        };
        let path = request.uri().path();
        let is_read = [Method::GET, Method::HEAD].contains(request.method());

        // Any site can point a name of its own at this address, but has no token.
        let host = header(HOST.as_str()).unwrap_or_default();
        let is_local = |host: Authority| is_loopback_name(host.host());
        if !self.reads_need_token && !host.parse().is_ok_and(is_local) {
            return Some(refusal(
                StatusCode::FORBIDDEN,
                "the controller does not answer to this host name",
                "use localhost or 127.0.0.1, or set `token_for_reads` in [http]",
            ));
        }

        // Either scheme, since a proxy may have added the TLS.
        let has_other_origin = header(ORIGIN.as_str()).is_some_and(|origin| {
            (origin.split_once("://")).is_none_or(|(_, its)| !its.eq_ignore_ascii_case(host))
        });
        let is_from_other_site =
            header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
        let follows_a_link = is_read && path == "/" && header("sec-fetch-dest") == Some("document");
        if has_other_origin || is_from_other_site && !follows_a_link {
            return Some(refusal(
                StatusCode::FORBIDDEN,
                "the controller does not answer other sites",
                "open its own page",
            ));
        }

        let offered = header(AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, token)| token.trim());
        let may_read = self.tokens.read.matches(offered);
        let is_open = path == HEALTH || page::is_asset(path) || !self.reads_need_token;
        if self.tokens.full.matches(offered) || is_read && (is_open || may_read) {
            return None;
        }
        if is_read && path == "/" {
            // The page holds no data, and asks for the token.
            return Some((StatusCode::UNAUTHORIZED, page::index()).into_response());
        }
        let message = match offered {
            "" => "this needs the controller's token",
            _ if may_read => "this token can only read",
            _ => "the token is wrong",
        };
        Some(refusal(
            StatusCode::UNAUTHORIZED,
            message,
            "give the one in the file `token` of the controller's state folder",
        ))
    }
}
