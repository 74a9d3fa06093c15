//! Requests that tapline makes: to a controller, and to webhooks.

use std::error::Error;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Client, Url, redirect};
use rustls::{ClientConfig, RootCertStore};
use tapline_consumer::connect::verifying_tls;

use crate::failure::{Failure, Result};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// A client for `url`. It trusts `authority`, or else the system's authorities.
pub fn client(url: &Url, authority: Option<&Path>, socket: Option<PathBuf>) -> Result<Client> {
    let tls = match url.scheme() {
        "https" => verifying_tls(authority.map(Path::to_owned)).map_err(|error| {
            Failure::from(error).with_next_step("name a PEM certificate with --ca")
        })?,
        // Reading the system's certificates would take longer than the request.
        #[allow(deprecated, reason = "ring is the only provider built")]
        _ => ClientConfig::builder()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth(),
    };
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .connect_timeout(CONNECT_TIME)
        .pool_max_idle_per_host(0)
        // What was meant for one host must not follow a hint to another.
        .redirect(redirect::Policy::none());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if let Some(socket) = socket {
        builder = builder.unix_socket(socket);
    }
    builder
        .build()
        .map_err(|error| Failure::invalid(cause(error)))
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(is_loopback_name)
}

pub fn is_loopback_name(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// The innermost cause, without the URL, which may be a secret.
pub fn cause(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "it did not answer in time".to_owned();
    }
    let mut cause: &dyn Error = &error.without_url();
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
