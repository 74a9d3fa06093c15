//! The state machine. Every state follows from what the operator has asked for and what the
//! consumer reports, so none is stored.

use std::fmt::{self, Display};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tapline_consumer::{Link, Phase, TableReport};

use crate::supervisor::{BRIEF_WAIT, Consumer};

pub const TARGETS_STOPPED: &str = "the targets are stopped";

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[allow(
    clippy::enum_variant_names,
    reason = "they are the names that users see"
)]
pub enum State {
    Replicating,
    #[serde(rename = "Not replicating - offline")]
    NotReplicating,
    #[serde(rename = "Replication offline")]
    ReplicationOffline,
    #[serde(rename = "Processing Initial State")]
    ProcessingInitialState,
    #[serde(rename = "Initial State Pending")]
    InitialStatePending,
    #[serde(rename = "Initial State Complete")]
    InitialStateComplete,
    #[serde(rename = "Initial State Failed")]
    InitialStateFailed,
    #[serde(rename = "Deploy Failed")]
    DeployFailed,
    #[serde(rename = "No Active Configuration")]
    NoActiveConfiguration,
    /// Only a client gives it.
    #[serde(rename = "Unable to contact controller")]
    UnableToContactController,
}

impl State {
    /// From the one that most needs attention to the one that needs none.
    pub const ALL: [Self; 10] = [
        Self::UnableToContactController,
        Self::DeployFailed,
        Self::NoActiveConfiguration,
        Self::NotReplicating,
        Self::InitialStateFailed,
        Self::ReplicationOffline,
        Self::ProcessingInitialState,
        Self::InitialStatePending,
        Self::Replicating,
        Self::InitialStateComplete,
    ];

    /// Whether it needs nothing of the operator.
    pub fn is_well(self) -> bool {
        self.is_loading() || matches!(self, Self::Replicating | Self::InitialStateComplete)
    }

    pub fn is_loading(self) -> bool {
        matches!(
            self,
            Self::ProcessingInitialState | Self::InitialStatePending
        )
    }

    /// What stands for several.
    pub fn worst(states: impl IntoIterator<Item = Self>) -> Option<Self> {
        (states.into_iter()).min_by_key(|state| Self::ALL.iter().position(|it| it == state))
    }
}

impl Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// How a consumer and its tables stand at one moment.
pub struct Standing {
    pub state: State,
    /// Why it is offline.
    pub cause: Option<String>,
    /// Whether it is offline only since it has yet to connect.
    pub is_starting: bool,
    /// Each with its own state, which counts while the consumer is connected.
    pub tables: Vec<(TableReport, State)>,
    is_connected: bool,
}

impl Standing {
    pub fn of(consumer: &Consumer) -> Self {
        let (condition, link) = (consumer.condition(), consumer.progress.link());
        let own_state = |table: TableReport| {
            let state = match condition.stopped.contains(&table.request) {
                true => State::ReplicationOffline,
                false => table.phase.into(),
            };
            (table, state)
        };
        let tables = Vec::from_iter(consumer.tables().into_iter().map(own_state));
        let outage = match (&condition.failure, &link) {
            _ if condition.is_held => Some(TARGETS_STOPPED.to_owned()),
            (_, Link::Waiting { reason, since, .. }) if is_outage(*since) => Some(reason.clone()),
            (Some(failure), _) => Some(failure.to_string()),
            _ => None,
        };
        let is_starting = outage.is_none() && link == Link::Starting;
        let outage = outage.or_else(|| is_starting.then(|| "it is connecting".to_owned()));
        let at_work = tables.iter().map(|(_, state)| *state);
        let at_work = State::worst(at_work.filter(|state| *state != State::ReplicationOffline));
        let has_loaded = tables.iter().any(|(table, _)| table.load.is_some());
        let is_connected = outage.is_none();
        let is_stopped = (consumer.request_names().iter()).all(|it| condition.stopped.contains(it));
        let (state, cause) = match (outage, at_work) {
            (Some(cause), _) => (State::NotReplicating, Some(cause)),
            _ if is_stopped => (
                State::NotReplicating,
                Some("its requests are stopped".into()),
            ),
            // It is between two of its loads.
            (None, Some(State::InitialStatePending)) if has_loaded => {
                (State::ProcessingInitialState, None)
            }
            (None, Some(state)) => (state, None),
            (None, None) if tables.is_empty() => (State::Replicating, None),
            (None, None) => (State::NotReplicating, Some("its tables are offline".into())),
        };
        Self {
            state,
            cause,
            is_starting,
            tables,
            is_connected,
        }
    }

    /// The state that a table shows, given its own.
    pub fn shown(&self, own: State) -> State {
        match own {
            State::ReplicationOffline | State::InitialStateFailed => own,
            _ if self.is_connected => own,
            _ => State::NotReplicating,
        }
    }
}

fn is_outage(since_microseconds: u64) -> bool {
    let since = UNIX_EPOCH + Duration::from_micros(since_microseconds);
    since.elapsed().map_or(true, |waited| waited >= BRIEF_WAIT)
}

impl From<Phase> for State {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Pending => Self::InitialStatePending,
            Phase::Loading => Self::ProcessingInitialState,
            Phase::Loaded => Self::InitialStateComplete,
            Phase::LoadFailed => Self::InitialStateFailed,
            Phase::Replicating => Self::Replicating,
            Phase::Offline => Self::ReplicationOffline,
        }
    }
}
