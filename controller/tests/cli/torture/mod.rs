//! Short in `make test`, and at full size in `make torture`.

pub mod auditor;
mod kills;
mod nucleus_bank;
mod postgres_bank;
mod size;
mod sqlite_bank;
