//! The one error type, whose kinds are the statuses of the C ABI.

use std::path::Path;
use std::{fmt, io};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An argument is wrong.
    Invalid,
    /// The call is out of order.
    State,
    UnknownTable,
    /// A table's definition is malformed.
    Definition,
    NotAJournal,
    /// The journal has a newer format than this build reads.
    Version,
    /// The journal's size limit is reached, or its disk is full.
    Full,
    /// Somebody else held on for longer than the timeout.
    Busy,
    Io,
    Damaged,
    /// One of [`crate::limits`] is exceeded.
    Limit,
    /// A sync has failed. Nothing is written until every handle has been closed.
    Failed,
    InDoubt,
    /// The handle belongs to the parent of this process.
    Forked,
    Panic,
    /// A position is pruned, or is not in this journal's history.
    Lost,
}

// Boxed, so that the hot path's results fit a register.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub(crate) fn out_of_memory(_: std::collections::TryReserveError) -> Self {
        Self::new(
            ErrorKind::Limit,
            "there is not enough memory to record the change",
        )
    }

    pub(crate) fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let kind = match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => ErrorKind::Full,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("cannot {action} {}: {cause}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// Returns an error of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}
pub(crate) use fail;

pub(crate) trait During<T> {
    /// Names what was being done, and to which file.
    fn during(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, &cause))
    }
}

/// A user's name or text in double quotes, for a message. Unlike `{:?}`, it keeps the combining
/// marks that many scripts need.
pub fn cited(name: &str) -> String {
    format!("\"{}\"", name.escape_debug()).replace("\\'", "'")
}

#[cfg(test)]
mod tests {
    use super::cited;

    #[test]
    fn a_cited_name_keeps_its_marks_and_stays_on_one_line() {
        assert_eq!(cited("ग्राहक's"), "\"ग्राहक's\"");
        assert_eq!(cited("a\"\\'\n\u{1b}"), r#""a\"\\'\n\u{1b}""#);
    }
}
