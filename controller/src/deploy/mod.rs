//! What a configuration would change, and whether it would work. None of this changes anything.

mod changes;
mod check;
mod cycle;

pub use changes::changes;
pub use check::{Findings, Rigour, check, validate};
