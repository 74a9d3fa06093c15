//! The names of sources and targets, as users type them.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use crate::connect::mysql::MysqlUrl;
use crate::connect::postgres::PostgresUrl;
use crate::nats::NatsUrl;
use crate::source::{self, Source};
use crate::target::Target;
use crate::target::sqlite::SqliteTarget;
use crate::{Error, ErrorKind, Result, Stop, cited};

/// Where changes come from.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum SourceUrl {
    /// `sqlite:PATH`: a database that is captured by the extension.
    Sqlite(PathBuf),
    /// `journal:DIR`: the journal of a host that loads the C library.
    Journal(PathBuf),
    /// `postgres://`: a database whose server has loaded the host.
    Postgres(PostgresUrl),
    /// `nats://HOST/STREAM`: whatever a relay serves there.
    Nats(NatsUrl),
}

/// Where changes go.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum TargetUrl {
    /// `sqlite:PATH`: a database file, which is created if it is missing.
    Sqlite(PathBuf),
    /// `postgres://…`, as libpq takes it.
    Postgres(PostgresUrl),
    /// `mysql://…` or `mariadb://…`.
    Mysql(MysqlUrl),
    /// `jsonl:PATH`: a file of change events, which is created if it is missing.
    Jsonl(PathBuf),
    /// `jsonl:-`: change events on standard output.
    StandardOutput,
}

impl SourceUrl {
    /// Opens the source and its journal. This blocks.
    pub fn open(&self) -> Result<Box<dyn Source>> {
        self.open_until(&Stop::default())
    }

    /// As [`SourceUrl::open`]. The source's waits end at `stop`.
    pub(crate) fn open_until(&self, stop: &Stop) -> Result<Box<dyn Source>> {
        match self {
            Self::Postgres(url) => source::postgres::open(url, stop),
            Self::Sqlite(path) => source::sqlite::open(path),
            Self::Journal(dir) => source::journal::open(dir),
            Self::Nats(url) => source::nats::open(url, stop),
        }
    }

    /// As [`SourceUrl::open`], but a journal that is missing is an error, and is not made anew.
    pub fn inspect(&self) -> Result<Box<dyn Source>> {
        self.inspect_until(&Stop::default())
    }

    /// As [`SourceUrl::inspect`]. The source's waits end at `stop`.
    pub(crate) fn inspect_until(&self, stop: &Stop) -> Result<Box<dyn Source>> {
        match self {
            Self::Sqlite(path) => source::sqlite::inspect(path),
            Self::Journal(_) => self.open(),
            Self::Postgres(url) => source::postgres::inspect(url, stop),
            Self::Nats(url) => source::nats::inspect(url, stop),
        }
    }

    /// The tables that would be captured, if that is the consumer's job and has never been done.
    pub(crate) fn preview(
        &self,
        stop: &Stop,
    ) -> Result<Option<Vec<std::sync::Arc<tapline::Table>>>> {
        match self {
            Self::Postgres(url) => source::postgres::preview(url, stop),
            Self::Nats(url) => source::nats::preview(url, stop),
            Self::Sqlite(_) | Self::Journal(_) => Ok(None),
        }
    }

    /// Refuses a server's database as its own target. Files are told apart once they are open.
    pub fn refuse_same(&self, target: &TargetUrl, stop: &Stop) -> Result<()> {
        match (self, target) {
            (Self::Postgres(source), TargetUrl::Postgres(target)) => {
                source::postgres::refuse_same(source, target, stop)
            }
            (Self::Nats(source), TargetUrl::Postgres(target)) => {
                source::nats::refuse_same(source, target, stop)
            }
            _ => Ok(()),
        }
    }

    /// Opens it for the first time, having started capture where that is the consumer's job.
    ///
    /// `started` is called once capture is on, with the name of a new slot. Opening may still fail.
    pub(crate) fn start(
        &self,
        target: Option<&TargetUrl>,
        replace: bool,
        stop: &Stop,
        started: impl FnOnce(Option<String>),
    ) -> Result<Box<dyn Source>> {
        let target = match target {
            Some(TargetUrl::Postgres(target)) => Some(target),
            _ => None,
        };
        match self {
            Self::Postgres(url) => source::postgres::start(url, target, replace, stop, started),
            Self::Nats(url) => source::nats::start(url, target, replace, stop, started),
            Self::Sqlite(_) | Self::Journal(_) => {
                started(None);
                self.open_until(stop)
            }
        }
    }

    /// The file or folder that it is, if it is one.
    pub(crate) fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Sqlite(path) | Self::Journal(path) => Some(path),
            Self::Postgres(_) | Self::Nats(_) => None,
        }
    }
}

