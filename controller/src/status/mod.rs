//! How everything stands.

mod model;

pub use model::*;
