//! What a consumer asks of the relay, and the answers, in JSON.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tapline::{JournalId, Position, Table};

use super::garbled;
use crate::condition::Condition;
use crate::{Error, ErrorKind, Result, Stage};

/// Of calls, messages and records together. It is the last part of a greeting's subject.
pub(crate) const PROTOCOL: u32 = 1;
/// A consumer shows this often that it is alive.
pub(crate) const BEAT_INTERVAL: Duration = Duration::from_millis(500);

/// Goes to whichever relay serves the stream.
#[derive(Deserialize, Serialize)]
pub(crate) enum Greeting {
    /// Is answered with the name of the relay's source.
    Probe,
    /// Is answered with the subject for the calls of a new *visit*: one opening of the source.
    Visit,
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Call {
    Beat(Beat),
    /// Ends the visit.
    Leave,
    /// Stops reading a feed. If that is for missing a part of it, nobody may join it any more.
    Detach {
        ticket: u64,
        has_missed: bool,
    },
    Journal(JournalCall),
    Source(SourceCall),
}

/// These run side by side.
#[derive(Deserialize, Serialize)]
pub(crate) enum JournalCall {
    End,
    SettledPosition,
    FirstToken,
    LastToken,
    LastRewind,
    IsPruned,
    TakesOrders,
    InDoubt,
    Uncaptured,
    Consumers,
    IsStillCommitted(Text<Position>, u64),
    PlaceOf(String),
    Forget(String),
    /// Without `rebuildable`, the place is a brief one.
    Subscribe {
        name: String,
        rebuildable: Option<bool>,
    },
    Witness {
        ticket: u64,
        token: u64,
    },
    Unsubscribe {
        ticket: u64,
        acknowledged: Option<Text<Position>>,
    },
    /// Where a reader would begin, and how far it could read at once.
    Find(Option<Text<Position>>),
    /// `known` is a feed, and how many of its definitions the caller has.
    Attach {
        after: Text<Position>,
        known: (u64, usize),
    },
    Measure {
        backlog: u64,
        after: Text<Position>,
        time: Duration,
    },
}

/// These run one after another.
#[derive(Deserialize, Serialize)]
pub(crate) enum SourceCall {
    Open(Opening),
    /// Whether this advisory lock is taken in the source, if that is a PostgreSQL database.
    IsLocked(i64),
    /// The tables of a source whose capture has yet to be started.
    Preview,
    Tables,
    Partitions,
    Withheld,
    Uncovered,
    Unarmed,
    Fence,
    Goal,
    Poll,
    Sequences,
    SequenceStates(Vec<u32>),
    Captured,
    SetCapture(BTreeSet<u32>, bool),
    Host,
    Throttle(Option<u64>, Duration),
    Scan(String),
    /// Follows [`SourceCall::Scan`], and says whether the rows only go to a decoder.
    Rows(bool),
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) enum Opening {
    Inspect,
    Open,
    Start { replace: bool },
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Opened {
    pub journal: Text<JournalId>,
    pub offers_scan: bool,
    pub replays_log: bool,
    pub condition: Condition,
    pub new_slot: Option<String>,
    /// The relay's machine, and the source's files there.
    pub machine: String,
    pub files: Vec<PathBuf>,
}

/// How far a visit's subscriptions and readers have come, by their tickets.
#[derive(Deserialize, Serialize)]
pub(crate) struct Beat {
    pub acknowledged: Vec<(u64, Text<Position>)>,
    pub read: Vec<(u64, u64)>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct FeedState {
    pub published: u64,
    /// An older feed carries the same from here on.
    pub is_spare: bool,
    pub failure: Option<Fault>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Attached {
    pub ticket: u64,
    pub feed: u64,
    /// Where in the feed to begin.
    pub offset: u64,
    /// That is not before this message of the stream.
    pub sequence: u64,
    /// Those that the caller lacks.
    pub definitions: Vec<Definition>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Fault {
    kind: ErrorKind,
    message: String,
    next_step: Option<String>,
    stage: Option<Stage>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            kind: error.kind(),
            message: error.to_string(),
            next_step: error.next_step().map(str::to_owned),
            stage: error.stage(),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let error = Self::new(fault.kind, fault.message);
        let error = fault.stage.into_iter().fold(error, Self::of_stage);
        fault
            .next_step
            .into_iter()
            .fold(error, Self::with_next_step)
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("all keys are text")
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|_| garbled())
}

/// An outcome as it is sent.
pub(crate) struct Answer(pub Vec<u8>);

impl Answer {
    pub fn of<T: Serialize>(outcome: Result<T, impl Into<Error>>) -> Self {
        Self(to_json(&outcome.map_err(|error| Fault::from(error.into()))))
    }

    pub fn failure(error: Error) -> Self {
        Self::of(Err::<(), _>(error))
    }

    pub fn outcome<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(from_json::<Result<T, Fault>>(&self.0)??)
    }
}

/// A value that travels as it is displayed.
#[derive(Clone, Copy)]
pub(crate) struct Text<T>(pub T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map(Self).map_err(D::Error::custom)
    }
}

/// A definition, which travels in its stored form.
pub(crate) struct Definition(pub Arc<Table>);

impl Serialize for Definition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.0.to_bytes().map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&hex::encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Definition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = hex::decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        let table = Table::from_bytes(&bytes).ok_or_else(|| D::Error::custom("no definition"))?;
        Ok(Self(Arc::new(table)))
    }
}

/// A consumer that has a place in the journal.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Place {
    /// That of its target.
    pub name: String,
    /// Whether it is being used.
    pub running: bool,
}
