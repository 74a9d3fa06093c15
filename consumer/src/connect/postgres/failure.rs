//! What PostgreSQL's errors mean, in words that quote no row's values.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::DbError;

/// Why a connection could not be made, or a statement failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Client(#[from] tokio_postgres::Error),
}

impl Failure {
    /// The server's SQLSTATE, or else the empty text.
    pub fn state(&self) -> &str {
        self.reply().map_or("", |reply| reply.code().code())
    }

    pub fn reply(&self) -> Option<&DbError> {
        match self {
            Self::Socket(_) => None,
            Self::Client(error) => error.as_db_error(),
        }
    }

    pub(super) fn remedy(&self) -> &'static str {
        match self.state() {
            "3D000" => "create that database, or name another",
            "28000" => "check the user's name, and the server's pg_hba.conf",
            "42501" => "grant that right to the user, then run this again",
            "53400" => "raise that limit on the server, then run this again",
            _ if self.is_of_tls() => {
                "check that sslrootcert names the server's authority, and that the URL has the \
                 host's name as its certificate does"
            }
            state if state == "28P01" || cause(self).contains("password missing") => {
                "give the right password in ~/.pgpass, in PGPASSWORD or in the URL"
            }
            _ => "remove the cause, then run this again; nothing is applied twice",
        }
    }

    /// The hint tells it from another lack of memory, in any of the server's languages.
    pub(super) fn lacks_room_for_locks(&self) -> bool {
        let hint = self.reply().and_then(DbError::hint).unwrap_or_default();
        self.state() == "53200" && hint.contains("max_locks_per_transaction")
    }

    fn io(&self) -> Option<&io::Error> {
        match self {
            Self::Socket(error) => Some(error),
            Self::Client(error) => error.source()?.downcast_ref(),
        }
    }

    fn is_of_tls(&self) -> bool {
        let inner = self.io().and_then(io::Error::get_ref);
        inner.is_some_and(|inner| inner.is::<rustls::Error>())
    }
}

/// Whether trying again on a new connection may succeed.
pub(super) fn is_passing(failure: &Failure) -> bool {
    match (failure, failure.state()) {
        (Failure::Client(error), "") if error.is_closed() => true,
        (_, "") => failure.io().is_some_and(|error| {
            !matches!(
                error.kind(),
                io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData
            )
        }),
        // A breach of protocol, such as a value that is not of its type's binary form.
        (_, "08P01") => false,
        // A limit that is set on the server, such as temp_file_limit.
        (_, "53400") => false,
        // A lock timeout, and a session that was idle for too long.
        (_, "55P03" | "25P03") => true,
        // The connection, a deadlock, a lack of resources, and an operator's intervention.
        (_, state) => matches!(&state[..2], "08" | "40" | "53" | "57"),
    }
}

pub(super) fn cause(failure: &Failure) -> String {
    let Some(reply) = failure.reply() else {
        return match failure.source() {
            Some(source) => format!("{failure}: {source}"),
            None => failure.to_string(),
        };
    };
    let (message, state) = (reply.message(), failure.state());
    match &state[..2] {
        _ if reply.routine() == Some("report_untranslatable_char") => {
            "a name or a value has a character that the database's encoding lacks".to_owned()
        }
        // These quote the value, after their first words.
        "22" if reply.routine() != Some("call_string_check_hook") => {
            let end = message.find(|c: char| matches!(c, '"' | ':') || c.is_ascii_digit());
            format!(
                "{} (SQLSTATE {state})",
                message[..end.unwrap_or(message.len())].trim_end()
            )
        }
        _ if reply.routine() == Some("exec_stmt_raise") => {
            format!("a trigger or function raised SQLSTATE {state}; the server's log has its words")
        }
        // Only the details name the views that are in the way.
        "2B" | "0A" if reply.detail().is_some() => {
            let detail = reply.detail().unwrap_or_default().replace('\n', "; ");
            format!("{message}: {detail}")
        }
        _ => message.to_owned(),
    }
}
