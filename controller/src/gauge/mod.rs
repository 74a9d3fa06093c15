//! Watches sources and consumers from outside: statistics, lag, hosts and storage.

mod figures;

pub use figures::*;
