//! How a host stands that captures from a log of its own.

/// What the host last said of itself.
#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
pub struct Condition {
    /// How much of that log the source keeps for it.
    pub retained_wal_bytes: Option<u64>,
    /// Why no changes come, and what to do about it.
    pub hold_up: Option<String>,
}
