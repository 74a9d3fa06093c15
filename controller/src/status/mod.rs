//! How everything stands.

mod gather;
mod model;
pub mod screen;

pub use gather::{gather, timestamp};
pub use model::*;

/// What the JSON calls a variant.
pub fn word(variant: &impl serde::Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}
