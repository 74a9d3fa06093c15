//! `[http]`.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use toml::Spanned;

use super::Problem;
use crate::failure::Failure;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    listen: Option<Spanned<Listen>>,
    certificate: Option<Spanned<PathBuf>>,
    key: Option<Spanned<PathBuf>>,
    /// On loopback too, for a machine that is shared or behind a proxy.
    token_for_reads: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub enum Listen {
    Off,
    /// Of loopback. A fixed default would keep a second controller on the machine from starting.
    AnyPort,
    At(SocketAddr),
}

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self::Off);
        }
        let address = match text.strip_prefix("localhost:") {
            Some(port) => port
                .parse()
                .ok()
                .map(|port| (Ipv4Addr::LOCALHOST, port).into()),
            None => text.parse().ok(),
        };
        address
            .map(Self::At)
            .ok_or(r#"expected an IP address and a port, such as "127.0.0.1:7480", or "off""#)
    }
}

impl Settings {
    /// Opens no file, since the configuration may be on its way to another machine.
    pub fn check(&mut self, folder: &Path) -> Result<(), Problem> {
        match (&mut self.certificate, &mut self.key) {
            (Some(certificate), Some(key)) => {
                for path in [certificate.get_mut(), key.get_mut()] {
                    *path = folder.join(&path);
                }
                Ok(())
            }
            (Some(only), None) | (None, Some(only)) => Err(Problem::new(
                only.span(),
                "HTTPS needs both a certificate and its key",
            )
            .with_next_step("set `certificate` and `key`; they may name one file")),
            (None, None) => match &self.listen {
                Some(listen) if self.is_beyond_loopback() => Err(Problem::new(
                    listen.span(),
                    "beyond loopback, the controller speaks only HTTPS",
                )
                .with_next_step("set `certificate` and `key`, or listen on 127.0.0.1")),
                _ => Ok(()),
            },
        }
    }

    pub fn listen(&self) -> Listen {
        let given = self.listen.as_ref();
        given.map_or(Listen::AnyPort, |listen| *listen.get_ref())
    }

    pub fn reads_need_token(&self) -> bool {
        self.token_for_reads || self.is_beyond_loopback()
    }

    fn is_beyond_loopback(&self) -> bool {
        matches!(self.listen(), Listen::At(address) if !address.ip().is_loopback())
    }

    pub fn tls(&self) -> Result<Option<TlsAcceptor>, Failure> {
        let (Some(certificate), Some(key)) = (&self.certificate, &self.key) else {
            return Ok(None);
        };
        let (certificate, key) = (certificate.get_ref(), key.get_ref());
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| match chain.is_empty() {
                true => Err(pem::Error::NoItemsFound),
                false => Ok(chain),
            })
            .map_err(|error| unusable(certificate, error))?;
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, error))?;
        #[allow(deprecated, reason = "ring is the only provider built")]
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(chain, secret)
            .map_err(|error| unusable(key, error))?;
        Ok(Some(Arc::new(config).into()))
    }
}

fn unusable(file: &Path, cause: impl Display) -> Failure {
    Failure::invalid(format!("cannot use {} for HTTPS: {cause}", file.display()))
        .with_next_step("name a certificate and its own key, as PEM with no passphrase")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The end-to-end tests listen on loopback only.
    #[test]
    fn reads_need_a_token_at_every_address_but_loopback() {
        let needs_token = |address| {
            let settings: Settings = toml::from_str(&format!("listen = '{address}'")).unwrap();
            settings.reads_need_token()
        };
        assert!(
            ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"]
                .into_iter()
                .all(needs_token)
        );
        assert!(
            !["127.0.0.1:1", "[::1]:1", "localhost:1"]
                .into_iter()
                .any(needs_token)
        );
    }
}
