//! PostgreSQL as a source, with the host loaded in a real server.

mod changes;
mod compare;
mod cutover;
mod definitions;
mod mishaps;
mod pair;
mod policies;
mod proving;
mod samples;
mod set_up;
mod snapshots;
mod types;
mod workloads;

pub use pair::{Kind, Pair, own_server};
