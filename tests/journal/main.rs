//! The journal through its Rust API.

mod concurrency;
mod damage;
mod defining;
mod disk;
mod doubt;
mod forge;
mod forged;
mod golden;
mod model;
mod orders;
mod power_loss;
mod space;
mod support;
mod writer;
