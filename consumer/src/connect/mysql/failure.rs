//! What the errors of MariaDB and MySQL mean, in words that quote no row's values.

use std::io;

use mysql_async::{DriverError, IoError, ServerError};

use crate::connect::ROW_TOO_WIDE;
use crate::{Error, ErrorKind};

const ABOUT_TLS: &str = "name the server's authority with ssl-ca=FILE, and its host as its \
    certificate does; ssl-mode=VERIFY_CA skips the name, and ssl-mode=REQUIRED every check";
const FOR_A_ROW: &str = "make the target's table take that row, then run this again";
const ANY_REMEDY: &str = "remove the cause, then run this again; nothing is applied twice";

/// The server's number for an error, or else 0.
pub(crate) fn code(failure: &mysql_async::Error) -> u16 {
    match failure {
        mysql_async::Error::Server(reply) => reply.code,
        _ => 0,
    }
}

pub(crate) fn explain(failure: mysql_async::Error) -> Error {
    let is_of_tls = |error: &io::Error| error.get_ref().is_some_and(|e| e.is::<rustls::Error>());
    let refusal = |message: String, next_step| {
        Error::new(ErrorKind::Target, message).with_next_step(next_step)
    };
    match failure {
        mysql_async::Error::Server(reply) => of_server(&reply),
        mysql_async::Error::Io(IoError::Io(error)) if is_of_tls(&error) => {
            refusal(format!("TLS failed: {error}"), ABOUT_TLS)
        }
        mysql_async::Error::Io(IoError::Tls(error)) => refusal(
            format!("cannot set TLS up: {error}"),
            "name PEM files, with X.509 version 3 certificates and a key that has no passphrase",
        ),
        mysql_async::Error::Io(IoError::Io(error)) => {
            Error::new(ErrorKind::Unavailable, error.to_string())
        }
        mysql_async::Error::Driver(
            DriverError::ConnectionClosed | DriverError::PacketOutOfOrder,
        ) => Error::new(ErrorKind::Unavailable, "the connection is closed"),
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => refusal(
            "the server does not offer TLS".to_owned(),
            "set TLS up there; or, on a network that you trust, add ssl-mode=DISABLED to the URL",
        ),
        // Its own words would show the packet's bytes.
        mysql_async::Error::Driver(DriverError::FromValue { .. } | DriverError::FromRow { .. }) => {
            refusal(
                "the server's answer has an unexpected type".to_owned(),
                ANY_REMEDY,
            )
        }
        other => refusal(other.to_string(), ANY_REMEDY),
    }
}

fn of_server(reply: &ServerError) -> Error {
    let ServerError {
        code,
        message,
        state,
    } = reply;
    let after = |words: &str| message.rfind(words).map_or("", |at| &message[at..]);
    let worded = |kind, words: &str| Error::new(kind, format!("{words} (error {code})"));
    let refusal = |next_step| worded(ErrorKind::Target, message).with_next_step(next_step);
    let rejection = |words: &str| worded(ErrorKind::RowRejected, words).with_next_step(FOR_A_ROW);
    match code {
        1045 | 1698 => refusal("give the right user and password, in ~/.my.cnf or in the URL"),
        1044 | 1142 | 1143 | 1227 => refusal("grant that right to the user, then run this again"),
        1038 => refusal("raise sort_buffer_size on the server, then run this again"),
        1049 => refusal("create that database, or name another"),
        1665 => refusal("set the server's binlog_format to MIXED or ROW"),
        1117 => refusal(ROW_TOO_WIDE),
        1118 => worded(ErrorKind::RowRejected, message).with_next_step(ROW_TOO_WIDE),
        // These have the state of a lost connection, but the next would fare no better.
        1153 => refusal("raise max_allowed_packet on the server, then run this again"),
        1251 => refusal("give the user a password with another authentication plugin"),
        // The storage engine's own words for a full disk.
        1030 if message.contains("error 28 ") => worded(ErrorKind::Unavailable, message),
        // A full disk, a lack of memory, threads or connections, and a user's quotas.
        1021 | 1037 | 1040 | 1041 | 1114 | 1135 | 1203 | 1226 | 1461 | 1637 | 3675
        // A lock timeout, a deadlock, and a table that was altered meanwhile.
        | 1020 | 1205 | 1213 | 1412 | 1615 | 3058
        // A server that is read-only or offline, as during a failover.
        | 1290 | 1792 | 1836 | 3032
        // A statement or connection that was killed, or timed out.
        | 1317 | 1927 | 1969 | 3024 | 3169 | 4031 => {
            worded(ErrorKind::Unavailable, message).of_a_lock(matches!(code, 1205 | 1213))
        }
        // Only a key may be quoted. The remedy is one for a load and another for a change.
        1062 if is_of_the_key(message) => worded(ErrorKind::RowRejected, message),
        1062 | 1586 => {
            let words = format!("a row has a duplicate{}", after(" for key "));
            rejection(&words)
        }
        // These name a column or a constraint, and quote no value.
        1048 | 1264 | 1265 | 1364 | 1406 | 3819 | 4025 => {
            rejection(message)
        }
        1267 | 3854 | 3988 => rejection("a column's character set cannot hold the text"),
        1292 | 1366 | 1367 | 1411 | 1690 | 3140 => {
            let words = format!("a value does not suit its type{}", after(" for column "));
            rejection(&words)
        }
        1642..=1644 => rejection("a trigger refused the row"),
        _ => match state.get(..2).unwrap_or_default() {
            // A lost connection, and a transaction that a cluster has rolled back.
"08" | "40" => worded(ErrorKind::Unavailable, message),
            "01" | "22" | "23" | "45" => rejection("the server refused a row"),
            _ => refusal(ANY_REMEDY),
        },
    }
}

/// MySQL puts the table's name before that of the index.
fn is_of_the_key(duplicate: &str) -> bool {
    duplicate.ends_with(" 'PRIMARY'") || duplicate.ends_with(".PRIMARY'")
}
