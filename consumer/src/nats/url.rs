//! `nats://[USER[:PASSWORD]@]HOST[:PORT][,HOST…]/STREAM[?OPTION=VALUE&…]`

use std::fmt::{self, Debug, Display};
use std::path::Path;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::{Error, ErrorKind, Result};

const FORM: &str = "write it as nats://HOST/STREAM, or nats://USER:PASSWORD@HOST:PORT,HOST/STREAM";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'&');
const DEFAULT_PORT: u16 = 4222;
/// The stream's name is part of file names on the server.
const MAX_STREAM_NAME: usize = 200;

/// Each option, and the variable that stands in for it: that of the `nats` command, if it has one.
const OPTIONS: [(&str, &str); 11] = [
    ("user", "NATS_USER"),
    ("password", "NATS_PASSWORD"),
    ("token", "NATS_TOKEN"),
    ("creds", "NATS_CREDS"),
    ("nkey", "NATS_NKEY"),
    ("tlsca", "NATS_CA"),
    ("tlscert", "NATS_CERT"),
    ("tlskey", "NATS_KEY"),
    ("tlsfirst", "NATS_TLSFIRST"),
    ("js-domain", "NATS_JS_DOMAIN"),
    ("site", "TAPLINE_SITE"),
];

const FILES: [&str; 5] = ["creds", "nkey", "tlsca", "tlscert", "tlskey"];

/// A stream on a NATS server or cluster. It displays without its secrets.
#[derive(Clone, Eq, PartialEq)]
pub struct NatsUrl {
    pub(crate) has_tls_scheme: bool,
    /// Each with its port.
    pub(crate) servers: Vec<String>,
    pub(crate) stream: String,
    options: Vec<(String, String)>,
}

impl NatsUrl {
    /// Whether `url` has one of its schemes, `nats://` and `tls://`.
    pub fn is_one(url: &str) -> bool {
        let scheme = url.split_once("://").map_or("", |(scheme, _)| scheme);
        scheme.eq_ignore_ascii_case("nats") || scheme.eq_ignore_ascii_case("tls")
    }

    /// Whether a server of this URL's would be sent a secret that is not in the URL itself.
    pub fn borrows_credentials(url: &str) -> bool {
        url.parse().is_ok_and(|url: Self| {
            let is_given = |name: &str| url.options.iter().any(|(key, _)| key == name);
            let mut secrets = ["user", "password", "token"]
                .into_iter()
                .filter(|it| !is_given(it));
            secrets.any(|name| url.option(name).is_some())
                || FILES.iter().any(|name| url.option(name).is_some())
        })
    }

    /// Takes the files that the URL names to be in `folder`, unless their paths are absolute.
    pub fn anchor(&mut self, folder: &Path) {
        for (_, path) in self
            .options
            .iter_mut()
            .filter(|(key, _)| FILES.contains(&&**key))
        {
            *path = folder.join(&*path).display().to_string();
        }
    }

    /// From the URL, or else from the environment.
    pub(crate) fn option(&self, name: &str) -> Option<String> {
        let given = self.options.iter().rfind(|(key, _)| key == name);
        let (_, variable) = OPTIONS.iter().find(|(key, _)| *key == name)?;
        let value = given.map(|(_, value)| value.clone());
        (value.or_else(|| std::env::var(variable).ok())).filter(|value| !value.is_empty())
    }

    /// All that concerns one stream is under one prefix, so that permissions can name it.
    pub(crate) fn subject(&self, rest: impl Display) -> String {
        format!("tapline.{}.{rest}", self.stream)
    }
}

/// No part of the URL is quoted, since a stray character can put a password anywhere in it.
fn invalid(fault: &str, next_step: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, format!("the NATS URL {fault}")).with_next_step(next_step)
}

fn decoded(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8();
    Ok((text.map_err(|_| invalid("has an escape that is not UTF-8", FORM))?).into_owned())
}

fn server(address: &str) -> Result<String> {
    let url = url::Url::parse(&format!("nats://{address}")).ok();
    let server = url.and_then(|url| {
        let host = url.host_str()?.to_ascii_lowercase();
        Some(format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT)))
    });
    server.ok_or_else(|| invalid("has a host or a port that is missing or wrong", FORM))
}

impl FromStr for NatsUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let parts = url.split_once("://").filter(|_| Self::is_one(url));
        let (scheme, rest) = parts.ok_or_else(|| invalid("must begin with nats://", FORM))?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (stream, query) = path.split_once('?').unwrap_or((path, ""));
        let (login, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
        let stream = stream.trim_end_matches('/');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if stream.is_empty() {
            return Err(invalid("names no stream", FORM));
        } else if stream.len() > MAX_STREAM_NAME || !stream.chars().all(is_plain) {
            let rule = format!(
                "use up to {MAX_STREAM_NAME} letters, digits, - and _; in a password, write / as %2F"
            );
            return Err(invalid("has a stream's name that NATS does not take", rule));
        }
        let mut options = match login.split_once(':') {
            Some((user, password)) => vec![("user", user), ("password", password)],
            None if login.is_empty() => Vec::new(),
            None => vec![("token", login)],
        };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let is_known = |(key, _): &(&str, &str)| OPTIONS.iter().any(|(name, _)| name == key);
            options.push(pair.split_once('=').filter(is_known).ok_or_else(|| {
                let names = OPTIONS.map(|(name, _)| name).join(", ");
                invalid("has an unknown option", format!("choose among {names}"))
            })?);
        }
        let options = (options.into_iter()).map(|(key, value)| Ok((key.into(), decoded(value)?)));
        Ok(Self {
            has_tls_scheme: scheme.eq_ignore_ascii_case("tls"),
            servers: addresses.split(',').map(server).collect::<Result<_>>()?,
            stream: stream.to_owned(),
            options: options.collect::<Result<_>>()?,
        })
    }
}

impl Display for NatsUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.has_tls_scheme { "tls" } else { "nats" };
        write!(f, "{scheme}://{}/{}", self.servers.join(","), self.stream)?;
        match self.options.iter().rfind(|(key, _)| key == "site") {
            Some((_, site)) => write!(f, "?site={}", utf8_percent_encode(site, ESCAPED)),
            None => Ok(()),
        }
    }
}

impl Debug for NatsUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::NatsUrl;

    #[test]
    fn a_url_gives_servers_and_login_and_shows_no_secret() {
        let url: NatsUrl = "NATS://ann:se%2Fcret@One,[::1]:5/shop/?site=a%20b"
            .parse()
            .unwrap();
        assert_eq!(url.to_string(), "nats://one:4222,[::1]:5/shop?site=a%20b");
        assert_eq!(url.option("password").unwrap(), "se/cret");
        assert_eq!(url.option("site").unwrap(), "a b");
        let url: NatsUrl = "tls://cret@host/shop".parse().unwrap();
        assert!(url.has_tls_scheme && url.option("token").unwrap() == "cret");

        for (url, fault) in [
            ("nats://ann:cret@host", "names no stream"),
            ("nats://ann:se/cret@host/shop", "stream's name"),
            ("nats://host/a.b", "stream's name"),
            ("nats://host:cret/shop", "a port"),
            ("nats:///shop", "a host"),
            ("nats://host/shop?password=se&cret", "unknown option"),
        ] {
            let error = url.parse::<NatsUrl>().unwrap_err().to_string();
            assert!(error.contains(fault) && !error.contains("cret"), "{error}");
        }
    }
}
