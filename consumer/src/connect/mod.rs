//! Connections to database servers, for sources and targets alike.

pub mod mysql;
pub mod postgres;
mod tls;
pub(crate) mod wait;

use std::hash::{BuildHasher, RandomState};

/// What to do about a row that the server cannot fit into one of its pages.
pub(crate) const ROW_TOO_WIDE: &str = "leave some columns out with `exclude`, split the table with \
    two mappings, or make it yourself with narrower types";

/// TLS that trusts the certificates in `roots`, or else the system's, and checks the server's name.
pub fn verifying_tls(roots: Option<std::path::PathBuf>) -> crate::Result<rustls::ClientConfig> {
    let tls = tls::Tls {
        verify: tls::Verify::IssuerAndName,
        roots,
        revocations: None,
        client: None,
        needs_version_3: false,
    };
    tls.config()
}

/// A name's part that nothing else has.
pub(crate) fn random_name() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}
