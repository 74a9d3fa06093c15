//! How everything stands.

mod figures;
mod model;
pub mod screen;

pub use figures::*;
pub use model::*;

/// What the JSON calls a variant.
pub fn word(variant: &impl serde::Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}
