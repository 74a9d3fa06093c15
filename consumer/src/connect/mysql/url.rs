//! `mysql://` URLs, completed from the option files and environment variables.

use std::fmt::{self, Debug, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::option_file::Reader;
use super::settings::Settings;
use crate::{Error, ErrorKind, Result, cited};

const DEFAULT_PORT: u16 = 3306;
/// Where Debian, Red Hat and the makers' own builds put it.
const USUAL_SOCKETS: [&str; 3] = [
    "/run/mysqld/mysqld.sock",
    "/var/lib/mysql/mysql.sock",
    "/tmp/mysql.sock",
];
const VARIABLES: [(&str, &str); 4] = [
    ("MYSQL_HOST", "host"),
    ("MYSQL_TCP_PORT", "port"),
    ("MYSQL_UNIX_PORT", "socket"),
    ("MYSQL_PWD", "password"),
];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

/// A database of MariaDB or MySQL. It displays without its user and password.
#[derive(Clone, Eq, PartialEq)]
pub struct MysqlUrl {
    /// What the URL itself says, in order.
    options: Vec<(String, Option<String>)>,
    /// These two stay as they were first found, so that one name never means two databases.
    pub(super) address: Address,
    pub(crate) database: String,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub(super) enum Address {
    Tcp(String, u16),
    Socket(String),
    /// `localhost`, with no socket named: one of the usual ones, or else this port.
    Local(u16),
}

impl Address {
    pub fn socket(&self) -> Option<&str> {
        match self {
            Self::Tcp(..) => None,
            Self::Socket(path) => Some(path),
            Self::Local(_) => (USUAL_SOCKETS.into_iter()).find(|path| Path::new(path).exists()),
        }
    }

    pub fn host_and_port(&self) -> (&str, u16) {
        match self {
            Self::Tcp(host, port) => (host, *port),
            Self::Socket(_) => ("localhost", DEFAULT_PORT),
            Self::Local(port) => ("localhost", *port),
        }
    }
}

impl MysqlUrl {
    /// Whether the text has one of the two schemes.
    pub fn is_one(url: &str) -> bool {
        let is_it = |scheme: &str| matches!(&*scheme.to_lowercase(), "mysql" | "mariadb");
        url.split_once(':').is_some_and(|(scheme, _)| is_it(scheme))
    }

    /// Whether the text is a URL that would have this machine's passwords or key files read for it,
    /// or leads to a socket, where a server may take this process's user on trust.
    pub fn borrows_credentials(text: &str) -> bool {
        let borrows = |options: Vec<_>| {
            let own = apply(&options, Settings::default())?;
            let files = [own.defaults_file, own.defaults_extra_file, own.ssl_key];
            Ok(files.iter().any(Option::is_some)
                || own.password.is_none() && complete(&options)?.password.is_some())
        };
        options_of(text).and_then(borrows).unwrap_or(false)
            || (text.parse()).is_ok_and(|url: Self| !matches!(url.address, Address::Tcp(..)))
    }

    /// Reads the files anew, since a password may have been changed there.
    pub(super) fn settings(&self) -> Result<Settings> {
        complete(&self.options)
    }
}

impl FromStr for MysqlUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let options = options_of(url)?;
        let (own, all) = (apply(&options, Settings::default())?, complete(&options)?);
        let port = all.port.unwrap_or(DEFAULT_PORT);
        let host = all.host.as_deref().unwrap_or("localhost").to_lowercase();
        let by_tcp = host != "localhost" || all.tcp || own.port.is_some();
        let address = match (own.socket, all.socket) {
            (Some(socket), _) => Address::Socket(socket),
            _ if by_tcp => Address::Tcp(host, port),
            (_, Some(socket)) => Address::Socket(socket),
            _ => Address::Local(port),
        };
        Ok(Self {
            address,
            database: all.database.ok_or_else(|| invalid("names no database"))?,
            options,
        })
    }
}

