//! The state machine. Every state follows from what the operator has asked for and what the
//! consumer reports, so none is stored.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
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
