//! What a failed statement means for the consumer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::ddl::{INDEX, KEY};
use super::deferrable::TWIN;
use crate::connect::postgres::{Connection, Failure};

use crate::connect::ROW_TOO_WIDE;
use crate::target::refusal::{TAKE_THE_ROW, no_such_row, overtaken, tables_changed, too_many_rows};
use crate::target::server::dialect::Place;
use crate::{Error, ErrorKind, cited};

/// A table's rows are parked for this long after they have collided.
const PARKING_TIME: Duration = Duration::from_secs(60);
const MISCOUNT: &str = "tapline expected a number of rows, and found: ";

#[derive(Debug)]
pub(super) enum Fault {
    Server(tokio_postgres::Error),
    Count {
        expected: u64,
        found: u64,
    },
    /// A table is not as it was looked up.
    Altered,
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Server(error)
    }
}

/// What a statement is about.
#[derive(Clone)]
pub(super) enum Subject {
    Other,
    Position,
    /// Whether a table is still as it was looked up.
    Guard,
    Rows(Arc<Written>),
}

/// A table that is written to.
pub(super) struct Written {
    pub place: Place,
    /// It has secondary indexes of tapline's making.
    pub has_spare_indexes: bool,
    /// Its rows could collide in an index beside the key's, and are not parked yet.
    pub may_park: bool,
    pub is_stage: bool,
    /// Some of its values travel as text, and so may name tables, roles or functions.
    pub has_text_forms: bool,
}

/// When each table's rows last collided. All connections of a consumer share it.
pub(super) type Collisions = Arc<Mutex<HashMap<Place, Instant>>>;

pub(super) struct Faults {
    pub collisions: Collisions,
    /// A table of tapline's that was given a value too long for one of its indexes.
    pub overflowed: Option<Place>,
    /// A table with such indexes, into which this transaction is about to copy a stage.
    pub reloaded: Option<Place>,
}

/// Makes a statement fail unless it touches as many rows as the parameter of this number says, so
/// that a COMMIT behind it cannot pass.
pub(super) fn counted(statement: &str, parameter: usize) -> String {
    let expected = format!("${parameter}::bigint");
    format!(
        "WITH done AS ({statement} RETURNING 1)
         SELECT CAST(CASE WHEN count(*) <> {expected}
             THEN '{MISCOUNT}' || {expected} || ' ' || count(*) END AS integer) FROM done"
    )
}

fn miscount(message: &str) -> Option<(u64, u64)> {
    let (_, numbers) = message.split_once(MISCOUNT)?;
    let mut numbers = numbers.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

impl Faults {
    pub fn has_collided(&self, place: &Place) -> bool {
        let collisions = self
            .collisions
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        collisions
            .get(place)
            .is_some_and(|when| when.elapsed() < PARKING_TIME)
    }

    pub fn judge(&mut self, connection: &Connection, fault: Fault, subject: &Subject) -> Error {
        let failure = match fault {
            Fault::Server(error) => Failure::from(error),
            Fault::Count { expected, found } => return wrong_count(expected, found, subject),
            Fault::Altered => return tables_changed(),
        };
        if let Some((expected, found)) = failure.reply().and_then(|r| miscount(r.message())) {
            return wrong_count(expected, found, subject);
        }
        if let Some((_, key)) = failure.reply().and_then(|r| r.message().split_once(TWIN)) {
            return held_twice(key.trim_end_matches('"'), subject);
        }
        let state = failure.state().to_owned();
        let in_catalog = failure
            .reply()
            .is_some_and(|reply| reply.schema() == Some("pg_catalog"));
        let index = failure.reply().and_then(|reply| reply.constraint());
        let in_key = index.is_some_and(|index| !index.starts_with(INDEX));
        let in_own_key = index.is_some_and(|index| index.starts_with(KEY));
        // Limits share their states, and the words depend on the server's language.
        let routine = failure.reply().and_then(|reply| reply.routine());
        let is_too_wide = matches!(
            routine,
            Some("RelationGetBufferForTuple" | "raw_heap_insert")
        );
        let is_new_column = routine == Some("ATExecAddColumn");
        let error = connection.error(failure);
        let as_kind = |kind| Error::new(kind, error.to_string());
        match (subject, &*state) {
            (Subject::Guard, "0A000" | "22P02" | "42P01" | "42703" | "3F000") => tables_changed(),
            // Somebody made a table of the same name at the same moment.
            (_, "23505") if in_catalog => tables_changed(),
            (_, "0A000") if error.to_string().contains("during recovery") => {
                as_kind(ErrorKind::Unavailable).at("so the target is a standby for now")
            }
            (Subject::Rows(table), "23505" | "23P01") if table.may_park => {
                let mut collisions = self
                    .collisions
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                collisions.insert(table.place.clone(), Instant::now());
                as_kind(ErrorKind::Unavailable).at("so uniqueness is checked at the commit instead")
            }
            (_, "54000") if is_too_wide => {
                as_kind(ErrorKind::RowRejected).with_next_step(ROW_TOO_WIDE)
            }
            (_, "54011") if is_new_column => as_kind(ErrorKind::Mismatch).with_next_step(
                "dropped columns count too: drop the target's table, and it is loaded anew",
            ),
            (Subject::Rows(table), "54000") if table.has_spare_indexes && !in_key => {
                self.overflowed = Some(table.place.clone());
                as_kind(ErrorKind::Narrow).at(format!("in {}", cited(&table.place.full_name())))
            }
            (Subject::Other, "54000") if self.reloaded.is_some() && !in_key => {
                self.overflowed = self.reloaded.take();
                as_kind(ErrorKind::Narrow)
            }
            (Subject::Rows(table), "23505") if in_own_key && !table.is_stage => as_kind(
                ErrorKind::RowRejected,
            )
            .with_next_step(
                "the target was changed by hand, or two keys are one in their column's type: pass \
                 --replace to reload it",
            ),
            (Subject::Rows(table), "42P01" | "42704" | "42725" | "42883" | "3F000")
                if table.has_text_forms =>
            {
                as_kind(ErrorKind::RowRejected).with_next_step(
                    "a value names that object, as a regclass does: create it on the target, or \
                     leave the column or its table out",
                )
            }
            // A statement may be prepared ahead of its table's guard.
            (Subject::Rows(_), "42P01") => tables_changed(),
            (_, "2BP01" | "0A000") => as_kind(ErrorKind::Mismatch)
                .with_next_step("drop what depends on it, run this again, and then make that anew"),
            (_, state)
                if ["21", "22", "23", "27", "54", "P0"]
                    .iter()
                    .any(|class| state.starts_with(class)) =>
            {
                as_kind(ErrorKind::RowRejected)
            }
            _ => error,
        }
    }
}

fn held_twice(key: &str, subject: &Subject) -> Error {
    let message = format!("two rows collide in a deferrable constraint, at {key}");
    let error = Error::new(ErrorKind::RowRejected, message).with_next_step(TAKE_THE_ROW);
    match subject {
        Subject::Rows(table) => error.at(format!("in {}", cited(&table.place.full_name()))),
        _ => error,
    }
}

fn wrong_count(expected: u64, found: u64, subject: &Subject) -> Error {
    match subject {
        Subject::Position => overtaken(),
        _ if found < expected => no_such_row(),
        _ => too_many_rows(found),
    }
}