fn options_of(url: &str) -> Result<Vec<(String, Option<String>)>> {
    let rest = url.split_once("://").filter(|_| MysqlUrl::is_one(url));
    let (_, rest) = rest.ok_or_else(|| invalid("does not begin with mysql://"))?;
    let (authority, rest) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, server) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (database, query) = rest.split_once('?').unwrap_or((rest, ""));
    if database.contains('@') || server.contains('?') {
        // What looks like a host or a database may then be a part of the password.
        return Err(invalid("has a / in its password, or none after its host"));
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (host, port) = match server.strip_prefix('[').and_then(|s| s.split_once(']')) {
        Some((address, port)) => (address, port.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    };
    let is_socket = decode(host)?.starts_with('/');
    let parts = [
        ("user", user),
        ("password", password),
        (if is_socket { "socket" } else { "host" }, host),
        ("port", port),
        ("database", database),
    ];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let parameters = query.split('&').filter(|pair| !pair.is_empty());
    let parameters = parameters.map(|pair| match pair.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (pair, None),
    });
    (parts
        .map(|(name, value)| (name, Some(value)))
        .chain(parameters))
    .map(|(name, value)| Ok((decode(name)?, value.map(decode).transpose()?)))
    .collect()
}

/// The URL overrides the files, and those override the variables.
fn complete(options: &[(String, Option<String>)]) -> Result<Settings> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mut settings = Settings::default();
    for (name, option) in VARIABLES {
        if let Some(value) = variable(name) {
            settings.set(option, Some(value)).map_err(|fault| {
                let message = format!("the variable {name} holds {fault}");
                Error::new(ErrorKind::Invalid, message).with_next_step("correct it, or unset it")
            })?;
        }
    }

    let own = apply(options, Settings::default())?;
    let group_suffix = own.group_suffix.or_else(|| variable("MYSQL_GROUP_SUFFIX"));
    let mut reader = Reader {
        settings: &mut settings,
        group_suffix: group_suffix.as_deref().unwrap_or_default(),
    };
    if let Some(only) = &own.defaults_file {
        reader.read(only)?;
    } else {
        let home = variable("MARIADB_HOME").or_else(|| variable("MYSQL_HOME"));
        for folder in ["/etc", "/etc/mysql"].into_iter().chain(home.as_deref()) {
            reader.read_if_there(&Path::new(folder).join("my.cnf"), 0)?;
        }
        if let Some(extra) = &own.defaults_extra_file {
            reader.read(extra)?;
        }
        if let Some(home) = variable("HOME") {
            reader.read_if_there(&PathBuf::from(home).join(".my.cnf"), 0)?;
        }
    }
    apply(options, settings)
}

fn apply(options: &[(String, Option<String>)], mut settings: Settings) -> Result<Settings> {
    for (name, value) in options {
        let is_known = settings.set(name, value.clone());
        if !is_known.map_err(|fault| invalid(format!("has {fault}")))? {
            // A part of a password with stray signs in it ends up here.
            let is_word = name
                .bytes()
                .all(|b| b.is_ascii_alphabetic() || b"-_".contains(&b));
            let name = if is_word && value.is_some() {
                name
            } else {
                "..."
            };
            return Err(invalid(format!(
                "has the parameter {}, which tapline does not support",
                cited(name)
            )));
        }
    }
    Ok(settings)
}

/// Writes all that tells one target from another, wherever it came from.
impl Display for MysqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let database = utf8_percent_encode(&self.database, ESCAPED);
        match &self.address {
            Address::Tcp(host, port) if host.contains(':') => {
                write!(f, "mysql://[{host}]:{port}/{database}")
            }
            Address::Tcp(host, port) => write!(f, "mysql://{host}:{port}/{database}"),
            Address::Socket(path) => {
                let path = utf8_percent_encode(path, ESCAPED_IN_PATH);
                write!(f, "mysql://localhost/{database}?socket={path}")
            }
            Address::Local(_) => write!(f, "mysql://localhost/{database}"),
        }
    }
}

impl Debug for MysqlUrl {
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
    Error::new(ErrorKind::Invalid, format!("the mysql: URL {fault}")).with_next_step(
        "write it as mysql://USER@HOST:PORT/DATABASE?NAME=VALUE, with / in a password as %2F",
    )
}
