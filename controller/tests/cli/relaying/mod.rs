//! Sources behind `tapline relay`, on real NATS servers.

mod access;
mod cluster;
mod sites;

use std::process::Command;

use crate::support::{Process, Scratch};

/// Returns once it serves.
#[track_caller]
pub fn relay(scratch: &Scratch, arguments: &str) -> Process {
    serving(&mut scratch.tapline_command(&format!("relay {arguments}")))
}

#[track_caller]
fn serving(command: &mut Command) -> Process {
    let mut relay = Process::start(command);
    relay.wait_for_output("relaying");
    relay
}

/// Rows that do not compress.
fn noise(table: &str, rows: u64, bytes: u64) -> String {
    format!("INSERT INTO {table}(body) SELECT randomblob({bytes}) FROM generate_series(1, {rows});")
}
