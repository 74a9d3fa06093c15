//! The consumer against real PostgreSQL and MariaDB servers, which `tapline-testbed` starts.

mod adabas;
mod applying;
mod changes_only;
mod collisions;
mod derived;
mod expressions;
mod interruptions;
mod loading;
mod mapping;
mod migrations;
mod model;
mod mysql;
mod outages;
mod own_columns;
mod parallel;
mod postgres;
mod random_migrations;
mod rig;
mod steering;
mod testbed;
mod values;
mod verify;
