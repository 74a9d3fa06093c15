//! `sqlite:PATH`: a database that is captured by the extension.

use std::path::Path;

use super::Source;
use crate::{Error, ErrorKind, Result};

/// Opens a captured database.
pub fn open(path: &Path) -> Result<Box<dyn Source>> {
    let message = format!("cannot read {}: no SQLite source yet", path.display());
    Err(Error::new(ErrorKind::Source, message))
}
