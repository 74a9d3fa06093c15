//! What a configuration would change, and whether it would work. None of this changes anything.

mod changes;
mod check;
mod cycle;
mod known;

pub use changes::changes;
pub use check::{Findings, Rigour, check, validate};
pub use known::KnownTable;
