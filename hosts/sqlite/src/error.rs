//! What can go wrong, and how it is told to SQLite.

use std::ffi::c_int;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use tapline::cited;

use crate::code;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// A call into SQLite failed, with this primary result code.
    Sqlite {
        code: c_int,
        message: String,
    },
    Journal(tapline::Error),
    /// Nobody has run `tapline_enable()`, or only its schema was copied.
    NotEnabled,
    /// Capture was enabled on `original`, and the journal is not here.
    Copy {
        original: PathBuf,
    },
    /// What is in the journal's place is no journal, or no longer one.
    Obstructed(tapline::Error),
    /// The table's shape rules out capturing it rightly.
    Uncapturable {
        table: String,
        reason: String,
    },
    /// Under `journal_mode=OFF` nobody can tell what a rollback leaves behind.
    NoRollback,
    Refused(String),
}

impl Error {
    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self::Refused(message.into())
    }

    /// Whether another connection holds a lock, so that trying again may succeed.
    pub fn is_locked(&self) -> bool {
        match self {
            Self::Sqlite { code, .. } => matches!(*code, code::BUSY | code::PROTOCOL),
            Self::Journal(error) => error.kind() == tapline::ErrorKind::Busy,
            _ => false,
        }
    }

    pub fn is_not_a_database(&self) -> bool {
        self.code() == code::NOTADB
    }

    /// The result code that the application sees.
    pub(crate) fn code(&self) -> c_int {
        match self {
            Self::Sqlite { code, .. } => *code,
            Self::Journal(error) => match error.kind() {
                tapline::ErrorKind::Full => code::FULL,
                tapline::ErrorKind::Io | tapline::ErrorKind::Failed => code::IOERR,
                _ => code::ERROR,
            },
            _ => code::ERROR,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sqlite { message, .. } | Self::Refused(message) => f.write_str(message),
            Self::Journal(error) => error.fmt(f),
            Self::NotEnabled => f.write_str(
                "this database has capture's triggers but not its state, as a schema-only clone \
                 or a restored dump does; run SELECT tapline_disable() to write without capture, \
                 or SELECT tapline_enable() to capture it",
            ),
            Self::Copy { original } => write!(
                f,
                "this database is a copy of {}, or was moved without its journal; run SELECT \
                 tapline_disable() to write without capture, or SELECT tapline_enable() to give \
                 it a journal of its own",
                original.display()
            ),
            Self::Obstructed(cause) => write!(
                f,
                "{cause}; move it away, and a new journal is started and targets are reloaded"
            ),
            Self::NoRollback => f.write_str(
                "SQLite cannot roll back under PRAGMA journal_mode=OFF, so changes cannot be \
                 captured; choose another journal mode",
            ),
            Self::Uncapturable { table, reason } => write!(
                f,
                "table {} cannot be captured: {reason}; SELECT tapline_enable() leaves it out",
                cited(table)
            ),
        }
    }
}

impl std::error::Error for Error {}

impl From<tapline::Error> for Error {
    fn from(error: tapline::Error) -> Self {
        Self::Journal(error)
    }
}

/// An error as SQLite takes it. It is kept, and repeated, until what caused it is rolled back.
#[derive(Clone)]
pub(crate) struct Failure {
    pub code: c_int,
    pub message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (code, message) = (error.code(), format!("tapline: {error}"));
        Self { code, message }
    }
}

/// Turns a panic into an error, since none may unwind into SQLite.
#[inline]
pub(crate) fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or("panic");
        let error = tapline::Error::new(
            tapline::ErrorKind::Panic,
            format!("internal error, please report it: {text}"),
        );
        Err(error.into())
    })
}
