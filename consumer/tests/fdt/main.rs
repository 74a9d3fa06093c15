//! Adabas records, from their bytes to the rows of a target.

mod encoder;
mod generated;
mod generator;
mod mirror;
mod published;
mod replication;
mod values;
