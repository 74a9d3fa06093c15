//! The controller: the deployed configuration, its consumers, and the commands that act on them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::command::{Command, Origin, Reply};
use crate::config::{Config, Key};
use crate::failure::{Failure, Result};
use crate::status::Status;
use crate::supervisor::{Consumer, lock};

/// Clones share it.
#[derive(Clone)]
pub struct Controller(Arc<Shared>);

struct Shared {
    active: Mutex<Arc<Active>>,
}

/// What runs. It is replaced whole, so that the status never waits for a command.
#[derive(Clone, Default)]
pub struct Active {
    pub config: Option<Arc<Config>>,
    pub consumers: BTreeMap<Key, Arc<Consumer>>,
}

impl Controller {
    pub fn config(&self) -> Option<Arc<Config>> {
        lock(&self.0.active).config.clone()
    }

    pub fn consumers(&self) -> Vec<Arc<Consumer>> {
        lock(&self.0.active).consumers.values().cloned().collect()
    }

    /// From memory: it asks no database.
    pub fn status(&self) -> Status {
        unimplemented!()
    }

    pub async fn execute(&self, _: Command, _: Origin) -> Result<Reply> {
        Err(Failure::invalid("no configuration is active"))
    }
}
