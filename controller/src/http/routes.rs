//! The same routes serve the socket and the network.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use bytesize::ByteSize;

use super::guard::{self, Guard};
use super::page;
use crate::controller::Controller;
use crate::failure::{Failure, Kind};
use crate::metrics;
use crate::protocol::{Command, Origin};

pub const HEALTH: &str = "/healthz";
pub const STATUS: &str = "/api/v1/status";
pub const COMMANDS: &str = "/api/v1/commands";

pub const MOST_BODY_BYTES: usize = 8 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);

pub(super) fn routes(controller: Controller, origin: Origin, guard: Guard) -> Router {
    let command = move |State(controller), body| execute(controller, origin, body);
    page::routes()
        .route(HEALTH, get(health))
        .route("/metrics", get(metrics))
        .route(STATUS, get(status))
        .route(COMMANDS, post(command))
        .with_state(controller)
        .layer(middleware::from_fn_with_state(guard, guard::admit))
}

pub(super) fn refusal(status: StatusCode, message: &str, next_step: &str) -> Response {
    let failure = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Failure::new(Kind::Forbidden, message),
        _ => Failure::invalid(message),
    };
    (status, Json(failure.with_next_step(next_step))).into_response()
}

pub fn too_large() -> Failure {
    let most = ByteSize(MOST_BODY_BYTES as u64);
    Failure::invalid(format!("the controller takes no command of over {most}"))
        .with_next_step("name tables by patterns, or split the configuration")
}

/// Needs no token, so it names nothing.
async fn health(State(controller): State<Controller>, RawQuery(query): RawQuery) -> Response {
    if query.as_deref() == Some("live") || controller.status().well {
        "ok\n".into_response()
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not well\n").into_response()
    }
}

async fn metrics(State(controller): State<Controller>) -> Response {
    let text = metrics::render(controller.status());
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response()
}

async fn status(State(controller): State<Controller>) -> Response {
    Json(controller.status()).into_response()
}

async fn execute(controller: Controller, origin: Origin, body: Body) -> Response {
    let body = match tokio::time::timeout(BODY_TIME, to_bytes(body, MOST_BODY_BYTES)).await {
        Ok(Ok(body)) => body,
        // Any other error is a connection that has gone.
        Ok(Err(_)) => return (StatusCode::PAYLOAD_TOO_LARGE, Json(too_large())).into_response(),
        Err(_) => {
            let message = "the command did not arrive in time";
            return refusal(StatusCode::REQUEST_TIMEOUT, message, "send it again");
        }
    };
    let command: Command = match serde_json::from_slice(&body) {
        Ok(command) => command,
        Err(error) => {
            return refusal(
                StatusCode::BAD_REQUEST,
                &format!("the controller does not understand the command: {error}"),
                concat!("use tapline ", env!("CARGO_PKG_VERSION")),
            );
        }
    };
    match controller.execute(command, origin).await {
        Ok(reply) => Json(reply).into_response(),
        Err(failure) => {
            let status = match failure.kind {
                Kind::Forbidden => StatusCode::FORBIDDEN,
                Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
                _ => StatusCode::UNPROCESSABLE_ENTITY,
            };
            (status, Json(failure)).into_response()
        }
    }
}
