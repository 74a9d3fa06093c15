//! libpq's connection URLs, completed from its service files and environment variables.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display};
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::files;
use crate::{Error, ErrorKind, Result, cited};

const DEFAULT_PORT: u16 = 5432;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const SSL_MODES: &[&str] = &[
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];
const SESSION_KINDS: &[&str] = &["any", "read-write", "read-only", "primary", "standby"];

/// Each parameter, its environment variable, and its values if they are few.
const PARAMETERS: &[(&str, &str, &[&str])] = &[
    ("host", "PGHOST", &[]),
    ("hostaddr", "PGHOSTADDR", &[]),
    ("port", "PGPORT", &[]),
    ("dbname", "PGDATABASE", &[]),
    ("user", "PGUSER", &[]),
    ("password", "PGPASSWORD", &[]),
    ("passfile", "PGPASSFILE", &[]),
    ("service", "PGSERVICE", &[]),
    ("options", "PGOPTIONS", &[]),
    ("application_name", "PGAPPNAME", &[]),
    ("connect_timeout", "PGCONNECT_TIMEOUT", &[]),
    (
        "channel_binding",
        "PGCHANNELBINDING",
        &["disable", "prefer", "require"],
    ),
    (
        "target_session_attrs",
        "PGTARGETSESSIONATTRS",
        SESSION_KINDS,
    ),
    ("sslmode", "PGSSLMODE", SSL_MODES),
    (
        "sslnegotiation",
        "PGSSLNEGOTIATION",
        &["postgres", "direct"],
    ),
    ("sslrootcert", "PGSSLROOTCERT", &[]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcert", "PGSSLCERT", &[]),
    ("sslkey", "PGSSLKEY", &[]),
    ("sslsni", "PGSSLSNI", &["0", "1"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    (
        "ssl_min_protocol_version",
        "PGSSLMINPROTOCOLVERSION",
        &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"],
    ),
];

/// These ask for safeguards that tapline lacks, so they must not pass unnoticed.
const REFUSED_VARIABLES: [&str; 3] = ["PGREQUIREAUTH", "PGREQUIREPEER", "PGSSLCRLDIR"];

/// tapline sets the encoding, and notices a dead connection, in its own way.
const IGNORED: [&str; 9] = [
    "client_encoding",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "sslcompression",
    "tcp_user_timeout",
];

/// A PostgreSQL database. It displays without its password.
#[derive(Clone, Default, Eq, PartialEq)]
pub struct PostgresUrl {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) database: String,
    parameters: BTreeMap<&'static str, String>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub(super) struct Host {
    /// A name, an address, or the folder of a socket.
    pub name: String,
    /// Stands in for looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

impl PostgresUrl {
    /// Whether the text has one of PostgreSQL's two schemes.
    pub fn is_one(url: &str) -> bool {
        let is_it = |scheme: &str| matches!(&*scheme.to_lowercase(), "postgres" | "postgresql");
        url.split_once(':').is_some_and(|(scheme, _)| is_it(scheme))
    }

    /// Whether the text is a URL that would have this machine's passwords or key files read for it,
    /// or leads to a socket, where a server may take this process's user on trust.
    pub fn borrows_credentials(text: &str) -> bool {
        let mut url = Self::default();
        if url.read(text).is_err() {
            return false;
        }
        let has_own = url.get("password").is_some();
        let names_file = ["passfile", "service", "sslkey"].map(|name| url.get(name).is_some());
        let has_any = |url: &Self| {
            let is_in_file = |host| files::password(url, host).is_some();
            url.get("password").is_some() || url.hosts.iter().any(is_in_file)
        };
        let is_vouched_for = |url: &Self| {
            url.get("sslkey").is_some()
                || files::in_home(".postgresql/postgresql.key").is_some_and(|key| key.exists())
                || url.hosts.iter().any(Host::is_socket)
        };
        names_file.contains(&true)
            || url.complete().is_ok() && (is_vouched_for(&url) || !has_own && has_any(&url))
    }

    pub(super) fn get(&self, parameter: &str) -> Option<&str> {
        let value = self.parameters.get(parameter);
        value.map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Gives a parameter its value, unless it has one.
    fn offer(&mut self, name: &str, value: String) -> Result<()> {
        if IGNORED.contains(&name) {
            return Ok(());
        }
        let Some(&(name, _, values)) = PARAMETERS.iter().find(|known| known.0 == name) else {
            // A password with a stray "?" in it ends up here.
            let is_word = name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
            let name = if is_word { name } else { "..." };
            return Err(invalid(format!(
                "has the parameter {}, which tapline does not support",
                cited(name)
            )));
        };
        if !self.parameters.contains_key(name) {
            if !values.is_empty() && !values.contains(&&*value) {
                return Err(invalid(format!(
                    "needs {name} to be one of {}",
                    values.join(", ")
                )));
            }
            self.parameters.insert(name, value);
        }
        Ok(())
    }

    fn read(&mut self, url: &str) -> Result<()> {
        let rest = url.split_once("://").filter(|_| Self::is_one(url));
        let (_, rest) = rest.ok_or_else(|| invalid("does not begin with postgres://"))?;
        let (login, rest) = match rest.find(['@', '/']) {
            Some(at) if rest[at..].starts_with('@') => (&rest[..at], &rest[at + 1..]),
            _ => ("", rest),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        if rest.contains('@') {
            // What looks like a host or a database is then a part of the password.
            return Err(invalid("has an @ or a / in its user name or password"));
        }
        // Of two values the later counts, and the query comes last.
        for pair in query.rsplit('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("ssl", "true")) => self.offer("sslmode", "require".to_owned())?,
                Some((name, value)) => self.offer(&decode(name)?, decode(value)?)?,
                None => return Err(invalid("has a parameter without a value")),
            }
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let split = |host| match str::strip_prefix(host, '[').and_then(|h| h.split_once(']')) {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => host.split_once(':').unwrap_or((host, "")),
        };
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let names = ["user", "password", "host", "port", "dbname"];
        for (name, value) in names
            .into_iter()
            .zip([user, password, &hosts, &ports, database])
        {
            if !value.is_empty() {
                self.offer(name, decode(value)?)?;
            }
        }
        Ok(())
    }

    fn complete(&mut self) -> Result<()> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let service = self.get("service").map(str::to_owned);
        if let Some(service) = service.or_else(|| variable("PGSERVICE")) {
            for (name, value) in files::service(&service)? {
                self.offer(&name, value)?;
            }
        }
        for &(name, from, _) in PARAMETERS {
            variable(from).map_or(Ok(()), |value| self.offer(name, value))?;
        }
        if let Some(name) = REFUSED_VARIABLES
            .iter()
            .find(|name| variable(name).is_some())
        {
            let message = format!("tapline does not support the variable {name}");
            return Err(Error::new(ErrorKind::Invalid, message).with_next_step("unset it"));
        }
        self.user = match self.get("user") {
            Some(user) => user.to_owned(),
            None => whoami::username().map_err(|_| invalid("names no user"))?,
        };
        self.database = self.get("dbname").unwrap_or(&self.user).to_owned();
        self.hosts = self.list_hosts()?;
        match self.get("connect_timeout").map(str::parse::<i32>) {
            Some(Err(_)) => Err(invalid("needs connect_timeout to be a number of seconds")),
            _ => Ok(()),
        }
    }

    fn list_hosts(&self) -> Result<Vec<Host>> {
        let list = |name| {
            self.get(name)
                .map_or(Vec::new(), |v| v.split(',').collect())
        };
        let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = names.len().max(addresses.len()).max(1);
        let fits = |list: &[&str]| list.is_empty() || list.len() == count;
        if !fits(&names) || !fits(&addresses) || !(fits(&ports) || ports.len() == 1) {
            return Err(invalid(
                "has different numbers of hosts, addresses and ports",
            ));
        }
        let host = |index: usize| {
            let given = |text: &&&str| !text.is_empty();
            let address = addresses.get(index).filter(given);
            let name = names.get(index).filter(given).or(address);
            let port = ports.get(index).or(ports.first()).filter(given);
            let port = port.map_or(Ok(DEFAULT_PORT), |port| port.parse());
            let address = address.map(|address| address.parse()).transpose();
            Ok(Host {
                name: name
                    .map_or_else(default_socket_folder, |name| *name)
                    .to_owned(),
                address: address.map_err(|_| invalid("has a hostaddr that is no address"))?,
                port: port.map_err(|_| invalid("has a port that is no number up to 65535"))?,
            })
        };
        (0..count).map(host).collect()
    }
}

/// Linux distributions build PostgreSQL with the first. Its makers' default is the second.
pub(super) fn default_socket_folder<'a>() -> &'a str {
    match Path::new("/var/run/postgresql").is_dir() {
        true => "/var/run/postgresql",
        false => "/tmp",
    }
}

impl FromStr for PostgresUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut url = Self::default();
        url.read(text)?;
        url.complete()?;
        Ok(url)
    }
}

/// Writes all that tells one target from another, wherever it came from.
impl Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoded = |text| utf8_percent_encode(text, ESCAPED);
        write!(f, "postgres://{}@", encoded(&self.user))?;
        for (index, host) in self.hosts.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            match host.name.parse() {
                Ok(IpAddr::V6(address)) => write!(f, "{comma}[{address}]:{}", host.port)?,
                _ => write!(f, "{comma}{}:{}", encoded(&host.name), host.port)?,
            }
        }
        write!(f, "/{}", encoded(&self.database))?;
        match self
            .get("options")
            .filter(|options| options.contains("search_path"))
        {
            Some(options) => write!(f, "?options={}", encoded(options)),
            None => Ok(()),
        }
    }
}

impl Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(invalid("has a percent escape that is no text")),
    }
}

/// The URL itself is not shown, since it may hold a password.
fn invalid(fault: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("the PostgreSQL URL {fault}")).with_next_step(
        "write it as postgres://USER@HOST:PORT/DATABASE?NAME=VALUE, with @ as %40 and / as %2F",
    )
}