impl TargetUrl {
    /// A connection to it, not yet opened. Its waits end at `stop`.
    pub fn target(&self, stop: &Stop) -> Result<Box<dyn Target>> {
        match self {
            Self::Sqlite(path) => Ok(Box::new(SqliteTarget::new(path, stop)?)),
            Self::Postgres(url) => Ok(crate::target::postgres::target(url, stop)),
            Self::Mysql(url) => Ok(crate::target::mysql::target(url, stop)),
            Self::Jsonl(path) => crate::target::jsonl::file(path, None, stop),
            Self::StandardOutput => Ok(crate::target::jsonl::standard_output(stop)),
        }
    }

    /// Whether it is a stream of events, and no database.
    pub fn takes_events(&self) -> bool {
        matches!(self, Self::Jsonl(_) | Self::StandardOutput)
    }

    /// The name of its position in a journal. The target need not exist, and is not opened.
    pub fn name(&self) -> Result<String> {
        Ok(crate::subscription::name(
            self.target(&Stop::default())?.name(),
        ))
    }

    /// Refuses a target that is the source, or a part of it.
    pub fn refuse_part_of(&self, source: &dyn Source) -> Result<()> {
        crate::target::refuse_part_of(source, &*self.target(&Stop::default())?)
    }
}

impl FromStr for SourceUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        match (path_after("sqlite", url), path_after("journal", url)) {
            (Some(path), _) => Ok(Self::Sqlite(path)),
            (_, Some(dir)) => Ok(Self::Journal(dir)),
            _ if PostgresUrl::is_one(url) => of_a_server(url).map(Self::Postgres),
            _ if NatsUrl::is_one(url) => of_a_server(url).map(Self::Nats),
            _ => Err(unknown(
                "source",
                url,
                "sqlite:PATH, postgres://HOST/DATABASE, journal:DIR or nats://HOST/STREAM",
            )),
        }
    }
}

impl FromStr for TargetUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        match path_after("jsonl", url) {
            Some(path) if path.as_os_str() == "-" => return Ok(Self::StandardOutput),
            Some(path) => return Ok(Self::Jsonl(path)),
            None => {}
        }
        match path_after("sqlite", url) {
            Some(path) if path.as_os_str() == ":memory:" => {
                let message = "an in-memory database cannot be a target: nobody could read it";
                Err(Error::new(ErrorKind::Invalid, message).with_next_step("name a file"))
            }
            Some(path) => Ok(Self::Sqlite(path)),
            None if PostgresUrl::is_one(url) => of_a_server(url).map(Self::Postgres),
            None if MysqlUrl::is_one(url) => of_a_server(url).map(Self::Mysql),
            None => Err(unknown(
                "target",
                url,
                "sqlite:PATH, postgres://HOST/DATABASE, mysql://HOST/DATABASE or jsonl:PATH",
            )),
        }
    }
}

impl Display for SourceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Journal(dir) => write!(f, "journal:{}", dir.display()),
            Self::Postgres(url) => url.fmt(f),
            Self::Nats(url) => url.fmt(f),
        }
    }
}

impl Display for TargetUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Postgres(url) => url.fmt(f),
            Self::Mysql(url) => url.fmt(f),
            Self::Jsonl(path) => write!(f, "jsonl:{}", path.display()),
            Self::StandardOutput => f.write_str("jsonl:-"),
        }
    }
}

/// Takes `scheme://PATH` as `scheme:PATH`, since other tools write it so.
fn path_after(scheme: &str, url: &str) -> Option<PathBuf> {
    let (found, rest) = url.split_once(':')?;
    let path = rest.strip_prefix("//").unwrap_or(rest);
    (found.eq_ignore_ascii_case(scheme) && !path.is_empty()).then(|| path.into())
}

/// A password that is taken for a part of the database's name would be shown with it.
fn of_a_server<Url: FromStr<Err = Error>>(url: &str) -> Result<Url> {
    let before_parameters = url.split('?').next().unwrap_or_default();
    let place = before_parameters.rsplit('@').next().unwrap_or_default();
    if place.to_ascii_lowercase().contains("password=") {
        let message = "the URL has a password in the name of its host or database";
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_next_step("put ? before the first parameter, and & between them"));
    }
    url.parse()
}

fn unknown(role: &str, url: &str, forms: &str) -> Error {
    // Only the scheme is shown, since the rest may hold a password.
    let message = match url.split_once(':') {
        _ if url
            .split(':')
            .next()
            .is_some_and(|head| head.contains(['=', '@'])) =>
        {
            format!("the {role} is not a URL")
        }
        Some((scheme, "" | "//")) => format!("the {role} \"{scheme}:\" names no path"),
        Some((scheme, _)) => format!("\"{scheme}:\" is not a kind of {role} that tapline knows"),
        None => format!("the {role} {} does not say what kind it is", cited(url)),
    };
    Error::new(ErrorKind::Invalid, message).with_next_step(format!("write it as {forms}"))
}
