//! The consumer, from a real journal to a real SQLite target.

mod faults;
mod from_sqlite;
mod history;
mod host;
mod loading;
mod model;
mod refusals;
mod rig;
mod steering;
mod steering_model;
mod tables;
mod values;
mod without_scan;
