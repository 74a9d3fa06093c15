//! Tests of the built extension, in programs that load it as applications do.

mod application;
mod columns;
mod copies;
mod failures;
mod fuzz;
mod harness;
mod limits;
mod migrations;
mod statements;
